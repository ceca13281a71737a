"""What a plan will take, as far as that can be told before it runs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from foreplan.plan.expressions import ExpressionError, Scope, evaluate
from foreplan.plan.spec import EXPECT, THINK, Callee, ToolSpec
from foreplan.plan.steps import CallStep, LoopStep, Step
from foreplan.plan.values import as_text

_BYTES_A_TOKEN = 4
_FRAME_TOKENS = 30
_REPLY_TOKENS = 20
_VERIFIED_CALLS = 4


class Estimate(NamedTuple):
    """It errs low: a branch counts for nothing, and a loop over a result for one round."""

    steps: int = 0
    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


def estimate(
    steps: Sequence[Step], specs: Mapping[str, ToolSpec], inputs: Mapping[str, Any]
) -> Estimate:
    parts = [Estimate(), *_estimates(steps, specs, Scope(inputs), rounds=1)]
    return Estimate(*map(sum, zip(*parts, strict=True)))


def _estimates(
    steps: Sequence[Step], specs: Mapping[str, ToolSpec], inputs: Scope, rounds: int
) -> Iterator[Estimate]:
    for step in (step for step in steps if not step.when):
        if isinstance(step, LoopStep):
            yield from _estimates(step.steps, specs, inputs, rounds * _rounds(step, inputs))
        elif isinstance(step, CallStep):
            calls = _model_calls(step, specs[step.tool]) * rounds
            written = as_text(list(map(str, step.args.values()))).encode(errors="replace")
            reads = _FRAME_TOKENS + len(written) // _BYTES_A_TOKEN
            yield Estimate(rounds, calls, calls * reads, calls * _REPLY_TOKENS)


def _rounds(loop: LoopStep, inputs: Scope) -> int:
    try:
        items = evaluate(loop.items, inputs)
    except ExpressionError:
        return 1
    return len(items) if isinstance(items, list | dict) else 1


def _model_calls(step: CallStep, spec: ToolSpec) -> int:
    if spec.name == THINK.name:
        return _VERIFIED_CALLS if str(step.args.get("verify")) == "True" else 1
    return int(spec.kind is not Callee.TOOL or (spec.name == EXPECT.name and "that" in step.args))
