"""Grading: run a case, and check the run against the case's expectations."""

import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from foreplan._util.files import read_text
from foreplan._util.text import normalize_nfc
from foreplan.agents import Agent
from foreplan.errors import ForeplanError
from foreplan.evals.cases import Case
from foreplan.evals.judges import PASSING_SCORE, check_criteria_judge, score_result
from foreplan.models import Model
from foreplan.models.recording import ReplayModel
from foreplan.plan.expressions import ExpressionError
from foreplan.plan.formats.templates import follow_path
from foreplan.plan.values.display import as_text, to_jsonable
from foreplan.plan.values.preview import preview
from foreplan.plan.values.types import json_type
from foreplan.runtime import Run
from foreplan.runtime.run import failed_without_model_reply

_PREVIEW_BYTES = 300


@dataclass(frozen=True)
class Verdict:
    """The outcome of a case.

    Attributes:
        case: The case.
        problems: Why it failed. This is empty if it passed.
        run: The run, or `None` if it could not start.
        result: The value at the case's `result_field`.
        score: The judge's score from 1 to 10, or `None` if no judge was asked, or the
            judge failed its check.
        seconds: The time taken, including the judge's.
    """

    case: Case
    problems: tuple[str, ...]
    run: Run | None = None
    result: Any = None
    score: int | None = None
    seconds: float = 0.0

    @property
    def passed(self) -> bool:
        """Whether the run met every expectation."""
        return not self.problems

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict as `foreplan eval --json` prints it."""
        return {
            "case": self.case.name,
            "title": self.case.title,
            "passed": self.passed,
            "problems": self.problems,
            "result": to_jsonable(self.result, nan=True),
            "score": self.score,
            "run": self.run and self.run.id,
            "status": self.run and self.run.status,
            "usage": self.run and asdict(self.run.usage),
            "seconds": round(self.seconds, 2),
        }


async def evaluate(
    case: Case,
    agent: Agent,
    judge: Model | None = None,
    *,
    judge_checks: dict[str, str] | None = None,
) -> Verdict:
    """Run a case, with real tool calls, and grade the result.

    Args:
        case: The case.
        agent: The agent that runs it.
        judge: The model that scores the result against the case's criteria. It defaults to the
            agent's model. A score of 7 or more passes. The case fails if the judge misjudges one
            of four results with known verdicts.
        judge_checks: Keeps the outcome of that check by the judge's name. Pass one dict for many
            cases, to check each judge only once.

    Returns:
        The verdict. A Foreplan error is not raised, but listed in its `problems`.
    """
    started, run, result, score = time.monotonic(), None, None, None
    problems: list[str] = []
    try:
        run = await _run_case(case, agent)
        if failed_without_model_reply(run):
            problems.append(f"the model did not answer: {run.reason}")
        elif run.status is not case.status:
            reason = run.reason or "no error"
            problems.append(f"the run is {run.status}, not {case.status}: {reason}")
        else:
            result = follow_path(run.to_dict(), case.result_field)
            problems += _missing_content(case, result)
        if case.criteria and not problems:
            checks = {} if judge_checks is None else judge_checks
            score, problems = await _judge(judge or agent.model, checks, case, result)
    except ExpressionError as error:
        problems.append(f"the run has no `{case.result_field}`: {error}")
    except ForeplanError as error:
        problems.append(str(error))
    if isinstance(agent.model, ReplayModel) and agent.model.misses:
        problems = agent.model.misses[:1]  # the other problems may be its consequences
    return Verdict(case, tuple(problems), run, result, score, time.monotonic() - started)


async def _run_case(case: Case, agent: Agent) -> Run:
    parameters = agent.definition.parameters
    strings = {name for name, p in parameters.items() if p.schema.get("type") == "string"}
    inputs = case.inputs | {name: text for name, text in case.raw_inputs.items() if name in strings}
    if case.plan:
        return await agent.execute(read_text(case.plan), inputs=inputs, context=case.context)
    return await agent.run(
        case.prompt, inputs=inputs, context=case.context, planning_override=case.planning_override
    )


def _missing_content(case: Case, result: Any) -> Iterator[str]:
    """Yield a problem for each expected string that the result does not contain.

    In a list of scalars, a whole item must match: `s1` is not in `["s10"]`.
    """
    is_scalar_list = json_type(result) == "array" and {"array", "object"}.isdisjoint(
        map(json_type, result)
    )
    content = list(map(_normalize, result)) if is_scalar_list else _normalize(result)
    for expected in case.expected_contains:
        spellings = expected, as_text([expected])[2:-2]  # also with JSON escapes
        if not any(_normalize(spelling) in content for spelling in spellings):
            what = f"`{expected}` as a whole item" if is_scalar_list else f"`{expected}`"
            yield f"`{case.result_field}` lacks {what}. It is: {preview(result, _PREVIEW_BYTES)}"


async def _judge(
    model: Model, checks: dict[str, str], case: Case, result: Any
) -> tuple[int | None, list[str]]:
    """Return the score of a result and its problems. A judge that fails its check gives none."""
    if model.name not in checks:
        checks[model.name] = await check_criteria_judge(model)
    if failure := checks[model.name]:
        return None, [f"there is no score, as {failure}"]
    score, reason = await score_result(
        model, case.prompt or case.inputs, result, case.criteria or ""
    )
    return score, [f"the judge gave {score} of 10: {reason}"] * (score < PASSING_SCORE)


def _normalize(value: Any) -> str:
    return normalize_nfc(as_text(value)).casefold()
