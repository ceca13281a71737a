"""Finds the reads that a block is going to make, so that they can run concurrently.

When the interpreter enters a loop, each iteration is explored on a copy of the variables.
Variables that pass from one iteration to the next count as unknown, and so does the result of a
call that has not finished. A read whose arguments are known all the same is issued ahead, and the
iteration is explored again when its result arrives. The start of a block is explored likewise.

Exploring never touches the interpreter's own state, and never issues a write. So a wrong guess
costs one needless read, and cannot change the result. A loop that may end early, or that sleeps,
is not explored.
"""

import ast
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, MappingView, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Protocol

from foreplan.engine import StepStatus
from foreplan.engine.state import Task
from foreplan.plan import Effect, ToolSpec
from foreplan.plan.code import is_timed_call
from foreplan.plan.interpreter import (
    BoundExceeded,
    Expression,
    Host,
    PlanRuntimeError,
    Program,
    export,
    imported,
)
from foreplan.plan.script.lowering import EAGER
from foreplan.plan.source import dotted_name
from foreplan.plan.spec import ASK_USER, EXPECT
from foreplan.plan.values import parts_of
from foreplan.plan.variables import (
    MUTATORS,
    Comprehension,
    Function,
    assigned_names,
    free_names,
    own_nodes,
    usage,
)
from foreplan.runtime.block_code import BlockCode, Call

_MAX_ITEMS = 100_000
_MAX_PARTS_COPIED = 1_000_000
_MAX_EXPLORED = 1_000_000
_NOT_DATA = Iterator, MappingView, deque
_ITEM = "(item)"

Variables = dict[str, Any]


class CallLog(Protocol):
    """The calls of the block, as the lookahead sees them."""

    def claim(self, call: Call, since: int, skip: int) -> tuple[str, int]:
        """Find or issue an equal call that the interpreter had not used by its call `since`.

        Returns:
            The id of its task, and how many equal calls to `skip` the next time.
        """

    def task(self, task_id: str) -> Task | None:
        """Return the task, unless the engine has yet to hear of it."""


@dataclass
class _Region:
    """One execution of a loop, or the start of the block."""

    statements: Sequence[ast.stmt]
    variables: Variables
    since: int
    stale: set[str]
    """Resources that may be written before a read's turn comes."""
    claimed: Counter[str] = field(default_factory=Counter)
    unexplored: int = 0


@dataclass(eq=False)
class _Iteration:
    region: _Region
    item: Any
    calls: dict[str, str] = field(default_factory=dict)
    """The id of each call that it has claimed, by the call's digest."""


class _Unknown(BaseException):
    """The value depends on something that the lookahead cannot know yet."""


