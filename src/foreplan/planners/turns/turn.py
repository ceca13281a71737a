"""One turn: report the run's progress to the model, and ask until it makes a valid decision."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from foreplan.engine import StepStatus
from foreplan.engine.events import Concluded, SkillLoaded, TurnAction, TurnReplied
from foreplan.engine.snapshots import StepOutcome, Turn, TurnContext
from foreplan.errors import Diagnostic, PlanError
from foreplan.models import Message, Request
from foreplan.plan import Plan, ToolSpec
from foreplan.plan.schemas.types import describe
from foreplan.plan.spec import Callee, Schema
from foreplan.plan.steps import tools_called
from foreplan.plan.values.display import as_text, json_text
from foreplan.plan.values.preview import (
    Warn,
    fair_share,
    preview,
    preview_budget,
    preview_or_warn,
    warning_callback,
)
from foreplan.plan.values.secrets import with_references
from foreplan.planners.common.prompting import reply_text, search_query
from foreplan.planners.common.stubs import field_notes
from foreplan.planners.common.tool_listing import SignatureLookup, ToolListing
from foreplan.planners.protocol import Brief
from foreplan.planners.turns.decisions import (
    Decision,
    DecisionValidator,
    ResponseType,
    decision_schema,
    find_decision,
)
from foreplan.planners.turns.grammar import DecisionGrammar
from foreplan.prompts import date_line, prompt

MAX_ATTEMPTS = 3

_TASK_BYTES = 300
_ARGUMENT_BYTES = 200
_RESPONSE_DEPTH = 12

logger = logging.getLogger("foreplan")


@dataclass(frozen=True)
class TurnSettings:
    """What an agent's definition contributes to each turn.

    Attributes:
        instructions: The start of the system prompt.
        load_skill: Returns the instructions of the skill with a given name.
        response_type: The type of the run's output, if it has one.
        decide: Validates a decision, and applies any rules of the agent's own to it.
    """

    instructions: str
    load_skill: Callable[[str], str]
    response_type: ResponseType | None = None
    decide: Callable[[DecisionValidator, Decision], Plan | TurnAction] = DecisionValidator.validate


async def take_turn(brief: Brief, settings: TurnSettings, context: TurnContext) -> Turn:
    """Ask the model for its next decision.

    An invalid decision goes back to the model with its diagnostics.

    Args:
        brief: The model, checker and inputs. Its goal is the first user message.
        settings: The agent's instructions and skills.
        context: The state of the run, and the conversation so far.

    Returns:
        The exchange to journal, and the plan or engine action that the model decided on.

    Raises:
        PlanError: The model made no valid decision in `MAX_ATTEMPTS` attempts.
    """
    context_tokens, warn = brief.model.context_tokens, warning_callback(brief.model)
    listing = ToolListing.for_turns(brief)
    specs, shown = listing.tools, listing.select(search_query(brief))
    lookup = SignatureLookup(listing, shown)
    lookup.add(tools_called(*context.progress.plan.steps))
    response = settings.response_type.written if settings.response_type else {}
    parts = (
        settings.instructions,
        brief.instructions,
        _system_rules(context, specs),
        _response_rule(response),
        listing.describe(shown),
        date_line(brief.today),
    )
    system = "\n\n".join(filter(None, parts))
    latest = _progress_report(context, context_tokens, warn) if context.exchanges else brief.goal
    first, *later = _conversation(context, latest, context_tokens, warn)
    if brief.conversation:
        asked = prompt("conversation_now", conversation=brief.conversation, request=first.content)
        first = Message("user", asked)
    opening = messages = (Message("system", system), first, *later)
    schema = decision_schema(context, specs, response)
    unseen = [
        name
        for name, value in brief.inputs.items()
        if name not in brief.earlier and as_text(with_references(value)) not in brief.goal
    ]
    grammar = DecisionGrammar(brief.checker, specs, context, unseen, response)
    validator = DecisionValidator(
        context, brief.checker, settings.load_skill, settings.response_type
    )

    instructs = not context.exchanges or any(isinstance(item, SkillLoaded) for item in context.news)
    # A final message is sent back once if steps are still to run.
    attempts, may_finish = 0, bool(context.cap) or not context.runnable
    while True:
        request = Request(messages, schema, grammar, is_streamed=True)
        reply = await lookup.complete(request, lambda: _Echo(brief))
        logger.debug("%s replied: %s", brief.model.name, reply.text)
        decision: Decision = {}
        try:
            decision = find_decision(reply_text(reply), prose_is_final=not context.turns.plans)
            action = settings.decide(validator, decision)
        except PlanError as error:
            brief.on_rejected(errors := "\n".join(f"- {fault}" for fault in error.faults))
            if (attempts := attempts + 1) == MAX_ATTEMPTS:
                summary = f"{brief.model.name} made no valid decision in {MAX_ATTEMPTS} tries."
                raise PlanError([Diagnostic(summary), *error.faults]) from None
            if settings.response_type and decision.get("kind") == "final_message":
                validator = replace(validator, follows_misfit=True)
            correction = prompt("turn_repair", errors=errors)
        else:
            if may_finish or not isinstance(action, Concluded):
                return Turn(
                    TurnReplied(latest, reply_text(reply), len(context.news), instructs), action
                )
            may_finish, correction = True, prompt("turn_early", steps=", ".join(context.runnable))
            brief.on_rejected(correction)
        earlier = preview(reply.text or "(nothing)", preview_budget(context_tokens))
        messages = (*opening, Message("assistant", earlier), Message("user", correction))


class _Echo:
    """A stream listener that passes the reply so far to the brief's `on_text`."""

    def __init__(self, brief: Brief) -> None:
        self._show, self._text = brief.on_text, ""

    def __call__(self, piece: str) -> None:
        self._text += piece
        self._show(self._text)


