"""Which writes wait for a person although their tool is not marked for approval.

Theory of operation
-------------------
A model that repairs a plan may repeat a write that failed after it had acted, or reach by another
route what a person has just rejected, or go ahead without a signal that never came. Each such case
is kept as a `Risk`, with the generation of the plan in which it happened.

Each step of the plan has a `Provenance`: the last generation in which a model added it, changed
it, or changed something that it waits for. A write is held by every risk that is older than that.
The plan's own writes, which no revision has touched, are not held. A change is not traced past a
plain write, as a person sees that write first.

A child run reports its risks to its parent, and inherits the holds of the step that calls it.

A write is also held if a weak model wrote it, if a reference in its arguments has no value, if
`reuse` cannot tell whether it repeats an equal one, if an earlier subgoal or an earlier run of the
thread has made an equal one, if a revision for an output that does not fit would write a second
time, or if it depends on `untrusted` data.
"""

from collections.abc import Iterator, Sequence

from foreplan.engine import events, untrusted
from foreplan.engine.keys import signature, signatures
from foreplan.engine.policy import RULES, Approval
from foreplan.engine.questions import format_call
from foreplan.engine.state import Risk, RunState
from foreplan.engine.status import Cause, StepStatus
from foreplan.engine.tasks import Provenance, Task
from foreplan.plan import Effect, TaskGraph
from foreplan.plan.ordering import Node
from foreplan.plan.steps import CallStep, ReturnStep
from foreplan.plan.values.preview import preview
from foreplan.plan.values.serialization import canonical
from foreplan.plan.values.types import walk_value

WEAK_AUTHOR_REASON = (
    "SmolLM wrote this call, and that model is too weak to be trusted with writes. "
    'If the tool only looks something up, mark it @tool(effect="read").'
)

_ORIGINAL = Provenance()
"""The provenance of a first plan's step that a person or a trusted model wrote."""
_MAX_RISKS_LISTED = 3
_PREVIEW_BYTES = 300
_NOT_ENTERED = (Cause.INVALID, Cause.EMPTY, Cause.UNEXPECTED, Cause.REFUSED)


def reasons_to_hold(state: RunState, task: Task) -> list[str]:
    """Return why a call must wait for a person, apart from its tool's mark and the run's policy."""
    if not task.node.commits or state.settings.rules < RULES:
        return []
    reasons, earlier_writes = _reasons_in_plan(state, task), state.holds.earlier_writes
    if earlier_writes and signature(state, task, task.args) in earlier_writes:
        reasons.append("An earlier subgoal has already made an equal call.")
    if _repeats_earlier_run(state, task):
        reasons.append(
            "An earlier run of this thread has made, or has yet to finish, an equal call."
        )
    # A child run asks about each of its own writes.
    is_delegate = state.tools[str(task.tool)].is_delegate
    return reasons + ([] if is_delegate else untrusted.reasons(state, task))


def _repeats_earlier_run(state: RunState, task: Task) -> bool:
    """Return whether a model may have copied a write from the earlier runs of its thread."""
    if not state.thread or (state.has_given_plan and not task.outermost.provenance.changed):
        return False
    return signature(state, task, task.args) in state.thread.writes


def _reasons_in_plan(state: RunState, task: Task) -> list[str]:
    provenance, missing = task.outermost.provenance, task.approval.missing_references
    equal_write = task.reuse.equal_write
    if provenance == _ORIGINAL and not (missing or equal_write or state.holds.inherited_risks):
        return []
    reasons = [f"{reference} resolves to nothing, so it would be empty." for reference in missing]
    if equal_write:
        reasons.append(f"`{equal_write}` has already made an equal call.")
    if _writes_again_for_output(state, task):
        reasons.append("The run may act a second time, only because its output did not fit.")
    if state.tools[str(task.tool)].is_delegate:  # it asks about each of its own writes
        return reasons
    is_up_to_tool = state.tools[str(task.tool)].has_predicate
    if provenance.is_weak and state.settings.approval is Approval.AUTO and not is_up_to_tool:
        reasons.append(WEAK_AUTHOR_REASON)
    return reasons + risks_for_call(state, task)


def _writes_again_for_output(state: RunState, task: Task) -> bool:
    """Return whether the repair of an output has added a call to a tool that had written."""
    changed, tool = task.outermost.provenance.changed, str(task.tool)
    return any(
        # A child run may make any write.
        tool in made or any(state.tools[name].is_delegate for name in (tool, *made))
        for generation, made in state.holds.writes_before_misfit.items()
        if generation <= changed
    )


