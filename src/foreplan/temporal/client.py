"""The client's requests to Temporal, with retries and with errors that say what to fix.

The SDK runs on one background event loop, which both sync and async callers can wait for.
"""

import asyncio
import functools
import hashlib
import random
import secrets
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from itertools import count
from typing import Any, TypeVar

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import (
    Client,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowQueryFailedError,
    WorkflowQueryRejectedError,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)
from temporalio.common import QueryRejectCondition, WorkflowIDReusePolicy
from temporalio.converter import DataConverter
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from foreplan.engine.events import CancelRequested, Decision
from foreplan.errors import StoreError
from foreplan.store.journal import RunSummary
from foreplan.temporal import messages
from foreplan.temporal.codec import ClaimCheckCodec, MessageConverter
from foreplan.temporal.messages import (
    ActivityName,
    LogPage,
    ResumeUpdate,
    WorkflowInput,
    workflow_id,
)

Result = TypeVar("Result")

_TRANSIENT_STATUSES = (
    RPCStatusCode.ABORTED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.FAILED_PRECONDITION,  # no worker polls, or the workflow's task has failed
    RPCStatusCode.RESOURCE_EXHAUSTED,  # a workflow takes ten updates at a time
    RPCStatusCode.UNAVAILABLE,
)
_MAX_LISTED = 1000

# A task or query that goes to a worker just as it stops is lost. Both time-outs are below
# the default `patience`, so that another worker can take over.
_TASK_TIMEOUT = timedelta(seconds=20)
_FIRST_QUERY_TIMEOUT = timedelta(seconds=4)


class UnansweredError(StoreError):
    """Neither the server nor any worker answered in time."""


