"""Plans the undo of a run: the compensations of its writes, in reverse order of commit.

Theory of operation
-------------------
An undo is a run of its own, whose plan is generated from the journal of the run that it undoes. So
a compensation is an ordinary task, and is journaled, approved, resumed and settled like any write.
`engine.undo` has the few differences. The undo's id derives from the other run's, so a run has at
most one undo, and asking again only resumes it.

The writes are found by replaying the events of the whole run tree, and noting each call that was
started. A step that reused an earlier outcome never started, so each write is found once, however
often the plan was revised. The order of the journal is the order of commit.

The results become the inputs of the undo, whose plan then reads:

    charge = undo.settle(step="charge")
    undo_charge = pay.undo(receipt=charge)
    undo_room = book.undo(booking=room_result)

The undone run must never continue, or it would build on writes that are gone. The runners end it
before they start the undo, and `StoredRun.can_resume` refuses a retry from then on.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from foreplan.engine import Limits, RunState, RunStatus, Settlement, StepStatus, events
from foreplan.engine.events import Event, RunStarted
from foreplan.engine.holds import may_have_acted
from foreplan.engine.policy import RULES, Approval, Recovery
from foreplan.engine.questions import format_call
from foreplan.engine.tasks import Task
from foreplan.engine.transitions import apply
from foreplan.engine.undo import SETTLE, UNDO_RESOURCE, Doubt, Write
from foreplan.errors import Diagnostic, PlanError
from foreplan.plan import Effect, Plan, ToolSpec
from foreplan.plan.expressions import Expr
from foreplan.plan.schemas.types import fields
from foreplan.plan.spec import compensation_name, script_name
from foreplan.plan.steps import MAX_DIAGNOSTICS, CallStep
from foreplan.plan.values.types import is_opaque
from foreplan.runtime.run_builder import step_names
from foreplan.runtime.tool_calls import idempotency_key
from foreplan.store.journal import Entry, child_id
from foreplan.tools import Tool
from foreplan.tools.protocol import validation_error

_CANCELLED = events.RunEnded(RunStatus.CANCELLED, "the run was cancelled")
_MAX_WRITES_NAMED = 10


def undo_specs(specs: Iterable[ToolSpec], compensations: Mapping[str, Tool]) -> dict[str, ToolSpec]:
    """Return what an undo may call, by name, given the specs and compensations of some tools."""
    found = {SETTLE.name: SETTLE}
    for write in specs:
        if compensation := compensations.get(compensation_name(write.name)):
            spec = compensation.spec
            found[spec.name] = replace(
                spec,
                returns={},  # no step uses its result
                # With the write's resource, it waits for a write that still runs after a time-out.
                resource=UNDO_RESOURCE,
                more_resources=write.resources,
                approve=spec.approve or write.untrusted,
                has_predicate=spec.has_predicate and not write.untrusted,
            )
    return found


# Finding the writes


@dataclass
class _Call:
    """A write or a child run that was started, and what the journal says of it so far."""

    task: Task
    spec: ToolSpec
    position: int
    """Where in the journal it completed, or else where its last attempt started."""
    key: str
    """The idempotency key of its last attempt. An approver's edit changes it."""
    settled: events.Settled | None = None
    """What a person has said of its last attempt."""
    has_failed_inside: bool = False
    """Whether that attempt has failed in a way that does not rule out an effect."""
    earlier_keys: list[str] = field(default_factory=list)
    """The key of each earlier attempt that may have acted, and that nobody has settled."""

    def start_again(self, key: str, position: int) -> None:
        """Record another attempt."""
        if (self.has_failed_inside or self.task.in_doubt) and not self.settled:
            self.earlier_keys.append(self.key)
        self.key, self.position, self.settled, self.has_failed_inside = key, position, None, False


@dataclass
class _Replay:
    """One run of the tree, while its events are replayed."""

    run_id: str
    state: RunState = field(default_factory=RunState)
    calls: dict[Task, _Call] = field(default_factory=dict)

    def apply(self, event: Event, position: int) -> None:
        """Apply the run's next event, which is at this position in the journal."""
        state = self.state
        match event:
            case events.StepStarted(step) if (task := state.tasks[step]).node.commits:
                key = idempotency_key(self.run_id, task)
                if task in self.calls:
                    self.calls[task].start_again(key, position)
                else:
                    self.calls[task] = _Call(task, state.tools[str(task.tool)], position, key)
            case events.StepCompleted(step) if known := self._call(state.tasks.get(step)):
                known.position = position
            case events.StepFailed(step) if known := self._call(state.tasks.get(step)):
                known.has_failed_inside |= may_have_acted(state, known.task, event)
            case events.Settled(number) if pending := state.questions.get(number):
                if known := self._call(pending.task):
                    known.settled = event
        apply(state, event)

    def end(self, decisions: Iterable[events.Decision]) -> None:
        """Interrupt any work, and take the settlements that no owner has acted on."""
        if not self.state.is_over:
            apply(self.state, _CANCELLED)
        settled = {one.question: one for one in decisions if isinstance(one, events.Settled)}
        for task, call in self.calls.items():
            if task.status is StepStatus.UNKNOWN:
                call.settled = settled.get(task.question or 0)

    def _call(self, task: Task | None) -> _Call | None:
        return self.calls.get(task) if task else None