def risks_for_call(state: RunState, task: Task) -> list[str]:
    """Describe the earlier failures and rejections that a write or a child run might bypass."""
    provenance, inherited = task.outermost.provenance, state.holds.inherited_risks
    if not provenance.restated:
        return list(inherited)
    texts = [risk.text for risk in _bypassed_risks(state, task)]
    # A block's calls need no such check, as a revised block is replayed.
    if provenance.changed and state.holds.replaced_writes and not task.issued:
        texts += _writes_for_same_item(state, task)
    listed = [f"{text} A revision then added or changed this call." for text in texts]
    if (unlisted := len(texts) - _MAX_RISKS_LISTED) > 0:
        listed[:unlisted] = [f"There are {unlisted} earlier cases like these."]
    return [*inherited, *listed]


def describe_risks(state: RunState) -> list[str]:
    """Describe each write of the run that failed and may have acted, and each rejection."""
    return [risk.text for risk in _all_risks(state)]


def has_failed_before(state: RunState, task: Task) -> bool:
    """Return whether an equal call is among the risks."""
    call = signature(state, task, task.args)
    return any(call in risk.calls for risk in _all_risks(state))


def _all_risks(state: RunState) -> Iterator[Risk]:
    return (risk for risks in state.holds.risks.values() for risk in risks)


def _bypassed_risks(state: RunState, task: Task) -> Iterator[Risk]:
    changed, restated, _ = task.outermost.provenance
    call = signature(state, task, task.args)
    is_idempotent = state.tools[str(task.tool)].effect is Effect.IDEMPOTENT
    is_safe_repeat = is_idempotent and task.key is not None and task.key.is_inherited
    for risk in _all_risks(state):
        is_same = call in risk.calls or (risk.task is not None and risk.task.id == task.id)
        is_written_later = risk.generation < (restated if is_same else changed)
        if (is_written_later or _restates(task, call, risk)) and (
            risk.is_rejection or not is_safe_repeat
        ):
            yield risk


def _restates(task: Task, call: str, risk: Risk) -> bool:
    """Return whether a revision added a call while an equal one, which then failed, was open."""
    earlier = risk.task
    return bool(
        earlier and call in risk.calls and earlier.outermost.created_in < task.introduced_in
    )


# Writes of replaced loops


def record_replaced_write(state: RunState, write: Task) -> None:
    """Keep what identifies the item of a committed write, whose loop a revision has replaced."""
    if write.iteration:
        # The new loop's items may have another form, such as ids in place of records.
        parts = {canonical(part) for part in walk_value(write.iteration.item)}
        state.holds.replaced_writes[write] = {pair for pair in _values(write) if pair[1] in parts}


def _writes_for_same_item(state: RunState, task: Task) -> Iterator[str]:
    """A revised loop may reach an item again with a call that `reuse` cannot match to the old."""
    values, tools = _values(task), task.outermost.tools
    for write, identifying in state.holds.replaced_writes.items():
        may_stand_in = write.tool == task.tool or write.tool not in tools
        if may_stand_in and not values.isdisjoint(identifying):
            yield f"{_describe_call(write)} has already been made for this item."


def _values(task: Task) -> set[tuple[str | None, str]]:
    """Return a call's arguments by name, and its loop's item under `None`."""
    item = [(None, task.iteration.item)] if task.iteration else []
    return {(name, canonical(value)) for name, value in (*item, *(task.args or {}).items())}


# Recording risks


def record_failure(state: RunState, task: Task, failure: events.StepFailed) -> None:
    """Keep a failed attempt as a risk, unless it is certain that the tool did not act."""
    if failure.cause is Cause.REJECTED and task.tool:  # a child run's plan was refused
        record_rejection(state, task, failure.error)
    elif task.tool and task.node.commits and may_have_acted(state, task, failure):
        error = preview(failure.error, _PREVIEW_BYTES).rstrip(".")
        _set_risk(state, task, f"{_describe_call(task)} failed, but may have acted: {error}.")


def may_have_acted(state: RunState, task: Task, failure: events.StepFailed) -> bool:
    """Return whether a write's attempt, which is about to fail, may have had its effect."""
    spec = state.tools[str(task.tool)]
    if spec.is_delegate or task.status is not StepStatus.RUNNING or failure.cause in _NOT_ENTERED:
        return False
    if failure.cause is Cause.TRANSIENT and spec.effect is Effect.IDEMPOTENT and failure.raised:
        # It is retried after any transport error, but only a TransientError rules out an effect.
        return "TransientError" not in failure.raised["classes"]
    return failure.cause is not Cause.TRANSIENT


def record_unknown(state: RunState, task: Task) -> None:
    """Keep a write whose outcome is not known as a risk."""
    _set_risk(state, task, f"It is not known whether {_describe_call(task)} took effect.")