class TemporalClient:
    """A connection to one task queue. Its coroutines must run on the background loop.

    Each request raises `UnansweredError` after `patience` seconds, and `StoreError` if the server
    cannot be reached or refuses it.
    """

    def __init__(self, address: str, queue: str, codec: ClaimCheckCodec, patience: float) -> None:
        self.address, self.queue, self.codec = address, queue, codec
        self._patience = patience
        self._client: Client | None = None
        self._is_folder_shared = False

    def __str__(self) -> str:
        return f"Temporal at {self.address}, queue {self.queue}"

    async def connect(self) -> Client:
        """Return the SDK's client. Temporal's own configuration sets the namespace, TLS and key."""
        if not self._client:
            converter = DataConverter(
                payload_converter_class=MessageConverter, payload_codec=self.codec
            )
            try:
                settings = ClientConfig.load_client_connect_config()
                settings["target_host"] = self.address
                async with asyncio.timeout(self._patience):
                    self._client = await Client.connect(**settings, data_converter=converter)
            except (RuntimeError, ValueError, TimeoutError) as error:
                raise StoreError(
                    f"cannot reach Temporal at {self.address}: {str(error)[:200] or 'no answer'}. "
                    "Check the address, or start a server: temporal server start-dev"
                ) from error
        return self._client

    async def request(self, name: ActivityName, message: Any, result_type: Any) -> Any:
        """Run one activity on a worker, and return its result or raise its error."""
        if not self._is_folder_shared:
            await self._check_shared_folder()
        return await self._run_activity(name, message, result_type)

    async def start(self, workflow_input: WorkflowInput, summary: RunSummary) -> bool:
        """Start the workflow of a new run, or return False if a run has that id."""
        async with self._connection() as client:
            try:
                await client.start_workflow(
                    messages.RUN_WORKFLOW,
                    workflow_input,
                    id=workflow_id(workflow_input.run_id),
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                    task_queue=self.queue,
                    task_timeout=_TASK_TIMEOUT,
                    memo=messages.memo_of(summary),
                )
            except WorkflowAlreadyStartedError:
                return False
        return True

    async def run_id_for(self, key: str) -> str:
        """Return the id of the run that a key starts on this queue.

        It depends on the namespace's random id. Idempotency keys derive from it, and must differ
        between two deployments that call one service.
        """
        async with self._connection() as client:
            request = DescribeNamespaceRequest(namespace=client.namespace)
            namespace = await client.workflow_service.describe_namespace(request, retry=True)
        scoped = repr((namespace.namespace_info.id, self.queue, key))
        return hashlib.sha256(scoped.encode()).hexdigest()[:12]

    async def join_thread(self, thread: str, run_id: str) -> None:
        """Add a run to a thread's list, unless it is there."""
        async with self._connection() as client:
            await retry_transient(
                lambda: client.start_workflow(
                    messages.THREAD_WORKFLOW,
                    [],
                    id=messages.thread_workflow_id(self.queue, thread),
                    task_queue=self.queue,
                    task_timeout=_TASK_TIMEOUT,
                    start_signal=messages.JOIN_SIGNAL,
                    start_signal_args=[run_id],
                )
            )

    async def has_workflow(self, run_id: str) -> bool:
        """Return whether a run has a workflow, open or closed. This needs no worker."""
        async with self._connection() as client:
            return bool(await _if_found(client.get_workflow_handle(workflow_id(run_id)).describe))

    async def close_workflow(self, run_id: str) -> None:
        """Cancel a run unless it is over, and wait until its workflow can take no more requests."""
        if await self.decide(run_id, [CancelRequested()]):
            async with self._connection() as client:
                with suppress(WorkflowFailureError):  # it was terminated meanwhile
                    await client.get_workflow_handle(workflow_id(run_id)).result()

    async def thread_runs(self, thread: str) -> list[str]:
        """Return the ids of a thread's runs, oldest first."""
        timeouts = (_FIRST_QUERY_TIMEOUT * tries for tries in count(1))
        async with self._connection() as client:
            handle = client.get_workflow_handle(messages.thread_workflow_id(self.queue, thread))
            run_ids: list[str] | None = await _if_found(
                lambda: handle.query(messages.THREAD_QUERY, rpc_timeout=next(timeouts))
            )
        return run_ids or []

    async def read_log(self, run_id: str, start: int) -> LogPage | None:
        """Return a run's log from line `start` on, or `None` if there is no such run."""
        timeouts = (_FIRST_QUERY_TIMEOUT * tries for tries in count(1))
        async with self._connection() as client:
            return await _if_found(lambda: _read_page(client, run_id, start, next(timeouts)))

    async def decide(self, run_id: str, decisions: Sequence[Decision]) -> bool:
        """Send decisions in one signal, and return False if the run's workflow has closed."""
        async with self._connection() as client:

            async def send() -> bool:
                handle = client.get_workflow_handle(workflow_id(run_id))
                if len(decisions) == 1:
                    await handle.signal(messages.DECISION_SIGNAL, decisions[0])
                else:
                    await handle.signal(messages.DECISIONS_SIGNAL, list(decisions))
                return True

            return bool(await _if_found(send))

    async def resume(self, run_id: str, update: ResumeUpdate) -> bool | None:
        """Resume a run. Return False if someone else was first, or `None` if it has closed."""
        async with self._connection() as client:
            handle, update_id = (
                client.get_workflow_handle(workflow_id(run_id)),
                secrets.token_hex(8),
            )
            with suppress(WorkflowUpdateFailedError):  # it closed before it handled the update
                return await _if_found(
                    lambda: handle.execute_update(messages.RESUME_UPDATE, update, id=update_id)
                )
        return None

    async def summaries(self, *, only_open: bool) -> list[tuple[RunSummary, bool]]:
        """Return the latest runs, or all open ones, oldest first, each with whether it is open."""
        queue = self.queue.replace("\\", "\\\\").replace("'", "\\'")
        query = (
            f"WorkflowType = '{messages.RUN_WORKFLOW}' AND TaskQueue = '{queue}' "
            "AND ExecutionStatus " + ("= 'Running'" if only_open else "!= 'ContinuedAsNew'")
        )
        found: dict[str, tuple[RunSummary, bool]] = {}
        async with self._connection() as client:
            async for execution in client.list_workflows(
                query, limit=None if only_open else _MAX_LISTED
            ):
                summary = await execution.memo_value(messages.SUMMARY_MEMO, type_hint=RunSummary)
                is_open = execution.status is WorkflowExecutionStatus.RUNNING
                found.setdefault(summary.id, (summary, is_open))
        return sorted(found.values(), key=lambda entry: entry[0].started_at)

    async def _check_shared_folder(self) -> None:
        await self.connect()
        probe = self.codec.write_probe()
        try:
            self._is_folder_shared = await self._run_activity(
                ActivityName.CHECK_SHARED_FOLDER, probe, bool
            )
        finally:
            self.codec.remove_probe(probe)
        if not self._is_folder_shared:
            raise StoreError(
                f"the workers of {self} do not share the folder {self.codec.folder}. "
                "Give them and this client the same one, with --shared."
            )

    async def _run_activity(self, name: ActivityName, message: Any, result_type: Any) -> Any:
        async with self._connection() as client:
            try:
                return await client.execute_workflow(
                    messages.REQUEST_WORKFLOW,
                    args=[name, message],
                    result_type=result_type,
                    id=f"foreplan-request-{secrets.token_hex(8)}",
                    task_queue=self.queue,
                    execution_timeout=timedelta(seconds=self._patience),
                )
            except WorkflowFailureError as failure:
                raise messages.from_failure(failure) or TimeoutError from None

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[Client]:
        client = await self.connect()
        try:
            async with asyncio.timeout(self._patience):
                yield client
        except TimeoutError:
            raise UnansweredError(
                f"no worker of {self} has answered in {self._patience:g} seconds. "
                f"Start one with `foreplan worker --temporal {self.address}`, on the same queue."
            ) from None
        except (RPCError, WorkflowQueryFailedError) as error:
            raise StoreError(
                f"{self} refuses: {error}. Check the server, TEMPORAL_NAMESPACE and the workers."
            ) from error


