"""Reuse of finished calls, which keeps a revised plan from repeating them.

Theory of operation
-------------------
When the plan changes, each finished call offers its outcome as a `ReusableResult`, filed under its
signature. When the arguments of a new call are known, `resolve` looks for one before it lets the
call start. So steps are matched by what they do, whatever they are now named, and a loop that
failed halfway continues from the item that failed. A write that is still in progress, or is
`unknown`, offers its outcome when it has one, and an equal new call waits until then.

An equal call is not always a repeat, so a result is taken at most once, and not in these cases:

- The plan always meant to make the call twice.
- The call is a read, and a write to its resource has started since. This does not apply to a
  read that has kept its id, or that a replayed plan makes before it reaches those writes. One that
  failed counts too, as it may have acted.
- The call observes the world, or follows an observation.

Graph steps have ids, and the amendment has already matched the old ones with the new. A block has
no such structure, so a plan with blocks is *replayed* instead. It runs from the top on the old
outcomes, and its new writes are deferred until it has reached every committed write again.
Otherwise a write with slightly different arguments would pass for a new one, and be made twice.
If the plan never accounts for them all, the deferred writes fail. If such a plan keeps a committed
write, and an equal call may come from a step that was only renamed, a person decides (see `holds`).
"""

from itertools import takewhile
from typing import Any

from foreplan.engine import holds, lifecycle, signals, waits
from foreplan.engine.keys import assign_key, has_pending_successor, signature, signatures
from foreplan.engine.policy import RULES
from foreplan.engine.state import ReusableResult, RunState
from foreplan.engine.status import StepStatus
from foreplan.engine.tasks import Iteration, Task
from foreplan.plan import Effect
from foreplan.plan.steps import CallStep, LoopStep, walk
from foreplan.plan.values.preview import preview
from foreplan.plan.values.serialization import canonical

_MAX_CALLS_LISTED = 3
_PREVIEW_BYTES = 300


def resolve(state: RunState, task: Task, args: dict[str, Any]) -> None:
    """Record a call's arguments, and then reuse an earlier outcome or admit the call."""
    state.active.evaluating.discard(task)
    task.args = args
    reuse = state.reuse
    if state.waits.receipts and _is_wait(state, task) and waits.reuse_outcome(state, task):
        return
    if reuse.unfinished and _restates_unfinished_write(state, task):
        reuse.restatements[task] = None
        return
    result = _find_result(state, task) if reuse.results else None
    if result and _may_be_planned(state, result):
        task.reuse.equal_write = result.task.id
    elif result:
        _take_result(state, task, result)
        while reuse.deferred and not reuse.unaccounted:
            del reuse.deferred[deferred := next(iter(reuse.deferred))]
            lifecycle.admit(state, deferred)
        return
    assign_key(state, task)
    if reuse.unaccounted and task.node.commits:
        reuse.deferred[task] = None
    else:
        lifecycle.admit(state, task)


def _is_wait(state: RunState, task: Task) -> bool:
    return state.tools[str(task.tool)].is_wait


def describe_unaccounted_writes(state: RunState) -> str:
    """Say which committed writes a revision has left out, and how to fix that."""
    calls = [preview(_as_source(task), _PREVIEW_BYTES) for task in state.reuse.unaccounted]
    more = f" and {len(calls) - _MAX_CALLS_LISTED} more" * (len(calls) > _MAX_CALLS_LISTED)
    return (
        f"the revised plan might repeat a write, as it does not first make these calls, which are "
        f"already done: {'; '.join(calls[:_MAX_CALLS_LISTED])}{more}. Keep the code that makes "
        "them, with the same arguments. They will not run again."
    )


def _as_source(task: Task) -> str:
    args = (task.approval.proposed or task.args or {}).items()
    return f"{task.tool}({', '.join(f'{name}={value!r}' for name, value in args)})"


# Offering results


def start_generation(state: RunState, kept: set[str]) -> None:
    """Prepare for `offer_result`, given the ids of the steps that the new plan keeps."""
    state.reuse.planned_repeats.clear()
    writes = (task for task in state.tasks.values() if task.may_have_written or task.has_waited)
    last_write = max((write.position for write in writes), default=-1)
    for task in state.tasks.values():
        # A later write or wait may rest on the failures that a finished block has caught.
        is_final = task.is_settled and task.position < last_write
        if task.block and task.id not in kept and not is_final:
            recent = set(takewhile(lambda call: not call.has_waited, reversed(task.block.calls)))
            for call in recent.intersection(task.block.failures_to_retry()):
                call.reuse.is_offered = True  # keeps it out of the pool, so the call runs again


def note_replaced_step(state: RunState, task: Task) -> None:
    """Record that a replayed revision has no step that continues this one."""
    if not task.is_settled:
        state.reuse.replaced_tools.update(task.tools)


