"""A run as a notebook shows it, and its charts in the user's hands."""

import base64
import shlex
import shutil

import lxml.etree
import lxml.html
import pandas as pd
import pytest
from simulated_runs import HOSTILE, TOP, add_heads, answers, new_run, summary_of

import reinstate
from report.reading import data_of, figures_in, page_of, panels_of, plotted


@pytest.fixture(scope="module")
def run(study):
    return reinstate.Run(study.path)


def test_the_report_opens_with_behaviour_the_head_and_its_removal(study, run):
    summary = summary_of(study)
    assert next(page_of(run.path).iter("figure", "section")).get("id") == "figure-summary"
    ordering, heads, removal = (plotted(panel, "Y") for panel in panels_of(run.path, "summary"))
    by_distance = [each["accuracy"]["value"] for each in summary["behaviour"]["intact"]["by_distance"]]
    assert list(ordering.values()) == pytest.approx(by_distance, abs=0.006)
    heads = {tip.partition(":")[0]: value for tip, value in heads.items()}
    assert heads == pytest.approx(run.table("heads").set_index("head")["attention_mass"].to_dict(), abs=0.006)
    unedited, removed, _levelled, _control = removal.values()
    assert (unedited, removed) == pytest.approx((summary["accuracy"], summary["accuracy_ablated"]), abs=0.006)


def test_a_run_shows_its_findings_and_keeps_names_as_text(study, run):
    page, expected = lxml.html.fromstring(run._repr_html_()), answers(study)
    assert run.to_frame()["answer"].to_dict() == {key: finding.answer for key, finding in expected.items()}
    assert all(each.answer + each.evidence.replace("`", "") in page.text_content() for each in expected.values())
    assert HOSTILE in page.text_content() and not page.xpath("//script | //img")


def test_a_command_in_a_finding_is_shown_as_it_is_typed(study, tmp_path):
    folder = shutil.copytree(study.path, tmp_path / "it's `<img>`")
    without_controls = study.table("interventions").query("direction == 'temporal'")
    without_controls.to_parquet(folder / "interventions.parquet")
    page = lxml.html.fromstring(reinstate.Run(folder)._repr_html_())
    commands = [shlex.split(code.text_content())[:3] for code in page.iter("code")]
    assert ["reinstate", "intervene", str(folder)] in commands
    assert not page.xpath("//img")


def test_a_run_follows_what_is_added_to_its_folder(tmp_path):
    folder = new_run(tmp_path)
    run = reinstate.Run(tmp_path)
    assert run.to_frame().empty and "No step has run" in run._repr_html_()
    with pytest.raises(reinstate.InputError, match="Run the step that draws it"):
        run.figure("summary")
    add_heads(folder)
    assert TOP in run.to_frame().loc["reinstatement", "answer"]
    assert set(run.figure("summary").to_frame()["panel"]) == {"heads"}


def test_a_chart_is_the_reports_own_and_displays_without_a_network(run, tmp_path):
    chart = run.figure("alpha-curve")
    [image] = lxml.html.fromstring(chart._repr_html_()).iter("img")
    shown = base64.b64decode(image.get("src").removeprefix("data:image/svg+xml;base64,"))
    assert shown == chart.save(tmp_path / "a.svg").read_bytes() == (run.path / "figures/alpha-curve.svg").read_bytes()
    assert chart.save(tmp_path / "a.PDF").read_bytes().startswith(b"%PDF")
    assert chart.save(str(tmp_path / "new/a.png")).read_bytes().startswith(b"\x89PNG")
    pd.testing.assert_frame_equal(chart.to_frame(), data_of(run.path, "alpha-curve"), check_dtype=False)
    assert len(repr(chart)) < 80


def test_restyling_reaches_the_drawing_and_leaves_the_original(run):
    chart = run.figure("alpha-curve")
    before = chart._repr_svg_()
    styled = chart.restyle(title="Mine", width=120, font_size=15, colors={"Temporal direction": "crimson"})._repr_svg_()
    old, new = (lxml.etree.fromstring(svg) for svg in (before, styled))
    assert float(new.get("width")) < float(old.get("width")) - 100
    assert {text.get("font-size") for text in new.iter("{*}text")} == {"15px", "16px"} and ">Mine<" in styled
    assert styled.count("crimson") == before.count("#0072b2") > 0 and "#0072b2" not in styled
    assert chart._repr_svg_() == before == run.figure("alpha-curve")._repr_svg_()


def test_a_wrong_name_lists_the_right_ones(run, tmp_path):
    with pytest.raises(reinstate.InputError) as refused:
        run.figure("sumary")
    assert all(f" {name}," in str(refused.value) for name in figures_in(page_of(run.path)))
    chart = run.figure("trs-ranked")
    with pytest.raises(reinstate.InputError, match="Choose from 'Not significant'"):
        chart.restyle(colors={"Reinstate": "red"})
    with pytest.raises(reinstate.InputError, match=r"End the name in \.pdf"):
        chart.save(tmp_path / "chart.jpg")


def test_a_run_writes_its_report(tmp_path, no_print):
    add_heads(new_run(tmp_path / "run"))
    page = reinstate.Run(tmp_path / "run").report(tmp_path / "mine.html")
    assert "summary" in figures_in(page_of(tmp_path, page.name))
