"""Walks a plan with its tools in hand, and reports every fault at once."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from foreplan.errors import Fault, PlanError, suggest
from foreplan.plan.checking.calls import check_call
from foreplan.plan.checking.conditions import Facts, condition_faults
from foreplan.plan.checking.inference import Inference
from foreplan.plan.checking.lint import lint
from foreplan.plan.graph import in_running_order
from foreplan.plan.plan import Plan, read
from foreplan.plan.schemas import FITS_TEXT, inlined, schema_of, tracked
from foreplan.plan.script import Vocabulary
from foreplan.plan.sizes import MAX_FAULTS
from foreplan.plan.spec import (
    BUILT_INS,
    SUBGOAL,
    Schema,
    ToolSpec,
    script_name,
    script_tool_name,
    with_built_ins,
)
from foreplan.plan.steps import BlockStep, CallStep, LoopStep, Reading, ReturnStep, Step, ValueStep
from foreplan.plan.structure import structural_faults


@dataclass(frozen=True)
class Checked:
    """The outcome of a check."""

    plan: Plan
    """The plan with its tools and arguments under their real names."""
    faults: tuple[Fault, ...]
    notes: tuple[Fault, ...]
    """Remarks that do not stop the plan from running."""
    types: Mapping[str, Schema]
    """The type of each input and each step."""

    def passed(self) -> Plan:
        """The plan, or a `PlanError` that lists its faults."""
        if self.faults:
            raise PlanError(self.faults)
        return self.plan


class Checker:
    """Checks plans against one set of tools, inputs and limits."""

    def __init__(
        self,
        specs: Iterable[ToolSpec],
        inputs: Mapping[str, Any] | None = None,
        max_steps: int | None = None,
        *,
        lenient: bool = False,
        facts: Facts | None = None,
    ) -> None:
        """With `lenient`, a reference that leads nowhere earns a note, and is no fault."""
        self._facts = facts and cache(facts)
        self.lenient = lenient
        self.tools = {
            spec.name: replace(
                spec, parameters=inlined(spec.parameters), returns=inlined(spec.returns)
            )
            for spec in specs
            if spec.name != SUBGOAL
        }
        self.known = with_built_ins(self.tools.values())
        self._spellings = {script_tool_name(name): spec for name, spec in self.known.items()}
        types = {name: _input_type(value) for name, value in (inputs or {}).items()}
        self._inputs = {script_name(name): schema for name, schema in types.items()} | types
        self.max_steps = max_steps
        self._earlier: frozenset[str] = frozenset()

    def check(self, plan: Plan) -> Checked:
        """Check a plan. A script whose names were misjudged without the tools is read again."""
        if plan.script and any(
            (find_tool(self, name) is not None) is not is_tool
            for name, is_tool in plan.guesses.items()
        ):
            return self.check_text(plan.script)
        return self._check(plan, Reading())

    @property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(partial(find_tool, self), self._inputs.keys())

    def check_text(self, text: str) -> Checked:
        """Read and check together, so that one report has the faults of both."""
        return check_reading(self, *read(text, self.vocabulary))

    def _check(self, plan: Plan, reading: Reading) -> Checked:
        walk = _Walk(self, plan.ordered)
        types = ChainMap[str, Schema]({name: {} for name in reading.unreadable}, self._inputs)
        checked = replace(plan, steps=walk.steps(plan.steps, types))
        if plan.output is not None:
            found = Inference()
            found.type_of(plan.output.tree, types)
            walk.record(found, plan.output_line, "output")
        faults = [
            *reading.faults,
            *structural_faults(checked.steps, plan.ordered, reading.unreadable | self._earlier),
            *walk.faults,
            *self._over_limit(plan),
        ]
        faults = faults or list(condition_faults(checked, self.known, self._facts))
        notes = walk.notes if faults else [*walk.notes, *lint(checked, self.known)]
        return Checked(checked, PlanError(faults).faults, tuple(notes), types)

    def _over_limit(self, plan: Plan) -> list[Fault]:
        certain = [step for step in plan.steps if isinstance(step, CallStep) and not step.when]
        if self.max_steps is None or len(certain) <= self.max_steps:
            return []
        message = f"the plan makes {len(certain)} calls, and the limit is {self.max_steps}."
        return [certain[self.max_steps].fault(f"{message} Use fewer, or raise the step limit.")]


def continuing(checker: Checker, earlier: Mapping[str, Schema]) -> Checker:
    """A checker for the rest of a plan, which may name earlier steps of these types."""
    later = copy(checker)
    spelled = {script_name(name): schema for name, schema in earlier.items()}
    later._inputs = checker._inputs | spelled | dict(earlier)
    later._earlier, later._facts = frozenset(earlier), None
    return later


def limited_to(checker: Checker, steps: int) -> Checker:
    """A checker that allows no more calls than these."""
    limited = copy(checker)
    limited.max_steps = steps if checker.max_steps is None else min(steps, checker.max_steps)
    return limited


def find_tool(checker: Checker, written: str) -> ToolSpec | None:
    return checker.known.get(written) or checker._spellings.get(script_tool_name(written))


def check_reading(checker: Checker, reading: Reading, script: str | None = None) -> Checked:
    """Check the part that could be read, and report the reader's faults with the rest."""
    plan = Plan(reading.steps, reading.output, reading.ordered, script, reading.output_line)
    return checker._check(plan, reading)