def offer_result(state: RunState, task: Task, *, is_dropped: bool, is_replayed: bool) -> None:
    """Offer the outcome of a call to the steps of the new generation."""
    # In a tool loop the model has seen the result, so a repeated call is deliberate.
    if task.args is None or (state.settings.turns and not state.settings.turns.plans):
        return
    if _is_wait(state, task):  # see `signals`
        return
    has_outcome = task.is_waived or (task.is_settled and task.status is not StepStatus.SKIPPED)
    if is_replayed and is_dropped and task.is_committed:
        state.reuse.unaccounted[task] = None
    elif is_dropped and task.is_committed:
        holds.record_replaced_write(state, task)
    result = ReusableResult(task, state.generation, is_replayed=is_replayed)
    if has_outcome and not task.reuse.is_offered:
        _add_result(state, result)
    elif is_dropped and not has_outcome and task.node.commits:
        state.reuse.planned_repeats[signature(state, task, task.args)] += 1
    elif task.may_be_acting and state.settings.rules >= RULES:
        state.reuse.unfinished.setdefault(task, result)


def offer_late_results(state: RunState) -> None:
    """Offer the outcomes of the `unfinished` writes that have ended, and resolve their waiters."""
    reuse = state.reuse
    # An uncaught failure has not ended: a revision or a retry must deal with it first.
    ended = [task for task in reuse.unfinished if task.is_settled or _is_dropped(state, task)]
    for task in ended:
        result = reuse.unfinished.pop(task)
        if task.is_committed:
            _add_result(state, result)
    for task in list(reuse.restatements) if ended else ():
        del reuse.restatements[task]
        resolve(state, task, task.args or {})


def discard_result(state: RunState, task: Task) -> None:
    """Make an equal call run again."""
    state.reuse.results.pop(signature(state, task, task.args), None)
    task.reuse.is_offered = True


def _add_result(state: RunState, result: ReusableResult) -> None:
    for key in filter(None, [*signatures(state, result.task), _loop_item_key(result.task)]):
        state.reuse.results.setdefault(key, []).append(result)
    result.task.reuse.is_offered = True


def _loop_item_key(task: Task) -> str | None:
    """Return a key for a write's loop and item, so that it is not repeated with other arguments.

    That identifies the write only if the body has one call to the tool. An integer may be a mere
    index, so it counts only together with the expression for the loop's items.
    """
    if not task.iteration or task.issued or not task.node.commits:
        return None
    body = walk([task.outermost.node.step])
    if sum(isinstance(step, CallStep) and step.tool == task.tool for step in body) > 1:
        return None
    parts: list[Any] = [task.outermost.id, task.tool]
    iteration: Iteration | None = task.iteration
    while iteration and isinstance(loop := iteration.loop.node.step, LoopStep):
        parts += [iteration.item, str(loop.items) if isinstance(iteration.item, int) else None]
        iteration = iteration.loop.iteration
    return canonical(parts)


# Taking results


def _take_result(state: RunState, task: Task, result: ReusableResult) -> None:
    earlier = result.task
    result.is_taken, earlier.reuse.is_offered = True, False
    state.reuse.unaccounted.pop(earlier, None)
    state.holds.replaced_writes.pop(earlier, None)
    matched = (signature(state, task, args) for args in (earlier.args, earlier.approval.proposed))
    task.reuse.has_other_args = signature(state, task, task.args) not in matched
    task.reuse.source = earlier.id
    task.args, task.approval.proposed = earlier.args, earlier.approval.proposed
    task.writes_seen, task.has_waited = earlier.writes_seen, earlier.has_waited
    if state.waits.receipts:
        signals.inherit(state, earlier, task)
    if earlier.is_waived:
        lifecycle.waive(state, task)
    elif earlier.status is StepStatus.FAILED:
        task.raised = earlier.raised
        lifecycle.finish(state, task, StepStatus.FAILED, earlier.error, earlier.cause)
    else:
        lifecycle.complete(state, task, earlier.result)


def _find_result(state: RunState, task: Task) -> ReusableResult | None:
    if _depends_on_observation(state, task):
        return None
    reuse, call = state.reuse, signature(state, task, task.args)
    offered = [*reuse.results.get(call, ()), *reuse.results.get(_loop_item_key(task) or "", ())]
    available: list[ReusableResult] = [result for result in offered if _is_available(result, task)]
    available = [result for result in available if not _is_reserved(state, result, task)]
    # A replay must see the original results, so stale reads are reused too.
    if reuse.unaccounted and (past := [r for r in available if _is_from_past(state, r)]):
        return _next_in_replay(state, task, past)
    matching = [result for result in available if _matches(state, result, task)]
    if own := [result for result in matching if _is_from_same_step(result, task)]:
        return min(own, key=lambda result: result.task.id != task.id)
    # The plan meant to make this call again, and has not done so yet.
    if reuse.planned_repeats[call]:
        reuse.planned_repeats[call] -= 1
        return None
    return next(iter(matching), None)


