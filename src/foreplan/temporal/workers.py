"""Workers, which serve an agent's tools, model and planner to the runs on a task queue.

Temporal's SDK runs on a background event loop, and tools and models on the user's. So a worker
keeps sending heartbeats while a tool blocks the user's loop.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial, reduce
from itertools import count
from typing import Any, TypeVar
from weakref import WeakSet

from temporalio import activity
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.bridge.proto.workflow_activation import WorkflowActivation
from temporalio.client import WorkflowHandle
from temporalio.service import RPCError
from temporalio.worker import (
    UnsandboxedWorkflowRunner,
    Worker,
    WorkflowInstance,
    WorkflowInstanceDetails,
)

from foreplan.agents import Agent
from foreplan.agents.executor import LocalExecutor
from foreplan.agents.requests import RequestValidator, RunOptions, RunRequest
from foreplan.engine import Cause, Limits
from foreplan.engine.events import (
    ChargeRequested,
    Event,
    ModelCalled,
    ModelFailed,
    PlanAccepted,
    RunResumed,
    RunStarted,
    TrialStarted,
)
from foreplan.engine.limits import allowed_concurrency
from foreplan.errors import ForeplanError, InputError, LimitError, StoreError
from foreplan.models.protocol import ignore_text
from foreplan.plan import ToolSpec
from foreplan.plan.values.display import to_jsonable
from foreplan.planners.trials import Trial
from foreplan.runtime import overdue
from foreplan.runtime.secret_flow import SecretPlaces
from foreplan.runtime.tool_calls import MODEL_STEPS
from foreplan.runtime.tool_drift import breaking_changes
from foreplan.runtime.usage import Pricing, Reservation, WorkContext
from foreplan.store import StoredRun
from foreplan.temporal import messages
from foreplan.temporal.client import TemporalClient, UnansweredError, in_background, retry_transient
from foreplan.temporal.journal import WorkflowJournal
from foreplan.temporal.messages import ActivityName
from foreplan.temporal.runner import LOCAL_WORKERS, TemporalRunner
from foreplan.temporal.threads import ThreadWorkflow, fetch_earlier_runs
from foreplan.temporal.workflows import RequestWorkflow, RunWorkflow

_MAX_CALLS = 256
"""In flight at once in one run, whatever its limits allow."""
_MAX_ACTIVITIES = 1000
_CACHED_RUNS = 1000
_HEARTBEAT_SECONDS = 1.0
_PIECE_SECONDS = 0.5
"""How long a reply's tokens are collected. Each piece is a signal in the workflow's history."""
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.02, 0.5

Result = TypeVar("Result")

logger = logging.getLogger("foreplan")


@asynccontextmanager
async def worker(agent: Agent, *, grace: float = 30) -> AsyncIterator[None]:
    """Serve the runs on an agent's task queue for as long as the `async with` block lasts.

    Args:
        agent: Supplies the tools, the model and the planner. Its `store` must be a `Temporal`.
        grace: Seconds that calls in flight get to finish when the block ends.

    Raises:
        InputError: The agent's store is not a `Temporal`.
        StoreError: The server cannot be reached or refuses the worker, or an error has stopped
            the worker. In the last case the block is cancelled first.
    """
    if not isinstance(runner := agent.runner, TemporalRunner):
        raise InputError("a worker's agent needs a queue. Give it store=Temporal(address).")
    client, user_loop = runner.store, asyncio.get_running_loop()
    origin = to_jsonable(agent.origin)
    activities = Activities(agent.validator, agent.run_options(), origin, client, user_loop)
    workflows = _EvictingRunner()
    sdk_worker = await in_background(_create_worker(client, activities, workflows, grace))
    running = asyncio.create_task(in_background(sdk_worker.run()))
    block = asyncio.current_task()
    assert block is not None

    def cancel_block(_: object) -> None:
        block.cancel()

    running.add_done_callback(cancel_block)
    LOCAL_WORKERS[str(client)] += 1
    try:
        yield
    finally:
        LOCAL_WORKERS[str(client)] -= 1
        running.remove_done_callback(cancel_block)
        await asyncio.sleep(0)  # a worker that has not begun to run would never shut down
        await in_background(sdk_worker.shutdown())
        try:
            await running
        except RuntimeError as error:
            raise StoreError(
                f"the worker of {client} has stopped: {error.__cause__ or error}"
            ) from error
        finally:
            await asyncio.to_thread(workflows.evict_all)


async def _create_worker(
    client: TemporalClient, activities: "Activities", workflows: "_EvictingRunner", grace: float
) -> Worker:
    connection = await client.connect()
    try:
        await connection.workflow_service.describe_namespace(
            DescribeNamespaceRequest(namespace=connection.namespace)
        )
    except RPCError as error:
        raise StoreError(f"{client} refuses: {error} Check TEMPORAL_NAMESPACE.") from error
    return Worker(
        connection,
        task_queue=client.queue,
        workflows=[RunWorkflow, RequestWorkflow, ThreadWorkflow],
        activities=[getattr(activities, name.lower()) for name in ActivityName.__members__],
        unsandboxed_workflow_runner=workflows,
        debug_mode=True,  # or a long run, which takes over 2 s to load, counts as a deadlock
        max_cached_workflows=_CACHED_RUNS,
        max_concurrent_activities=_MAX_ACTIVITIES,
        max_heartbeat_throttle_interval=timedelta(seconds=_HEARTBEAT_SECONDS),
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
        graceful_shutdown_timeout=timedelta(seconds=grace),
    )


class _EvictingRunner(UnsandboxedWorkflowRunner):
    """Tracks the workflows in a worker's memory, to unwind them when the worker stops.

    The SDK leaves them to the garbage collector, which may unwind one in the middle of another.
    """

    def __init__(self) -> None:
        super().__init__()
        self._instances = WeakSet[WorkflowInstance]()

    def create_instance(self, det: WorkflowInstanceDetails) -> WorkflowInstance:
        self._instances.add(instance := super().create_instance(det))
        return instance

    def evict_all(self) -> None:
        eviction = WorkflowActivation()
        eviction.jobs.add().remove_from_cache.SetInParent()
        for instance in list(self._instances):
            instance.activate(eviction)


@dataclass(frozen=True)
class Activities:
    """A worker's activities. Most forward to its agent's `RequestValidator` or `LocalExecutor`."""

    validator: RequestValidator
    options: RunOptions
    """The worker's own, which fill in what a client leaves unset."""
    origin: dict[str, Any]
    client: TemporalClient
    user_loop: asyncio.AbstractEventLoop

    # For clients

    @activity.defn(name=ActivityName.CHECK_SHARED_FOLDER)
    async def check_shared_folder(self, probe: str) -> bool:
        """Return whether this worker sees the probe that a client has put in the shared folder."""
        return self.client.codec.remove_probe(probe)

    @activity.defn(name=ActivityName.SECRET_INPUTS)
    async def secret_inputs(self, request: RunRequest) -> SecretPlaces:
        """Find the secrets among a request's inputs, which are sent without their values."""
        return await asyncio.to_thread(self.validator.secret_inputs, request)

    @activity.defn(name=ActivityName.INITIAL_EVENTS)
    async def initial_events(self, request: RunRequest) -> list[Event]:
        """Validate a run request."""
        options = request.options.with_defaults(self.options)
        options = replace(options, limits=_with_capped_concurrency(options.limits))
        filled = replace(request, options=options, origin=request.origin | self.origin)
        return await _in_thread(lambda: self.validator.initial_events(filled))

    @activity.defn(name=ActivityName.RESUME_EVENT)
    async def resume_event(self, message: messages.ResumeEventInput) -> RunResumed:
        """Validate a resume request."""
        given = message.request.options
        # The worker's limits and model settings were applied when the run began.
        options = given.with_defaults(self.options)
        options = replace(options, limits=given.limits, model_settings=given.model_settings)
        request = replace(message.request, options=options)
        event = await _in_thread(
            lambda: self.validator.resume_event(_load(message.log, message.run_id), request)
        )
        return replace(event, limits=_with_capped_concurrency(event.limits))

    @activity.defn(name=ActivityName.UNDO_EVENTS)
    async def undo_events(self, message: messages.UndoEventsInput) -> list[Event]:
        """Validate a request to undo a run."""
        options = message.options.with_defaults(self.options)
        return await _in_thread(
            lambda: self.validator.undo_events(_load(message.log, message.run_id), options)
        )

    @activity.defn(name=ActivityName.ACCEPT_EDIT)
    async def accept_edit(self, message: messages.AcceptEditInput) -> PlanAccepted:
        """Check a person's version of a plan."""

        async def check() -> PlanAccepted:
            return self.validator.accept_edit(_load(message.log, message.run_id), message.plan)

        return await _in_thread(check)

    # For a workflow's `ActivityExecutor`

    @activity.defn(name=ActivityName.CALL)
    async def call(self, message: messages.CallInput) -> Event:
        """Run `Executor.call`, unless this worker's tool differs from the run's."""
        attempt, context = message.attempt, message.context

        async def work(session: _SessionClient) -> Event:
            executor = self._executor(message.path)
            if drift := _tool_drift(attempt.spec, executor):
                return attempt.failed(f"a worker's tools differ: {drift}", Cause.ERROR)
            with overdue.shared_in(self.client.codec.folder / "overdue", context.run_id):
                return await executor.call(attempt, context, session, session.emit)

        return await self._in_session(work, message.session, context)

    @activity.defn(name=ActivityName.VALIDATE)
    async def validate(self, message: messages.ValidateInput) -> Event:
        """Run `Executor.validate`."""
        work = self._executor(message.path).validate(message.call, message.run_id)
        return await _with_heartbeats(_on_loop(self.user_loop, work))

    @activity.defn(name=ActivityName.CHECK_OUTPUT)
    async def check_output(self, message: messages.CheckOutputInput) -> Event:
        """Run `Executor.check_output`."""
        work = self.validator.executor.check_output(message.output, message.schema, message.run_id)
        return await _with_heartbeats(_on_loop(self.user_loop, work))

    @activity.defn(name=ActivityName.PLAN)
    async def plan(self, message: messages.PlanInput) -> list[Event]:
        """Run `Executor.plan`."""
        command, context = messages.PLANNING_COMMANDS[message.command], message.context

        async def work(session: _SessionClient) -> list[Event]:
            executor, stored = self._executor(message.path), _load(message.log, context.run_id)
            return await executor.plan(
                command, stored, context, session, session.emit, ignore_text, session.run_trial
            )

        return await self._in_session(work, message.session, context)

    @activity.defn(name=ActivityName.LOAD_THREAD)
    async def load_thread(self, message: messages.LoadThreadInput) -> list[Event]:
        """Return what `Executor.load_thread` does, or no event if it is not yet the run's turn."""

        async def work() -> list[Event]:
            stored = _load(message.log, message.run_id)
            with suppress(UnansweredError):  # the workflow asks again
                thread = await fetch_earlier_runs(self.client, str(stored.start.thread), stored.id)
                return self.validator.executor.describe_thread(stored, thread) if thread else []
            return []

        return await _in_thread(work)

    @activity.defn(name=ActivityName.PRICING)
    async def pricing(self, message: messages.PricingInput) -> Pricing:
        """Run `Executor.pricing`."""
        given = message.prices, message.limits, message.settings
        return await _in_thread(lambda: self._executor(message.path).pricing(*given))

    @activity.defn(name=ActivityName.COMPATIBLE_SPECS)
    async def compatible_specs(
        self, message: messages.CompatibleSpecsInput
    ) -> tuple[ToolSpec, ...]:
        """Run `Executor.compatible_specs`."""
        path, log, run_id = message.path, message.log, message.run_id
        return await _in_thread(lambda: self._executor(path).compatible_specs(_load(log, run_id)))

    @activity.defn(name=ActivityName.CHILD_START)
    async def child_start(self, message: messages.ChildStartInput) -> RunStarted:
        """Run `Executor.child_start`."""
        return await _in_thread(lambda: self._executor(message.path).child_start(message.args))

    def _executor(self, path: messages.AgentPath) -> LocalExecutor:
        root = replace(self.validator.executor, piece_seconds=_PIECE_SECONDS)
        return reduce(LocalExecutor.for_child, path, root)

    async def _in_session(
        self,
        work: Callable[["_SessionClient"], Awaitable[Result]],
        number: int,
        context: WorkContext,
    ) -> Result:
        """Do the work on the user's loop, and return once the workflow has all its reports."""
        info = activity.info()
        workflow = activity.client().get_workflow_handle(
            str(info.workflow_id), run_id=info.workflow_run_id
        )

        async def work_and_flush() -> Result:
            session = _SessionClient(workflow, number, context)
            try:
                return await work(session)
            finally:
                await session.flush()

        return await _with_heartbeats(_on_loop(self.user_loop, work_and_flush()))


