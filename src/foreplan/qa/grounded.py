"""The default method, which grounds each sub-answer in a passage.

The planner turns the model's decomposition into a script. `look_up` answers each sub-question, and
`work_out` combines the answers by rule. Concurrently, `read_whole` answers the question directly.
`settle` then chooses the final answer.
"""

import re
from dataclasses import dataclass, replace
from functools import cache, partial

from foreplan._util.search import TextIndex
from foreplan.documents import DocumentIndex, Passage
from foreplan.documents.index import matched_heading
from foreplan.errors import PlanError
from foreplan.models.prompting import few_shot_messages
from foreplan.plan import Plan
from foreplan.plan.expressions import Expr
from foreplan.planners.protocol import Brief
from foreplan.prompts import worked_examples
from foreplan.qa.answers import RETURN_ANSWER, Finding
from foreplan.qa.decomposition import (
    Decomposition,
    DecompositionGrammar,
    parse_decomposition,
    references,
    request_decomposition,
)
from foreplan.qa.heuristics import Operation, agree, answer_type, combine, requested_comparisons
from foreplan.qa.reading import read_answer, recall_answer
from foreplan.tools import Tool, current_step, tool

EXAMPLES_SHOWN = 4
MAX_ATTEMPTS = 2

_PASSAGES_PER_PART = 2
_PASSAGES_PER_QUESTION = 3
_LINKED_PASSAGES = 2
_MAX_PASSAGES = 4


@dataclass(frozen=True)
class GroundedPlanner:
    """The planner of the default method.

    If no decomposition covers the question, the plan only answers it directly.
    """

    async def plan(self, brief: Brief) -> Plan:
        preamble = few_shot_messages("decompose", _similar_examples(brief.goal))
        parse = partial(parse_decomposition, question=brief.goal)
        try:
            found = await request_decomposition(
                brief, preamble, DecompositionGrammar(brief.goal), parse, MAX_ATTEMPTS
            )
        except PlanError:
            found = Decomposition((), None, ())
        return brief.checker.check_text(_script(found)).passed()


def _script(found: Decomposition) -> str:
    """Write the plan for a decomposition."""
    lines = []
    for number, part in enumerate(found.parts, start=1):
        known = ", ".join(f'"#{ref}": q{ref}' for ref in references(part) if 0 < ref < number)
        given = f", known={{{known}}}" if known else ""
        lines.append(f"q{number} = look_up(question={Expr.of(part)}{given})")
    operands = [f"q{number}" for number in found.operands]
    joined = operands[0] if operands else "None"
    if found.operation:
        joined, options = "decomposed", Expr.of(list(found.options))
        lines.append(
            f'decomposed = work_out(question=question, operation="{found.operation}", '
            f"of=[{', '.join(operands)}], options={options})"
        )
    parts = ", ".join(f"q{number + 1}" for number in range(len(found.parts)))
    lines += [
        "direct = read_whole(question=question)",
        f"final = settle(question=question, parts=[{parts}], decomposed={joined}, direct=direct)",
    ]
    return "\n".join([*lines, RETURN_ANSWER])


def _similar_examples(question: str) -> list[tuple[str, str]]:
    """Return the most similar examples, best last, because a small model imitates the last most."""
    examples, index = _examples()
    return [
        examples[n] for n in reversed(index.rank(" ".join(_index_entry(question)), EXAMPLES_SHOWN))
    ]


@cache
def _examples() -> tuple[list[tuple[str, str]], TextIndex]:
    examples = worked_examples("decompose_examples")
    return examples, TextIndex(
        _index_entry(asked.removeprefix("Question: ")) for asked, _ in examples
    )


def _index_entry(question: str) -> tuple[str, str]:
    """Return what examples are matched on: the kind of question, and its words minus the names."""
    kind = f"form{answer_type(question).value}"
    if requested_comparisons(question):
        kind += " comparison"
    return kind, question[:1] + re.sub(r"\b[A-Z]\w*", "", question[1:])


