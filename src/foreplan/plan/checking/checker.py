"""`Checker`, which validates a plan against its tools and reports all problems at once."""

import ast
from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

from foreplan.errors import Diagnostic, PlanError
from foreplan.plan.checking.calls import check_block_call, check_output, check_step
from foreplan.plan.checking.findings import TYPE_TESTED, UNGUARDED, EarlierSteps, Finding
from foreplan.plan.checking.hints import for_function
from foreplan.plan.checking.inference import Inference, Types
from foreplan.plan.checking.preconditions import Facts, precondition_diagnostics
from foreplan.plan.estimate import certain_calls
from foreplan.plan.expressions import Expr
from foreplan.plan.graph import structural_diagnostics, topological_order
from foreplan.plan.plan import Plan, has_return, parse_plan
from foreplan.plan.schemas.types import (
    FITS_TEXT,
    describe,
    fields,
    inline_refs,
    may_fit,
    schema_of,
    with_required_fields,
)
from foreplan.plan.script import Symbols
from foreplan.plan.spec import (
    BUILT_INS,
    SHARED_RESOURCE,
    SUBGOAL,
    WAIT_FOR,
    Effect,
    Schema,
    ToolSpec,
    script_name,
    script_tool_name,
    with_built_ins,
)
from foreplan.plan.steps import (
    MAX_DIAGNOSTICS,
    BlockStep,
    CallStep,
    LoopStep,
    ParseResult,
    ReturnStep,
    Step,
    ValueStep,
    names_used,
    tools_called,
    walk,
)

_MAX_UPSTREAM_SEARCHES = 10
"""Each takes time in proportion to the plan's length, and only serves a note."""


@dataclass(frozen=True)
class Checked:
    """The result of checking a plan.

    Attributes:
        plan: The plan, with its tools and arguments resolved to their real names.
        faults: The diagnostics that prevent it from running, ordered by line. Each has a `message`,
            and a `line` and a `step` where those are known.
        notes: Warnings of the same form, which do not prevent it from running.
        types: The inferred type of each input and each step, as a JSON Schema.
    """

    plan: Plan
    faults: tuple[Diagnostic, ...]
    notes: tuple[Diagnostic, ...]
    types: Mapping[str, Schema]

    def passed(self) -> Plan:
        """Return the checked plan, if it can run.

        Raises:
            PlanError: With the diagnostics, if there are any.
        """
        if self.faults:
            raise PlanError(self.faults)
        return self.plan


