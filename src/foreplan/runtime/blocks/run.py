"""Runs a block step: drives the interpreter, and reports each call that it reaches.

Theory of operation
-------------------
The interpreter runs until its code calls a tool, and stays suspended in memory while the engine
makes that call as an ordinary task. The outcome then resumes it, as a result or as an exception.

The interpreter's state is never stored. After a restart the code runs again from the top, and each
call is answered from the journal. That works because the interpreter is deterministic, and because
sleeps and clock readings are journaled as calls too. If the code makes a different call than the
journal has, the replay has diverged, and the block fails.

Reads that `lookahead` issues early wait in a pool until the code makes an equal call. A write
removes from the pool the reads that it may have made stale.
"""

import ast
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from foreplan.engine import Cause, RunState, StepStatus
from foreplan.engine.events import (
    BlockSuspended,
    CallIssued,
    Event,
    Printed,
    StepCompleted,
    StepFailed,
)
from foreplan.engine.offers import may_need_approval
from foreplan.engine.tasks import Task
from foreplan.plan.expressions import describe_error
from foreplan.plan.interpreter import (
    BoundExceeded,
    Host,
    OutOfTime,
    Program,
    export_value,
    import_value,
    line_of,
    tool_error,
)
from foreplan.plan.spec import CLOCK, SLEEP, TIMERS
from foreplan.plan.steps import CALLS, PRINTED, RETURNED, BlockStep
from foreplan.plan.values.types import Unrepresentable
from foreplan.runtime.blocks.code import BlockCode, Call, sleep_call
from foreplan.runtime.blocks.coroutine import Coroutine, Finished
from foreplan.runtime.blocks.lookahead import Lookahead
from foreplan.runtime.blocks.placeholders import PLACEHOLDER, UNKNOWN, is_known, with_fallbacks

MAX_CALLS_WITH_WHILE = 10_000
"""The limit on sequential calls in a block with a `while` loop, which may never end."""
MAX_PRINTED = 1_000_000
_MAX_PREVIEWED = 1000

Prepare = Callable[[Call], tuple[dict[str, Any], str | None]]
"""Returns the arguments for a call's task, and their validation error, if any."""


class _LoopEntered(NamedTuple):
    """The interpreter's notice that it is about to run a loop which the lookahead can explore."""

    node: ast.AST
    items: list[Any]
    lookup: Callable[[str], Any]


@dataclass
class _Entry:
    """A call that has been issued.

    Attributes:
        id: The id of its task.
        digest: See `Call.digest`.
        resources: The resources of its tool.
        is_ahead: Whether the lookahead issued it.
        closed_at: The number of calls that the code had made when it used this one or made it
            stale. `None` while it is still available.
    """

    id: str
    digest: str
    resources: tuple[str, ...]
    is_ahead: bool
    closed_at: int | None = None


class _SuspendingHost(Host):
    """The interpreter's host, which suspends it and passes each request to the `BlockRun`."""

    def __init__(
        self, code: BlockCode, suspend: Callable[[Any], Any], seconds_left: Callable[[], float]
    ) -> None:
        self._code, self._suspend, self._seconds_left = code, suspend, seconds_left
        self.printed: list[str] = []
        self._characters_left = MAX_PRINTED

    def call(
        self, tool: str, args: tuple[Any, ...], kwargs: dict[str, Any], node: ast.Call | None
    ) -> Any:
        return import_value(self._suspend(self._code.call(tool, args, kwargs, node)))

    def sleep(self, seconds: float) -> None:
        self._suspend(sleep_call(seconds))

    def now(self) -> datetime:
        moment: datetime = self._suspend(Call(CLOCK, {}))
        return moment

    def print(self, text: str) -> None:
        if self._characters_left >= 0:
            is_cut = len(text) > self._characters_left
            mark = f"\n[... output past {MAX_PRINTED:,} characters is omitted]\n" * is_cut
            self.printed.append(text[: self._characters_left] + mark)
            self._characters_left -= len(text)

    def seconds_left(self) -> float:
        return self._seconds_left()

    def loop(self, node: ast.AST, items: list[Any], lookup: Callable[[str], Any]) -> None:
        self._suspend(_LoopEntered(node, items, lookup))


