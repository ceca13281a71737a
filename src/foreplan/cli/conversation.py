"""A conversation at the terminal, in which each message is a run of one thread."""

import asyncio
import io
import secrets
import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import replace
from itertools import takewhile
from types import FrameType
from typing import Any

from foreplan import Agent, Run, RunStatus
from foreplan._util.text import escape_controls
from foreplan.cli import formatting
from foreplan.cli.foreground import RunCoroutine, exit_code, run_with_prompts
from foreplan.cli.interactive import is_interactive
from foreplan.cli.live_view import LiveView
from foreplan.cli.option_groups import ConversationOptions, StoreOptions
from foreplan.cli.output import ExitCode, Output, eprint
from foreplan.errors import ForeplanError
from foreplan.runtime import Progress

_PROMPT = "> "
_QUIT, _WAITING = "/quit", "/waiting"
_RUNS_RECALLED = 3


class Conversation:
    """Reads messages, runs each, and prints its answer.

    Args:
        settings: The thread, if it is to be continued, and the context of each run.
        inputs: The inputs of each run.
        output: Where the answers go.
        store: Where the runs are stored, for the commands that are suggested.
    """

    def __init__(
        self,
        settings: ConversationOptions,
        inputs: dict[str, Any],
        output: Output,
        store: StoreOptions,
    ) -> None:
        self._is_new = settings.thread is None
        self._thread = f"chat-{secrets.token_hex(4)}" if self._is_new else str(settings.thread)
        self._request = replace(settings, thread=self._thread).run_kwargs(inputs)
        self._output, self._store, self._view = output, store, LiveView()
        self._is_terminated = False

    def watch(self, progress: Progress) -> None:
        """Receive a run's progress. This is the agent's `watch` callback."""
        self._view.watch(progress)

    def hold(self, agent: Agent) -> ExitCode:
        """Hold the conversation until its input ends."""
        if isinstance(sys.stdin, io.TextIOWrapper):
            sys.stdin.reconfigure(errors="replace")
        if is_interactive():
            with self._noting_termination(), suppress(EOFError):
                self._hold_at_terminal(agent)
            code = ExitCode.FAILED if self._is_terminated else ExitCode.SUCCESS
        else:
            code = self._answer_each_line(agent)
        eprint(f"To continue this conversation, add --thread {shlex.quote(self._thread)}")
        return code

    def _answer_each_line(self, agent: Agent) -> ExitCode:
        """Return the exit code of the first run that does not complete, if there is one."""
        code = ExitCode.SUCCESS
        lines = takewhile(lambda line: line != _QUIT, map(str.strip, sys.stdin))
        for message in filter(None, lines):
            run = self._follow(agent, agent.run(message, **self._request))
            code = code or exit_code(run)
        return code

    def _hold_at_terminal(self, agent: Agent) -> None:
        eprint(f"This is the thread {self._thread}. Type a message, or Ctrl-D to leave.")
        self._recall(agent)
        # An interrupted question still reads the terminal, and would take the next message.
        while not (self._is_terminated or self._view.was_prompt_interrupted):
            try:
                if (message := _read_message(self._output)) == _QUIT:
                    return
                if message == _WAITING:
                    self._ask_again(agent)
                elif message:
                    self._follow(agent, agent.run(message, **self._request))
            except KeyboardInterrupt:
                eprint("")
            except ForeplanError as error:
                eprint(f"error: {error}")

    def _recall(self, agent: Agent) -> None:
        """Show how the thread ended, and let the arrow keys find its messages."""
        runs = [] if self._is_new else agent.runs(thread=self._thread)[::-1]
        _enable_line_editing([run.goal for run in runs if run.goal])
        for run in (agent.load(summary.id) for summary in runs[-_RUNS_RECALLED:]):
            answer = run.status if run.output is None else formatting.format_value(run.output)
            eprint(f"{_PROMPT}{formatting.one_line(run.goal or '(no message)', 300)}")
            eprint(formatting.one_line(answer, 300))
        if count := sum(run.status is RunStatus.WAITING for run in runs):
            eprint(f"Waiting: {count} of its runs. Type {_WAITING} to see for what.")

    def _ask_again(self, agent: Agent) -> None:
        async def load(run_id: str) -> Run:
            return agent.load(run_id)

        if not (waiting := agent.runs(status=RunStatus.WAITING, thread=self._thread)):
            eprint("No run of this conversation is waiting.")
        for summary in reversed(waiting):
            eprint(f"{_PROMPT}{formatting.one_line(summary.goal or '(no message)', 300)}")
            self._follow(agent, load(summary.id), earlier=agent.load(summary.id))

    def _follow(self, agent: Agent, work: RunCoroutine, earlier: Run | None = None) -> Run:
        """Show a run's progress, ask its questions, and print how it stopped."""
        self._view = LiveView()
        if earlier:
            self._view.skip_history(earlier)
        try:
            asking = run_with_prompts(agent, work, self._view) if is_interactive() else work
            run = asyncio.run(self._view.display_during(asking))
        except KeyboardInterrupt:
            if left := self._view.run:
                lines = formatting.detached_run_lines(left.id, self._store)
                eprint("\n".join(lines if self._store.service else self._status_lines(left)))
            raise
        if run.status is not RunStatus.COMPLETED:
            eprint("\n".join(self._status_lines(run)))
        elif run.output is None:
            eprint("Done.")
        else:
            answer = escape_controls(formatting.format_value(run.output)).removesuffix("\n")
            print(answer, file=self._output.stream, flush=True)
        return run

    def _status_lines(self, run: Run) -> Iterator[str]:
        yield from formatting.status_lines(run)
        if is_interactive() and any(question.number for question in run.questions):
            yield f"Type {_WAITING} to be asked again."
        else:
            yield from formatting.next_action_lines(run, self._store)

    @contextmanager
    def _noting_termination(self) -> Iterator[None]:
        """Tell SIGTERM from Ctrl-C, which stops a message and leaves the chat open."""

        def terminate(number: int, frame: FrameType | None) -> None:
            self._is_terminated = True
            signal.raise_signal(signal.SIGINT)

        previous = signal.signal(signal.SIGTERM, terminate)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, previous)


def _enable_line_editing(history: list[str]) -> None:
    if sys.platform != "win32":  # whose console edits lines by itself
        with suppress(ImportError):  # Python can be built without it
            import readline

            for message in history:
                readline.add_history(formatting.one_line(message, len(message)))


def _read_message(output: Output) -> str:
    """Read a line, with editing if the answers go to the terminal too. Raises `EOFError`."""
    try:
        # `input` edits a line only on the real standard output.
        with redirect_stdout(output.stream if output.stream.isatty() else sys.stderr):
            return input(_PROMPT).strip()
    except EOFError:
        eprint("")
        raise
