"""Metrics for short answers, and confidence intervals for their means."""

import math
import re
import statistics
from collections import Counter
from collections.abc import Sequence

from foreplan._util.language import words
from foreplan.models import Model
from foreplan.models.prompting import few_shot_messages
from foreplan.models.verification import ask_verdict
from foreplan.qa.reading import one_line_response
from foreplan.runtime.usage import standalone_model

_Z = 1.96  # for 95% confidence
_ARTICLES = ("a", "an", "the")

Interval = tuple[float, float]


def exact_match(prediction: str, answers: Sequence[str]) -> bool:
    """Return whether it equals any answer, ignoring case, accents, punctuation and articles."""
    return any(_tokens(prediction) == _tokens(answer) for answer in answers)


def f1(prediction: str, answers: Sequence[str]) -> float:
    """Return the word-level F1 score against the best-matching answer."""

    def score(answer: str) -> float:
        predicted, expected = Counter(_tokens(prediction)), Counter(_tokens(answer))
        return 2 * (predicted & expected).total() / max(predicted.total() + expected.total(), 1)

    return max(map(score, answers))


async def judge_answer(model: Model, question: str, response: str, answers: Sequence[str]) -> bool:
    """Ask a model whether a response is right. Any wording passes, and a wrong fact fails."""
    request = (
        f"Question: {question}\nRight answer: {' or '.join(answers)}\n"
        f"Response: {one_line_response(response, model)}\nDoes the response give the right answer?"
    )
    examples = few_shot_messages("judge_answer")
    return await ask_verdict(standalone_model(model), request, examples) == "Yes"


def wilson_interval(successes: int, size: int) -> Interval:
    """Return the 95% Wilson score interval of a proportion."""
    centre = (successes + _Z**2 / 2) / (size + _Z**2)
    spread = _Z * math.sqrt(successes * (size - successes) / size + _Z**2 / 4) / (size + _Z**2)
    return max(centre - spread, 0), min(centre + spread, 1)


def mean_interval(scores: Sequence[float]) -> Interval:
    """Return the 95% interval for the mean of scores in [0, 1], by the normal approximation."""
    if len(scores) < 2:
        return 0, 1
    spread = _Z * statistics.stdev(scores) / math.sqrt(len(scores))
    return max(statistics.fmean(scores) - spread, 0), min(statistics.fmean(scores) + spread, 1)


def _tokens(text: str) -> list[str]:
    joined = re.sub(r"(?<=[^\W\d])[.'\u2019](?=[^\W\d])", "", text)  # U.S., O'Neil
    tokens = words(re.sub(r"(?<!\w)[-\u2212](?=\d)", " minus ", joined))
    return [word for word in tokens if word not in _ARTICLES] or tokens
