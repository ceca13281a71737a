"""The JSON document that the page renders for one run.

Values are sent as text, because JavaScript would round a large number.
"""

import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, TypedDict

from foreplan.engine import QuestionKind, RunStatus, StepStatus
from foreplan.engine.tasks import Task
from foreplan.errors import InputError
from foreplan.plan import Effect
from foreplan.plan.formats.drawing import mark_writes, summarize_step
from foreplan.plan.graph import build_graph
from foreplan.plan.schemas.types import describe
from foreplan.plan.spec import TIMERS
from foreplan.plan.steps import BlockStep, LoopStep, tools_called
from foreplan.plan.values.display import json_text
from foreplan.qa.answers import answer_of, is_answerer_run
from foreplan.runtime import Question, Run, StepRun
from foreplan.runtime.questions import limit_to_raise
from foreplan.runtime.report import timed_log
from foreplan.runtime.run import internals, shown_steps
from foreplan.runtime.run_builder import build_run, listed_tasks
from foreplan.runtime.tool_calls import idempotency_key
from foreplan.runtime.transcript import ModelCall, Phase, Transcript
from foreplan.store import Journal, RunSummary, StoredRun
from foreplan.store.journal import child_id, run_depth, undo_id
from foreplan.viewer.approvals import approval_tables, other_decisions
from foreplan.viewer.critical_path import CriticalPath
from foreplan.viewer.run_list import display_status
from foreplan.viewer.timeline import Timeline

Json = dict[str, Any]

_MAX_INLINE_CHARS = 60
_LOOKS_LIKE_JSON = re.compile(
    r'\s*(-?[\d.]+([eE][+-]?\d+)?|true|false|null|".*"|\[.*]|{.*})\s*\Z', re.S
)
"""A string of this form is shown in quotes, or it would pass for a value of another type."""
_APPROVAL = QuestionKind.APPROVAL


def document_version(journal: Journal, run_id: str) -> str:
    """Return a string that changes whenever the run's document does, except as time passes."""
    decided = len(journal.decisions(run_id))
    flags = f"{bool(journal.owner(run_id)):d}{journal.has_run(undo_id(run_id)):d}"
    return f"{journal.position(run_id)}-{decided}-{flags}"


