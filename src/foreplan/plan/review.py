"""A plan as it is shown to the person who must accept it."""

import ast
from collections.abc import Iterable, Iterator, Mapping

from foreplan.plan.plan import Plan, read
from foreplan.plan.script import Vocabulary
from foreplan.plan.source import dotted_name
from foreplan.plan.spec import Effect, ToolSpec, script_tool_name
from foreplan.plan.steps import BlockStep, CallStep, Step, walk


def with_changes_marked(plan: Plan, specs: Mapping[str, ToolSpec]) -> str:
    """The script, with `!` before each statement that calls a tool which is not a read."""
    script = plan.to_script()
    reads = {script_tool_name(name) for name, spec in specs.items() if spec.effect is Effect.READ}
    known = {script_tool_name(name): spec for name, spec in specs.items()}
    vocabulary = Vocabulary(lambda name: known.get(script_tool_name(name)))
    calls = _calls(read(script, vocabulary)[0].steps)
    marked = {line for line, tool in calls if script_tool_name(tool) not in reads}
    lines = enumerate(script.rstrip().split("\n"), start=1)
    return "\n".join(f"{'!' if number in marked else ' '} {line}" for number, line in lines)


def _calls(steps: Iterable[Step]) -> Iterator[tuple[int | None, str]]:
    for step in walk(steps):
        if isinstance(step, CallStep):
            yield step.line, step.tool
        elif isinstance(step, BlockStep):
            for node in step.code.nodes():
                if isinstance(node, ast.expr) and (name := dotted_name(node)) in step.tools:
                    yield node.lineno, str(name)
