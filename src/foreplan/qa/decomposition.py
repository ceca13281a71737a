"""Decomposition of a question into sub-questions: the text format, its checks and its grammar.

The model writes numbered lines, in which `#N` refers to the answer of an earlier line, and then an
ending that says how the answers combine:

    1. When was Alder Hall built?
    2. When was Birch Hall built?
    Answer: earliest of #1 "Alder Hall", #2 "Birch Hall"

The error messages in this module are sent to the model, which then tries again.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from foreplan._util.language import HAN, normalize, stated_answer, strip_markdown, words
from foreplan.errors import Diagnostic, PlanError
from foreplan.models import Grammar, Message
from foreplan.models.gbnf import Rules, terminal
from foreplan.models.protocol import Constraint
from foreplan.planners.common.prompting import complete_and_parse
from foreplan.planners.protocol import Brief
from foreplan.qa.heuristics import (
    COMPARISONS,
    QUESTION_OPENERS,
    AnswerType,
    Operation,
    answer_type,
    asks_if_same,
    is_chinese,
    is_open_question,
    missing_terms,
    requested_comparisons,
)
from foreplan.qa.reading import span_rules

NOT_NUMBERED = "number the sub-questions from 1, one on each line."

MAX_PARTS = 6

_MAX_WORDS = 40
_NUMBERED = re.compile(r"[^\w#]*\d{1,2} ?[.)\u3001] ?(.+)")
_OPERAND = re.compile(r'#(\d)(?: "([^"]+)")?')

Parsed = TypeVar("Parsed")


@dataclass(frozen=True)
class Decomposition:
    """A question's sub-questions, and how their answers combine into the final one.

    Attributes:
        parts: The sub-questions, which are numbered from 1.
        operation: How the operands are combined, if a rule can do it.
        operands: The numbers of the parts to combine. Without an operation, this is the one part
            that answers the question, or is empty if the model must reason over all of them.
        options: For a comparison, the thing that each operand is about.
    """

    parts: tuple[str, ...]
    operation: Operation | None
    operands: tuple[int, ...]
    options: tuple[str, ...] = ()


async def request_decomposition(
    brief: Brief,
    preamble: tuple[Message, ...],
    grammar: Grammar,
    parse: Callable[[str], Parsed],
    attempts: int,
) -> Parsed:
    """Ask the model for sub-questions until its reply can be parsed.

    Args:
        brief: The planning request, whose goal is the question.
        preamble: The system prompt and examples.
        grammar: Constrains the reply, on servers that support grammars.
        parse: Parses a reply, or raises `PlanError` with what the model must fix.
        attempts: The maximum number of model calls.

    Raises:
        PlanError: The last reply could not be parsed either.
    """
    opening = (*preamble, Message("user", f"Question: {brief.goal}"))
    return await complete_and_parse(brief, opening, grammar, parse, attempts, "decompose_repair")


def parse_decomposition(text: str, question: str) -> Decomposition:
    """Parse a model's reply, and check that it covers the question.

    Raises:
        PlanError: The reply is malformed, or drops one of the question's names or numbers.
    """
    parts = numbered_lines(text)
    endings = (stated_answer(line) + '"' for line in text.splitlines() if not numbered_lines(line))
    ending = next((line for line in reversed(list(endings)) if "#" in line or "reason" in line), "")
    operation = next((name for name in Operation if re.search(rf"^[^#]*\b{name}\b", ending)), None)
    operands = [(int(found[1]), found[2]) for found in _OPERAND.finditer(ending)]
    if not ending:
        operands = [(number, None) for number in unreferenced_parts(parts)]
    if not operation and not _is_answered_by_one_part(question, parts, [n for n, _ in operands]):
        operands = []
    decomposition = Decomposition(
        tuple(parts),
        operation,
        tuple(number for number, _ in operands),
        tuple(option for _, option in operands if option),
    )
    if problem := _structure_error(decomposition, question) or _coverage_error(parts, question):
        raise PlanError([Diagnostic(problem)])
    return decomposition


def _is_answered_by_one_part(question: str, parts: list[str], operands: list[int]) -> bool:
    """Return whether the answer of the part that `operands` names can be the question's."""
    if len(operands) > 1 or answer_type(question) is AnswerType.CHOICE:
        return False
    named = (part for number, part in enumerate(parts, start=1) if number in operands)
    return not (is_open_question(question) and AnswerType.YES_OR_NO in map(answer_type, named))


def numbered_lines(text: str) -> list[str]:
    """Return the numbered lines of a reply, without their numbers."""
    return [
        found[1]
        for line in text.splitlines()
        if (found := _NUMBERED.fullmatch(strip_markdown(line)))
    ]


def references(part: str) -> list[int]:
    """Return the numbers that a part refers to. Each is one digit, so `#12020` is #1 and a year."""
    return list(dict.fromkeys(int(number) for number in re.findall(r"#(\d)", part)))


