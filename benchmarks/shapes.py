"""Times our side of `reinstate bench` alone, for several shapes, which takes a fraction of its time.

python benchmarks/shapes.py 93000 llama-8b olmo3-7b
"""

import json
import sys

import reinstate
from reinstate._tools import bench

TRIALS, REPLIES, REPLY_TOKENS = 48, 64, 32


def measure(shape: str, context: int) -> dict:
    bench._start_afresh()
    lm = reinstate.load(f"random:{shape}")
    engine, workload = lm._engine, bench.Workload(lm.model.config.get_text_config().vocab_size, context, TRIALS)
    reading, prefix = bench.timed(lambda: engine.read(workload.prefix))
    trial = bench._plain(lm, prefix, workload)[0] / TRIALS
    peak = bench._peak_gib()
    limit = bench._operations(lm, context) / bench._matmul_rate(lm.model.device, lm.model.dtype)
    found = {"shape": shape, "first_reading_s": reading, "trial_ms": 1000 * trial, "limit_ms": 1000 * limit}
    if shape.startswith("llama"):
        asking = bench.Workload(1000, context, REPLIES)
        found["generated_tokens_per_second"] = bench.generation_rate(lm, prefix, asking, REPLY_TOKENS)
    return found | {"share_of_limit": limit / trial, "peak_gib": peak}


if __name__ == "__main__":
    for name in sys.argv[2:]:
        print(json.dumps(measure(name, int(sys.argv[1]))), flush=True)
