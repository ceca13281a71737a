"""Measure how often an English statement yields a valid plan for the published problem."""

import argparse
import asyncio
import re
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.model_options import add_model_options, chosen_model
from benchmarks.resumable import measure, results_file
from benchmarks.tasks import read_lines
from foreplan import ForeplanError
from foreplan.classical import validate
from foreplan.classical.parser import parse_domain, parse_problem
from foreplan.classical.processes import SolverLimits
from foreplan.classical.solver import solve_problem
from foreplan.evals.metrics import wilson_interval
from foreplan.models import Model, gbnf
from foreplan.models.prompting import ask
from foreplan.planners.solver import translate
from foreplan.planners.solver.problem_grammar import candidate_names

REPORTED = {"blocksworld": 40, "mystery_blocksworld": 40, "logistics": 10, "llm_p/blocksworld": 10}
EXAMPLES = Path(__file__).with_name("worked_examples")
COLOURS = dict(zip(["red", "blue", "orange", "yellow", "white"], "abcde", strict=True))


class Task(NamedTuple):
    id: str
    statement: str
    domain: Path
    problem: Path


def load(data: Path, name: str) -> list[Task]:
    folder = data / "llm_p" if name.startswith("llm_p") else data / "planbench" / name
    return [
        Task(
            r["id"], r["statement"], folder / r.get("domain", "domain.pddl"), folder / r["problem"]
        )
        for r in read_lines(folder / "problems.jsonl")
        if r["id"].startswith(name.rpartition("/")[2])
    ]


def published_name(name: str) -> str:
    """Map an object's name in a PlanBench statement to its PDDL name. Used only to score."""
    if found := re.fullmatch(r"([a-z])[a-z]+_(\d+(?:_\d+)?)", name):
        return found[1] + found[2].replace("_", "-")
    return COLOURS.get(name, name)


async def by_solver(
    task: Task, model: Model, example: tuple[str, str] | None
) -> tuple[list[str], str]:
    domain = task.domain.read_text()
    problem = await translate(task.statement, domain, model, example)
    found = await solve_problem(
        parse_problem(problem, parse_domain(domain)), False, SolverLimits(60)
    )
    return found.actions, problem


async def by_model(task: Task, model: Model, example: object) -> tuple[list[str], str]:
    """Have the model write the plan itself, restricted to the domain's actions."""
    domain, rules = parse_domain(task.domain.read_text()), gbnf.Rules()
    name = rules.choice(map(gbnf.terminal, candidate_names(task.statement)))
    actions = (
        gbnf.terminal(f"({action.name}") + f' " " {name}' * len(action.parameters) + r' ")\n"'
        for action in domain.actions.values()
    )
    asked = f"{domain.written}\n\n{task.statement}\nWrite the plan, one action a line."
    reply = await ask(model, asked, rules.render(f"{rules.choice(actions)}{{1,24}}"))
    return re.findall(r"\([^()]*\)", reply), reply


async def attempt(task: Task, planner: Any) -> dict[str, Any]:
    try:
        actions, written = await planner(task)
    except ForeplanError as error:
        return {"id": task.id, "right": False, "has_plan": False, "written": str(error)}
    plan = [re.sub(r"(?<= )[\w-]+", lambda name: published_name(name[0]), a) for a in actions]
    is_valid = validate(task.domain, task.problem, plan).valid
    return {"id": task.id, "right": is_valid, "has_plan": bool(plan), "written": written}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=REPORTED)
    parser.add_argument("--data", type=Path, required=True, help="holds planbench and llm_p")
    parser.add_argument("--alone", action="store_true", help="the model plans with no solver")
    parser.add_argument("--example", action="store_true", help="show the set's worked example")
    parser.add_argument("--tuning", type=int, metavar="N", help="this many that are not reported")
    parser.add_argument("--first", type=int, metavar="N", help="only so many of the reported")
    add_model_options(parser)
    parser.add_argument("--results", type=Path, help="by default under benchmarks/results")
    args = parser.parse_args()

    tasks, size = load(args.data, args.set), REPORTED[args.set]
    tasks = tasks[size:][: args.tuning] if args.tuning else tasks[:size][: args.first]
    name, example = args.set.replace("/", "_"), None
    if args.example:
        example = (EXAMPLES / f"{name}.txt").read_text(), (EXAMPLES / f"{name}.pddl").read_text()
    label = name + "-alone" * args.alone + "-example" * args.example
    file = results_file(args.results, f"translation-{label}")
    model = chosen_model(args)
    planner = partial(by_model if args.alone else by_solver, model=model, example=example)
    asyncio.run(measure(tasks, partial(attempt, planner=planner), file, args.at_once))

    rows = [row for row in read_lines(file) if row["id"] in {task.id for task in tasks}]
    right = sum(row["right"] for row in rows)
    low, high = wilson_interval(right, len(rows))
    wrong = sum(row["has_plan"] and not row["right"] for row in rows)
    print(f"{label}: {right} of {len(rows)} valid ({low:.0%} to {high:.0%}), {wrong} wrong plans")


if __name__ == "__main__":
    main()
