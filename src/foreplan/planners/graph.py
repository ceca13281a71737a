"""The default planner: one model call writes the plan as a Python function.

While the reply streams in, each checked prefix is offered as a draft, so that its reads can start.
The whole script then goes through the checker and the `lints`. Errors are sent back for repair, a
bounded number of times. Warnings, which may be false alarms, are sent back once. A plan that
passes is tried with its writes held, and is sent back if that shows a mistake (`trial_feedback`).

The prompts and messages here are tuned for small models. Rerun the planning benchmarks after
changing any of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from foreplan.errors import Diagnostic, LimitError, ModelError, PlanError
from foreplan.models import Message, Reply, Request
from foreplan.models.prompting import example_messages, few_shot_messages
from foreplan.plan import Checker, Plan, ToolSpec
from foreplan.plan.expressions import Expr
from foreplan.plan.formats.replies import find_plan, is_json
from foreplan.plan.plan import has_return
from foreplan.plan.script import read_script
from foreplan.plan.spec import script_name
from foreplan.plan.steps import tools_called
from foreplan.plan.syntax.parser import parse_source
from foreplan.planners.common.copied_results import find_excerpts
from foreplan.planners.common.final_answer import with_answer_if_needed
from foreplan.planners.common.lints import (
    find_likely_causes,
    find_mistakes,
    find_warnings,
    ignores_tools,
)
from foreplan.planners.common.prompting import (
    describe_task,
    format_diagnostics,
    raise_if_declined,
    reply_text,
    script_as_reply,
    select_tools,
    signature_lookup,
)
from foreplan.planners.common.task_function import (
    as_function,
    extract_script,
    function_prefill,
    unwrap_script,
)
from foreplan.planners.protocol import Brief
from foreplan.planners.trial_feedback import Feedback, PlanTrials
from foreplan.prompts import date_line, prompt


@dataclass(frozen=True)
class GraphPlanner:
    """The default planner, which has the model write the whole plan in one call.

    Attributes:
        repairs: The maximum number of times that a plan is sent back for repair.
        max_tools: The maximum number of tools whose signatures are in the first prompt. The others
            are listed with a summary. By default all are shown, if they fit the model's context.
    """

    repairs: int = 2
    max_tools: int | None = None
    takes_candidates = True

    async def plan(self, brief: Brief) -> Plan:
        trials = PlanTrials(brief)
        try:
            return await self._write(brief, trials)
        except (PlanError, ModelError, LimitError):
            if not trials.best:
                raise
            return trials.best  # if it fails, the run's recovery takes over

    async def _write(self, brief: Brief, trials: PlanTrials) -> Plan:
        shown = select_tools(brief, self.max_tools)
        first, lookup = plan_request(brief, shown), signature_lookup(brief, shown)
        script = brief.to_repair
        diagnostics = (
            (*brief.checker.check_text(script).faults, *brief.objections) if script else ()
        )
        should_restart = has_warned = False
        feedback, seen = None, ""

        for attempt in range(self.repairs + 1):
            if feedback:
                request, feedback = _trial_request(brief, script or "", feedback, shown), None
            elif should_restart:
                request = _restart_request(brief, script, diagnostics, shown)
            else:
                repair = _repair_messages(brief, script, diagnostics) if diagnostics else ()
                request = replace(first, messages=(*first.messages, *repair))
            seen += f"{request.text}\n"
            reply = await lookup.complete(request, partial(_DraftListener, brief))
            brief.on_text(reply.text)
            raise_if_declined(brief, reply)
            previous, script = script, extract_script(reply.text, brief.checker)
            # A model that repeats itself will do so again while it can see its script.
            should_restart = script == previous and not brief.to_repair
            try:
                plan = _check_reply(reply, script, brief, seen, replaces=trials.best)
            except PlanError as error:
                diagnostics = error.faults
                brief.on_rejected(format_diagnostics(diagnostics, script))
                lookup.add_matches(str(error))
                continue
            if brief.to_repair:
                return plan
            is_last = attempt == self.repairs
            # A warning may be a false alarm, so warnings are sent back only once.
            if not (is_last or has_warned):
                diagnostics = tuple(find_warnings(script, brief))
                if ignores_tools(script, brief):
                    diagnostics, should_restart = (Diagnostic(prompt("graph_no_tool")),), True
                if has_warned := bool(diagnostics):
                    brief.on_rejected(format_diagnostics(diagnostics, script))
                    continue
            if not (feedback := await trials.feedback(plan, script, is_last=is_last)):
                return trials.best or plan
            brief.on_rejected(format_diagnostics(feedback.problems, script))
            brief = replace(brief, on_draft=None)  # the engine ignores drafts after a trial
        gave_up = f"{brief.model.name} wrote no valid plan in {self.repairs + 1} tries."
        raise PlanError(
            [Diagnostic(f"{gave_up} Reword the goal, or use a stronger model."), *diagnostics]
        )


def plan_request(brief: Brief, shown: Sequence[ToolSpec]) -> Request:
    """Build the request for a plan: the fixed prefix, any saved plans as examples, and the task."""
    shared, examples = few_shot_messages("graph"), []
    for goal, inputs, plan in reversed(brief.examples):
        called = tools_called(*plan.steps)
        used = [spec for spec in brief.checker.tools.values() if spec.name in called]
        asked = describe_task(Brief(goal, dict(inputs), Checker(used), brief.model), used)
        examples.append((asked, as_function(goal, inputs, plan.to_script(), returns={})))
    task = describe_task(brief, shown)
    return Request(
        (*shared, *example_messages(examples), Message("user", task)),
        shared_messages=len(shared),
        shared_text=task.partition(date_line(brief.today))[0] if brief.today else "",
        prefill=function_prefill(brief),
        is_streamed=True,
    )


def _trial_request(
    brief: Brief, script: str, feedback: Feedback, shown: Sequence[ToolSpec]
) -> Request:
    """Build the request after a trial. A model that has copied its script is not shown it."""
    if feedback.is_repeat:
        seen = feedback.results and prompt("trial_restart", results=feedback.results)
        informed = replace(brief, background=f"{brief.background}\n{seen}".strip())
        return _restart_request(informed, script, feedback.problems, shown)
    request, problems = plan_request(brief, shown), format_diagnostics(feedback.problems, script)
    report = prompt("trial_report", results=feedback.results, problems=problems)
    asked = prompt("trial_fix" if feedback.opening else "trial_confirm")
    messages = script_as_reply(brief, script), Message("user", f"{report}\n\n{asked}")
    prefill = function_prefill(brief, feedback.opening)
    return replace(request, messages=(*request.messages, *messages), prefill=prefill)


def _restart_request(
    brief: Brief, script: str | None, diagnostics: tuple[Diagnostic, ...], shown: Sequence[ToolSpec]
) -> Request:
    """Build a request with the errors but not the script, which a small model would just copy."""
    note = prompt("graph_restart", errors=format_diagnostics(diagnostics, script or ""))
    return plan_request(replace(brief, background=f"{brief.background}\n{note}".strip()), shown)


def _repair_messages(
    brief: Brief, script: str | None, diagnostics: tuple[Diagnostic, ...]
) -> tuple[Message, Message]:
    """Return the model's script, and a message that lists its errors."""
    name = "graph_refine" if set(diagnostics) <= set(brief.objections) else "graph_repair"
    asked = prompt(name, errors=format_diagnostics(diagnostics, script or ""))
    return script_as_reply(brief, script or ""), Message("user", asked)


