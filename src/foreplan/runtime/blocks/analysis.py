"""Static analysis of a block's code, which tells the lookahead what it may explore."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from foreplan.plan import Effect, ToolSpec
from foreplan.plan.script.lowering import EAGER
from foreplan.plan.spec import ASK_USER, EXPECT
from foreplan.plan.steps import is_timed_call
from foreplan.plan.syntax.parser import dotted_name
from foreplan.plan.syntax.variables import (
    Comprehension,
    Function,
    assigned_names,
    free_names,
    mutated_names,
    own_nodes,
    usage,
)
from foreplan.runtime.blocks.code import BlockCode

ITEM = "(item)"
"""The variable that holds a loop's item while an iteration is explored. No plan can name it."""

_EXITS = ast.Return | ast.Break | ast.Continue | ast.While


class Effects(NamedTuple):
    """What a statement or an expression may do, directly or through the block's functions.

    Attributes:
        reads_ahead: The number of its reads that may be issued early. Only 0, 1 and more matter.
        written: The resources that it may write to.
        mutated: The variables whose values it may mutate in place.
        changed: The variables that it may mutate or assign.
        is_timed: Whether it may sleep, read the clock or wait for a signal.
        diverts: Whether the code after it may not be reached, or must wait for it.
    """

    reads_ahead: int
    written: frozenset[str]
    mutated: frozenset[str]
    changed: frozenset[str]
    is_timed: bool
    diverts: bool


class Analysis:
    """The facts about one block that the lookahead needs.

    Attributes:
        definitions: The imports and functions that are safe to run again while exploring.
        globals: The block's variables that its functions read.
        loops: For each loop whose reads may fan out, the statements of one iteration.
    """

    def __init__(self, code: BlockCode) -> None:
        self._code = code
        self._functions = [s for s in code.statements if isinstance(s, Function)]
        self._effects: dict[ast.AST, Effects] = {}
        self._has_guard = any(map(self._is_guard, self._nodes(*code.statements)))
        self.definitions = [s for s in code.statements if self._can_repeat(s)]
        self.globals = {name for function in self._functions for name in usage([function]).reads}
        self.loops = dict(self._loops())

    def can_run_ahead(self, spec: ToolSpec) -> bool:
        """Return whether a call is harmless if the code never reaches it."""
        if self._has_guard and spec.reaches_model:  # the guard may protect the data
            return False
        is_waiting = spec.approve or spec.may_wait or spec == ASK_USER
        return spec.effect is Effect.READ and not is_waiting and spec != EXPECT

    def _is_guard(self, node: ast.AST) -> bool:
        """Return whether a node may be a check that protects the code after it."""
        if isinstance(node, ast.Try):  # an earlier call in it may be a check that raises
            calls = (n for n in self._nodes(*node.body) if isinstance(n, ast.Call))
            helpers = {function.name for function in self._functions}
            made = [c for c in calls if self._code.spec_of(c) or dotted_name(c.func) in helpers]
            return len(made) > 1 or not all(map(self._code.spec_of, made))
        return isinstance(node, ast.Raise | ast.Assert) or self._code.spec_of(node) == EXPECT

    @staticmethod
    def _nodes(*roots: ast.AST) -> Iterator[ast.AST]:
        return (node for root in roots for node in ast.walk(root))

    def effects(self, node: ast.AST) -> Effects:
        """Return what a statement or an expression may do."""
        if node not in self._effects:
            self._effects[node] = self._effects_of(node)
        return self._effects[node]

    def _effects_of(self, node: ast.AST) -> Effects:
        names = {name.id for name in free_names(node, callees=True)}
        uses_functions = any(function.name in names for function in self._functions)
        nodes = [n for root in (node, *self._functions * uses_functions) for n in ast.walk(root)]
        callees = (part for part in nodes if not isinstance(part, ast.Call))
        specs = list(filter(None, map(self._code.spec_of, callees)))
        is_timed = any(map(is_timed_call, nodes)) or any(spec.may_wait for spec in specs)
        is_guard = EXPECT in specs or any(isinstance(n, ast.Raise | ast.Assert) for n in nodes)
        mutated = mutated_names(node)
        return Effects(
            reads_ahead=sum(map(self.can_run_ahead, specs)) * (2 if uses_functions else 1),
            written=frozenset(r for s in specs if s.effect is not Effect.READ for r in s.resources),
            mutated=mutated,
            changed=mutated.union(assigned_names(node)),
            is_timed=is_timed,
            diverts=is_timed or is_guard or any(isinstance(n, _EXITS) for n in own_nodes(node)),
        )

    def up_to_last_read(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        """Return the statements up to the last one with a read that may be issued early."""
        reading = (n for n, s in enumerate(statements, start=1) if self.effects(s).reads_ahead)
        return statements[: max(reading, default=0)]

    def _can_repeat(self, statement: ast.stmt) -> bool:
        """Return whether a statement is an import or defines a stateless function.

        A function with state, such as a cache, may skip a call that it has made before.
        """
        if not isinstance(statement, Function):
            return isinstance(statement, ast.Import | ast.ImportFrom)
        changed = assigned_names(*statement.body) | mutated_names(*statement.body)
        return not statement.decorator_list and usage([statement]).reads.isdisjoint(changed)

    def _loops(self) -> Iterator[tuple[ast.AST, list[ast.stmt]]]:
        nodes = [node for statement in self._code.statements for node in ast.walk(statement)]
        consumed = {
            node.args[0] for node in nodes if isinstance(node, ast.Call) and _is_eager(node)
        }
        consumed |= {node.value for node in nodes if isinstance(node, ast.Starred)}
        for node in nodes:
            is_lazy = isinstance(node, ast.GeneratorExp) and node not in consumed
            if isinstance(node, ast.For | Comprehension) and not is_lazy:
                may_end = any(isinstance(n, ast.Break | ast.Return) for n in own_nodes(node))
                body = self.up_to_last_read(_body_of(node))
                if body and not may_end and not self.effects(node).is_timed:
                    yield node, body


def _is_eager(call: ast.Call) -> bool:
    return bool(call.args) and getattr(call.func, "attr", getattr(call.func, "id", "")) in EAGER


def _body_of(loop: ast.For | Comprehension) -> list[ast.stmt]:
    """Return statements that do the work of one iteration, given its item in `ITEM`."""
    if isinstance(loop, ast.For):
        return [ast.Assign([loop.target], ast.Name(ITEM)), *loop.body]
    first, *inner = loop.generators
    item = ast.Tuple([loop.key, loop.value]) if isinstance(loop, ast.DictComp) else loop.elt
    body: list[ast.stmt] = [ast.Expr(ast.ListComp(item, inner) if inner else item)]
    for condition in reversed(first.ifs):
        body = [ast.If(condition, body, [])]
    return [ast.Assign([first.target], ast.Name(ITEM)), *body]
