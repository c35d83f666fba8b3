"""`predict` reads as a study does, and accounts for every row."""

import io
from pathlib import Path

import pandas as pd
import pytest
from support import quick_study

from fusion_models.data.settings import DataSpec
from fusion_models.data.unlabelled import read_unlabelled
from fusion_models.errors import InputError
from fusion_models.spreadsheet import csv_text
from search.api import predict


def read(folder, content, study_columns=None, study_header=True, **spec):
    (folder / "p.csv").write_text(content)
    return read_unlabelled(DataSpec(path=str(folder / "p.csv"), **spec), study_columns, study_header)[0]


def test_one_column_keeps_quoted_breaks_and_empty_texts(tmp_path):
    posts = read(tmp_path, 'text\n"first\nsecond"\nplain, typed\n""\n\n"a, b"\ntext\n')
    assert posts.text.tolist() == ["first\nsecond", "plain, typed", "", "a, b", "text"]


@pytest.mark.parametrize("absent", ["said", "photo_file", "ref"])
def test_an_absent_column_leaves_the_other_mappings(tmp_path, absent):
    table = pd.DataFrame([{"said": "mapped", "title": "usual", "ref": "r7", "photo_file": "gone.jpg"}])
    mapped = {"text": "said", "image": "photo_file", "id": "ref"}
    post = read(tmp_path, table.drop(columns=absent).to_csv(index=False), mapped).iloc[0]
    assert post.text == ("usual" if absent == "said" else "mapped")
    assert post.id == ("1" if absent == "ref" else "r7")
    assert post.image_problem == ("no image" if absent == "photo_file" else "missing image")


def test_a_column_that_the_user_names_must_be_there(tmp_path):
    with pytest.raises(InputError, match="no column 'sayd'"):
        read(tmp_path, "said,title\na,b\n", columns={"text": "sayd"})


def test_positions_apply_only_to_a_file_without_a_header(tmp_path):
    assert read(tmp_path, "7,one post\n8,another\n", {"text": "2"}, False).text.tolist() == ["one post", "another"]
    assert read(tmp_path, "text,2\none post,x\n", {"text": "2"}, False).text.tolist() == ["one post"]


@pytest.mark.parametrize("first", ["wow", "News!", "#news", "Breaking, news", "wow\n\nnews"])
def test_a_short_post_is_not_taken_for_the_header(tmp_path, first):
    content = f"{first}\nso fake\nno way\n"
    with pytest.raises(InputError, match=r"data\.header to false"):
        read(tmp_path, content)
    assert read(tmp_path, content, {"text": "1"}, False).text.tolist() == [*filter(None, content.split("\n"))]


def test_a_number_in_the_first_post_is_not_taken_for_a_name(tmp_path):
    for content, columns in [("1,news\n2,wow\n", {}), ("wow,1\nno way,0\n", {"text": 1})]:
        with pytest.raises(InputError, match="header seems to be missing"):
            read(tmp_path, content, columns=columns)
    assert read(tmp_path, ",0,1\n0,7,wow\n", columns={"text": 1}).text.tolist() == ["wow"]


def test_one_column_without_a_header_is_not_cut_at_its_commas(tmp_path):
    spec = {"header": False, "columns": {"text": 1}}
    with pytest.raises(InputError, match=r"Set data\.separator"):
        read(tmp_path, "well, no\noh, yes\n", **spec)
    assert read(tmp_path, "well, no\noh, yes\n", separator="tab", **spec).text.tolist() == ["well, no", "oh, yes"]


def test_numbers_stay_numbers_and_formulas_become_text():
    cells = ["-42", "+1.5e3", "-.5", "007", "-1+1", "=A1", "@x", "-2+cmd|' /C calc'!A0"]
    written = pd.read_csv(io.StringIO(csv_text(pd.DataFrame({"id": cells}))), dtype=str).id.tolist()
    assert written == cells[:4] + [f"'{cell}" for cell in cells[4:]]
    for cell in ("=A1", "  @x", "\t1", "+a"):  # the only one in its column
        assert csv_text(pd.DataFrame({"id": ["a", None, cell]})).endswith(f"\n'{cell}\n")


def test_an_export_scores_files_with_the_same_settings(workspace, tiny):
    pd.read_csv(tiny["data"])[["id", "label", "text"]].to_csv("bare.tsv", sep="\t", header=False, index=False)
    data = {"path": "bare.tsv", "header": False, "columns": {"text": 3, "label": 2}}
    search = {"trials": 1, "workers": 0, "confirm_seeds": 0}
    quick_study({"model": "lstm", "data": data, "params": {"epochs": 1}, "search": search}).export(quiet=True)
    assert predict("study", "bare.tsv", quiet=True).prob_fake.notna().sum() == 240

    Path("new.csv").write_bytes("id:words:image\n-42:Да hoax:\n007::a.jpg\n::\n:calm:\n".encode("cp1251"))
    settings = {"encoding": "cp1251", "separator": ":", "columns.text": "words"}
    scores = predict("study", "new.csv", quiet=True, settings=settings)
    assert scores[["id", "problem"]].to_numpy().tolist() == [["-42", ""], ["007", "no text"], ["", ""]]
    assert scores.prob_fake.notna().tolist() == [True, False, True]
