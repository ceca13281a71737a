"""Count how often each warning about a plan is given for right and for wrong plans. No model runs.

The right plans are the reference solutions of the everyday tuning goals and the published calls of
BFCL and NESTFUL, whose tools are all unmarked. Plans that a model wrote come from results files of
`benchmarks.everyday`. The seeded mistakes are reference solutions with one mistake put in.
"""

import argparse
import ast
import inspect
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks import bfcl, nestful
from benchmarks.everyday.goals import Goal, load
from benchmarks.tables import table
from benchmarks.tasks import Task, read_lines
from foreplan.plan import Checker, Effect, ToolSpec
from foreplan.plan.spec import script_name, script_tool_name
from foreplan.planners import Brief
from foreplan.planners.common.lints import find_mistakes, find_warnings, ignores_tools
from foreplan.testing import ScriptedModel

WARNINGS = {
    "Write for a question": "only asks a question",
    "Copied value": "from an earlier goal",
    "Missing key": "returns its default",
    "Date and string": "never equal",
    "Early return": "ends the loop",
    "One page": "only one page",
    "Name as id": "not an id",
    "Open month": "one date cannot",
    "Unsaved edit": "only a copy",
    "Mixed units": "may differ in",
    "No tool": "no tool",
}

Sample = tuple[str, list[ToolSpec], str]
"""A goal, its tools and a script."""


def warnings_for(goal: str, tools: list[ToolSpec], script: str) -> set[str]:
    brief = Brief(goal, {}, Checker(tools), ScriptedModel([]))
    text = str([*find_mistakes(script, brief.checker), *find_warnings(script, brief)])
    text += "no tool" * ignores_tools(script, brief)
    return {name for name, words in WARNINGS.items() if words in text}


def sample(goal: Goal, script: str) -> Sample:
    return goal.text, [tool.spec for tool in goal.tools], script


def reference(goal: Goal) -> Sample:
    """Return a goal's reference solution as a script, after the helpers that it calls."""
    [function] = ast.parse(inspect.getsource(goal.solution)).body
    used = inspect.getclosurevars(goal.solution).globals.values()
    helpers = [inspect.getsource(helper) for helper in used if inspect.isfunction(helper)]
    return sample(goal, "\n".join([*helpers, *map(ast.unparse, function.body)]))


def unmarked(text: str, tools: list[ToolSpec], script: str) -> Sample:
    return text, [replace(spec, effect=Effect.WRITE) for spec in tools], script


def published(task: Task, calls: Iterable[tuple[str, dict[str, object]]]) -> Sample:
    lines = (
        f"{script_tool_name(name)}({', '.join(f'{script_name(k)}={v!r}' for k, v in args.items())})"
        for name, args in calls
    )
    return task.request, task.tools, "\n".join(lines)


def public_samples(data: Path) -> Iterator[Sample]:
    for task in bfcl.tasks(data):
        calls = (pair for call in task.expected for pair in call.items())
        yield published(task, ((n, {k: v[0] for k, v in args.items() if v}) for n, args in calls))
    for task in nestful.tasks(data):
        yield published(task, ((call["name"], call["arguments"]) for call in task.expected))


def with_needless_writes(goals: list[Goal]) -> Iterator[Sample]:
    for goal in goals:
        if not {"write", "writes", "condition"} & set(goal.kinds):
            text, tools, script = reference(goal)
            for spec in tools:
                if spec.effect is not Effect.READ:
                    yield text, tools, f"{spec.name}()\n{script}"


def with_missing_keys(plans: list[Sample]) -> Iterator[Sample]:
    for text, tools, script in plans:
        changed, count = re.subn(
            r'(?<=\w)\["(\w+)"\](?! *=[^=])', r'.get("the_\1")', script, count=1
        )
        if count:
            yield text, tools, changed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="*", help="results of the tuning split")
    parser.add_argument("--data", type=Path, help="holds bfcl/ and nestful/")
    args = parser.parse_args()

    goals = {goal.id: goal for group in load("tune").values() for goal in group}
    references = list(map(reference, goals.values()))
    written: dict[bool, list[Sample]] = {True: [], False: []}
    for result in (result for file in args.results for result in read_lines(file)):
        if result["plan"] and result["id"] in goals:
            written[result["outcome"] == "right"].append(
                sample(goals[result["id"]], result["plan"])
            )
    groups = {
        "Right: reference": references,
        "Right: reference, tools unmarked": [unmarked(*each) for each in references],
        "Right: published": list(public_samples(args.data)) if args.data else [],
        "Right: by a model": written[True],
        "Wrong: by a model": written[False],
        "Seeded: a write for a question": list(with_needless_writes(list(goals.values()))),
        "Seeded: a missing key": list(with_missing_keys(written[True])),
    }
    rows = []
    for name, samples in groups.items():
        counts = Counter(warning for each in samples for warning in warnings_for(*each))
        rows += [[name, len(samples), *(counts[warning] for warning in WARNINGS)]] * bool(samples)
    print(table(["Plans", "Count", *WARNINGS], rows))


if __name__ == "__main__":
    main()
