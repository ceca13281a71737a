"""Reads a script's statements into graph steps and block steps."""

import ast
from copy import deepcopy

from foreplan.errors import Fault, PlanError
from foreplan.plan.code import Code
from foreplan.plan.expressions import Expr, ExpressionError
from foreplan.plan.expressions.parsing import parse_expression
from foreplan.plan.expressions.syntax import FAILED, TooLargeError
from foreplan.plan.interpreter import AMBIENT, MODULES, refusals
from foreplan.plan.script.aliasing import Form
from foreplan.plan.script.blocks import Partition, Span, with_functions_sunk
from foreplan.plan.script.builder import (
    Builder,
    Names,
    NeedsBlock,
    TryBlock,
    Unusable,
    call,
    merged,
    names_at_first_failure,
    negated,
)
from foreplan.plan.script.callees import Callees, Vocabulary
from foreplan.plan.script.idioms import (
    EARLY_RETURN,
    Folded,
    GatheringLoop,
    NamedReturn,
    fold,
    without_continue,
)
from foreplan.plan.script.lowering import Lowering
from foreplan.plan.script.wrapper import unwrapped
from foreplan.plan.source import dotted_name, parse_source
from foreplan.plan.spec import EXPECT, script_name
from foreplan.plan.steps import (
    PRINTED,
    RETURNED,
    BlockStep,
    CallStep,
    LoopStep,
    Reading,
    ReturnStep,
    ValueStep,
)
from foreplan.plan.variables import (
    MUTATORS,
    Function,
    assigned_names,
    free_names,
    imported_names,
    own_nodes,
    target_names,
    usage,
)

_LONG_TEST_NODES = 60


def read_script(
    text: str, vocabulary: Vocabulary | None = None, *, unfinished: bool = False
) -> Reading:
    """Read a script into steps.

    Args:
        text: The script.
        vocabulary: The tools and inputs, if they are known.
        unfinished: Leave out a last compound statement, since more of it may follow.

    Returns:
        The steps that could be read, and a fault for each thing that could not.
    """
    try:
        parsed = vocabulary.parse(text) if vocabulary else parse_source(text)
        statements = unwrapped(parsed, vocabulary.inputs if vocabulary else ())
        if unfinished and statements and hasattr(statements[-1], "body"):
            statements.pop()
        return _Reader(statements, vocabulary).read()
    except PlanError as error:
        return Reading(ordered=True, faults=error.faults)
    except RecursionError:
        fault = Fault("the script is nested too deeply. Split its longest line into steps.")
        return Reading(ordered=True, faults=(fault,))


