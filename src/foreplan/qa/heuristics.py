"""The English and Chinese heuristics of question answering. None of them calls a model.

A small model is unreliable at comparing dates and numbers, and embeddings barely register a "not".
So rules do these jobs:

- `answer_type` classifies a question by the kind of answer that it expects.
- `is_open_question` and `is_misplaced_date` rule out a yes or a date where none can be the answer.
- `parse_date` and `parse_amounts` extract quantities from an answer.
- `combine` derives a final answer from sub-answers, such as the earliest of two dates.
- `agree` decides whether two answers say the same thing.

When a rule is in doubt it abstains, and the model decides. The generic rules that these build on,
for words, negation and yes or no, are in `foreplan._util.language`.
"""

import re
from collections.abc import Sequence
from enum import Enum, StrEnum, auto
from typing import Any, NamedTuple

from foreplan._util.language import (
    HAN,
    content_words,
    is_negated,
    is_unsure,
    normalize,
    polarity,
    words,
)

QUESTION_OPENERS = (
    *("Who", "What", "Which", "When", "Where", "How", "In", "Is", "Was", "Are", "Were"),
    *("Does", "Did", "Do", "Has", "On", "Of", "For", "To", "From", "By"),
)
"""The words with which the decomposition grammar lets an English sub-question start."""

_POLITE_PREFIX = re.compile(
    r"(?:please |(?:can|could|do) you (?:please )?(?:tell me|know|say) )+", re.I
)
_AUXILIARY = r"(?:is|are|was|were|do|does|did|has|have|had|can|could|will)\b"
_YES_NO = re.compile(rf"{_AUXILIARY}(?!.*[^,] (?:what|which|whom|how)\b)", re.IGNORECASE)
_QUESTION_WORD = r"\b(?:who|whom|whose|what|which|when|where|why|how)\b"
_LATE_YES_NO = re.compile(rf"(?!.*{_QUESTION_WORD}).*[,.] {_AUXILIARY}", re.I)
_YES_NO_CHINESE = re.compile(r"吗\W*$|是否|是不是")
_OPTIONS = re.compile(r" or |\b(?:[Bb]etween|[Oo]f) .+ and .+(?:which|who)\b|[和与].+[哪谁]")
_LISTED_OPTIONS = re.compile(r"(?i:\b(?:which|who|whose|what)\b).*[,:] .+ or |还是")
_COMPARISON = re.compile(
    r"\b(?:first|last|more|most|less|least|before|after|recently"
    r"|(?:earli|lat|old|eld|young|new|few|small|short|low|larg|bigg|long|high|tall)e(?:r|st))\b|[更先]"
)
_DATE = re.compile(
    rf"^when {_AUXILIARY}|\bwhen\W*$|\b(?:what|which) (?:year|date)\b|什么时候|何时|哪一?年", re.I
)
_PLACE_OR_PERSON = re.compile(
    r"^(?:where|who|whom)\b|\b(?:where|who|whom)\W*$|哪里|哪儿|谁"
    r"|^(?:\w+ )?(?:what|which) (?:place|town|city|country)\b",
    re.I,
)
_AMOUNT = re.compile(
    r"\bhow (?:many|much|long|high|tall|old|far|large|big|deep)\b|多少|多[高长大]", re.I
)


class AnswerType(Enum):
    """The kind of answer that a question expects."""

    YES_OR_NO = auto()
    CHOICE = auto()
    DATE = auto()
    AMOUNT = auto()
    OTHER = auto()


def name_words(text: str) -> list[str]:
    """Return the capitalized content words of a text, in lowercase."""
    capitalised = (word for word in re.findall(r"[^\W\d_]+", normalize(text)) if word[0].isupper())
    return content_words(" ".join(capitalised))


def _numbers(text: str) -> set[float]:
    return {float(word) for word in words(text) if word[0].isdecimal()}


def is_chinese(text: str) -> bool:
    """Return whether most words are Chinese, counting two characters as one word."""
    return len(re.findall(f"[{HAN}]", text)) > 2 * len(re.findall("[A-Za-z]+", text))


