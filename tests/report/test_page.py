"""The page in a browser. `visiting` fails on any console error or request."""

import re
import shutil

import numpy as np
import pytest
from browser import UNMARKED_OVERFLOW, visiting
from simulated_runs import HOSTILE, add_answers, new_run, whole_study

from reinstate._experiments.summary import findings
from reinstate._report import write_report


def cell(page, head):
    return page.locator(f"#figure-head-maps path[aria-label^='{head}:']").last


def test_it_opens_with_the_findings_and_ends_with_the_command(browser, study):
    with visiting(browser, study.path / "report.html") as visit:
        page = visit.page
        assert page.locator("main section").first.get_attribute("id") == "findings"
        shown = page.locator("#findings dd").all_text_contents()
        assert shown == [each.text.replace("`", "") for each in findings(study)]
        assert page.locator("main pre").last.text_content() == f"reinstate run --model {HOSTILE}"
        assert page.locator("#missing .step").all_text_contents() == ["Cued recall", "What the code counts"]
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
        drawn = visit.page.locator("#figure-trs-ranked path[aria-label]").evaluate_all(
            "all => all.map(p => p.ariaLabel.split(':')[0])"
        )
        assert set(run.ranked_heads()["head"][:10]) <= set(drawn)
        rows = [row.split("\t") for row in visit.page.locator("#published tr").all_inner_texts()]
        assert rows[0][1:] == ["Published by Pink et al.", "Measured in this run"]
        assert ["Head that was edited", "L14H21", "L20H3"] in rows


def test_the_panel_gives_every_heads_numbers_as_the_tables_hold_them(browser, study):
    heads = study.table("heads").merge(study.table("sweep"), on="head")
    heads = heads.merge(study.table("profile").drop(columns="trs"))
    darkest = study.table("attention_map").groupby("head")["mass"].max()
    with visiting(browser, study.path / "report.html") as visit:
        page = visit.page
        page.click("#any-head")
        for head in heads.itertuples():
            page.keyboard.type(f"{head.head}\n")
            shown = [
                float(each) for each in re.findall(r" ([-+]?\d[\d.e-]*?)[,.;]?(?= |$)", page.inner_text("#head-scores"))
            ]
            removal = [] if np.isnan(head.delta_margin) else [head.pairs, head.delta_accuracy, head.delta_margin]
            assert shown[:3] == pytest.approx([head.trs, head.tau_enc, head.tau_ret], abs=0.0051)
            kinds = [head.duplicate_token, head.induction, head.previous_token, head.retrieval, head.query_focused]
            assert shown[-5:] == pytest.approx(kinds, abs=0.0051)
            assert shown[3:-5] == pytest.approx([head.attention_mass, *removal], rel=0.051, abs=1e-8)
            assert not removal or f"on {head.pairs} pairs" in page.inner_text("#head-scores")
            if head.head in darkest:
                held = re.search(r"holds (\S+) of the attention", page.inner_text("#head-caption"))
                assert float(held[1]) == pytest.approx(darkest[head.head], rel=0.051)
                assert (
                    held[1] in page.locator("#head-plots svg[aria-label='Where it attends'] text").all_text_contents()
                )


@pytest.mark.usefixtures("no_print")
def test_a_head_that_ignores_the_document_is_not_said_to_attend_to_it(browser, tmp_path):
    run = whole_study(tmp_path, "L1H2", swept=5)
    run.write_table("attention_map", run.table("attention_map").assign(mass=0.0))
    with visiting(browser, write_report([run.path])) as visit:
        cell(visit.page, "L1H2").click()
        assert "holds 0 of the attention" in visit.page.inner_text("#head-caption")


@pytest.mark.usefixtures("no_print")
def test_a_tiny_effect_is_not_rounded_to_a_zero_with_a_sign(browser, tmp_path):
    run = whole_study(tmp_path, "L1H2")
    run.write_table("sweep", run.table("sweep").assign(delta_accuracy=-0.002, delta_margin=-0.4))
    with visiting(browser, write_report([run.path])) as visit:
        cell(visit.page, "L1H2").click()
        assert "accuracy by -0.002, and the margin by -0.40." in visit.page.inner_text("#head-scores")


