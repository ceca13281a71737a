"""Runs in the background: queueing one, driving one that is due, and waiting for one.

Theory of operation
-------------------
To start a run is only to store its first events, with the status `queued`. From then on it is like
any run without an owner: a resume continues it. `store.schedule` says which runs are due for one,
and a `BackgroundRun` makes it, for a worker or else for whoever waits for the run.

Nobody asked for that resume, so it differs from a person's in three ways. It never raises the run's
limits. It gives up on a run that keeps killing its process. And when it is stopped, the run goes
back into the queue, after its calls in flight have had time to end.
"""

import asyncio
import hashlib
import logging
import time
from collections.abc import Coroutine, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from contextvars import Context
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

from foreplan.agents.files.definition import LoadedAgent
from foreplan.agents.requests import ResumeRequest, RunOptions, require_name
from foreplan.engine import Limits, RunState, RunStatus, StepStatus, events
from foreplan.engine.events import Event
from foreplan.engine.limits import require_number
from foreplan.errors import InputError, LeaseError
from foreplan.plan.values.secrets import MASK, REFERENCE, has_secrets
from foreplan.plan.values.serialization import canonical
from foreplan.runtime import Progress, Run
from foreplan.runtime.driver import ON_RUN
from foreplan.runtime.executor import Host
from foreplan.runtime.run_builder import build_run
from foreplan.store import Journal, RunSummary, StoredRun, schedule
from foreplan.store.codec import Record
from foreplan.store.polling import EventWatch
from foreplan.store.schedule import IN_PROGRESS, Scheduled
from foreplan.tools.context import CURRENT_STEP

if TYPE_CHECKING:
    from foreplan.agents.runner import LocalRunner

POLL_SECONDS = 0.1
GRACE_SECONDS = 30.0
"""How long calls in flight get to finish, by default, when their run is stopped."""

_MAX_CRASHES = 5
_PATIENCE_SECONDS = 2.0
"""How long a due run is left to a worker, before `wait` looks for what keeps it from starting."""

_DRIVEN_BY_WAIT: set["BackgroundRun"] = set()
"""Keeps the runs that `wait` drives alive, since they outlast a `wait` that is cancelled."""

logger = logging.getLogger("foreplan")


# Starting


def agent_name(given: str | None, agent: LoadedAgent) -> str:
    """Return an agent's name: the given one, its file's id, or a digest of its tools' names."""
    if given is not None:
        return require_name("an agent's name", given)
    if agent.definition.path:
        return agent.definition.id
    return "agent-" + hashlib.sha256(repr(sorted(agent.specs)).encode()).hexdigest()[:8]


def queued_records(initial_events: Sequence[Event], key: str | None, at: float) -> list[Record]:
    """Return what is stored of a run that is queued, from the events that would start it."""
    start, *others = initial_events
    assert isinstance(start, events.RunStarted)
    return [Record(at, event) for event in (replace(start, is_queued=True, key=key), *others)]


def require_same_request(stored: StoredRun, initial_events: Sequence[Event]) -> None:
    """Raise `InputError` unless these events ask for what started the run that has their key."""
    before, now = _request_of(stored.history), _request_of(initial_events)
    if differing := [part for part in now if now[part] != before[part]]:
        # The caller may be another user, so the message quotes nothing of the earlier run.
        raise InputError(
            f"the key {stored.start.key!r} has already started a run, which differs in its "
            f"{' and '.join(differing)}. Nothing new is started. Give each request its own key."
        )


def _request_of(history: Sequence[Event]) -> dict[str, str]:
    start = history[0]
    assert isinstance(start, events.RunStarted)
    plans = (event.plan.to_dict() for event in history if isinstance(event, events.PlanAccepted))
    parts = {
        "goal": start.goal,
        "plan": None if start.needs_plan or start.turns else next(plans),
        "inputs": start.inputs,
        "thread": start.thread,
        "context": start.context,
        "agent": start.origin.get("name"),
    }
    # A secret has another reference in each run, and its text is not there to compare.
    return {name: REFERENCE.sub(MASK, canonical(part)) for name, part in parts.items()}


def list_runs(
    journal: Journal, status: str | None, thread: str | None, limit: int | None
) -> list[RunSummary]:
    """Validate the arguments of `Agent.runs`, and list the runs."""
    if status not in (None, *RunStatus):
        raise InputError(f"no run is {status!r}. Choose from: {', '.join(RunStatus)}.")
    if thread is not None:
        require_name("a thread's name", thread)
    if limit is not None:
        require_number("the limit", limit, least=1)
    return journal.list_runs(RunStatus(status) if status else None, thread, limit)