@dataclass(frozen=True)
class GroundedSteps:
    """The tools that the default method's plans call."""

    library: DocumentIndex | None

    def tools(self) -> list[Tool]:
        """Return the tools, bound to this object's documents."""
        return [self.look_up, self.work_out, self.read_whole, self.settle]

    @tool(effect="read")
    async def look_up(self, question: str, known: dict[str, Finding] | None = None) -> Finding:
        """Answer a sub-question, in which `#1` stands for the answer of `known["#1"]`."""
        answers = {ref: found.answer for ref, found in (known or {}).items()}
        asked = re.sub(r"#\d", lambda ref: answers.get(ref[0]) or ref[0], question)
        if None in answers.values():
            return Finding(asked, None, verified=False if self.library else None)
        model = current_step().model
        if not self.library:
            return await recall_answer(model, asked)
        # Try the subject's own passages first: a small model is easily misled by a namesake's.
        passages = self.library.search(asked, _PASSAGES_PER_PART + 1)
        on_topic = [
            passage for passage in passages[:_PASSAGES_PER_PART] if matched_heading(asked, passage)
        ]
        found = await read_answer(model, asked, on_topic or passages[:_PASSAGES_PER_PART])
        others = [passage for passage in passages if passage not in on_topic]
        if on_topic and others and found.verified is False:
            second = await read_answer(model, asked, others)
            return second if second.verified or not found.answer else found
        return found

    @tool(effect="read")
    async def work_out(
        self, question: str, operation: Operation, of: list[Finding], options: list[str]
    ) -> Finding:
        """Compare or join answers, with no model."""
        answers = [found.answer for found in of if found.answer]
        is_complete = len(answers) == len(of)
        return Finding(
            question, combine(operation, answers, options, question) if is_complete else None
        )

    @tool(effect="read")
    async def read_whole(self, question: str) -> Finding:
        """Answer the whole question at once."""
        model = current_step().model
        if not self.library:
            return await recall_answer(model, question)
        # The second fact is usually about something that only the first one's passage names.
        found = self.library.search(question, _PASSAGES_PER_QUESTION)
        linked = self.library.search_linked(question, found[0]) if found else []
        ranked = [*found[:_PASSAGES_PER_PART], *linked[:_LINKED_PASSAGES], *found]
        return await read_answer(model, question, list(dict.fromkeys(ranked))[:_MAX_PASSAGES])

    @tool(effect="read")
    async def settle(
        self, question: str, parts: list[Finding], decomposed: Finding | None, direct: Finding
    ) -> Finding:
        """Take the decomposed answer if its parts hold, and otherwise read all that was found."""
        answer = decomposed.answer if decomposed else None
        agreed = agree(answer, direct.answer, question) if answer and direct.answer else None
        checks = [part.verified for part in parts]
        if decomposed and answer and (agreed or False not in checks):
            is_verified = False if False in checks else None if None in checks else True
            return Finding(question, answer, is_verified, decomposed.source, agreed=agreed)
        if not parts:
            return replace(direct, evidence=[])

        facts = (
            f"{part.question} {part.answer}\n"
            for part in parts
            if part.answer and part.verified is not False
        )
        known, model = "".join(facts), current_step().model
        if not self.library:
            return await recall_answer(model, question, known)
        combined = await read_answer(model, question, _best_evidence(parts, direct), known)
        final = next((f for f in (combined, decomposed, direct) if f and f.answer), combined)
        return Finding(question, final.answer, False, final.source, agreed=agreed)


def _best_evidence(parts: list[Finding], direct: Finding) -> list[Passage]:
    """Return the best passage of each part, then those of the direct answer, up to the limit."""
    firsts = (part.source or next(iter(part.evidence), None) for part in parts)
    return list(dict.fromkeys(filter(None, [*firsts, *direct.evidence])))[:_MAX_PASSAGES]