def asks_if_same(question: str) -> bool:
    """Return whether a question asks if things are the same."""
    return re.search(r"\bsame\b|同", question) is not None


def missing_terms(question: str, rewritten: str) -> list[str]:
    """Return the names and numbers of a question that its rewritten form leaves out."""
    # The first word of a sentence is capitalized whether or not it is a name.
    inner = re.sub(r"(?:^|(?<=[a-z]{2}[.?!] ))\w+", "", question)
    is_title_case = not re.search(r"\b[a-z]{2}", question)
    names = [] if is_title_case else [w for w in name_words(inner) if w not in words(rewritten)]
    return names + [f"{number:.15g}" for number in sorted(_numbers(question) - _numbers(rewritten))]


def yes_or_no(value: bool, question: str) -> str:
    """Return the word for yes or no in the language of the question."""
    return (("否", "是") if is_chinese(question) else ("no", "yes"))[value]


def answer_type(question: str) -> AnswerType:
    """Classify a question. When in doubt return `OTHER`, the only type that rules no answer out."""
    text = normalize(question)
    if prefix := _POLITE_PREFIX.match(text):
        text = text[prefix.end() :]
    if _DATE.search(text):
        return AnswerType.DATE
    if _AMOUNT.search(text):
        return AnswerType.AMOUNT
    if _LISTED_OPTIONS.search(text) or (_OPTIONS.search(text) and _COMPARISON.search(text)):
        return AnswerType.CHOICE
    is_yes_no = _YES_NO.match(text) or _LATE_YES_NO.match(text) or _YES_NO_CHINESE.search(text)
    return AnswerType.YES_OR_NO if is_yes_no and " or " not in text else AnswerType.OTHER


def is_open_question(question: str) -> bool:
    """Return whether a question has a question word, so that a yes or a no cannot answer it."""
    has_question_word = re.search(rf"{_QUESTION_WORD}|[谁哪]|什么|多少", question, re.I)
    return bool(has_question_word) and answer_type(question) is not AnswerType.YES_OR_NO


_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTHS = {
    name[:letters]: number
    for number, name in enumerate(_MONTH_NAMES, start=1)
    for letters in range(3, len(name) + 1)
}
"""Month numbers by name or abbreviation, such as `sep` and `sept`."""
_DATE_FILLERS = {"st", "nd", "rd", "th", "年", "月", "日"}
_NUMERIC_DATE = re.compile(r"(\d{3,4}) ?[-/年] ?(\d\d?) ?(?:[-/月] ?(\d\d?)?)(?!\d)")
_ANCIENT_YEAR = re.compile(r"(\d{1,4}) ?B\.?C\b|(\d{1,4}) ?BCE\b|公元前 ?(\d{1,4})")
_YEAR = re.compile(r"(?<![\d,.])\d{3,4}(?!\d|[,.]\d| years)")

_UNITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
_TEENS = ["eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen"]
_SPELLED = {word: value for value, word in enumerate([*_UNITS, *_TEENS, "nineteen", "twenty"])}
_SCALES = {"hundred": 1e2, "thousand": 1e3, "million": 1e6, "billion": 1e9}
_SCALES |= {"百": 1e2, "千": 1e3, "万": 1e4, "亿": 1e8}
_METRES: dict[str, float] = {
    "cm": 0.01,
    "metre": 1,
    "meter": 1,
    "米": 1,
    "ft": 0.3048,
    "feet": 0.3048,
}
_METRES |= {"km": 1000, "kilometre": 1000, "kilometer": 1000, "mile": 1609.344}

Date = tuple[int, ...]
"""A year, followed by the month and the day if they are known."""


class Amount(NamedTuple):
    """A number with its unit."""

    value: float
    unit: str
    """The word after the number, or an empty string. Lengths are converted to metres."""


