"""The subprocess that applies one action from `foreplan ui`, and then continues the run.

Each action gets a process of its own, which can change to the run's folder, import its tools, and
outlive the viewer. The viewer writes one line of JSON to its standard input, and reads one back.
"""

import asyncio
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter

from foreplan import Agent
from foreplan._util.concurrency import run_in_thread
from foreplan.cli.agent_factory import RestoredAgent, restore_agent
from foreplan.cli.option_groups import ModelOptions, StoreOptions, ToolOptions
from foreplan.cli.output import command_output
from foreplan.cli.secret_inputs import read_missing_secrets
from foreplan.errors import ForeplanError, InputError, MissingSecretError
from foreplan.viewer.actions import Action, BackgroundResumer, record_action


@dataclass(frozen=True)
class _Request:
    """What the viewer sends to the subprocess."""

    store: str
    run_id: str
    action: Action


@dataclass(frozen=True)
class _Reply:
    """What the subprocess sends back, as soon as the run has resumed or is known not to."""

    notice: str | None = None
    error: str | None = None


async def apply_in_subprocess(agent: Agent, run_id: str, action: Action) -> str | None:
    """Apply an action to a run in `agent`'s store. This is the viewer's `ActionHandler`."""
    if action.verb == "cancel":  # it needs no tools
        await agent.cancel(run_id)
        return None
    request = _Request(str(agent.runner.store), run_id, action)
    reply = await run_in_thread(partial(_spawn, request), "decision")
    if reply.error is not None:
        raise InputError(reply.error)
    return reply.notice


def _spawn(request: _Request) -> _Reply:
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # a tool's `print` would fail once the viewer's terminal closes
        text=True,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),  # Windows: a console of its own
    )
    assert process.stdin and process.stdout
    with process.stdin, process.stdout:
        print(json.dumps(asdict(request)), file=process.stdin, flush=True)
        line = process.stdout.readline()
    threading.Thread(target=process.wait, name="reaper", daemon=True).start()
    if not line:
        return _Reply(error="the run's process exited early. `foreplan resume` will show why.")
    return _Reply(**json.loads(line))


def _main() -> None:
    reply_pipe = os.dup(1)
    os.dup2(2, 1)  # what a tool prints must not be read as the reply, or hit a closed pipe

    def send(reply: _Reply) -> None:
        with suppress(OSError):  # the viewer has exited, and the run continues without it
            os.write(reply_pipe, json.dumps(asdict(reply)).encode() + b"\n")

    line = sys.stdin.readline()
    with command_output(as_json=False):
        try:
            request = TypeAdapter(_Request).validate_python(json.loads(line))
            store = StoreOptions(Path(request.store))
            restored = restore_agent(request.run_id, store, ToolOptions(), ModelOptions())
            asyncio.run(_apply(restored, request.action, store, send))
        except Exception as error:
            send(_Reply(error=str(error) if isinstance(error, ForeplanError) else repr(error)))


async def _apply(
    restored: RestoredAgent, action: Action, store: StoreOptions, send: Callable[[_Reply], None]
) -> None:
    if not restored.has_tools and action.verb == "undo":
        raise InputError("a Python program started this run, and only that program can undo it.")
    if not restored.has_tools:
        await record_action(restored.agent, restored.run_id, action)
        send(_Reply("A Python program started this run, and only that program can resume it."))
        return
    resumer = BackgroundResumer(restored.agent)
    try:
        notice = await resumer.apply(restored.run_id, action)
    except MissingSecretError as error:  # there is no terminal, so only the environment is read
        notice = await resumer.resume(restored.run_id, action, read_missing_secrets(error, store))
    send(_Reply(notice))
    await resumer.wait()


if __name__ == "__main__":
    _main()
