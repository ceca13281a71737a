"""What a run is told of the earlier runs of its thread.

Theory of operation
-------------------
A thread has no record of its own: it is the runs that name it, in the order in which they were
stored. A run's first command is `LoadThread`. The executor waits until no earlier run is queued or
being run, reads those runs, and answers with `ThreadLoaded`. That event holds all that the run will
ever know of them, so a resume builds the same prompts, even if they have changed or been pruned.

Each earlier run becomes a few lines of text, and its answer and results become inputs:

    User: What are my orders?
    Called: list_orders(status="open")
    Answer: answer_1 = [{"id": "A1", "total": 12.50}, {"id": "A2", "total": 80.00}]

The text may be shortened, but the inputs are whole, so a plan can use them exactly. A name ends in
its run's number, and so means the same in every later run.

The event also carries what the earlier runs mean for this one's writes: the untrusted tools behind
the text, and the writes that a model might copy from it. The engine holds both for a person.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple, Self

from foreplan.engine import QuestionKind, RunState, RunStatus, StepStatus, untrusted
from foreplan.engine.events import Event, RunStarted, ThreadLoaded, Warned
from foreplan.engine.holds import describe_risks
from foreplan.engine.keys import signature, signatures
from foreplan.engine.questions import format_call
from foreplan.engine.tasks import Task
from foreplan.engine.undo import is_undone
from foreplan.errors import InputError, StoreError
from foreplan.plan import Effect
from foreplan.plan.spec import EXPECT, THINK, TIMERS, script_name
from foreplan.plan.values.display import json_text
from foreplan.plan.values.preview import fair_share, preview, preview_budget
from foreplan.plan.values.secrets import MASK, REFERENCE, Secret, has_secrets
from foreplan.plan.values.serialization import canonical
from foreplan.plan.values.types import JsonDict, JsonList, map_leaves, walk_value
from foreplan.planners.common.write_access import seems_to_read
from foreplan.prompts import prompt
from foreplan.runtime.evaluation import Evaluator
from foreplan.runtime.questions import open_questions
from foreplan.runtime.run_builder import build_run
from foreplan.store import Journal, StoredRun

MAX_RUNS = 30
"""The most earlier runs that a run is told of."""

_MAX_BYTES = 32_000
_EVALUATION_SECONDS = 1.0
"""How long a regular expression in an earlier run's plan may hold a later run up."""
_MARKER_BYTES = 70  # what `preview` adds where it cuts
_MAX_REMARK_CHARACTERS = 200
_UNLISTED_TOOLS = (EXPECT.name, *TIMERS)
_MAY_ACT = (StepStatus.WAITING, StepStatus.RUNNING, StepStatus.UNKNOWN, StepStatus.COMPLETED)
_UNSTARTED = (StepStatus.PENDING, StepStatus.READY)
_ENDINGS = {
    RunStatus.WAITING: "Not finished yet, and waiting",
    RunStatus.FAILED: "Failed",
    RunStatus.CANCELLED: "Cancelled",
}


class Line(NamedTuple):
    """A line about an earlier run. If it has a `name`, a variable follows the text."""

    text: str
    name: str | None = None
    value: Any = None


@dataclass(frozen=True)
class EarlierRun:
    """What later runs may be told of a run.

    Attributes:
        id: The run's id.
        number: Its place in the thread, counted from 1.
        goal: Its goal.
        inputs: A line for each input, by the input's own name.
        calls: A line for each tool that it has called.
        outcome: Lines on what it has left open or undone, and on how it ended.
        untrusted: The untrusted tools on which any of this may depend.
        writes: The signatures of the writes that it has made, may have made, or has yet to make.
    """

    id: str
    number: int
    goal: str | None
    inputs: dict[str, Line]
    calls: list[Line]
    outcome: list[Line]
    untrusted: set[str]
    writes: set[str]

    @property
    def variables(self) -> dict[str, Any]:
        """Its inputs, results and answer, by the names that later plans use."""
        lines = *self.inputs.values(), *self.calls, *self.outcome
        return {line.name: line.value for line in lines if line.name}