def parse_date(text: str) -> Date | None:
    """Return the first date in a text, or `None`. Years BC are negative."""
    text = normalize(text)
    if found := _NUMERIC_DATE.search(text):
        return tuple(int(part) for part in found.groups() if part)
    ancient = _ANCIENT_YEAR.search(text)
    if not (found := ancient or _YEAR.search(text)):
        return None
    year = -int(next(filter(None, ancient.groups()))) if ancient else int(found[0])
    before = words(text[: found.start()])
    months = [_MONTHS[word] for word in before if word in _MONTHS]
    days = [int(word) for word in before if word.isdecimal()]
    return year, *months[-1:], *(days[-1:] if months else ())


def is_misplaced_date(question: str, answer: str) -> bool:
    """Return whether the answer is only a date, and the question asks for a place or a person.

    A bare year does not count, since it may be a name or an address.
    """
    if answer_type(question) is not AnswerType.OTHER or not _PLACE_OR_PERSON.search(question):
        return False
    is_only_date = all(
        word[0].isdecimal() or word in _MONTHS or word in _DATE_FILLERS
        for word in content_words(answer)
    )
    return is_only_date and len(parse_date(answer) or ()) > 1


def parse_amounts(text: str) -> list[Amount]:
    """Return the amounts in a text, including small spelled-out numbers and "1.2 million"."""
    parts, found = words(text), []
    ungrouped = re.sub(r"(?<=\d),(?=\d{3})", "", text)
    while parts:
        word = parts.pop(0)
        if not word[0].isdecimal() and word not in _SPELLED:
            continue
        value = float(_SPELLED.get(word, word))
        if re.search(rf"(?<!\w)[-\u2212]{re.escape(word)}", ungrouped):
            value = -value
        while parts and parts[0] in _SCALES:
            value *= _SCALES[parts.pop(0)]
        unit = parts[0].removesuffix("s") if parts else ""
        found.append(
            Amount(value * _METRES[unit], "metre") if unit in _METRES else Amount(value, unit)
        )
    return found


# How sub-answers are combined. A docstring would become part of the `work_out` tool's schema.
class Operation(StrEnum):
    EARLIEST = "earliest"
    LATEST = "latest"
    LEAST = "least"
    MOST = "most"
    SAME = "same"
    ALL = "all"


_COMPARISON_WORDS = {
    Operation.EARLIEST: r"first|(?:earli|old|eld)e(?:r|st)|before|早|先|年长",
    Operation.LATEST: r"last|(?:lat|young|new)e(?:r|st)|recent(?:ly)?|after|晚|年轻",
    Operation.LEAST: r"fewer|fewest|less|least|(?:small|short|low)e(?:r|st)|更[少小短低]",
    Operation.MOST: r"(?:more|most)(?! recent)|(?:larg|bigg|long|high|tall)e(?:r|st)|更[多大长高]",
}
COMPARISONS = tuple(_COMPARISON_WORDS)
_STEM_LETTERS = 4


def requested_comparisons(question: str) -> list[Operation]:
    """Return the comparisons that a question asks for. Capitalized words count as names."""
    return [
        name
        for name, pattern in _COMPARISON_WORDS.items()
        if re.search(rf"(?<![A-Za-z])(?:{pattern})(?![a-z])", question)
    ]


def combine(
    operation: Operation, answers: Sequence[str], options: Sequence[str], question: str
) -> str | None:
    """Derive the answer to a question from the answers to its sub-questions.

    Args:
        operation: How to combine the answers.
        answers: The answers to the sub-questions.
        options: For a comparison, the thing that each answer is about.
        question: The original question, whose language a yes or no is written in.

    Returns:
        Yes or no, or the option that wins the comparison. `None` if the answers do not decide it.
    """
    if operation is Operation.SAME:
        matches = [_is_same(answers[0], other) for other in answers[1:]]
        return None if None in matches else yes_or_no(all(matches), question)
    if operation is Operation.ALL:
        stances = list(map(polarity, answers))
        return None if None in stances else yes_or_no(all(stances), question)
    keys = (
        _dates(answers)
        if operation in (Operation.EARLIEST, Operation.LATEST)
        else _amounts(answers)
    )
    if len(keys) != len(answers):
        return None
    best = min(keys) if operation in (Operation.EARLIEST, Operation.LEAST) else max(keys)
    return options[keys.index(best)] if keys.count(best) == 1 else None


