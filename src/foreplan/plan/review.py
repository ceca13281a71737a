"""A plan as it is shown to the person who must accept it."""

from collections.abc import Mapping

from foreplan.plan.plan import Plan, read
from foreplan.plan.spec import Effect, ToolSpec, script_tool_name
from foreplan.plan.steps import CallStep, walk


def with_changes_marked(plan: Plan, specs: Mapping[str, ToolSpec]) -> str:
    """The script, with `!` before each statement that calls a tool which is not a read."""
    script = plan.to_script()
    reads = {script_tool_name(name) for name, spec in specs.items() if spec.effect is Effect.READ}
    calls = (step for step in walk(read(script)[0].steps) if isinstance(step, CallStep))
    marked = {call.line for call in calls if script_tool_name(call.tool) not in reads}
    lines = enumerate(script.rstrip().split("\n"), start=1)
    return "\n".join(f"{'!' if number in marked else ' '} {line}" for number, line in lines)
