"""Whole runs on models whose layers differ: a hybrid, and one with unequal heads and shared keys."""

import json

import numpy as np
import pytest
from command import refusal, succeed
from families import saved, tiny_config, tiny_model

import reinstate
from reinstate._models import spec
from reinstate._report.explorer import explorer_data
from reinstate._run.folder import RunFolder


@pytest.mark.parametrize(("family", "layers", "absent"), [("lfm2", [1, 2], "L0H0"), ("gemma4_text", range(5), "L5H0")])
def test_every_step_and_tool_runs_on_the_heads_that_exist(family, layers, absent, tmp_path):
    model, out = saved(tmp_path / "model", tiny_model(family)), tmp_path / "run"
    sizes = {"max_words": 250, "segment_words": 8, "segments": 10, "pairs": 4, "heldout": ["story:tram"]}
    run = reinstate.run_study(out, model=model, device="cpu", steps=["all"], controls=True, **sizes)
    assert all(run.summary["steps"].values())
    assert any("no attention heads" in note for note in run.manifest["notes"]) == (family == "lfm2")
    heads, lm = run.table("heads"), reinstate.load(model, device="cpu")
    assert heads["head"].tolist() == lm.heads == [f"L{layer}H{head}" for layer in layers for head in range(4)]
    assert heads["layer"].unique().tolist() == list(layers)
    assert set(run.table("sweep")["head"]) == set(lm.heads)
    assert len(explorer_data(RunFolder(out))["projections"]["encoding"]["low"]) == len(lm.heads)

    stored, segments = run.representations("tram-shuffled"), run.table("segments").query("role == 'heldout'")
    text = run.document("tram-shuffled")
    passages = [reinstate.Passage(text, start, start + 8) for start in segments["position"]]
    values = lm.read(text).values(passages, lm.heads[1])[:, 0].numpy()
    assert stored["encoding"].shape[1:] == lm.shape
    assert np.allclose(stored["encoding"][:, layers[0], 1], values, atol=1e-4)
    fitted = run.representations("nouns")["encoding"][:, layers[0], 1]
    assert abs(np.linalg.svd(fitted - fitted.mean(0))[2][0] @ run.direction(lm.heads[1], "encoding")) > 0.999

    assert f"no head {absent}" in refusal("intervene", out, "--head", absent)
    asking = ("--ask", "Who came?", "--head", lm.heads[0], "--max-new-tokens", 3)
    succeed("trace", out, "--text", "story:tram", "--max-tokens", 400, "--out", tmp_path / "trace", *asking)
    succeed("generate", out, *asking)


def test_a_cut_suggests_yarn_which_is_part_of_the_runs_identity(tmp_path):
    model = saved(tmp_path / "model", tiny_model("qwen2", max_position_embeddings=600))
    sort = ("sort", "--model", model, "--text", "story:tram", "--pairs", 4, "--segment-words", 8, "--max-tokens", 1100)
    succeed(*sort, "--out", tmp_path / "cut")
    assert any("--yarn 2 " in note for note in reinstate.Run(tmp_path / "cut").manifest["notes"])
    succeed(*sort, "--yarn", 2, "--out", tmp_path / "long")
    assert reinstate.Run(tmp_path / "long").manifest["documents"]["tram"]["tokens"] > 800
    succeed("prompt", tmp_path / "long", "--trial", 0)
    assert "different run" in refusal(*sort, "--yarn", 3, "--out", tmp_path / "long")


@pytest.mark.parametrize("family", ["qwen3_5_text", "gemma4_text"])
def test_bench_agrees_with_the_familys_own_cache(family, monkeypatch):
    monkeypatch.setattr(spec, "shape_config", lambda _: tiny_config(family, initializer_range=0.2))
    found = json.loads(succeed("bench", "--device", "cpu", "--context", 256, "--trials", 2, "--json"))
    assert max(found["max_margin_error"], found["max_margin_error_hf_cached"]) < 1e-3
    assert found["limit_ms"] > 0