def unreferenced_parts(parts: Sequence[str]) -> list[int]:
    """Return the numbers of the parts that no other part refers to."""
    used = {ref for part in parts for ref in references(part)}
    return [number for number in range(1, len(parts) + 1) if number not in used]


def _structure_error(found: Decomposition, question: str) -> str | None:
    if not 0 < len(found.parts) < 10:
        return f"{NOT_NUMBERED} Nine are the most."
    for number, part in enumerate(found.parts, start=1):
        if any(not 0 < ref < number and f"#{ref}" not in question for ref in references(part)):
            return f"sub-question {number} may refer only to earlier ones."
    if any(not 0 < number <= len(found.parts) for number in found.operands):
        return "the answer refers to a sub-question that is not there."
    if found.operation and len(set(found.operands)) < 2:
        return f"`{found.operation}` needs two different sub-questions or more."
    if found.operation in COMPARISONS and len(found.options) != len(found.operands):
        return 'say what each number stands for, as in #1 "Name".'
    if any(not set(words(option)) <= set(words(question)) for option in found.options):
        return "what a number stands for must be in the words of the question."
    return None


def _coverage_error(parts: Sequence[str], question: str) -> str | None:
    """Report dropped names and numbers, without which the parts answer a different question."""
    asked, original = (re.sub(r"#\d", " ", text) for text in (" ".join(parts), question))
    missing = missing_terms(original, asked)
    return f"the sub-questions leave out: {', '.join(missing)}." if missing else None


class DecompositionGrammar:
    """A grammar for the decomposition of one question, which is rebuilt after each line.

    It admits only names from the question, and only endings that suit the expected answer type.
    """

    def __init__(self, question: str) -> None:
        self._question = normalize(question)
        self._answer_type = answer_type(question)

    def __call__(self, so_far: str) -> Constraint | None:
        if "Answer:" in so_far:
            return None
        parts = numbered_lines(so_far)
        if is_done := len(set(parts)) < len(parts):  # a model that cannot end repeats itself
            parts, so_far = parts[:-1], so_far[: so_far.rfind("\n", 0, -1) + 1]
        rules = Rules()
        endings = rules.choice(self._endings(parts))
        lines = [f'"Answer: " {endings}'] if parts else []
        if not is_done and len(parts) < MAX_PARTS:
            lines.append(rf'"{len(parts) + 1}. " {self._part(rules, len(parts))} "?\n"')
        options = (
            span_rules(f"option{n}", [_chain_start(parts, n)]) for n in range(1, len(parts) + 1)
        )
        return Constraint(so_far, rules.render(rules.choice(lines)) + "\n".join(options) + "\n")

    def _part(self, rules: Rules, earlier: int) -> str:
        """Return the rule for a sub-question that follows `earlier` others."""
        ref = f'"#" [1-{earlier}]' if earlier else ""
        if is_chinese(self._question):
            foreign = map(terminal, re.findall(rf"[^{HAN}?#]+", self._question))
            return f"{rules.choice([f'[{HAN}]', ref, *foreign])}{{2,{_MAX_WORDS * 2}}}"
        own = self._question.replace("?", " ").replace("#", " ").split()
        bare = (re.sub(r"^\W+|(?:'s|\W)+$", "", word) for word in own)
        named = (
            terminal(word) for word in (*own, *bare) if word and not re.fullmatch("[a-z]+", word)
        )
        word = rules.choice(["[a-z]{1,20}", ref and f'{ref} "\'s"?', *named])
        opening = rules.choice(map(terminal, [*QUESTION_OPENERS, *own[:1]]))
        return f'{opening} (" " {word}){{1,{_MAX_WORDS}}}'

    def _endings(self, parts: list[str]) -> Iterator[str]:
        """Yield a rule for each ending that may follow these parts."""
        ends = unreferenced_parts(parts)
        if len(ends) == 1 and self._answer_type is not AnswerType.CHOICE:
            yield terminal(f"#{ends[0]}")
            return
        if len(ends) > 1 and self._answer_type is AnswerType.YES_OR_NO:
            are_yes_no = all(answer_type(parts[end - 1]) is AnswerType.YES_OR_NO for end in ends)
            yield terminal(f"{'all' if are_yes_no else 'same'} {', '.join(f'#{n}' for n in ends)}")
            if are_yes_no or asks_if_same(self._question):
                return
        if len(ends) > 1 and self._answer_type is not AnswerType.YES_OR_NO:
            operands = ' ", " '.join(rf'"#{end} \"" option{end} "\""' for end in ends)
            comparisons = requested_comparisons(self._question)
            yield from (f'"{name} of " {operands}' for name in comparisons)
            if comparisons and self._answer_type is AnswerType.CHOICE:
                return
        yield '"reason"'


def _chain_start(parts: list[str], number: int) -> str:
    """Follow a sub-question's first references back, and return the sub-question they start at."""
    while earlier := references(parts[number - 1]):
        number = earlier[0]
    return parts[number - 1].replace('"', "").removesuffix("?")
