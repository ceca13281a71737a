"""Plain-text rendering of runs, of their steps, and of the commands that continue them."""

import shlex
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from foreplan._util.text import escape_controls
from foreplan.cli.batch_table import batch_lines, source_lines
from foreplan.cli.option_groups import StoreOptions
from foreplan.documents import Passage
from foreplan.engine import QuestionKind, RunStatus, StepStatus
from foreplan.engine.holds import WEAK_AUTHOR_REASON
from foreplan.engine.questions import format_call, format_time
from foreplan.plan.formats.outline import Subtask, outline_of, step_id, write_outline
from foreplan.plan.values.display import as_text, json_text
from foreplan.planners.findings import ReviewFinding
from foreplan.qa.answers import answer_of, is_answerer_run
from foreplan.runtime import Batch, Decided, Question, Revision, Run, StepRun
from foreplan.runtime.dry_run import DryRun
from foreplan.runtime.questions import limit_to_raise
from foreplan.runtime.report import planning_lines, timed_log, totals
from foreplan.runtime.run import internals, shown_steps
from foreplan.store import RunSummary

_MAX_QUESTIONS = 20
_VERIFICATION_LABELS = {True: "verified", False: "not verified", None: "not checked"}
_AGREEMENT_NOTES = {True: "; a direct answer agrees", False: "; a direct answer differs", None: ""}
_DECISION_COMMANDS = {
    QuestionKind.APPROVAL: [
        ("approve", ""),
        ("approve", "--set NAME=VALUE"),
        ("skip", ""),
        ("reject", ""),
    ],
    QuestionKind.REVIEW: [("approve", ""), ("approve", "--plan FILE"), ("reject", "")],
    QuestionKind.INPUT: [("answer", "VALUE")],
    QuestionKind.ESCALATION: [("answer", "GUIDANCE"), ("reject", "")],
    QuestionKind.UNKNOWN: [
        ("settle", "happened --result VALUE"),
        ("settle", "again"),
        ("settle", "skip"),
    ],
}


# Runs


def report_lines(run: Run, children: Sequence[RunSummary] = ()) -> Iterator[str]:
    """Yield the full report that `foreplan show` prints."""
    yield from status_lines(run)
    sections = {
        "Goal": [run.goal] if run.goal else [],
        "Thread": [run.thread] if run.thread else [],
        "Context": _value_lines(run.context),
        "Inputs": _value_lines(run.inputs),
        "Plan": run.plan.to_script().splitlines() if run.plan else [],
        "Subtasks": subtask_lines(run),
        "Planning": list(planning_lines(run)),
        "Trials": list(_trial_lines(run)),
        "Reviews": list(_review_lines(run)),
        "Searches": [line for tree in run.trees for line in str(tree).splitlines()],
        "Revisions": [
            line
            for number, revision in enumerate(run.revisions, start=1)
            for line in revision_lines(number, revision)
        ],
        "Steps": [step_line(step) for step in shown_steps(run)],
        "Decisions": list(map(_decision_line, run.decisions)),
        "Child runs": list(run_list_lines(children)),
        "Log": [line.partition("\n")[0][:200] for line in timed_log(run)],
        "Evidence": list(evidence_lines(run)),
        "Output": [] if run.output is None else format_value(run.output).splitlines(),
    }
    for title, lines in sections.items():
        if lines:
            yield from ("", title, *(f"  {line}" for line in lines))


def _value_lines(values: dict[str, Any]) -> list[str]:
    return [f"{name} = {one_line(as_text(value))}" for name, value in values.items()]


def run_to_json(run: Run) -> dict[str, Any]:
    """Return the `--json` result for a run. That of an `ask` includes the evidence."""
    return answer_of(run).to_dict() if is_answerer_run(run) else run.to_dict()


def run_list_lines(runs: Sequence[RunSummary], crashed: Container[str] = ()) -> Iterator[str]:
    """Yield a line for each run. `crashed` has the ids of those whose process has died."""
    for run in runs:
        started = format_time(run.started_at)
        title = "(its process has died) " * (run.id in crashed) + (run.goal or "(no goal)")
        due = f"due {format_time(run.due_at)}" if run.due_at else None
        why = "; ".join(filter(None, [run.reason and one_line(run.reason, 70), due]))
        yield f"{run.id}  {started}  {run.status:<9}  {one_line(title, 70)}" + f"  ({why})" * bool(
            why
        )


def status_lines(run: Run) -> Iterator[str]:
    """Yield a run's status and totals, and the reason why it stopped."""
    yield f"Run {run.id} {run.status}: {totals(run)}"
    if run.reason:
        yield f"{'error' if failed_in_planning(run) else 'reason'}: {run.reason}"
    if kept := dict.fromkeys(run.kept_signals):
        yield one_line(f"No wait has taken these signals: {', '.join(kept)}", 300)
    if run.undone_by:
        yield f"It has an undo, which is run {run.undone_by}."