class Checker:
    """Validates plans against one set of tools, inputs and limits, without running them.

    It reports only what is certain to fail, such as unknown names, wrong arguments, impossible
    operations, cycles and false preconditions.

    Args:
        specs: The tools that plans may call. The built-ins are added.
        inputs: The run's inputs by name. Only their types are used.
        max_steps: Reject a plan that is certain to make more calls than this.
        lenient: Report an unresolvable reference as a note, and not as an error.
        facts: Returns the facts that are true before the plan starts. It is called at most once,
            and only if a precondition needs it.
        any_signal: Whether a plan may call `wait_for` although no signal is declared.

    Attributes:
        tools: The given tools by name, with each `$ref` in their schemas expanded.
        known: `tools`, plus the built-ins.
        returns: The JSON Schema of a plan's output. It is empty unless `returning` has set it.

    Examples:
        >>> checked = Checker([]).check_text("return weather()")
        >>> checked.faults[0].line
        1
    """

    def __init__(
        self,
        specs: Iterable[ToolSpec],
        inputs: Mapping[str, Any] | None = None,
        max_steps: int | None = None,
        *,
        lenient: bool = False,
        facts: Facts | None = None,
        any_signal: bool = True,
    ) -> None:
        self._any_signal = any_signal
        self._facts = facts and cache(facts)
        self.lenient = lenient
        self.tools = {
            spec.name: replace(
                spec,
                parameters=with_required_fields(inline_refs(spec.parameters)),
                returns=inline_refs(spec.returns),
            )
            for spec in specs
            if spec.name != SUBGOAL and spec != WAIT_FOR
        }
        self._add_built_ins()
        types = {name: _input_type(value) for name, value in (inputs or {}).items()}
        self._inputs = {script_name(name): schema for name, schema in types.items()} | types
        self.max_steps = max_steps
        self.returns: Schema = {}
        self._earlier: frozenset[str] = frozenset()

    def check(self, plan: Plan) -> Checked:
        """Check a plan.

        If its script was parsed without the tools and a name was misclassified, the script is
        parsed again.

        Args:
            plan: The plan.

        Returns:
            The resolved plan with its diagnostics. An invalid plan does not raise.
        """
        for name, is_tool in plan.guesses.items():
            spec = self.find_tool(name)
            # A tool's own `after=[...]` may have been mistaken for a list of steps.
            is_wrong_guess = not is_tool or "after" in fields(spec.parameters) if spec else is_tool
            if plan.script and is_wrong_guess:
                return self.check_text(plan.script)
        return self._check(plan, ParseResult())

    def check_text(self, text: str) -> Checked:
        """Parse and check a plan, and report the diagnostics of both stages together.

        Args:
            text: A script or plan JSON, which may be wrapped in prose or a code fence.

        Returns:
            The part of the plan that could be parsed, with its diagnostics. An invalid plan does
                not raise.
        """
        return self.check_parsed(*parse_plan(text, self.symbols))

    def check_parsed(self, parsed: ParseResult, script: str | None = None) -> Checked:
        """Check what a parser produced, and report the parser's diagnostics with the rest."""
        plan = Plan(parsed.steps, parsed.output, parsed.ordered, script, parsed.output_line)
        return self._check(plan, parsed)

    def find_tool(self, name: str) -> ToolSpec | None:
        """Look up a tool or a built-in by its real name, or by a script's spelling of it."""
        return self.known.get(name) or self._spellings.get(script_tool_name(name))

    @property
    def symbols(self) -> Symbols:
        """The tools and inputs, in the form that the script parser takes."""
        return Symbols(self.find_tool, self._inputs.keys())

    @property
    def cache_key(self) -> str | None:
        """All that a whole plan's check depends on but the tools. `None` if it reads a world."""
        return None if self._facts else repr((self._inputs, self.max_steps, self.returns))

    def with_earlier_steps(self, earlier: Mapping[str, Schema]) -> Self:
        """Return a checker for a plan fragment, which may use earlier steps of these types."""
        later = copy(self)
        spelled = {script_name(name): schema for name, schema in earlier.items()}
        later._inputs = self._inputs | spelled | dict(earlier)
        later._earlier, later._facts = frozenset(earlier), None
        return later

    def returning(self, schema: Schema) -> Self:
        """Return a checker for plans whose every `return` must fit the JSON Schema `schema`."""
        typed = copy(self)
        typed.returns = with_required_fields(inline_refs(schema))
        return typed

    @property
    def needs_output(self) -> bool:
        """Whether `returns` rules out `None`, which is the output of a plan with no `return`."""
        return not may_fit({"type": "null"}, self.returns)

    def require_output(self, checked: Checked) -> Checked:
        """Add an error if a whole plan needs an output, and has none. A draft need not have one."""
        if checked.faults or not self.needs_output or has_return(checked.plan):
            return checked
        message = f"the plan has no `return`, and its output must be {describe(self.returns)}."
        return replace(checked, faults=(Diagnostic(message),))

    def with_step_limit(self, steps: int) -> Self:
        """Return a checker that allows at most this many calls, or its own limit if lower."""
        limited = copy(self)
        limited.max_steps = steps if self.max_steps is None else min(steps, self.max_steps)
        return limited

    def with_writes(self, names: Collection[str]) -> Self:
        """Return a checker whose only tools are the reads and those with these names."""
        limited = copy(self)
        limited.tools = {
            name: spec
            for name, spec in self.tools.items()
            if spec.effect is Effect.READ or name in names or script_tool_name(name) in names
        }
        limited._add_built_ins()
        return limited

    def _add_built_ins(self) -> None:
        self.known = with_built_ins(self.tools.values())
        if not self._any_signal and self.known[WAIT_FOR.name] is WAIT_FOR:
            del self.known[WAIT_FOR.name]
        self._spellings = {script_tool_name(name): spec for name, spec in self.known.items()}

    def _check(self, plan: Plan, parsed: ParseResult) -> Checked:
        walk = _Pass(self, plan.ordered, self._inputs)
        types = ChainMap[str, Schema]({name: {} for name in parsed.unparsed}, self._inputs)
        checked = replace(plan, steps=walk.steps(plan.steps, types))
        if plan.output is not None:
            walk.output(plan.output, plan.output_line, types)
        diagnostics = [
            *parsed.diagnostics,
            *structural_diagnostics(checked.steps, plan.ordered, parsed.unparsed | self._earlier),
            *walk.diagnostics,
            *self._over_limit(plan),
        ]
        diagnostics = diagnostics or list(
            precondition_diagnostics(checked, self.known, self._facts)
        )
        notes = walk.notes if diagnostics else [*walk.notes, *_lint(checked, self.known)]
        return Checked(checked, PlanError(diagnostics).faults, tuple(notes), types)

    def _over_limit(self, plan: Plan) -> list[Diagnostic]:
        certain = list(certain_calls(plan.steps)) if self.max_steps is not None else []
        if self.max_steps is None or len(certain) <= self.max_steps:
            return []
        message = f"the plan makes {len(certain)} calls, and the limit is {self.max_steps}."
        step, line = certain[self.max_steps]
        return [Diagnostic(f"{message} Use fewer, or raise the step limit.", line, step.id)]