# Driving


def is_due(journal: Journal, run: Scheduled) -> bool:
    """Return whether a run has anything to do. One that was interrupted on purpose has not."""
    if run.is_due(journal.now()):
        return True
    if run.status is not RunStatus.WAITING or not run.new_decision:
        return False
    return bool(StoredRun.load_current(journal, run.id).pending_decisions)


def is_in_progress(journal: Journal, run_id: str) -> bool:
    """Return whether a root run has an owner, is queued, or is about to be taken by a worker."""
    if not (run := schedule.scheduled(journal.store, run_id)):
        return False
    if journal.owner(run_id) or run.status is RunStatus.QUEUED:
        return True
    if schedule.has_worker(journal.store, run.agent) and is_due(journal, run):
        return True
    return run != schedule.scheduled(journal.store, run_id)  # an owner came and went meanwhile


def warn_of_missing_worker(run_id: str, agent: str | None) -> None:
    """Log that a due run belongs to another agent, which has no worker."""
    logger.warning(
        "Run %s is due, and its agent `%s` has no worker. If that is this agent from before its "
        "tools changed, give this one that name, with name= or --agent-name.",
        run_id,
        agent,
    )


class _StoppableHost(Host):
    """The host of a run tree that is to be left for another worker if this one stops."""

    def __init__(self) -> None:
        self.is_stopping = False
        self._states: dict[int, RunState] = {}

    @property
    def accepts_calls(self) -> bool:
        return not self.is_stopping

    @property
    def has_calls_in_flight(self) -> bool:
        return any(
            task.status is StepStatus.RUNNING and not state.tools[str(task.tool)].is_delegate
            for state in self._states.values()
            for task in state.active.calls
        )

    @contextmanager
    def driving(self, state: RunState) -> Iterator[None]:
        self._states[id(state)] = state
        try:
            yield
        finally:
            del self._states[id(state)]

    def interruption(self) -> events.RunEnded:
        return events.RunEnded(RunStatus.QUEUED, "its worker has stopped", interrupted=True)


class BackgroundRun:
    """Resumes a run that is due, in a task of its own.

    Attributes:
        runner: The runner of its agent.
        task: Returns the run when it stops, or `None` if it had nothing to do. It raises what
            `Agent.resume` would.
    """

    def __init__(self, runner: "LocalRunner", options: RunOptions, run_id: str) -> None:
        self.runner, self._options, self._host = runner, options, _StoppableHost()
        self.task = asyncio.create_task(self._resume(run_id))

    async def stop(self, grace: float) -> None:
        """Start no more calls, wait up to `grace` seconds for those in flight, and stop."""
        self._host.is_stopping, deadline = True, time.monotonic() + grace
        try:
            while self._host.has_calls_in_flight and time.monotonic() < deadline:
                await asyncio.wait([self.task], timeout=POLL_SECONDS / 5)
        finally:
            self.task.cancel()
            await asyncio.wait([self.task])

    async def _resume(self, run_id: str) -> Run | None:
        with self.runner.journal() as journal:
            run = schedule.scheduled(journal.store, run_id)
            if not run or not is_due(journal, run):
                return None
            if run.status is RunStatus.RUNNING and (failed := _fail_if_crashing(journal, run_id)):
                return failed
            request = _resume_request(journal, run, self._options)
        return await self.runner.resume(run_id, request, {}, self._host)


async def stop_all(runs: Iterable[BackgroundRun], grace: float) -> None:
    """Stop these runs concurrently. If this is cancelled, they are stopped at once."""
    await asyncio.gather(*(run.stop(grace) for run in runs), return_exceptions=True)


def _resume_request(journal: Journal, run: Scheduled, options: RunOptions) -> ResumeRequest:
    """Return a request under which a run keeps its limits, or starts with the agent's if lower."""
    lower: dict[str, Any] = {}
    if run.status is RunStatus.QUEUED and options.limits != Limits():
        stored = StoredRun.load(journal, run.id)
        for name, value in () if stored.has_begun else vars(options.limits).items():
            own = getattr(stored.start.limits, name)
            if isinstance(value, int | float):
                lower[name] = value if own is None else min(own, value)
            elif value:  # a limit for each tool
                lower[name] = own | {tool: min(n, own.get(tool, n)) for tool, n in value.items()}
    return ResumeRequest(replace(options, limits=Limits()), Limits(**lower), retry=False)