def failed_in_planning(run: Run) -> bool:
    """Return whether the run failed before it had an accepted plan."""
    return run.status is RunStatus.FAILED and run.plan is None


def revision_lines(number: int, revision: Revision) -> Iterator[str]:
    """Yield the reason for a revision, and its diff."""
    yield f"Revision {number}, because {one_line(revision.reason, 300)}"
    yield from (f"  {line}" for line in revision.diff.splitlines() or ["(the plan is unchanged)"])


def subtask_lines(run: Run) -> list[str]:
    """Return the tree of a plan's subgoals, with the outcome of each."""

    def outcome(subtask: Subtask) -> str:
        step = None if subtask.parts else run.steps.get(step_id(subtask.label))
        return f"  {step.status}: {step_outcome(step)}".removesuffix(": ") if step else ""

    return write_outline(outline_of(run.plan.steps), outcome).splitlines() if run.plan else []


def evidence_lines(run: Run) -> Iterator[str]:
    """Yield the sub-questions and passages behind the answer of a completed `ask`."""
    if not is_answerer_run(run) or run.status is not RunStatus.COMPLETED:
        return
    answer = answer_of(run)
    for part in answer.sub_questions:
        label = _VERIFICATION_LABELS[part.verified]
        yield f"{part.number}. {one_line(part.question, 300)}"
        yield f"   {one_line(part.answer or 'cannot tell', 300)} ({label})"
        yield from _citation_lines(part.source)
    if answer.text:
        label = _VERIFICATION_LABELS[answer.verified]
        yield f"The answer is {label}{_AGREEMENT_NOTES[answer.agreed]}."
    if all(part.source != answer.source for part in answer.sub_questions):
        yield from _citation_lines(answer.source)


def dry_run_lines(dry_run: DryRun) -> Iterator[str]:
    """Yield the calls of a dry run, with `!` before each write, and then its findings."""
    for call in dry_run.calls:
        mark = "!" if call.is_change else " "
        yield f"{mark} {call.prospect:<10}  {call.step} = {one_line(call.written, 300)}"
    yield from (one_line(str(finding), 300) for finding in dry_run.findings)


def _citation_lines(source: Passage | None) -> Iterator[str]:
    if source:
        location = " > ".join(filter(None, [source.path, source.heading]))
        yield f"   {location}: {one_line(source.text, 700)}"


def _decision_line(decided: Decided) -> str:
    call = decided.tool and one_line(format_call(decided.tool, decided.args), 200)
    edited = f"changed {', '.join(decided.edited)}" * bool(decided.edited)
    details = "; ".join(filter(None, [call, edited, one_line(decided.reason or "", 200)]))
    return f"{decided}: {details}" if details else str(decided)


def _trial_lines(run: Run) -> Iterator[str]:
    """Yield the plans that were tried and not chosen."""
    chosen = run.revisions[0].before if run.revisions else run.plan
    for number, trial in enumerate(run.trials, start=1):
        if trial.plan != chosen:
            yield one_line(f"Trial {number}: {trial.error or trial.stop}", 300)
            yield from (f"  {line}" for line in trial.plan.to_script().splitlines())


def _review_lines(run: Run) -> Iterator[str]:
    for number, review in enumerate(run.reviews, start=1):
        score = f", scored {review['score']}" if review["score"] else ""
        yield f"Version {number}{score}{', chosen' * review['is_chosen']}"
        findings = [one_line(str(ReviewFinding(**fields)), 300) for fields in review["findings"]]
        yield from (f"  {line}" for line in findings or ["no findings"])


# Steps


def step_line(step: StepRun) -> str:
    """Return a step's status, id, tool, duration and outcome on one line."""
    reuse = step.reused_from and f"(reused from {step.reused_from})"
    details = filter(None, [step.tool, step_duration(step), reuse, step_outcome(step)])
    return f"{step.status:<9}  " + "  ".join([step.id, *details])


def step_outcome(step: StepRun) -> str:
    """Return a step's result or error, shortened to one line."""
    if step.status is StepStatus.COMPLETED:
        return one_line(as_text(step.result))
    return one_line(step.error or "", 200)


def step_duration(step: StepRun) -> str:
    """Return how long a step took, or an empty string if that is not known."""
    return "" if step.seconds is None else f"{step.seconds:.2f} s"


# Suggested commands


