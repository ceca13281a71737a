"""Prompt building that all planners share, and the loop that asks again after a bad reply."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from foreplan.engine.limits import DEFAULT_MODEL_STEPS
from foreplan.errors import Diagnostic, ModelError, PlanError
from foreplan.models import Grammar, Message, Reply, Request
from foreplan.models.prompting import answer_text
from foreplan.models.protocol import ignore_text
from foreplan.plan import ToolSpec
from foreplan.plan.formats.replies import without_reasoning
from foreplan.plan.spec import script_name
from foreplan.plan.values.display import json_text
from foreplan.plan.values.preview import (
    Warn,
    fair_share,
    preview,
    preview_budget,
    preview_or_warn,
    warning_callback,
)
from foreplan.plan.values.secrets import with_references
from foreplan.planners.common.paging import without_pager_definitions
from foreplan.planners.common.stubs import result_stub
from foreplan.planners.common.task_function import as_function, parameters_of
from foreplan.planners.common.tool_listing import SignatureLookup, ToolListing
from foreplan.planners.protocol import Brief
from foreplan.prompts import date_line, instructions_note, prompt

DECLINED = "CANNOT:"
"""The marker with which a model says that a goal cannot be reached."""

# After a prefill, the model can decline only in a comment or in the function's own `return`.
_DECLINING = re.compile(rf"""(?im)^(?: *| {{0,4}}(?:# *|return ["'])){DECLINED}(.*)""")
_INPUT_BYTES = 4000
_EXAMPLE_INPUT_BYTES = 500
_QUOTED_LINE_BYTES = 200

Parsed = TypeVar("Parsed")


def describe_task(brief: Brief, tools: Sequence[ToolSpec]) -> str:
    """Render the task for a prompt: the tools, instructions, date, inputs, limits and goal.

    `tools` get their signatures, and any others of the brief a summary. The parts that change least
    come first, so that a server can reuse its prompt cache.
    """
    # A brief with no date is a saved example, whose inputs are not this run's.
    notes = _describe_inputs(brief, warning_callback(brief.model) if brief.today else ignore_text)
    declining = brief.may_decline and prompt("declining", mark=DECLINED)
    sections = [
        _describe_requirements(brief),
        date_line(brief.today),
        notes,
        _describe_limits(brief),
        declining,
        brief.conversation,
        brief.background,
    ]
    return prompt(
        "graph_request",
        tools=ToolListing.for_scripts(brief).describe(tools) or "(none)",
        notes="".join(f"\n{note}\n" for note in sections if note),
        goal=brief.goal,
    )


def instructed_message(brief: Brief, text: str) -> Message:
    """Return a user message that starts with the instructions and the thread, but not the task."""
    parts = instructions_note(brief.instructions), brief.conversation, text
    return Message("user", "\n\n".join(filter(None, parts)))


def select_tools(
    brief: Brief, limit: int | None = None, first: Iterable[ToolSpec] = (), beside: str = ""
) -> list[ToolSpec]:
    """Return the tools whose signatures to show for the goal. See `ToolListing.select`."""
    query = f"{search_query(brief)} {brief.to_repair or ''}"
    examples = (f"{example.goal}\n{example.plan.to_script()}" for example in brief.examples)
    task = (
        query,
        *filter(None, [_describe_requirements(brief), brief.conversation]),
        _describe_inputs(brief, ignore_text),
        brief.background,
        *examples,
        beside,
    )
    return ToolListing.for_scripts(brief).select(query, limit, first, "\n".join(task))


def search_query(brief: Brief) -> str:
    """Return the goal, and the tools that its thread has used. "And Rome?" names none itself."""
    used = (name for name in brief.checker.tools if f" {name}(" in brief.conversation)
    return " ".join([brief.goal, *used])


def signature_lookup(brief: Brief, shown: Iterable[ToolSpec]) -> SignatureLookup:
    """Return what calls the model for a script, if `describe_task` was given these tools."""
    return SignatureLookup(ToolListing.for_scripts(brief), shown)


async def complete_and_parse(
    brief: Brief,
    opening: tuple[Message, ...],
    grammar: Grammar | None,
    parse: Callable[[str], Parsed],
    attempts: int = 3,
    repair_prompt: str = "outline_repair",
    *,
    lookup: SignatureLookup | None = None,
) -> Parsed:
    """Call the model and parse its reply, sending errors back until it parses.

    Args:
        brief: Supplies the model, and the listener for its replies.
        opening: The messages of the first request. A retry adds only the last reply and its error.
        grammar: Constrains the reply, on servers that support grammars.
        parse: Parses the reply's text, or raises `PlanError` with what the model must fix.
        attempts: The maximum number of model calls.
        repair_prompt: The name of the prompt that reports an error, which it receives as `problem`.
        lookup: Makes the calls, if the reply may contain tool calls.

    Returns:
        What `parse` returned.

    Raises:
        PlanError: The error of the last attempt.
    """
    messages = opening
    while True:
        request = Request(messages, grammar=grammar, is_streamed=True)
        reply = await (lookup or brief.model).complete(request)
        brief.on_text(reply.text)
        try:
            return parse(reply_text(reply))
        except PlanError as error:
            brief.on_rejected(str(error))
            if not (attempts := attempts - 1):
                raise
            retry = Message("user", prompt(repair_prompt, problem=error))
        earlier = preview(reply.text or "(nothing)", preview_budget(brief.model.context_tokens))
        messages = (*opening, Message("assistant", earlier), retry)


def reply_text(reply: Reply) -> str:
    """Return a reply's text. If it is empty or cut off, raise `PlanError` to have it retried."""
    try:
        return answer_text(reply)
    except ModelError as error:
        raise PlanError([Diagnostic(str(error))]) from None


def raise_if_declined(brief: Brief, reply: Reply) -> None:
    """Raise `PlanError` if the model says that the goal cannot be reached, and is allowed to."""
    text = re.sub(r"[*`]", "", without_reasoning(reply.text))
    if brief.may_decline and (found := _DECLINING.search(text)):
        reason = found[1].strip(" \"'")[:500]
        raise PlanError([Diagnostic(f"it cannot be done: {reason}")])


def script_as_reply(brief: Brief, script: str) -> Message:
    """Return a script as the model's own earlier message."""
    script = without_pager_definitions(script, brief.checker.known.values())
    names, returns = parameters_of(brief), brief.checker.returns
    text = as_function(brief.goal, names, script, returns) if script.strip() else "(no plan)"
    max_bytes, warn = preview_budget(brief.model.context_tokens) * 2, warning_callback(brief.model)
    return Message(
        "assistant", preview_or_warn(text, max_bytes, "The planner saw its earlier plan", warn)
    )


def format_diagnostics(diagnostics: Sequence[Diagnostic], script: str) -> str:
    """List diagnostics for a model. Each quotes its line of the script, as models cannot count."""
    lines = dict(enumerate(script.split("\n"), start=1))
    return "\n".join(
        f"- `{preview(lines[diagnostic.line].strip(), _QUOTED_LINE_BYTES)}`: {diagnostic.message}"
        if diagnostic.line in lines
        else f"- {diagnostic}"
        for diagnostic in diagnostics
    )


def _describe_requirements(brief: Brief) -> str:
    """State the instructions and the output type, which are the same in all of an agent's runs."""
    parts = [instructions_note(brief.instructions)]
    if brief.checker.returns:
        annotation, classes = result_stub(brief.checker.returns)
        listed = "\n```python\n{}\n```".format("\n\n".join(classes.values())) if classes else ""
        parts.append(prompt("output_type", type=annotation) + listed)
    return "\n\n".join(filter(None, parts))


def _describe_inputs(brief: Brief, warn: Warn) -> str:
    own = {name: value for name, value in brief.inputs.items() if name not in brief.earlier}
    texts = {name: json_text(with_references(value)) for name, value in own.items()}
    share = fair_share(list(texts.values()), preview_budget(brief.model.context_tokens))
    share = min(share, _INPUT_BYTES if brief.today else _EXAMPLE_INPUT_BYTES)
    inputs = [
        f"{script_name(name)} = "
        + preview_or_warn(text, share, f"The planner saw the input `{name}`", warn)
        + (
            f"  # {' '.join(brief.input_descriptions[name].split())}\n"
            if name in brief.input_descriptions
            else "\n"
        )
        for name, text in texts.items()
    ]
    return "".join(["Inputs, to use by name:\n", *inputs]).rstrip() if inputs else ""


def _describe_limits(brief: Brief) -> str:
    """State the limits, except the default step limit, which only guards against runaway plans."""
    limits = brief.limits
    bounds = {
        "calls": None if limits.steps == DEFAULT_MODEL_STEPS else limits.steps,
        "model calls (this is one, and so is each think)": limits.model_calls,
        "model tokens": limits.tokens,
        "dollars for the model": limits.dollars,
        "seconds": limits.seconds,
    }
    listed = [f"{bound:,.15g} {unit}" for unit, bound in bounds.items() if bound is not None]
    return f"Use at most: {'; '.join(listed)}." if listed else ""