class BlockRun:
    """One execution of a block, from its first line until it ends or is closed.

    Args:
        state: The run's state, which the engine keeps up to date.
        task: The block's task.
        variables: The values of the names that the block takes from outside.
        prepare: Turns a call into the arguments for its task.
        seconds_left: Returns the time until the run's time limit.
        max_tasks: The number of tasks in the run at which the block fails.
    """

    def __init__(
        self,
        state: RunState,
        task: Task,
        variables: dict[str, Any],
        prepare: Prepare,
        seconds_left: Callable[[], float],
        max_tasks: int,
    ) -> None:
        assert isinstance(task.node.step, BlockStep) and task.block
        self._state, self._task, self._step = state, task, task.node.step
        self._progress, self._prepare, self._max_tasks = task.block, prepare, max_tasks
        self._code = BlockCode(self._step, state.tools)
        self._lookahead = Lookahead(self._code, self, seconds_left)
        self._coroutine = Coroutine[Call | _LoopEntered](lambda: self._interpret(variables))
        self._host = _SuspendingHost(self._code, self._coroutine.suspend, seconds_left)
        self._outbox: deque[Event] = deque()
        # What an earlier process did, and the replay has yet to reach.
        self._journaled = deque(self._progress.calls)
        self._printed_to_skip = len(self._progress.printed)
        # By digest: all issued calls, and the reads ahead that the code may still use.
        self._issued: defaultdict[str, list[_Entry]] = defaultdict(list)
        self._pool: dict[str, deque[_Entry]] = {}
        self._calls_per_site = Counter[str]()
        self._calls_made = self._sequential_calls = self._settled_seen = 0
        self._awaited: str | None = None
        # The failed reads ahead that the code has met since its last sequential call.
        self._caught: list[str] = []
        # By `id`, each exception that was raised in the code, with the call that failed.
        self._raised: dict[int, tuple[Exception, Task]] = {}
        self._lookahead.enter_block(variables)

    def next_event(self) -> Event:
        """Run the code as far as it can go, and return the next event for the engine.

        Raises:
            OutOfTime: The run's time limit was reached.
        """
        while not self._outbox:
            self._explore()
            if self._outbox:
                break
            awaited = self.task(self._awaited) if self._awaited else None
            if awaited and not awaited.is_settled:
                return BlockSuspended(self._task.id)
            self._handle(self._resume(awaited))
        return self._outbox.popleft()

    def close(self) -> None:
        """Stop the interpreter, and let its thread end."""
        self._coroutine.close()

    def preview(self) -> tuple[list[tuple[str, Call, bool]], bool]:
        """Continue the code without making its calls, until it needs one of their results.

        The `BlockRun` can only be closed afterwards.

        Returns:
            A list with the task id, the call and whether it is certain to be made, for each call
            that has no task yet; and whether that list is known to be complete.
        """
        calls: list[tuple[str, Call, bool]] = []
        is_certain, answer = True, Finished()
        while len(calls) < _MAX_PREVIEWED:
            request = self._coroutine.resume(answer)
            answer = Finished()
            if isinstance(request, Finished):
                return calls, is_certain and request.error is None
            if isinstance(request, _LoopEntered):
                continue
            entry = self._match(request)
            if (task := entry and self.task(entry.id)) and task.is_settled:
                answer = self._answer(task)
                continue
            if request.spec is CLOCK or (request.spec is SLEEP and self._step.code.has_while):
                break
            if request.spec is SLEEP:
                continue
            if not task:
                calls.append((self._issue(request, is_ahead=False).id, request, is_certain))
            is_certain &= not self._code.uses_result(request)
            answer = Finished(Unrepresentable(f"result of {request.spec.name}"))
        return calls, False

    def predict(self) -> Iterator[CallIssued | None]:
        """Continue the code without making its calls, and past what needs their results.

        The `BlockRun` can only be closed afterwards.

        Yields:
            For each call that has no task yet, its event if it is known and may need approval, or
            else `None`.

        Raises:
            BoundExceeded: The code makes calls without end, or until one of them fails.
        """
        self._code.statements = with_fallbacks(self._code.statements)
        answer = Finished()
        while not isinstance(request := self._coroutine.resume(answer), Finished):
            answer = Finished(PLACEHOLDER)
            if isinstance(request, _LoopEntered):
                continue
            if (entry := self._match(request)) and (task := self.task(entry.id)):
                answer = self._answer(task) if task.is_settled else answer
                if task.is_settled or not request.may_take_long:
                    continue
            if request.may_take_long:  # an approval beyond it would be given too early
                return
            if bound := self._bound_reached():
                raise BoundExceeded(bound)
            self._sequential_calls += 1
            if is_known(request.args) and may_need_approval(self._state, request.spec.name):
                self._issue(request, is_ahead=False)
                issued = self._outbox[-1]
                assert isinstance(issued, CallIssued)
                yield None if issued.error else issued
            elif request.spec.name not in TIMERS:
                self._calls_per_site[self._code.site_name(request)] += 1
                yield None

    def _interpret(self, variables: dict[str, Any]) -> dict[str, Any]:
        variables = {name: import_value(value) for name, value in variables.items()}
        variables[UNKNOWN] = PLACEHOLDER
        program = Program(self._code.statements, self._code.specs, self._lookahead.loops)
        if returned := program.run(variables, self._host):
            return {RETURNED: export_value(returned.value)}
        return {
            name: export_value(variables[name]) for name in self._step.outputs if name in variables
        }

    def _resume(self, awaited: Task | None) -> Call | _LoopEntered | Finished:
        self._awaited = None
        request = self._coroutine.resume(self._answer(awaited) if awaited else Finished())
        text = "".join(self._host.printed)
        self._host.printed.clear()
        if text[self._printed_to_skip :]:
            self._outbox.append(Printed(self._task.id, text[self._printed_to_skip :]))
        self._printed_to_skip = max(self._printed_to_skip - len(text), 0)
        return request

    def _answer(self, task: Task) -> Finished:
        """Return a finished call's result, or the exception to raise in the code."""
        if task.status is not StepStatus.FAILED:
            return Finished(task.result)
        if task.issued and task.issued.is_ahead:
            self._caught.append(task.id)
        kind = _EXCEPTION_CLASSES.get(task.cause, "Exception")
        raised = task.raised or {"classes": [kind], "message": task.error, "args": [task.error]}
        classes = [*raised["classes"], kind]
        error = tool_error(classes, raised["message"], tuple(raised["args"]))
        self._raised[id(error)] = error, task
        return Finished(error=error)

    def _handle(self, request: Call | _LoopEntered | Finished) -> None:
        if isinstance(request, _LoopEntered):
            self._lookahead.enter_loop(
                request.node, request.items, request.lookup, self._calls_made
            )
        elif isinstance(request, Finished):
            self._outbox.append(self._final_event(request))
        elif entry := self._match(request):
            self._awaited = entry.id
        elif self._journaled:
            self._fail(self._divergence(f"calls {request.spec.name}"), Cause.REFUSED)
        elif bound := self._bound_reached():
            self._fail(bound, Cause.REFUSED)
        else:
            self._awaited = self._use(self._issue(request, is_ahead=False), request).id

    # Matching calls with tasks

    def _match(self, call: Call) -> _Entry | None:
        """Return the entry of a call that has already been issued, ahead or before a restart."""
        self._load_reads_ahead()
        if waiting := self._pool.get(call.digest):
            entry = waiting.popleft()
            if not waiting:
                del self._pool[call.digest]
            return self._use(entry, call)
        issued = self._journaled[0].issued if self._journaled else None
        if issued and issued.digest == call.digest:
            self._journaled.popleft()
            return self._use(self._register(issued), call)
        return None

    def _load_reads_ahead(self) -> None:
        while self._journaled and (issued := self._journaled[0].issued) and issued.is_ahead:
            self._journaled.popleft()
            self._register(issued)

    def _use(self, entry: _Entry, call: Call) -> _Entry:
        """Record that the code has made this call, and drop the reads that it makes stale."""
        entry.closed_at = self._calls_made
        self._calls_made += 1
        if not entry.is_ahead:
            self._sequential_calls += 1
            self._caught = []
        is_pause = call.spec is SLEEP or call.spec.may_wait
        if is_pause or call.written_resources:
            written = None if is_pause else set(call.written_resources)
            self._lookahead.invalidate(written)
            for digest, waiting in list(self._pool.items()):
                if written is None or written.intersection(waiting[0].resources):
                    for stale in self._pool.pop(digest):
                        stale.closed_at = entry.closed_at
        return entry

    def _register(self, issued: CallIssued) -> _Entry:
        resources = self._state.tools[issued.tool].resources
        entry = _Entry(issued.step, issued.digest, resources, issued.is_ahead)
        self._calls_per_site[issued.step.rpartition("]")[2]] += 1
        self._issued[entry.digest].append(entry)
        if entry.is_ahead:
            self._pool.setdefault(entry.digest, deque()).append(entry)
        return entry

    def _issue(self, call: Call, *, is_ahead: bool) -> _Entry:
        site = self._code.site_name(call)
        args, error = self._prepare(call)
        issued = CallIssued(
            block=self._task.id,
            step=f"{self._task.id}[{self._calls_per_site[site]}]{site}",
            tool=call.spec.name,
            args=args,
            digest=call.digest,
            is_ahead=is_ahead,
            is_result_used=self._code.uses_result(call),
            error=error,
            caught=[] if is_ahead else self._caught,
            site=self._code.numbers.get(call.node) if call.node else None,
        )
        self._outbox.append(issued)
        return self._register(issued)

    def _bound_reached(self) -> str | None:
        if self._step.code.has_while and self._sequential_calls >= MAX_CALLS_WITH_WHILE:
            return (
                f"a `while` loop has made {MAX_CALLS_WITH_WHILE:,} calls, which is the limit. "
                "Check that its condition can end it."
            )
        if len(self._state.tasks) + len(self._outbox) >= self._max_tasks:
            return (
                f"the run has reached {self._max_tasks:,} steps. Give the tool a batch at a time."
            )
        return None

    # The lookahead

    def _explore(self) -> None:
        self._load_reads_ahead()
        if not self._journaled:
            settled = self._progress.settled[self._settled_seen :]
            self._settled_seen += len(settled)
            self._lookahead.explore(settled)

    def claim(self, call: Call, since: int, skip: int) -> tuple[str, int]:
        """Implement `CallLog.claim`."""
        equal = self._issued[call.digest]
        while (
            skip < len(equal) and (closed := equal[skip].closed_at) is not None and closed < since
        ):
            skip += 1
        if skip == len(equal):
            if bound := self._bound_reached():
                raise BoundExceeded(bound)
            self._issue(call, is_ahead=True)
        return equal[skip].id, skip + 1

    def task(self, task_id: str) -> Task | None:
        """Implement `CallLog.task`."""
        return self._state.tasks.get(task_id)

    # Ending

    def _fail(self, message: str, cause: Cause) -> None:
        self._outbox.append(StepFailed(self._task.id, 0, message, cause))

    def _divergence(self, what: str) -> str:
        return (
            f"its replay diverged: the code now {what} where it made `{self._journaled[0].id}`. "
            "Resume with the versions of Foreplan and Python, and the tools, that started the run."
        )

    def _final_event(self, finished: Finished) -> Event:
        step, error = self._task.id, finished.error
        if isinstance(error, OutOfTime):
            raise error
        self._load_reads_ahead()
        if self._journaled:
            return StepFailed(step, 0, self._divergence("ends"), Cause.REFUSED)
        if error is None:
            if CALLS in self._step.outputs:
                finished.value[CALLS] = [
                    {"tool": call.tool, "args": call.args, "result": call.result}
                    for call in self._progress.calls
                    if call.status is StepStatus.COMPLETED and call.tool not in TIMERS
                ]
            if PRINTED in self._step.outputs:
                unreported = (event.text for event in self._outbox if isinstance(event, Printed))
                finished.value[PRINTED] = self._progress.printed + "".join(unreported)
            return StepCompleted(step, 0, finished.value)
        if raised := self._raised.get(id(error)):
            call = raised[1]
            return StepFailed(step, 0, call.error or "", call.cause or Cause.ERROR, culprit=call.id)
        statement = self._step.code.statement_at(line_of(error))
        is_guard = statement.startswith(("raise", "assert"))
        cause = Cause.UNEXPECTED if is_guard else Cause.INVALID
        message = f"in `{statement[:120]}`: {describe_error(error)}"
        return StepFailed(
            step, 0, message, cause if isinstance(error, Exception) else Cause.REFUSED
        )


_EXCEPTION_CLASSES: dict[Cause | None, str] = {
    Cause.TIMEOUT: "TimeoutError",
    Cause.UNEXPECTED: "AssertionError",
    Cause.INVALID: "ValueError",
    Cause.EMPTY: "ValueError",
}
"""The class by which an `except` can catch a failure, besides those of the tool's exception."""
