"""Simulated participants go through the page in a browser, and their files through `humans`."""

import pandas as pd
import pytest
from browser import chromium, visiting
from command import invoke, succeed

EACH = 5


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def stimuli(sorted_run, tmp_path_factory):
    out = tmp_path_factory.mktemp("stimuli")
    succeed("stimuli", sorted_run, "--participants", 2, "--each", EACH, "--out", out)
    return out


def start(page, participant):
    page.get_by_label("Your participant number").fill(str(participant))
    page.keyboard.press("Enter")


def earlier(page, text):
    """The right answer to the pair on show, from the text alone."""
    page.locator("#A").wait_for()
    a, b = (text.index(page.locator(f"#{label} span").inner_text()) for label in "AB")
    return "A" if a < b else "B"


def saved(page, folder):
    with page.expect_download() as download:
        page.get_by_role("button", name="Save my answers").click()
    download.value.save_as(path := folder / download.value.suggested_filename)
    return path


def test_participants_go_from_the_page_through_humans(browser, stimuli, run, tmp_path):
    text = " ".join((stimuli / "text.txt").read_text("utf-8").split())
    with visiting(browser, stimuli / "experiment.html", 390, 800, has_touch=True) as visit:
        page = visit.page
        start(page, 3)
        assert "from 1 to 2" in page.locator("#problem").inner_text()

        start(page, 1)  # always right, by key
        for done in range(EACH):
            if done == 2:
                earlier(page, text)
                page.reload()
            answer = earlier(page, text)
            assert f"pair {done + 1} of" in page.locator("#progress").inner_text()
            page.wait_for_timeout(300 * (done == 1))
            page.keyboard.down(answer.lower())
            if done == 0:  # a key that is held down answers once
                earlier(page, text)
                page.keyboard.down(answer.lower())
            page.keyboard.up(answer.lower())
        first = saved(page, tmp_path)
        page.get_by_role("button", name="Next participant").click()

        start(page, 2)  # always wrong, by touch
        for done in range(EACH):
            wrong = "B" if earlier(page, text) == "A" else "A"
            assert page.evaluate("document.documentElement.scrollWidth") <= 390
            page.locator(f"#{wrong}").tap()
            if done == 1:
                page.get_by_role("button", name="Pause").tap()
                partial = saved(page, tmp_path).rename(tmp_path / "participant-2 (1).csv")
                page.get_by_role("button", name="Continue").tap()
        second = saved(page, tmp_path)

        page.get_by_role("button", name="Next participant").click()
        start(page, 1)
        assert f"answered {EACH} of {EACH}" in page.locator("#state").inner_text()
        page.get_by_text("Erase my answers").click()
        page.get_by_role("button", name="Erase them").click()
        start(page, 1)
        assert "pair 1 of" in page.locator("#progress").inner_text()

    assert not pd.read_csv(first)["segment_a"].str.match("[=@-]").any()
    result = invoke("humans", run.path, first, partial, second)
    assert (result.status, "not used" in result.err) == (0, False)
    assert "participant-2 (1).csv is left out" in result.out
    found, lists = run.table("humans"), pd.read_csv(stimuli / "lists.csv")
    trials = run.table("trials").set_index("trial").loc[lists["trial"]]
    assert found[["position_a", "position_b"]].values.tolist() == trials[["position_a", "position_b"]].values.tolist()
    assert found["correct"].tolist() == [True] * EACH + [False] * EACH
    assert found["input"].tolist() == ["key"] * EACH + ["touch"] * EACH
    assert found["showings"].tolist()[:EACH] == [1, 1, 2, 1, 1]
    assert found["rt_ms"][1] >= 300 and found["rt_ms"].min() >= 0
    agreement = run.summary["humans"]["agreement"]
    assert [agreement[key]["observed"]["value"] for key in ("with_model", "with_each_other")] == [0.5, 0]


def test_a_browser_that_keeps_nothing_says_so_and_still_runs(browser, stimuli):
    with visiting(browser, stimuli / "experiment.html") as visit:
        page = visit.page
        page.add_init_script("Object.defineProperty(window, 'localStorage', {get() { throw new Error('no'); }})")
        page.reload()
        start(page, 1)
        page.locator("#B").click()
        assert page.locator("#unkept").is_visible()
        assert "pair 2 of" in page.locator("#progress").inner_text()
