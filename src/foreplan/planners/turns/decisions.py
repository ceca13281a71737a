"""Parsing and validation of the JSON decision with which a model ends its turn.

A valid decision becomes either a whole plan or an event for the engine. An invalid one raises
`PlanError`, whose messages are sent back to the model.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, NoReturn

from foreplan._util.text import suggest
from foreplan.engine import QuestionKind, events
from foreplan.engine.questions import Audience, Question, audience_of
from foreplan.engine.snapshots import TurnContext
from foreplan.errors import Diagnostic, PlanError
from foreplan.plan import Checker, Plan, ToolSpec
from foreplan.plan.expressions import Expr, ExpressionError
from foreplan.plan.formats.decision_form import (
    INTENTS,
    STEP_KINDS,
    TARGET_KEYS,
    listed_steps,
    read_action,
    require_intent,
)
from foreplan.plan.formats.json_form import read_document
from foreplan.plan.schemas.types import describe, inline_refs, json_form, may_fit
from foreplan.plan.spec import CALLBACK, Callee, Schema
from foreplan.plan.steps import CallStep, names_needed, tools_called
from foreplan.plan.values.display import as_text
from foreplan.planners.common.tool_selection import is_write_tool
from foreplan.planners.revision.amendments import read_amendment

Decision = dict[str, Any]
"""A JSON object from the model, with at least a "kind"."""

_PLAN_KINDS = ("submit_plan", "amend_plan")
_CALL_KINDS = (*STEP_KINDS.values(), "parallel")
_QUESTION_KINDS = ("callback", "callback_to_caller", "request_user_input", "request_resolution")

_JSON_START = re.compile(r'(?:\[\s*)?\{\s*"')
_KIND_KEY = re.compile(r"""["']?kind["']?\s*:\s*["']""")
_STRING: Schema = {"type": "string"}
_OBJECT: Schema = {"type": "object"}


@dataclass(frozen=True)
class ResponseType:
    """The type that the response of a final message must have.

    Attributes:
        schema: Its JSON Schema.
        fit: Validates a response and returns the value to store, or raises `PlanError`.
    """

    schema: Schema
    fit: Callable[[Any], Any]

    @property
    def written(self) -> Schema:
        """The schema of a response as the model writes it."""
        return json_form(inline_refs(self.schema))


def allowed_kinds(context: TurnContext) -> tuple[str, ...]:
    """Return the kinds of decision that the model may make in this turn."""
    if context.cap:
        work: tuple[str, ...] = ()
    elif context.turns.plans:
        work = (*_PLAN_KINDS, "continue_plan") if context.runnable else _PLAN_KINDS
    else:
        work = ("continue_plan",) if context.callback else _CALL_KINDS
    return *work, "final_message", *_QUESTION_KINDS


def decision_schema(context: TurnContext, specs: Iterable[ToolSpec], response: Schema) -> Schema:
    """Return this turn's JSON Schema: one flat object, as servers reject a top-level union."""
    names: dict[str, list[str]] = {}
    for spec in specs:
        if spec.name != CALLBACK.name:
            names.setdefault(STEP_KINDS[spec.kind], []).append(spec.name)
    action = {TARGET_KEYS[kind]: _one_of(listed) for kind, listed in names.items()}
    action["parameters"] = _OBJECT
    step = {"id": _STRING, "kind": _one_of([*names, "callback"]), **action}
    step |= {"callback_intent": _one_of(INTENTS), "depends_on": {"type": "array", "items": _STRING}}
    parts = {"kind": _one_of(allowed_kinds(context))}
    if context.turns.plans:
        parts |= {"steps": _list_of(step, "id", "kind"), "parameters": _OBJECT}
    elif names:
        parts |= action | {"calls": _list_of({"kind": _one_of(names), **action}, "kind")}
    parts |= {"intent": _one_of(INTENTS), "message": _STRING, "response": response or _OBJECT}
    return {"type": "object", "properties": parts, "required": ["kind"]}