class _Reader:
    def __init__(self, statements: list[ast.stmt], vocabulary: Vocabulary | None) -> None:
        self._callees = callees = Callees(statements, vocabulary)
        others = [s for s in statements if s not in callees.plain_calls]
        targets = (call.target for call in callees.plain_calls.values())
        self._faults = refusals(others, [*callees.tools_in(*others), *targets])
        self._faults += [
            Fault(f"`{f.name}` is a tool, so do not define it. Just call it.", f.lineno)
            for f in callees.hidden_tools(statements)
        ]
        self._imports = [s for s in statements if self._is_fixed_import(s)]
        work = [s for s in statements if not self._is_fixed_import(s) and not _is_no_op(s)]
        self._units = fold(with_functions_sunk(self._with_final_return(work)))
        self._partition = Partition([unit.statement for unit in self._units], callees)
        self._has_return = any(isinstance(node, ast.Return) for node in own_nodes(*others))
        self._asks_outcomes = any(map(callees.is_outcome, own_nodes(*others)))
        """A script with `failed()` speaks of steps, so its loops are steps wherever they can be."""
        self._builder = builder = Builder()
        self._lowering = Lowering(builder, callees, self._partition.aliasing)
        for name, dotted in callees.imports.items():
            module = dotted.partition(".")[0]
            builder.inputs[module] = ast.Name(module)  # so that no step takes this id
            builder.names[name] = parse_expression(dotted)
        self._unreadable: set[str] = set()
        self._output: Expr | None = None
        self._output_line: int | None = None
        self._try_count = 0

    def _is_fixed_import(self, statement: ast.stmt) -> bool:
        is_import = isinstance(statement, ast.Import | ast.ImportFrom)
        return is_import and assigned_names(statement) <= self._callees.imports.keys()

    def _with_final_return(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        """As in a notebook, a last line that only computes a value is the output."""
        match statements:
            case [*earlier, ast.Expr(value) as last] if not self._callees.tools_in(value):
                name = dotted_name(value.func) if isinstance(value, ast.Call) else None
                function = (name or "").rpartition(".")[2]
                is_own = any(isinstance(s, Function) and s.name == name for s in earlier)
                if not is_own and function not in {"print", "sleep", *MUTATORS}:
                    statements[-1] = ast.copy_location(ast.Return(value), last)
        return statements

    def read(self) -> Reading:
        builder, refused = self._builder, {fault.line for fault in self._faults}
        returns = False
        try:
            for span in self._partition.spans():
                units = self._units[span.first : span.last + 1]
                builder.line = units[0].statement.lineno
                if returns:
                    if not _is_fallback(self._units[span.first - 1].statement, units[0].statement):
                        message = "this line follows a `return` and would never run"
                        self._faults.append(Fault(message, builder.line))
                    break
                if refused and _covers_any(units, refused):
                    self._skip(span)
                else:
                    returns = self._span(span, units)
        except TooLargeError as error:  # each further line might cost as much
            return Reading(ordered=True, faults=(Fault(str(error), builder.line),))
        return Reading(
            steps=tuple(builder.steps),
            output=self._output,
            output_line=self._output_line,
            ordered=True,
            faults=tuple(self._faults),
            unreadable=frozenset(self._unreadable),
            guesses=self._callees.guesses,
        )

    def _span(self, span: Span, units: list[Folded]) -> bool:
        """Add the steps of some top-level statements, and tell whether they surely return."""
        try:
            if not span.needs_block:
                try:
                    return self._graph_steps(span, units[0].statement)
                except NeedsBlock:
                    pass
            self._block_step(span, units)
        except TooLargeError:
            raise
        except ExpressionError as error:
            self._faults.append(Fault(str(error), self._builder.line))
            self._skip(span)
        return False

    def _skip(self, span: Span) -> None:
        for name in sorted(self._partition.assigned(span)):
            placeholder = self._builder.new_id(name)
            self._builder.names[name] = ast.Name(placeholder)
            self._unreadable.add(placeholder)

    # Block steps

    def _block_step(self, span: Span, units: list[Folded]) -> None:
        builder, partition = self._builder, self._partition
        written = [statement for unit in units for statement in unit.written]
        builder.line = min(statement.lineno for statement in written)
        for node in (node for statement in written for node in ast.walk(statement)):
            if self._callees.is_outcome(node):
                builder.line = node.lineno
                raise ExpressionError(
                    "failed() and failure() work only on plain steps. Use `except ... as error`."
                )
        reads, kills = usage(written)
        assigned = assigned_names(*written)
        changed = assigned | (reads & partition.aliasing.changed_by(span.first, span.last))
        outputs = sorted(name for name in changed if self._is_wanted(name, span))
        tools = self._callees.tools_in(*written)
        wanted = sorted((reads | (set(outputs) - kills)) - self._callees.imports.keys())
        inputs = {
            name: Expr(builder.look_up(name))
            for name in wanted
            if self._has_value(name)
            or (name not in assigned and builder.is_free(name) and _is_input(name, written, tools))
        }
        code = Code([*self._imports_of(reads), *written])
        builder.reserve(assigned)
        block = builder.add(
            BlockStep,
            builder.new_id(self._block_name(written, outputs, tools)),
            code=code,
            inputs=inputs,
            outputs=(*outputs, *[PRINTED] * (PRINTED in reads and not self._has_return)),
            tools={tool: tool for tool in tools},
        )
        builder.names |= dict.fromkeys(changed, Unusable())
        builder.names |= {name: ast.Subscript(block, ast.Constant(name)) for name in outputs}
        if not code.returns:
            return
        if span.last == len(self._units) - 1:
            returned = ast.Call(ast.Attribute(block, "get"), [ast.Constant(RETURNED)], [])
            self._output, self._output_line = Expr(returned), written[-1].lineno
            return
        with builder.guarded(ast.Compare(ast.Constant(RETURNED), [ast.In()], [block])):
            value = Expr(ast.Subscript(block, ast.Constant(RETURNED)))
            builder.add(ReturnStep, builder.new_id(EARLY_RETURN), value=value)

    def _is_wanted(self, name: str, span: Span) -> bool:
        """A plan with no `return` is answered from its variables, so it keeps them all."""
        is_kept = not self._has_return and self._partition.aliasing.is_data(name)
        return is_kept or self._partition.is_live_after(name, span.last)

    def _has_value(self, name: str) -> bool:
        return isinstance(self._builder.names.get(name), ast.expr)

    def _imports_of(self, names: set[str]) -> list[ast.stmt]:
        needed: list[ast.stmt] = []
        for statement in deepcopy(self._imports):
            if isinstance(statement, ast.Import | ast.ImportFrom):
                bound = names & imported_names(statement).keys()
                statement.names = [a for a in statement.names if (a.asname or a.name) in bound]
                needed += [statement] if bound else []
        return needed

    def _block_name(self, written: list[ast.stmt], outputs: list[str], tools: list[str]) -> str:
        loops = [s for s in written if isinstance(s, ast.For | ast.While)]
        match [loop for loop in loops if self._lowering.calls_tools(loop)] or loops:
            case [ast.For(target), *_]:
                return _loop_name(target)
            case [ast.While(), *_]:
                return "while_loop"
        about = [*outputs, *map(script_name, tools)]
        return f"{about[0]}_block" if about else "block"

    # Graph steps

    def _graph_steps(self, span: Span, statement: ast.stmt) -> bool:
        assigned = self._partition.assigned(span)
        try_count = self._try_count
        try:
            with self._builder.transaction(assigned):
                returns = self._statement(statement)
                for name in assigned:
                    is_lost = isinstance(self._builder.names.get(name), Unusable)
                    if is_lost and self._partition.is_needed_after(name, span.last):
                        raise NeedsBlock
                return returns
        except NeedsBlock:
            self._try_count = try_count
            raise

    def _statements(self, statements: list[ast.stmt]) -> bool:
        """Lower nested statements, and tell whether every path through them returns."""
        for statement in statements:
            self._builder.line = statement.lineno
            if self._statement(statement):
                return True
        return False

    def _statement(self, statement: ast.stmt) -> bool:
        match statement:
            case ast.Assign(targets, value):
                self._assign(targets, value)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign([target], value)
            case ast.AugAssign(ast.Name(name) as target, operator, value):
                self._assign([target], ast.BinOp(ast.Name(name), operator, value))
            case _ if _is_no_op(statement):
                pass
            case ast.Expr(ast.Call() | ast.Await() | ast.ListComp() as value) if (
                self._callees.tool_of(getattr(value, "value", getattr(value, "elt", value)))
            ):
                self._lowering.lower(value)
            case ast.Assert(test, message):
                self._assert(test, message)
            case ast.Return(value):
                self._return(statement, value or ast.Constant(None))
                return True
            case ast.If():
                return self._if(statement)
            case ast.Try(handlers=[handler], finalbody=[]) if _catches_all(handler):
                return self._try(statement, handler)
            case ast.For(orelse=[]) if self._asks_outcomes or self._lowering.calls_tools(statement):
                self._for(statement)
            case _:
                raise NeedsBlock
        return False

    def _assign(self, targets: list[ast.expr], value: ast.expr) -> None:
        builder = self._builder
        names = [name for target in targets for name in target_names(target)]
        if all(isinstance(target, ast.Name) for target in targets):
            builder.names |= dict.fromkeys(names, self._lowering.assign(value, names[0]))
            return
        if len(targets) > 1 or self._partition.aliasing.form_of(value) is Form.OBJECT:
            raise NeedsBlock
        wish = "_".join(names) or "values"
        rows = self._lowering.unpacked(targets[0], ast.List([self._lowering.lower(value, wish)]))
        row = Expr(ast.Subscript(rows, ast.Constant(0)))
        builder.unpack(targets[0], builder.add(ValueStep, builder.new_id(wish), value=row))

    def _assert(self, test: ast.expr, message: ast.expr | None) -> None:
        builder = self._builder
        args = [self._lowering.truth(test)]
        if isinstance(message, ast.Constant) and isinstance(message.value, str):
            args.append(message)
        elif message:  # it may have a value only when the test fails
            with builder.guarded(negated(args[0])):
                text = call("str", self._lowering.lower(message))
            args.append(ast.IfExp(args[0], ast.Constant(""), text))
        written = {str(index): Expr(value) for index, value in enumerate(args)}
        builder.add(CallStep, builder.new_id(EXPECT.name), tool=EXPECT.name, args=written)

    def _return(self, statement: ast.stmt, value: ast.expr) -> None:
        builder = self._builder
        if builder.in_loop:
            raise NeedsBlock
        result = Expr(self._lowering.lower(value))
        if statement is self._units[-1].statement:
            self._output, self._output_line = result, statement.lineno
        elif isinstance(statement, NamedReturn):
            builder.names[statement.name] = ast.Name(step_id := builder.new_id(statement.name))
            builder.add(ReturnStep, step_id, value=result)
        else:
            builder.add(ReturnStep, builder.new_id(EARLY_RETURN), value=result)

    def _if(self, statement: ast.If) -> bool:
        builder = self._builder
        test = self._lowering.truth(statement.test)
        # Each name that the branches assign repeats the test, and so does the next test.
        is_long = sum(1 for _ in ast.walk(test)) > _LONG_TEST_NODES
        # An inner `try` must not catch the test's failure, and an outer one must see it.
        has_try = any(isinstance(part, ast.Try) for part in ast.walk(statement))
        is_empty = all(map(_is_no_op, [*statement.body, *statement.orelse]))
        if is_long or (builder.tries and (has_try or is_empty)):
            test = builder.add(ValueStep, builder.new_id("condition"), value=Expr(test))
        before = builder.names
        return self._branches(test, (statement.body, before), (statement.orelse, before))

    def _branches(
        self,
        test: ast.expr,
        if_true: tuple[list[ast.stmt], Names],
        if_false: tuple[list[ast.stmt], Names],
    ) -> bool:
        builder = self._builder
        going_on = []
        for condition, (statements, names) in (test, if_true), (negated(test), if_false):
            builder.names = builder.copy_of(names)
            with builder.guarded(condition):
                if not self._statements(statements):
                    going_on.append(builder.names)
        going_on = [builder.with_inputs(names) for names in going_on]
        if going_on:
            builder.names = merged(test, *going_on) if len(going_on) == 2 else going_on[0]
        return not going_on

    def _try(self, statement: ast.Try, handler: ast.ExceptHandler) -> bool:
        builder = self._builder
        self._try_count += 1
        block = TryBlock(f"try_{self._try_count}")
        builder.tries.append(block)
        body_returns = self._statements(statement.body)
        builder.tries.pop()
        if not block.points:
            return self._statements(statement.orelse)

        on_failure = names_at_first_failure(builder, block)
        failed = call(FAILED, *(ast.Name(step_id) for step_id, _ in block.points))
        if not body_returns:
            on_success = statement.orelse, builder.names
            return self._branches(failed, (handler.body, on_failure), on_success)
        builder.names = on_failure
        with builder.guarded(failed):
            return self._statements(handler.body)

    def _for(self, statement: ast.For) -> None:
        builder, lowering = self._builder, self._lowering
        gathering = statement.gathering if isinstance(statement, GatheringLoop) else None
        assigned = assigned_names(statement)
        carried = assigned - set(target_names(statement.target))
        if self._asks_outcomes:  # as in a loop step, each iteration starts without its own names
            carried = {name for name in carried if name in builder.names | builder.inputs}
        if carried & usage(statement.body).reads - set(self._callees.tools_in(statement)):
            raise NeedsBlock  # a value passes from one iteration to the next
        items = lowering.loop_items(statement.target, statement.iter)
        is_named = gathering and gathering.is_step_id
        step_id = builder.new_id(
            gathering.name if gathering and is_named else _loop_name(statement.target)
        )

        collect: ast.expr = ast.Constant(None)
        with builder.loop_body(statement.target) as (variable, steps):
            builder.names |= dict.fromkeys(carried, Unusable())
            self._statements(gathering.body if gathering else without_continue(statement.body))
            keep = [lowering.lower(gathering.keep)] if gathering and gathering.keep else []
            if gathering:
                with builder.guarded(*keep):
                    self._statements(gathering.if_kept)
                    collect = lowering.lower(gathering.collect)

        builder.line = statement.lineno
        kept = {gathering.name} if gathering and is_named else set()  # for a handler to see
        builder.names |= dict.fromkeys(assigned - kept, Unusable())
        results = builder.add(
            LoopStep,
            step_id,
            variable=variable,
            items=items,
            steps=tuple(steps),
            collect=Expr(collect),
            keep=Expr(keep[0]) if keep else None,
        )
        if gathering:
            builder.names[gathering.name] = results


def _loop_name(target: ast.expr) -> str:
    return "for_" + "_".join(target_names(target))


def _is_no_op(statement: ast.stmt) -> bool:
    match statement:
        case ast.Pass() | ast.Expr(ast.Constant(str())) | ast.AnnAssign(value=None):
            return True
    return False


def _catches_all(handler: ast.ExceptHandler) -> bool:
    return not handler.name and (not handler.type or dotted_name(handler.type) == "Exception")


def _is_fallback(previous: ast.stmt, statement: ast.stmt) -> bool:
    """A closing `return` after branches that all return is a habit, and no mistake."""
    return not isinstance(previous, ast.Return) and isinstance(statement, ast.Return | ast.Raise)


def _covers_any(units: list[Folded], lines: set[int | None]) -> bool:
    spans = (range(s.lineno, (s.end_lineno or s.lineno) + 1) for u in units for s in u.written)
    return any(line in span for span in spans for line in lines)


def _is_input(name: str, statements: list[ast.stmt], tools: list[str]) -> bool:
    """Whether a name that the script never assigns is used as data, and so may be an input."""
    if name in tools or any(tool.startswith(f"{name}.") for tool in tools):
        return False
    not_data: set[ast.AST] = set()
    for node in (node for statement in statements for node in ast.walk(statement)):
        match node:
            case ast.ExceptHandler(ast.expr() as kinds):
                not_data.update(ast.walk(kinds))
            case ast.Attribute(ast.Name(module) as owner, member) if member in MODULES.get(
                module, ()
            ):
                not_data.add(owner)
    uses = (use for statement in statements for use in free_names(statement) if use.id == name)
    is_constant = name in ("true", "false", "null", "__name__") or (
        name in AMBIENT and not name.islower()
    )
    return not is_constant and any(use not in not_data for use in uses)
