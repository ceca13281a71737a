"""Name resolution: which function or comprehension each variable belongs to."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


@dataclass(frozen=True)
class Scope:
    """The names that the top level, a function or a comprehension binds."""

    names: frozenset[str]
    parent: "Scope | None" = None
    globals: frozenset[str] = frozenset()
    prefix: str = ""
    """What the qualified names of the functions defined here start with."""

    def distance(self, name: str) -> int | None:
        """Return how many frames up a variable is, or None if it is at the top level."""
        scope, distance = self, 0
        while scope.parent is not None and name not in scope.globals:
            if name in scope.names:
                return distance
            scope, distance = scope.parent, distance + 1
        return None

    def function(self, name: str, parameters: Iterable[str], body: Iterable[ast.AST]) -> "Scope":
        """Return the scope of a function that is defined in this one."""
        nodes = list(own_nodes(body))
        declared = {
            kind: {name for node in nodes if isinstance(node, kind) for name in node.names}
            for kind in (ast.Global, ast.Nonlocal)
        }
        names = {*parameters, *bound_names(nodes)} - declared[ast.Global] - declared[ast.Nonlocal]
        return Scope(frozenset(names), self, frozenset(declared[ast.Global]), f"{name}.<locals>.")

    def comprehension(self, generators: Iterable[ast.comprehension]) -> "Scope":
        """Return the scope of a comprehension in this one."""
        names = (name for generator in generators for name in _target_names(generator.target))
        return Scope(frozenset(names), self, prefix=self.prefix)


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield the nodes that run in the same call as the roots, leaving out functions' bodies."""
    unseen = list(roots)
    while unseen:
        yield (node := unseen.pop())
        if isinstance(node, FUNCTIONS):
            unseen += filter(None, (*node.args.defaults, *node.args.kw_defaults))
            unseen += getattr(node, "decorator_list", ())
        elif not isinstance(node, ast.Name | ast.Constant):
            unseen += ast.iter_child_nodes(node)


def bound_names(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """Yield the names that these nodes bind or delete. It does not rely on `ctx`."""
    for node in nodes:
        match node:
            case ast.Name() | ast.Constant():
                pass
            case ast.Assign() | ast.Delete():
                for target in node.targets:
                    yield from _target_names(target)
            case ast.AugAssign() | ast.AnnAssign() | ast.For() | ast.NamedExpr():
                yield from _target_names(node.target)
            case ast.alias():
                yield node.asname or node.name.partition(".")[0]
            case (
                ast.FunctionDef(name=name)
                | ast.AsyncFunctionDef(name=name)
                | ast.ExceptHandler(name=str(name))
                | ast.MatchAs(name=str(name))
                | ast.MatchStar(name=str(name))
                | ast.MatchMapping(rest=str(name))
            ):
                yield name


def _target_names(target: ast.AST) -> Iterator[str]:
    if isinstance(target, ast.Name):
        yield target.id
    elif isinstance(target, ast.Starred):
        yield from _target_names(target.value)
    elif isinstance(target, ast.Tuple | ast.List):
        for part in target.elts:
            yield from _target_names(part)


def dotted_name(node: ast.AST) -> str | None:
    """Return `a.b.c` as a string, or None for any other expression."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(parts)]) if isinstance(node, ast.Name) else None