def next_action_lines(run: Run, store: StoreOptions) -> Iterator[str]:
    """Yield a run's open questions, and ready-to-paste commands that continue it."""
    command = partial(_suggestion, run.id, store)
    questions = run.questions
    if (batch := run.batch) and len(batch.rows) > 1:
        yield from ("", *batch_lines(batch), "")
        yield from _expiry_lines(batch.rows)
        yield from batch_commands(run.id, batch, store)
        questions = [other for other in questions if other.kind is not QuestionKind.APPROVAL]
    for question in questions[:_MAX_QUESTIONS]:
        yield from ("", question.text, *source_lines(question), *_expiry_lines([question]))
        yield from (command(*words) for words in _decision_commands(question))
        if question.kind is QuestionKind.ESCALATION and internals(run).can_undo:
            yield command("undo")
    if hidden := questions[_MAX_QUESTIONS:]:
        yield f"\n{len(hidden):,} more questions are waiting. Use --json to list them all."
    if hint := weak_model_hint(run.questions):
        yield from ("", hint)
    for wait in run.waits[:_MAX_QUESTIONS]:
        yield from ("", f"{wait}.")
        if wait.signal is not None:
            yield command("signal", shlex.quote(wait.signal), "VALUE" * bool(wait.schema))
    if run.waits and run.due_at:
        yield from ("A worker resumes the run when it is due. Without one:", command("resume"))
    is_waiting_for_answer = run.status is RunStatus.WAITING and (run.questions or run.waits)
    if run.status is RunStatus.FAILED and run.is_over and not run.undone_by:
        yield from internals(run).retry_warnings
        yield "To retry the failed steps and keep the completed ones:"
        yield command("resume", "--retry")
    elif run.status is RunStatus.QUEUED:
        yield from ("A worker will take it. To run it without one:", command("wait"))
    elif not run.is_over and run.reason and not is_waiting_for_answer:
        yield from ("To continue:", command("resume"))
    if run.is_over and run.status is not RunStatus.COMPLETED and internals(run).can_undo:
        yield from ("To undo its writes:", command("undo"))


def _expiry_lines(questions: Iterable[Question]) -> list[str]:
    if not (times := [question.due_at for question in questions if question.due_at]):
        return []
    return [f"Without a decision by {format_time(min(times))}, it counts as rejected."]


def batch_commands(run_id: str, batch: Batch, store: StoreOptions) -> Iterator[str]:
    """Yield the commands that decide on a whole batch, or on some of its rows."""
    command, whole = partial(_suggestion, run_id, store), f"--all --batch {batch.number}"
    yield command("approve", whole)
    yield command("approve", whole, "--except STEP")
    yield from (
        command(verb, "STEP", more) for verb, more in _DECISION_COMMANDS[batch.rows[0].kind]
    )


def detached_run_lines(run_id: str, store: StoreOptions) -> Iterator[str]:
    """Yield the message for a Temporal run that continues after Ctrl-C."""
    yield f"Run {run_id} continues on its workers. To inspect or cancel it:"
    yield from (_suggestion(run_id, store, command) for command in ("show", "cancel"))


def background_run_lines(run_id: str, store: StoreOptions) -> Iterator[str]:
    """Yield the message for a run that is left in the background."""
    yield f"Run {run_id} is left in the background. To wait for it, or to cancel it:"
    yield from (_suggestion(run_id, store, command) for command in ("wait", "cancel"))


def weak_model_hint(questions: Iterable[Question]) -> str | None:
    """Return how to avoid these approvals, if a call waits because a SmolLM model planned it."""
    if not any(WEAK_AUTHOR_REASON in question.reasons for question in questions):
        return None
    return "To let SmolLM's writes run without approval, start the run with --approve marked."


def _suggestion(run_id: str, store: StoreOptions, command: str, *arguments: str) -> str:
    words = ["foreplan", command, run_id, *arguments, store.to_flags()]
    return "  " + " ".join(filter(None, words))


def _decision_commands(question: Question) -> Iterator[tuple[str, ...]]:
    for command, arguments in _DECISION_COMMANDS.get(question.kind, ()):
        number_flag = f"--question {question.number}" if command == "approve" else ""
        yield command, shlex.quote(str(question.step)), arguments, number_flag
    for number in range(2, len(question.alternatives) + 1):
        yield "approve", str(question.step), f"--choose {number}", f"--question {question.number}"
    if question.kind is QuestionKind.ESCALATION:
        yield "resume", "--retry"
    if limit := limit_to_raise(question):
        yield "resume", f"--max-{limit.replace('_', '-')} N"


# Values and tables


def format_value(value: Any) -> str:
    """Return a collection as indented JSON, and any other value as plain text."""
    return json_text(value, 2) if isinstance(value, dict | list | tuple | set) else as_text(value)


def one_line(text: str, width: int = 100) -> str:
    """Collapse whitespace, escape control characters, and truncate to `width`."""
    line = escape_controls(" ".join(text[: width * 4].split()))
    return line if len(line) <= width else line[: width - 3] + "..."


def table_lines(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Return the rows as lines with left-aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
