"""A plan reaches no Python object, file, server or tool that it was not given."""

import ast
import builtins
import gc
import itertools
import json
import warnings
from pathlib import Path

import pytest
from foreplan.plan.expressions.functions import FUNCTIONS, METHODS
from support.shop import Shop

from foreplan import Agent, Plan, PlanError, tool
from foreplan.plan.expressions import Expr, ExpressionError, evaluate
from foreplan.plan.validation import mismatches
from foreplan.testing import ScriptedModel


class Secretive:
    key = "secret"

    def __str__(self):
        return "a thing"


@tool(effect="read")
def thing():
    return Secretive()


@pytest.mark.parametrize(
    "script",
    [
        "import os",
        'return open("made", "w")',
        'return __import__("os").mkdir("made")',
        'return os.mkdir("made")',
        "return f\"{open('made', 'w')}\"",
        "return f\"{1:{open('made', 'w')}}\"",
        'return sorted(["made"], key=open)',
        'return sorted(["made"], key=lambda name: open(name, "w"))',
        'return think("a", returns=open("made", "w"))',
        "return thing().__class__",
        'return "{0.key}".format(thing())',
        'return getattr(thing(), "key")',
        "return thing.spec",
        "return [len, thing]",
        'refund = thing()\nreturn refund("A1", 1)',
        'return [call("A1", 1) for call in ["refund"]]',
        '{"steps": [{"id": "a", "tool": "refund", "args": {"order": "A1", "amount": 1}}]}',
        '{"steps": [], "output": {"$expr": "open(\'made\', \'w\')"}}',
    ],
)
async def test_the_check_refuses_what_was_not_given(script):
    with pytest.raises(PlanError):
        await Agent([thing], ScriptedModel([])).execute(script)
    assert not Path("made").exists()


@pytest.mark.parametrize("path", [".key", '["__class__"]', ".upper"])
async def test_a_result_is_data_and_not_the_object(path):
    run = await Agent([thing], ScriptedModel([])).execute(f"a = thing()\nreturn a{path}")
    assert (run.steps["a"].result, run.status) == ("a thing", "failed")


def test_no_other_built_in_of_python_can_be_called():
    for name in vars(builtins).keys() - FUNCTIONS.keys():
        for source in f"{name}(1)", f"max([1], key={name})":
            with pytest.raises(ExpressionError):
                Expr.parse(source)


def test_every_function_and_method_gives_json_or_an_error():
    values = "None", "2", "'a b'", "[[1], [0]]", "{'a': 1.5}"
    lists = [", ".join(given) for n in range(3) for given in itertools.product(values, repeat=n)]
    callees = [*FUNCTIONS, *(f"{owner}.{name}" for owner in values[2::2] for name in METHODS)]
    worked = set()
    for callee, arguments in itertools.product(callees, lists):
        try:
            value = evaluate(Expr.parse(f"{callee}({arguments})"), None)
        except ExpressionError:
            continue
        assert repr(json.loads(json.dumps(value))) == repr(value)
        worked.add(callee.rpartition(".")[2])
    assert worked >= {*FUNCTIONS, *METHODS} - {"format"}


@pytest.mark.parametrize("keyword", ["$ref", "$dynamicRef"])
async def test_a_schema_opens_no_file(keyword):
    Path("private.json").write_text('{"const": "secret"}')
    schema = {"type": "integer", keyword: Path("private.json").absolute().as_uri()}
    with pytest.raises(PlanError, match="a schema cannot refer to"):
        await Shop().agent().execute(f"expect(1, schema={schema})")
    assert mismatches(1, schema | {"minimum": 2}) == ["1 is less than the minimum of 2"]


def test_a_finalizer_that_parses_does_not_break_the_reading():
    """Up to Python 3.11.7 it does break `ast.parse`, as another thread can."""

    def parse_too(phase, info):
        ast.parse("1")

    items = list(range(2000))
    gc.callbacks.append(parse_too)
    try:
        plan, expr = Plan.parse(f"return {items}"), Expr.parse(str(items))
    finally:
        gc.callbacks.remove(parse_too)
    assert plan.output == expr == Expr.of(items)
    assert gc.isenabled()


def test_python_warns_of_nothing_in_a_plan():
    with warnings.catch_warnings(action="error"):
        assert Expr.parse(r"'\d'") == Plan.parse(r"return '\d'").output == Expr.of(r"\d")