def _may_be_planned(state: RunState, result: ReusableResult) -> bool:
    """Return whether the plan still has a write, and a renamed step may have meant to repeat it."""
    write = result.task
    is_kept = write.node.commits and not _is_dropped(state, write)
    return is_kept and write.tool in state.reuse.replaced_tools


def _restates_unfinished_write(state: RunState, task: Task) -> bool:
    call = signature(state, task, task.args)
    return any(
        call in signatures(state, write) and _matches(state, result, task)
        for write, result in state.reuse.unfinished.items()
    )


def _depends_on_observation(state: RunState, task: Task) -> bool:
    """Return whether a call is an observation, or is ordered after one.

    An observation may show that an effect is gone, so an equal call is needed again. Only a plan
    with explicit edges, such as a solver's, can order a call after an observation.
    """
    step = task.node.step
    after = step.after if not state.is_ordered and isinstance(step, CallStep) else ()
    tasks = task, *(state.named(name, task.iteration) for name in after)
    return any(state.tools[other.tool].observes for other in tasks if other and other.tool)


def _next_in_replay(state: RunState, task: Task, past: list[ReusableResult]) -> ReusableResult:
    """Of the latest plan's equal calls, return the first that came after the same writes."""
    seen, resources = 0, state.tools[str(task.tool)].resources
    for other in state.tasks.values() if len(past) > 1 and not task.node.commits else ():
        is_earlier_write = other.is_committed and other.position <= task.position
        if is_earlier_write and state.tools[str(other.tool)].resources == resources:
            seen = max(seen, other.writes_seen)

    def order(result: ReusableResult) -> tuple[int, ...]:
        return -result.task.dropped_in, result.task.writes_seen < seen, result.task.writes_seen

    return min(past, key=order)


def _is_available(result: ReusableResult, task: Task) -> bool:
    # A caught failure is kept only because its handler may have acted, so it fits only in a `try`.
    has_failed = result.task.status is StepStatus.FAILED
    return not result.is_taken and (not has_failed or bool(task.node.step.tries))


def _is_reserved(state: RunState, result: ReusableResult, task: Task) -> bool:
    """Return whether a write's own step comes earlier, and has yet to take its result.

    A later write on the same resource gets ahead of it if a kept write lies between them.
    """
    owner = state.tasks.get(result.task.id)
    if not (result.is_replayed and task.node.commits and owner and owner.tool == task.tool):
        return False
    is_ordered = bool(state.tools[str(task.tool)].resources) and owner.position < task.position
    return is_ordered and owner.status is StepStatus.PENDING and owner.args is None


def _matches(state: RunState, result: ReusableResult, task: Task) -> bool:
    """Return whether a call would merely repeat the equal one that produced a result."""
    earlier = result.task
    if result.is_replayed and not task.node.commits:
        is_current = _is_fresh(state, earlier) or _precedes_writes(state, earlier, task)
        return is_current and _is_dropped(state, earlier)
    is_own = _is_from_same_step(result, task)
    if is_own and earlier.id == task.id:
        return True
    if has_pending_successor(state, earlier):
        return False
    # A call that the plan always meant to make twice is not a repeat.
    is_new = task.introduced_in >= result.generation
    return (is_own or is_new) and (task.node.commits or _is_fresh(state, earlier))


def _is_dropped(state: RunState, task: Task) -> bool:
    return state.tasks.get(task.id) is not task


def _is_from_past(state: RunState, result: ReusableResult) -> bool:
    """Return whether a replaced plan used a result. What only a trial has read does not count."""
    return _is_dropped(state, result.task) and bool(result.generation or not state.trial.count)


def _is_fresh(state: RunState, read: Task) -> bool:
    return state.writes_to(str(read.tool)) == read.writes_seen


def _precedes_writes(state: RunState, read: Task, task: Task) -> bool:
    """Return whether the writes that started after a read come later in the plan than `task`.

    Repeating the read would then let `task` see the effect of a step that follows it.
    """
    resources = state.tools[str(task.tool)].resources

    def is_write(tool: str) -> bool:
        spec = state.tools[tool]
        return spec.effect is not Effect.READ and not set(spec.resources).isdisjoint(resources)

    positions = [
        write.position
        for write in state.tasks.values()
        if write.tool and is_write(write.tool) and (write.attempt or write.reuse.source)
        # The counts are comparable only for the same resources.
        if state.tools[write.tool].resources != resources or write.writes_seen > read.writes_seen
    ]
    if positions:
        return min(positions) > task.position
    # They failed, and were dropped. A plan that does not try again has to see what they did.
    later = (step for step in state.tasks.values() if step.position >= task.position)
    return any(is_write(tool) for step in later if not step.is_settled for tool in step.tools)


def _is_from_same_step(result: ReusableResult, task: Task) -> bool:
    """Return whether an earlier version of this step, or of the loop around it, made the call."""
    old, new = result.task.outermost, task.outermost
    return bool(result.generation) and old.id == new.id and old is not new