class Lookahead:
    def __init__(self, code: BlockCode, log: CallLog, seconds_left: Callable[[], float]) -> None:
        self._code, self._log, self._seconds_left = code, log, seconds_left
        self._functions = [s for s in code.statements if isinstance(s, Function)]
        definitions: list[ast.stmt] = [
            s
            for s in code.statements
            if isinstance(s, ast.Import | ast.ImportFrom)
            or (isinstance(s, Function) and not (s.decorator_list or self._has_state(s)))
        ]
        self._definitions = Program(definitions, code.specs)
        self._compiled: dict[ast.AST, Any] = {}
        self._lists: dict[ast.expr, ast.expr] = {}
        self._callers: dict[ast.AST, bool] = {}
        self.loops = {loop: self._body_of(loop) for loop in self._loops_worth_watching()}
        """The statements that one iteration runs, for each loop that may fan out."""
        self._regions: list[_Region] = []
        self._ready: deque[_Iteration] = deque()
        self._waiting: defaultdict[str, list[_Iteration]] = defaultdict(list)
        self._budget = _MAX_EXPLORED

    def enter_block(self, variables: Variables) -> None:
        work = [s for s in self._code.statements if not isinstance(s, Function)]
        sites = (node for node in own_nodes(*work) if isinstance(node, ast.Call))
        if sum(self._may_call(site.func) for site in sites) > 1:
            self._enter(work, [None], variables.__getitem__, since=0)

    def enter_loop(
        self, loop: ast.AST, items: list[Any], lookup: Callable[[str], Any], since: int
    ) -> None:
        """`since` is the number of calls that the interpreter has made so far."""
        if 1 < len(items) <= _MAX_ITEMS:
            self._enter(self.loops[loop], items, lookup, since, loop)

    def invalidate(self, resources: Iterable[str] | None) -> None:
        """Stop reading ahead what is about to be written, or with `None`, anything."""
        self._regions = [region for region in self._regions if region.unexplored]
        everything = [name for spec in self._code.specs.values() for name in spec.resources]
        for region in self._regions:
            region.stale.update(everything if resources is None else resources)
            if resources is None:
                region.statements = ()

    def explore(self, settled: Iterable[Task]) -> None:
        """Issue each read that can be known, now that these calls have an outcome."""
        for task in settled:
            self._ready += self._waiting.pop(task.id, ())
        while self._ready and self._budget > 0:
            iteration = self._ready.popleft()
            host = _Predicting(self._code, self._log, iteration, self._seconds_left)
            variables = iteration.region.variables | {_ITEM: iteration.item}
            try:
                with suppress(Exception, _Unknown, PlanRuntimeError):
                    self._definitions.run(variables, host)
                    self._statements(iteration.region.statements, variables, host)
            except BoundExceeded:  # each further iteration might take as long
                self._budget = 0
            for task_id in host.awaited:
                self._waiting[task_id].append(iteration)
            iteration.region.unexplored += len(host.awaited) - 1

    def _enter(
        self,
        statements: Sequence[ast.stmt],
        items: list[Any],
        lookup: Callable[[str], Any],
        since: int,
        loop: ast.AST | None = None,
    ) -> None:
        unknown = _changed_names(loop) if loop else set()
        needed = usage(statements).reads | {n for f in self._functions for n in usage([f]).reads}
        variables: Variables = {}
        for name in needed - unknown:
            with suppress(KeyError, _Unknown):
                variables[name] = _copy(lookup(name))
        written = (spec for spec in self._tools_in(loop) if spec.effect is not Effect.READ)
        region = _Region(statements, variables, since, {r for s in written for r in s.resources})
        with suppress(_Unknown):
            self._ready += [_Iteration(region, item) for item in _copy(items)]
            region.unexplored = len(items)
            self._regions.append(region)

    # Exploring

    def _statements(
        self, statements: Sequence[ast.stmt], variables: Variables, host: "_Predicting"
    ) -> bool:
        """Explore statements in order, and tell whether what follows them is surely reached."""
        for statement in statements:
            self._budget -= 1
            if self._budget <= 0 or not self._statement(statement, variables, host):
                return False
        return True

    def _statement(self, statement: ast.stmt, variables: Variables, host: "_Predicting") -> bool:
        match statement:
            case ast.If(test, body, otherwise):
                with suppress(_Unknown):
                    branch = body if self._value(test, variables, host) else otherwise
                    return self._statements(branch, variables, host)
            case ast.Assign(targets, value) if not _changed_in_place(statement):
                with suppress(_Unknown):
                    variables[_ITEM] = self._value(value, variables, host)
                    self._run(self._assignment(statement, targets), variables, host)
                    return not host.has_met_barrier
            case ast.Try(body):
                self._statements(body, dict(variables), host)
            case ast.For() if statement in self.loops:
                self._inner_loop(statement, statement.iter, variables, host)
            case ast.While() | ast.For() | ast.Match():
                pass
            case _:
                self._parts(statement, variables, host)
        for name in _changed_names(statement):
            variables.pop(name, None)
        written = (s for s in self._tools_in(statement) if s.effect is not Effect.READ)
        host.stale.update(name for spec in written for name in spec.resources)
        return not (host.has_met_barrier or self._may_divert(statement))

    def _inner_loop(
        self, loop: ast.AST, iterable: ast.expr, variables: Variables, host: "_Predicting"
    ) -> None:
        written = (spec for spec in self._tools_in(loop) if spec.effect is not Effect.READ)
        host.stale.update(name for spec in written for name in spec.resources)
        unknown = _changed_names(loop)
        with suppress(_Unknown):
            items = self._value(self._as_list(iterable), variables, host)
            for item in items[:_MAX_ITEMS]:
                inside = {name: value for name, value in variables.items() if name not in unknown}
                self._statements(self.loops[loop], inside | {_ITEM: item}, host)

    def _value(self, node: ast.expr, variables: Variables, host: "_Predicting") -> Any:
        """Evaluate an expression. If it is unknown, explore its parts and raise `_Unknown`."""
        if not _changed_in_place(node):
            if node not in self._compiled:
                self._compiled[node] = Expression(node, self._code.specs)
            with suppress(Exception, _Unknown, PlanRuntimeError):
                return self._compiled[node].evaluate(variables, host)
        self._parts(node, variables, host)
        raise _Unknown

    def _parts(self, node: ast.AST, variables: Variables, host: "_Predicting") -> None:
        """Explore the parts that are evaluated whatever the others give."""
        parts: Iterable[ast.AST] = ast.iter_child_nodes(node)
        match node:
            case _ if isinstance(node, Comprehension):
                if node in self.loops:
                    self._inner_loop(node, node.generators[0].iter, variables, host)
                return
            case ast.Lambda():
                return
            case ast.IfExp(first) | ast.BoolOp(values=[first, *_]) | ast.Assert(first):
                parts = [first]
            case ast.Compare(left, _, [right, *_]):
                parts = [left, right]
        for part in filter(self._may_call, parts):
            inner = part.value if isinstance(part, ast.keyword | ast.Starred) else part
            if isinstance(inner, ast.expr):
                with suppress(_Unknown):
                    self._value(inner, variables, host)

    def _run(self, program: Program, variables: Variables, host: Host) -> None:
        try:
            program.run(variables, host)
        except (Exception, PlanRuntimeError):
            raise _Unknown from None

    def _assignment(self, statement: ast.stmt, targets: list[ast.expr]) -> Program:
        if statement not in self._compiled:
            self._compiled[statement] = Program([ast.Assign(targets, ast.Name(_ITEM))])
        program: Program = self._compiled[statement]
        return program

    def _as_list(self, iterable: ast.expr) -> ast.expr:
        return self._lists.setdefault(iterable, ast.List([ast.Starred(iterable)]))

    # What the code says

    def _loops_worth_watching(self) -> Iterator[ast.AST]:
        nodes = [node for statement in self._code.statements for node in ast.walk(statement)]
        consumed = {
            node.args[0]
            for node in nodes
            if isinstance(node, ast.Call) and node.args and _last_name(node.func) in EAGER
        }
        for node in nodes:
            is_lazy = isinstance(node, ast.GeneratorExp) and node not in consumed
            if isinstance(node, ast.For | Comprehension) and not is_lazy:
                inside = [*own_nodes(node), *self._function_nodes(node)]
                has_exit = any(isinstance(n, ast.Break | ast.Return) for n in own_nodes(node))
                has_reads = any(map(can_run_ahead, self._tools_in(node)))
                if has_reads and not has_exit and not any(map(is_timed_call, inside)):
                    yield node

    def _body_of(self, loop: ast.AST) -> list[ast.stmt]:
        if isinstance(loop, ast.For):
            return [ast.Assign([loop.target], ast.Name(_ITEM)), *loop.body]
        assert isinstance(loop, Comprehension)
        first, *inner = loop.generators
        item = ast.Tuple([loop.key, loop.value]) if isinstance(loop, ast.DictComp) else loop.elt
        body: list[ast.stmt] = [ast.Expr(ast.ListComp(item, inner) if inner else item)]
        for condition in reversed(first.ifs):
            body = [ast.If(condition, body, [])]
        return [ast.Assign([first.target], ast.Name(_ITEM)), *body]

    def _function_nodes(self, node: ast.AST) -> list[ast.AST]:
        """Return the code of the block's functions, if the node may call any of them."""
        names = {function.name for function in self._functions}
        uses_one = any(name.id in names for name in free_names(node, callees=True))
        return [part for f in self._functions for part in ast.walk(f)] if uses_one else []

    def _tools_in(self, node: ast.AST | None) -> list[ToolSpec]:
        nodes = [*ast.walk(node), *self._function_nodes(node)] if node else []
        return list(filter(None, map(self._code.spec_of, nodes)))

    def _may_call(self, node: ast.AST) -> bool:
        if node not in self._callers:
            self._callers[node] = bool(self._tools_in(node))
        return self._callers[node]

    def _may_divert(self, statement: ast.stmt) -> bool:
        """Whether what follows may not be reached, or must wait for the statement."""
        nodes = [*own_nodes(statement), *self._function_nodes(statement)]
        is_exit = (isinstance(node, _EXITS) for node in own_nodes(statement))
        is_guard = (
            isinstance(node, ast.Raise | ast.Assert) or is_timed_call(node) for node in nodes
        )
        return any(is_exit) or any(is_guard) or EXPECT in self._tools_in(statement)

    @staticmethod
    def _has_state(function: Function) -> bool:
        """Such a function may skip a call that it has made before, as a cache does."""
        return not usage([function]).reads.isdisjoint(_changed_names(*function.body))


