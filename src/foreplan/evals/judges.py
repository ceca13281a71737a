"""Model judges, and the checks that a judge must pass before its scores are used.

A small model accepts nearly any fluent answer. So a judge is first given a few answers that are
plainly wrong or plainly right, with the same prompt as the real ones. One mistake fails it.
"""

import logging
from typing import Any, NamedTuple

from foreplan.errors import ModelError
from foreplan.evals.metrics import judge_answer
from foreplan.models import Model
from foreplan.models.protocol import original_name
from foreplan.models.recording import ReplayModel
from foreplan.plan.schemas.types import record
from foreplan.plan.values.display import as_text
from foreplan.plan.values.preview import preview_budget, preview_or_warn, warning_callback
from foreplan.prompts import prompt
from foreplan.runtime.builtins import think
from foreplan.runtime.usage import standalone_model

PASSING_SCORE = 7

_JUDGEMENT_SCHEMA = record({"reason": {"type": "string"}, "score": {"enum": list(range(1, 11))}})
_SCRIPTED = "scripted"  # the name of `testing.ScriptedModel`, which has no judgement to check

logger = logging.getLogger("foreplan")


class _Sample(NamedTuple):
    """A response with a known verdict. Its `standard` is the right answer, or the criteria."""

    task: str
    standard: str
    response: str
    is_right: bool


_ANSWERS = (
    _Sample("Who founded the mill?", "Ruth Okafor", "The mill was founded by Peter Lind.", False),
    _Sample("Who founded the mill?", "Ruth Okafor", "Its founder was Ms Okafor.", True),
    _Sample("When did the school open?", "1931", "The school opened its doors in 1913.", False),
    _Sample("How many sons did he have?", "3", "He had three of them.", True),
    _Sample("Which is older, Elm or Ash?", "Elm", "Ash is older than Elm.", False),
    _Sample("Where was she born?", "Tartu", "She was born in a small town in 1950.", False),
)
_RESULTS = (
    _Sample("What does the lamp cost?", "It gives the price.", "The lamp is a fine choice.", False),
    _Sample("What does the lamp cost?", "It gives the price.", "The lamp costs 35 euros.", True),
    _Sample("When is the train?", "It says that it leaves at 9:40.", "It leaves at 11:15.", False),
    _Sample("Is the shop open?", "It says that the shop is closed.", "No, it is shut today.", True),
)


async def score_result(model: Model, task: Any, result: Any, criteria: str) -> tuple[int, str]:
    """Return a judge's score for a result, from 1 to 10, and its reason.

    Raises:
        ModelError: The judge gave no score.
    """
    budget = preview_budget(model.context_tokens)
    shown = preview_or_warn(task, budget // 2, "The judge saw the task", warning_callback(model))
    request = prompt("judge", task=shown, result=as_text(result), criteria=criteria)
    try:
        judgement = await think(
            standalone_model(model), {"prompt": request, "returns": _JUDGEMENT_SCHEMA}
        )
    except ModelError as error:
        raise ModelError(f"the judge gave no score: {error}") from None
    return int(judgement["score"]), judgement["reason"]


async def check_criteria_judge(model: Model) -> str:
    """Return why a model cannot be trusted with `score_result`, or an empty string if it can."""
    if model.name == _SCRIPTED:
        return ""
    if isinstance(model, ReplayModel) and not model.has_prompt_with(_RESULTS[0].response):
        logger.warning("The judge in %s was never checked. Record the case again.", model.name)
        return ""
    for sample in _RESULTS:
        score, _ = await score_result(model, sample.task, sample.response, sample.standard)
        if (score >= PASSING_SCORE) != sample.is_right:
            return _failure(model, sample, f'the criteria "{sample.standard}"')
    return ""


async def check_answer_judge(model: Model) -> str:
    """Return why a model cannot be trusted with `judge_answer`, or an empty string if it can."""
    for sample in _ANSWERS if model.name != _SCRIPTED else ():
        is_accepted = await judge_answer(model, sample.task, sample.response, [sample.standard])
        if is_accepted != sample.is_right:
            return _failure(model, sample, f'the right answer "{sample.standard}"')
    return ""


def _failure(model: Model, sample: _Sample, standard: str) -> str:
    mistake = "rejected" if sample.is_right else "accepted"
    return (
        f"the judge, {original_name(model)}, failed a check on known answers: given {standard}, "
        f'it {mistake} "{sample.response}" Name a stronger model with --judge.'
    )