async def _read_page(client: Client, run_id: str, start: int, wait: timedelta) -> LogPage:
    handle = client.get_workflow_handle(workflow_id(run_id), result_type=LogPage)

    async def query(unless: QueryRejectCondition | None = None) -> LogPage:
        page: LogPage = await handle.query(
            messages.READ_LOG_QUERY,
            start,
            result_type=LogPage,
            reject_condition=unless,
            rpc_timeout=wait,
        )
        return page

    try:
        return await query(unless=QueryRejectCondition.NOT_OPEN)
    except WorkflowQueryRejectedError as closed:
        if closed.status is WorkflowExecutionStatus.CONTINUED_AS_NEW:
            return await _read_page(client, run_id, start, wait)
        if closed.status is WorkflowExecutionStatus.COMPLETED:  # this needs no worker
            whole: LogPage = await handle.result()
            return replace(whole, log=whole.log[start:])
        return replace(await query(), is_running=False)


async def _if_found(request: Callable[[], Awaitable[Result]]) -> Result | None:
    try:
        return await retry_transient(request)
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND or "amespace" in error.message:
            raise
        return None


async def retry_transient(request: Callable[[], Awaitable[Result]]) -> Result:
    """Retry transient Temporal errors, without limit. The request must be safe to repeat."""
    delay = 0.05
    while True:
        try:
            return await request()
        except WorkflowUpdateRPCTimeoutOrCancelledError as error:
            if isinstance(error.__cause__, asyncio.CancelledError):
                raise error.__cause__ from None
        except RPCError as error:
            if error.status not in _TRANSIENT_STATUSES:
                raise
        await asyncio.sleep(delay * random.uniform(0.5, 1.5))
        delay = min(delay * 2, 1)


@functools.cache
def _background_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="temporal", daemon=True).start()
    return loop


async def in_background(work: Coroutine[Any, Any, Result]) -> Result:
    """Run a coroutine on the background loop."""
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, _background_loop()))


def block_on_background(work: Coroutine[Any, Any, Result]) -> Result:
    """Run a coroutine on the background loop, and block this thread until it returns."""
    return asyncio.run_coroutine_threadsafe(work, _background_loop()).result()
