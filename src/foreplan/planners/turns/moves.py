"""Checks a decision, and says what it comes to: a plan, or a move of the engine's."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

from foreplan.engine import QuestionKind, events
from foreplan.engine.questions import Audience, Question, audience_of
from foreplan.engine.scene import Scene
from foreplan.errors import PlanError, suggest
from foreplan.plan import Checker, Plan
from foreplan.plan.checking import check_reading, find_tool
from foreplan.plan.decision_form import STEP_KINDS, listed_steps, read_action, require_intent
from foreplan.plan.expressions import Expr, ExpressionError
from foreplan.plan.json_form import read_document
from foreplan.plan.spec import Callee
from foreplan.plan.steps import CallStep, names_needed
from foreplan.plan.values import as_text
from foreplan.planners.amending import read_amendment
from foreplan.planners.turns.decisions import ACTIONS, PLANS, Decision, allowed_kinds, refuse


@dataclass(frozen=True)
class Referee:
    scene: Scene
    checker: Checker
    load_skill: Callable[[str], str]

    def move_for(self, decision: Decision) -> Plan | events.Move:
        """Raises `PlanError`, whose faults go back to the model."""
        kind, allowed = decision["kind"], allowed_kinds(self.scene)
        if kind not in allowed:
            why = self.scene.cap or ("no step is left" if kind == "continue_plan" else None)
            refusal = f"`{kind}` is not possible now" + (f", as {why}" if why else "")
            refuse(f"{refusal}. Choose from: {', '.join(allowed)}.")
        try:
            if kind in PLANS:
                return self._plan(decision)
            if kind in ACTIONS:
                return self._actions(decision.get("calls") if kind == "parallel" else [decision])
            if kind == "continue_plan":
                return events.Continued(_field(decision, "resolution"))
            if kind == "final_message":
                return _conclusion(decision)
            return self._question(decision)
        except ExpressionError as error:
            refuse(str(error))

    def _plan(self, decision: Decision) -> Plan | events.CapReached:
        scene = self.scene
        if scene.plans_made >= scene.turns.max_plans:
            return events.CapReached(f"the cap of {scene.turns.max_plans} plans is reached")
        reading = read_document({"steps": listed_steps(decision)})
        if not scene.plans_made:
            return check_reading(self.checker, reading).passed()
        # Under lenient references, a step behind a failed one would run on empty text.
        dropped = scene.used_ids - {step.id for step in scene.standing.plan.steps}
        lost = {*scene.failed, *scene.stranded, *dropped} - {step.id for step in reading.steps}
        if faults := [
            step.fault(f"`{name}` has no result, and will not run. List it again, or do without.")
            for step in reading.steps
            for name in names_needed(step)
            if name in lost
        ]:
            raise PlanError(faults)
        return read_amendment(reading, scene.standing, self.checker, whole=True).plan

    def _actions(self, calls: object) -> Plan | events.SkillLoaded:
        """Direct calls go on the end of the run's plan. Their arguments hold no references."""
        if not isinstance(calls, list) or not calls or not all(isinstance(c, dict) for c in calls):
            refuse('"calls" must be a list of calls')
        names = (f"call{n}" for n in count(1) if f"call{n}" not in self.scene.used_ids)
        steps = []
        for call in calls:
            if (kind := call.get("kind", "call_tool")) not in STEP_KINDS.values():
                refuse(f"`{kind}` is no call.{suggest(str(kind), STEP_KINDS.values())}")
            tool, args = read_action(call | {"kind": kind})
            if (spec := find_tool(self.checker, tool)) and spec.kind is Callee.SKILL:
                if len(calls) > 1:
                    refuse(f"invoke the skill `{spec.name}` in a turn of its own")
                return events.SkillLoaded(spec.name, self.load_skill(spec.name))
            values = {name: Expr.of(value) for name, value in args.items()}
            steps.append(CallStep(id=next(names), tool=tool, args=values))
        new = self.checker.check(Plan(tuple(steps), ordered=True)).passed()
        standing = self.scene.standing
        kept = (s for s in standing.plan.steps if s.id in standing.finished | standing.binding)
        return Plan((*kept, *new.steps), ordered=True)

    def _question(self, decision: Decision) -> events.CallbackPassedOn | events.CallerAsked:
        kind, intent = decision["kind"], _field(decision, "intent")
        if kind == "callback_to_caller" and self.scene.callback:
            return events.CallbackPassedOn()
        if not (message := _field(decision, "message")):
            refuse(f'`{kind}` needs a "message"')
        audience = Audience.PERSON
        if kind == "callback":
            audience = audience_of(require_intent(intent))
        elif kind == "callback_to_caller" and intent != "policy_or_approval":
            audience = Audience.CALLER
        if self.scene.cap:  # or two models could pass it to and fro for ever
            audience, intent = Audience.PERSON, intent or "execution_recovery"
        named = None if intent is None else as_text(intent)
        asked = Question(
            QuestionKind.INPUT, None, as_text(message), intent=named, audience=audience
        )
        return events.CallerAsked(asked)


def _conclusion(decision: Decision) -> events.Concluded:
    message, response = _field(decision, "message"), _field(decision, "response")
    if message is None and response is None:
        refuse('`final_message` needs a "message"')
    if response is not None and not isinstance(response, dict):
        refuse('"response" must be an object')
    return events.Concluded(as_text(response if message is None else message), response)


def _field(decision: Decision, name: str) -> object:
    """It may stand beside `kind`, or inside `parameters`."""
    inside = decision.get("parameters")
    places = [decision, inside] if isinstance(inside, dict) else [decision]
    return next((place[name] for place in places if place.get(name) is not None), None)
