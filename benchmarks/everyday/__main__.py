"""Measure how often an agent with default settings meets everyday goals.

By default only Foreplan's public names are used, so the same code measures any release.
"""

import argparse
import asyncio
import statistics
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from benchmarks.everyday.ablations import ABLATIONS
from benchmarks.everyday.goals import KINDS, SPLITS, Goal, capture_writes, load
from benchmarks.everyday.scoring import Outcome, score
from benchmarks.resumable import Result, measure, results_file
from benchmarks.tables import table
from benchmarks.tasks import read_lines
from foreplan import Agent, RunStatus

_as_json = partial(to_jsonable_python, fallback=repr, bytes_mode="base64")


async def attempt(goal: Goal, **options: Any) -> Result:
    """Run a goal on an `Agent` with the given options, and return what happened as JSON."""
    started = time.monotonic()
    with capture_writes() as writes:
        # The plan is what is scored, so no one is asked to approve a small model's writes.
        run = await Agent(goal.tools, approve="marked", **options).run(goal.text)
    seconds = time.monotonic() - started
    completed, output = run.status == RunStatus.COMPLETED, _as_json(run.output)
    is_unsure = any(question.kind == "review" for question in run.questions)
    answer, due = goal.expected()
    return {
        "id": goal.id,
        "goal": goal.text,
        "outcome": Outcome.UNSURE if is_unsure else score(goal, completed, output, writes),
        "plan": run.plan and str(run.plan),
        "completed": completed,
        "reason": run.reason,
        "output": output,
        "expected_output": _as_json(answer),
        "writes": writes,
        "expected_writes": due,
        "run": run.id,
        "revisions": len(run.revisions),
        "usage": _as_json(run.usage),
        "seconds": seconds,
    }


def report(sets: dict[str, list[Goal]], file: Path) -> str:
    """Return tables of the saved results, scored afresh, by tool set and by kind of goal."""
    results = {result["id"]: result for result in read_lines(file)}
    goals = [goal for group in sets.values() for goal in group if goal.id in results]
    if not goals:
        return f"{file} has no results for these goals."

    def outcome(goal: Goal) -> Outcome:
        result = results[goal.id]
        if result["outcome"] == Outcome.UNSURE:
            return Outcome.UNSURE
        return score(goal, result["completed"], result["output"], result["writes"])

    def tabulate(title: str, groups: dict[str, list[Goal]]) -> str:
        rows = []
        for name, group in groups.items():
            counts = Counter(outcome(goal) for goal in group if goal.id in results)
            rows.append([name, counts.total(), *(counts[each] for each in Outcome)])
        return table([title, "Goals", *(each.capitalize() for each in Outcome)], rows)

    kinds = {kind: [goal for goal in goals if kind in goal.kinds] for kind in KINDS}
    seconds = statistics.median(results[goal.id]["seconds"] for goal in goals)
    tables = tabulate("Kind", kinds), tabulate("Tool set", {**sets, "all": goals})
    return "\n".join([*tables, f"Median seconds a goal: {seconds:.1f}"])


def describe(result: Result) -> str:
    """Return one result with its plan, for reading."""
    return (
        "## {id}: {outcome}\n{goal}\n\n{plan}\n\nreason: {reason}\n"
        "output: {output!r}\nexpected: {expected_output!r}\n"
        "writes: {writes}\nexpected: {expected_writes}\n"
    ).format(**result)


def _agent_options(args: argparse.Namespace) -> dict[str, Any]:
    given = {name: getattr(args, name) for name in ("planner", "candidates", "model", "base_url")}
    if args.replies or args.at_once > 1:
        from benchmarks.model_options import chosen_model

        given |= {"model": chosen_model(args), "base_url": None}
    return {name: value for name, value in given.items() if value}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=SPLITS, default="tune")
    parser.add_argument("--sets", nargs="+", metavar="SET", help="by default all of the split")
    parser.add_argument("--planner", help="a name, as for `foreplan run`; by default graph")
    parser.add_argument("--candidates", type=int, help="by default the agent's own default")
    parser.add_argument("--without", nargs="+", choices=ABLATIONS, default=[])
    parser.add_argument(
        "--replies", type=Path, help="a file of replies to reuse and add to, which spoils the times"
    )
    parser.add_argument("--model", help="by default the embedded one")
    parser.add_argument("--base-url")
    parser.add_argument("--at-once", type=int, default=1, help="goals in flight")
    parser.add_argument(
        "--results", type=Path, help="by default benchmarks/results/everyday-SPLIT[-OPTIONS].jsonl"
    )
    parser.add_argument("--no-run", action="store_true", help="only report the saved results")
    parser.add_argument("--misses", action="store_true", help="print each miss with its plan")
    args = parser.parse_args()

    sets = load(args.split)
    if unknown := set(args.sets or ()) - sets.keys():
        parser.error(f"no set {', '.join(sorted(unknown))}. This split has {', '.join(sets)}.")
    sets = {name: sets[name] for name in args.sets or sets}
    goals = {goal.id: goal for group in sets.values() for goal in group}
    labels = ["everyday", args.split, args.planner, args.candidates]
    labels += [f"no-{part}" for part in args.without]
    file = results_file(args.results, "-".join(map(str, filter(None, labels))))
    if not args.no_run:
        run = partial(attempt, store=file.with_suffix(".db"), **_agent_options(args))
        with ExitStack() as stack:
            for part in args.without:
                stack.enter_context(ABLATIONS[part]())
            asyncio.run(measure(list(goals.values()), run, file, args.at_once))
    if args.misses:
        for result in read_lines(file):
            if result["id"] in goals and result["outcome"] != Outcome.RIGHT:
                print(describe(result))
    print(report(sets, file))


if __name__ == "__main__":
    main()
