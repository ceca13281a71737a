"""Unwraps a plan that is written as one function, such as `def main(): ...` and then `main()`."""

import ast
from collections.abc import Collection

from foreplan.plan.interpreter import AMBIENT
from foreplan.plan.source import dotted_name
from foreplan.plan.variables import (
    Function,
    assigned_names,
    free_names,
    own_nodes,
    parameters,
    usage,
)


def unwrapped(statements: list[ast.stmt], inputs: Collection[str]) -> list[ast.stmt]:
    """Return the statements with the body of the plan's main function at the top level.

    A parameter of a function that is never called is an input of the run.
    """
    statements = _without_main_guard(statements)
    functions = {s.name: s for s in statements if isinstance(s, Function)}
    if not functions:
        return statements
    setup, call = _split_off_call(statements, functions)
    if call is None:
        main = _uncalled(setup, functions)
        if main is None:
            return statements
    else:
        main = functions[str(dotted_name(call.func))]
    others = [statement for statement in setup if statement is not main]
    if call and _is_one_of_several(statements[-1], main, others):
        return statements
    has_arguments = bool(call and (call.args or call.keywords))
    if not has_arguments and _can_inline(main, others):
        return [*others, *_defaults(main, () if call else inputs), *main.body]
    if call is None:
        passed = [name for name in parameters(main.args) if name not in _optional(main, inputs)]
        keywords = [ast.keyword(name, ast.Name(name, ast.Load())) for name in passed]
        call = ast.Call(ast.Name(main.name, ast.Load()), [], keywords)
    elif not any(isinstance(node, ast.Return) and node.value for node in own_nodes(*main.body)):
        return statements
    return [*setup, ast.fix_missing_locations(ast.copy_location(ast.Return(call), statements[-1]))]


def _without_main_guard(statements: list[ast.stmt]) -> list[ast.stmt]:
    match statements:
        case [*rest, ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()], [name]), body, [])] if (
            getattr(name, "value", None) == "__main__"
        ):
            return [*rest, *body]
    return statements


def _split_off_call(
    statements: list[ast.stmt], functions: Collection[str]
) -> tuple[list[ast.stmt], ast.Call | None]:
    """Split off the closing lines that only call a function, and show or return its result."""
    match statements:
        case [*setup, ast.Assign([ast.Name(name)], value), ast.Expr(last) | ast.Return(last)] if (
            getattr(_bare(last), "id", None) == name
        ):
            call = _bare(value)
        case [*setup, ast.Expr(last) | ast.Return(last) | ast.Assign([ast.Name()], last)]:
            call = _bare(last)
        case _:
            return statements, None
    if isinstance(call, ast.Call) and dotted_name(call.func) in functions:
        return setup, call
    return statements, None


def _bare(node: ast.expr | None) -> ast.expr | None:
    match node:
        case ast.Await(inner):
            return _bare(inner)
        case ast.Call(function, [inner], []) if dotted_name(function) in ("print", "asyncio.run"):
            return _bare(inner)
    return node


def _uncalled(statements: list[ast.stmt], functions: dict[str, Function]) -> Function | None:
    """Return the last function that nothing uses, if the script does no work of its own."""
    used = {name for statement in statements for name in usage([statement]).reads}
    unused = [function for name, function in functions.items() if name not in used]
    return unused[-1] if unused and all(map(_is_setup, statements)) else None


def _is_setup(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value):
            callees = (dotted_name(n.func) for n in ast.walk(value) if isinstance(n, ast.Call))
            return all(name and name.partition(".")[0] in AMBIENT for name in callees)
        case ast.Expr(ast.Constant()):
            return True
    return isinstance(statement, Function | ast.Import | ast.ImportFrom)


def _can_inline(main: Function, others: list[ast.stmt]) -> bool:
    """Whether its variables can share the top-level scope without a change of meaning."""
    local = {main.name, *parameters(main.args), *assigned_names(*main.body)}
    closures = [s for s in others if any(isinstance(n, _LATE_BINDING) for n in ast.walk(s))]
    shared = {name for statement in closures for name in usage([statement]).reads}
    # A default is evaluated where the function is defined, and not where it is called.
    defaults = _optional(main, ()).values()
    has_defaults = any(any(free_names(value, callees=True)) for value in defaults)
    has_globals = any(isinstance(node, ast.Global) for node in ast.walk(main))
    is_plain = not (main.decorator_list or main.args.vararg or main.args.kwarg)
    is_bound_in_place = has_defaults or has_globals or _is_used(main, [main, *others])
    return is_plain and not is_bound_in_place and local.isdisjoint(shared)


def _is_one_of_several(last: ast.stmt, function: Function, earlier: list[ast.stmt]) -> bool:
    """After others like it, `print(row(b))` or `b = double(2)` is not the whole output."""
    if isinstance(last, ast.Assign):
        return _is_used(function, earlier)
    work = [statement for statement in earlier if not isinstance(statement, Function)]
    return any(map(_is_print, ast.walk(last))) and any(map(_is_print, own_nodes(*work)))


def _is_used(function: Function, statements: list[ast.stmt]) -> bool:
    names = (name for statement in statements for name in free_names(statement, callees=True))
    return any(name.id == function.name for name in names)


def _is_print(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and dotted_name(node.func) == "print"


def _optional(main: Function, inputs: Collection[str]) -> dict[str, ast.expr]:
    """Return the default of each parameter that no input supplies."""
    positional = reversed([*main.args.posonlyargs, *main.args.args])
    pairs = [
        *zip(positional, reversed(main.args.defaults), strict=False),
        *zip(main.args.kwonlyargs, main.args.kw_defaults, strict=True),
    ]
    return {arg.arg: value for arg, value in pairs if value and arg.arg not in inputs}


def _defaults(main: Function, inputs: Collection[str]) -> list[ast.stmt]:
    assignments = (
        ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], value), value)
        for name, value in _optional(main, inputs).items()
    )
    return list(map(ast.fix_missing_locations, assignments))


_LATE_BINDING = Function | ast.Lambda | ast.GeneratorExp
