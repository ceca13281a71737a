"""Finds the plain values that a plan passes to a `SecretStr` parameter, so that none is stored.

Theory of operation
-------------------
A run's inputs are stored before any step runs, so this is a static, backward data-flow analysis.
It starts at each argument whose schema has a secret, with the *path* to that secret inside the
argument, and follows the expression back to the names that it is made from. An attribute or a
subscript adds a key to the path, and a literal list or dict takes one off. In
`for user in users: reset(user.password)`, the secrets are at `users.*.password`.

The analysis ignores the order of a block's statements, and assumes that a function which it does
not know returns its arguments. So it errs towards finding a secret. It stops at a tool's result.

A plan that a model has yet to write cannot be analyzed, so its inputs are judged by their names.
"""

import ast
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from foreplan.engine import RunState
from foreplan.plan import ToolSpec
from foreplan.plan.expressions import Expr
from foreplan.plan.schemas.types import as_schema, fields, inline_refs, item_types, options
from foreplan.plan.spec import ASK_USER, WAIT_FOR, Schema, script_name
from foreplan.plan.steps import BlockStep, CallStep, LoopStep, Step, ValueStep, expressions_of, walk
from foreplan.plan.syntax.parser import dotted_name
from foreplan.plan.values.display import as_text
from foreplan.plan.values.secrets import MASK, Secret, has_secrets
from foreplan.tools.redaction import find_ambient_credentials

_ANY = "*"
_MAX_PATH = 8
"""A loop such as `node = node.next` would make paths grow without end."""

_FindTool = Callable[[str], ToolSpec | None]
_Path = tuple[str, ...]
_Scope = ChainMap[str, list["_Part"]]


@dataclass(frozen=True)
class SecretPlaces:
    """Where named values, such as a run's inputs, hold secrets. Temporal stores its fields.

    Attributes:
        paths: Each is a value's name, and the keys that lead to a secret in it. `*` is any key.
        parameters: The names of the secret parameters, if a model may yet pass a value to one.
    """

    paths: list[list[str]] = field(default_factory=list)
    parameters: list[str] = field(default_factory=list)

    def mark(self, values: dict[str, Any]) -> dict[str, Any]:
        """Return the values with a `Secret` in each of these places."""
        return self._marked(values, "", self.paths) if self.paths or self.parameters else values

    def _marked(self, value: Any, name: str, paths: list[list[str]]) -> Any:
        if isinstance(value, dict):
            marked = {k: self._marked(v, str(k), _below(paths, k)) for k, v in value.items()}
            # A changed value must lose any text that it was parsed from, which has the secret.
            return marked if has_secrets(marked) else value
        if isinstance(value, list | tuple | set):
            # After a function such as `max`, a path names a field but not the item that has it.
            skipping = [path for path in paths if path and path[0].isidentifier()]
            items = [
                self._marked(v, name, _below(paths, n) + skipping) for n, v in enumerate(value)
            ]
            kind = list if isinstance(value, list) else type(value)
            return kind(items) if has_secrets(items) else value
        if isinstance(value, bool) or not isinstance(value, str | int | float) or value == "":
            return value
        is_named = self.parameters and (
            name in self.parameters or any(find_ambient_credentials({name: value}))
        )
        return Secret(MASK, is_string=True, text=as_text(value)) if paths or is_named else value


def _below(paths: list[list[str]], key: Any) -> list[list[str]]:
    """Return what is left of the paths inside one member. An empty path covers every member."""
    return [path[1:] for path in paths if not path or path[0] in (_ANY, str(key))]


def secret_parameters(specs: Iterable[ToolSpec]) -> list[str]:
    """Return the names of the tools' secret parameters, and of the secret fields inside others."""
    paths = (path for spec in specs for path in _secrets_in(inline_refs(spec.parameters)))
    return sorted({key for path in paths for key in [k for k in path if k != _ANY][-1:]})


def secret_paths(steps: Sequence[Step], find_tool: _FindTool) -> list[list[str]]:
    """Return the path of each value that may reach a secret parameter. It starts with a name."""
    flow = _Flow(find_tool)
    flow.add_steps(steps, ChainMap())
    return sorted(map(list, set(flow.trace())))


def marked_answer(answer: Any, step: str, state: RunState) -> Any:
    """Return a person's answer to a step, with a `Secret` wherever the plan uses it as one."""
    if not state.plan or step not in state.tasks or not secret_parameters(state.tools.values()):
        return answer
    # In a loop or a block, the id ends with the variable that gets the answer, if there is one.
    task = state.tasks[step]
    name = step.rpartition("]")[2].lstrip(".") or (
        ASK_USER.name if task.issued else task.node.step.id
    )
    places = SecretPlaces(secret_paths(state.plan.steps, state.tools.get))
    return places.mark({name: answer})[name]


