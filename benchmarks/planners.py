"""Run the same tool tasks under each planner, and under the tool loop."""

import argparse
import asyncio
import json
import re
import statistics
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.model_options import add_model_options, chosen_model
from benchmarks.resumable import measure, results_file
from benchmarks.shop_tasks import TASKS, Shop, Task
from benchmarks.tasks import read_lines
from foreplan import Agent, Recovery
from foreplan.models import Model
from foreplan.planners.registry import PLANNERS

METHODS: dict[str, dict[str, Any]] = {
    **{name: {"planner": name} for name in PLANNERS if name != "belief"},
    "graph, no vote": {"candidates": 1},
    "self-review": {"self_review": True},
    "critic": {"critic": "same"},
}


class Trial(NamedTuple):
    method: str
    task: Task

    @property
    def id(self) -> str:
        return f"{self.method}: {self.task.id}"


async def attempt(trial: Trial, model: Model) -> dict[str, Any]:
    """Run one task with recovery off, so that only the planning method is measured."""
    shop, task = Shop(), trial.task
    options = METHODS[trial.method] | {"recovery": Recovery.off(), "store": ":memory:"}
    run = await Agent(shop.tools(), model, approve="marked", **options).run(task.goal)
    numbers = re.findall(r"\d+(?:\.\d+)?", json.dumps(run.output))
    is_answered = task.answer is None or task.answer in map(float, numbers[-1:])
    has_right_writes = sorted(shop.restocks) == sorted(task.restocks)
    return {
        "id": trial.id,
        "right": run.status == "completed" and is_answered and has_right_writes,
        "wrong_write": any(shop.restocks.count(r) > task.restocks.count(r) for r in shop.restocks),
        "unsure": any(question.kind == "review" for question in run.questions),
        "calls": run.usage.model_calls,
        "tokens": run.usage.input_tokens + run.usage.output_tokens,
        "plan": str(run.plan),
        "results": {step.id: step.result for step in run.steps.values()},
        "output": run.output,
        "reason": run.reason,
    }


def report(trials: list[Trial], file: Path) -> None:
    results = {result["id"]: result for result in read_lines(file)}
    print(f"{'':18}tasks  right  wrong writes  unsure  calls  tokens")
    for method in dict.fromkeys(trial.method for trial in trials):
        rows = [results[trial.id] for trial in trials if trial.method == method]
        right, wrong_write, unsure = (
            sum(row[name] for row in rows) for name in ("right", "wrong_write", "unsure")
        )
        calls, tokens = (
            statistics.fmean(row[name] for row in rows) for name in ("calls", "tokens")
        )
        counts = f"{len(rows):5}  {right:5}  {wrong_write:12}  {unsure:6}"
        print(f"{method:18}{counts}  {calls:5.1f}  {tokens:6.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=TASKS, default="reported")
    parser.add_argument("--method", action="append", choices=METHODS, help="by default all")
    add_model_options(parser)
    parser.add_argument("--results", type=Path, help="by default under benchmarks/results")
    args = parser.parse_args()

    trials = [
        Trial(method, task) for method in args.method or METHODS for task in TASKS[args.split]
    ]
    file = results_file(args.results, f"planners-{args.split}")
    model = chosen_model(args)
    asyncio.run(measure(trials, partial(attempt, model=model), file, args.at_once))
    report(trials, file)


if __name__ == "__main__":
    main()