@dataclass(frozen=True)
class Thread:
    """The runs of a thread.

    Attributes:
        length: How many it has had.
        runs: The last `MAX_RUNS` of them, newest first, without any that is deleted or damaged.
    """

    length: int = 0
    runs: Iterable[EarlierRun] = ()

    @property
    def variables(self) -> dict[str, Any]:
        """The variables of all its runs."""
        return {name: value for run in self.runs for name, value in run.variables.items()}

    def in_memory(self) -> Self:
        """Return it with all its runs read, so that it no longer needs the journal."""
        return replace(self, runs=list(self.runs))


# Reading earlier runs


def read_thread(journal: Journal, run_ids: Sequence[str]) -> Thread:
    """Read the runs with these ids, which come oldest first. Each is loaded when it is needed."""
    recent = run_ids[::-1][:MAX_RUNS]

    @cache
    def load(run_id: str) -> StoredRun | None:
        try:
            return StoredRun.load_current(journal, run_id)
        except (InputError, StoreError):
            return None

    def number_of(index: int) -> int:
        """A run that never had its turn has no number, so count on from one that has."""
        for distance, run_id in enumerate(recent[index:]):
            if (stored := load(run_id)) and stored.state.thread:
                return stored.state.thread.number + distance
        return len(run_ids) - index

    def runs() -> Iterator[EarlierRun]:
        for index, stored in enumerate(map(load, recent)):
            with suppress(StoreError):  # one of its child runs is damaged
                yield from [_earlier_run(stored, number_of(index))] if stored else ()

    return Thread(number_of(0), runs())


def _earlier_run(stored: StoredRun, number: int) -> EarlierRun:
    state, run, uses = stored.state, build_run(stored), Counter[str]()

    def line(text: str, stem: str, value: Any) -> Line:
        uses[stem] += 1
        ordinal = f"{uses[stem]}" * (uses[stem] > 1)
        return Line(text, f"{stem}{ordinal}_{number}", _without_secrets(value))

    outcome = list(map(Line, _open_ends(state)))
    if run.status is not RunStatus.COMPLETED:
        ending = _ENDINGS.get(run.status) if run.is_over or run.status is RunStatus.WAITING else ""
        outcome.append(Line(f"{ending}: {run.reason}" if ending else "Not finished."))
    elif run.output is None:
        outcome.append(Line("Done."))
    else:
        outcome.append(line("Answer:", "answer", run.output))
        outcome += [line("With:", "response", run.response)] if run.response else []
    if run.undone_by:
        outcome.append(Line(_describe_undo(StoredRun.load(stored.journal, run.undone_by).state)))
    calls = []
    for tool, tasks in _completed_calls(state).items():
        results = [task.result for task in tasks]
        result = results if len(tasks) > 1 else results[0]
        is_new = any(one is not None for one in results) and not _is_same(result, run.output)
        if tool == THINK.name:  # its prompt repeats the data that it was given
            calls += [line("Worked out:", _stem(tasks), result)] if is_new else []
        else:
            text = f"Called: {', '.join(map(_format_call, tasks))}"
            calls.append(
                line(f"{text}, which gave", _stem(tasks), result) if is_new else Line(text)
            )
    inputs = {
        name: line("Input:", script_name(name), value)
        for name, value in stored.start.inputs.items()
        if not isinstance(value, Secret) and not _is_same(value, run.goal)
    }
    children = (StoredRun.load(stored.journal, c.id) for c in stored.journal.descendants(run.id))
    states = [state, *(child.state for child in children)]
    return EarlierRun(
        run.id,
        number,
        run.goal,
        inputs,
        calls,
        outcome,
        untrusted.entered(state) | untrusted.steering(state),
        _write_signatures(states),
    )


def _is_remark(value: Any) -> bool:
    """Return whether a value is a short sentence.

    A prompt does not name its variable, which a small model would paste into its next reply.
    """
    is_text = isinstance(value, str) and not has_secrets(value)
    return is_text and len(value) <= _MAX_REMARK_CHARACTERS and len(value.split()) > 3


