"""Tries the plans that a model writes, and turns each trial into feedback for it.

A failure that the plan caused is always reported. A plan that ran may still be wrong, so the
results are also searched for `doubts`, which are reported once. A model that is told that nothing
matched tends to loosen its filter, so an empty outcome with no such evidence is questioned only if
the plan cannot write.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from foreplan._util.text import has_phrase
from foreplan.engine.failures import CallRecord
from foreplan.errors import Diagnostic
from foreplan.models.resolve import is_weak
from foreplan.plan import Effect, Plan
from foreplan.plan.schemas.types import result_fields
from foreplan.plan.spec import BUILT_INS, script_tool_name
from foreplan.plan.steps import tools_called
from foreplan.plan.values.display import json_text
from foreplan.plan.values.preview import preview, preview_budget, warning_callback
from foreplan.plan.values.secrets import with_references
from foreplan.planners.common.intent import commands_a_write, names_a_change
from foreplan.planners.common.lints import find_warnings, listing_function
from foreplan.planners.common.prompting import format_diagnostics
from foreplan.planners.common.task_function import FIX_COMMENT
from foreplan.planners.common.tool_selection import can_substitute, write_tools
from foreplan.planners.doubts import Doubt, Evidence
from foreplan.planners.protocol import Brief
from foreplan.planners.revision.progress import format_call, format_value
from foreplan.planners.trials import Trial, TrialStop
from foreplan.prompts import prompt

_PATIENCE_SECONDS = 1.0
"""The most that a trial delays a call which does not depend on the reads in progress."""
_READS_SHOWN_PER_TOOL = 2
_MAX_READS_SHOWN = 8
_MIN_RESULT_BYTES = 100
_MAX_RESULT_BYTES = 4000
_ERROR_BYTES = 600
_VALUE_BYTES = 200
_MAX_DOUBTS = 3
_STATES_A_RULE = re.compile(
    r"(?i)\b(?:must|should|needs?|expected|use|format|starts? with|renamed|did you mean)\b"
)


@dataclass(frozen=True)
class Feedback:
    """What to tell the model about a trial.

    Attributes:
        problems: The failure and the doubts, each with its line.
        results: The reads and what they returned, one a line.
        opening: A comment for the model to complete. Empty if nothing points to a mistake.
        is_repeat: Whether the model has been told this about the same plan before.
    """

    problems: tuple[Diagnostic, ...]
    results: str
    opening: str
    is_repeat: bool = False


class PlanTrials:
    """Tries a model's successive plans for one goal, and keeps the best.

    Attributes:
        best: The plan to run if no better one comes: one with doubts before one that failed, and
            otherwise the latest. `None` until there has been a plan.
    """

    def __init__(self, brief: Brief) -> None:
        self._brief = brief
        self._doubted: Plan | None = None
        self._tried: list[Plan] = []
        self._wrong_keys: set[str] = set()
        self.best: Plan | None = None

    async def feedback(self, plan: Plan, script: str, *, is_last: bool) -> Feedback | None:
        """Try a plan, and return what to send back, or `None` if `best` is to run."""
        brief, doubted = self._brief, self._doubted
        writes = write_tools(plan.steps, brief.checker)
        if doubted and not writes <= write_tools(doubted.steps, brief.checker):
            return None  # a doubt is no reason for a new kind of write
        has_no_choice = is_last and not self.best
        if not (brief.try_plan and brief.may_rewrite and plan.steps) or has_no_choice:
            self.best = plan
            return None
        trial = await brief.try_plan(plan, patience=_PATIENCE_SECONDS)
        evidence = _evidence(brief, script, trial)
        self._wrong_keys |= _failed_keys(trial, evidence).keys()
        # A model that guards against a wrong key turns the error into a wrong answer.
        absent = evidence.absent_keys()
        wrong_keys = {key: line for key, line in absent.items() if key in self._wrong_keys}
        has_failed = trial.is_plan_error or bool(wrong_keys)
        if not has_failed or (trial.failure and not doubted):
            self.best = plan
        if is_last or (doubted and not has_failed):
            return None
        feedback = _feedback(brief, plan, trial, evidence, wrong_keys)
        if feedback and not has_failed:
            self._doubted = plan
        is_repeat = plan in self._tried
        self._tried.append(plan)
        return feedback and replace(feedback, is_repeat=is_repeat)


def feedback_on(brief: Brief, plan: Plan, trial: Trial) -> Feedback | None:
    """Return the feedback on one trial, apart from any earlier plan, or `None` if there is none."""
    evidence = _evidence(brief, plan.to_script(), trial)
    return _feedback(brief, plan, trial, evidence, _failed_keys(trial, evidence))


def describe_refusal(trials: Sequence[Trial]) -> str:
    """Describe the first call that a tool refused, if a later trial found one that it accepts."""
    for number, trial in enumerate(trials, start=1):
        if trial.is_plan_error and trial.failure and (refused := trial.failure.call):
            # A later read may rest on a look-up, which is for each plan to get right.
            later = (read for other in trials[number:] for read in other.reads[:1])
            same_tool = (read for read in later if read.tool == refused.tool)
            earlier = [read.args for read in trial.reads]
            if accepted := next((read for read in same_tool if read.args not in earlier), None):
                return prompt(
                    "trial_refused",
                    refused=format_call(refused),
                    error=format_value(trial.failure.error, _ERROR_BYTES),
                    accepted=format_call(accepted),
                )
    return ""


async def ask_if_unsure(brief: Brief, plan: Plan) -> Plan:
    """Return a finished plan, and request its review if it is a weak model's and a doubt remains.

    A strong model that keeps its plan has usually seen a false alarm. A weak one has just copied.
    """
    if not (brief.try_plan and brief.may_rewrite and is_weak(brief.model)):
        return plan
    script, problems, tools = plan.to_script(), [], brief.checker.tools.values()
    if not tools_called(*plan.steps) and names_a_change(brief.goal, tools):
        problems.append(Diagnostic("the goal asks for a change, and this calls no tool."))
    elif not write_tools(plan.steps, brief.checker) and commands_a_write(brief.goal, tools):
        # The model is not told, since a false alarm would push it to write.
        problems.append(Diagnostic("the goal asks for a change, and this only reads."))
    if plan.steps:
        problems += find_warnings(script, brief)
        trial = await brief.try_plan(plan, patience=_PATIENCE_SECONDS)
        if not trial.failure:
            evidence = _evidence(brief, script, trial)
            problems += [doubt.problem for doubt in _doubts(brief, plan, trial, evidence)]
            if evidence.states_number(trial.output) and (search := _dead_end(brief, plan, trial)):
                made_up = f"{format_call(search)} found nothing, and it answers {trial.output}."
                problems.append(Diagnostic(made_up))
    if problems:
        listed = format_diagnostics(problems[:_MAX_DOUBTS], script)
        brief.request_review(f"The planner is unsure of this plan:\n{listed}", ())
    return plan


def _evidence(brief: Brief, script: str, trial: Trial) -> Evidence:
    return Evidence(script, [brief.inputs, *(read.result for read in trial.reads)])


def _failed_keys(trial: Trial, evidence: Evidence) -> dict[str, int]:
    """Return the line of each absent key that the trial raised a `KeyError` for."""
    error = trial.failure.error if trial.failure else ""
    absent = evidence.absent_keys() if "KeyError" in error else {}
    return {key: line for key, line in absent.items() if f"KeyError: {key!r}" in error}


def _doubts(brief: Brief, plan: Plan, trial: Trial, evidence: Evidence) -> Iterator[Doubt]:
    """Yield the doubts about as much of a plan as its trial has data for."""
    if trial.reads and (trial.failure or _has_every_result(brief, plan, trial)):
        last = trial.line or math.inf
        yield from (one for one in evidence.doubts(brief.goal) if (one.problem.line or 0) <= last)
        yield from () if trial.failure else evidence.ignored_conditions(brief.goal)


def _feedback(
    brief: Brief, plan: Plan, trial: Trial, evidence: Evidence, wrong_keys: dict[str, int]
) -> Feedback | None:
    """Return the feedback on a plan's trial, or `None` if nothing seems wrong."""
    if trial.failure and not trial.is_plan_error:
        return None
    doubts = [*islice(_unknown_names(brief, trial), 1)]
    doubts += islice(_untried_sources(brief, plan, trial, evidence), 1)
    doubts += [evidence.wrong_key(key, line) for key, line in wrong_keys.items()]
    if trial.failure and "string indices" in trial.failure.error:
        doubts += evidence.keys_of_strings()
    doubts += _doubts(brief, plan, trial, evidence)
    doubts = list(dict.fromkeys(doubts))[:_MAX_DOUBTS]
    problems = [doubt.problem for doubt in doubts]
    if (failure := trial.failure) and not (wrong_keys and "KeyError" in failure.error):
        error = preview(" ".join(failure.error.split()), _ERROR_BYTES)
        call = f"{format_call(failure.call)} raised " if failure.call else ""
        problems.insert(0, Diagnostic(call + error, trial.line))
    if problems:
        fix = next((doubt.fix for doubt in doubts if doubt.fix), _argument_fix(trial, evidence))
        opening = f"{FIX_COMMENT} {fix}".rstrip()
        return Feedback(tuple(problems), _describe_reads(brief, trial), opening)
    if _is_empty_match(brief, plan, evidence, trial):
        problem = Diagnostic(prompt("trial_empty", output=format_value(trial.output, _VALUE_BYTES)))
        return Feedback((problem,), _describe_reads(brief, trial), opening="")
    return None


