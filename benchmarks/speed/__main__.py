"""Measure Foreplan's runtime beside LangGraph and bare SQLite, and check its targets."""

import argparse
from pathlib import Path

from benchmarks.speed.report import PARTS, report
from benchmarks.speed.suite import Suite

RESULTS = Path(__file__).parents[1] / "results"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="parts to measure")
    parser.add_argument("--repeats", type=int, default=5, help="each time is the median of these")
    parser.add_argument("--folder", type=Path, default=RESULTS, help="for stores, on a real disk")
    parser.add_argument("--chart", type=Path, default=RESULTS / "performance.png")
    args = parser.parse_args()
    if args.repeats < 1:
        parser.error("--repeats must be 1 or more")
    for folder in args.folder, args.chart.parent:
        folder.mkdir(parents=True, exist_ok=True)

    suite = Suite(args.folder, args.repeats)
    for text in report(suite, args.only):
        print(text, flush=True)
    if not {"steps", "startup"} <= set(args.only):
        return
    # Only now, since a new process starts with its parent's peak memory.
    from benchmarks.speed.chart import draw

    draw(suite, args.chart)
    print(f"The chart is in {args.chart}")


if __name__ == "__main__":
    main()