def _input_type(value: Any) -> Schema:
    # On a command line, `order=1042` may mean the number or the text. Tools accept it as either.
    schema = schema_of(value)
    return (
        schema | {FITS_TEXT: True}
        if isinstance(value, int | float) and not isinstance(value, bool)
        else schema
    )


class _Walk:
    def __init__(self, checker: Checker, ordered: bool) -> None:
        self._checker = checker
        self._ordered = ordered
        self.faults: list[Fault] = []
        self.notes: list[Fault] = []

    def steps(self, steps: Sequence[Step], types: ChainMap[str, Schema]) -> tuple[Step, ...]:
        """Check the steps, and add their types to `types`."""
        in_order = steps
        if not self._ordered:
            types.update({step.id: {} for step in steps})
            if len({step.id for step in steps}) == len(steps):
                in_order = in_running_order(steps)
        checked = {}
        for step in in_order:
            found = Inference(lenient=self._checker.lenient)
            checked[id(step)], types[step.id] = self._step(step, types, found)
            self.record(found, step.line, step.id)
        return tuple(checked[id(step)] for step in steps)

    def record(self, found: Inference, line: int | None, step_id: str) -> None:
        self.faults += [Fault(message, line, step_id) for message in found.faults]
        self.notes += [Fault(message, line, step_id) for message in found.notes]

    def _step(
        self, step: Step, types: ChainMap[str, Schema], found: Inference
    ) -> tuple[Step, Schema]:
        if len(self.faults) >= MAX_FAULTS:  # each takes a search for a near name
            return step, {}
        if step.when:
            found.type_of(step.when.tree, types)
        match step:
            case ValueStep() | ReturnStep():
                return step, tracked(found.type_of(step.value.tree, types))
            case BlockStep():
                specs = {name: find_tool(self._checker, tool) for name, tool in step.tools.items()}
                found.faults += [f"there is no tool `{k}`." for k, v in specs.items() if not v]
                return replace(step, tools={k: v.name if v else k for k, v in specs.items()}), {}
            case LoopStep():
                inside = types.new_child({step.variable: found.item_of(step.items.tree, types)})
                body = self.steps(step.steps, inside)
                if step.keep:
                    found.type_of(step.keep.tree, inside)
                collected = tracked(found.type_of(step.collect.tree, inside))
                return replace(step, steps=body), {"type": "array", "items": collected}
            case CallStep() if spec := find_tool(self._checker, step.tool):
                return check_call(step, spec, types, found)
            case CallStep():
                near = suggest(step.tool, [*self._checker.tools, *BUILT_INS])
                found.faults.append(f"there is no tool `{step.tool}`.{near}")
                for value in step.args.values():
                    found.type_of(value.tree, types)
                return step, {}
