"""Runners, which start, resume and store an agent's runs. The default one is in this process."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    ExitStack,
    closing,
    contextmanager,
    suppress,
)
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from foreplan.agents import background
from foreplan.agents.executor import LocalExecutor
from foreplan.agents.requests import RequestValidator, ResumeRequest, RunOptions, RunRequest
from foreplan.agents.worker import local_worker
from foreplan.engine import RunStatus
from foreplan.engine.events import Event, PlanAccepted, RunStarted
from foreplan.errors import InputError, MissingSecretError
from foreplan.plan import Plan
from foreplan.runtime import Run, Watcher, decisions
from foreplan.runtime.driver import catch_up, drive
from foreplan.runtime.executor import THIS_PROCESS, Host
from foreplan.runtime.idle_runs import IdleRuns, LoadedRun
from foreplan.runtime.run import ignore_progress
from foreplan.runtime.run_builder import build_run
from foreplan.runtime.secrets import Vault
from foreplan.runtime.threads import Thread, read_thread
from foreplan.store import Journal, StoredRun
from foreplan.store.journal import new_run_id, undo_id
from foreplan.store.lease import Lease
from foreplan.store.sqlite import IN_MEMORY, existing_store
from foreplan.store.threads import runs_of

if TYPE_CHECKING:
    from foreplan.agents.agent import Agent


class Runner(Protocol):
    """Drives an agent's runs, and has the journal that stores them."""

    @property
    def store(self) -> object:
        """Where the runs are. Its `str` is shown to people."""

    def journal(self, *, must_exist: bool = True) -> AbstractContextManager[Journal]:
        """Open the journal. Unless `must_exist`, a missing store is created."""

    def load_for_decision(self, prefix: str) -> AbstractContextManager[StoredRun]:
        """Open the journal, and load a run as `StoredRun.load_for_decision` does."""

    async def start(self, request: RunRequest) -> Run:
        """Start a run, and return it when it ends or has to wait."""

    async def resume(self, prefix: str, request: ResumeRequest, inputs: Mapping[str, Any]) -> Run:
        """Resume the run whose id starts with `prefix`. `inputs` supplies its secrets again."""

    async def enqueue(self, request: RunRequest, key: str | None) -> str:
        """Store a new run for a worker, and return its id, or that of the run with this key."""

    async def wait(self, prefix: str, options: RunOptions) -> Run:
        """Return a run once it has ended or has to wait."""

    def worker(
        self, agent: "Agent", max_runs: int | None, grace: float
    ) -> AbstractAsyncContextManager[None]:
        """Return a worker for the runs of this runner's agent."""

    async def undo(self, prefix: str, options: RunOptions) -> Run:
        """End a run and start its undo, or resume that. Return the undo when it stops."""

    def accept_edit(self, stored: StoredRun, plan: Plan | str) -> PlanAccepted:
        """Check a person's version of a plan that is under review."""

    async def read_thread(self, thread: str) -> Thread:
        """Read a thread's runs as they are now."""


@runtime_checkable
class Service(Protocol):
    """A store that drives its runs itself, as `foreplan.temporal.Temporal` does."""

    def _runner(self, watch: Watcher) -> Runner: ...


def runner_for(service: Service, watch: Watcher = ignore_progress) -> Runner:
    """Return a service's runner, which is not part of the service's public interface."""
    return service._runner(watch)