def _describe_undo(undo: RunState) -> str:
    """Say how many of each tool's writes an undo has compensated for so far."""
    writes = undo.undo.writes[::-1] if undo.undo else ()
    made, undone = (
        Counter(w.tool for w in writes),
        Counter(w.tool for w in writes if is_undone(undo, w)),
    )
    counts = (f"{undone[tool]} of {count} {tool} calls" for tool, count in made.items())
    return f"Undone afterwards: {', '.join(counts) or 'nothing'}"


def _completed_calls(state: RunState) -> dict[str, list[Task]]:
    """Return a run's completed calls by tool. Of a replaced plan, only the writes matter."""
    current = sorted(state.tasks.values(), key=lambda task: task.position)
    reused = {task.reuse.source for task in current}
    replaced = (task for task in state.superseded if task.node.commits and task.id not in reused)
    by_tool = defaultdict(list)
    for task in *(task for task in replaced if not task.reuse.source), *current:
        if task.tool and task.tool not in _UNLISTED_TOOLS and task.status is StepStatus.COMPLETED:
            by_tool[task.tool].append(task)
    return by_tool


def _format_call(task: Task) -> str:
    return format_call(task.tool, task.approval.shown or task.args)


def _stem(tasks: list[Task]) -> str:
    """Name a result after its variable. A model would call one that is named after its tool."""
    if len(tasks) > 1:
        return "results"
    name, tool = tasks[0].id, str(tasks[0].tool).rpartition(".")[2]
    is_own = name.isidentifier() and not name.startswith(("_", script_name(tool)))
    return script_name(name) if is_own else "result"


def _open_ends(state: RunState) -> Iterator[str]:
    """Describe the calls that a person has refused or has yet to decide, or that may have acted."""
    if risks := describe_risks(state):
        yield " ".join(risks)
    skipped = (one for one in state.decided.values() if one.verdict == "skipped")
    if calls := [format_call(one.tool, one.args) for one in skipped]:
        yield f"Skipped by a person: {', '.join(calls)}"
    questions = open_questions(state)
    waiting = (one for one in questions if one.kind is QuestionKind.APPROVAL)
    if calls := [format_call(one.tool, one.args) for one in waiting]:
        yield f"Waits for approval: {', '.join(calls)}"
    if texts := [one.text for one in questions if one.kind is QuestionKind.INPUT]:
        yield f"Asked: {' '.join(texts)}"


def _write_signatures(states: list[RunState]) -> set[str]:
    """Return the signatures of the writes that are made or still due, and unsafe to repeat."""
    found, evaluator = set(), Evaluator({}, 0, seconds_left=lambda: _EVALUATION_SECONDS)
    for state in states:
        for task in *state.superseded, *state.tasks.values():
            spec = state.tools.get(task.tool or "")
            is_write = spec and spec.effect is Effect.WRITE and not spec.is_delegate
            if not (spec and is_write) or seems_to_read(spec):
                continue
            if task.status in _MAY_ACT or task in state.holds.risks:
                found |= signatures(state, task)
            elif task.status in _UNSTARTED and not state.is_over:
                args = task.args or evaluator.known_arguments(state, task)
                found |= set() if args is None else {signature(state, task, args)}
    return found


def _is_same(one: Any, other: Any) -> bool:
    return type(one) is type(other) and canonical(one) == canonical(other)


def _without_secrets(value: Any) -> Any:
    """Make each part that holds a secret of its run into one that no other run can read or send."""
    if not has_secrets(value):
        return value
    parsed = (part for part in walk_value(value) if isinstance(part, JsonList | JsonDict))
    original_texts = {id(part.text) for part in parsed}

    def seal(leaf: Any, path: tuple[Any, ...]) -> Any:
        if not has_secrets(leaf):
            return leaf
        if id(leaf) in original_texts:
            return None
        return Secret(leaf.reference if isinstance(leaf, Secret) else str(leaf), is_string=True)

    return map_leaves(value, seal)


# Describing them to a new run