def _input_type(value: Any) -> Schema:
    # On a command line, `order=1042` may mean a number or a string. Tools accept it as either.
    schema = schema_of(value)
    return schema | {FITS_TEXT: True} if type(value) in (int, float) else schema


def _is_unnamed(step: CallStep) -> bool:
    """Return whether the call was not assigned to a name, so that its id comes from its tool."""
    stem, _, number = step.id.rpartition("_")
    return step.tool in (step.id, stem if number.isdecimal() else None)


class _Pass:
    """One pass of type checking over a plan's steps."""

    def __init__(self, checker: Checker, ordered: bool, inputs: dict[str, Schema]) -> None:
        self._checker, self._ordered, self._inputs = checker, ordered, inputs
        self.diagnostics: list[Diagnostic] = []
        self.notes: list[Diagnostic] = []
        self._steps = EarlierSteps(type_tested=set())
        self._guard = UNGUARDED
        """The guard of the enclosing loop, or of all that follows a type-tested `return`."""

    def steps(self, steps: Sequence[Step], types: ChainMap[str, Schema]) -> tuple[Step, ...]:
        """Check the steps, and add their types to `types`."""
        in_order = steps
        if not self._ordered:
            types.update({step.id: {} for step in steps})
            if len({step.id for step in steps}) == len(steps):
                in_order = topological_order(steps)
        checked = {}
        for step in in_order:
            inference = self._inference(types)
            try:
                checked[id(step)], types[step.id] = self._step(step, types, inference)
            except RecursionError:
                inference.diagnostics.append(
                    Finding("this is nested too deeply. Split it into steps.")
                )
                checked[id(step)], types[step.id] = step, {}
            if inference.type_tests and not isinstance(step, CallStep):
                self._steps.type_tested.add(step.id)
            if inference.diagnostics or inference.notes:
                self._record(inference, step.id, step.line)
        return tuple(checked[id(step)] for step in steps)

    def output(self, output: Expr, line: int | None, types: Types) -> None:
        inference = self._inference(types)
        inference.infer(output.tree)
        check_output(output.tree, self._checker.returns, inference)
        self._record(inference, "output", line)

    def _inference(self, types: Types) -> Inference:
        inference = Inference(types, self._steps, lenient=self._checker.lenient)
        inference.guard = self._guard
        return inference

    def _record(
        self, inference: Inference, step_id: str, line: int | None, block: BlockStep | None = None
    ) -> None:
        for findings, kept in (
            (inference.diagnostics, self.diagnostics),
            (inference.notes, self.notes),
        ):
            for message, node in findings[: max(MAX_DIAGNOSTICS - len(kept), 0)]:
                kept.append(
                    Diagnostic(message, block.line_of(node) if block and node else line, step_id)
                )

    def _step(
        self, step: Step, types: ChainMap[str, Schema], inference: Inference
    ) -> tuple[Step, Schema]:
        if len(self.diagnostics) >= MAX_DIAGNOSTICS:  # each hint is slow to compute
            return step, {}
        if step.tries:
            inference.guard = inference.guard.catching(["Exception"])
        if step.when:
            inference.infer(step.when.tree)
            if inference.type_tests:
                inference.guard = inference.guard.joined(TYPE_TESTED)
                self._guard = TYPE_TESTED if isinstance(step, ReturnStep) else self._guard
        match step:
            case ValueStep():
                return step, inference.infer(step.value.tree)
            case ReturnStep():
                returned = inference.infer(step.value.tree)
                check_output(step.value.tree, self._checker.returns, inference)
                return step, returned
            case BlockStep():
                return self._block(step, types, inference)
            case LoopStep():
                return self._loop(step, types, inference)
            case CallStep() if spec := self._checker.find_tool(step.tool):
                if self._ordered and _is_unnamed(step):
                    self._steps.unnamed[step.id] = step.tool
                return check_step(step, spec, inference)
            case CallStep():
                inference.diagnostics.append(Finding(self._unknown_tool(step.tool)))
                for value in step.args.values():
                    inference.infer(value.tree)
                return step, {}

    def _unknown_tool(self, name: str) -> str:
        return f"there is no tool `{name}`.{for_function(name, [*self._checker.tools, *BUILT_INS])}"

    def _loop(
        self, step: LoopStep, types: ChainMap[str, Schema], inference: Inference
    ) -> tuple[Step, Schema]:
        inside = types.new_child({step.variable: inference.infer_items(step.items.tree)})
        outer, self._guard = (
            self._guard,
            inference.guard.joined(TYPE_TESTED if inference.type_tests else UNGUARDED),
        )
        body = self.steps(step.steps, inside)
        collecting = self._inference(inside)
        self._guard = outer
        if step.keep:
            collecting.infer(step.keep.tree)
            collecting.guard = collecting.guard.joined(
                TYPE_TESTED if collecting.type_tests else UNGUARDED
            )
        collected = collecting.infer(step.collect.tree)
        self._record(collecting, step.id, step.line)
        inference.type_tests += collecting.type_tests
        return replace(step, steps=body), {"type": "array", "items": collected}

    def _block(self, step: BlockStep, types: Types, inference: Inference) -> tuple[Step, Schema]:
        from foreplan.plan.checking.blocks import BlockInference  # many plans have no block

        given, type_tested = {}, []
        for name, value in step.inputs.items():
            if value.names == (name,) and name not in types and isinstance(value.tree, ast.Name):
                continue  # it is unbound in the code, which has the line of its use
            type_tests = inference.type_tests
            given[name] = inference.infer(value.tree)
            type_tested += [name] if inference.type_tests > type_tests else []
        find = self._checker.find_tool
        inputs = ChainMap(given, self._inputs)
        block = BlockInference(step, inputs, type_tested, find, lenient=self._checker.lenient)
        block.guard = inference.guard
        result = block.infer_block()
        for node, written, guard in block.calls.values():
            block.guard = guard
            spec = find(step.tools.get(written, written))
            if len(block.diagnostics) >= MAX_DIAGNOSTICS:
                break
            if spec and written in step.tools:
                check_block_call(node, spec, block)
            elif spec:
                hint = f'Add "{written}": "{spec.name}" to "tools".'
                block.diagnostics.append(Finding(f"`{written}` is not listed. {hint}", node))
            else:
                block.diagnostics.append(
                    Finding(self._unknown_tool(step.tools.get(written, written)), node)
                )
        called = {call.written for call in block.calls.values()}
        tools = {}
        for written, tool in step.tools.items():
            tools[written] = spec.name if (spec := find(tool)) else tool
            if not spec and written not in called:
                block.diagnostics.append(Finding(self._unknown_tool(tool)))
        self._record(block, step.id, step.line, step)
        self._steps.blocks.add(step.id)
        inference.type_tests += block.type_tests
        return replace(step, tools=tools), result