@dataclass(frozen=True)
class _Found:
    """A write that has taken effect, or may have."""

    step: str
    call: _Call
    result: Any = None
    problem: str | None = None
    """Why a person must settle it, if its outcome is not known."""
    obstacle: str | None = None
    """Why it cannot be undone, whatever its tool."""


def _find_writes(entries: Sequence[Entry], decisions: Sequence[events.Decision]) -> list[_Found]:
    """Return the writes of a run tree, the latest first."""
    replays = {run_id: _Replay(run_id) for run_id in dict.fromkeys(e.run_id for e in entries)}
    for entry in entries:
        replays[entry.run_id].apply(entry.event, entry.position)
    found: list[_Found] = []
    paths: dict[str, str] = {}
    for run_id, run in replays.items():  # a parent comes before its children
        run.end(decisions if run_id == entries[0].run_id else ())
        path, names = paths.get(re.sub(r"-\d+$", "", run_id), ""), step_names(run.state)
        completed = {c.key for c in run.calls.values() if c.task.status is StepStatus.COMPLETED}
        for task, call in run.calls.items():
            step = path + names.get(task, task.id)
            if call.spec.is_delegate:
                paths[child_id(run_id, call.key)] = f"{step}/"
            else:
                found += _effects(step, call, completed)
    return sorted(found, key=lambda write: -write.call.position)


def _effects(step: str, call: _Call, completed: set[str]) -> Iterator[_Found]:
    """Yield what a write has done, or may have, given the keys of the calls that completed."""
    task, failed = call.task, call.earlier_keys
    is_accounted_for = True
    match call.settled:
        case events.Settled(_, Settlement.HAPPENED, result):
            yield _Found(step, call, result)
        case events.Settled(_, Settlement.SKIP):
            yield _Found(step, call, obstacle="it was skipped while its outcome was not known")
        case None if task.status is StepStatus.COMPLETED:
            yield _Found(step, call, task.result)
        case None if task.status is StepStatus.UNKNOWN:
            yield _Found(step, call, problem=f"no answer came: {task.error}")
        case None:
            is_accounted_for = False
            failed = failed + [call.key] * call.has_failed_inside
    if call.spec.effect is Effect.IDEMPOTENT:  # all attempts with one key have one effect
        failed = [
            key
            for key in dict.fromkeys(failed)
            if key not in completed and not (is_accounted_for and key == call.key)
        ]
    if failed:
        what = "an earlier attempt" if is_accounted_for else "it"
        yield _Found(step, call, obstacle=f"{what} failed, but may have acted")


# Planning


