"""A step of decoding at each of some shapes: as it runs by default, and by ordinary passes, as under a user's hook.

python benchmarks/decoding.py llama-8b gemma3-12b
"""

import argparse

import reinstate
from reinstate._tools.bench.limits import decode_limits
from reinstate._tools.bench.ours import step_seconds
from reinstate._tools.bench.workload import REPLIES, Workload, start_afresh


def report(engine, context):
    workload = Workload(engine.vocabulary, context, max(REPLIES))
    prefix = engine.read(workload.prefix)

    def steps():
        return [step_seconds(engine, prefix, workload, replies) for replies in REPLIES]

    rows = {"by default": steps()}
    print(f"  replayed for {[replies for replies in REPLIES if engine.captures.get(replies)]} replies")
    engine.replays = False
    rows["ordinary passes"] = steps()
    rows["limit"] = decode_limits(engine, prefix.nbytes, prefix.recurrent.nbytes).values()
    for name, seconds in rows.items():
        print(f"  {name}: {', '.join(f'{1000 * each:.1f}' for each in seconds)} ms for {REPLIES} replies", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="+")
    parser.add_argument("--context", type=int, default=93_000)
    args = parser.parse_args()
    for shape in args.shapes:
        print(shape)
        report(reinstate.load(f"random:{shape}")._engine, args.context)
        start_afresh()


if __name__ == "__main__":
    main()