_EXITS = ast.Return | ast.Break | ast.Continue | ast.While


class _Predicting(Host):
    """Answers a call with the result of an equal one, which it issues ahead if it may."""

    def __init__(
        self,
        code: BlockCode,
        log: CallLog,
        iteration: _Iteration,
        seconds_left: Callable[[], float],
    ) -> None:
        self._code, self._log, self._iteration = code, log, iteration
        self._seconds_left = seconds_left
        self.stale = set(iteration.region.stale)
        self.awaited: dict[str, None] = {}
        self.has_met_barrier = False

    def call(
        self, tool: str, args: tuple[Any, ...], kwargs: dict[str, Any], node: ast.Call | None
    ) -> Any:
        call = self._code.call(tool, args, kwargs, node)
        self.stale.update(call.written_resources)
        if not can_run_ahead(call.spec) or not self.stale.isdisjoint(call.spec.resources):
            raise _Unknown
        claimed, region = self._iteration.calls, self._iteration.region
        if call.digest not in claimed:
            found = self._log.claim(call, region.since, region.claimed[call.digest])
            claimed[call.digest], region.claimed[call.digest] = found
        task = self._log.task(claimed[call.digest])
        if task is None or not task.is_settled:
            self.awaited[claimed[call.digest]] = None
        if task is None or task.status is not StepStatus.COMPLETED:
            raise _Unknown
        return imported(task.result)

    def print(self, text: str) -> None:
        pass

    def seconds_left(self) -> float:
        return self._seconds_left()


