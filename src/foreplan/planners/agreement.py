"""Confidence by agreement: several plans are sampled and tried, and their outcomes are compared.

A model that is sure of a goal writes different code with the same outcome, and one that is guessing
does not. So the first plan that works runs unasked only if two thirds of the candidates agree with
it (see `outcomes`). Otherwise a person is shown the alternatives. Samples can confirm that plan but
never replace it: it is the one that the planner would have written anyway, and they are worse on
average. Sampling stops as soon as the vote is settled.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from foreplan.engine.questions import format_call
from foreplan.errors import ModelError, PlanError
from foreplan.models import Model, Reply, Request
from foreplan.models.protocol import TextCallback, ignore_text, original_name
from foreplan.plan import Plan
from foreplan.plan.values.display import json_text
from foreplan.plan.values.preview import preview, warning_callback
from foreplan.planners.findings import VOTE_KEY
from foreplan.planners.outcomes import Outcome
from foreplan.planners.protocol import Brief, Planner
from foreplan.planners.trial_feedback import ask_if_unsure, describe_refusal
from foreplan.planners.trials import Trial, TrialStop

_TEMPERATURE = 0.8
_VALUE_BYTES = 300
_MAX_WRITES_LISTED = 5


@dataclass(frozen=True)
class Confirmed:
    """A planner that applies `confirmed_plan` to another."""

    planner: Planner

    async def plan(self, brief: Brief) -> Plan:
        return await confirmed_plan(brief, self.planner)


async def confirmed_plan(
    brief: Brief, planner: Planner, written: Sequence[Plan] = (), *, is_look_up: bool = False
) -> Plan:
    """Return the first plan that works, and request its review unless enough others agree with it.

    Args:
        brief: The goal, and the most plans to compare, as `candidates`.
        planner: Writes each candidate.
        written: Plans that exist already, which are the first candidates.
        is_look_up: Whether the output is only for a later subgoal. See `Outcome`.

    Raises:
        PlanError: No candidate is a valid plan.
    """
    candidates, try_plan = brief.candidates, brief.try_plan
    if candidates == 1 or not try_plan:
        return await ask_if_unsure(brief, written[0] if written else await planner.plan(brief))

    trials: list[Trial] = []

    async def try_fully(plan: Plan, *, patience: float | None = None) -> Trial:
        trials.append(trial := await try_plan(plan))
        return trial

    brief = replace(brief, on_draft=None, try_plan=try_fully, candidates=1)

    async def candidate(number: int) -> Plan:
        if number <= len(written):
            return written[number - 1]
        if number == 1:
            return await planner.plan(brief)
        # The vote is on the plans' logic, so no sample need find a tool's quirk for itself.
        notes = "\n".join(filter(None, [brief.background, describe_refusal(trials)]))
        model = SamplingModel(brief.model, number)
        return await planner.plan(replace(brief, model=model, background=notes))

    quorum = math.ceil(candidates * 2 / 3)
    groups: list[list[Outcome]] = []
    errors: list[PlanError | ModelError] = []
    for number in range(1, candidates + 1):
        try:
            plan = await candidate(number)
        except (PlanError, ModelError) as error:
            if isinstance(error, ModelError) and not groups:
                raise
            errors.append(error)
        else:
            outcome = Outcome(brief, plan, await try_fully(plan), is_look_up)
            if number == 1 and outcome.is_left_to_recovery:
                return await ask_if_unsure(brief, plan)
            _add_vote(groups, outcome)
        votes = _votes(groups[0]) if groups else 0
        # If a person is to be asked, they need a plan that works to choose.
        if votes >= quorum or (votes and votes + candidates - number < quorum):
            break
    if not groups:
        raise errors[0]
    chosen, *others = plans = [group[0].plan for group in groups]
    report = "\n".join(_describe_vote(groups, errors, quorum))
    brief.notebook[VOTE_KEY] = {"report": report, "plans": [plan.to_script() for plan in plans]}
    if _votes(groups[0]) >= quorum:  # but a model can make one mistake every time
        return await ask_if_unsure(brief, chosen)
    brief.request_review(report, others)
    return chosen


@dataclass
class SamplingModel:
    """A model whose replies are sampled, and not greedy."""

    model: Model
    seed: int | None = None

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def context_tokens(self) -> int:
        return self.model.context_tokens

    @property
    def recorded_name(self) -> str:
        return original_name(self.model)

    def warn(self, message: str) -> None:
        warning_callback(self.model)(message)

    async def complete(self, request: Request, on_text: TextCallback = ignore_text) -> Reply:
        sampled = replace(request, temperature=_TEMPERATURE, seed=self.seed)
        return await self.model.complete(sampled, on_text)


def _add_vote(groups: list[list[Outcome]], outcome: Outcome) -> None:
    """Add an outcome to the group that it agrees with, and put those that work first."""
    for group in groups:
        if outcome.plan == group[0].plan or all(map(outcome.agrees_with, group)):
            group.append(outcome)
            break
    else:
        groups.append([outcome])
    groups.sort(key=lambda group: not _votes(group))


def _votes(group: list[Outcome]) -> int:
    return sum(outcome.can_vote for outcome in group)


# Describing a vote


def _describe_vote(
    groups: list[list[Outcome]], errors: list[PlanError | ModelError], quorum: int
) -> Iterator[str]:
    """Yield what each alternative does, with the writes in which it differs from the others."""
    total = sum(map(len, groups)) + len(errors)
    if (votes := _votes(groups[0])) >= quorum:
        yield f"Plan 1 is chosen: {votes} of {total} plans agree on its outcome."
    else:
        yield f"The planner is unsure: {votes} of {total} plans back plan 1, and it needs {quorum}."
    outcomes = [group[0] for group in groups]
    shared = outcomes[0].writes
    for outcome in outcomes:
        shared = shared & outcome.writes
    for number, (outcome, group) in enumerate(zip(outcomes, groups, strict=True), start=1):
        yield f"Plan {number} ({len(group)} of {total}) {_describe_end(outcome.trial)}"
        own = outcome.writes_beyond(shared)
        for write in own[:_MAX_WRITES_LISTED]:
            yield f"  It would call {preview(format_call(write.tool, write.args), _VALUE_BYTES)}"
        if len(own) > _MAX_WRITES_LISTED:
            yield f"  It would make {len(own) - _MAX_WRITES_LISTED} more writes."
        elif not own and outcome.trial.has_all_writes and any(o.writes for o in outcomes):
            yield f"  It would make no {'other ' * bool(shared)}write."
    if shared:
        yield f"Writes that all of them would make: {shared.total()}."
    if errors:
        why = preview(" ".join(str(errors[0]).split()), _VALUE_BYTES)
        yield f"For {len(errors)} of {total} there is no plan: {why}"


def _describe_end(trial: Trial) -> str:
    if trial.failure:
        return f"fails: {preview(json_text(trial.failure.error), _VALUE_BYTES)}"
    if trial.has_output:
        return f"returns {preview(json_text(trial.output), _VALUE_BYTES)}"
    if trial.stop is TrialStop.LIMIT:
        return "could not be tried within the run's limits."
    if trial.has_all_writes and not trial.next_calls:
        return "returns a value that depends on its writes."
    calls = ", ".join(dict.fromkeys(f"`{call.tool}`" for call in trial.next_calls))
    return f"was tried only until it needed the result of {calls or 'a write'}."
