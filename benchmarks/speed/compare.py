"""Compare this checkout's speed with another's, by interleaved medians.

Both run this checkout's workloads, which use only public names. They alternate, so that a noisy
minute slows both.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median

from benchmarks.speed import startup, workloads
from benchmarks.speed.isolation import measured
from benchmarks.speed.runtimes import ASYNC, COMPREHENSION, FOREPLAN
from benchmarks.speed.suite import MANY_STEPS, STEPS, Suite
from benchmarks.tables import table

ROOT = Path(__file__).parents[2]
_RUNS = 200  # release 0.1 needs several open files for each


def measure_once(folder: Path) -> dict[str, float]:
    """Return the time of each workload on the `foreplan` that is first on the path."""
    suite = Suite(folder, repeats=1)
    [script] = [runtime for runtime in ASYNC if runtime.name == FOREPLAN]
    chain, fan = workloads.chain(STEPS), workloads.fan(STEPS)
    times = {
        f"{name}, ms a step": suite.step_milliseconds(workload, [runtime])[runtime.name]
        for name, workload, runtime in [
            ("chain", chain, script),
            ("fan", fan, script),
            ("comprehension", fan, COMPREHENSION),
        ]
    }
    for shape in workloads.chain, workloads.fan:
        for phase, cost in suite.phases(shape(MANY_STEPS), measured).items():
            times[f"{shape.__name__} of {MANY_STEPS:,}: {phase}, s"] = cost.seconds
    times[f"{_RUNS:,} runs at once, s"] = suite.runs_at_once(FOREPLAN, _RUNS)[1].seconds
    commands = startup.IMPORT, startup.HELP
    return times | {f"`{name}`, s": s for name, s in startup.startup_seconds(3, commands).items()}


def measure_checkout(checkout: Path, folder: Path) -> dict[str, float]:
    command = [sys.executable, "-m", __spec__.name, str(checkout), "--folder", str(folder)]
    environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
    return json.loads(subprocess.check_output([*command, "--once"], cwd=ROOT, env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__spec__.name}", description=__doc__)
    parser.add_argument("other", type=Path, help="a checkout of another commit")
    parser.add_argument("--repeats", type=int, default=7, help="each time is the median of these")
    parser.add_argument("--folder", type=Path, default=ROOT / "benchmarks/results")
    parser.add_argument("--once", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    other, folder = args.other.resolve(), args.folder.resolve()
    if not (other / "src/foreplan").is_dir():
        parser.error(f"{other} has no src/foreplan. Make a checkout with `git worktree add`.")
    if args.repeats < 1:
        parser.error("--repeats must be 1 or more")
    folder.mkdir(parents=True, exist_ok=True)
    if args.once:
        print(json.dumps(measure_once(folder)))
        return

    theirs: list[dict[str, float]] = []
    ours: list[dict[str, float]] = []
    turns = [(other, theirs), (ROOT, ours)]
    for _ in range(args.repeats):
        for checkout, results in turns:
            results.append(measure_checkout(checkout, folder))
        turns.reverse()
    rows = []
    for name in ours[0]:
        before, after = (median(times[name] for times in results) for results in (theirs, ours))
        rows.append([name, before, after, f"{after / before:.2f}"])
    print(table(["Workload", "Other", "This", "This ÷ other"], rows))


if __name__ == "__main__":
    main()
