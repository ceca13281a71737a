"""Extracts a short answer from passages, and checks it against them.

Where the server supports grammars, a date must be a span of a passage, and a choice one of the
question. Other answers are free, as a model that is denied its own wording tends to give up. An
answer counts as verified if it appears in a passage about the question's subject, and is of the
expected type. That shows where it came from, and not that the passage was understood.
"""

import re
from collections.abc import Callable, Iterable, Sequence

from foreplan._util.language import HAN, content_words, is_unsure, polarity, stated_answer, words
from foreplan.documents import Passage
from foreplan.models import Model, gbnf
from foreplan.models.gbnf import terminal
from foreplan.models.prompting import PHRASE, ask, few_shot_messages
from foreplan.plan.values.preview import preview_or_warn, warning_callback
from foreplan.qa.answers import Finding
from foreplan.qa.heuristics import (
    AnswerType,
    answer_type,
    is_chinese,
    is_misplaced_date,
    name_words,
    parse_amounts,
    parse_date,
    yes_or_no,
)

_SHORT_WORDS = 3
_MAX_WORDS = 12
_MIN_NAME_OVERLAP = 0.75
_RESPONSE_BYTES = 2000
_TOKEN = re.compile(rf"[{HAN}]|[^\W{HAN}]+|[^\s\x00-\x1f]")
_CLAUSE_ENDS = ";:()[]!?\u3002\uff0c\uff1b\uff1a\uff01\uff1f\u3001"


async def read_answer(
    model: Model,
    question: str,
    passages: Sequence[Passage],
    known: str = "",
    *,
    unconstrained: bool = False,
) -> Finding:
    """Answer a question from passages, and check the answer against them.

    Args:
        model: The model that reads.
        question: The question.
        passages: The evidence. If it is empty, the model is not called and there is no answer.
        known: Facts found earlier, as lines to show before the question.
        unconstrained: Whether the reply may use words that are not in the passages.
    """
    if not passages:
        return Finding(question, None, verified=False)
    content = f"{format_passages(passages)}{known}Question: {question}"
    grammar = PHRASE if unconstrained else _answer_grammar(question, passages)
    answer = _clean_answer(await ask(model, content, grammar, few_shot_messages("read")), question)
    if (
        answer
        and not unconstrained
        and not _find_source(question, answer, passages)
        and not _is_short(answer)
    ):
        answer = _clean_answer(await short_answer(model, question, answer), question)
    source = _find_source(question, answer, passages) if answer else None
    is_supported = bool(
        answer and source and _has_expected_type(question, answer) and _is_about(question, source)
    )
    # Matching words in a passage cannot confirm a yes or a no.
    is_unchecked = is_supported and polarity(answer or "") is not None
    return Finding(question, answer, None if is_unchecked else is_supported, source, list(passages))


async def recall_answer(model: Model, question: str, known: str = "") -> Finding:
    """Answer a question from the model's memory. The answer cannot be checked."""
    is_yes_no = answer_type(question) is AnswerType.YES_OR_NO
    grammar = f"root ::= {_yes_no_rule(question)}" if is_yes_no else PHRASE
    reply = await ask(model, f"{known}Question: {question}", grammar, few_shot_messages("recall"))
    return Finding(question, _clean_answer(reply, question))


async def short_answer(model: Model, question: str, response: str) -> str:
    """Reduce a response to the bare answer.

    The model is not called if the response is one word, or starts with the yes or no asked for.
    """
    if answer_type(question) is AnswerType.YES_OR_NO and (stance := polarity(response)) is not None:
        return yes_or_no(stance, question)
    if len(words(response)) <= 1:
        return response
    content = f"Question: {question}\nResponse: {one_line_response(response, model)}"
    return stated_answer(await ask(model, content, PHRASE, few_shot_messages("short_answer")))


def format_passages(passages: Sequence[Passage]) -> str:
    """Format passages for a prompt, each on one line so that none can pose as the question."""
    lines = (f"[{p.heading or p.path}] {' '.join(p.text.split())}\n" for p in passages)
    return "".join(lines) + "\n" * bool(passages)