def _describe_reads(brief: Brief, trial: Trial) -> str:
    """List a few reads of each tool. Each is one line of JSON, so it cannot pass for the prompt."""
    sources = trial.failure.sources[:1] if trial.failure else ()
    suspects = {source.step for source in sources}
    counts, shown = Counter[str](), list[CallRecord]()
    for read in trial.reads:
        counts[read.tool] += 1
        has_room = counts[read.tool] <= _READS_SHOWN_PER_TOOL and len(shown) < _MAX_READS_SHOWN
        if has_room or read.step in suspects:
            shown.append(read)
    context_tokens = brief.model.context_tokens
    share = min(preview_budget(context_tokens) // (len(shown) + 1), context_tokens // 16)
    share = max(min(share, _MAX_RESULT_BYTES), _MIN_RESULT_BYTES)
    results = [format_value(read.result, share) for read in shown]
    lines = [f"{format_call(r)} returned {text}" for r, text in zip(shown, results, strict=True)]
    if omitted := len(trial.reads) - len(shown):
        lines.append(f"({omitted} more calls)")
    if omitted or results != [json_text(with_references(read.result)) for read in shown]:
        warning_callback(brief.model)("The planner saw only excerpts of its trial's results.")
    return "\n".join(lines)


def _unknown_names(brief: Brief, trial: Trial) -> Iterator[Doubt]:
    """Find each word of the goal that a tool has refused, and that another tool may list."""
    if not (trial.failure and (call := trial.failure.call)):
        return
    for parameter, value in call.args.items():
        kind = parameter.removesuffix("_id").removesuffix("_ref")
        is_name = isinstance(value, str) and value.istitle() and value in brief.goal
        if is_name and kind != "id" and (lister := listing_function(kind, brief.checker)):
            text = format_value(value, _VALUE_BYTES)
            problem = Diagnostic(prompt("trial_look_up", text=text, lister=lister))
            yield Doubt(problem, f"first find {text} in {lister}(), and then")


def _argument_fix(trial: Trial, evidence: Evidence) -> str:
    """Return the start of a fix for a string that a tool has refused, if the error says how.

    After a mere "not found", a model that is led to replace the string would make one up.
    """
    if not (trial.failure and (call := trial.failure.call)):
        return ""
    error = trial.failure.error
    stated = {name: value for name, value in call.args.items() if evidence.states_string(value)}
    if len(call.args) > 1:
        stated = {k: v for k, v in stated.items() if has_phrase(error, k) or has_phrase(error, v)}
    match list(stated.values()):
        case [refused] if _STATES_A_RULE.search(error):
            return f"replace {format_value(refused, _VALUE_BYTES)} with"
    return ""


def _dead_end(brief: Brief, plan: Plan, trial: Trial) -> CallRecord | None:
    """Return the search whose empty result kept a plan that only reads from its next call."""
    is_all_empty = trial.reads and all(read.result == [] for read in trial.reads)
    if not is_all_empty or write_tools(plan.steps, brief.checker):
        return None
    has_query = any(isinstance(value, str) for value in trial.reads[-1].args.values())
    unreached = set(tools_called(*plan.steps)) - {read.tool for read in trial.reads}
    return trial.reads[-1] if has_query and unreached else None


def _untried_sources(brief: Brief, plan: Plan, trial: Trial, evidence: Evidence) -> Iterator[Doubt]:
    """Find another source for a plan that gave up after an empty search.

    No shorter query is suggested, since that may find something else than was meant.
    """
    says_so = trial.has_output and isinstance(trial.output, str | None)
    has_given_up = trial.failure or says_so or evidence.states_number(trial.output)
    if has_given_up and (search := _dead_end(brief, plan, trial)):
        failed, called = brief.checker.known[search.tool], tools_called(*plan.steps)
        for spec in brief.checker.tools.values():
            is_like = can_substitute(spec, failed) and result_fields(spec.returns)
            if is_like and spec.name not in called:
                problem = Diagnostic(f"{format_call(search)} found nothing.")
                yield Doubt(problem, f"search with {script_tool_name(spec.name)}")


def _has_every_result(brief: Brief, plan: Plan, trial: Trial) -> bool:
    """Return whether the trial has seen a result of each tool that the plan reads from."""
    tools = (brief.checker.known[name] for name in tools_called(*plan.steps))
    wanted = {t.name for t in tools if t.effect is Effect.READ and t.name not in BUILT_INS}
    return trial.stop is TrialStop.FINISHED or wanted <= {read.tool for read in trial.reads}


def _is_empty_match(brief: Brief, plan: Plan, evidence: Evidence, trial: Trial) -> bool:
    """Return whether a plan that only reads has looked for a string, and found nothing."""
    output = trial.output
    is_empty = output is None or (type(output) is not bool and _is_data(output) and not output)
    if not (trial.has_output and is_empty and trial.reads):
        return False
    searches = (read for read in trial.reads if isinstance(read.result, list) and not read.result)
    has_searched = any(isinstance(value, str) for read in searches for value in read.args.values())
    only_reads = not write_tools(plan.steps, brief.checker)
    return only_reads and (has_searched or evidence.compares_strings)


def _is_data(value: Any) -> bool:
    return isinstance(value, str | int | float | list | tuple | set | dict)