def marked_signal(value: Any, name: str, state: RunState, specs: Iterable[ToolSpec]) -> Any:
    """Return a signal's value, with a `Secret` wherever the plan may use it as one."""
    if not (parameters := secret_parameters([*specs, *state.tools.values()])):
        return value
    steps = state.plan.steps if state.plan else ()
    waits = (s for s in walk(steps) if isinstance(s, CallStep) and s.tool == WAIT_FOR.name)
    # In a block, a path starts with the tool's name, whichever signal it waits for.
    holders = {WAIT_FOR.name, *(step.id for step in waits if _may_be(step.args.get("name"), name))}
    found = (path for path in secret_paths(steps, state.tools.get) if path[0] in holders)
    places = SecretPlaces(
        [[name, *path[1:]] for path in found], [] if state.has_given_plan else parameters
    )
    return places.mark({name: value})[name]


def _may_be(written: Expr | None, name: str) -> bool:
    return not (written and isinstance(written.tree, ast.Constant)) or written.tree.value == name


def _secrets_in(schema: Schema) -> Iterator[_Path]:
    """Yield the path to each `SecretStr` in a type."""
    for option in options(schema):
        if option.get("format") == "password":
            yield ()
        members = [*fields(option).items(), (_ANY, as_schema(option.get("additionalProperties")))]
        for key, member in *members, *((_ANY, item) for item in item_types(option)):
            yield from ((key, *path) for path in (_secrets_in(member) if member else ()))


class _Part(NamedTuple):
    """The part of an expression's value that a path leads to."""

    node: ast.expr
    scope: _Scope
    path: _Path = ()


class _Flow:
    """What each name of a plan is assigned, and which parts of its arguments are secrets."""

    def __init__(self, find_tool: _FindTool) -> None:
        self._find_tool = find_tool
        self._secrets: list[_Part] = []
        self._tool_calls: set[ast.Call] = set()

    def add_steps(self, steps: Sequence[Step], outer: _Scope) -> None:
        """Record the steps' assignments and calls. Each step has a scope of its own."""
        for step in steps:
            scope = outer.new_child()
            trees: list[ast.AST] = [part.tree for part in expressions_of(step)]
            match step:
                case CallStep():
                    self._add_call(step.tool, {k: v.tree for k, v in step.args.items()}, scope)
                case ValueStep():
                    _bind(outer, ast.Name(step.id), _Part(step.value.tree, scope))
                case LoopStep():
                    _bind(scope, ast.Name(step.variable), _Part(step.items.tree, scope, (_ANY,)))
                    _bind(outer, ast.Name(step.id), _Part(ast.List([step.collect.tree]), scope))
                    self.add_steps(step.steps, scope)
                case BlockStep():
                    self._add_block(step, scope)
                    trees += step.code.statements
            _add_assignments([node for tree in trees for node in ast.walk(tree)], scope)

    def _add_block(self, block: BlockStep, scope: _Scope) -> None:
        outer = scope.parents
        for name, value in block.inputs.items():
            _bind(scope, ast.Name(name), _Part(value.tree, outer))
        result = ast.Dict([*map(ast.Constant, block.outputs)], [*map(ast.Name, block.outputs)])
        _bind(outer, ast.Name(block.id), _Part(result, scope))
        for call in block.code.calls(block.tools):
            self._tool_calls.add(call)
            args = {str(position): value for position, value in enumerate(call.args)}
            args |= {keyword.arg or _ANY: keyword.value for keyword in call.keywords}
            self._add_call(block.tools[dotted_name(call.func) or ""], args, scope)

    def _add_call(self, tool: str, args: dict[str, ast.expr], scope: _Scope) -> None:
        parameters = fields(inline_refs(spec.parameters)) if (spec := self._find_tool(tool)) else {}
        for position, (name, schema) in enumerate(parameters.items()):
            for path in _secrets_in(schema):
                if (
                    value := args.get(name)
                    or args.get(script_name(name))
                    or args.get(str(position))
                ):
                    self._secrets.append(_Part(value, scope, path))
                elif _ANY in args:  # `**arguments`
                    self._secrets.append(_Part(args[_ANY], scope, (name, *path)))

    def trace(self) -> Iterator[_Path]:
        """Follow each secret backwards, and yield each name on the way with the path inside it."""
        pending, seen = list(self._secrets), set[tuple[ast.expr, _Path]]()
        while pending:
            node, scope, path = pending.pop()
            if (node, path) in seen or len(path) > _MAX_PATH:
                continue
            seen.add((node, path))
            if isinstance(node, ast.Name):
                yield node.id, *path
                pending += (part._replace(path=part.path + path) for part in scope.get(node.id, ()))
            elif isinstance(node, ast.Call) and node in self._tool_calls:
                yield dotted_name(node.func) or "", *path
            else:
                pending += (_Part(inner, scope, rest) for inner, rest in _sources(node, path))


