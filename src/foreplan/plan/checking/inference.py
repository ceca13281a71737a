"""Infers the types of expressions, and reports the operations that must fail.

Theory of operation
-------------------
This is abstract interpretation over JSON Schemas. An expression's type covers every value that it
may have, and the empty schema is unknown. An operation is an error only if it fails for every
option of its operands' types. So a type that is too wide can hide an error, but never causes one.

`findings` decides whether such an operation is reported, given the code around it. `blocks` extends
the inference to statements.
"""

import ast
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from foreplan._util.text import suggest
from foreplan.plan.checking import hints, library, operations
from foreplan.plan.checking.findings import EarlierSteps, Errors, Finding, Findings
from foreplan.plan.checking.hints import Operand
from foreplan.plan.checking.library import Arguments
from foreplan.plan.checking.mutation import CONTAINERS, Stores
from foreplan.plan.checking.operations import (
    BOOLEAN,
    DATES,
    EMPTY_DICT,
    EMPTY_LIST,
    KEY,
    METHOD,
    NONE,
    NUMBER,
    NUMERIC,
    STRING,
    UNKNOWN,
    collection,
    name_of,
    names_of,
)
from foreplan.plan.interpreter import METHOD_NAMES, MODULES, PREDEFINED
from foreplan.plan.schemas.types import describe, fields, is_closed, options, schema_of, union
from foreplan.plan.spec import Schema
from foreplan.plan.steps import MAX_DIAGNOSTICS
from foreplan.plan.syntax.variables import Comprehension, parameters

Types = Mapping[str, Schema]

MEMBER = "x-member"
"""Marks a built-in, a module or a module's member, with its dotted name."""

_JSON_CONSTANTS = {"true": BOOLEAN, "false": BOOLEAN, "null": NONE}
_STORES_ITEM = frozenset({"append", "appendleft", "add", "insert"})
_STORES_ITEMS = frozenset({"extend", "extendleft", "update", "symmetric_difference_update"})
_STORES = _STORES_ITEM | _STORES_ITEMS | {"setdefault"}
_MISSING: Errors = KeyError, AttributeError, TypeError
_LONGEST_TUPLE = 20
_CALLABLE = METHOD_NAMES.union(*MODULES.values())
"""What may follow a dot on a value of unknown type, which may be a module."""


