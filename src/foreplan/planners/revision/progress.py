"""Rendering of a run's results and failures, for the model that revises or diagnoses it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from foreplan.engine import Cause
from foreplan.engine.failures import CallRecord, Failure
from foreplan.engine.snapshots import RevisionContext
from foreplan.engine.tasks import OUTPUT
from foreplan.plan import ToolSpec
from foreplan.plan.graph import build_graph
from foreplan.plan.spec import EXPECT, script_name, script_tool_name
from foreplan.plan.steps import BlockStep, ReturnStep, Step, tools_called
from foreplan.plan.values.display import json_text
from foreplan.plan.values.preview import preview, preview_budget, preview_or_warn, warning_callback
from foreplan.plan.values.secrets import with_references
from foreplan.planners.common.tool_selection import can_substitute, is_write_tool
from foreplan.planners.protocol import Brief
from foreplan.prompts import prompt

_CALL_BYTES = 400
_MIN_RESULT_BYTES = 60
_MAX_RESULT_BYTES = 4000
_READS_SHOWN_PER_TOOL = 3
_NOTES_WARNING = "The model that repairs the plan saw what people had said"
_WITHHELD = "(not shown until the check before it has passed)"
MORE_ITEMS = re.compile(r"\.\.\. [\d,]+ more items")
"""The last item of a list that `format_value` has shortened."""


def describe_progress(brief: Brief, context: RevisionContext) -> str:
    """Describe what has finished and what has failed, within the model's context budget.

    Results are shown as JSON on one line, so that none can pass for a line of the prompt. They are
    not shown as assignments, which a small model would copy in place of the calls.
    """
    context_tokens, warn = brief.model.context_tokens, warning_callback(brief.model)
    budget, progress = preview_budget(context_tokens), context.progress
    context = _without_guarded_results(context)
    calls, omitted = _calls_to_show(brief, context)
    finished = (s for s in progress.plan.steps if s.id in context.results and tools_called(s))
    results = [(_result_label(step), context.results[step.id]) for step in finished]
    results += [(f"{format_call(call)} returned", call.result) for call in calls]
    share = budget // (len(results) + 1)
    share = max(min(share, context_tokens // 16, _MAX_RESULT_BYTES), _MIN_RESULT_BYTES)
    done = [f"{label} {format_value(result, share)}" for label, result in results]
    done += [f"({number} more calls of {script_tool_name(tool)})" for tool, number in omitted]
    sizes = [len(json_text(result).encode(errors="replace")) for _, result in results]
    if omitted or max(sizes, default=0) > share or len("".join(done)) > budget * 3 // 2:
        warn("The model that repairs the plan saw only excerpts of the results.")
    failed = {failure.plan_step for failure in context.failures}
    running = sorted(progress.committed - progress.finished - progress.skipped - failed)
    sections = {
        "Finished": preview("\n".join(done), budget * 3 // 2),
        "In progress, and cannot change": ", ".join(map(script_name, running)),
        "Skipped, and cannot change": ", ".join(map(script_name, sorted(progress.skipped))),
        "Earlier attempts": "\n".join(map(_describe_failure, context.history[-6:])),
        "Note": preview_or_warn("\n".join(context.remarks), budget // 2, _NOTES_WARNING, warn),
        "Problem": "\n".join(map(_describe_failure, context.failures[:10])),
    }
    return "\n\n".join(f"{title}:\n{text}" for title, text in sections.items() if text)


def describe_remedies(context: RevisionContext, tools: Sequence[ToolSpec]) -> str:
    """Return the remedies that are allowed, in the order in which to try them."""
    first, lines = context.failures[0], []
    failed = {call.tool for s in (*context.history, first) for call in s.blamed}
    own = [spec for spec in tools if first.call and spec.name == first.call.tool]
    others = [s for s in tools if own and s.name not in failed and can_substitute(s, own[0])]
    for remedy in context.remedies:
        is_specific = remedy == "arguments" and first.cause in (Cause.EMPTY, Cause.INVALID)
        line = prompt(f"remedy_{remedy}_{first.cause}" if is_specific else f"remedy_{remedy}")
        if remedy == "tool" and others:
            line += f", such as {' or '.join(script_tool_name(s.name) for s in others[:2])}"
        lines.append(f"- {line}")
    return "\n".join(lines)


def _result_label(step: Step) -> str:
    if isinstance(step, BlockStep):  # whose id is not in the script
        return f"The code that calls {', '.join(map(script_tool_name, tools_called(step)))} set"
    return f"`{script_name(step.id)}` holds"


def _without_guarded_results(context: RevisionContext) -> RevisionContext:
    """Hide results that were read ahead of a `return` or an `expect` that may rule them out."""
    progress, guarded = context.progress, set[str]()
    guards = (
        n for n, step in enumerate(progress.plan.steps) if _is_unresolved_guard(step, context)
    )
    if progress.plan.ordered and (first := next(guards, None)) is not None:
        guarded = {step.id for step in progress.plan.steps[first + 1 :]} - progress.committed
    if not guarded:
        return context

    def withheld(call: CallRecord) -> CallRecord:
        return replace(call, result=_WITHHELD) if call.plan_step in guarded else call

    def redacted(failure: Failure) -> Failure:
        return replace(failure, sources=tuple(map(withheld, failure.sources)))

    return replace(
        context,
        results={k: _WITHHELD if k in guarded else v for k, v in context.results.items()},
        earlier_calls=tuple(map(withheld, context.earlier_calls)),
        failures=tuple(map(redacted, context.failures)),
    )


def _is_unresolved_guard(step: Step, context: RevisionContext) -> bool:
    """Return whether a step can end the run, and has failed or depends on a step that has."""
    raises = isinstance(step, BlockStep) and step.code.raises
    if not (raises or isinstance(step, ReturnStep) or EXPECT.name in tools_called(step)):
        return False
    plan = context.progress.plan
    needed = build_graph(plan.steps, {}, ordered=True).upstream([step.id])
    return any(failure.plan_step in needed for failure in context.failures)


def _calls_to_show(
    brief: Brief, context: RevisionContext
) -> tuple[list[CallRecord], list[tuple[str, int]]]:
    """Return every write and a few reads of each tool, and how many reads that leaves out."""
    reads, shown = Counter[str](), []
    for call in context.earlier_calls:
        reads[call.tool] += not is_write_tool(call.tool, brief.checker)
        if reads[call.tool] <= _READS_SHOWN_PER_TOOL:
            shown.append(call)
    extra = ((tool, number - _READS_SHOWN_PER_TOOL) for tool, number in reads.items())
    return shown, [(tool, number) for tool, number in extra if number > 0]


def _describe_failure(failure: Failure) -> str:
    name = "The `return`" if failure.step == OUTPUT else script_name(failure.plan_step)
    error = " ".join(failure.error.split())
    if failure.call:
        how = "was not allowed" if failure.cause is Cause.REJECTED else "failed"
        return f"{format_call(failure.call)} {how}: {error}"
    returned = "; ".join(
        f"{format_call(c)} returned {format_value(c.result, _CALL_BYTES)}"
        for c in failure.sources[:3]
    )
    if not returned:
        return f"{name} cannot run: {error}"
    if failure.cause is Cause.EMPTY:
        return f"{returned}. That is empty, so {name} cannot run: {error}"
    if failure.cause is Cause.UNEXPECTED:
        return f"{returned}. That is not as {name} expects: {error}"
    return f"{returned}. That has the wrong form for {name}: {error}"


def format_call(call: CallRecord) -> str:
    listed = (f"{script_name(k)}={format_value(v, _CALL_BYTES)}" for k, v in call.args.items())
    return f"{script_tool_name(call.tool)}({', '.join(listed)})"


def format_value(value: Any, max_bytes: int) -> str:
    """Return a value as JSON that fits. Lists are shortened first, so that record keys survive."""
    text = json_text(value := with_references(value))
    for items in (20, 8, 3, 2, 1):
        if len(text.encode(errors="replace")) > max_bytes:
            text = json_text(_abridge(value, items))
    return preview(text, max_bytes)


def _abridge(value: Any, items: int, depth: int = 6) -> Any:
    if depth and isinstance(value, dict):
        return {key: _abridge(part, items, depth - 1) for key, part in value.items()}
    if depth and isinstance(value, list | tuple):
        rest = [f"... {len(value) - items:,} more items"] if len(value) > items else []
        return [*(_abridge(part, items, depth - 1) for part in value[:items]), *rest]
    return value