def _system_rules(context: TurnContext, specs: Sequence[ToolSpec]) -> str:
    """Return the part of the system prompt that explains the decisions."""
    by_kind = {kind: [spec for spec in specs if spec.kind is kind] for kind in Callee}
    others = [f"turn_{kind}s" for kind in (Callee.SUBAGENT, Callee.SKILL) if by_kind[kind]]
    if context.turns.plans:
        lines = "".join(f"{prompt(name)}\n" for name in others)
        return prompt("turn_plan", other_steps=lines, asking=prompt("turn_asking"))
    names = ["turn_loop_tools", *others] if by_kind[Callee.TOOL] else others
    lines = "".join(f"{prompt(name)}\n" for name in names)
    return prompt("turn_loop", actions=lines, asking=prompt("turn_asking"))


def _response_rule(response: Schema) -> str:
    if not response:
        return ""
    rule = prompt("turn_typed", type=describe(response, _RESPONSE_DEPTH))
    return f"{rule}\n{field_notes(response)}".strip()


def _conversation(
    context: TurnContext, latest: str, context_tokens: int, warn: Warn
) -> Iterator[Message]:
    """Yield the earlier exchanges and then the latest message.

    While it fits, the conversation is only appended to, so that a server can reuse its prompt
    cache. After that the longest messages are truncated, but never those with instructions.
    """
    earlier = context.exchanges
    budget = 2 * preview_budget(context_tokens)
    texts = [text for exchange in earlier for text in (exchange.report, exchange.reply)]
    truncatable = [n for n in range(len(texts)) if n % 2 or not earlier[n // 2].instructs]
    share = fair_share([texts[n] for n in truncatable], budget)
    if any(len(texts[n].encode(errors="replace")) > share for n in truncatable):
        warn(
            f"The conversation has outgrown {budget:,} bytes, so the model now sees its longest "
            "earlier messages without their middle."
        )
    for position, text in enumerate(texts):
        shown = preview(text, share) if position in truncatable else text
        yield Message("assistant" if position % 2 else "user", shown)
    yield Message("user", latest)


def _progress_report(context: TurnContext, context_tokens: int, warn: Warn) -> str:
    """Return the user message of a later turn: what has happened, and what the model can do."""
    results = [_json(item.result) for item in context.news if isinstance(item, StepOutcome)]
    share = fair_share(results, preview_budget(context_tokens))
    news = (_format_update(item, share, warn) for item in context.news)
    lines = "\n".join([*news, *context.remarks])
    return f"{lines}\n\n{_status_and_options(context, share, warn)}".strip()


def _json(value: object) -> str:
    return json_text(with_references(value))


def _format_update(item: StepOutcome | SkillLoaded | str, share: int, warn: Warn) -> str:
    if isinstance(item, str):
        return item
    if isinstance(item, SkillLoaded):
        return prompt("skill", name=item.skill, body=item.result)
    args = "" if item.args is None else f" {preview(_json(item.args), _ARGUMENT_BYTES)}"
    if item.status is StepStatus.COMPLETED:
        what = f"The model saw the result of `{item.step}`"
        shown = preview_or_warn(_json(item.result), share, what, warn)
        return f"{item.step}, {item.tool}{args}, gave {shown}"
    ending = f"failed: {' '.join(item.error.split())}" if item.error else "was skipped"
    return f"{item.step}, {item.tool}{args}, {ending}"


def _status_and_options(context: TurnContext, share: int, warn: Warn) -> str:
    if context.cap:
        return prompt("turn_cap", reason=context.cap)
    if context.callback:
        step, asked = context.callback
        question = preview_or_warn(
            _json(asked.text), share, f"The model saw the question of `{step}`", warn
        )
        return prompt(
            "turn_callback", step=step, intent=asked.intent or "callback", question=question
        )
    if not context.turns.plans and context.blocked:
        return f"Not run, as an earlier call failed: {', '.join(context.blocked)}."
    if not context.turns.plans:
        return _goal_reminder(context)
    parts = [prompt("turn_failed", steps=", ".join(context.failed))] if context.failed else []
    if context.waiting:
        parts.append(f"Waiting for a person: {', '.join(context.waiting)}.")
    if free := [step for step in context.runnable if step not in context.waiting]:
        parts.append(prompt("turn_open", steps=", ".join(free)))
    return "\n".join(parts) or _goal_reminder(context)


def _goal_reminder(context: TurnContext) -> str:
    """Restate the goal, which a small model has forgotten after long results."""
    if not context.plans_made or not context.exchanges:
        return ""
    return prompt(
        "turn_done", task=preview(" ".join(context.exchanges[0].report.split()), _TASK_BYTES)
    )
