"""The page in a browser. `visiting` fails on any console error or request."""

import numpy as np
import pytest
from browser import visiting
from simulated_runs import HOSTILE, whole_study

from reinstate._experiments.summary import findings
from reinstate._report import write_report


def cell(page, head):
    return page.locator(f"#figure-head-maps path[aria-label='{head}']").last


def test_it_opens_with_the_findings_and_ends_with_the_command(browser, study):
    with visiting(browser, study.path / "report.html") as visit:
        page = visit.page
        assert page.locator("main section").first.get_attribute("id") == "findings"
        assert page.locator("#findings dd").all_text_contents() == [each.text for each in findings(study)]
        assert page.locator("main pre").last.text_content() == f"reinstate run --model {HOSTILE}"
        assert page.locator("#missing").count() == 0
        assert page.text_content("h1") == HOSTILE
        assert {"=1+1", HOSTILE} <= set(page.locator("#figure-projection text").all_text_contents())
        assert page.locator("img").count() == 0


def test_hover_names_a_head_and_a_click_shows_its_own_plots(browser, study):
    score = study.table("heads").set_index("head").loc["L2H1", "trs"]
    vectors = study.tensors("representations/=1+1")
    expected = (vectors["retrieval"][:, 2, 1] @ study.directions["retrieval"][2, 1])[np.argsort(vectors["position"])]
    with visiting(browser, study.path / "report.html") as visit:
        page = visit.page
        cell(page, "L2H1").hover()
        assert page.inner_text("#tip").startswith(f"L2H1: TRS {score:z.2f}")
        assert page.is_hidden("#head")
        cell(page, "L2H1").click()
        assert page.inner_text("#head-scores").startswith("L2H1")
        dots = page.locator("#head-plots svg[aria-label=Retrieval] circle")
        heights = dots.evaluate_all("dots => dots.map(dot => -dot.cy.baseVal.value)")
        assert np.corrcoef(heights, expected)[0, 1] > 0.9999

        cell(page, "L1H2").click()  # under the ring that marks the top head
        assert page.locator("#head-plots svg").count() == 4
        assert "Removal was measured" in page.inner_text("#head-scores")
        page.fill("#head input", study.table("sweep").query("not exact")["head"].iloc[0].lower())
        page.keyboard.press("Enter")
        assert "only estimated" in page.inner_text("#head-scores")
        page.fill("#head input", "L9H9")
        page.keyboard.press("Enter")
        assert "no such head" in page.inner_text("#head-scores")
        page.keyboard.press("Escape")
        assert page.is_hidden("#head")


@pytest.mark.usefixtures("no_print")
def test_5120_heads_fit_in_15_megabytes_and_each_can_be_picked(browser, tmp_path):
    described = {"model": "meta-llama/Llama-3.1-70B-Instruct", "shape": (80, 64, 2)}
    run = whole_study(tmp_path, "L20H3", swept=40, segments=200, **described)
    report = write_report([run.path])
    assert report.stat().st_size < 15e6
    with visiting(browser, report) as visit:
        cell(visit.page, "L79H63").click()
        assert visit.page.inner_text("#head-scores").startswith("L79H63")
        assert visit.page.locator("#head-plots circle").count() == 400
        rows = [row.split("\t") for row in visit.page.locator("#published tr").all_inner_texts()]
        assert rows[0][1:] == ["Published by Pink et al.", "Measured in this run"]
        assert ["Top head", "L14H21", "L20H3"] in rows