class _SessionClient:
    """An activity's side of its session, which sends each request to the run's workflow.

    It serves as the activity's `UsageTracker`. Events share its signals, to keep their order.
    """

    def __init__(
        self, workflow: WorkflowHandle[Any, Any], number: int, context: WorkContext
    ) -> None:
        self._workflow, self._number, self._context = workflow, number, context
        self._unsent: list[messages.Report] = []
        self._sender: asyncio.Task[None] | None = None
        self._update_numbers = count()

    async def reserve(self, input_tokens: int, pricing: Pricing) -> Reservation:
        update = messages.ReserveUpdate(self._number, input_tokens, pricing)
        reservation = await self._update(messages.RESERVE_UPDATE, update)
        assert reservation is not None
        return reservation

    def settle(self, reservation: int, call: ModelCalled | ModelFailed | None) -> None:
        if call:
            self._context.budget.note(call)
        self._send(messages.Report(reservation=reservation, call=call))

    async def charge(self, charge: ChargeRequested) -> None:
        await self._update(messages.CHARGE_UPDATE, messages.ChargeUpdate(self._number, charge))

    def emit(self, event: Event) -> None:
        self._send(messages.Report(event))

    async def run_trial(self, started: TrialStarted) -> Trial:
        self.emit(started)
        await self.flush()
        query, delay = messages.TrialQuery(self._number, started.key), _FIRST_POLL_SECONDS
        while True:
            reply: messages.TrialReply = await retry_transient(
                lambda: self._workflow.query(
                    messages.TRIAL_QUERY, query, result_type=messages.TrialReply
                )
            )
            if reply.error:
                raise reply.error.to_exception()
            if reply.trial:
                return reply.trial
            await asyncio.sleep(delay)
            delay = min(delay * 1.5, _LONGEST_POLL_SECONDS)

    async def flush(self) -> None:
        """Wait until Temporal has every report so far."""
        if self._sender:
            await asyncio.shield(self._sender)

    async def _update(self, name: str, update: object) -> Reservation | None:
        await self.flush()
        update_id = f"{self._number}-{next(self._update_numbers)}"  # so that a retry counts once
        reply: messages.UsageReply = await retry_transient(
            lambda: self._workflow.execute_update(
                name, update, id=update_id, result_type=messages.UsageReply
            )
        )
        if reply.refusal:
            raise LimitError(reply.refusal)
        return reply.reservation

    def _send(self, report: messages.Report) -> None:
        self._unsent.append(report)
        if not self._sender or self._sender.done():
            self._sender = asyncio.create_task(self._send_all())

    async def _send_all(self) -> None:
        while self._unsent:
            signal, self._unsent = messages.ReportSignal(self._number, self._unsent), []
            with suppress(RPCError):  # the workflow has continued without this activity
                await retry_transient(
                    partial(self._workflow.signal, messages.REPORT_SIGNAL, signal)
                )