def can_run_ahead(spec: ToolSpec) -> bool:
    return spec.effect is Effect.READ and not spec.approve and spec not in (ASK_USER, EXPECT)


def _copy(value: Any) -> Any:
    """Copy plain data. Anything else is unknown, since copying might use up an iterator."""
    parts = list(islice(parts_of(value), _MAX_PARTS_COPIED + 1))
    if len(parts) > _MAX_PARTS_COPIED or any(isinstance(part, _NOT_DATA) for part in parts):
        raise _Unknown
    try:
        return imported(export(value))
    except (TypeError, BoundExceeded):
        raise _Unknown from None


def _changed_in_place(*roots: ast.AST) -> set[str]:
    owners: list[ast.AST] = []
    for node in own_nodes(*roots):
        match node:
            case ast.Subscript(owner, _, ast.Store() | ast.Del()) | ast.Attribute(
                owner, _, ast.Store() | ast.Del()
            ):
                owners.append(owner)
            case ast.Call(ast.Attribute(owner, method)) if method in MUTATORS:
                owners.append(owner)
            case ast.NamedExpr(target):
                owners.append(ast.Name(target.id))
    return {name.id for owner in owners for name in islice(free_names(owner), 1)}


def _changed_names(*nodes: ast.AST) -> set[str]:
    return assigned_names(*nodes) | _changed_in_place(*nodes)


def _last_name(function: ast.expr) -> str | None:
    return function.attr if isinstance(function, ast.Attribute) else dotted_name(function)