def _lint(plan: Plan, specs: Mapping[str, ToolSpec]) -> list[Diagnostic]:
    """Return notes about a plan that is valid, but slower than it needs to be."""
    return [*_unused_dependencies(plan), *_lost_concurrency(plan, specs)]


def _unused_dependencies(plan: Plan) -> Iterator[Diagnostic]:
    for step in walk(plan.steps):
        if isinstance(step, CallStep):
            for name in step.depends_on:
                if name not in names_used(step):
                    yield step.diagnostic(
                        f"`{step.id}` depends on `{name}` but never uses its result. "
                        'If only the order matters, list it under "after".'
                    )


def _writes_shared_resource(spec: ToolSpec) -> bool:
    is_write = spec.effect is not Effect.READ and spec.name != SUBGOAL
    return is_write and spec.resource == SHARED_RESOURCE


def _lost_concurrency(plan: Plan, specs: Mapping[str, ToolSpec]) -> Iterator[Diagnostic]:
    def undeclared(step: Step) -> list[str]:
        called = (specs[tool] for tool in tools_called(step))
        return [spec.name for spec in called if _writes_shared_resource(spec)]

    def shares(step: Step) -> bool:
        return any(SHARED_RESOURCE in specs[tool].resources for tool in tools_called(step))

    if not plan.ordered or not any(map(_writes_shared_resource, specs.values())):
        return
    graph = plan.graph(specs.values())
    nodes, searches = graph.nodes, 0
    named: set[str] = set()
    for node in nodes.values():
        # A step without such a call waits for another reason, such as a sleep or a `return`.
        conflicting = (o for o in node.follows if shares(node.step) and shares(nodes[o].step))
        waits = [(f"`{node.id}` waits for `{other}`", other) for other in conflicting]
        if isinstance(node.step, LoopStep):
            waits.append((f"the items of `{node.id}` run one at a time", node.id))
        for effect, other in waits:
            tools = undeclared(node.step) + undeclared(nodes[other].step)
            if not tools or tools[0] in named:
                continue
            if other != node.id:
                searches += 1
                if searches > _MAX_UPSTREAM_SEARCHES or other in graph.upstream(node.uses):
                    continue  # a step that needs the other's result would wait anyway
            named.add(tools[0])
            yield node.step.diagnostic(
                f"{effect}, because {tools[0]} may change what other calls touch. "
                'If it does not, declare effect="read" or a resource= on it.'
            )