def describe_thread(
    thread: Thread, start: RunStarted, taken: Collection[str], context_tokens: int
) -> list[Event]:
    """Return `ThreadLoaded` for a run, and a warning if the thread had to be shortened.

    Args:
        thread: The earlier runs.
        start: The run's first event.
        taken: The names of its tools and steps, which no variable may have.
        context_tokens: The context size of its model.
    """
    room = min(preview_budget(context_tokens) // 2, _MAX_BYTES)
    writer = _Writer(start, taken)
    shown: list[tuple[EarlierRun, _Text]] = []
    for run in thread.runs:
        # Leave room for older runs. The newest is shown in any case.
        text = writer.write(run, room if run.number == 1 else room * 3 // 4, room)
        if shown and text.size > room:
            break
        room -= text.size
        shown.insert(0, (run, text))
    parts = [text.text for _, text in shown]
    problems = []
    if (omitted := thread.length - len(shown)) > 0:
        parts.insert(0, f"[... {omitted:,} of {thread.length:,} earlier messages omitted ...]")
        problems.append(f"without {omitted:,} of its {thread.length:,} earlier runs")
    if any(text.is_cut for _, text in shown):
        problems.append("with long parts shortened")
    inputs = {name: value for _, text in shown for name, value in text.variables.items()}
    hint = " Use a variable only if the goal needs it." * bool(inputs)
    conversation = prompt("conversation", variables=hint, runs="\n".join(parts)) if parts else ""
    writes = set[str]().union(*(run.writes for run, _ in shown))
    tools = set[str]().union(*(run.untrusted for run, _ in shown))
    loaded = ThreadLoaded(thread.length + 1, conversation, inputs, sorted(tools), sorted(writes))
    is_read = problems and (start.needs_plan or start.turns)
    warning = Warned(f"The model saw the thread {', and '.join(problems)}.")
    return [loaded, warning] if is_read else [loaded]


class _Text(NamedTuple):
    """An earlier run as a prompt has it."""

    text: str
    variables: dict[str, Any]
    is_cut: bool

    @property
    def size(self) -> int:
        return len(self.text.encode())


class _Writer:
    """Writes earlier runs as text for one new run, from the newest to the oldest."""

    def __init__(self, start: RunStarted, taken: Collection[str]) -> None:
        self._own: Mapping[str, Any] = {script_name(k): v for k, v in start.inputs.items()}
        self._taken = taken
        # The calls of a tool loop take only literals.
        self._has_variables = not start.turns or start.turns.plans
        self._inputs_seen = {(name, canonical(value)) for name, value in start.inputs.items()}

    def write(self, run: EarlierRun, wanted: int, most: int) -> _Text:
        """Aim at `wanted` bytes. If the text would pass `most`, leave out the calls and inputs."""
        inputs = {(name, canonical(line.value)): line for name, line in run.inputs.items()}
        details = [
            *(line for key, line in inputs.items() if key not in self._inputs_seen),
            *run.calls,
        ]
        self._inputs_seen |= inputs.keys()
        asked = Line(f"User: {run.goal or '(no message)'}")
        text = self._fit([asked, *details, *run.outcome], wanted)
        if text.size <= most or not details:
            return text
        brief = [asked, Line("[... calls omitted ...]"), *run.outcome]
        return self._fit(brief, wanted)._replace(is_cut=True)

    def _fit(self, lines: list[Line], budget: int) -> _Text:
        # No part has a line break, so that none can pass for another line.
        texts = [" ".join(REFERENCE.sub(MASK, line.text).split()) for line in lines]
        values = [json_text(line.value) if line.name else "" for line in lines]
        parts = *texts, *values
        sizes = [len(part.encode(errors="replace")) for part in parts]
        budget -= sum(len(line.name or "") + len(" =  ") for line in lines)
        share = fair_share([*parts], budget)
        share = fair_share([*parts], budget - _MARKER_BYTES * sum(size > share for size in sizes))
        written, variables = [], {}
        for line, text, value in zip(lines, texts, values, strict=True):
            words = [preview(text, share)]
            if line.name and self._has_variables:
                variables[name := self._free_name(line.name, line.value)] = line.value
                if not _is_remark(line.value) or preview(value, share) != value:
                    words.append(f"{name} =")
            written.append(" ".join([*words, preview(value, share)]).rstrip())
        return _Text("\n".join(written), variables, is_cut=max(sizes) > share)

    def _free_name(self, name: str, value: Any) -> str:
        while name in self._taken or not _is_same(self._own.get(name, value), value):
            name += "_"
        return name