def _check_reply(reply: Reply, script: str, brief: Brief, seen: str, replaces: Plan | None) -> Plan:
    """Check a reply's script, and make sure that it has an output. Raises `PlanError`."""
    text = reply_text(reply)
    checked = brief.checker.check_text(script)
    may_be_prose = not (brief.checker.tools or brief.to_repair or brief.checker.returns)
    if checked.faults and may_be_prose and not find_plan(text):
        return Plan(output=Expr.of(text.strip()), ordered=True)  # with no tools, prose is an answer
    causes = find_likely_causes(script, brief.checker) if checked.faults else []
    mistakes = *find_mistakes(script, brief.checker), *find_excerpts(script, seen)
    if diagnostics := [*causes, *checked.faults, *mistakes]:
        raise PlanError(diagnostics)
    plan = checked.plan
    returns = has_return(plan)
    if not returns and replaces and replaces.script:  # a patch would pass for the whole plan
        raise PlanError([Diagnostic("it has no `return`, so it is only a part of the function.")])
    if not returns and brief.checker.max_steps == 1 and plan.steps:  # no step is left to answer
        return replace(plan, output=Expr.parse(script_name(plan.steps[-1].id)), script=None)
    # A user's plan that only needed repair keeps its lack of an output.
    is_users_plan = brief.to_repair and not brief.objections
    return plan if returns or is_users_plan else with_answer_if_needed(plan, brief)


class _DraftListener:
    """A listener that passes each checked prefix of a streaming plan to `Brief.on_draft`."""

    def __init__(self, brief: Brief) -> None:
        self._brief = brief
        self._text = ""
        self._steps_offered = 0

    def __call__(self, chunk: str) -> None:
        self._text += chunk
        self._brief.on_text(self._text)
        if "\n" in chunk and self._brief.on_draft and (draft := self._draft()):
            self._steps_offered = len(draft.steps)
            self._brief.on_draft(draft)

    def _draft(self) -> Plan | None:
        """Return the complete statements so far, if they pass the checker and add a step."""
        try:
            script = find_plan(self._text[: self._text.rfind("\n") + 1])
            if script is None or is_json(script):
                return None
            parse_source(script)  # stubs and example calls can only be removed once it parses
        except PlanError:
            return None
        script = unwrap_script(script, self._brief.checker) + "\n"
        reading = read_script(script, self._brief.checker.symbols, unfinished=True)
        if reading.diagnostics or len(reading.steps) <= self._steps_offered:
            return None
        checked = self._brief.checker.check(Plan(reading.steps, ordered=True))
        return None if checked.faults else checked.plan
