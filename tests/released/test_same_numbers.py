"""A seed draws what it drew in the release, and a run that the release left half-finished goes on from its chunks."""

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file

import reinstate
from released.stored import RESUMED_STEPS

MARK = -64.0  # no true value comes near it
ANSWERS = ("trials", "interventions", "sweep_trials")


def repeat(folder, out, steps):
    """Runs the settings of `folder` into `out`."""
    settings = reinstate.Run(folder).manifest["settings"]
    return reinstate.run_study(out, **settings | {"steps": steps, "device": "cpu"})


def assert_same_rows(found, expected):
    """`found` may have further columns."""
    found, expected = found[expected.columns].reset_index(drop=True), expected.reset_index(drop=True)
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=0, atol=1e-3)


def test_the_library_draws_the_same_pairs_segments_and_shuffle(released):
    story, draws = reinstate.document("story:lighthouse"), released["draws"]
    assert_same_rows(reinstate.pairs(story, 12, 10, seed=7), pd.DataFrame(draws["pairs"]))
    assert [passage.start for passage in reinstate.segments(story, 12, 10, seed=7)] == draws["segments"]
    assert story.shuffled(seed=7).sha256 == draws["shuffled"]


def test_a_new_run_draws_the_same_pairs_segments_partners_and_random_directions(stored):
    before = reinstate.Run(stored / "finished")
    now = repeat(before.path, stored / "new", [*RESUMED_STEPS, "shuffled", "no_document", "readout", "attention"])
    for name in (*ANSWERS, "segments", "readout"):
        assert_same_rows(now.table(name), before.table(name))
    for name, entry in before.manifest["documents"].items():
        assert now.document(name).sha256 == entry["sha256"]
    for name in before.table("segments")["document"].unique():
        found, expected = now.representations(name), before.representations(name)
        np.testing.assert_allclose(found["retrieval"], expected["retrieval"], atol=1e-3)
        # A segment's place in the prompt, and so this share, depends on the length of its partner.
        np.testing.assert_allclose(found["uniform_mass"], expected["uniform_mass"], rtol=1e-5)


def mark_chunks(folder, array):
    """Adds MARK to `array` in every saved chunk, and returns how many rows these hold."""
    rows = 0
    for path in folder.glob("partial/*/*.safetensors"):
        chunk = load_file(path)
        save_file(chunk | {array: chunk[array] + np.float32(MARK)}, path)
        rows += len(chunk[array])
    assert rows
    return rows


def resume(stored, name):
    """The resumed run, and the release's unbroken one."""
    run = repeat(stored / name, stored / name, RESUMED_STEPS)
    assert not list(run.path.glob("partial/*/*"))
    return run, reinstate.Run(stored / "finished")


def assert_same_answers(run, unbroken):
    """Apart from the mark. Returns the number of marked trials in each table."""
    marked_trials = {}
    for name in ANSWERS:
        found, expected = run.table(name), unbroken.table(name)
        marked = found["logp_a"] < MARK
        found.loc[marked, ["logp_a", "logp_b"]] -= MARK
        assert_same_rows(found, expected[expected["trial"].isin(run.table("trials")["trial"])])
        assert found["trial"].nunique() == 16
        marked_trials[name] = found.loc[marked, "trial"].nunique()
    return marked_trials


def test_localisation_resumes(stored):
    rows = mark_chunks(stored / "localize", "uniform_mass")
    run, unbroken = resume(stored, "localize")
    found, expected = run.representations("nouns"), unbroken.representations("nouns")
    assert (found["uniform_mass"] - expected["uniform_mass"]).sum() == pytest.approx(rows * MARK, abs=1e-3)
    np.testing.assert_allclose(found["retrieval"], expected["retrieval"], atol=1e-3)
    assert not any(assert_same_answers(run, unbroken).values())


@pytest.mark.parametrize(("name", "table"), [("intervene", "interventions"), ("sweep", "sweep_trials")])
def test_asking_with_edits_resumes(name, table, stored):
    rows = mark_chunks(stored / name, "logp")
    assert assert_same_answers(*resume(stored, name)) == dict.fromkeys(ANSWERS, 0) | {table: rows}


def test_the_sweeps_estimate_resumes(stored):
    path = min((stored / "estimate").glob("partial/*/*.safetensors"))
    slopes = load_file(path)["slopes"]
    slopes[0] += MARK
    save_file({"slopes": slopes}, path)
    run, unbroken = resume(stored, "estimate")
    shift = run.table("sweep")["estimated_delta_margin"] - unbroken.table("sweep")["estimated_delta_margin"]
    np.testing.assert_allclose(shift.abs(), abs(MARK) / 8, atol=1e-3)  # the estimate is a mean over 8 pairs
    assert not any(assert_same_answers(run, unbroken).values())
