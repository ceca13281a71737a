"""The GBNF grammar of a turn's JSON decision.

A plan is decoded one step at a time. After each step the grammar is rebuilt from the result types
known so far, so the model can only write a `{{reference}}` that exists and has a fitting type.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import count
from typing import Any

from foreplan.engine.snapshots import TurnContext
from foreplan.models.gbnf import (
    CHARACTER,
    INTEGER,
    NUMBER,
    Rules,
    comma_separated,
    sequence,
    terminal,
)
from foreplan.models.protocol import Constraint
from foreplan.plan import Checker, Effect, ToolSpec
from foreplan.plan.formats.decision_form import STEP_KINDS, TARGET_KEYS, read_action
from foreplan.plan.formats.json_form import read_document
from foreplan.plan.schemas.types import as_schema, choices, fields, may_fit, options
from foreplan.plan.spec import Callee, Schema, script_name
from foreplan.planners.common.tool_selection import lookup_tools_for
from foreplan.planners.turns.decisions import allowed_kinds

_MORE, _END = ",\n", "\n]}"
_MESSAGE = rf'"\"" {CHARACTER}+ "\""'
_NOTE = r'"\"" [^"\\\x00-\x1f]{1,120} "\""'
_THOUGHT = "Thought: "
_SENTENCE = r'([^.{\x00-\x1f] | [0-9] "." [0-9]){1,160} "."'
_REASONING = f"{_SENTENCE} ({_SENTENCE})?"
"""Given more room, a small model narrates its next call and then reports that it has made it."""
_MAX_PARALLEL_CALLS = 8
_MAX_STEPS = 16
_MAX_AMENDED_STEPS = 6
_PATH_DEPTH = 3
_UNTYPED_DEPTH = 2
_PLAIN_CHARACTER = r'([^"{\\\x00-\x1f] | "{" [^"{\\\x00-\x1f] | "\\" ["\\nt])'
_DATE = r'"\"" [0-9]{4} "-" [01] [0-9] "-" [0-3] [0-9] "\""'


class JsonValues:
    """Grammar rules for JSON values: typed literals, and references to earlier results.

    Args:
        rules: The grammar to add rules to.
        types: The schema of each result that may be referred to, by name.
    """

    def __init__(self, rules: Rules, types: Mapping[str, Schema]) -> None:
        self.rules = rules
        self._paths = {
            path: part
            for name, schema in types.items()
            if script_name(name) == name
            for path, part in _paths(name, schema)
        }

    def reference(self, wanted: Schema, field: str | None = None) -> str:
        """Return the rule for a `{{reference}}` that fits. With `field`, only one of that name."""
        return self.rules.choice(
            terminal(f'"{_placeholder(path)}"')
            for path, schema in self._paths.items()
            if may_fit(schema, wanted) and field in (None, path.rpartition(".")[2])
        )

    def of(self, wanted: Schema, depth: int = _UNTYPED_DEPTH) -> str:
        """Return the rule for any literal or reference of a type."""
        literals = (self._literal(option, depth) for option in options(wanted))
        return self.rules.choice([*literals, self.reference(wanted)])

    def _plain_string(self) -> str:
        return self.rules.named(rf'"\"" {_PLAIN_CHARACTER}* "\""')

    def _template(self) -> str:
        placeholder = self.rules.choice(terminal(_placeholder(path)) for path in self._paths)
        return placeholder and self.rules.named(
            rf'"\"" {_PLAIN_CHARACTER}* ({placeholder} {_PLAIN_CHARACTER}*)+ "\""'
        )

    def _literal(self, schema: Schema, depth: int) -> str:
        if values := choices(schema):
            return self.rules.choice(terminal(json.dumps(v, ensure_ascii=False)) for v in values)
        match schema.get("type"):
            case "null":
                return '"null"'
            case "boolean":
                return '"true" | "false"'
            case "integer":
                return self.rules.named(INTEGER)
            case "number":
                return self.rules.named(NUMBER)
            case "string" if schema.get("format") == "date":
                return _DATE
            case "string":
                return self.rules.choice([self._plain_string(), self._template()])
            case "array":
                item = as_schema(schema.get("items"))
                return f'"[" ({comma_separated(self.of(item, depth - (not item)))})? "]"'
            case "object":
                return f'"{{" {self._entries(schema, depth)} "}}"'
        any_type = ["string", "number", "boolean", *(["array", "object"] if depth > 0 else [])]
        return self.of({"type": any_type}, depth)

    def _entries(self, schema: Schema, depth: int) -> str:
        if not (parts := fields(schema)):
            value = self.of(as_schema(schema.get("additionalProperties")), depth - 1)
            return "(" + comma_separated(f'{self._plain_string()} ": " {value}') + ")?"
        entries = {
            k: f"{terminal(f'{terminal(k)}: ')} {self.of(part)}" for k, part in parts.items()
        }
        return self.rules.members(entries, schema.get("required", []))


class DecisionGrammar:
    """The grammar of one turn's decision.

    Args:
        checker: Infers the types of the steps written so far.
        specs: The tools that the model may call.
        context: The state of the run.
        unseen: The inputs whose values the model was not shown, and so must pass by reference.
        response: The type of a final message's response, if it must have one.
    """

    def __init__(
        self,
        checker: Checker,
        specs: Sequence[ToolSpec],
        context: TurnContext,
        unseen: Collection[str] = (),
        response: Schema | None = None,
    ) -> None:
        self._unseen, self._response = unseen, response
        self._specs, self._context = specs, context
        self._max_steps = _MAX_AMENDED_STEPS if context.plans_made else _MAX_STEPS
        types = checker.check(context.progress.plan).types
        self._checker = checker.with_earlier_steps(
            {n: types[n] for n in sorted(context.progress.finished)}
        )

    def __call__(self, so_far: str) -> Constraint | None:
        rules = Rules()
        if not so_far:
            opening = rules.choice(self._openings(rules))
            if self._specs and not self._context.turns.plans:
                # A small model guesses its arguments and its answer, unless it reasons first.
                opening = sequence(terminal(_THOUGHT), _REASONING, r'"\n"', opening)
            return Constraint("", rules.render(opening))
        if not (ending := next(filter(so_far.endswith, [_MORE, _END]), None)):
            return None
        written = so_far.removesuffix(ending)
        steps = json.loads(written + _END)["steps"]
        # A small model that is done repeats a call. Drop the repeat, which might pay twice.
        if is_repeat := read_action(steps[-1]) in map(read_action, steps[:-1]):
            written, steps = written[: written.rfind(_MORE)], steps[:-1]
        if ending == _MORE and not is_repeat:
            return Constraint(so_far, rules.render(self._step(rules, steps)))
        return Constraint(written, rules.render(terminal(_END))) if is_repeat else None

    def _openings(self, rules: Rules) -> Iterator[str]:
        """Yield a rule for each allowed decision. A plan's rule ends after its first step."""
        context, kinds = self._context, allowed_kinds(self._context)
        if context.callback and not context.cap:
            resolution = terminal(', "parameters": {"resolution": ')
            yield _object("continue_plan", resolution, _MESSAGE, '"}"')
            yield _object("callback_to_caller")
            return
        if "continue_plan" in kinds:
            yield _object("continue_plan")
        if "submit_plan" in kinds and self._specs:
            kind = "amend_plan" if context.plans_made else "submit_plan"
            yield sequence(terminal(f'{{"kind": "{kind}", "steps": [\n'), self._step(rules, []))
        if "call_tool" in kinds:
            values = JsonValues(rules, {})
            yield sequence('"{"', self._action(values, self._specs), '"}"')
            calls = [spec for spec in self._specs if spec.kind is not Callee.SKILL]
            each = sequence('"{"', self._action(values, calls), '"}"')
            yield _object(
                "parallel",
                terminal(', "calls": ['),
                comma_separated(each, _MAX_PARALLEL_CALLS),
                '"]"',
            )
        # Given the choice, a small model would answer from memory, or ask, instead of working.
        has_work = (
            context.turns.plans and self._specs and (context.runnable or not context.plans_made)
        )
        if context.cap or context.failed or not has_work:
            value = JsonValues(rules, {}).of(self._response or {"type": "object"})
            response = sequence(terminal(', "response": '), value)
            response = response if self._response else f"({response})?"
            yield _object("final_message", terminal(', "message": '), _MESSAGE, response)
        if context.cap or context.failed or not context.turns.plans:
            yield _object("request_user_input", terminal(', "message": '), _MESSAGE)
            yield _object("callback_to_caller", terminal(', "message": '), _MESSAGE)

    def _step(self, rules: Rules, earlier: list[Any]) -> str:
        """Return the rule for the plan step that follows `earlier`.

        A tool that reads search results must take its key from an earlier search, if there is one.
        """
        checked = self._checker.check_parsed(read_document({"steps": earlier}))
        taken = self._context.used_ids.union(checked.types)
        name = next(f"s{n}" for n in count(1) if f"s{n}" not in taken)
        values = JsonValues(rules, checked.types)
        found = {step["id"]: self._checker.tools[read_action(step)[0]] for step in earlier}

        def keys_for(spec: ToolSpec) -> JsonValues:
            searches = [name for name, tool in found.items() if lookup_tools_for(tool, [spec])]
            return JsonValues(rules, {n: checked.types[n] for n in searches})

        calls = (
            sequence(self._action(values, [spec], keys_for(spec)), self._depends_on(spec, earlier))
            for spec in self._specs
        )
        # The model decides whether more follows as it closes the step, often within one token.
        endings = [_MORE, _END] if len(earlier) + 1 < self._max_steps else [_END]
        closing = rules.choice(terminal("}" + ending) for ending in endings)
        opening = terminal(f'{{"id": "{name}", "note": ')
        return sequence(opening, _NOTE, '", "', rules.choice(calls), closing)

    def _action(
        self, values: JsonValues, specs: Sequence[ToolSpec], keys: JsonValues | None = None
    ) -> str:
        actions = []
        for spec in specs:
            kind = STEP_KINDS[spec.kind]
            head = json.dumps({"kind": kind, TARGET_KEYS[kind]: spec.name}, ensure_ascii=False)
            arguments = {
                name: sequence(
                    terminal(f"{terminal(name)}: "), self._value(name, schema, values, keys)
                )
                for name, schema in fields(spec.parameters).items()
            }
            inside = values.rules.members(arguments, spec.parameters.get("required", []))
            actions.append(sequence(terminal(head[1:-1] + ', "parameters": {'), inside, '"}"'))
        return values.rules.choice(actions)

    def _value(self, name: str, schema: Schema, values: JsonValues, keys: JsonValues | None) -> str:
        """Return the rule for an argument: a search result's key, an unseen input, or any value."""
        if key := keys and keys.reference(schema, name):
            return key
        matching = (
            given for given in self._unseen if set(given.split("_")) <= set(name.split("_"))
        )
        if passed := values.rules.choice(values.reference(schema, given) for given in matching):
            return passed
        return values.of(schema)

    def _depends_on(self, spec: ToolSpec, earlier: list[Any]) -> str:
        """Force the dependencies that keep side effects in order, which a JSON plan must state."""
        before = [
            step["id"]
            for step in earlier
            if _must_keep_order(self._checker.tools[read_action(step)[0]], spec)
        ]
        return terminal(f', "depends_on": {json.dumps(before)}' if before else "")


def _must_keep_order(one: ToolSpec, other: ToolSpec) -> bool:
    is_shared = not set(one.resources).isdisjoint(other.resources)
    is_conflict = is_shared and {one.effect, other.effect} != {Effect.READ}
    return is_conflict or one.may_wait or other.may_wait


def _object(kind: str, *parts: str) -> str:
    return sequence(terminal(f'{{"kind": "{kind}"'), *parts, '"}"')


def _placeholder(path: str) -> str:
    return "{{" + path + "}}"


def _non_null(schema: Schema) -> Schema:
    """Return the type of an optional value when it is present."""
    present = [option for option in options(schema) if option.get("type") != "null"]
    return present[0] if len(present) == 1 else {}


def _paths(path: str, schema: Schema, depth: int = _PATH_DEPTH) -> Iterator[tuple[str, Schema]]:
    """Yield a value's path and the paths of its parts, each with its schema."""
    yield path, schema
    shape = _non_null(schema)
    if depth and shape.get("type") == "array":
        yield from _paths(f"{path}.0", as_schema(shape.get("items")), depth - 1)
    for name, part in fields(shape).items() if depth else ():
        if script_name(name) == name and not name.startswith("__"):
            yield from _paths(f"{path}.{name}", part, depth - 1)
