"""How the run of a subgoal starts."""

from dataclasses import replace
from typing import Any

from foreplan.engine import Limits, RunState
from foreplan.engine.events import RunStarted
from foreplan.plan.values import with_references

REVISIONS = 1
"""If that does not mend it, the plan that it is a part of must change."""

ORIGIN_KEY = "subgoal"


def subgoal_start(parent: RunState, args: dict[str, Any]) -> RunStarted:
    args = {name: v if name == "given" else with_references(v) for name, v in args.items()}
    given, above = args.get("given", {}), parent.origin.get(ORIGIN_KEY, {})
    wholes = [*above.get("wholes", ()), parent.goal, *args.get("part_of", ())]
    # A step of the parent's own may be named like a result that the parent was given.
    names = {
        name: f"outer_{name}" if name in above.get("meanings", ()) else name
        for name in parent.inputs
    }
    inherited = {names[name]: value for name, value in parent.inputs.items()}
    meanings = {names[name]: meaning for name, meaning in above.get("meanings", {}).items()}
    meanings |= {name: with_references(entry["of"]) for name, entry in given.items()}
    told = {"wholes": list(filter(None, wholes)), "meanings": meanings}
    how = {name: args[name] for name in ("split", "one_call") if name in args}
    return RunStarted(
        args["goal"],
        inherited | {name: entry["result"] for name, entry in given.items()},
        Limits(),
        needs_plan=True,
        recovery=replace(parent.recovery, escalate=False),
        origin={ORIGIN_KEY: told | {"how": how}},
    )
