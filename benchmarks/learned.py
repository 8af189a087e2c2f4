"""What shapes the code? Trains several seeds and two ablations, and studies each model and one run's checkpoints.

    python benchmarks/learned.py runs/shapes

It needs a GPU for the trainings. The studies run beside them, on the CPU. The same command resumes.
"""

import argparse
import json
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path

import pandas as pd

import reinstate
from reinstate._cli import main as command
from reinstate._tools.train.recipe import Recipe
from reinstate._tools.train.training import run_training

VARIANTS = {"full": {}, "no-rope": {"rope": False}, "no-copy-loss": {"copy_weight": 0.0}}
SHIPPING_ACCURACY = 0.9
CHECKPOINTS = 25
FINISHED = {"pairs": 200, "steps": "behaviour,localize,intervene,no_rope", "random_directions": 3}
# Early checkpoints have seen only short texts, so each is studied on short ones too.
ALONG = {
    "short": {"max_words": 250, "segment_words": 8, "pairs": 48, "steps": "behaviour,localize"},
    "long": {"pairs": 100, "steps": "behaviour,localize"},
}


def study(model, out, settings):
    """Runs the study. Where it intervenes, also removes each reinstating head's direction, and then all of them."""
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.with_suffix(".log").open("w") as log, redirect_stdout(log), redirect_stderr(log):
        run = reinstate.run_study(out, model=str(model), device="cpu", **settings)
        heads = run.summary["localization"]["reinstating_heads"] if "intervene" in settings["steps"] else []
        for removed in [*([head] for head in heads), heads] if heads else []:
            flags = ["--alpha=0", "--random-directions=0", "--no-controls", "--device=cpu"]
            with suppress(SystemExit):
                command(["intervene", str(out), *flags, *(f"--head={head}" for head in removed)])
    print("studied", out, flush=True)


def train_and_study(out, seeds, ablation_seeds):
    plan = [("full", seed) for seed in range(seeds)]
    plan += [(variant, seed) for seed in range(ablation_seeds) for variant in ("no-rope", "no-copy-loss")]
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(max(1, os.cpu_count() - 3), multiprocessing.get_context("spawn")) as pool:
        studies, shipped = [], None
        for variant, seed in plan:
            name, started = f"{variant}-{seed}", time.monotonic()
            candidate = variant == "full" and not shipped
            recipe = Recipe(seed, checkpoints=CHECKPOINTS * candidate, **VARIANTS[variant])
            training = run_training(out / "models" / name, recipe, "auto")
            accuracy = training.record["validation_accuracy"]
            print(f"trained {name} in {time.monotonic() - started:.0f} s: validation {accuracy:.3f}", flush=True)
            studies.append(pool.submit(study, training.folder, out / "studies" / name, FINISHED))
            if candidate and accuracy >= SHIPPING_ACCURACY:
                shipped = name
                for model in map(training.checkpoint, recipe.checkpoint_steps):
                    for length, settings in ALONG.items():
                        studies.append(pool.submit(study, model, out / "along" / name / length / model.name, settings))
        for each in studies:
            each.result()


def removals(summary):
    """The change in accuracy on removing each set of heads' temporal directions, and random ones."""
    edits = [edit for edit in summary["interventions"]["edits"] if edit["alpha"] == 0]
    return {
        edit["heads"] if edit["direction"] == "temporal" else "random": edit["delta_accuracy"]["value"]
        for edit in edits
    }


def finished_models(out):
    rows = {}
    for folder in sorted((out / "studies").glob("*/")):
        record = json.loads((out / "models" / folder.name / "training.json").read_bytes())
        summary, log = reinstate.Run(folder).summary, record["log"]
        found, without_rope = summary["localization"], summary["origin"]["no_rope"]["original_head"]["frozen"]
        rows[folder.name] = {
            "validation": record["validation_accuracy"],
            "copies at": next((entry["step"] for entry in log if entry["copy_loss"] < 3), None),
            "orders at": next((entry["step"] for entry in log if entry["accuracy"] > 0.8), None),
            "accuracy": summary["accuracy"],
            "top": summary["top_head"],
            "TRS": summary["top_trs"],
            "attention": summary["attention_mass"],
            "runner-up": "{head} {trs:.2f}".format(**found["runner_up"]),
            "significant": len(found["significant_heads"]),
            "reinstating": " ".join(found["reinstating_heads"]),
            "dominant": summary["dominant"],
            "among those": summary["dominant_among_reinstating"],
            "τ with RoPE off": "{tau_enc[value]:.2f} {tau_ret[value]:.2f}".format(**without_rope),
            "removal": "; ".join(f"{heads} {change:+.2f}" for heads, change in removals(summary).items()),
        }
    return pd.DataFrame(rows).T.infer_objects()


def checkpoints(folder, head):
    """Follows the finished model's top head back through its training."""
    rows = {}
    for run in map(reinstate.Run, sorted(folder.glob("*/"))):
        heads = run.table("heads").set_index("head")
        rows[run.path.name] = {
            "best probe at encoding": heads["ridge_enc"].max(),
            **heads.loc[head, ["ridge_enc", "tau_enc_own", "attention_mass", "tau_ret", "trs", "reinstates"]],
            "accuracy": run.summary["accuracy"],
        }
    return pd.DataFrame(rows).T.infer_objects()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--ablation-seeds", type=int, default=3)
    parser.add_argument("--tables", action="store_true", help="only print the tables of what has run")
    arguments = parser.parse_args()
    if not arguments.tables:
        train_and_study(arguments.out, arguments.seeds, arguments.ablation_seeds)
    models = finished_models(arguments.out)
    print(models.round(2).to_string())
    for folder in sorted(arguments.out.glob("along/*/*/")):
        head = models.loc[folder.parent.name, "top"]
        print(f"\n{head} of {folder.parent.name}, on {folder.name} texts")
        print(checkpoints(folder, head).round(2).to_string())


if __name__ == "__main__":
    main()
