"""Lowers a statement to graph steps, or raises `NeedsBlock` where that would be unfaithful."""

import ast

from foreplan.plan.expressions import Expr
from foreplan.plan.expressions.syntax import FAILED
from foreplan.plan.script.abstract_values import Form
from foreplan.plan.script.aliasing import Aliasing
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
from foreplan.plan.script.callees import Callees
from foreplan.plan.script.idioms import (
    EARLY_RETURN,
    GatheringLoop,
    NamedReturn,
    without_continue,
)
from foreplan.plan.script.lowering import Lowering
from foreplan.plan.source import dotted_name
from foreplan.plan.spec import EXPECT
from foreplan.plan.steps import (
    CallStep,
    LoopStep,
    ReturnStep,
    ValueStep,
)
from foreplan.plan.variables import (
    assigned_names,
    target_names,
    usage,
)

_LONG_TEST_NODES = 60


class Statements:
    """Adds the steps of assignments, branches, `try` statements and loops to a builder."""

    def __init__(
        self, builder: Builder, callees: Callees, aliasing: Aliasing, *, asks_outcomes: bool
    ) -> None:
        self._builder, self._callees, self._aliasing = builder, callees, aliasing
        self._lowering = Lowering(builder, callees, aliasing)
        self._asks_outcomes = asks_outcomes
        """A script with `failed()` speaks of steps, so its loops are steps wherever they can be."""

    def _statements(self, statements: list[ast.stmt]) -> bool:
        """Lower nested statements, and tell whether every path through them returns."""
        for statement in statements:
            self._builder.line = statement.lineno
            if self.lower(statement):
                return True
        return False

    def lower(self, statement: ast.stmt) -> bool:
        """Add its steps, and tell whether every path through it returns."""
        match statement:
            case ast.Assign(targets, value):
                self._assign(targets, value)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign([target], value)
            case ast.AugAssign(ast.Name(name) as target, operator, value):
                self._assign([target], ast.BinOp(ast.Name(name), operator, value))
            case _ if is_no_op(statement):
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
        if len(targets) > 1 or self._aliasing.form_of(value) is Form.OBJECT:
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
        if isinstance(statement, NamedReturn):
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
        is_empty = all(map(is_no_op, [*statement.body, *statement.orelse]))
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
        builder.try_count += 1
        block = TryBlock(f"try_{builder.try_count}")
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
            gathering.name if gathering and is_named else loop_name(statement.target)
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


def loop_name(target: ast.expr) -> str:
    return "for_" + "_".join(target_names(target))


def is_no_op(statement: ast.stmt) -> bool:
    match statement:
        case ast.Pass() | ast.Expr(ast.Constant(str())) | ast.AnnAssign(value=None):
            return True
    return False


def _catches_all(handler: ast.ExceptHandler) -> bool:
    return not handler.name and (not handler.type or dotted_name(handler.type) == "Exception")