def one_line_response(response: str, reader: Model) -> str:
    """Fit a response on one line of a prompt, warning if it has to be truncated."""
    shown = preview_or_warn(
        response, _RESPONSE_BYTES, "The model saw a response", warning_callback(reader)
    )
    return " ".join(shown.split())


def span_rules(
    name: str, texts: Iterable[str], may_start: Callable[[str], bool] = lambda word: True
) -> str:
    """Return GBNF rules that admit only consecutive words from one clause of the texts.

    Args:
        name: The name of the top rule.
        texts: The texts to take spans from.
        may_start: Says whether a span may start with a word.

    Returns:
        The rules, or an empty string if there is no such span.
    """
    starts, rules = [], []
    for number, source in enumerate(texts):
        tokens = list(_TOKEN.finditer(source))
        for at, token in enumerate(tokens):
            following = tokens[at + 1] if at + 1 < len(tokens) else None
            rule, rest = f"{name}-{number}-{at}", ""
            if following and following[0] not in _CLAUSE_ENDS:
                gap = terminal(" " * (following.start() > token.end()))
                rest = f" ({gap} {name}-{number}-{at + 1})?"
            rules.append(f"{rule} ::= {terminal(token[0])}{rest}")
            if token[0][0].isalnum() and may_start(token[0]):
                starts.append(rule)
    return "\n".join([f"{name} ::= {' | '.join(starts)}", *rules]) if starts else ""


def _answer_grammar(question: str, passages: Sequence[Passage]) -> str:
    """Return the GBNF for the answers that suit a question."""
    match answer_type(question):
        case AnswerType.YES_OR_NO:
            return f"root ::= {_yes_no_rule(question)}"
        case AnswerType.CHOICE:
            spans = span_rules("span", [question])
        case AnswerType.DATE:
            spans = span_rules("span", (passage.text for passage in passages), _may_start_date)
        case _:
            return PHRASE
    return f'root ::= span | "unknown"\n{spans}' if spans else 'root ::= "unknown"'


def _yes_no_rule(question: str) -> str:
    return " | ".join(gbnf.terminal(yes_or_no(value, question)) for value in (True, False))


def _may_start_date(word: str) -> bool:
    return word[0].isdecimal() or len(parse_date(f"{word} 2000") or ()) > 1


def _clean_answer(reply: str, question: str) -> str | None:
    """Return the answer that a reply states, or `None` if it states none that is possible."""
    text = stated_answer(reply)
    if answer_type(question) is AnswerType.YES_OR_NO and (stance := polarity(reply)) is not None:
        return yes_or_no(stance, question)
    return None if is_unsure(text) or not words(text) or is_misplaced_date(question, text) else text


def _find_source(question: str, answer: str, passages: Sequence[Passage]) -> Passage | None:
    """Return a passage that contains the answer, preferring one about the question's subject."""
    wanted = f" {' '.join(words(answer))} "
    is_yes_no = polarity(answer) is not None
    candidates = [p for p in passages if is_yes_no or wanted in f" {' '.join(_words_of(p))} "]
    return max(candidates, key=lambda passage: _is_about(question, passage), default=None)


def _has_expected_type(question: str, answer: str) -> bool:
    """Return whether the answer is of the expected type, and does not just repeat the question."""
    match answer_type(question):
        case AnswerType.YES_OR_NO:
            return polarity(answer) is not None
        case AnswerType.DATE:
            return parse_date(answer) is not None
        case AnswerType.AMOUNT:
            return bool(parse_amounts(answer))
        case AnswerType.CHOICE:
            return True
    is_new = " or " in question or not set(words(answer)) <= set(words(question))
    return is_new and len(words(answer)) <= _MAX_WORDS * (2 if is_chinese(answer) else 1)


def _is_short(answer: str) -> bool:
    return len(words(answer)) <= _SHORT_WORDS


def _is_about(question: str, passage: Passage) -> bool:
    """Return whether a passage has most of the question's names, or else half its content words."""
    names = set(name_words(question[1:]))
    wanted = names or set(content_words(question))
    return len(wanted & set(_words_of(passage))) >= len(wanted) * (
        _MIN_NAME_OVERLAP if names else 0.5
    )


def _words_of(passage: Passage) -> list[str]:
    return words(f"{passage.heading} {passage.text}")
