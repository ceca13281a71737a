"""What a request needs from its thread before its run exists."""

import re
from contextlib import suppress
from dataclasses import replace

from foreplan.agents.library import SavedPlan
from foreplan.agents.requests import RunRequest
from foreplan.agents.runner import Runner
from foreplan.errors import InputError, PlanError
from foreplan.plan import Plan
from foreplan.plan.inputs import required_inputs
from foreplan.runtime import Run
from foreplan.store.journal import root_id
from foreplan.tools.context import CURRENT_STEP

_VARIABLE = re.compile(r"\b\w+_[0-9]+\b")


async def start_and_wait(runner: Runner, request: RunRequest) -> Run:
    """Start a run, and return it when it ends or has to wait.

    Raises:
        InputError: The caller is a tool of the same thread, so each would wait for the other.
    """
    if request.thread and (caller := CURRENT_STEP.get(None)):
        thread = await runner.read_thread(request.thread)
        if any(run.id == root_id(caller.run_id) for run in thread.runs):
            raise InputError(
                f"a tool cannot wait for a run in its own thread, `{request.thread}`, as that run "
                "would wait for the tool. Use another thread, or `start`."
            )
    return await runner.start(await with_thread_variables(runner, request))


async def with_thread_variables(runner: Runner, request: RunRequest) -> RunRequest:
    """Add the variables of its thread that a given plan uses to a request's inputs.

    The plan is checked before its run exists, so it cannot wait for `ThreadLoaded` to get them.
    """
    if request.thread is None or request.plan is None:
        return request
    if not (wanted := _variables_used(request.plan) - request.inputs.keys()):
        return request
    inputs, untrusted = dict(request.inputs), set[str]()
    for run in (await runner.read_thread(request.thread)).runs:
        if found := {name: value for name, value in run.variables.items() if name in wanted}:
            inputs, untrusted = inputs | found, untrusted | run.untrusted
    return replace(request, inputs=inputs, untrusted=sorted(untrusted))


def _variables_used(plan: Plan | SavedPlan | str) -> set[str]:
    """Return the names in a plan that may be variables of a thread."""
    plan = plan.plan if isinstance(plan, SavedPlan) else plan
    names = set(_VARIABLE.findall(str(plan)))
    with suppress(PlanError):  # the checker reports it
        if names:
            names &= set(required_inputs(Plan.parse(plan) if isinstance(plan, str) else plan))
    return names