def record_rejection(state: RunState, task: Task | None, reason: str | None) -> None:
    """Keep a person's rejection of a call, or of the model's question, as a risk."""
    what = _describe_call(task) if task else "The agent's question"
    why = f": {preview(reason, _PREVIEW_BYTES).rstrip('.')}" if reason else ""
    risk = _new_risk(state, task, f"{what} was rejected{why}.", is_rejection=True)
    state.holds.risks.setdefault(task, []).append(risk)


def record_timeout(state: RunState, task: Task) -> None:
    """Keep a wait for a signal that never came as a risk, like a rejection."""
    risk = _new_risk(state, task, f"{_describe_call(task)} timed out.", is_rejection=True)
    state.holds.risks.setdefault(task, []).append(risk)


def record_misfit(state: RunState, repaired: Sequence[Task]) -> None:
    """Keep the tools that have written, if a new revision is to repair only the typed output."""
    is_misfit = repaired and all(isinstance(task.node.step, ReturnStep) for task in repaired)
    tasks = state.tasks.values() if is_misfit and state.output_schema else ()
    if made := {str(task.tool) for task in tasks if task.is_committed}:
        state.holds.writes_before_misfit[state.generation] = made


def record_child_risks(state: RunState, task: Task, texts: Sequence[str]) -> None:
    """Replace a step's risks with those of its child run. A known one keeps its generation."""
    known = {risk.text: risk for risk in state.holds.risks.pop(task, ())}
    for text in (f"In `{task.id}`: {text}" for text in texts):
        risk = known.get(text) or _new_risk(state, task, text)
        state.holds.risks.setdefault(task, []).append(risk)


def clear_risks(state: RunState, task: Task) -> None:
    """Forget the failures of a call that has now completed, or that a person has settled."""
    if task.tool is None:
        return
    if state.tools[task.tool].is_delegate and StepStatus.UNKNOWN not in task.history[-2:]:
        return  # a child run can complete although one of its writes has failed
    state.holds.risks.pop(task, None)
    # A revision's other writes must wait even after one of them has repeated the failed one.
    if task.key and not task.outermost.provenance.restated:
        for earlier in task.key.users:
            state.holds.risks.pop(earlier, None)


def _set_risk(state: RunState, task: Task, text: str) -> None:
    # What a child run has reported is more precise.
    if not state.tools[str(task.tool)].is_delegate or task not in state.holds.risks:
        state.holds.risks[task] = [_new_risk(state, task, text)]


def _new_risk(state: RunState, task: Task | None, text: str, *, is_rejection: bool = False) -> Risk:
    calls = signatures(state, task) if task and task.tool else set()
    return Risk(task, state.generation, text, calls, is_rejection)


def _describe_call(task: Task) -> str:
    return f"`{task.id}`, {preview(format_call(task.tool, task.args), _PREVIEW_BYTES)},"


# Provenance


def assign_provenance(
    state: RunState, before: dict[str, Task], graph: TaskGraph, author: Provenance | None
) -> None:
    """Set the provenance of each new task.

    Args:
        state: The run, whose tasks already match the new plan.
        before: The tasks of the previous plan.
        graph: The new plan's graph.
        author: The provenance of a step that the revision has added. `None` if a person has
            reviewed the plan, or is retrying it.
    """
    if not state.generation:
        assign_first_provenance(state, author)
        return
    affected: set[str] = set()
    for node in (graph.nodes[name] for batch in graph.batches() for name in batch):
        old, task = before.get(node.id), state.tasks[node.id]
        if old is task:
            continue
        is_edited = old is None or old.node.step != node.step
        earlier = old.provenance if old and not is_edited else _ORIGINAL
        has_lost_wait = old and any(name not in graph.nodes for name in old.node.waits_for)
        if author is None:
            task.provenance = earlier
        elif is_edited or has_lost_wait or not affected.isdisjoint(node.waits_for):
            task.provenance = author._replace(is_weak=author.is_weak or earlier.is_weak)
            if not _is_plain_write(state, node, old):
                affected.add(node.id)
        else:
            task.provenance = earlier._replace(restated=author.restated)


def assign_first_provenance(state: RunState, author: Provenance | None) -> None:
    """Attribute all of a first plan to its author, even what a draft or a trial has started."""
    for task in state.tasks.values():
        task.provenance = author or _ORIGINAL


def _is_plain_write(state: RunState, node: Node, old: Task | None) -> bool:
    """Return whether a step is one write, which the revision has put under no new condition."""
    step = node.step
    return (
        isinstance(step, CallStep)
        and node.commits
        and not state.tools[step.tool].is_delegate  # it may make no write, and so ask nobody
        and step.when in (None, old and old.node.step.when)
    )
