"""The type of an expression, as far as it can be known. An empty schema means unknown."""

import ast
from collections import ChainMap
from collections.abc import Mapping

from foreplan.errors import suggest
from foreplan.plan.expressions import Expr
from foreplan.plan.expressions.syntax import FAILED, FAILURE
from foreplan.plan.interpreter import AMBIENT
from foreplan.plan.schemas import (
    as_schema,
    describe,
    fields,
    is_closed,
    kinds,
    options,
    schema_of,
    tracked,
    union,
)
from foreplan.plan.sizes import MAX_FAULTS
from foreplan.plan.spec import Schema
from foreplan.plan.variables import target_names

Types = Mapping[str, Schema]

TEXT: Schema = {"type": "string"}
_NUMBER: Schema = {"type": "number"}
_BOOLEAN: Schema = {"type": "boolean"}
_INTEGER: Schema = {"type": "integer"}
_LIST: Schema = {"type": "array"}
_TEXTS: Schema = {"type": "array", "items": TEXT}
_NUMERIC = {"integer", "number", "boolean"}
_SEQUENCES = {"string", "array"}
_RESULTS: dict[str, Schema] = {
    **dict.fromkeys(["len", "int"], _INTEGER),
    **dict.fromkeys(["round", "abs", "float"], _NUMBER),
    **dict.fromkeys(["all", "any", "bool", "startswith", "endswith", FAILED], _BOOLEAN),
    **dict.fromkeys(["str", "repr", "format", FAILURE], TEXT),
    **dict.fromkeys(["lower", "upper", "strip", "replace", "join"], TEXT),
    **dict.fromkeys(["split", "splitlines", "keys"], _TEXTS),
    **dict.fromkeys(["zip", "enumerate", "values", "items"], _LIST),
    "range": {"type": "array", "items": {"type": "integer"}},
}


def extraction_hint(source: str, wanted: str) -> str:
    return f' Add a typed step: value = think("Extract ...", data={source}, returns={wanted}).'