@dataclass(frozen=True)
class LocalRunner:
    """The `Runner` that drives runs in this process, and stores them in a SQLite file."""

    validator: RequestValidator
    store: Path
    watch: Watcher = ignore_progress
    name: str = ""
    """The name of its agent, whose runs it may drive unasked."""
    options: RunOptions | None = None
    """The settings of that agent, under which it drives a run that holds up a thread."""
    _idle: IdleRuns = field(default_factory=IdleRuns, init=False, repr=False, compare=False)

    @contextmanager
    def journal(self, *, must_exist: bool = True) -> Iterator[Journal]:
        if str(self.store) == IN_MEMORY:
            yield self._in_memory_journal
            return
        with closing(Journal(existing_store(self.store) if must_exist else self.store)) as journal:
            yield journal

    @contextmanager
    def load_for_decision(self, prefix: str) -> Iterator[StoredRun]:
        with self.journal() as journal, ExitStack() as stack:
            if idle := self._idle.take(journal, run_id := journal.find_root(prefix)):
                stack.callback(self._idle.keep, idle)
            is_current = idle and idle.is_current()
            yield (
                idle.stored if idle and is_current else StoredRun.load_for_decision(journal, run_id)
            )

    async def start(self, request: RunRequest) -> Run:
        request = request.with_secrets(self.validator.secret_inputs(request))
        return await self.start_with(await self.validator.initial_events(request))

    async def start_with(self, initial_events: Sequence[Event], host: Host = THIS_PROCESS) -> Run:
        """Start a run from events that are already validated, beginning with `RunStarted`."""
        executor, run_id = self._executor(initial_events[0]), new_run_id()
        initial_events = self._concealed(run_id, initial_events)
        with self.journal(must_exist=False) as journal:
            with journal.lease(run_id) as lease:
                stored = StoredRun(journal, run_id)
                run = await drive(
                    executor, stored, lease, initial_events, host=host, watch=self.watch
                )
            return await self._finish(journal, run)

    async def enqueue(self, request: RunRequest, key: str | None) -> str:
        request = request.with_secrets(self.validator.secret_inputs(request))
        new_id = new_run_id()
        initial_events = self._concealed(new_id, await self.validator.initial_events(request))
        with self.journal(must_exist=False) as journal:
            records = background.queued_records(initial_events, key, journal.now())
            if (run_id := journal.create(new_id, records, key)) == new_id:
                return run_id
            self._vault(new_id).release(RunStatus.CANCELLED)
            stored = StoredRun.load(journal, run_id)
        background.require_same_request(stored, initial_events)
        if not stored.state.is_over and (vault := self._vault(run_id)).missing(stored.state.inputs):
            with suppress(InputError, MissingSecretError):  # its resume says what is missing
                vault.restore(stored.state, request.inputs)
        return run_id

    async def wait(self, prefix: str, options: RunOptions) -> Run:
        return await background.wait(self, prefix, options)

    def worker(
        self, agent: "Agent", max_runs: int | None, grace: float
    ) -> AbstractAsyncContextManager[None]:
        return local_worker(self, agent.run_options(), max_runs, grace)

    async def resume(
        self,
        prefix: str,
        request: ResumeRequest,
        inputs: Mapping[str, Any],
        host: Host = THIS_PROCESS,
    ) -> Run:
        with self.journal() as journal, ExitStack() as stack:
            with journal.lease(run_id := journal.find_root(prefix)) as lease:
                idle = self._idle.take(journal, run_id)
                loaded = idle or LoadedRun(StoredRun.load(journal, run_id))
                stack.callback(self._idle.keep, loaded)
                if not loaded.stored.can_resume(retry=request.retry):
                    return build_run(loaded.stored)
                resumed = await self.validator.resume_event(loaded.stored, request)
                if inputs or not idle:  # else this process still has the run's secrets
                    self._vault(run_id).restore(loaded.stored.state, inputs)
                executor = self._executor(loaded.stored.start)
                run = await loaded.resume(executor, lease, resumed, host, self.watch)
            return run if loaded.is_current() else await self._finish(journal, run, host)

    async def undo(self, prefix: str, options: RunOptions) -> Run:
        with self.journal() as journal:
            run_id = journal.find_root(prefix)
            with journal.lease(undo := undo_id(run_id)) as lease:
                is_new = not journal.has_run(undo)
                run = await self._start_undo(journal, run_id, lease, options) if is_new else None
            if run:
                return await self._finish(journal, run)
            has_failed = journal.runs(1, undo)[0].status is RunStatus.FAILED
        return await self.resume(undo, ResumeRequest(options, None, retry=has_failed), {})

    async def _start_undo(
        self, journal: Journal, run_id: str, lease: Lease, options: RunOptions
    ) -> Run:
        # This lease keeps the run from being resumed or retried until its undo is stored.
        with journal.lease(run_id) as held:
            stored = StoredRun.load(journal, run_id)
            initial_events = await self.validator.undo_events(stored, options)
            decisions.end_for_good(stored, held)
            undo = StoredRun(journal, lease.run_id)
            return await drive(
                self.validator.executor, undo, lease, initial_events, watch=self.watch
            )

    def accept_edit(self, stored: StoredRun, plan: Plan | str) -> PlanAccepted:
        return self.validator.accept_edit(stored, plan)

    async def read_thread(self, thread: str) -> Thread:
        if str(self.store) != IN_MEMORY and not self.store.exists():
            return Thread()
        with self.journal() as journal:
            return read_thread(journal, runs_of(journal, thread)).in_memory()

    async def _finish(self, journal: Journal, run: Run, host: Host = THIS_PROCESS) -> Run:
        """Act on any late decisions, and resolve the secrets that the output quotes."""
        run = await catch_up(self.validator.executor, journal, run, host=host, watch=self.watch)
        vault = self._vault(run.id)
        run = replace(run, output=vault.reveal_output(run.output))
        vault.release(run.status)
        return run

    def _concealed(self, run_id: str, initial_events: Sequence[Event]) -> list[Event]:
        start, *others = initial_events
        assert isinstance(start, RunStarted)
        vault = self._vault(run_id)
        concealed = vault.conceal_request(start.goal, start.inputs, start.context)
        return [
            replace(start, **concealed, instructions=vault.conceal(start.instructions)),
            *others,
        ]

    def _vault(self, run_id: str) -> Vault:
        return Vault(run_id, self.validator.executor.credentials)

    def _executor(self, start: Event) -> LocalExecutor:
        """Return the executor of the run that begins with `start`."""
        if isinstance(start, RunStarted) and start.thread and self.options:
            take_over = partial(background.take_over, self, self.options)
            return replace(self.validator.executor, take_over=take_over)
        return self.validator.executor

    @cached_property
    def _in_memory_journal(self) -> Journal:
        return Journal(IN_MEMORY)
