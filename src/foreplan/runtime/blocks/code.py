"""A block's code as the interpreter runs it, and the tool calls that it makes."""

import ast
import hashlib
import math
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from foreplan.plan import Effect, ToolSpec
from foreplan.plan.interpreter import export_value
from foreplan.plan.schemas.types import fields, type_as_text
from foreplan.plan.spec import EXPECT, SLEEP, TYPE_ARGUMENTS, bind_arguments, script_name
from foreplan.plan.steps import BlockStep, number_calls
from foreplan.plan.syntax.parser import DASH, dotted_name
from foreplan.plan.values.serialization import canonical
from foreplan.runtime import waits


@dataclass(frozen=True)
class Call:
    """A tool call that a block's code has reached.

    Attributes:
        spec: The tool.
        args: Copies of the arguments, by parameter name.
        node: The call in the syntax tree. `None` for a sleep, the clock or an indirect call.
    """

    spec: ToolSpec
    args: dict[str, Any]
    node: ast.Call | None = None

    @cached_property
    def digest(self) -> str:
        """A hash of the tool and the arguments, which identifies the call in a replay."""
        text = f"{self.spec.name} {canonical(self.args)}"
        return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]

    @property
    def may_take_long(self) -> bool:
        """Whether it may stop the run, to wait for a signal or to sleep."""
        is_long = self.spec is SLEEP and self.args["seconds"] >= waits.LONG_SLEEP_SECONDS
        return is_long or self.spec.may_wait

    @property
    def written_resources(self) -> tuple[str, ...]:
        """The resources that the call may write to."""
        return () if self.spec.effect is Effect.READ else self.spec.resources


def sleep_call(seconds: float) -> Call:
    """Return the call for `time.sleep`. Raises `ValueError` where `time.sleep` would."""
    if not 0 <= seconds < math.inf:
        raise ValueError("sleep length must be non-negative")
    return Call(SLEEP, {"seconds": float(seconds)})


class BlockCode:
    """The statements of a block, prepared for the interpreter, and the tools that they may call.

    Attributes:
        specs: The tools, by the names that they have in the syntax tree.
        statements: A copy of the block's statements, with the keywords of tool calls normalized.
        numbers: The number by which the dependence analysis knows each call in them.
    """

    def __init__(self, step: BlockStep, specs: Mapping[str, ToolSpec]) -> None:
        self.specs = {name.replace("-", DASH): specs[real] for name, real in step.tools.items()}
        self.statements = deepcopy(step.code.statements)
        self.numbers = number_calls(self.statements)
        self._sites: dict[ast.AST | None, str] = {}
        self._discarded: set[ast.AST | None] = set()
        for node in (node for statement in self.statements for node in ast.walk(statement)):
            match node:
                case ast.Assign([ast.Name(name)], ast.Call() as call) if self.spec_of(call):
                    self._sites[call] = name
                case ast.Expr(call):
                    self._discarded.add(call)
                case ast.Call() if spec := self.spec_of(node):
                    self._sites.setdefault(node, script_name(spec.name))
                    node.keywords = _keywords(node, spec)

    def spec_of(self, node: ast.AST) -> ToolSpec | None:
        """Return the tool that a call or a name refers to, if any."""
        callee = node.func if isinstance(node, ast.Call) else node
        name = dotted_name(callee) if isinstance(callee, ast.expr) else None
        return self.specs.get(name.replace("-", DASH)) if name else None

    def call(
        self, tool: str, args: tuple[Any, ...], kwargs: dict[str, Any], node: ast.Call | None
    ) -> Call:
        """Bind and copy the arguments. Raises `TypeError` as a Python function would."""
        spec = self.specs[tool]
        bound = bind_arguments(spec, args, kwargs, list)
        if spec.name == EXPECT.name and bound.keys().isdisjoint({"schema", "that"}):
            bound["condition"] = bool(bound.get("condition"))
        if missing := [name for name in spec.parameters.get("required", ()) if name not in bound]:
            raise TypeError(f"{spec.name} needs the argument `{script_name(missing[0])}`")
        return Call(spec, {name: export_value(value) for name, value in bound.items()}, node)

    def site_name(self, call: Call) -> str:
        """Return the suffix of the call's task id. It is empty if the block has one call site."""
        if call.node in self._sites:
            return f".{self._sites[call.node]}" if len(self._sites) > 1 else ""
        return f".{script_name(call.spec.name.strip('()'))}"

    def uses_result(self, call: Call) -> bool:
        """Return whether the code uses the call's result, and does not discard it."""
        return call.node not in self._discarded


def _keywords(call: ast.Call, spec: ToolSpec) -> list[ast.keyword]:
    """Replace a type argument with its source, and drop `after=`, as a block runs in order."""
    takes_after = "after" in fields(spec.parameters)
    kept = [keyword for keyword in call.keywords if keyword.arg != "after" or takes_after]
    for keyword in kept:
        if keyword.arg and keyword.arg == TYPE_ARGUMENTS.get(spec.name):
            keyword.value = ast.copy_location(type_as_text(keyword.value), keyword.value)
    return kept