def test_a_tip_goes_when_its_mark_is_left(browser, study):
    with visiting(browser, study.path / "report.html") as visit:
        page = visit.page
        for leave in (
            lambda: page.evaluate("document.getElementById('figure-lag').scrollIntoView()"),
            lambda: page.hover("h1"),
            lambda: page.mouse.wheel(0, 600),
            lambda: page.dispatch_event("html", "mouseleave"),
        ):
            cell(page, "L2H1").hover()
            assert page.is_visible("#tip")
            leave()
            page.wait_for_selector("#tip", state="hidden")


def test_on_a_phone_everything_fits_or_says_that_it_scrolls(browser, study):
    with visiting(browser, study.path / "report.html", 360, 740) as visit:
        page = visit.page
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        cell(page, "L1H2").click()
        page.evaluate("new Promise(done => setTimeout(() => requestAnimationFrame(done), 200))")
        assert page.evaluate(f"({UNMARKED_OVERFLOW}).length") == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.locator(".sideways:visible").count() > 10
        page.set_viewport_size({"width": 1400, "height": 900})
        page.wait_for_selector("#figure-head-maps .sideways", state="hidden")


def test_the_keyboard_reaches_any_head_and_gets_its_place_back(browser, study):
    with visiting(browser, study.path / "report.html") as visit:
        page, keys = visit.page, visit.page.keyboard

        def focused(selector):
            return page.locator(selector).first.evaluate("element => element === document.activeElement")

        for _ in range(page.locator("nav a").count() + 1):
            keys.press("Tab")
        keys.press("Enter")
        assert focused("#head input") and page.inner_text("#head-scores").startswith("L1H2")
        keys.type("l0h3\n")
        keys.press("ArrowUp")
        assert page.inner_text("#head-scores").startswith("L1H3")
        keys.press("Escape")
        assert focused("#any-head")

        page.focus("#figure-head-maps .drawing")
        seen = []
        for key in ("Left", "Left", "Down", "Down", "Right", "Right", "Up"):
            keys.press(f"Arrow{key}")
            seen.append(page.input_value("#head input"))
        assert seen == ["L1H3", "L1H2", "L0H2", "L0H2", "L0H3", "L0H3", "L1H3"]
        keys.press("Escape")

        button = page.locator("td button.head").nth(5)
        button.evaluate("button => { button.scrollIntoView(false); button.focus(); }")
        keys.press("Enter")
        assert button.bounding_box()["y"] + button.bounding_box()["height"] <= page.locator("#head").bounding_box()["y"]


def test_a_copy_of_the_page_alone_gives_its_downloads_and_prints_whole(browser, study, tmp_path):
    with visiting(browser, shutil.copy(study.path / "report.html", tmp_path)) as visit:
        page = visit.page
        assert not page.locator("a:not([href^='#']):not([download])").count()
        for suffix in ("pdf", "csv"):
            with page.expect_download() as download:
                page.click(f"a[download='alpha-curve.{suffix}']")
            assert download.value.path().read_bytes() == (study.path / f"figures/alpha-curve.{suffix}").read_bytes()
        folded = page.locator("details:not([open])").count()
        count = "document.querySelectorAll('details:not([open])').length"
        page.evaluate(f"addEventListener('beforeprint', () => window.left = {count})")
        page.pdf()
        assert folded > 0 and page.evaluate("left") == 0
        assert page.locator("details:not([open])").count() == folded


@pytest.mark.usefixtures("no_print")
def test_a_finding_that_has_not_run_stands_beside_its_command(browser, tmp_path):
    with visiting(browser, write_report([add_answers(new_run(tmp_path)).path])) as visit:
        commands = visit.page.locator("#findings .not_run dd code").all_text_contents()
        assert [command.split()[-1] for command in commands] == ["localize", "localize", "intervene", "intervene"]
        assert {"TRS", "τ", "margin"} <= set(visit.page.locator("#findings dfn").all_text_contents())
