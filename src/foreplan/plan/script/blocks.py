"""Groups a script's top-level statements into blocks, and works out what each reads and gives."""

import ast
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from foreplan.plan.script.aliasing import Aliasing
from foreplan.plan.script.callees import Callees
from foreplan.plan.variables import Function, assigned_names, usage


class Span(NamedTuple):
    """A run of top-level statements, by their indexes."""

    first: int
    last: int
    needs_block: bool


class Partition:
    """Liveness and aliasing over the top-level statements of one script."""

    def __init__(self, statements: Sequence[ast.stmt], callees: Callees) -> None:
        self._statements = statements
        self._assigned = list[set[str]]()
        self._reads: defaultdict[str, list[int]] = defaultdict(list)
        self._kills: defaultdict[str, list[int]] = defaultdict(list)
        for index, statement in enumerate(statements):
            call = callees.plain_calls.get(statement)
            reads, kills = (call.reads, {call.target}) if call else usage([statement])
            self._assigned.append(kills if call else assigned_names(statement))
            for name in reads:
                self._reads[name].append(index)
            for name in kills:
                self._kills[name].append(index)
        inputs = [name for name in list(self._reads) if self.is_live_after(name, -1)]
        self.aliasing = Aliasing(statements, callees, inputs)
        self._uses_decimal_context = "decimal.getcontext" in callees.imports.values() or any(
            getattr(node, "attr", getattr(node, "name", None)) == "getcontext"
            for statement in statements
            if statement not in callees.plain_calls
            for node in ast.walk(statement)
        )

    def spans(self) -> Iterator[Span]:
        """Yield each block that the analysis requires, and each other statement alone."""
        count = len(self._statements)
        required = [*self.aliasing.mutation_spans(), *self._object_spans()]
        if self._uses_decimal_context:  # it lasts only for one step
            required.append((0, count - 1))
        ends: dict[int, int] = {}
        for first, last in required if self.aliasing.has_converged else [(0, count - 1)]:
            ends[first] = max(ends.get(first, first), last)
        first = 0
        while first < count:
            index = last = first
            while index <= last:
                last, index = max(last, ends.get(index, index)), index + 1
            yield Span(first, last, first in ends)
            first = last + 1

    def is_live_after(self, name: str, index: int) -> bool:
        """Whether a later statement may read the value that the variable has after this one."""
        reads, kills = self._reads[name], self._kills[name]
        read, kill = bisect_right(reads, index), bisect_right(kills, index)
        return read < len(reads) and (kill == len(kills) or reads[read] <= kills[kill])

    def is_needed_after(self, name: str, index: int) -> bool:
        """Like `is_live_after`, but a later `pay(...)` does not need the data in `pay`."""
        if not self.is_live_after(name, index):
            return False
        later = self._reads[name][bisect_right(self._reads[name], index) :]
        return not self.aliasing.is_data(name) or any(
            _mentions(self._statements[read], name) for read in later
        )

    def assigned(self, span: Span) -> set[str]:
        return set().union(*self._assigned[span.first : span.last + 1])

    def _object_spans(self) -> Iterator[tuple[int, int]]:
        """A variable that is not data ties each use to the assignments that may reach it."""
        assignments: defaultdict[str, list[int]] = defaultdict(list)
        for index, names in enumerate(self._assigned):
            for name in names:
                if not self.aliasing.is_data(name):
                    assignments[name].append(index)
                    yield index, index
        for name, indexes in assignments.items():
            kills = self._kills[name]
            for read in self._reads[name]:
                earlier_kills = bisect_left(kills, read)
                start = kills[earlier_kills - 1] if earlier_kills else indexes[0]
                yield min(start, read), read


def with_functions_sunk(statements: list[ast.stmt]) -> list[ast.stmt]:
    """Move each function down to its first use, so that its block does not start before that."""
    if not any(isinstance(statement, Function) for statement in statements):
        return statements
    assignments = Counter(name for statement in statements for name in assigned_names(statement))
    waiting: dict[str, ast.stmt] = {}
    mentioned: set[str] = set()
    ordered: list[ast.stmt] = []

    def place(statement: ast.stmt) -> None:
        reads = usage([statement]).reads
        mentioned.update(reads)
        for name in sorted(reads):
            if name in waiting:
                place(waiting.pop(name))
        ordered.append(statement)

    for statement in statements:
        match statement:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) if (
                assignments[name] == 1 and name not in mentioned and _has_constant_header(statement)
            ):
                waiting[name] = statement
            case _:
                place(statement)
    return ordered  # without the functions that nothing uses


def _has_constant_header(function: Function) -> bool:
    defaults = [*function.args.defaults, *filter(None, function.args.kw_defaults)]
    return not function.decorator_list and all(isinstance(d, ast.Constant) for d in defaults)


def _mentions(statement: ast.stmt, name: str) -> bool:
    """Whether a statement has the name anywhere but as the function of a call."""
    callees = {node.func for node in ast.walk(statement) if isinstance(node, ast.Call)}
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return any(node.id == name and node not in callees for node in names)
