"""`Temporal`, which an agent takes as its store, and the runner that follows its runs."""

import asyncio
import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from math import inf
from pathlib import Path
from typing import Any

from platformdirs import user_data_path

from foreplan.agents import Agent, background
from foreplan.agents.requests import ResumeRequest, RunOptions, RunRequest
from foreplan.agents.runner import Runner
from foreplan.engine import Limits, RunStatus
from foreplan.engine.events import Event, PlanAccepted, RunResumed, RunStarted, Warned
from foreplan.engine.limits import require_number
from foreplan.errors import InputError, LeaseError, StoreError
from foreplan.plan import Plan
from foreplan.plan.values.secrets import Secret, has_secrets
from foreplan.plan.values.types import walk_value
from foreplan.runtime import Progress, Run, Watcher
from foreplan.runtime.driver import ON_RUN
from foreplan.runtime.run_builder import build_run
from foreplan.runtime.secret_flow import SecretPlaces
from foreplan.runtime.secrets import Vault
from foreplan.runtime.threads import Thread
from foreplan.store import Journal, StoredRun
from foreplan.store.journal import RunSummary, new_run_id, run_title, undo_id
from foreplan.store.schedule import IN_PROGRESS
from foreplan.temporal import messages
from foreplan.temporal.client import (
    TemporalClient,
    UnansweredError,
    block_on_background,
    in_background,
)
from foreplan.temporal.codec import ClaimCheckCodec
from foreplan.temporal.journal import JournalReplica, WorkflowJournal
from foreplan.temporal.messages import ActivityName
from foreplan.temporal.threads import fetch_thread
from foreplan.temporal.workflows import RETRY_DAYS

DEFAULT_ADDRESS = "localhost:7233"
DEFAULT_QUEUE = "foreplan"

_MIN_POLL_SECONDS = 0.05
_MAX_POLL_SECONDS = 1.0

LOCAL_WORKERS = Counter[str]()
"""How many workers of each queue this process has. They share its secrets."""

logger = logging.getLogger("foreplan")


class Temporal:
    """A task queue on a Temporal server, for use as `Agent(store=...)`.

    All workers of one queue must serve the same agent.

    Args:
        address: The server's host and port.
        queue: The name of the task queue.
        shared: A folder that all clients and workers see, for what is too large for Temporal.
            The default serves only those on one machine.
        patience: Seconds to wait for the server or a worker to answer a request.

    Raises:
        InputError: The address, the queue's name or `patience` is not valid.
    """

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        queue: str = DEFAULT_QUEUE,
        shared: str | os.PathLike[str] | None = None,
        patience: float = 30,
    ) -> None:
        host, _, port = address.rpartition(":")
        if not host or "/" in host or not port.isdecimal():
            raise InputError(f"`{address}` is not a Temporal address. Write it as localhost:7233.")
        if not queue.strip():
            raise InputError("the queue's name is empty. Name one, or leave it out.")
        require_number("patience", patience, least=1, whole=False)
        folder = Path(shared).expanduser() if shared else user_data_path("foreplan") / "shared"
        self._client = TemporalClient(address, queue, ClaimCheckCodec(folder.absolute()), patience)

    def __str__(self) -> str:
        return str(self._client)

    def _runner(self, watch: Watcher) -> Runner:
        return TemporalRunner(self._client, watch)


