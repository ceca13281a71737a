"""Overdue calls: writes and idempotent calls that still run after their time-out or cancellation.

Python cannot stop a thread, so such a call may yet take effect. Until it ends, it keeps its
resources: another attempt at it, and any call in the same run tree or its undo that shares a
resource with it, waits before its tool is entered.

This process keeps its own overdue calls in memory. For other processes, which may resume the run or
serve its next call, each has a marker file in a shared folder. A marker counts only while its file
lock is held, so the operating system frees the resources if the process dies.
"""

import asyncio
import json
import logging
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from foreplan.plan import Effect, ToolSpec
from foreplan.store.journal import subject_id

if TYPE_CHECKING:
    from filelock import BaseFileLock

WAIT_SECONDS = 10.0
"""How long after its interruption a call is waited for. Then the run stops as `waiting`."""
REASON_PREFIX = "the interrupted call"
"""The prefix of `Run.reason` while the run waits for an overdue call."""

_MIN_WAIT_SECONDS = 1.0
_POLL_SECONDS = 0.02

_FOLDER: ContextVar[Path | None] = ContextVar("overdue markers", default=None)

logger = logging.getLogger("foreplan")


@dataclass(frozen=True, eq=False)
class OverdueCall:
    """A call that may still be running. Its fields are the content of its marker file."""

    run_id: str
    step: str
    key: str
    resources: Sequence[str]
    since: float = field(default_factory=time.time)
    name: str = field(default_factory=partial(secrets.token_hex, 8))


# By name, each with a function that tells whether it has ended. Tools' threads remove entries, so
# iterate on a copy.
_calls: dict[str, tuple[OverdueCall, Callable[[], bool]]] = {}


def hold(
    run_id: str, step: str, key: str, spec: ToolSpec, work: Future[Any] | asyncio.Future[Any]
) -> None:
    """Keep the resources of an interrupted call until `work` is done. A read keeps none."""
    if spec.effect is Effect.READ:
        return
    call = OverdueCall(run_id, step, key, spec.resources)
    _calls[call.name] = call, work.done
    work.add_done_callback(lambda _: _calls.pop(call.name, None))
    if not (folder := _FOLDER.get()):
        return
    marker = folder / f"{subject_id(call.run_id)}.{call.name}.json"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (lock := _lock_of(marker)).acquire()
        work.add_done_callback(lambda _: _remove(marker, lock))
        marker.write_text(json.dumps(asdict(call)), encoding="utf-8")
    except OSError as error:
        logger.warning("Other processes cannot know that `%s` still runs: %s", call.step, error)


@contextmanager
def shared_in(folder: Path | None, run_id: str) -> Iterator[None]:
    """Load the markers of a run's overdue calls from `folder`, and write new ones there."""
    for marker in folder.glob(f"{subject_id(run_id)}.*.json") if folder and folder.is_dir() else ():
        with suppress(OSError, ValueError):  # it is being written or removed right now
            call = OverdueCall(**json.loads(marker.read_text(encoding="utf-8")))
            if not _has_ended(marker):
                _calls.setdefault(call.name, (call, partial(_has_ended, marker)))
    token = _FOLDER.set(folder)
    try:
        yield
    finally:
        _FOLDER.reset(token)


async def wait_until_free(run_id: str, key: str, spec: ToolSpec) -> str | None:
    """Wait until no overdue call blocks the call of `spec` that has this idempotency key.

    Returns:
        `None` once the call may start, or else the reason why the run must stop without making it.
    """
    if not _calls:
        return None
    earliest = time.time() + min(_MIN_WAIT_SECONDS, WAIT_SECONDS)
    while call := _blocker(run_id, key, spec.resources):
        if time.time() >= max(earliest, call.since + WAIT_SECONDS):
            return _reason(call)
        try:
            await asyncio.sleep(_POLL_SECONDS)
        except asyncio.CancelledError:  # without an answer, this unmade write would be `unknown`
            return _reason(call)
    return None


def _blocker(run_id: str, key: str, resources: Sequence[str]) -> OverdueCall | None:
    for call, has_ended in _calls.copy().values():
        conflicts = call.key == key or not set(call.resources).isdisjoint(resources)
        if conflicts and subject_id(call.run_id) == subject_id(run_id):
            if not has_ended():
                return call
            _calls.pop(call.name, None)
    return None


def _reason(call: OverdueCall) -> str:
    return (
        f"{REASON_PREFIX} of step `{call.step}` still runs, and keeps its resource. "
        "Resume the run once that call has ended, or its process has exited"
    )


def _lock_of(marker: Path) -> "BaseFileLock":
    from filelock import FileLock

    return FileLock(marker.with_suffix(".lock"), blocking=False, thread_local=False)


def _has_ended(marker: Path) -> bool:
    if not marker.exists():
        return True
    try:
        (lock := _lock_of(marker)).acquire()
    except OSError:  # includes filelock's Timeout
        return False
    _remove(marker, lock)
    return True


def _remove(marker: Path, lock: "BaseFileLock") -> None:
    with suppress(OSError):
        marker.unlink()
    lock.release()
    with suppress(OSError):
        Path(lock.lock_file).unlink()