def find_decision(text: str, *, prose_is_final: bool) -> Decision:
    """Extract the decision from a reply, in which prose and code fences may surround it.

    Args:
        text: The reply. If it has several calls, they become one "parallel" decision.
        prose_is_final: Whether a reply without a decision counts as the final message.

    Raises:
        PlanError: The reply has malformed JSON, no decision, or more than one.
    """
    try:
        found = list(_decisions_in(text))
    except json.JSONDecodeError as error:
        _reject(f"not valid JSON: {error.msg}, at line {error.lineno}, column {error.colno}")
    found = list({json.dumps(decision): decision for decision in found}.values())
    if len(found) == 1:
        return found[0]
    if found and all(decision["kind"] in STEP_KINDS.values() for decision in found):
        return {"kind": "parallel", "calls": found}
    if found:
        _reject(f"the reply holds {len(found)} decisions. Send one.")
    if not prose_is_final or _KIND_KEY.search(text):
        _reject('the reply is no JSON object with a "kind"')
    return {"kind": "final_message", "message": text.strip()}


@dataclass(frozen=True)
class DecisionValidator:
    """Checks a decision against the state of the run, and converts it for the engine."""

    context: TurnContext
    checker: Checker
    load_skill: Callable[[str], str]
    response_type: ResponseType | None = None
    follows_misfit: bool = False
    """Whether a final message of this turn has been sent back, as its response did not fit."""

    def validate(self, decision: Decision) -> Plan | events.TurnAction:
        """Return the checked plan or the event that a decision amounts to.

        Raises:
            PlanError: The decision is malformed, or is not allowed in this turn.
        """
        kind, allowed = decision["kind"], allowed_kinds(self.context)
        if kind not in allowed:
            reason = self.context.cap or ("no step is left" if kind == "continue_plan" else None)
            refusal = f"`{kind}` is not possible now" + (f", as {reason}" if reason else "")
            _reject(f"{refusal}. Choose from: {', '.join(allowed)}.")
        try:
            if kind in _PLAN_KINDS:
                return self._plan(decision)
            if kind in _CALL_KINDS:
                return self._calls(decision.get("calls") if kind == "parallel" else [decision])
            if kind == "continue_plan":
                return events.Continued(_field(decision, "resolution"))
            if kind == "final_message":
                return _final_message(decision, self.response_type)
            return self._question(decision)
        except ExpressionError as error:
            _reject(str(error))

    def _plan(self, decision: Decision) -> Plan | events.CapReached:
        """Check a first plan, or apply a later one as an amendment."""
        context = self.context
        if context.plans_made >= context.turns.max_plans:
            return events.CapReached(f"the cap of {context.turns.max_plans} plans is reached")
        reading = read_document({"steps": listed_steps(decision)})
        if not context.plans_made:
            return self.checker.check_parsed(reading).passed()
        # Under lenient references, a step that uses a failed one would run on an empty string.
        dropped = context.used_ids - {step.id for step in context.progress.plan.steps}
        listed = {step.id for step in reading.steps}
        unavailable = {*context.failed, *context.blocked, *dropped} - listed
        if diagnostics := [
            step.diagnostic(
                f"`{name}` has no result, and will not run. List it again, or do without."
            )
            for step in reading.steps
            for name in names_needed(step)
            if name in unavailable
        ]:
            raise PlanError(diagnostics)
        plan = read_amendment(reading, context.progress, self.checker, is_patch=False).plan
        self._reject_second_writes(plan)
        return plan

    def _reject_second_writes(self, plan: Plan) -> None:
        """Refuse to call a write tool again, if that is only to get a response that fits."""
        if not self.follows_misfit:
            return
        progress = self.context.progress
        old = progress.plan.steps
        made = tools_called(*(step for step in old if step.id in progress.committed))
        for tool in tools_called(*(step for step in plan.steps if step not in old)):
            if tool in made and is_write_tool(tool, self.checker):
                _reject(f"`{tool}` would act a second time. Make the response from its result.")

    def _calls(self, calls: object) -> Plan | events.SkillLoaded:
        """Append direct calls to the run's plan. Their arguments are literals, never references."""
        if not isinstance(calls, list) or not calls or not all(isinstance(c, dict) for c in calls):
            _reject('"calls" must be a list of calls')
        names = (f"call{n}" for n in count(1) if f"call{n}" not in self.context.used_ids)
        steps = []
        for call in calls:
            if (kind := call.get("kind", "call_tool")) not in STEP_KINDS.values():
                _reject(f"`{kind}` is no call.{suggest(str(kind), STEP_KINDS.values())}")
            tool, args = read_action(call | {"kind": kind})
            if (spec := self.checker.find_tool(tool)) and spec.kind is Callee.SKILL:
                if len(calls) > 1:
                    _reject(f"invoke the skill `{spec.name}` in a turn of its own")
                return events.SkillLoaded(spec.name, self.load_skill(spec.name))
            values = {name: Expr.of(value) for name, value in args.items()}
            steps.append(CallStep(id=next(names), tool=tool, args=values))
        new = self.checker.check(Plan(tuple(steps), ordered=True)).passed()
        self._reject_second_writes(new)
        progress = self.context.progress
        kept = (s for s in progress.plan.steps if s.id in progress.finished | progress.committed)
        return Plan((*kept, *new.steps), ordered=True)

    def _question(self, decision: Decision) -> events.CallbackPassedOn | events.CallerAsked:
        """Address a question to the calling agent or to a person."""
        kind, intent = decision["kind"], _field(decision, "intent")
        if kind == "callback_to_caller" and self.context.callback:
            return events.CallbackPassedOn()
        if not (message := _field(decision, "message")):
            _reject(f'`{kind}` needs a "message"')
        audience = Audience.PERSON
        if kind == "callback":
            audience = audience_of(require_intent(intent))
        elif kind == "callback_to_caller" and intent != "policy_or_approval":
            audience = Audience.CALLER
        if self.context.cap:  # otherwise two models could pass the question back and forth forever
            audience, intent = Audience.PERSON, intent or "execution_recovery"
        named = None if intent is None else as_text(intent)
        asked = Question(
            QuestionKind.INPUT, None, as_text(message), intent=named, audience=audience
        )
        return events.CallerAsked(asked)