@dataclass(frozen=True)
class TemporalRunner:
    """The `Runner` that leaves each run to a workflow, and polls its log until the run stops."""

    store: TemporalClient
    watch: Watcher

    @contextmanager
    def journal(self, *, must_exist: bool = True) -> Iterator[JournalReplica]:
        with closing(JournalReplica(self.store)) as replica:
            yield replica

    @contextmanager
    def load_for_decision(self, prefix: str) -> Iterator[StoredRun]:
        with self.journal() as replica:
            yield StoredRun.load_for_decision(replica, prefix)

    async def start(self, request: RunRequest) -> Run:
        run_id = new_run_id()
        initial_events = await self._initial_events(run_id, request)
        _notify_on_run(run_id)
        await self._start_workflow(
            messages.WorkflowInput([], run_id, initial_events), initial_events[0]
        )
        with self.journal() as replica:
            return await self._follow(replica, run_id, 0)

    async def enqueue(self, request: RunRequest, key: str | None) -> str:
        run_id = await in_background(self.store.run_id_for(key)) if key else new_run_id()
        initial_events = await self._initial_events(run_id, request)
        # With its first events in the log, the run can be read before a worker has begun it.
        journal, start = WorkflowJournal(), initial_events[0]
        journal.create(run_id, background.queued_records(initial_events, key, time.time()), key)
        given = messages.WorkflowInput(journal.log, run_id, [RunResumed(start.limits)])
        if not await self._start_workflow(given, start):
            with self.journal() as replica:
                await replica.refresh(run_id)
                stored = StoredRun.load(replica, run_id)
            Vault(run_id).release(stored.state.status)
            background.require_same_request(stored, initial_events)
        return run_id

    async def wait(self, prefix: str, options: RunOptions) -> Run:
        with self.journal() as replica:
            run_id = await asyncio.to_thread(replica.find_root, prefix)
            _notify_on_run(run_id)
            while True:
                await self._follow(replica, run_id, Journal.position(replica, run_id))
                stored = await asyncio.to_thread(StoredRun.load_current, replica, run_id)
                if stored.state.status is RunStatus.WAITING and stored.pending_decisions:
                    request = ResumeRequest(replace(options, limits=Limits()), None, retry=False)
                    with suppress(LeaseError):
                        return await self.resume(run_id, request, {})
                elif stored.state.status not in IN_PROGRESS:
                    run = build_run(stored)
                    if run.status is not RunStatus.WAITING or (run.due_at or inf) > time.time():
                        return run
                    await asyncio.sleep(_MIN_POLL_SECONDS)  # its workflow's timer is about to fire

    def worker(
        self, agent: Agent, max_runs: int | None, grace: float
    ) -> AbstractAsyncContextManager[None]:
        from foreplan.temporal.workers import worker

        if max_runs is not None:
            raise InputError("a Temporal worker has no limit on its runs at once. Leave that out.")
        return worker(agent, grace=grace)

    async def resume(self, prefix: str, request: ResumeRequest, inputs: Mapping[str, Any]) -> Run:
        with self.journal() as replica:
            run_id = await asyncio.to_thread(replica.find_root, prefix)
            is_running = await asyncio.to_thread(replica.owner, run_id)
            stored, position = StoredRun.load(replica, run_id), Journal.position(replica, run_id)
            if is_running:
                changes = inputs or request.retry or request.limits not in (None, Limits())
                if changes or not stored.start.is_queued:
                    raise _already_running(run_id)
                _notify_on_run(run_id)  # a decision has woken it, before this call could
                return await self._follow(replica, run_id, position)
            if not stored.can_resume(retry=request.retry):
                return build_run(stored)
            self._require_local_worker(inputs)
            if inputs or (has_secrets(stored.state.inputs) and LOCAL_WORKERS[str(self.store)]):
                Vault(run_id).restore(stored.state, inputs)
            message = messages.ResumeEventInput(replica.log, run_id, request)
            resumed = await in_background(
                self.store.request(ActivityName.RESUME_EVENT, message, RunResumed)
            )
            _notify_on_run(run_id)
            update = messages.ResumeUpdate([resumed], position)
            match await in_background(self.store.resume(run_id, update)):
                case False:
                    raise _already_running(run_id)
                case None:
                    raise InputError(
                        f"the workflow of run {run_id} has closed: it was terminated, or failed "
                        f"more than {RETRY_DAYS} days ago. Start a new run."
                    )
            return await self._follow(replica, run_id, position)

    async def undo(self, prefix: str, options: RunOptions) -> Run:
        with self.journal() as replica:
            run_id = await asyncio.to_thread(replica.find_root, prefix)
            is_new = not await in_background(self.store.has_workflow(undo := undo_id(run_id)))
            if is_new and await self._start_undo(replica, run_id, options):
                return await self._follow(replica, undo, 0)
            if await asyncio.to_thread(replica.owner, undo):
                raise _already_running(undo)
            await replica.refresh(undo)
            has_failed = (found := replica.summary(undo)) and found.status is RunStatus.FAILED
        return await self.resume(undo, ResumeRequest(options, None, retry=bool(has_failed)), {})

    async def _start_undo(self, replica: JournalReplica, run_id: str, options: RunOptions) -> bool:
        """End a run and start its undo. Return False if someone else has started that first."""

        async def plan() -> Any:
            message = messages.UndoEventsInput(replica.log, run_id, options)
            return await in_background(
                self.store.request(ActivityName.UNDO_EVENTS, message, list[Event])
            )

        if await asyncio.to_thread(replica.owner, run_id):
            raise _already_running(run_id)
        initial_events = await plan()  # first, so that an error leaves the run as it is
        await in_background(self.store.close_workflow(run_id))
        if (page := await replica.refresh(run_id)) and page.log:  # it may have been resumed
            initial_events = await plan()
        _notify_on_run(undo := undo_id(run_id))
        given = messages.WorkflowInput([], undo, initial_events)
        return await self._start_workflow(given, initial_events[0])

    def accept_edit(self, stored: StoredRun, plan: Plan | str) -> PlanAccepted:
        assert isinstance(stored.journal, JournalReplica)
        message = messages.AcceptEditInput(stored.journal.log, stored.id, plan)
        accepted: PlanAccepted = block_on_background(
            self.store.request(ActivityName.ACCEPT_EDIT, message, PlanAccepted)
        )
        return accepted

    async def read_thread(self, thread: str) -> Thread:
        return await fetch_thread(self.store, thread)

    async def _initial_events(self, run_id: str, request: RunRequest) -> list[Any]:
        """Have a worker validate a request, without sending it any secret."""
        self._require_local_worker(request.inputs)
        if request.inputs:  # only a worker knows the tools, and Temporal stores what it is sent
            blank = replace(request, goal=None, inputs=dict.fromkeys(request.inputs), context={})
            places = self.store.request(ActivityName.SECRET_INPUTS, blank, SecretPlaces)
            request = request.with_secrets(await in_background(places))
            self._require_local_worker(request.inputs)
        vault, options = Vault(run_id), request.options
        concealed = vault.conceal_request(request.goal, request.inputs, request.context)
        options = replace(options, instructions=vault.conceal(options.instructions))
        request = replace(request, **concealed, options=options)
        initial_events: list[Event] = await in_background(
            self.store.request(ActivityName.INITIAL_EVENTS, request, list[Event])
        )
        return initial_events

    async def _start_workflow(self, given: messages.WorkflowInput, start: RunStarted) -> bool:
        """Start a run's workflow, and return False if it already has one."""
        title = run_title(start.goal, start.agent)
        summary = RunSummary(given.run_id, title, RunStatus.RUNNING, time.time(), start.thread)
        is_new = await in_background(self.store.start(given, summary))
        if is_new and start.thread:
            await in_background(self.store.join_thread(start.thread, given.run_id))
        return is_new

    def _require_local_worker(self, inputs: Mapping[str, Any]) -> None:
        """Refuse to send a secret to another process, since Temporal stores every message."""
        for name in () if LOCAL_WORKERS[str(self.store)] else inputs:
            if any(isinstance(part, Secret) for part in walk_value(inputs[name])):
                raise InputError(
                    f"the secret `{name}` cannot be sent to a worker, since Temporal would store "
                    "it. Bind it to the workers' tool with functools.partial, or give them a read "
                    "that returns it as a SecretStr."
                )

    async def _follow(self, replica: JournalReplica, run_id: str, position: int) -> Run:
        """Poll a run until it stops. Cancelling this does not cancel the run."""
        progress, delay = Progress(), _MIN_POLL_SECONDS
        while True:
            try:
                page = await replica.refresh(run_id)
            except UnansweredError as error:
                logger.warning("Run %s waits, since %s", run_id, error)
                continue
            if page is None:
                raise StoreError(f"run {run_id} is gone from {self.store}. Was it deleted?")
            if entries := Journal.entries(replica, run_id, position):
                position, delay = entries[-1].position, _MIN_POLL_SECONDS
                _log_warnings(entry.event for entry in entries)
                progress.snapshot = _snapshot(list(replica.log), run_id)
                self.watch(progress)
            if page.error:
                raise page.error.to_exception()
            if not page.is_running:
                return _stopped_run(replica, run_id)
            await asyncio.sleep(delay)
            delay = min(delay * 1.5, _MAX_POLL_SECONDS)


def _stopped_run(replica: JournalReplica, run_id: str) -> Run:
    stored = StoredRun.load_if_exists(replica, run_id)
    if not stored or stored.state.status in IN_PROGRESS:
        raise StoreError(
            f"the workflow of run {run_id} was terminated, so the run cannot continue. "
            f"`foreplan show {run_id}` shows what it had done."
        )
    return build_run(stored)


def _snapshot(log: messages.Log, run_id: str) -> Callable[[], Run]:
    """Return a lazy view of the run, which a watcher may still use after the replica closes."""
    return cache(lambda: build_run(StoredRun.load(WorkflowJournal(log), run_id)))


def _log_warnings(events: Iterable[Event]) -> None:
    for event in events:
        if isinstance(event, Warned):
            logger.warning("%s", event.message)


def _notify_on_run(run_id: str) -> None:
    if on_run := ON_RUN.get(None):
        on_run(run_id)


def _already_running(run_id: str) -> LeaseError:
    return LeaseError(
        f"run {run_id} is being run by a Temporal worker. Wait for it to stop, "
        f"or stop it with `foreplan cancel {run_id}`."
    )
