"""Measure how often the default planner writes the right plan. No real tool runs."""

import argparse
import asyncio
import time
from collections import Counter
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from benchmarks import bfcl, nestful
from benchmarks.model_options import add_model_options, chosen_model
from benchmarks.resumable import measure, results_file
from benchmarks.tasks import Task, read_lines
from foreplan import Limits, Plan, PlanError
from foreplan.engine.limits import with_model_defaults
from foreplan.evals.metrics import wilson_interval
from foreplan.models import Model
from foreplan.plan import Checker
from foreplan.planners import Brief, GraphPlanner
from foreplan.runtime.usage import pricing_of, standalone_model

SETS = {"bfcl": (bfcl, "0:100"), "nestful": (nestful, "0:50")}


async def attempt(task: Task, model: Model) -> dict[str, Any]:
    calls: list[Any] = []
    checker = Checker(task.tools, max_steps=with_model_defaults(Limits()).steps)
    pricing = pricing_of(model, None, Limits())
    metered = standalone_model(model, pricing, Limits(), calls.append)
    brief = Brief(task.request, {}, checker, metered)
    started, plan, errors = time.monotonic(), None, None
    try:
        plan = (await GraphPlanner().plan(brief)).to_dict()
    except PlanError as error:
        errors = str(error)
    return {
        "id": task.id,
        "plan": plan,
        "errors": errors,
        "replies": [call.reply for call in calls if hasattr(call, "reply")],
        "seconds": time.monotonic() - started,
    }


def report(benchmark: ModuleType, tasks: list[Task], file: Path) -> None:
    results = {result["id"]: result for result in read_lines(file)}
    tasks = [task for task in tasks if task.id in results]
    plans = [(t, Plan.from_dict(results[t.id]["plan"])) for t in tasks if results[t.id]["plan"]]
    right = Counter(task.kind for task, plan in plans if benchmark.is_right(plan, task))
    low, high = wilson_interval(right.total(), len(tasks))
    print(f"exactly right: {right.total()} of {len(tasks)} (95% interval {low:.0%} to {high:.0%})")
    for kind, size in sorted(Counter(task.kind for task in tasks).items()):
        print(f"  {kind}: {right[kind]} of {size}")
    if benchmark is nestful:
        print(f"right tools: {sum(nestful.has_right_tools(plan, task) for task, plan in plans)}")
    print(f"no checked plan: {len(tasks) - len(plans)}")
    print(f"model calls: {sum(len(results[task.id]['replies']) for task in tasks)}")
    print(f"seconds a task: {sum(results[task.id]['seconds'] for task in tasks) / len(tasks):.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=SETS)
    parser.add_argument("--data", type=Path, required=True, help="holds bfcl/ and nestful/")
    parser.add_argument("--tasks", help="a range such as 100:200; by default the reported one")
    add_model_options(parser)
    parser.add_argument("--results", type=Path, help="by default benchmarks/results/SET.jsonl")
    args = parser.parse_args()

    benchmark, reported = SETS[args.set]
    if not (args.data / args.set).is_dir():
        parser.error(f"{args.data} has no folder {args.set}. docs/benchmarks.md has the sources.")
    start, stop = map(int, (args.tasks or reported).split(":"))
    tasks = list(benchmark.tasks(args.data))[start:stop]
    file = results_file(args.results, args.set)
    model = chosen_model(args)
    asyncio.run(measure(tasks, partial(attempt, model=model), file, args.at_once))
    report(benchmark, tasks, file)


if __name__ == "__main__":
    main()
