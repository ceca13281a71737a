"""Print the public interface: what the user docs show, and every command, flag and route."""

import inspect
import re
from dataclasses import is_dataclass
from enum import Enum
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

from typer.main import get_command

from foreplan.cli.app import app
from foreplan.viewer.server import Routes

ROOT = Path(__file__).parents[2]
MODULES = [
    "foreplan",
    "foreplan.classical",
    "foreplan.evals",
    "foreplan.models",
    "foreplan.otel",
    "foreplan.plan",
    "foreplan.planners",
    "foreplan.reasoning.trees",
    "foreplan.temporal",
    "foreplan.testing",
    "foreplan.tools",
    "foreplan.viewer",
]
# Foreplan creates these, so their constructors are internal.
NOT_CONSTRUCTED = {"Answer", "Brief", "Case", "Checked", "Found", "Plan", "Run", "RunEvent"}
NOT_CONSTRUCTED |= {"Solution", "StepContext", "TaskGraph", "Trial", "Verdict"}
# Objects that users reach through another, and whose class names are internal.
RETURNED = {
    "agent.desk": "foreplan.agents.approvals:Approvals",
    "agent.library": "foreplan.agents.library:PlanLibrary",
    "dry_run": "foreplan.runtime.dry_run:DryRun",
    "progress": "foreplan.runtime:Progress",
    "question": "foreplan.runtime:Question",
    "revision": "foreplan.runtime:Revision",
    "step": "foreplan.runtime:StepRun",
    "usage": "foreplan.runtime:Usage",
}


def public_names():
    return {name: sorted(import_module(name).__all__) for name in MODULES}


def user_docs():
    """Return the pages that define the public interface. The reference is derived from them."""
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("docs/guides/*.md")]
    return [page for page in pages if page.name != "architecture.md"]


@cache
def documented_words():
    """Return the identifiers in the examples, and in the code of the user docs."""
    code = [file.read_text(encoding="utf-8") for file in ROOT.glob("examples/**/*.py")]
    for page in user_docs():
        code += re.findall(r"```.*?```|`[^`]*`", page.read_text(encoding="utf-8"), re.DOTALL)
    return set(re.findall(r"\w+", "\n".join(code)))


def surface():
    seen = {}
    for module, names in public_names().items():
        for name in names:
            path, thing = f"{module}.{name}", getattr(import_module(module), name)
            first = seen.setdefault(id(thing), path)
            yield from _described(path, thing) if first == path else [f"{path} is {first}"]
    for path, kind in RETURNED.items():
        yield from _members(path, resolve_name(kind))
    for name, command in sorted(get_command(app).commands.items()):
        yield f"$ foreplan {name} {' '.join(map(_option, command.params))}"
    for route in Routes(None, None).create_app("token").routes[0].routes:
        yield f"{' '.join(sorted(route.methods))} {route.path}"


def _described(path, thing):
    if inspect.isfunction(thing):
        yield _call(path, thing)
    elif not inspect.isclass(thing):
        yield path
    elif issubclass(thing, Enum):
        yield f"{path}: {', '.join(f'{member.name}={member.value!r}' for member in thing)}"
    else:
        is_constructed = inspect.isfunction(thing.__init__) and not getattr(
            thing, "_is_protocol", False
        )
        is_constructed &= thing.__name__ not in NOT_CONSTRUCTED
        yield _call(path, thing.__init__) if is_constructed else path
        yield from _members(path, thing, with_fields=not (is_constructed and is_dataclass(thing)))


def _members(path, kind, with_fields=True):
    ours = [base for base in reversed(kind.__mro__) if base.__module__.startswith("foreplan")]
    fields = {name: None for base in ours for name in inspect.get_annotations(base)}
    members = {name: getattr(kind, name) for base in ours for name in vars(base)}
    for name, member in sorted((members | fields).items()):
        if _is_documented(name) and (with_fields or name not in fields):
            yield _call(f"{path}.{name}", member) if inspect.isroutine(member) else f"{path}.{name}"


def _call(path, function):
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return path
    parameters = [
        given.replace(annotation=given.empty, default=_default(given))
        for given in inspect.signature(function).parameters.values()
        if given.name != "self" and not given.name.startswith("_")
    ]
    awaited = "await " if inspect.iscoroutinefunction(function) else ""
    return f"{awaited}{path}{inspect.Signature(parameters)}".replace("=Ellipsis", "=...")


def _is_documented(name):
    return not name.startswith("_") and name in documented_words()


def _default(parameter):
    value = parameter.default
    is_plain = value is parameter.empty or type(value) in (type(None), bool, int, float, str)
    return value if is_plain else ...


def _option(parameter):
    if parameter.param_type_name == "argument":
        return parameter.name.upper() if parameter.required else f"[{parameter.name.upper()}]"
    variable = [f"${parameter.envvar}"] if parameter.envvar else []
    return "|".join([*parameter.opts, *parameter.secondary_opts, *variable])


if __name__ == "__main__":
    print(*surface(), sep="\n")
