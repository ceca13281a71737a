"""Measure how many runs with an injected failure succeed, with recovery on and off."""

import argparse
import asyncio
import json
import re
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import recovery_tasks
from benchmarks.model_options import add_model_options, chosen_model
from benchmarks.recovery_tasks import KINDS, Services, Task
from benchmarks.resumable import measure, results_file
from benchmarks.tasks import read_lines
from foreplan import Agent, Recovery
from foreplan.evals.metrics import wilson_interval
from foreplan.models import Model, Reply, Request
from foreplan.models.protocol import TextCallback, ignore_text

MODES = {
    "no failure": (False, Recovery.off()),
    "off": (True, Recovery.off()),
    "on": (True, Recovery()),
}


class OneFirstPlan:
    """A model that caches its replies, so that all runs of a task begin with the same plan."""

    def __init__(self, model: Model) -> None:
        self.name, self.context_tokens = model.name, model.context_tokens
        self.replies: dict[tuple[str, int | None], Reply] = {}
        self._model = model

    async def complete(self, request: Request, on_text: TextCallback = ignore_text) -> Reply:
        if (key := (request.text, request.seed)) not in self.replies:
            self.replies[key] = await self._model.complete(request)
        return self.replies[key]


async def attempt(task: Task, model: Model, candidates: int | None = None) -> dict[str, Any]:
    shared, result = OneFirstPlan(model), {"id": task.id}
    for mode, (injects_failure, recovery) in MODES.items():
        tools = Services(task, injects_failure).tools()
        agent = Agent(tools, shared, store=":memory:", recovery=recovery, candidates=candidates)
        run = await agent.run(task.goal)
        is_right = str(task.answer) in re.findall(r"\d+", json.dumps(run.output))
        result[mode] = {"right": is_right, "status": run.status, "calls": run.usage.model_calls}
        result[mode]["unsure"] = any(question.kind == "review" for question in run.questions)
    return result | {"replies": [reply.text for reply in shared.replies.values()]}


def report(tasks: list[Task], file: Path) -> None:
    results = {result["id"]: result for result in read_lines(file)}
    print(f"{'':14}tasks  " + "  ".join(MODES))
    for kind in (*KINDS, "all"):
        rows = [results[task.id] for task in tasks if kind in (task.kind, "all")]
        counts = (f"{sum(row[mode]['right'] for row in rows):{len(mode)}}" for mode in MODES)
        print(f"{kind:14}{len(rows):5}  " + "  ".join(counts))
    if failing := [row for row in rows if not row["off"]["right"]]:
        rescued = sum(row["on"]["right"] for row in failing)
        low, high = wilson_interval(rescued, len(failing))
        print(f"rescued: {rescued} of {len(failing)} (95% interval {low:.0%} to {high:.0%})")
    wrong = sum(row["on"]["status"] == "completed" and not row["on"]["right"] for row in rows)
    print(f"completed with a wrong answer, with recovery on: {wrong}")
    print("unsure:", {mode: sum(row[mode]["unsure"] for row in rows) for mode in MODES})
    print("model calls:", {mode: sum(row[mode]["calls"] for row in rows) for mode in MODES})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=["reported", "tuning"], default="reported")
    parser.add_argument("--kind", action="append", choices=KINDS, help="by default all")
    parser.add_argument("--candidates", type=int, help="by default the agent's own default")
    add_model_options(parser)
    parser.add_argument("--results", type=Path, help="by default under benchmarks/results")
    args = parser.parse_args()

    tasks = [task for task in recovery_tasks.load(args.split) if task.kind in (args.kind or KINDS)]
    labels = filter(None, ["recovery", args.split, args.candidates])
    file = results_file(args.results, "-".join(map(str, labels)))
    model = chosen_model(args)
    run = partial(attempt, model=model, candidates=args.candidates)
    asyncio.run(measure(tasks, run, file, args.at_once))
    report(tasks, file)


if __name__ == "__main__":
    main()
