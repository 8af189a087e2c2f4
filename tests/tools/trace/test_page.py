import pytest
from browser import chromium, visiting

from reinstate._report.traces import trace_section
from reinstate._run.folder import RunFolder
from reinstate._tools.trace_command import save

HOSTILE = "</script><img src=x onerror=alert(1)> {{ 7 * 7 }} <!--"


def finding(text, start, clear=True):
    passage = {"start": start, "end": start + 200, "text": f"At {start} {HOSTILE}", "mass": 0.5, "position": start // 5}
    place = {"position": 400, "start": 2000, "low": 1500, "high": 2500, "error_words": 100, "calibration_words": 9}
    place["agrees"] = start == 1000
    time_code = {"projection": 0.1, "place": place if clear else None, "reason": None if clear else "none"}
    return {"text": text, "clear_source": clear, "passages": [passage], "time_code": time_code}


def trace_of(question):
    entries = [finding("First one.", 1000), finding(f" {HOSTILE}", 6000), finding(" Third.", 3000, clear=False)]
    for entry in entries if question else ():
        entry["tokens"] = [finding(entry["text"][:5], 4000), finding(entry["text"][5:], 5000)]
    sizes = {"words": 2000, "characters": 10000, "words_read": 1600, "characters_read": 8000}
    document = {"name": HOSTILE, "sha256": "0", "unit": "words", **sizes}
    about = {"model": HOSTILE, "heads": ["L1H1"], "document": document, "question": question, "notes": [HOSTILE]}
    return {"trace_format": 1, **about, "entries": entries}


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


def showing(page):
    """The passage shown, and how far down the strip it is lit."""
    strip, lit = (page.locator(selector).bounding_box() for selector in ("#strip", ".lit"))
    return page.locator("blockquote").text_content(), round((lit["y"] - strip["y"]) / strip["height"], 1)


@pytest.mark.parametrize("question", [None, HOSTILE])
def test_pointing_or_focusing_lights_the_source(browser, tmp_path, question):
    with visiting(browser, save(trace_of(question), tmp_path, None)) as visit:
        page, entries = visit.page, visit.page.locator(".entry")
        assert entries.all_text_contents() == ["First one.", f" {HOSTILE}", " Third."]
        assert page.locator("img").count() == 0
        assert page.locator(".entry.unclear").all_text_contents() == [" Third."]
        assert page.locator(".trail").count() == 2
        entries.nth(1).hover()
        assert showing(page) == (f"At 6000 {HOSTILE}", 0.6)
        assert "to within 100, but here it misses" in page.locator("#time").text_content()
        entries.nth(2).focus()
        assert page.locator("#verdict").text_content() == "No clear source"
        assert page.locator(".place").count() == 0
        entries.nth(0).click()
        entries.nth(1).hover()
        assert showing(page) == (f"At 1000 {HOSTILE}", 0.1)
        if question:
            page.locator("#by-token").check()
            page.locator(".token").nth(1).hover()
            assert showing(page) == (f"At 5000 {HOSTILE}", 0.5)


def test_an_empty_answer_has_a_page(browser, tmp_path):
    with visiting(browser, save(trace_of("Why?") | {"entries": []}, tmp_path, None)) as visit:
        assert visit.page.locator("#question").text_content() == "Why?"


def test_the_reports_section_lists_traces_and_nothing_else(tmp_path):
    assert trace_section(RunFolder(tmp_path), tmp_path / "report.html") is None
    pages = [save(trace_of(question), tmp_path, None) for question in (None, HOSTILE)]
    for name, content in {"broken": "{", "list": "[1]", "partial": '{"trace_format": 1}'}.items():
        (tmp_path / "traces" / f"{name}.json").write_text(content)
    section = str(trace_section(RunFolder(tmp_path), tmp_path / "report.html"))
    assert section.count("<table>") == 2 and all(f'href="traces/{page.name}"' in section for page in pages)
    assert "<img" not in section and "&lt;img" in section
    assert "At 6000" in section and "400 ± 100, misses" in section and "At 3000" not in section
