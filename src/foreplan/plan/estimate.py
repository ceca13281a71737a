"""Static estimates of the calls and tokens that a plan needs."""

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from foreplan.plan.expressions import ExpressionError, Scope, evaluate
from foreplan.plan.spec import EXPECT, THINK, WAIT_FOR, Callee, ToolSpec
from foreplan.plan.steps import BlockStep, CallStep, LoopStep, ReturnStep, Step
from foreplan.plan.syntax.parser import dotted_name
from foreplan.plan.syntax.printer import to_source
from foreplan.plan.syntax.variables import Comprehension, Function, own_nodes
from foreplan.plan.values.display import as_text

_BYTES_PER_TOKEN = 4
_PROMPT_OVERHEAD_TOKENS = 30
_REPLY_TOKENS = 20
_VERIFIED_CALLS = 4


class Estimate(NamedTuple):
    """A low estimate: a branch counts as not taken, and a loop over a result as one iteration."""

    steps: int = 0
    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


def estimate(
    steps: Sequence[Step], specs: Mapping[str, ToolSpec], inputs: Mapping[str, Any]
) -> Estimate:
    """Estimate the cost of checked steps. The inputs determine the length of loops over them."""
    parts = [Estimate(), *_estimates(steps, specs, Scope(inputs), iterations=1)]
    return Estimate(*map(sum, zip(*parts, strict=True)))


def _estimates(
    steps: Sequence[Step], specs: Mapping[str, ToolSpec], inputs: Scope, iterations: int
) -> Iterator[Estimate]:
    for step in (step for step in steps if not step.when):
        if isinstance(step, LoopStep):
            yield from _estimates(step.steps, specs, inputs, iterations * _iterations(step, inputs))
        elif isinstance(step, CallStep):
            args = {name: value.tree for name, value in step.args.items()}
            yield _estimate_call(specs[step.tool], args, iterations)
        elif isinstance(step, BlockStep):
            for call in _unconditional_calls(step, step.code.statements, enters_loops=True):
                spec = specs[step.tools[str(dotted_name(call.func))]]
                written = [*enumerate(call.args), *((k.arg, k.value) for k in call.keywords)]
                yield _estimate_call(spec, {str(key): arg for key, arg in written}, iterations)


def _iterations(loop: LoopStep, inputs: Scope) -> int:
    try:
        items = evaluate(loop.items, inputs)
    except ExpressionError:
        return 1
    return len(items) if isinstance(items, list | tuple | set | frozenset | dict) else 1


def _estimate_call(spec: ToolSpec, args: Mapping[str, ast.expr], iterations: int) -> Estimate:
    if spec.name == THINK.name:
        each = _VERIFIED_CALLS if getattr(args.get("verify"), "value", None) is True else 1
    else:
        each = int(spec.kind is not Callee.TOOL or (spec.name == EXPECT.name and "that" in args))
    calls = each * iterations
    if not calls:
        return Estimate(0 if spec.is_wait else iterations)
    written = as_text([to_source(arg, {}) for arg in args.values()]).encode(errors="replace")
    input_tokens = _PROMPT_OVERHEAD_TOKENS + len(written) // _BYTES_PER_TOKEN
    return Estimate(iterations, calls, calls * input_tokens, calls * _REPLY_TOKENS)


def certain_calls(steps: Sequence[Step]) -> Iterator[tuple[Step, int | None]]:
    """Yield the step and the line of each call that every successful run of the steps makes."""
    for step in steps:
        if isinstance(step, CallStep) and not step.when and not step.tries:
            yield from [(step, step.line)] * (step.tool != WAIT_FOR.name)  # no limit counts a wait
        elif isinstance(step, BlockStep) and not step.when and not step.tries:
            for call in _unconditional_calls(step, step.code.statements, enters_loops=False):
                if dotted_name(call.func) != WAIT_FOR.name:
                    yield step, step.line_of(call)
        elif isinstance(step, ReturnStep):
            return


def _unconditional_calls(
    step: BlockStep, statements: Sequence[ast.stmt], *, enters_loops: bool
) -> Iterator[ast.Call]:
    """Yield a block's tool calls that are in no branch, and that no jump may skip."""
    for statement in statements if step.tools else ():
        yield from _evaluated_calls(step, statement, enters_loops)
        if enters_loops and isinstance(statement, ast.For | ast.While):
            yield from _unconditional_calls(step, statement.body, enters_loops=True)
        is_loop = isinstance(statement, ast.For | ast.While)
        jumps = ast.Return if is_loop else (ast.Return, ast.Break, ast.Continue)
        if any(isinstance(node, jumps) for node in own_nodes(statement)):
            return


def _evaluated_calls(step: BlockStep, node: ast.AST, enters_loops: bool) -> Iterator[ast.Call]:
    parts: Iterable[ast.AST]
    match node:
        case ast.ListComp(item, [ast.comprehension(iter=items, ifs=[])]) if enters_loops:
            parts = [items, item]
        case ast.BoolOp(values=[first, *_]) | ast.IfExp(first) | ast.Assert(first):
            parts = [first]
        case ast.Compare(left, _, [right, *_]):
            parts = [left, right]
        case _ if isinstance(node, Comprehension):
            parts = [node.generators[0].iter]
        case _ if isinstance(node, Function | ast.Lambda):
            parts = []
        case _:
            parts = (p for p in ast.iter_child_nodes(node) if isinstance(p, ast.expr | ast.keyword))
    for part in parts:
        yield from _evaluated_calls(step, part, enters_loops)
    if isinstance(node, ast.Call) and dotted_name(node.func) in step.tools:
        yield node
