"""The lexicon files here are made up; only their layouts are NRC's and DUTIR's."""

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fusion_models.errors import InputError
from fusion_models.features.emotion import AUXILIARY_COLUMNS, emotion_features
from fusion_models.features.lexicons import Lexicon, load_lexicon

BUILT_IN = load_lexicon(None)


def features(text, group, lexicon=BUILT_IN):
    names = AUXILIARY_COLUMNS if group == "auxiliary" else lexicon.emotions
    row = emotion_features([text], lexicon)[group][0].tolist()
    return {name: value for name, value in zip(names, row, strict=True) if value}


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "lexicon.txt").write_bytes(text.encode(encoding))
    return load_lexicon(tmp_path / "lexicon.txt")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("we are happy", {"joy": 1 / 3}),
        ("not very happy", {"joy": -1.5 / 3}),
        ("not that we're happy", {"joy": 1 / 4}),
        ("no, happy", {"joy": 1 / 2}),
        ("it terrified the victims", {"fear": 1 / 4, "sadness": 1 / 4}),
        ("我非常愤怒", {"anger": 1.5 / 3}),
        ("他不高兴", {"joy": -1 / 3}),
        ("真的假的", {"doubt": 1}),
        ("天气[怒]", {}),
    ],
)
def test_matches_are_scaled_by_the_two_words_before(text, expected):
    assert features(text, "lexicon") == pytest.approx(expected)


def test_intensity_weighs_by_strength():
    assert features("slightly furious and nervous today", "intensity") == pytest.approx(
        {"anger": 0.5 * 0.9 / 5, "fear": 0.3 / 5}
    )


def test_auxiliary_features():
    found = features("YOU saw them?! 😭 [怒] :) 🗽 http://t.co/AB?x", "auxiliary")
    symbols = ["sad", "angry", "happy", "other_emoticon", "question", "exclamation", "repeated_marks"]
    expected = dict.fromkeys(symbols, 1 / 11) | dict.fromkeys(["second", "third", "capital_words"], 1 / 4)
    assert found == pytest.approx(expected | {"capital_letters": 3 / 10})


def test_polarity_follows_negation_in_both_languages():
    signs = [np.sign(features(text, "auxiliary")["polarity"]) for text in ("superb", "not superb", "开心", "不开心")]
    assert signs == [1, -1, 1, -1]


def test_every_built_in_entry_can_match():
    for emoticon, mood in BUILT_IN.emoticons.items():
        assert mood in features(emoticon, "auxiliary"), emoticon
    rows = emotion_features(list(BUILT_IN.words), BUILT_IN)["lexicon"]
    assert [word for word, row in zip(BUILT_IN.words, rows, strict=True) if row.max() != 1] == []


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.text() | st.sampled_from(["", "so sad", "不", "very", "害怕！"]), max_size=4))
def test_a_row_depends_on_its_own_text_only(texts):
    for group, rows in emotion_features(texts, BUILT_IN).items():
        assert rows.shape == (len(texts), 22 if group == "auxiliary" else 9)
        assert rows.dtype == np.float32 and np.isfinite(rows).all()
        for text, row in zip(texts, rows, strict=True):
            assert np.array_equal(emotion_features([text], BUILT_IN)[group][0], row)


def test_round_trip():
    assert Lexicon.from_json(BUILT_IN.to_json()) == BUILT_IN


NRC = "anger\tanger\t1\nanger\tjoy\t0\nnull\tfear\t0.5\nsunny\tjoy\t1\n"


@pytest.mark.parametrize(
    "text",
    [
        NRC,
        "\ufeffword\temotion\tassociation\r\n" + NRC.replace("\n", "\r\n"),
        'Terms of use, in brief: "research\n\n' + "Please cite it.\n" * 9 + NRC,
        "term\tscore\tAffectDimension\nanger\t1\tanger\nnull\t0.5\tfear\nsunny\t1\tjoy\n",
        NRC.replace("\t", ";").replace(".", ","),
        ",word,emotion,score\n0,anger,anger,1\n1,null,fear,0.5\n2,Sunny,Joy,1\n",
        "anger--ire, wrath\tanger\t1\nnull--void\tfear\t0.5\nnull--nil\tfear\t0.2\nsunny--bright\tjoy\t1\n",
        "English Word\tanger\tfear\tjoy\nanger\t1\t0\t0\nnull\t0\t0.5\t0\nsunny\t0\t0\t1\n",
    ],
)
def test_nrc_forms(tmp_path, text):
    lexicon = load(tmp_path, text)
    assert lexicon.words == {"anger": {"anger": 1}, "null": {"fear": 0.5}, "sunny": {"joy": 1}}
    assert len(lexicon.emotions) == 8


def test_nrc_translation_gives_both_languages_and_polarity(tmp_path):
    lexicon = load(tmp_path, "English Word\tfear\tjoy\tnegative\tChinese Word\nrat\t1\t0\t1\t老鼠\n")
    assert features("rats rated 老鼠", "lexicon", lexicon) == pytest.approx({"fear": 2 / 3})
    assert lexicon.polarity["老鼠"] == -1


DUTIR_HEADER = "词语,词性种类,词义数,词义序号,情感分类,强度,极性,辅助情感分类,强度,极性\n"
DUTIR = "火冒三丈,idiom,1,1,NA ,9,2,NI,3,2\n晴朗,adj,2,1,PA,3,1,,,\n晴朗,adj,2,2,PA,1,1,,,\n"


def test_dutir_forms(tmp_path):
    book = openpyxl.Workbook()
    for line in (DUTIR_HEADER + DUTIR).splitlines():
        book.active.append([int(cell) if cell.isdigit() else cell or None for cell in line.split(",")])
    book.save(tmp_path / "sheet.xlsx")
    lexicon = load_lexicon(tmp_path / "sheet.xlsx")
    assert lexicon.words == {"火冒三丈": {"NA": 1, "NI": 1 / 3}, "晴朗": {"PA": 1 / 3}}
    assert (len(lexicon.emotions), lexicon.polarity["火冒三丈"]) == (21, -1)
    assert features("很晴朗", "intensity", lexicon) == pytest.approx({"PA": 1.5 / 3 / 2})
    assert load(tmp_path, DUTIR) == load(tmp_path, (DUTIR_HEADER + DUTIR).replace(",", ", ")) == lexicon
    assert load(tmp_path, DUTIR + "风来,雨去,idiom,1,1,NB,9,2,,,\n").words["风来,雨去"] == {"NB": 1}


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        (NRC + "odd\tglee\t1\n", "utf-8", "line 5: 'glee' is no NRC emotion"),
        ("odd\tglee\t1\n" + NRC, "utf-8", "line 1: 'glee' is no NRC emotion"),
        ("odd\tjoy\tn/a\n" + NRC, "utf-8", "line 1: 'n/a' is no strength"),
        (NRC + "odd\tjoy\n", "utf-8", "line 5: '' is no strength"),
        (DUTIR + "天,noun,1,1,XX,5,1\n", "utf-8", "line 4: 'XX' is no DUTIR"),
        (DUTIR + "天,noun,1,1,PA,50,1\n", "utf-8", "line 4: '50' is no strength"),
        (DUTIR, "gbk", "line 1: not UTF-8"),
        ("word\tvalence\nsun\t0.9\n", "utf-8", "found no word with an emotion"),
        ("", "utf-8", "found no word with an emotion"),
    ],
)
def test_bad_lexicons_name_line_and_cause(tmp_path, text, encoding, message):
    with pytest.raises(InputError, match=f"lexicon.txt.*{message}"):
        load(tmp_path, text, encoding)
