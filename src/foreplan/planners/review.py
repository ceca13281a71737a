"""Plan review: a model lists a plan's problems, and the plan is refined until it finds none."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

from foreplan.engine.limits import require_number
from foreplan.errors import Diagnostic, PlanError
from foreplan.models import Model
from foreplan.models.prompting import few_shot_messages, typed_answer
from foreplan.models.resolve import is_weak
from foreplan.plan import Plan
from foreplan.plan.checking.calls import constant_value
from foreplan.plan.formats.outline import (
    Complexity,
    Outline,
    Subtask,
    leaves,
    outline_of,
    subtasks,
    write_outline,
)
from foreplan.plan.schemas.types import record
from foreplan.plan.spec import THINK
from foreplan.plan.steps import CallStep, is_subgoal, tools_called
from foreplan.planners.agreement import confirmed_plan
from foreplan.planners.assessment import Assessment, assess_plan
from foreplan.planners.common.outlines import ListGrammar, outline_to_plan, request_outline
from foreplan.planners.common.prompting import describe_task, select_tools
from foreplan.planners.common.write_access import unasked_writes
from foreplan.planners.findings import REVIEWS_KEY, FindingKind, Review, ReviewFinding
from foreplan.planners.graph import GraphPlanner
from foreplan.planners.protocol import Brief, Planner, takes_candidates
from foreplan.prompts import prompt, worked_examples

_MAX_FINDINGS = 5
_MAX_ADDED_SUBTASKS = 3

logger = logging.getLogger("foreplan")


@dataclass(frozen=True)
class Reviewed:
    """A planner that has another planner's plan reviewed and refined.

    Each version is tried first, and the reviewer sees what it would change and return. The best
    version wins: one that works in its trial, then by score, then by fewest findings, then the
    earliest. If a review cannot be parsed, planning fails, so no unreviewed plan runs.

    Attributes:
        planner: The planner that writes the first version.
        critic: The model that reviews and scores each version. With `None`, the planner's model
            reviews its own work, and there is no score.
        rounds: The maximum number of reviews. Each but the last may be followed by a refinement.

    Raises:
        InputError: `rounds` is not a positive integer.
    """

    planner: Planner = field(default_factory=GraphPlanner)
    critic: Model | None = None
    rounds: int = 3

    def __post_init__(self) -> None:
        require_number("rounds", self.rounds, least=1)

    @property
    def takes_candidates(self) -> bool:
        return takes_candidates(self.planner)

    async def plan(self, brief: Brief) -> Plan:
        alone = replace(brief, on_draft=None, candidates=1)
        plan = await review_and_refine(self, alone, await self.planner.plan(alone))
        if _plan_outline(plan):  # each subgoal has its own vote
            return plan
        voting = brief if self.takes_candidates else alone
        if (chosen := await confirmed_plan(voting, GraphPlanner(), [plan])) != plan:
            brief.request_review("The reviewed plan fails, and no model has reviewed this one.", ())
        return chosen


async def review_and_refine(reviewed: Reviewed, brief: Brief, plan: Plan) -> Plan:
    """Run the review loop on a plan, record every version in the notebook, and return the best."""
    critic = reviewed.critic and brief.enlist(reviewed.critic)
    versions = [(plan, await _review(brief, plan, critic))]
    while len(versions) < reviewed.rounds:
        review = versions[-1][1]
        if review.is_advisory or not review.findings:
            break
        try:
            plan = await refine_plan(brief, plan, review.findings)
        except PlanError:
            break
        if any(plan == earlier for earlier, _ in versions):
            break
        versions.append((plan, await _review(brief, plan, critic)))

    best, best_review = max(versions, key=lambda pair: _rank(pair[1]))
    brief.notebook[REVIEWS_KEY] = [
        {"plan": plan.to_script(), "is_chosen": plan is best, **asdict(review)}
        for plan, review in versions
    ]
    for finding in () if best_review.is_advisory else best_review.findings:
        logger.warning("The review still finds: %s", finding)
    brief.on_text(best.to_script())
    return best


async def refine_plan(brief: Brief, plan: Plan, findings: Sequence[ReviewFinding]) -> Plan:
    """Have the model make the smallest change that addresses the findings.

    A plan of subgoals is refined as an outline, and any other as a script.

    Raises:
        PlanError: The model wrote no valid plan.
    """
    if not (outline := _plan_outline(plan)):
        objections = tuple(Diagnostic(str(finding)) for finding in findings)
        repair = replace(brief, to_repair=plan.to_script(), objections=objections, on_draft=None)
        return await GraphPlanner().plan(repair)

    grammar = ListGrammar(1, len(leaves(outline)) + _MAX_ADDED_SUBTASKS, annotated=True)
    listed = "\n".join(f"- {finding}" for finding in findings)
    new = await request_outline(
        brief, "outline_refine", grammar, outline=write_outline(outline), flaws=listed
    )
    calls = (step for step in plan.steps if isinstance(step, CallStep))
    kept = {
        n: constant_value(v) for s in calls for n, v in s.args.items() if n in ("split", "one_call")
    }

    def options(subtask: Subtask) -> dict[str, object]:
        return kept if subtask.complexity is Complexity.HIGH else kept | {"split": 0}

    return outline_to_plan(brief, new, options, summarize=_ends_with_summary(plan))


async def _review(brief: Brief, plan: Plan, critic: Model | None) -> Review:
    """Ask the critic for a scored review, or else the planner's model for findings only."""
    brief = replace(brief, model=critic or brief.model)
    outline = _plan_outline(plan)
    steps = [part.label for part in subtasks(outline)] or [step.id for step in plan.steps]
    used = [spec for spec in brief.checker.tools.values() if spec.name in tools_called(*plan.steps)]
    shown = select_tools(brief, first=used)
    written = write_outline(outline) or plan.to_script().rstrip()
    assessment = None if outline else await assess_plan(brief, plan)
    if assessment and (report := assessment.as_report()):
        written += f"\n\n{report}"

    finding = record(
        {
            "note": {"type": "string"},
            "kind": {"enum": [kind.value for kind in FindingKind]},
            "step": {"enum": [*steps, None]},
        }
    )
    properties = {"findings": {"type": "array", "items": finding, "maxItems": _MAX_FINDINGS}}
    scored = {"score": {"enum": list(range(1, 11))}} if critic else {}
    low, high = (f', "score": {score}' if critic else "" for score in (4, 10))
    examples = worked_examples("review_examples", low=low, high=high)
    answer = await typed_answer(
        brief.model,
        prompt("review_request", task=describe_task(brief, shown), plan=written),
        record({**properties, **scored}),
        few_shot_messages("review_critic" if critic else "review_self", examples),
        normalize=partial(_normalize_answer, steps=steps),
    )
    errors = _proven_errors(brief, plan, assessment)
    found = (
        ReviewFinding(FindingKind(f["kind"]), f["step"], f["note"]) for f in answer["findings"]
    )
    score = answer.get("score")
    if not (assessment and is_weak(brief.model)):
        return Review(tuple(dict.fromkeys([*errors, *found])), score, bool(errors))
    # A weak model finds fault with right plans too, and then spoils them, so the trial decides.
    doubts = (ReviewFinding(FindingKind.VAGUE, None, p.message) for p in assessment.problems)
    if evident := errors or list(doubts):
        return Review(tuple(evident), score, bool(errors))
    return Review(tuple(dict.fromkeys(found)), score, is_advisory=True)


