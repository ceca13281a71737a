"""Live progress on standard error: redrawn in place on a terminal, and logged elsewhere."""

import asyncio
import time
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from foreplan._util.text import escape_controls
from foreplan.agents.streamed_text import StreamedText
from foreplan.cli.formatting import revision_lines, step_duration, step_line, step_outcome
from foreplan.cli.output import eprint
from foreplan.engine import RunStatus, StepStatus
from foreplan.runtime import Progress, Run, StepRun
from foreplan.runtime.run import internals, shown_steps

Result = TypeVar("Result")

_FRAME_SECONDS = 0.1
_LONG_WAIT_SECONDS = 2.0
_ANSWER_LINES = 8
_ICONS = {
    StepStatus.PENDING: ("·", "dim"),
    StepStatus.READY: ("○", "cyan"),
    StepStatus.RUNNING: ("●", "cyan"),
    StepStatus.WAITING: ("○", "yellow"),
    StepStatus.COMPLETED: ("✓", "green"),
    StepStatus.FAILED: ("✗", "red"),
    StepStatus.SKIPPED: ("-", "dim"),
    StepStatus.UNKNOWN: ("?", "yellow"),
}
_NOT_STARTED = (StepStatus.PENDING, StepStatus.READY)


class LiveView:
    """A display of the plan and the answer as they are written, and of each step's status.

    Pass `watch` to the agent, and await the agent's work through `display_during`.

    Attributes:
        last_drawn: The snapshot in the latest frame, which is cheaper to read than `run`.
        was_prompt_interrupted: Whether Ctrl-C came during a prompt, which lives on in its thread.
    """

    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._live = Live(console=self._console, auto_refresh=False)
        self._spinner = Spinner("dots")
        self._progress = Progress()
        self._logged_plan = ""
        self._logged_statuses: dict[str, StepStatus] = {}
        self._logged_revisions = 0
        self._is_paused = self._has_logged_wait = False
        self._followed, self._texts, self._events_seen = "", StreamedText(), 0
        self.last_drawn: Run | None = None
        self.was_prompt_interrupted = False

    @property
    def run(self) -> Run | None:
        """A new snapshot of the run, or `None` before it has started."""
        return self._progress.snapshot() if self._progress.snapshot else None

    def watch(self, progress: Progress) -> None:
        """Receive a run's progress. This is the agent's `watch` callback."""
        self._progress = progress

    async def display_during(self, work: Awaitable[Result]) -> Result:
        """Await `work`, and keep the display up to date meanwhile."""
        drawing = asyncio.create_task(self._draw_repeatedly())
        try:
            return await work
        finally:
            drawing.cancel()
            self._draw(is_final=True)
            self._live.stop()

    def skip_history(self, run: Run) -> None:
        """Do not log what has already happened in a run that is about to be resumed."""
        self._logged_statuses = {step.id: step.status for step in shown_steps(run)}
        self._logged_revisions = len(run.revisions)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop drawing, so that a prompt can use the terminal."""
        self._draw(is_final=True)
        self._live.stop()
        self._live = Live(console=self._console, auto_refresh=False)
        self._is_paused, self._progress.plan_text = True, ""
        try:
            yield
        except asyncio.CancelledError:
            self.was_prompt_interrupted = True
            eprint("")  # Ctrl-C leaves the cursor on the prompt's line
            raise
        finally:
            self._is_paused = False

    async def _draw_repeatedly(self) -> None:
        while True:
            started = time.monotonic()
            self._draw(is_final=False)
            # A large run is drawn less often, so that drawing takes under a tenth of its time.
            await asyncio.sleep(_FRAME_SECONDS + 10 * (time.monotonic() - started))

    def _draw(self, *, is_final: bool) -> None:
        if self._is_paused:
            return
        self.last_drawn = run = self.run
        plan_text = self._progress.plan_text
        self._log_revisions(run)
        self._log_wait_for_thread(run)
        if not self._console.is_terminal or self._console.is_dumb_terminal:
            is_complete = is_final or (run and run.plan)
            self._log_progress(run, plan_text + "\n" if is_complete else plan_text)
        elif plan_text or (run and run.steps):  # until then, a download may show a progress bar
            if not self._live.is_started:
                self._live.start()
                self._console.show_cursor()  # a process that is killed could not restore it
            self._live.update(self._render(run, plan_text, is_final), refresh=True)

    def _log_wait_for_thread(self, run: Run | None) -> None:
        if self._has_logged_wait or not (run and internals(run).awaits_thread):
            return
        if time.time() > internals(run).records[-1].at + _LONG_WAIT_SECONDS:
            self._has_logged_wait = True
            eprint(f"Waiting for an earlier run of the thread {run.thread}.")

    def _log_revisions(self, run: Run | None) -> None:
        for revision in run.revisions[self._logged_revisions :] if run else ():
            self._logged_revisions += 1
            for line in revision_lines(self._logged_revisions, revision):
                eprint(line)

    def _log_progress(self, run: Run | None, plan_text: str) -> None:
        whole_lines = plan_text[: plan_text.rfind("\n") + 1]
        new_lines = whole_lines.removeprefix(self._logged_plan)
        self._logged_plan = whole_lines
        for line in filter(str.strip, new_lines.splitlines()):
            eprint(f"plan | {line}")
        for step in shown_steps(run) if run else ():
            has_changed = self._logged_statuses.get(step.id) is not step.status
            if has_changed and step.status not in _NOT_STARTED:
                self._logged_statuses[step.id] = step.status
                eprint(step_line(step))

    def _render(self, run: Run | None, plan_text: str, is_final: bool) -> RenderableType:
        height = max(self._console.height - 4, 4)
        lines = escape_controls(plan_text).strip().splitlines()
        lines = lines if is_final else lines[-(height // 2) :]
        parts: list[RenderableType] = []
        if lines:
            script = "\n".join(lines)
            parts += [Syntax(script, "python", theme="ansi_dark", word_wrap=True), Text()]
        if run and run.steps:
            max_rows = height if is_final else height - len(lines)
            parts.append(_step_table(shown_steps(run), max_rows))
        if not is_final and (run is None or run.status is RunStatus.RUNNING):
            if run and (answer := self._answer_so_far(run)):  # the whole goes to standard output
                wrapped = Text(escape_controls(answer)).wrap(self._console, self._console.width)
                parts += [Text(), *wrapped[-_ANSWER_LINES:]]
            self._spinner.text = Text("running" if run and run.plan else "planning", "dim")
            parts.append(self._spinner)
        return Group(*parts)

    def _answer_so_far(self, run: Run) -> str:
        if run.id != self._followed:
            self._followed, self._texts, self._events_seen = run.id, StreamedText(), 0
        records = internals(run).records
        for record in records[self._events_seen :]:
            self._texts.observe(record.event)
        self._events_seen = len(records)
        return self._texts.answer


def _step_table(steps: list[StepRun], max_rows: int) -> RenderableType:
    """Render the steps. If not all fit, prefer those that are in progress or need attention."""
    inactive = (*_NOT_STARTED, StepStatus.COMPLETED, StepStatus.SKIPPED)
    by_priority = sorted(steps, key=lambda step: step.status in inactive)
    visible = {step.id for step in by_priority[:max_rows]}
    table = Table.grid(padding=(0, 2), expand=True)
    for ratio in None, None, None, None, 1:
        table.add_column(no_wrap=True, overflow="ellipsis", ratio=ratio)
    for step in steps:
        if step.id in visible:
            icon, style = _ICONS[step.status]
            table.add_row(
                Text(f"{icon} {step.status}", style),
                Text(escape_controls(step.id), "bold"),
                Text(escape_controls(step.tool or "")),
                Text(step_duration(step), "dim"),
                Text(step_outcome(step), "red" if step.error else "dim"),
            )
    hidden = len(steps) - len(visible)
    return Group(table, Text(f"and {hidden:,} more steps", "dim")) if hidden else table
