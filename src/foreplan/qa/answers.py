"""The results of question answering, and how an `Answer` is read from a stored run.

Every method's plan follows one convention: the step `qN` answers sub-question N, and the step
`final` holds the answer. Each returns a `Finding`.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from graphlib import TopologicalSorter
from typing import Any

from foreplan.documents import Passage
from foreplan.engine import events
from foreplan.plan.checking.calls import constant_value
from foreplan.plan.steps import CallStep, names_used
from foreplan.runtime import Run
from foreplan.runtime.run import internals
from foreplan.store.journal import undo_id

CANNOT_TELL = "I cannot tell."
RETURN_ANSWER = f'return final.answer or "{CANNOT_TELL}"\n'
"""The last line of every question-answering plan."""

_SUB_QUESTION_ID = re.compile(r"q(\d+)")

Matrix = list[list[int]]


# The result of a question-answering step. A docstring would become part of the tools' schemas.
@dataclass(frozen=True)
class Finding:
    question: str
    answer: str | None
    """`None` if no answer was found."""
    verified: bool | None = None
    """`None` if the answer was not checked."""
    source: Passage | None = None
    evidence: list[Passage] = field(default_factory=list)
    """Every passage that the model was shown."""
    agreed: bool | None = None
    """For a final answer, whether the decomposed and the direct answer agreed."""
    similarity: float | None = None


class Precedence:
    """The dependencies between sub-questions, as matrices in which row i marks what i needs.

    Args:
        prerequisites: For each sub-question, the zero-based positions of those it directly needs.

    Raises:
        graphlib.CycleError: The sub-questions depend on each other.
    """

    def __init__(self, prerequisites: Sequence[Collection[int]]) -> None:

        # Each row is a bit set.
        self._direct = [sum(1 << other for other in set(row)) for row in prerequisites]
        self._extended = list(self._direct)
        for row in TopologicalSorter(dict(enumerate(prerequisites))).static_order():
            for other in prerequisites[row]:
                self._extended[row] |= self._extended[other]

    @property
    def pm(self) -> Matrix:
        """The precedence matrix, which marks direct prerequisites."""
        return _to_matrix(self._direct)

    @property
    def epm(self) -> Matrix:
        """The extended precedence matrix: the transitive closure, sign(PM + PM^2 + ... + PM^n)."""
        return _to_matrix(self._extended)

    def ancestors(self, row: int) -> list[int]:
        """Return the positions of a sub-question's direct and indirect prerequisites."""
        return [other for other in range(len(self._direct)) if self._extended[row] >> other & 1]


@dataclass(frozen=True)
class SubQuestion:
    """One of the parts into which a question was decomposed.

    Attributes:
        number: Its number, from 1.
        question: Its text. Once it has run, references to earlier answers are filled in.
        needs: The numbers of the sub-questions that it directly depends on.
        answer: Its answer, or `None` if it has not run or no answer was found.
        verified: Whether the answer passed its check, or `None` if it was not checked.
        source: The passage that the answer was read from, if any.
    """

    number: int
    question: str
    needs: list[int]
    answer: str | None
    verified: bool | None
    source: Passage | None


@dataclass(frozen=True)
class Answer:
    """The answer to a question, with the sub-questions and evidence behind it.

    Attributes:
        text: The answer, or `None` if none was found or the run has not completed.
        verified: Whether everything that the answer rests on passed its check. `None` if some of
            it was not checked.
        agreed: Whether the decomposed and the direct answer agree. `None` unless both exist.
        similarity: The cosine similarity of those two answers, under the published method.
        source: The passage that the answer was read from, if any.
        sub_questions: The sub-questions, by number.
        order: The numbers of the sub-questions, in the order in which they were answered.
        run: The underlying run, with its id, status and usage.
    """

    text: str | None
    verified: bool | None
    agreed: bool | None
    similarity: float | None
    source: Passage | None
    sub_questions: list[SubQuestion]
    order: list[int]
    run: Run = field(repr=False)

    @property
    def pm(self) -> Matrix:
        """The precedence matrix: row i marks the direct prerequisites of sub-question i + 1."""
        return self._precedence.pm

    @property
    def epm(self) -> Matrix:
        """The transitive closure of `pm`: row i marks every ancestor of sub-question i + 1."""
        return self._precedence.epm

    @property
    def _precedence(self) -> Precedence:
        return Precedence([[n - 1 for n in part.needs] for part in self.sub_questions])

    def to_dict(self) -> dict[str, Any]:
        """Convert the answer to JSON values, as `foreplan ask --json` prints it.

        Returns:
            The fields of `Run.to_dict` and those of the answer, with `text` under the key `answer`.
        """
        return self.run.to_dict() | {
            "answer": self.text,
            "verified": self.verified,
            "agreed": self.agreed,
            "similarity": self.similarity,
            "source": self.source and asdict(self.source),
            "sub_questions": list(map(asdict, self.sub_questions)),
            "order": self.order,
            "pm": self.pm,
            "epm": self.epm,
        }


def is_answerer_run(run: Run) -> bool:
    """Return whether an `Answerer` started the run."""
    return "ask" in internals(run).origin and run.id != undo_id(run.id)


def answer_of(run: Run) -> Answer:
    """Read the answer from a question-answering run, which need not have finished."""
    steps = (step for step in (run.plan.steps if run.plan else ()) if isinstance(step, CallStep))
    parts = [_sub_question(run, step) for step in steps if _SUB_QUESTION_ID.fullmatch(step.id)]
    completed = (
        r.event.step for r in internals(run).records if isinstance(r.event, events.StepCompleted)
    )
    final = _result(run, "final")
    return Answer(
        text=final.get("answer"),
        verified=final.get("verified"),
        agreed=final.get("agreed"),
        similarity=final.get("similarity"),
        source=_passage(final),
        sub_questions=sorted(parts, key=lambda part: part.number),
        order=_sub_question_numbers(completed),
        run=run,
    )


def _sub_question(run: Run, step: CallStep) -> SubQuestion:
    found = _result(run, step.id)
    return SubQuestion(
        number=_sub_question_numbers([step.id])[0],
        question=found.get("question") or constant_value(step.args["question"]),
        needs=_sub_question_numbers(step.after or names_used(step)),
        answer=found.get("answer"),
        verified=found.get("verified"),
        source=_passage(found),
    )


def _result(run: Run, step: str) -> dict[str, Any]:
    return (run.steps[step].result if step in run.steps else None) or {}


def _passage(finding: dict[str, Any]) -> Passage | None:
    return Passage(**finding["source"]) if finding.get("source") else None


def _sub_question_numbers(names: Iterable[str]) -> list[int]:
    return [int(found[1]) for name in names if (found := _SUB_QUESTION_ID.fullmatch(name))]


def _to_matrix(rows: list[int]) -> Matrix:
    return [[row >> column & 1 for column in range(len(rows))] for row in rows]