def _dates(answers: Sequence[str]) -> list[Any]:
    """Parse dates, cut to the precision that all share: 1990 is not before March 1990."""
    dates = list(filter(None, map(parse_date, answers)))
    return [date[: min(map(len, dates))] for date in dates]


def _amounts(answers: Sequence[str]) -> list[Any]:
    """Parse one amount from each answer that has exactly one. Return none if their units differ."""
    amounts = [found[0] for found in map(parse_amounts, answers) if len(found) == 1]
    units = {amount.unit for amount in amounts}
    named = units - {""}
    # A bare 90 may be compared with 80 rooms, but not with 2M or 3bn.
    is_comparable = len(units) == 1 or (len(named) == 1 and len(min(named)) > 2)
    return [amount.value for amount in amounts] if is_comparable else []


def _is_same(one: str, other: str) -> bool | None:
    """Compare two names. Return `None` if that takes knowledge, as for USA and United States."""
    first, second = content_words(one), content_words(other)
    if (
        set(first) == set(second)
        or _is_adjective_of(first, second)
        or _is_adjective_of(second, first)
    ):
        return True
    stems = [{word[:_STEM_LETTERS] for word in found} for found in (first, second)]
    has_initials = any(re.search(r"\b[A-Z]\.?[A-Z]", text) for text in (one, other))
    return None if has_initials or stems[0] & stems[1] else False


def _is_adjective_of(adjective: list[str], name: list[str]) -> bool:
    """Return whether the words are a place's adjective, as Japanese is that of Japan."""
    place = " ".join(name)
    forms = [place + ending for ending in ("n", "an", "ian", "ese", "i")]
    return " ".join(adjective) in [*forms, *(place[:-1] + end for end in ("ian", "an", "ese"))]


_SENTENCE_WORDS = 3


def agree(one: str, other: str, question: str = "") -> bool:
    """Return whether two answers say the same thing.

    Answers are compared by yes or no, then by their numbers, then by their names. One may add
    detail to the other, but may not contradict it. Words and numbers from `question` are ignored.
    """
    if is_unsure(one) or is_unsure(other):
        return False
    if polarity(one) is not None or polarity(other) is not None:
        return _stance(one) == _stance(other)
    if is_negated(one) != is_negated(other):
        return False
    given = {amount.value for amount in parse_amounts(question)}
    figures = [{a.value for a in parse_amounts(text)} - given for text in (one, other)]
    if all(figures) and not _is_nested(*figures):
        return False
    asked = set(content_words(question))
    names = [set(name_words(text)) - asked for text in (one, other)]
    if all(names) or all(figures):
        return _is_nested(*names)
    if is_chinese(one) and is_chinese(other):
        first, second = sorted(("".join(words(text)) for text in (one, other)), key=len)
        return first in second
    new = [set(content_words(text)) - asked for text in (one, other)]
    if all(new):
        return _is_nested(*new)
    # Both only repeat words of the question, so compare which of its options each names first.
    short, long = sorted((_options_in(text, asked) for text in (one, other)), key=len)
    return bool(short) and short == long[: len(short)]


def _stance(text: str) -> bool | None:
    """Read a reply as yes or no. A sentence is a yes unless negated. A bare name is neither."""
    if (stated := polarity(text)) is not None:
        return stated
    return not is_negated(text) if len(words(text)) >= _SENTENCE_WORDS else None


def _options_in(text: str, asked: set[str]) -> list[str]:
    return [word for word in name_words(text) if word in asked] or content_words(text)


def _is_nested(one: set[str] | set[float], other: set[str] | set[float]) -> bool:
    return set(one) <= set(other) or set(other) <= set(one)