class Inference(Findings):
    """Infers the types of the expressions in one step.

    Args:
        types: The type of each name.
        steps: What else is known about the earlier steps.
        lenient: Whether an unresolvable reference is only a note.
    """

    def __init__(self, types: Types, steps: EarlierSteps, *, lenient: bool = False) -> None:
        super().__init__(steps, lenient=lenient)
        self._tool_calls = 0
        self._types = types
        self._locals: dict[str, Schema] = {}
        self._inferred: dict[ast.AST, Schema] = {}
        self._stores = Stores()
        self._resolved: dict[tuple[int, int], Schema] = {}
        self._sizes = steps.sizes

    def infer(self, node: ast.expr) -> Schema:
        """Return the type of a whole expression."""
        diagnostics, notes = len(self.diagnostics), len(self.notes)
        result = self._type_of(node)
        while self._stores.has_changed:  # a store may matter to the parts before it
            self._stores.has_changed, self._stores.widens = False, True
            del self.diagnostics[diagnostics:], self.notes[notes:]
            self._resolved.clear()
            result = self._type_of(node)
        return self._sizes.bounded(self._stores.resolved(result, self._resolved))

    def infer_items(self, node: ast.expr) -> Schema:
        """Return the item type of the expression that a loop step iterates over."""
        iterable = self.infer(node)
        self._report_string_loop(node, iterable)
        return self._checked_items(node, iterable)

    def is_predefined(self, name: str) -> bool:
        """Return whether a name still has its built-in meaning."""
        return self._variable(name) is None

    def operand(self, node: ast.expr) -> Operand:
        """Return an already inferred subexpression with its type, for a message."""
        is_literal = isinstance(node, ast.Constant | ast.JoinedStr)
        found = union(self._stores.options(self._inferred.get(node, UNKNOWN)))
        return Operand(self._source(node), found, is_literal)

    def final_type(self, node: ast.expr) -> Schema:
        """Return an already inferred subexpression's type, including all stores into it."""
        return self._stores.resolved(self._inferred.get(node, UNKNOWN), self._resolved)

    # Expressions

    def _type_of(self, node: ast.expr) -> Schema:
        result = self._inferred[node] = self._dispatch(node)
        if result.get("type") == "null" and not isinstance(node, ast.Constant | ast.Call):
            self.type_tests += 1
        return result

    def _dispatch(self, node: ast.expr) -> Schema:
        match node:
            case ast.Constant(value):
                return schema_of(value)
            case ast.Name(name):
                return self._name(node, name)
            case ast.Attribute():
                return self._attribute(node)
            case ast.Subscript(container, index):
                return self._subscript(node, container, index, operations.subscript)
            case ast.Call():
                return self._call(node)
            case ast.BinOp(left, op, right):
                self._type_of(left), self._type_of(right)
                return self._binary(node, op, left, right)
            case ast.UnaryOp():
                return self._unary(node)
            case ast.Compare():
                return self._comparison(node)
            case ast.BoolOp(values=operands):
                return self._branches(operands)
            case ast.IfExp(test, body, otherwise):
                type_tests = self.type_tests
                self._type_of(test)
                with self._under_guard(self._guard_since(type_tests)):
                    return union([self._type_of(body), self._type_of(otherwise)])
            case ast.List() | ast.Tuple() | ast.Set():
                return self._display(node)
            case ast.Dict():
                return self._dict(node)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                return self._comprehension(node)
            case ast.Lambda():
                self._apply(node, None)
                return UNKNOWN
            case ast.Await(inner):
                return self._type_of(inner)
            case ast.NamedExpr(target, value):
                return self._assign([target], value)
            case ast.FormattedValue():
                return self._formatted(node)
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self._type_of(child)
        return STRING if isinstance(node, ast.JoinedStr) else UNKNOWN

    def _name(self, node: ast.expr, name: str) -> Schema:
        if name in self._locals:
            return self._sizes.used(self._locals[name])
        if (found := self._variable(name)) is not None:
            self.type_tests += name in self._steps.type_tested
            return self._sizes.used(found)
        if name in PREDEFINED or name == "__name__":
            return _JSON_CONSTANTS.get(name) or {MEMBER: name}
        self.report_undefined(node, name)
        return UNKNOWN

    def _variable(self, name: str) -> Schema | None:
        return self._types.get(name)

    def _visible_names(self) -> Iterable[str]:
        return [*self._locals, *self._types]

    def report_undefined(self, node: ast.AST, name: str) -> None:
        """Report an undefined name."""
        findings = (
            self.notes if self._lenient or NameError in self.guard.caught else self.diagnostics
        )
        if len(findings) < MAX_DIAGNOSTICS:
            otherwise = "Define it first, pass it as an input, or quote it."
            hint = suggest(name, self._visible_names(), otherwise)
            findings.append(Finding(f"`{name}` is not an earlier step or an input.{hint}", node))

    def _branches(self, operands: Sequence[ast.expr]) -> Schema:
        """Infer short-circuiting operands, each of which is guarded by those before it."""
        results, type_tests = [], self.type_tests
        for operand in operands:
            with self._under_guard(self._guard_since(type_tests)):
                results.append(self._type_of(operand))
        return union(results)

    def _formatted(self, node: ast.FormattedValue) -> Schema:
        value = self._type_of(node.value)
        if node.format_spec:
            self._type_of(node.format_spec)
        match node.format_spec:
            case ast.JoinedStr([ast.Constant(str() as spec)]) if spec.endswith(("f", "d", "%")):
                if names_of(value) == {"str"}:
                    self._report_type(node.value, f"the format `{spec}`", NUMBER, (ValueError,))
        return STRING

    def _report_type(
        self, node: ast.expr, user: str, wanted: Schema, errors: Errors = (TypeError,)
    ) -> None:
        def message() -> str:
            value = self.operand(node)
            return f"{user} needs {describe(wanted)}, but {value}.{hints.for_type(value, wanted)}"

        self.report(node, message, errors)

    # Containers

    def _display(self, node: ast.List | ast.Tuple | ast.Set) -> Schema:
        parts = [
            self._iterate(part.value) if isinstance(part, ast.Starred) else self._type_of(part)
            for part in node.elts
        ]
        is_fixed = not any(isinstance(part, ast.Starred) for part in node.elts)
        if isinstance(node, ast.Tuple) and is_fixed and len(parts) <= _LONGEST_TUPLE:
            return operations.tuple_of(*parts)
        return collection(type(node).__name__.lower(), union(parts)) if parts else EMPTY_LIST

    def _dict(self, node: ast.Dict) -> Schema:
        pairs = zip(node.keys, node.values, strict=True)
        entries = [(key and self._type_of(key), self._type_of(value)) for key, value in pairs]
        names = [key.value if isinstance(key, ast.Constant) else None for key in node.keys]
        keys, values = [key or UNKNOWN for key, _ in entries], [value for _, value in entries]
        if not entries or None in node.keys:
            return {"type": "object"} if entries else EMPTY_DICT
        if all(isinstance(name, str) for name in names):
            return {"type": "object", "properties": dict(zip(names, values, strict=True))}
        return operations.dict_of(union(keys), union(values))

    def _comprehension(self, node: Comprehension) -> Schema:
        outer, guard, type_tests = self._locals, self.guard, self.type_tests
        self._locals = dict(outer)
        loops = []
        for loop in node.generators:
            item = self._iterate(loop.iter)
            loops.append((loop.iter, self._tool_calls))
            self._bind(loop.target, item, self._bind_local)
            self.guard = self.guard.joined(self._guard_since(type_tests))
            self._branches(loop.ifs)
            self.guard = self.guard.joined(self._guard_since(type_tests))
        if isinstance(node, ast.DictComp):
            result = operations.dict_of(self._type_of(node.key), self._type_of(node.value))
        else:
            name = {ast.ListComp: "list", ast.SetComp: "set"}.get(type(node), "Iterable")
            result = collection(name, self._type_of(node.elt))
        for iterable, tool_calls in loops:
            if self._tool_calls > tool_calls and not isinstance(iterable, ast.Constant):
                self._report_string_loop(iterable, self._inferred[iterable])
        self._locals, self.guard = outer, guard
        return result

    def _iterate(self, node: ast.expr) -> Schema:
        return self._checked_items(node, self._type_of(node))

    def _checked_items(self, node: ast.expr, iterable: Schema) -> Schema:
        if any(operations.items(option) is not None for option in options(iterable)):
            return self._item_of(iterable)
        if iterable == METHOD and isinstance(node, ast.Attribute):
            return self._report_member(node, node.value, node.attr, f"field `{node.attr}`")

        def message() -> str:
            value = self.operand(node)
            return f"{value}, not a list.{hints.for_items(value)}"

        return self.report(node, message)

    def _item_of(self, iterable: Schema) -> Schema:
        found = map(operations.items, self._stores.options(iterable))
        return union([item for items in found for item in items or ()])

    def _report_string_loop(self, node: ast.expr, iterable: Schema) -> None:
        if names_of(iterable) == {"str"}:
            value = self.operand(node)
            problem = f"`{value.source}` is a string, not a list, so each letter would get a call."
            letters = f" If that is meant, write `list({value.source})`."
            self.report(node, lambda: problem + hints.for_items(value) + letters, ())

    def _attribute(self, node: ast.Attribute) -> Schema:
        owner, name = self._type_of(node.value), node.attr
        if MEMBER in owner:
            if name in _STORES or name in library.STORING_FUNCTIONS:
                self._stores.add(UNKNOWN, UNKNOWN)
            return {MEMBER: f"{owner[MEMBER]}.{name}"}
        if name in _STORES:  # it may be called under another name
            self._stores.add(owner, UNKNOWN)
        found = [operations.attribute(option, name) for option in self._stores.options(owner)]
        return _union_or(found, lambda: self._report_member(node, node.value, name))

    def _subscript(
        self,
        node: ast.expr,
        container: ast.expr,
        index: ast.expr,
        look_up: Callable[[Schema, Any], Schema | None],
    ) -> Schema:
        owner, key = self._type_of(container), self._key(index)
        found = [look_up(option, key) for option in self._stores.options(owner)]
        if isinstance(key, str):
            return _union_or(found, lambda: self._report_member(node, container, key))

        def message() -> str:
            value = self.operand(container)
            hint = " Write `sorted(...)` first." if "set" in names_of(owner) else ""
            return f"{value}, which has no items.{hint or hints.for_items(value)}"

        return _union_or(found, lambda: self.report(node, message, _MISSING, is_reference=True))

    def _key(self, node: ast.expr) -> Any:
        self._type_of(node)
        if isinstance(node, ast.Slice):
            return slice
        return node.value if isinstance(node, ast.Constant) else ...

    def _report_member(self, node: ast.AST, owner: ast.expr, name: str, what: str = "") -> Schema:
        def message() -> str:
            value = self.operand(owner)
            missing = what or f"field `{name}`"
            hint = hints.for_member(value, name, is_key=isinstance(node, ast.Subscript))
            return f"{value}, which has no {missing}.{hint}"

        names = names_of(self._inferred[owner])
        if not what and "str" in names and "dict" not in names and self._may_hold_json(owner):
            problem = f"is a string, so `{name}` is found only if it holds JSON"
            self._note(node, lambda: f"`{self._source(owner)}` {problem}")
            return UNKNOWN
        return self.report(node, message, _MISSING, is_reference=True)

    def _may_hold_json(self, node: ast.expr) -> bool:
        """Return whether a string may be a tool's whole result, and so may contain JSON."""
        match node:
            case ast.Subscript(ast.Name(step), ast.Constant()):
                return step in self._steps.blocks
        return isinstance(node, ast.Name) and self._inferred[node] != KEY

    # Operators

    def _binary(
        self, node: ast.AST, op: ast.AST, left: ast.expr, right: ast.expr, *, in_place: bool = False
    ) -> Schema:
        # An in-place operation returns the same object, which must keep its type.
        lefts = (options if in_place else self._stores.options)(self._inferred[left])
        rights = self._stores.options(self._inferred[right])
        found = [operations.binary(op, a, b, in_place=in_place) for a in lefts for b in rights]

        def message() -> str:
            one, other = self.operand(left), self.operand(right)
            types = " and ".join(describe(side.type, depth=1)[:300] for side in (one, other))
            hint = hints.for_operands(op, one, other)
            return f"`{self._source(node)}` cannot work on {types}.{hint}"

        return _union_or(found, lambda: self.report(node, message))

    def _unary(self, node: ast.UnaryOp) -> Schema:
        operand = self._type_of(node.operand)
        if isinstance(node.op, ast.Not):
            return BOOLEAN
        found = [operations.unary(node.op, option) for option in options(operand)]
        if all(result is None for result in found):
            self._report_type(node.operand, f"`{self._source(node)}`", NUMBER)
        return _union_or(found, dict)

    def _comparison(self, node: ast.Compare) -> Schema:
        operands = [node.left, *node.comparators]
        types = list(map(self._type_of, operands))
        for index, op in enumerate(node.ops):
            left, right = operands[index : index + 2]
            self._binary(node, op, left, right)
            if isinstance(op, ast.In | ast.NotIn) and isinstance(left, ast.Constant):
                self.type_tests += _may_lack(types[index + 1], left.value)
            elif isinstance(op, ast.Eq | ast.NotEq):
                self._note_unequal(node, op, left, right)
        return BOOLEAN

    def _note_unequal(self, node: ast.AST, op: ast.AST, left: ast.expr, right: ast.expr) -> None:
        one, other = names_of(self._inferred[left]), names_of(self._inferred[right])
        if (one <= DATES and other == {"str"}) or (other <= DATES and one == {"str"}):
            hint = hints.for_operands(op, self.operand(left), self.operand(right))
            self._note(node, lambda: f"`{self._source(node)}` {hints.NEVER_EQUAL}{hint}")

    # Assignment

    def _assign(self, targets: Sequence[ast.expr], value: ast.expr) -> Schema:
        """Infer the value. Only `BlockInference` binds the targets."""
        return self._type_of(value)

    def _bind_local(self, name: str, value: Schema) -> None:
        self._locals[name] = self._sizes.bounded(value)

    def _bind(self, target: ast.expr, value: Schema, bind: Callable[[str, Schema], None]) -> None:
        match target:
            case ast.Name(name):
                bind(name, value)
            case ast.Starred(inner):
                self._bind(inner, collection("list", value), bind)
            case ast.Tuple(parts) | ast.List(parts):
                if all(operations.items(option) is None for option in options(value)):
                    problem = f"{describe(value)} cannot be unpacked into `{self._source(target)}`."
                    self.report(target, lambda: f"{problem} For a dict's pairs, use `.items()`.")
                is_fixed = not any(isinstance(part, ast.Starred) for part in parts)
                for index, part in enumerate(parts):
                    item = self._unpacked(value, index) if is_fixed else self._item_of(value)
                    self._bind(part, item, bind)
            case ast.Attribute(owner, name):
                self._store(self._type_of(owner), name, value)
            case ast.Subscript(owner, index):
                self._store(self._type_of(owner), self._key(index), value)

    def _unpacked(self, value: Schema, index: int) -> Schema:
        parts = [
            operations.subscript(option, index) or UNKNOWN
            if name_of(option) in ("tuple", "Row")
            else self._item_of(option)
            for option in options(value)
            if name_of(option) != "None"
        ]
        return UNKNOWN if "Row" in names_of(value) else union(parts)

    def _store(self, owner: Schema, key: Any, value: Schema) -> None:
        value = self._sizes.bounded(value)
        if isinstance(key, str):
            self._stores.add(owner, value, ("object",), key)
        else:
            self._stores.add(owner, self._item_of(value) if key is slice else value)

    def _store_all(self, owner: Schema, source: Schema, kinds: tuple[str, ...]) -> None:
        """Record `extend` or `update`."""
        for option in self._stores.options(source):
            if operations.items(option) is None:
                continue
            if "array" in kinds:
                self._stores.add(owner, self._sizes.bounded(self._item_of(option)), ("array",))
            if "object" in kinds and name_of(option) == "dict" and is_closed(option):
                for name, part in fields(option).items():
                    self._store(owner, name, part)
            elif "object" in kinds:
                self._stores.add(owner, UNKNOWN, ("object",))

    # Calls

    def _call(self, node: ast.Call) -> Schema:
        match node.func:
            case ast.Attribute(owner, name):
                if MEMBER not in (receiver := self._type_of(owner)) or name in _STORES:
                    return self._method(node, owner, name)
                return self._function(node, f"{receiver[MEMBER]}.{name}")
            case ast.Name(name) if name in PREDEFINED and name not in self._locals:
                return self._function(node, name)  # a step of that name holds data
            case callee:
                return self._call_value(node, self._type_of(callee))

    def _call_value(self, node: ast.Call, callee: Schema) -> Schema:
        if MEMBER in callee:
            return self._function(node, callee[MEMBER])
        self._arguments(node)
        return UNKNOWN

    def _arguments(self, node: ast.Call, without: ast.expr | None = None) -> Arguments:
        positional: list[Schema] = []
        named: dict[str, Schema] = {}
        is_complete = True
        for argument in node.args:
            is_complete &= not isinstance(argument, ast.Starred)
            value = UNKNOWN if argument is without else self._type_of(argument)
            positional += [value] if is_complete else []
        for keyword in node.keywords:
            value = UNKNOWN if keyword.value is without else self._type_of(keyword.value)
            is_complete &= keyword.arg is not None
            named |= {keyword.arg: value} if keyword.arg else {}
        return Arguments(positional, named, is_complete)

    def _apply(self, function: ast.expr, argument: Schema | None) -> Schema:
        """Return the result type of a callback, given its argument's type if that is known."""
        if not isinstance(function, ast.Lambda):
            if names_of(self._type_of(function)) == {"str"} and isinstance(function, ast.Constant):
                hint = f"Write `lambda item: item[{self._source(function)}]`."
                self.report(function, lambda: f"a function is needed here, not a str. {hint}")
            return UNKNOWN
        signature, outer = function.args, self._locals
        for default in filter(None, [*signature.defaults, *signature.kw_defaults]):
            self._type_of(default)
        self._locals = outer | dict.fromkeys(parameters(signature), UNKNOWN)
        if argument and signature.args and not signature.posonlyargs:
            self._bind_local(signature.args[0].arg, argument)
        result = self._type_of(function.body)
        self._locals = outer
        return result

    def _function(self, node: ast.Call, path: str) -> Schema:
        match path, node.args:  # templates and migrated plans are written with these
            case "json_item", [container, index]:
                return self._subscript(node, container, index, operations.path_item)
            case "json_value", [value]:
                self._type_of(value)
                return operations.as_json(self._stores.resolved(self._inferred[value], {}))
        last = path.rpartition(".")[2]
        function = _key_function(node) if path in ("sorted", "min", "max") else None
        if path in ("map", "filter") and len(node.args) == 2:
            function = node.args[0]
        arguments = self._arguments(node, without=function)
        positional, _, is_complete = arguments
        if last in library.STORING_FUNCTIONS or (path == "getattr" and _may_name_mutator(node)):
            self._stores.add(UNKNOWN, UNKNOWN)
        if path in library.TYPE_TESTS:
            self.type_tests += bool(positional and positional[0])
        if function:
            has_items = is_complete and len(positional) == 1 + (path in ("map", "filter"))
            mapped = self._apply(function, self._item_of(positional[-1]) if has_items else None)
            if path == "map":
                return collection("Iterable", mapped)
        if positional and is_complete:
            self._check_first_argument(node, path, arguments)
        return library.function_result(path, arguments, self._item_of)

    def _check_first_argument(self, node: ast.Call, path: str, arguments: Arguments) -> None:
        first, (value, *rest) = node.args[0], arguments.positional
        last = path.rpartition(".")[2]
        allowed = library.FIRST_ARGUMENTS.get(last if "date" in path else path)
        if allowed and names_of(value).isdisjoint({*allowed, None}):
            wanted = (
                STRING if allowed == {"str"} else {"type": "array"} if last == "len" else NUMBER
            )
            self._report_type(first, f"{last}()", wanted)
        elif path in library.ITERATING and not (rest and path in ("min", "max", "iter")):
            item = self._checked_items(first, value)
            is_plain_sum = path == "sum" and not rest and not arguments.named
            if is_plain_sum and names_of(item).isdisjoint({*NUMERIC, None}):
                self._report_items(node, item, NUMBER, "numbers")

    def _report_items(self, call: ast.Call, item: Schema, wanted: Schema, what: str) -> None:
        def message() -> str:
            items = self.operand(call.args[0])
            hint = hints.for_type(Operand("item", item), wanted)
            return f"`{self._source(call)}` needs {what}, but {items}. Convert each item.{hint}"

        self.report(call, message)

    def _method(self, node: ast.Call, owner: ast.expr, name: str) -> Schema:
        receiver = self._inferred[owner]
        key = _key_function(node) if name == "sort" else None
        arguments = self._arguments(node, without=key)
        if key:
            self._apply(key, self._item_of(receiver))
        if name in _STORES:
            self._record_store(node, receiver, name, arguments)
        found = [self._method_result(node, option, name, arguments) for option in options(receiver)]
        if name == "join" and names_of(receiver) == {"str"} and arguments.positional:
            item = self._checked_items(node.args[0], arguments.positional[0])
            if names_of(item).isdisjoint({"str", None}):
                self._report_items(node, item, STRING, "strings")
        return _union_or(found, lambda: self._report_method(node, owner, name))

    def _method_result(
        self, node: ast.Call, option: Schema, name: str, arguments: Arguments
    ) -> Schema | None:
        view = self._stores.view(option)
        allowed = METHOD_NAMES if name_of(option) else _CALLABLE
        if name not in allowed or not operations.has_method(option, name):
            field = fields(view).get(name)  # which may hold a function
            return UNKNOWN if field is not None and None in names_of(field) else None
        if option.get("type") != "object" or name not in ("get", "pop", "setdefault"):
            return library.method_result(option if name == "copy" else view, name)
        key = node.args[0].value if node.args and isinstance(node.args[0], ast.Constant) else ...
        if (entry := operations.subscript(view, key)) is None:
            problem = f"there is no field `{key!s}`, so `{name}` {hints.RETURNS_DEFAULT}"
            self._note(node, lambda: problem + suggest(str(key), fields(view)))
            self.type_tests += 1
        if not (entry and arguments.is_complete) or arguments.named:
            return UNKNOWN
        return union([entry, *(arguments.positional[1:] or [NONE])])

    def _report_method(self, node: ast.Call, owner: ast.expr, name: str) -> Schema:
        receiver = self._inferred[owner]
        if any(operations.has_method(option, name) for option in options(receiver)):
            problem = f"a plan cannot call `.{name}()`."
            return self.report(node, lambda: problem + hints.for_method(name), _MISSING)
        if name in operations.member_names(receiver):
            hint = f"Write `{self._source(node.func)}`, without parentheses."
            return self.report(node, lambda: f"`{name}` is not a method. {hint}")
        return self._report_member(node, owner, name, f"method `{name}`")

    def _record_store(self, node: ast.Call, owner: Schema, name: str, arguments: Arguments) -> None:
        positional, named, is_complete = arguments
        if not is_complete or MEMBER in owner:  # as in `list.append(items, item)`
            self._stores.add(owner, UNKNOWN)
        elif name in _STORES_ITEMS:
            for source in positional:
                self._store_all(owner, source, CONTAINERS if name == "update" else ("array",))
            for field, value in named.items():
                self._store(owner, field, value)
        elif name == "setdefault" and positional:
            key = node.args[0].value if isinstance(node.args[0], ast.Constant) else None
            value = self._sizes.bounded([*positional[1:], NONE][0])
            self._stores.add(owner, value, ("object",), key if isinstance(key, str) else None)
        elif positional:
            self._stores.add(owner, self._sizes.bounded(positional[-1]), ("array",))


def _union_or(results: list[Schema | None], otherwise: Callable[[], Schema]) -> Schema:
    """Return the union of the results that exist, or call `otherwise` if none does."""
    possible = [result for result in results if result is not None]
    return union(possible) if possible else otherwise()


def _key_function(node: ast.Call) -> ast.expr | None:
    return next((keyword.value for keyword in node.keywords if keyword.arg == "key"), None)


def _may_name_mutator(node: ast.Call) -> bool:
    match node.args:
        case [_, ast.Constant(name), *_]:
            return name in _STORES
    return True


def _may_lack(container: Schema, key: Any) -> bool:
    """Return whether `key in container` may test for a field that a record does not declare."""
    return any(
        (is_closed(option) and key not in fields(option)) or option == collection("Iterable", KEY)
        for option in options(container)
    )