def _load(log: messages.Log, run_id: str) -> StoredRun:
    return StoredRun.load(WorkflowJournal(log), run_id)


def _with_capped_concurrency(limits: Limits) -> Limits:
    is_too_high = allowed_concurrency(limits) > _MAX_CALLS
    return replace(limits, concurrency=_MAX_CALLS) if is_too_high else limits


def _tool_drift(spec: ToolSpec, executor: LocalExecutor) -> str | None:
    """Describe how this worker's tool differs from the spec that decided retries and approval."""
    if spec.name in MODEL_STEPS:
        return None
    specs = executor.specs if spec.name in executor.specs else executor.undo_specs
    if change := next(breaking_changes(spec, specs), None):
        return change
    is_stricter = specs[spec.name].approve and not spec.approve
    return f"`{spec.name}` now needs approval." if is_stricter else None


async def _in_thread(check: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
    """Run a check on a thread, since the client that asks may be blocking the user's loop."""
    return await _with_heartbeats(asyncio.to_thread(lambda: asyncio.run(check())))


async def _on_loop(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, Result]) -> Result:
    """Run a coroutine on another loop. A cancellation is passed on, but it may still return."""
    this_loop, has_ended = asyncio.get_running_loop(), asyncio.Event()
    started: list[asyncio.Task[Result]] = []

    def start() -> None:
        started.append(loop.create_task(work))
        started[0].add_done_callback(lambda _: this_loop.call_soon_threadsafe(has_ended.set))

    loop.call_soon_threadsafe(start)
    try:
        await has_ended.wait()
    except asyncio.CancelledError:
        loop.call_soon_threadsafe(lambda: started[0].cancel())
        await has_ended.wait()
    return started[0].result()


async def _with_heartbeats(work: Awaitable[Result]) -> Result:
    """Send heartbeats while awaiting the work, and turn any error into a Temporal failure."""

    async def send_heartbeats() -> None:
        while True:
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            activity.heartbeat()

    heartbeats = asyncio.create_task(send_heartbeats())
    try:
        return await work
    except Exception as error:
        if not isinstance(error, ForeplanError):
            logger.exception("The activity %s raised.", activity.info().activity_type)
        raise messages.to_failure(error) from None
    finally:
        heartbeats.cancel()