def _fail_if_crashing(journal: Journal, run_id: str) -> Run | None:
    """Stop a run that has been resumed again and again without progress, and return it."""
    crashes = 0
    for entry in reversed(journal.entries(run_id)):
        if isinstance(entry.event, events.StepCompleted | events.ModelCalled | events.RunEnded):
            break
        crashes += entry.run_id == run_id and isinstance(entry.event, events.RunResumed)
    if crashes < _MAX_CRASHES:
        return None
    reason = f"its process has died {crashes} times in a row, so no worker resumes it again"
    with journal.lease(run_id) as lease:
        ended = events.RunEnded(RunStatus.FAILED, reason, interrupted=True)
        journal.append(lease, [Record(journal.now(), ended)])
    return build_run(StoredRun.load(journal, run_id))


# Waiting


async def wait(runner: "LocalRunner", prefix: str, options: RunOptions) -> Run:
    """Return a run once it has ended or waits. If it has no worker, drive it in this process."""
    with runner.journal() as journal:
        run_id, position = journal.find_root(prefix), 0
        watch = EventWatch(journal.store, run_id)
        if on_run := ON_RUN.get(None):
            on_run(run_id)
        check_at: float | None = time.monotonic() + _PATIENCE_SECONDS
        while run := schedule.scheduled(journal.store, run_id):
            if owner := journal.owner(run_id):
                check_at = time.monotonic() + _PATIENCE_SECONDS
            elif not is_due(journal, run):
                stored = StoredRun.load_current(journal, run_id)
                if run == schedule.scheduled(journal.store, run_id):
                    return build_run(stored)
            else:
                is_late = check_at is not None and time.monotonic() > check_at
                check_at = None if is_late else check_at
                if await _must_drive(runner, journal, run, options, is_late=is_late):
                    stopped = await _drive(runner, options, run_id)
                    if stopped and stopped.status not in IN_PROGRESS:
                        return stopped
            if position != (position := journal.position(run_id)):
                runner.watch(Progress(snapshot=cache(lambda: _load(runner, run_id))))
            await (watch.wait(position) if owner else asyncio.sleep(POLL_SECONDS))
    raise InputError(f"run {run_id} has ended, and has been pruned from {runner.store}.")


async def take_over(runner: "LocalRunner", options: RunOptions, run: Scheduled) -> None:
    """Drive a queued run that holds up another of its thread. Raise what its resume would."""
    if run.agent not in (None, runner.name):
        raise InputError(f"it waits for a worker of the agent `{run.agent}`.")
    # Its tools must not see the context variables of the other run's caller.
    await asyncio.create_task(_drive(runner, options, run.id), context=Context())


async def within(seconds: float | None, waiting: Coroutine[Any, Any, Run]) -> Run | None:
    """Return what `waiting` does, or `None` if it takes longer than `seconds`."""
    with closing(waiting):
        if seconds is not None:
            require_number("the timeout", seconds, whole=False)
        try:
            async with asyncio.timeout(seconds) as timeout:
                return await waiting
        except TimeoutError:
            if not timeout.expired():
                raise
    return None


def driven_by_wait(runner: object) -> list[BackgroundRun]:
    """Return the runs of a runner that `wait` still drives on this event loop."""
    loop = asyncio.get_running_loop()
    driven = _DRIVEN_BY_WAIT.copy()  # other threads have loops of their own
    return [run for run in driven if run.runner is runner and run.task.get_loop() is loop]


async def _must_drive(
    runner: "LocalRunner", journal: Journal, run: Scheduled, options: RunOptions, *, is_late: bool
) -> bool:
    """Return whether `wait` must drive a due run. If it is late, raise what would stop a worker."""
    has_worker = schedule.has_worker(journal.store, run.agent)
    if run.agent not in (None, runner.name):
        if is_late and not has_worker:
            warn_of_missing_worker(run.id, run.agent)
        return False
    if not has_worker or CURRENT_STEP.get(None) is not None:  # a tool's run may fill the worker
        return True
    if not is_late:
        return False
    stored = StoredRun.load(journal, run.id)
    await runner.validator.resume_event(stored, _resume_request(journal, run, options))
    return has_secrets(stored.state.inputs)  # only the process that started it has them


async def _drive(runner: "LocalRunner", options: RunOptions, run_id: str) -> Run | None:
    _DRIVEN_BY_WAIT.add(driven := BackgroundRun(runner, options, run_id))
    driven.task.add_done_callback(lambda _: _DRIVEN_BY_WAIT.discard(driven))
    await asyncio.wait([driven.task])  # which, if cancelled, leaves the task running
    with suppress(LeaseError):
        return None if driven.task.cancelled() else driven.task.result()
    return None


def _load(runner: "LocalRunner", run_id: str) -> Run:
    with runner.journal() as journal:
        return build_run(StoredRun.load_current(journal, run_id))