def _proven_errors(brief: Brief, plan: Plan, assessment: Assessment | None) -> list[ReviewFinding]:
    """Return the findings that hold whatever a reviewer thinks."""
    errors = [
        ReviewFinding(FindingKind.REDUNDANT, None, f"`{name}` changes data to answer a question.")
        for name in sorted(unasked_writes(brief).intersection(tools_called(*plan.steps)))
    ]
    if assessment and assessment.has_failed:
        errors += [
            ReviewFinding(FindingKind.INFEASIBLE, None, p.message) for p in assessment.problems
        ]
    return errors


def _normalize_answer(answer: Any, steps: list[str]) -> Any:
    """Fix what a server that ignores the schema may write: `missing_step`, a wrong step, or 8.5."""
    if not isinstance(answer, dict) or not isinstance(answer.get("findings"), list):
        return answer
    for finding in (found for found in answer["findings"] if isinstance(found, dict)):
        finding["kind"] = str(finding.get("kind")).lower().replace("_", " ").replace("-", " ")
        finding["step"] = str(finding.get("step")) if str(finding.get("step")) in steps else None
    score = (
        {"score": int(answer["score"])}
        if isinstance(answer.get("score"), float) and 1 <= answer["score"] <= 10
        else {}
    )
    return answer | score | {"findings": answer["findings"][:_MAX_FINDINGS]}


def _rank(review: Review) -> tuple[bool, bool, int, int]:
    return not review.has_errors, review.is_advisory, review.score or 0, -len(review.findings)


def _plan_outline(plan: Plan) -> Outline:
    """Return a plan's outline, or `()` unless it has only subgoals and perhaps a summary."""
    work = plan.steps[:-1] if _ends_with_summary(plan) else plan.steps
    return outline_of(plan.steps) if all(map(is_subgoal, work)) else ()


def _ends_with_summary(plan: Plan) -> bool:
    return any(isinstance(step, CallStep) and step.tool == THINK.name for step in plan.steps[-1:])
