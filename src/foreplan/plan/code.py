"""The Python statements of a block step, and what can be told about them without running them."""

import ast
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Self

from foreplan.errors import PlanError
from foreplan.plan.expressions import ExpressionError
from foreplan.plan.expressions.printer import to_source
from foreplan.plan.interpreter import refusals
from foreplan.plan.source import dotted_name, parse_source
from foreplan.plan.variables import assigned_names, free_names, own_nodes

TIMED = frozenset({"sleep", "now", "utcnow", "time.time", "monotonic", "perf_counter"})
"""Functions whose place among the calls of a plan matters."""


class Code:
    """Statements that compare equal whatever their layout and comments."""

    def __init__(self, statements: list[ast.stmt], *, has_plan_lines: bool = True) -> None:
        self.statements = statements
        self.has_plan_lines = has_plan_lines
        """Whether line numbers count from the top of the plan, or of this code."""

    @classmethod
    def parse(cls, source: str, tools: Collection[str] = ()) -> Self:
        """Read the code of a block in the JSON form.

        Raises:
            ExpressionError: If it is not Python, or uses an unsupported construct.
        """
        try:
            statements = parse_source(source, tools.__contains__)
            if faults := refusals(statements, tools):
                raise PlanError(faults)
        except PlanError as error:
            raise ExpressionError(f"in its code, {error.faults[0]}") from None
        return cls(statements, has_plan_lines=False)

    @cached_property
    def source(self) -> str:
        return to_source(ast.Module(self.statements, []), {})

    def nodes(self) -> Iterator[ast.AST]:
        return (node for statement in self.statements for node in ast.walk(statement))

    def calls(self, tools: Collection[str]) -> Iterator[ast.Call]:
        """Yield each place where one of these tools is called by name."""
        return (n for n in self.nodes() if isinstance(n, ast.Call) and dotted_name(n.func) in tools)

    def statement_at(self, line: int | None) -> str:
        """Return the first line of the innermost statement that covers a line."""
        covering = [
            node
            for node in self.nodes()
            if isinstance(node, ast.stmt) and node.lineno <= (line or 0) <= (node.end_lineno or 0)
        ]
        return to_source(covering[-1], {}).partition("\n")[0] if covering else self.headline

    @cached_property
    def headline(self) -> str:
        """The first line of the statement that does most of the work."""
        work = (s for s in self.statements if not isinstance(s, ast.FunctionDef))
        main = max(work, key=lambda s: sum(1 for _ in ast.walk(s)), default=ast.Pass())
        return to_source(main, {}).partition("\n")[0]

    @cached_property
    def returns(self) -> bool:
        return any(isinstance(node, ast.Return) for node in own_nodes(*self.statements))

    @cached_property
    def raises(self) -> bool:
        """Whether it has a statement that is there to stop the plan."""
        return any(isinstance(node, ast.Raise | ast.Assert) for node in self.nodes())

    @cached_property
    def prints(self) -> bool:
        return any(isinstance(node, ast.Name) and node.id == "print" for node in self.nodes())

    @cached_property
    def has_while(self) -> bool:
        return any(isinstance(node, ast.While) for node in self.nodes())

    @cached_property
    def is_timed(self) -> bool:
        """Whether it sleeps or reads the time of day."""
        aliases = (node.name for node in self.nodes() if isinstance(node, ast.alias))
        return "sleep" in aliases or any(map(is_timed_call, self.nodes()))

    def polls(self, tools: Collection[str]) -> bool:
        """Whether a loop may repeat one call until its result changes."""
        for loop in (node for node in self.nodes() if isinstance(node, ast.While | ast.For)):
            varying = assigned_names(loop)
            for call in (node for node in own_nodes(loop) if isinstance(node, ast.Call)):
                is_repeated = not isinstance(loop, ast.For) or call not in ast.walk(loop.iter)
                may_call = dotted_name(call.func) in {*tools, *self._functions}
                names = (name.id for name in free_names(call))
                if may_call and is_repeated and varying.isdisjoint(names):
                    return True
        return False

    @cached_property
    def _functions(self) -> set[str]:
        return {n.name for n in self.nodes() if isinstance(n, ast.FunctionDef)}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Code) and self.source == other.source

    def __hash__(self) -> int:
        return hash(self.source)

    def __repr__(self) -> str:
        return f"Code({self.source!r})"


def is_timed_call(node: ast.AST) -> bool:
    name = (dotted_name(node.func) if isinstance(node, ast.Call) else None) or ""
    return name in TIMED or name.rpartition(".")[2] in TIMED
