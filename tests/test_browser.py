import re
import shutil
from contextlib import contextmanager
from xml.etree import ElementTree

import pytest
from playwright.sync_api import sync_playwright
from test_report import EDGE_CASES, NAMES, SCRIPT, TEXT, edge_study, hostile_study, invented_study

from search.report.page import write_report

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(scope="module")
def study(tiny, tmp_path_factory):
    return hostile_study(tiny, tmp_path_factory.mktemp("hostile"))


@contextmanager
def opened(browser, folder):
    """The report, offline. It must draw every figure, log no error, run no injected script and fetch nothing."""
    address, trouble = write_report(folder).absolute().as_uri(), []
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda sent: sent.url.startswith((address, "data:", "blob:")) or trouble.append(sent.url))
        page.goto(address)
        page.wait_for_selector("body.drawn")
        assert page.locator("figure").count() == page.locator("figure .plot-container").count() > 0
        yield page
    assert not trouble


def figure(page, title):
    return page.locator("figure", has=page.get_by_role("heading", name=title, exact=True))


def squeezed(text):
    return "".join(text.split())


def test_users_text_stays_text_in_tables_labels_and_tooltips(browser, study):
    with opened(browser, study) as page:
        assert all(text in page.inner_text("main") for text in (*NAMES, TEXT))
        labels = figure(page, "Variants: accuracy").locator(".ytick text").all_text_contents()
        assert [*map(squeezed, labels)] == [*map(squeezed, NAMES)]
        embedding = figure(page, "t-SNE of the fused features: full")
        embedding.locator(".scatterlayer .point").first.hover(force=True)
        assert squeezed(SCRIPT) in squeezed(embedding.locator(".hovertext").text_content())
        assert page.locator("article img").first.evaluate("image => image.naturalWidth") == 48


def test_every_figure_saves_as_vector_svg(browser, study):
    with opened(browser, study) as page:
        for button in page.get_by_role("button", name="SVG").all():
            with page.expect_download() as download:
                button.click()
            tags = {node.tag.rpartition("}")[2] for node in ElementTree.parse(download.value.path()).iter()}
            assert download.value.suggested_filename.endswith(".svg")
            assert {"path", "text"} <= tags and not tags & {"image", "script"}
            page.wait_for_timeout(120)  # Chromium drops downloads past ten a second


def test_a_figure_prints_alone_as_a_vector_pdf(browser, study):
    with opened(browser, study) as page:
        page.evaluate("window.print = () => document.body.classList.add('asked')")
        figure(page, "Variants: accuracy").get_by_role("button", name="PDF").click()
        page.wait_for_selector("body.asked")
        pdf = page.pdf(prefer_css_page_size=True)
        assert len(re.findall(rb"/Type /Page\b", pdf)) == 1
        assert b"/Font" in pdf and b"/Subtype /Image" not in pdf
        page.wait_for_selector("body:not(.one-figure)")


@pytest.mark.parametrize("case", EDGE_CASES)
def test_edge_cases_draw(browser, tiny, workspace, case):
    with opened(browser, edge_study(tiny, case)) as page:
        assert EDGE_CASES[case][1] in page.inner_text("main")


def test_five_thousand_trials_draw(browser, study, tmp_path):
    with opened(browser, invented_study(study, tmp_path / "large", 5000)) as page:
        assert figure(page, "Optimisation history").locator(".scatterlayer .point").count() == 4900