@dataclass(frozen=True)
class RunDocument:
    """A stored run, converted for the page.

    Attributes:
        max_chars: The length at which values are truncated, or `None` for no limit.
    """

    stored: StoredRun
    max_chars: int | None

    def to_dict(self) -> Json:
        """Return the whole document."""
        run, journal, timeline = self._run, self.stored.journal, self._timeline
        path = CriticalPath(self.stored.history, timeline, self._transcript.calls)
        first_plan = run.revisions[0].before if run.revisions else run.plan
        max_output_chars = self.max_chars and self.max_chars * 50
        return {
            "id": run.id,
            "title": run.goal or self.stored.start.agent or self._tool_names() or "No goal",
            "status": display_status(journal, run.id, run.status),
            "reason": run.reason,
            "is_over": run.is_over,
            "is_live": self._is_live,
            "can_undo": internals(run).can_undo,
            "undone_by": run.undone_by,
            "has_decisions": bool(self.stored.pending_decisions),
            "started_at": internals(run).records[0].at,
            "seconds": timeline.now,
            "usage": asdict(run.usage),
            "thread": run.thread,
            "context": self._named_values(run.context),
            "inputs": self._named_values(run.inputs),
            "output": None if run.output is None else _value_text(run.output, max_output_chars),
            "warnings": run.warnings,
            "plan": run.plan and mark_writes(run.plan, self.stored.state.tools),
            "revisions": [{"reason": r.reason, "diff": r.diff} for r in run.revisions],
            "reviews": run.reviews,
            "trials": [trial.to_dict() for trial in run.trials if trial.plan != first_plan],
            "steps": [self._step(task, step) for task, step in self._tasks.values()],
            "proposed": list(self._proposed()),
            "critical_path": path.steps(self.stored.state),
            "segments": [
                {"activity": s.activity, "step": s.step, "start": s.start, "end": s.end}
                for s in path.segments
            ],
            "pauses": list(map(vars, timeline.pauses)),
            "calls": list(map(self._model_call, self._transcript.calls)),
            "predates_prompts": self._transcript.predates_prompts,
            "phases": list(map(self._phase, self._transcript.phases)),
            "has_questions": bool(run.questions),
            "waits": list(map(vars, run.waits)),
            "kept_signals": list(dict.fromkeys(run.kept_signals)),
            "expires_at": min(filter(None, (q.due_at for q in run.questions)), default=None),
            "approvals": approval_tables(run, self.stored.state.tools),
            "questions": [self._question(q) for q in run.questions if q.kind is not _APPROVAL],
            "decisions": other_decisions(
                run, [*self.stored.history, *self.stored.pending_decisions]
            ),
            "trees": [tree._asdict() for tree in run.trees],
            "answer": self._answer() if is_answerer_run(run) else None,
            "log": [line[:300] for line in timed_log(run)],
        }

    def step(self, step_id: str) -> Json:
        """Return one entry of the document's `steps`. Raise `InputError` if there is none."""
        if step_id not in self._tasks:
            raise InputError(f"run {self.stored.id} has no step `{step_id}`.")
        task, step = self._tasks[step_id]
        return self._step(task, step)

    def exchange(self, index: int) -> Json:
        """Return the prompt and the whole reply of one of the document's `calls`.

        Raises:
            InputError: There is no such call.
        """
        if not 0 <= index < len(self._transcript.calls):
            raise InputError(f"run {self.stored.id} has no such model call.")
        call = self._transcript.calls[index]
        return {
            "prompt": call.asked.prompt if call.asked else [],
            "temperature": call.asked and call.asked.temperature,
            "why_no_prompt": call.why_no_prompt,
            "reasoning": call.answer and call.answer.reasoning,
            "reply": call.answer and call.answer.reply,
        }

    @cached_property
    def _transcript(self) -> Transcript:
        return Transcript.of(self.stored.history)

    @cached_property
    def _call_indices(self) -> dict[ModelCall, int]:
        return {call: index for index, call in enumerate(self._transcript.calls)}

    @cached_property
    def _tasks(self) -> dict[str, tuple[Task, StepRun]]:
        pairs = zip(listed_tasks(self.stored.state), shown_steps(self._run), strict=True)
        return {step.id: (task, step) for task, step in pairs}

    @cached_property
    def _run(self) -> Run:
        return build_run(self.stored)

    @cached_property
    def _is_live(self) -> bool:
        has_owner = self.stored.journal.owner(self.stored.id)
        return self._run.status is RunStatus.RUNNING and bool(has_owner)

    @cached_property
    def _timeline(self) -> Timeline:
        return Timeline.from_records(self.stored.records, is_live=self._is_live)

    @cached_property
    def _children(self) -> dict[str, RunSummary]:
        """The latest child run of each call, by the base id that the call derives."""
        descendants = self.stored.journal.descendants(self.stored.id)
        depth = run_depth(self.stored.id) + 1
        children = (child for child in descendants if run_depth(child.id) == depth)
        return {re.sub(r"-\d+$", "", child.id): child for child in children}

    def _tool_names(self) -> str:
        tools = (step.tool for step in self._run.steps.values() if step.tool not in TIMERS)
        return ", ".join(dict.fromkeys(filter(None, tools)))

    def _step(self, task: Task, step: StepRun) -> Json:
        numbers = range(task.attempt - step.attempts + 1, task.attempt + 1)
        attempts = filter(None, (self._timeline.attempts.get((task.id, n)) for n in numbers))
        spec, run_id = self.stored.state.tools.get(str(task.tool)), self.stored.id
        is_delegate = spec and spec.is_delegate
        child = is_delegate and self._children.get(child_id(run_id, idempotency_key(run_id, task)))
        has_result = step.status is StepStatus.COMPLETED
        return self._graph_node(task) | {
            "id": step.id,
            "status": step.status,
            "is_replaced": self.stored.state.tasks.get(task.id) is not task,
            "loop": task.iteration and task.iteration.loop.id,
            "args": self._named_values(step.args or {}),
            "result": _value_text(step.result, self.max_chars) if has_result else None,
            "error": step.error,
            "reused_from": step.reused_from,
            "attempts": list(map(vars, attempts)),
            "child": child.id if child else None,
        }

    def _proposed(self) -> Iterator[Json]:
        """Yield the nodes of a first plan that awaits review, and so has no tasks yet."""
        state = self.stored.state
        if state.proposal and not state.plan:
            graph = build_graph(state.proposal.steps, state.tools, ordered=state.proposal.ordered)
            for node in graph.nodes.values():
                task = Task(node, introduced_in=0)
                yield self._graph_node(task) | {"status": "pending", "attempts": []}

    def _graph_node(self, task: Task) -> Json:
        specs = (self.stored.state.tools.get(name) for name in tools_called(task.node.step))
        effects = {spec.effect for spec in specs if spec}
        step = task.node.step
        return {
            "id": task.id,
            "effect": next((e for e in (Effect.WRITE, Effect.IDEMPOTENT) if e in effects), None),
            "written": summarize_step(step),
            "code": step.code.source if isinstance(step, BlockStep) else None,
            "is_loop": isinstance(step, LoopStep | BlockStep),
            "waits_for": task.node.waits_for,
            "uses": task.node.uses,
        }

    def _model_call(self, call: ModelCall) -> Json:
        names = "input_tokens", "output_tokens", "dollars", "finish"
        return {
            **vars(self._timeline.span_of(call)),
            **{name: getattr(call.answer, name, None) for name in names},
            "index": self._call_indices[call],
            "step": call.step,
            "model": call.model,
            "is_retry": call.retry_of is not None,
            "problems": call.problems,
            "trial": call.trial and {"stop": call.trial.stop, "error": call.trial.error},
        }

    def _phase(self, phase: Phase) -> Json:
        return vars(phase) | {"calls": [self._call_indices[call] for call in phase.calls]}

    def _question(self, question: Question) -> Json:
        limit = limit_to_raise(question)
        return {
            "kind": question.kind,
            "step": question.step,
            "number": question.number,
            "text": question.text,
            "type": describe(question.schema),
            "is_of_undone_run": question.kind is QuestionKind.UNKNOWN and not question.tool,
            "plan": question.plan and question.plan.to_script(),
            "choices": list(range(2, len(question.alternatives) + 1)),
            "limit": limit and {"name": limit, "value": getattr(self._run.limits, limit)},
        }

    def _answer(self) -> Json:
        answer = answer_of(self._run)
        return {
            "text": answer.text,
            "verified": answer.verified,
            "agreed": answer.agreed,
            "source": answer.source and asdict(answer.source),
            "parts": list(map(asdict, answer.sub_questions)),
        }

    def _named_values(self, values: dict[str, Any]) -> list[Json]:
        return [
            {"name": name, **_value_text(value, self.max_chars)} for name, value in values.items()
        ]


class _ValueText(TypedDict):
    """A value as text, and the number of characters that were truncated from it."""

    text: str
    omitted: int


def _value_text(value: Any, max_chars: int | None) -> _ValueText:
    is_plain_text = isinstance(value, str) and not _LOOKS_LIKE_JSON.match(value)
    text = value if is_plain_text else json_text(value)
    if len(text) > _MAX_INLINE_CHARS and not isinstance(value, str):
        text = json_text(value, 2)
    return _ValueText(text=text[:max_chars], omitted=len(text) - len(text[:max_chars]))
