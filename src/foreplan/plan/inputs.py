"""Which of the names that a plan does not define are its inputs, and which are Python's.

A name such as `date`, `type` or `time` can be either, so its use decides.
"""

import ast
from collections.abc import Iterator

from foreplan.plan.interpreter import AMBIENT, MODULES
from foreplan.plan.plan import Plan
from foreplan.plan.source import dotted_name
from foreplan.plan.steps import BlockStep, Step, expressions_of, names_used, walk
from foreplan.plan.variables import free_names, usage

_CONSTANTS = {"true", "false", "null", "__name__"}
_OF_CLASSES = {
    *("today", "now", "utcnow", "combine", "strptime", "min", "max", "utc", "maketrans"),
    *("fromisoformat", "fromisocalendar", "fromordinal", "fromtimestamp", "utcfromtimestamp"),
    *("fromkeys", "fromhex", "from_bytes"),
}
_CODE_KEYWORDS = {"key", "returns", "schema", "default_factory"}
_CODE_POSITIONS = {"isinstance": 1, "issubclass": 1} | dict.fromkeys(
    ("map", "filter", "reduce", "partial", "starmap", "defaultdict"), 0
)


def required_inputs(plan: Plan) -> list[str]:
    """Return the names that a run of the plan must be given, in order of first use."""
    used = [name for step in plan.steps for name in (*names_used(step), *_from_run(step))]
    used += plan.output.names if plan.output else ()
    data = {name for name, is_python in _uses(plan) if not is_python}
    own = {step.id for step in plan.steps}
    return [n for n in dict.fromkeys(used) if n not in own and (n not in AMBIENT or n in data)]


def reserved_names(plan: Plan) -> set[str]:
    """Return the modules, built-ins and tools that a new input of the same name would hide."""
    names = {name for name, is_python in _uses(plan) if is_python}
    for block in (step for step in plan.steps if isinstance(step, BlockStep)):
        names.update(tool.partition(".")[0] for tool in block.tools)
    return names


def _from_run(step: Step) -> list[str]:
    """Return what a block reads without listing it, which it gets from the inputs of the run."""
    if not isinstance(step, BlockStep):
        return []
    reads = usage(step.code.statements).reads - step.inputs.keys()
    reads -= {tool.partition(".")[0] for tool in step.tools}
    code = set(_in_code_places(*step.code.statements))
    names = (node for node in step.code.nodes() if isinstance(node, ast.Name))
    return [name.id for name in names if name.id in reads and name not in code]


def _uses(plan: Plan) -> Iterator[tuple[str, bool]]:
    """Yield each use of an ambient name, other than a call, with whether it means Python's."""
    trees: list[ast.AST] = [plan.output.tree] if plan.output else []
    for step in walk(plan.steps):
        parts = expressions_of(step)
        if isinstance(step, BlockStep):  # its code shows how a name that it is given is used
            trees += step.code.statements
            parts = [part for part in parts if step.inputs.get(str(part)) is not part]
        trees += [part.tree for part in parts]
    code = set(_in_code_places(*trees))
    for name in (name for tree in trees for name in free_names(tree) if name.id in AMBIENT):
        yield name.id, name in code or name.id in _CONSTANTS or not name.id.islower()


def _in_code_places(*trees: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes that stand where a module, a class or a function is expected."""
    for node in (node for tree in trees for node in ast.walk(tree)):
        places: list[ast.expr | None] = [getattr(node, f, None) for f in ("annotation", "returns")]
        match node:
            case ast.Attribute(ast.Name(name), member) if name in AMBIENT:
                places += [node.value] * (member in {*MODULES.get(name, ()), *_OF_CLASSES})
            case ast.ExceptHandler(kinds) | ast.MatchClass(kinds):
                places.append(kinds)
            case ast.Compare(ast.Call(ast.Name("type")), _, others):
                places += (other for other in others if _is_ambient(other))
            case ast.Call(callee, args, keywords):
                function = (dotted_name(callee) or "").rpartition(".")[2]
                position = _CODE_POSITIONS.get(function, len(args))
                names = {*_CODE_KEYWORDS, *["default"] * (function == "dumps")}
                given = [*args[position:][:1], *(k.value for k in keywords if k.arg in names)]
                places += (part for part in given if _is_ambient(part))
        yield from (part for place in places if place for part in ast.walk(place))


def _is_ambient(node: ast.expr) -> bool:
    return all(part.id in AMBIENT for part in ast.walk(node) if isinstance(part, ast.Name))