class Inference:
    """Infers types, and gathers in `faults` and `notes` what it sees on the way."""

    def __init__(self, *, lenient: bool = False) -> None:
        """With `lenient`, a reference that leads nowhere earns only a note."""
        self.faults: list[str] = []
        self.notes: list[str] = []
        self._dead_ends = self.notes if lenient else self.faults

    def type_of(self, node: ast.expr, types: Types) -> Schema:
        match node:
            case ast.Constant(value):
                return schema_of(value)
            case ast.Name(name):
                return self._name(name, types)
            case ast.Attribute(owner, key) | ast.Subscript(owner, ast.Constant(str() as key)):
                return self._member(owner, key, types)
            case ast.Subscript(owner, ast.Slice() as bounds):
                self._visit_children(bounds, types)
                return self.type_of(owner, types)
            case ast.Subscript(owner, index):
                is_position = kinds(self.type_of(index, types)) == {"integer"}
                return self._member(owner, 0 if is_position else None, types)
            case ast.List(items) | ast.Tuple(items):
                return _list_of(union([self.type_of(item, types) for item in items]))
            case ast.Dict():
                return self._object(node, types)
            case ast.BinOp():
                return self._arithmetic(node, types)
            case ast.BoolOp(values=values):
                return union([self.type_of(value, types) for value in values])
            case ast.IfExp(test, body, otherwise):
                self.type_of(test, types)
                return union([self.type_of(body, types), self.type_of(otherwise, types)])
            case ast.Compare():
                return self._comparison(node, types)
            case ast.ListComp(item, loops):
                return _list_of(self.type_of(item, self._inside(loops, types)))
            case ast.DictComp(key_node, item, loops):
                inside = self._inside(loops, types)
                self.type_of(key_node, inside)
                return {"type": "object", "additionalProperties": self.type_of(item, inside)}
            case ast.Call():
                return self._call(node, types)
        if not isinstance(node, ast.UnaryOp | ast.JoinedStr | ast.FormattedValue):
            return {}
        self._visit_children(node, types)
        if isinstance(node, ast.UnaryOp):
            return _BOOLEAN if isinstance(node.op, ast.Not) else _NUMBER
        return TEXT

    def item_of(self, node: ast.expr, types: Types) -> Schema:
        """The type of what a loop over the expression sees."""
        schema = self.type_of(node, types)
        if not kinds(schema) & {"array", "object", "string"}:
            self.faults.append(f"`{Expr(node)}` is {describe(schema)}, not a list")
        elif kinds(schema) == {"string"}:
            hint = extraction_hint(str(Expr(node)), "list[str]")
            self.faults.append(f"`{Expr(node)}` is text, not a list.{hint}")
        return _item_type(schema)

    def _visit_children(self, node: ast.AST, types: Types) -> None:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self.type_of(child, types)

    def _name(self, name: str, types: Types) -> Schema:
        if name not in types and name not in AMBIENT and len(self._dead_ends) < MAX_FAULTS:
            remedy = suggest(name, types, "Define it first, pass it as an input, or quote it.")
            self._dead_ends.append(f"`{name}` is not an earlier step or an input.{remedy}")
        return types.get(name, {})

    def _member(self, owner: ast.expr, key: str | int | None, types: Types) -> Schema:
        """`key` is a field's name, 0 for any position, or nothing where it is not known."""
        schema = self.type_of(owner, types)
        found = [_member_type(option, key) for option in options(schema)]
        if possible := [part for part in found if part is not None]:
            return union(possible)
        source, wanted = Expr(owner), f"field `{key}`" if isinstance(key, str) else "items"
        problem = f"`{source}` is {describe(schema, depth=1)}, which has no {wanted}."
        if "string" in kinds(schema) and isinstance(owner, ast.Name):
            self.notes.append(f"`{source}` is text, so `{key}` is found only if it holds JSON")
        elif "array" in kinds(schema):
            self._dead_ends.append(f"{problem} Pick an item with `{source}[0]`, or loop over it.")
        else:
            names = [name for option in options(schema) for name in fields(option)]
            self._dead_ends.append(problem + (suggest(key, names) if isinstance(key, str) else ""))
        return {}

    def _object(self, node: ast.Dict, types: Types) -> Schema:
        if not all(node.keys):
            return {}
        parts = {}
        for key, value in zip(filter(None, node.keys), node.values, strict=True):
            self.type_of(key, types)
            parts[key.value if isinstance(key, ast.Constant) else None] = self.type_of(value, types)
        if all(isinstance(name, str) for name in parts):
            return {"type": "object", "properties": parts}
        return {"type": "object"}

    def _arithmetic(self, node: ast.BinOp, types: Types) -> Schema:
        left, right = self.type_of(node.left, types), self.type_of(node.right, types)
        both, either = kinds(left) & kinds(right), kinds(left) | kinds(right)
        results = [_NUMBER] if kinds(left) & _NUMERIC and kinds(right) & _NUMERIC else []
        if either == {"integer"} and not isinstance(node.op, ast.Div | ast.Pow):
            return _INTEGER
        if isinstance(node.op, ast.Add):
            results += [{"type": kind} for kind in sorted(both & _SEQUENCES)]
        elif isinstance(node.op, ast.Mult) and "integer" in either:
            results += [{"type": kind} for kind in sorted(either & _SEQUENCES)]
        if not results:
            self._refuse_operands(node, (node.left, left), (node.right, right))
        return union(results)

    def _comparison(self, node: ast.Compare, types: Types) -> Schema:
        operands = [(part, self.type_of(part, types)) for part in (node.left, *node.comparators)]
        for operator, left, right in zip(node.ops, operands, operands[1:], strict=False):
            one, other = kinds(left[1]), kinds(right[1])
            comparable = (one & _NUMERIC and other & _NUMERIC) or one & other & _SEQUENCES
            if isinstance(operator, ast.Lt | ast.LtE | ast.Gt | ast.GtE) and not comparable:
                self._refuse_operands(node, left, right)
        return _BOOLEAN

    def _refuse_operands(self, node: ast.expr, *operands: tuple[ast.expr, Schema]) -> None:
        described = " and ".join(describe(schema, depth=1) for _, schema in operands)
        hint = ""
        for operand, schema in operands:
            if fields(schema):
                hint = f" Use one field of `{Expr(operand)}`."
            elif kinds(schema) == {"string"} and Expr(operand).names:
                hint = extraction_hint(str(Expr(operand)), "float")
        self.faults.append(f"`{Expr(node)}` cannot work on {described}.{hint}")

    def _inside(self, loops: list[ast.comprehension], types: Types) -> Types:
        for loop in loops:
            item = self.item_of(loop.iter, types)
            item = tracked(item) if isinstance(loop.target, ast.Name) else {}
            types = _with(types, dict.fromkeys(target_names(loop.target), item))
            for condition in loop.ifs:
                self.type_of(condition, types)
        return types

    def _call(self, call: ast.Call, types: Types) -> Schema:
        arguments = [self.type_of(argument, types) for argument in call.args]
        if isinstance(call.func, ast.Attribute):
            self.type_of(call.func.value, types)
            return _RESULTS.get(call.func.attr, {})
        item = _item_type(arguments[0]) if len(arguments) == 1 else union(arguments)
        others = []
        for keyword in call.keywords:
            if isinstance(keyword.value, ast.Lambda):
                parameter = keyword.value.args.args[0].arg
                self.type_of(keyword.value.body, _with(types, {parameter: item}))
            elif keyword.arg != "key":
                others.append(self.type_of(keyword.value, types))
        match ast.unparse(call.func):
            case "min" | "max":
                return union([item, *others])
            case "sorted" | "list":
                return _list_of(item)
            case "sum":
                return self._sum(call, arguments[0], [*arguments[1:], *others])
            case name:
                return _RESULTS.get(name, {})

    def _sum(self, call: ast.Call, items: Schema, start: list[Schema]) -> Schema:
        if start:
            found = {"number" if kind in _NUMERIC else kind for kind in kinds(start[0])}
            return {"type": sorted(found)}
        if not kinds(_item_type(items)) & _NUMERIC:
            self.faults.append(f"`{Expr(call)}` needs numbers, not {describe(items, depth=1)}")
        return _NUMBER


def _with(types: Types, more: dict[str, Schema]) -> Types:
    return ChainMap(more, types)  # type: ignore[arg-type]  # only the first map is ever written


def _list_of(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _item_type(schema: Schema) -> Schema:
    return union(
        [
            TEXT if option.get("type") in ("object", "string") else as_schema(option.get("items"))
            for option in options(schema)
            if option.get("type") != "null"
        ]
    )


def _member_type(schema: Schema, key: str | int | None) -> Schema | None:
    """The type of a field or an item, or nothing if there can be none."""
    match schema.get("type"):
        case None:
            return {}
        case "array" if not isinstance(key, str):
            return as_schema(schema.get("items"))
        case "string" if not isinstance(key, str):
            return {}
        case "object" if key in fields(schema):
            return fields(schema)[str(key)]
        case "object" if not is_closed(schema):
            return as_schema(schema.get("additionalProperties"))
        case "object" if not isinstance(key, str):
            return {}
    return None