def _reject(message: str) -> NoReturn:
    raise PlanError([Diagnostic(message)])


def _decisions_in(text: str) -> Iterator[Decision]:
    decoder, position = json.JSONDecoder(strict=False), 0
    while opening := _JSON_START.search(text, position):
        try:
            value, position = decoder.raw_decode(text, opening.start())
        except json.JSONDecodeError:
            # Do not mistake a step inside a malformed plan for a decision of its own.
            if _KIND_KEY.search(text, opening.start()):
                raise
            return
        except (RecursionError, ValueError):
            _reject("the JSON is nested too deeply, or has a number that is too long")
        for part in value if isinstance(value, list) else [value]:
            if isinstance(part, dict) and isinstance(part.get("kind"), str):
                yield part


def _one_of(names: Iterable[str]) -> Schema:
    return {"type": "string", "enum": list(names)}


def _list_of(parts: dict[str, Schema], *required: str) -> Schema:
    item = {"type": "object", "properties": parts, "required": list(required)}
    return {"type": "array", "items": item}


def _final_message(decision: Decision, wanted: ResponseType | None) -> events.Concluded:
    message, response = _field(decision, "message"), _field(decision, "response")
    if message is None and response is None:
        _reject('`final_message` needs a "message"')
    if wanted:
        is_text = response is None and wanted.schema.get("type") == "string"
        if response is None and not is_text and not may_fit({"type": "null"}, wanted.written):
            _reject(f'`final_message` needs a "response" of the type {describe(wanted.written)}')
        response = wanted.fit(message if is_text else response)
    elif response is not None and not isinstance(response, dict):
        _reject('"response" must be an object')
    return events.Concluded(as_text(response if message is None else message), response)


def _field(decision: Decision, name: str) -> object:
    """Return a field, which the model may put beside `kind` or inside `parameters`."""
    inside = decision.get("parameters")
    places = [decision, inside] if isinstance(inside, dict) else [decision]
    return next((place[name] for place in places if place.get(name) is not None), None)
