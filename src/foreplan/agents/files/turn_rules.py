"""What an agent file changes about a model's decisions: terminal tools, and whom it may ask."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NoReturn

from foreplan.agents.files.definition import AgentDefinition
from foreplan.agents.files.policy import Policy
from foreplan.engine import events
from foreplan.engine.questions import Audience, Question, audience_of
from foreplan.errors import Diagnostic, PlanError
from foreplan.plan import Effect, Plan, ToolSpec
from foreplan.plan.formats.decision_form import read_action
from foreplan.plan.spec import ASK_USER, CALLBACK
from foreplan.plan.steps import CallStep, tools_called, walk
from foreplan.plan.values.display import json_text
from foreplan.planners.turns.decisions import Decision, DecisionValidator

_NO_PERSON = "you may not ask a person. Do without, or finish and say what is missing."


class TerminalTool:
    """Takes the place of a tool under `terminal_tools`, so that nothing can run the real one.

    Args:
        name: The listed name.
        spec: The real tool's, if one is given. Without one, any arguments will do.
    """

    def __init__(self, name: str, spec: ToolSpec | None) -> None:
        spec = spec or ToolSpec(name, "", {"type": "object", "additionalProperties": True})
        description = f"{spec.description} Calling it ends your run, with its arguments as result."
        self.spec = ToolSpec(
            name, description.strip(), spec.parameters, effect=Effect.READ, resource=None
        )

    async def invoke(self, args: Mapping[str, Any]) -> Any:
        return dict(args)


def decide(
    definition: AgentDefinition, validator: DecisionValidator, decision: Decision
) -> Plan | events.TurnAction:
    """Validate a decision, and apply an agent file's rules to it.

    Raises:
        PlanError: The decision is invalid, or the file does not allow it.
    """
    action, policy = validator.validate(decision), definition.policy
    if isinstance(action, events.CallerAsked):
        return events.CallerAsked(_addressed(action.asked, policy))
    if isinstance(action, events.CallbackPassedOn) and not policy.asks_caller:
        _reject("you may not ask your caller. Resolve the callback yourself.")
    if not isinstance(action, Plan):
        return action
    called = set(tools_called(*action.steps))
    if not policy.asks_person and _asks_person(action):
        _reject(_NO_PERSON)
    if denied := called.intersection(policy.denied_built_ins):
        _reject(f"you may not use `{min(denied)}`. Do without it.")
    if terminal := called.intersection(definition.terminal_tools):
        calls = decision["calls"] if decision["kind"] == "parallel" else [decision]
        if validator.context.turns.plans or len(calls) > 1:
            _reject(
                f"`{terminal.pop()}` ends your run, so it cannot go with other steps. When they "
                'are done, send a final_message with its arguments as "response".'
            )
        _, args = read_action({"kind": "call_tool"} | calls[0])
        final = {"kind": "final_message", "message": json_text(args), "response": args}
        return validator.validate(final)
    return action


def _addressed(asked: Question, policy: Policy) -> Question:
    """Send a question for a caller that may not be asked to a person, as agent_framework does."""
    if asked.audience is not Audience.PERSON and policy.asks_caller:
        return asked
    if not policy.asks_person:
        _reject(_NO_PERSON)
    return replace(asked, audience=Audience.PERSON)


def _asks_person(plan: Plan) -> bool:
    callbacks = (s for s in walk(plan.steps) if isinstance(s, CallStep) and s.tool == CALLBACK.name)
    intents = (getattr(step.args["intent"].tree, "value", None) for step in callbacks)
    is_for_person = any(audience_of(str(intent)) is Audience.PERSON for intent in intents)
    return is_for_person or ASK_USER.name in tools_called(*plan.steps)


def _reject(message: str) -> NoReturn:
    raise PlanError([Diagnostic(message)])
