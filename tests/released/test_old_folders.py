"""A folder that the release wrote still opens, whole. The stored runs are small studies on `planted`."""

import json

import pytest
from command import refusal, succeed

import reinstate

SECTIONS = ("localization", "behaviour", "readout", "interventions", "sweep", "origin", "lag", "tasks")


def assert_holds(found, expected, path="summary"):
    """`found` may have further keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in found, f"{path}.{key}"
            assert_holds(found[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), path
        for index, value in enumerate(expected):
            assert_holds(found[index], value, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-6, abs=1e-8), path
    else:
        assert found == expected, path


@pytest.mark.parametrize(("name", "sections"), [("format-1", SECTIONS), ("finished", (*SECTIONS, "humans"))])
def test_the_whole_summary_follows_from_the_stored_tables(name, sections, stored):
    folder = stored / name
    expected = reinstate.Run(folder).summary
    assert all(expected["steps"].values()) and all(expected[section] for section in sections)
    (folder / "summary.json").unlink()
    succeed("add", folder, "behaviour")  # it has run, so only the summary is made
    assert_holds(reinstate.Run(folder).summary, expected)


def test_the_report_shows_every_section_and_the_stored_trace(stored):
    folder = stored / "format-1"
    succeed("report", folder)
    assert {"sweep.pdf", "origin.pdf", "lag.pdf", "tasks.pdf"} <= {path.name for path in folder.glob("figures/*")}
    assert "six glasses wrapped in stockings" in (folder / "report.html").read_text("utf-8")


def test_format_1_can_be_added_to(stored):
    succeed("intervene", stored / "format-1", "--alpha", 1, "--random-directions", 0, "--no-controls")
    run = reinstate.Run(stored / "format-1")
    again = run.table("interventions").query("alpha == 1").merge(run.table("trials"), on="trial")
    assert len(again) == 32
    assert again["logp_a_x"].tolist() == pytest.approx(again["logp_a_y"].tolist(), abs=1e-3)


def test_a_later_format_is_refused(stored):
    folder = stored / "format-1"
    (folder / "manifest.json").write_text(json.dumps(reinstate.Run(folder).manifest | {"format": 99}))
    assert "Upgrade reinstate" in refusal("report", folder)