def _bind(scope: _Scope, target: ast.expr, value: _Part) -> None:
    """Record an assignment. One to an item, as in `a[k] = v`, counts as `a = {k: v}`."""
    match target:
        case ast.Name(name):
            scope[name] = [*scope.get(name, ()), value]
        case ast.Tuple(targets) | ast.List(targets):
            for index, inner in enumerate(targets):
                _bind(scope, inner, value._replace(path=(*value.path, str(index))))
        case ast.Subscript(holder, key):
            _bind(scope, holder, _Part(ast.Dict([key], [value.node]), value.scope))


def _add_assignments(nodes: list[ast.AST], scope: _Scope) -> None:
    """Record assignments. A function's name stands for what it returns."""
    functions = {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}
    for node in nodes:
        match node:
            case ast.Assign(targets, value):
                for target in targets:
                    _bind(scope, target, _Part(value, scope))
            case ast.AnnAssign() | ast.AugAssign() | ast.NamedExpr() if node.value:
                _bind(scope, node.target, _Part(node.value, scope))
            case ast.For(target, items) | ast.comprehension(target, items):
                _bind(scope, target, _Part(items, scope, (_ANY,)))
            case ast.Call(ast.Attribute(holder, "append" | "add"), [item]):
                _bind(scope, holder, _Part(ast.List([item]), scope))
            case ast.Call(ast.Attribute(holder, "extend" | "update"), [items]):
                _bind(scope, holder, _Part(items, scope))
            case ast.FunctionDef(name):
                for inner in ast.walk(node):
                    if isinstance(inner, ast.Return) and inner.value:
                        _bind(scope, ast.Name(name), _Part(inner.value, scope))
            case ast.Call(ast.Name(name), args, keywords) if name in functions:
                names = (parameter.arg for parameter in functions[name].args.args)
                for key, value in (
                    *zip(names, args, strict=False),
                    *((k.arg, k.value) for k in keywords),
                ):
                    _bind(scope, ast.Name(key or _ANY), _Part(value, scope))


def _sources(node: ast.expr, path: _Path) -> list[tuple[ast.expr, _Path]]:
    """Return the parts of an expression's operands that a part of its value may come from."""
    first, rest = path[0] if path else _ANY, path[1:]
    match node:
        case ast.Attribute(holder, name):
            return [(holder, (name, *path))]
        case ast.Subscript(holder, ast.Slice()):
            return [(holder, _in_any_order(path))]
        case ast.Subscript(holder, key) | ast.Call(ast.Name("json_item"), [holder, key]):
            return [(holder, (_key(key), *path))]
        case ast.Call(ast.Attribute(holder, "get" | "pop"), [key, *default]):
            return [(holder, (_key(key), *path)), *((value, path) for value in default)]
        case ast.Call(ast.Attribute(holder, "items")) | ast.Call(
            ast.Name("enumerate"), [holder, *_]
        ):
            return [] if rest[:1] == ("0",) else [(holder, (_ANY, *rest[1:]))]
        case ast.Call(ast.Name("zip"), columns):
            return [(column, (_ANY, *rest[1:])) for column in _picked(columns, (*rest, _ANY)[0])]
        case ast.Call(ast.Name("dict"), [], keywords):
            return [(k.value, rest) for k in keywords if first in (_ANY, k.arg)]
        case ast.Call(callee, args, keywords):
            receiver = callee.value if isinstance(callee, ast.Attribute) else callee
            operands = receiver, *args, *(keyword.value for keyword in keywords)
            return [(operand, _in_any_order(path)) for operand in operands]
        case ast.Dict(keys, values):
            return [
                (value, rest if key else path)  # `**other` has no key
                for key, value in zip(keys, values, strict=True)
                if not key or _ANY in (first, _key(key)) or first == _key(key)
            ]
        case ast.Tuple(items):
            return [(item, rest) for item in _picked(items, first)]
        case ast.List(items) | ast.Set(items):
            return [(item, rest) for item in items]
        case (
            ast.ListComp(item) | ast.SetComp(item) | ast.GeneratorExp(item) | ast.DictComp(_, item)
        ):
            return [(item, rest)]
        case ast.Starred(items):
            return [(items, (_ANY, *path))]
        case ast.IfExp(_, body, otherwise):
            return [(body, path), (otherwise, path)]
        case ast.BoolOp() | ast.BinOp() | ast.JoinedStr() | ast.FormattedValue() | ast.NamedExpr():
            return [(c, path) for c in ast.iter_child_nodes(node) if isinstance(c, ast.expr)]
    return []


def _key(node: ast.expr) -> str:
    return str(node.value) if isinstance(node, ast.Constant) else _ANY


def _picked(items: list[ast.expr], index: str) -> list[ast.expr]:
    return [item for position, item in enumerate(items) if index in (_ANY, str(position))]


def _in_any_order(path: _Path) -> _Path:
    return (_ANY, *path[1:]) if path and path[0].isdigit() else path
