"""Revision of a running plan after a failure, and diagnosis of a failure that was not repaired.

The model sees the plan, its `progress` and the remedies that the recovery policy allows. It replies
with a patch or a new script, which `amendments` merges into the plan and validates. If only
subgoals have failed, `subgoals` replaces them instead.
"""

from dataclasses import replace

from foreplan.engine import Cause, Remedy
from foreplan.engine.snapshots import RevisionContext
from foreplan.errors import Diagnostic, PlanError
from foreplan.models import Message, Request
from foreplan.models.prompting import answer_text
from foreplan.models.resolve import is_weak
from foreplan.plan import Plan, ToolSpec
from foreplan.plan.plan import has_return
from foreplan.plan.spec import script_name, script_tool_name
from foreplan.plan.steps import tools_called
from foreplan.plan.values.preview import preview, preview_budget
from foreplan.planners.common.copied_results import find_excerpts, without_copies
from foreplan.planners.common.final_answer import with_final_answer
from foreplan.planners.common.lints import find_mistakes
from foreplan.planners.common.prompting import (
    format_diagnostics,
    instructed_message,
    reply_text,
    script_as_reply,
    select_tools,
    signature_lookup,
)
from foreplan.planners.common.task_function import (
    FIX_COMMENT,
    extract_script,
    function_prefill,
    lines_prefill,
)
from foreplan.planners.common.tool_selection import relevant_tools, write_tools
from foreplan.planners.graph import plan_request
from foreplan.planners.protocol import Brief
from foreplan.planners.revision.amendments import read_amendment, validate_amendment
from foreplan.planners.revision.progress import describe_progress, describe_remedies
from foreplan.planners.revision.subgoals import only_subgoals_failed, replace_subgoals
from foreplan.prompts import prompt

_MAX_ATTEMPTS = 3

_SIMILAR_TOOLS = 4
_DIAGNOSIS_BYTES = 1000


async def revise(brief: Brief, context: RevisionContext) -> Plan:
    """Have the model revise a plan.

    The request continues the one that asked for the plan, so a server has most of it cached.

    Returns:
        The whole plan, revised and checked.

    Raises:
        PlanError: The model wrote no valid revision, or a weak one has left out a write.
    """
    if only_subgoals_failed(context):
        return await replace_subgoals(brief, context)
    script, report = context.progress.plan.to_script(), describe_progress(brief, context)
    related = _related_tools(brief, context)
    shown = select_tools(brief, first=related, beside=f"{script}\n{report}")
    first, lookup = plan_request(brief, shown), signature_lookup(brief, shown)
    lookup.add(tools_called(*context.progress.plan.steps))
    tools = list({spec.name: spec for spec in (*related, *shown)}.values())
    # A whole new script counts as another approach.
    may_rewrite = Remedy.APPROACH in context.remedies
    form = prompt("revise_whole" if may_rewrite else "revise_patch")
    asked = prompt(
        "revise_request", progress=report, advice=describe_remedies(context, tools), how=form
    )
    plan = script_as_reply(brief, script)
    opening = messages = (*first.messages, plan, Message("user", asked))
    prefill = function_prefill(brief, FIX_COMMENT) if may_rewrite else lines_prefill()
    for _ in range(_MAX_ATTEMPTS):
        reply = await lookup.complete(replace(first, messages=messages, prefill=prefill))
        script = extract_script(reply.text, brief.checker)
        try:
            reply_text(reply)  # raises if the reply is empty or cut off
            revised = _check_revision(script, brief, context, seen=f"{first.text}\n{report}")
        except PlanError as error:
            diagnostics = error.faults
        else:
            _require_pending_writes(revised, brief, context)
            return revised
        brief.on_rejected(errors := format_diagnostics(diagnostics, script))
        retry = prompt("revise_repair", errors=errors, how=form)
        messages = (*opening, script_as_reply(brief, script), Message("user", retry))
    gave_up = f"{brief.model.name} wrote no valid revision in {_MAX_ATTEMPTS} tries"
    raise PlanError([Diagnostic(f"{gave_up} ({diagnostics[0]})")])


async def diagnose(brief: Brief, context: RevisionContext) -> str:
    """Return the model's short explanation of why a run has stopped."""
    plan = preview(context.progress.plan.to_script(), preview_budget(brief.model.context_tokens))
    report = describe_progress(brief, context)
    asked = prompt("diagnose", goal=brief.goal, plan=plan.rstrip(), progress=report)
    reply = await brief.model.complete(Request((instructed_message(brief, asked),)))
    return preview(" ".join(answer_text(reply).split()), _DIAGNOSIS_BYTES)


def _related_tools(brief: Brief, context: RevisionContext) -> list[ToolSpec]:
    """Return the failed tools, their substitutes, the plan's tools, and any that people name."""
    known, progress = brief.checker.tools, context.progress
    suspects = [step for step in progress.plan.steps if step.id in progress.suspects[:2]]
    failed_tools = [known[name] for name in tools_called(*suspects) if name in known]
    query = " ".join(f"{spec.name} {spec.description}" for spec in failed_tools)
    similar = relevant_tools(list(known.values()), query, _SIMILAR_TOOLS) if failed_tools else []
    used = [known[name] for name in tools_called(*progress.plan.steps) if name in known]
    remarks = " ".join(context.remarks)
    named = relevant_tools(list(known.values()), remarks, _SIMILAR_TOOLS) if remarks else []
    return [*failed_tools, *similar, *used, *named]


def _check_revision(script: str, brief: Brief, context: RevisionContext, seen: str) -> Plan:
    if diagnostics := [*find_mistakes(script, brief.checker), *find_excerpts(script, seen)]:
        raise PlanError(diagnostics)
    calls = (step.id for step in context.progress.plan.steps if tools_called(step))
    script = without_copies(script, {script_name(id): context.results.get(id) for id in calls})
    amendment = read_amendment(script, context.progress, brief.checker)
    validate_amendment(amendment, context, brief.checker)
    plan = amendment.plan
    has_lost_its_return = (
        context.progress.plan.output or brief.checker.needs_output
    ) and not has_return(plan)
    return with_final_answer(plan, brief) if has_lost_its_return else plan


def _require_pending_writes(revised: Plan, brief: Brief, context: RevisionContext) -> None:
    """Raise `PlanError` if a weak model drops a write, with no other in its place and no reason.

    It has usually just forgotten the write. It is not told, since that would push it to write.
    """
    causes = {failure.cause for failure in (*context.history, *context.failures)}
    has_reason = context.is_guided or causes & {Cause.REJECTED, Cause.UNEXPECTED}
    if has_reason or not is_weak(brief.model):
        return
    before = write_tools(context.progress.plan.steps, brief.checker)
    after = write_tools(revised.steps, brief.checker)
    if after < before:
        lost = script_tool_name(min(before - after))
        raise PlanError([Diagnostic(f"{brief.model.name} left `{lost}` out of its revision")])
