"""The commands that take a stopped run further, ready to be pasted."""

import shlex
from collections.abc import Iterable, Iterator
from functools import partial

from foreplan.cli.place import Place
from foreplan.engine import QuestionKind, RunStatus
from foreplan.engine.holds import WEAK_AUTHOR
from foreplan.runtime import Question, Run
from foreplan.runtime.questions import limit_in
from foreplan.runtime.run import internals

_MOST_QUESTIONS = 20
_COMMANDS = {
    QuestionKind.APPROVAL: [("approve", ""), ("approve", "--set NAME=VALUE"), ("reject", "")],
    QuestionKind.REVIEW: [("approve", ""), ("approve", "--plan FILE"), ("reject", "")],
    QuestionKind.INPUT: [("answer", "VALUE")],
    QuestionKind.ESCALATION: [("answer", "GUIDANCE"), ("reject", "")],
    QuestionKind.UNKNOWN: [
        ("settle", "happened --result VALUE"),
        ("settle", "again"),
        ("settle", "skip"),
    ],
}


def next_moves(run: Run, place: Place) -> Iterator[str]:
    command = partial(_command, run.id, place)
    for question in run.questions[:_MOST_QUESTIONS]:
        yield from ("", question.text)
        yield from (command(*words) for words in _answers(question))
    if hidden := run.questions[_MOST_QUESTIONS:]:
        yield f"\n{len(hidden):,} more questions wait. With --json, all are listed."
    if hint := weak_model_hint(run.questions):
        yield from ("", hint)
    if run.status is RunStatus.FAILED and run.is_over:
        yield from internals(run).retry_warnings
        yield from (
            "To try what failed again, and keep what is done:",
            command("resume", "--retry"),
        )
    elif (
        not run.is_over
        and run.reason
        and (run.status is not RunStatus.WAITING or not run.questions)
    ):
        yield from ("To go on:", command("resume"))


def weak_model_hint(questions: Iterable[Question]) -> str | None:
    """Return how to be asked less, if any of these calls waits because SmolLM wrote it."""
    if not any(WEAK_AUTHOR in asked.reasons for asked in questions):
        return None
    return "To let SmolLM's writes run without approval, start the run with --approve marked."


def after_leaving(run_id: str, place: Place) -> Iterator[str]:
    yield f"Run {run_id} goes on without this command. To look at it, or to end it:"
    yield from (_command(run_id, place, verb) for verb in ("show", "cancel"))


def _command(run_id: str, place: Place, verb: str, *rest: str) -> str:
    return "  " + " ".join(filter(None, ["foreplan", verb, run_id, *rest, place.flags()]))


def _answers(question: Question) -> Iterator[tuple[str, ...]]:
    for verb, rest in _COMMANDS.get(question.kind, ()):
        pinned = f"--question {question.number}" if verb == "approve" else ""
        yield verb, shlex.quote(str(question.step)), rest, pinned
    if question.kind is QuestionKind.ESCALATION:
        yield "resume", "--retry"
    if limit := limit_in(question):
        yield "resume", f"--max-{limit.replace('_', '-')} N"
