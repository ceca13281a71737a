"""Derives the text of a run's plan and of its answer, as far as they are written, from its events.

Theory of operation
-------------------
The journal holds the raw pieces of each reply (see `runtime.streaming`), and does not say what they
are for. `StreamedText` replays the run, and after each event knows two strings:

- The plan is the planner's latest reply, unless that was sent back or has broken off.
- The answer is the reply of the `think` that the plan returns, or a turn's final message. Once the
  run has completed it is the output, whoever wrote that.

Usually an event only makes a string longer, and the stream carries the difference. In any other
case the stream retracts the string, and sends the new one. So a consumer needs no other rule for a
retry, a revision or a restart.

A `think` is a read, and so may run ahead of earlier steps. Its reply is held back until those have
finished, or it could report a write that awaits approval, or pass an early `return`.
"""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from foreplan.engine import RunState, RunStatus, StepStatus, events
from foreplan.engine.tasks import OUTPUT, Task
from foreplan.engine.transitions import apply
from foreplan.engine.undo import undo_output
from foreplan.plan.formats.replies import without_reasoning
from foreplan.plan.spec import THINK
from foreplan.plan.steps import ReturnStep
from foreplan.plan.values.display import as_text
from foreplan.plan.values.secrets import with_references

_UNFINISHED_TAG = re.compile(r"</?\w{0,12}\Z")
_KIND = re.compile(r'"kind"\s*:\s*"(\w+)"')
_MESSAGE = re.compile(r'"message"\s*:\s*"((?:[^"\\]|\\u[0-9a-fA-F]{4}|\\[^u])*)')
_HALF_CHARACTER = re.compile("[\ud800-\udbff]\\Z")
_THOUGHT = "Thought:"
"""The start of the reasoning that a turn's grammar asks of a small model."""
_DECISION_START = re.compile(r"""(?:`+\w*)?[\s\[]*(?:\{\s*(?:"|\Z)|\Z)""")
"""Where a JSON decision starts after prose, or may be about to."""


@dataclass
class _Reply:
    """The reply to one model call, as far as it is known."""

    raw: str = ""
    is_open: bool = True

    @property
    def text(self) -> str:
        text = without_reasoning(self.raw)
        return (_UNFINISHED_TAG.sub("", text) if self.is_open else text).strip()


class StreamedText:
    """Follows the events of one run, without those of its child runs."""

    def __init__(self) -> None:
        self._state = RunState()
        self._replies: dict[int, _Reply] = {}
        """By the number of their call."""
        self._thinks: dict[Task, _Reply] = {}
        self._plan = self._turn = _Reply(is_open=False)
        self._output: str | None = None
        self._sent = {"plan": "", "answer": ""}

    def observe(self, event: events.Event) -> None:
        """Take the run's next event."""
        apply(self._state, event)
        match event:
            case events.ModelAsked(is_streamed=True):
                self._open(event)
            case events.ReplyStreamed(number, text, is_whole) if number in self._replies:
                reply = self._replies[number]
                reply.raw, reply.is_open = text if is_whole else reply.raw + text, not is_whole
            case events.ModelCalled(number=int(number)) if number in self._replies:
                if (reply := self._replies[number]).is_open:
                    reply.raw, reply.is_open = event.reply, False
            case events.ModelFailed(number=number) | events.ReplyRejected(number=number):
                _discard(self._replies.get(number))
            case events.RunEnded(RunStatus.COMPLETED):
                self._output = _output_text(self._state)
            case events.RunEnded() | events.RunResumed():
                for reply in (reply for reply in self._replies.values() if reply.is_open):
                    _discard(reply)
        if self._turn is not self._plan and _kind(self._turn) in ("submit_plan", "amend_plan"):
            self._plan = self._turn

    def skip_plan(self) -> None:
        """Forget the plan so far, for a stream that begins in the middle of a run."""
        self._plan = self._turn = _Reply(is_open=False)

    def changes(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield the kind and the data of the stream events for what has changed since last time."""
        for part, text in ("plan", self._plan.text), ("answer", self.answer):
            sent, self._sent[part] = self._sent[part], text
            if not text.startswith(sent):
                yield f"{part}_retracted", {}
            if new := text.removeprefix(sent):
                yield f"{part}_text", {"text": new}

    @property
    def answer(self) -> str:
        """The answer so far."""
        state = self._state
        if self._output is not None:
            return self._output
        if state.status in (RunStatus.FAILED, RunStatus.CANCELLED):
            return ""
        if conclusion := state.conversation.conclusion:
            return conclusion.message
        if turns := state.settings.turns:
            return _final_message(self._turn, may_be_prose=not turns.plans)
        task = _answering_task(state) if self._thinks else None
        return self._thinks[task].text if task in self._thinks else ""

    def _open(self, asked: events.ModelAsked) -> None:
        reply = self._replies[asked.number] = _Reply()
        if asked.step is None and self._state.settings.turns:
            self._turn = reply
        elif asked.step is None:
            if not self._plan.is_open:  # of several that are sampled at once, follow the first
                self._plan = reply
        elif task := self._state.tasks.get(asked.step):
            self._thinks[task] = reply


def _discard(reply: _Reply | None) -> None:
    if reply:
        reply.raw, reply.is_open = "", False


def _output_text(state: RunState) -> str:
    if conclusion := state.conversation.conclusion:
        return conclusion.message
    output = undo_output(state) if state.undo else state.returned and state.returned.result
    return "" if output is None else as_text(with_references(output))


def _answering_task(state: RunState) -> Task | None:
    """Return the `think` whose result the plan is sure to return, if nothing else is left to do."""
    unfinished = []
    for name in (*(step.id for step in state.plan.steps), OUTPUT) if state.plan else ():
        step = (task := state.tasks[name]).node.step
        if isinstance(step, ReturnStep) and task.status is not StepStatus.SKIPPED:
            break
        unfinished += [task] * (not task.is_settled)
    else:
        return None
    source = state.tasks.get(step.value.tree.id) if isinstance(step.value.tree, ast.Name) else None
    if not source or source.tool != THINK.name or unfinished not in ([], [source]):
        return None
    has_failed = StepStatus.FAILED in (source.status, task.status)
    return source if step.when in (None, source.node.step.when) and not has_failed else None


def _kind(reply: _Reply) -> str | None:
    """Return the kind of a turn's decision, once it is written."""
    return found[1] if (found := _KIND.search(reply.text)) else None


def _final_message(reply: _Reply, *, may_be_prose: bool) -> str:
    """Return the start of the message, if a turn's reply is a final one so far."""
    text, kind = reply.text, _kind(reply)
    if kind == "final_message" and (written := _MESSAGE.search(text)):
        with suppress(ValueError):
            return _HALF_CHARACTER.sub("", json.loads(f'"{written[1]}"', strict=False))
    if kind or not may_be_prose or _THOUGHT.startswith(text[: len(_THOUGHT)]):
        return ""
    return _DECISION_START.split(text, maxsplit=1)[0].rstrip()