@dataclass(frozen=True)
class UndoPlanner:
    """Returns the first events of an undo.

    Attributes:
        compensations: The agent's compensations, by `compensation_name`.
        specs: Their `undo_specs`.
        limits: The limits of the undo.
        recovery: How its calls are retried.
        approval: Which of them wait for a person, unless the undone run was stricter.
    """

    compensations: Mapping[str, Tool]
    specs: Mapping[str, ToolSpec]
    limits: Limits
    recovery: Recovery
    approval: Approval

    def initial_events(
        self, entries: Sequence[Entry], decisions: Sequence[events.Decision] = ()
    ) -> list[Event]:
        """Plan the undo of a run.

        Args:
            entries: The events of the run and of its descendants, in the journal's order.
            decisions: The decisions that have been recorded for it.

        Raises:
            PlanError: A write has lost its compensation, or its result no longer fits that.
        """
        found = _find_writes(entries, decisions)
        if problems := list(dict.fromkeys(self._drift(found)))[:MAX_DIAGNOSTICS]:
            hint = "Nothing has been undone. Correct the tools, and undo the run again."
            raise PlanError(map(Diagnostic, [*problems, hint]))
        draft = _Draft()
        writes = tuple(self._add(draft, write) for write in found)
        plan = Plan((*draft.questions, *draft.compensations), ordered=True)
        called = dict.fromkeys(step.tool for step in (*draft.questions, *draft.compensations))
        return [
            replace(self._start(entries), inputs=draft.inputs, undo=writes),
            events.PlanAccepted(plan, tuple(self.specs[name] for name in called)),
            *_warnings(writes),
        ]

    def _start(self, entries: Sequence[Entry]) -> RunStarted:
        _, run_id, _, start = entries[0]
        assert isinstance(start, RunStarted)
        policies = (e.event for e in entries if isinstance(e.event, RunStarted | events.RunResumed))
        is_strict = any(policy.approval is Approval.WRITES for policy in policies)
        return RunStarted(
            goal=f"Undo run {run_id}" + (f": {start.goal}" if start.goal else ""),
            inputs={},
            limits=self.limits,
            needs_plan=False,
            recovery=replace(self.recovery, remedies=()),
            approval=Approval.WRITES if is_strict else self.approval,
            origin=start.origin,
            context=start.context,
            agent=start.agent,
            rules=RULES,
        )

    def _drift(self, found: Iterable[_Found]) -> Iterator[str]:
        for write in (write for write in found if not write.obstacle):
            name = write.call.spec.name
            if not (spec := self.specs.get(compensation_name(name))):
                if write.call.spec.has_undo:
                    yield f"`{name}` had a compensation, but is not given or no longer has one."
            elif not (write.problem or _lacks_result(write) or is_opaque(write.result)):
                args = {_parameter(spec): write.result}
                if error := validation_error(self.compensations[spec.name], args):
                    yield f"the compensation of `{write.step}` does not take its result: {error}"

    def _add(self, draft: "_Draft", write: _Found) -> Write:
        """Add the steps for a write to the plan."""
        tool, task = write.call.spec, write.call.task
        spec, obstacle = self.specs.get(compensation_name(tool.name)), write.obstacle
        if not obstacle and not spec:
            obstacle = "it has no compensation"
        elif not obstacle and is_opaque(write.result):
            obstacle = "its result could not be stored"
        problem, doubt = write.problem, None
        if not obstacle and _lacks_result(write):
            problem = "it was settled as having happened, but with no result"
        if problem:
            step = draft.name(write.step)
            args = {"step": Expr.of(write.step)}
            draft.questions.append(CallStep(id=step, tool=SETTLE.name, args=args))
            takes = fields(spec.parameters)[_parameter(spec)] if spec else {}
            takes = {
                key: part for key, part in takes.items() if key not in ("title", "description")
            }
            call = format_call(tool.name, task.approval.shown or task.args)
            doubt = Doubt(step, call, problem, tool.returns or takes)
        if obstacle or not spec:
            return Write(write.step, tool.name, obstacle=obstacle, doubt=doubt)
        result = doubt.step if doubt else draft.name(f"{write.step}_result")
        if not doubt:
            draft.inputs[result] = write.result
        step, args = draft.name(f"undo_{write.step}"), {_parameter(spec): Expr.parse(result)}
        draft.compensations.append(CallStep(id=step, tool=spec.name, args=args))
        return Write(write.step, tool.name, step, doubt=doubt)


@dataclass
class _Draft:
    """The plan of an undo, while it is being built."""

    questions: list[CallStep] = field(default_factory=list)
    compensations: list[CallStep] = field(default_factory=list)
    inputs: dict[str, Any] = field(default_factory=dict)
    _names: set[str] = field(default_factory=set)
    _repeats: Counter[str] = field(default_factory=Counter)

    def name(self, path: str) -> str:
        """Return an unused identifier that resembles a step's path."""
        name = base = script_name("_".join(re.findall(r"[^\W_]+", path)))
        while name in self._names:
            self._repeats[base] += 1
            name = f"{base}_{self._repeats[base] + 1}"
        self._names.add(name)
        return name


def _parameter(compensation: ToolSpec) -> str:
    return next(iter(fields(compensation.parameters)))


def _lacks_result(write: _Found) -> bool:
    """Return whether a person has said that a write happened, but not what it returned."""
    returns_none = write.call.spec.returns.get("type") == "null"
    return bool(write.call.settled) and write.result is None and not returns_none


def _warnings(writes: Iterable[Write]) -> Iterator[events.Warned]:
    left = [write for write in writes if write.obstacle]
    for write in left[:_MAX_WRITES_NAMED]:
        yield events.Warned(f"`{write.step}` ({write.tool}) is not undone: {write.obstacle}.")
    if more := left[_MAX_WRITES_NAMED:]:
        yield events.Warned(f"{len(more):,} more writes are not undone. The output lists them.")
