import json
import random
from importlib.resources import files

import jsonschema
import pytest
from support.random_scripts import ScriptWriter
from support.shop import REFUND_SCRIPT

from foreplan import Plan, PlanError
from foreplan.plan.expressions import Expr
from foreplan.plan.references import from_json, to_json

SCHEMA = json.loads(files("foreplan.plan").joinpath("plan.schema.json").read_text())


def step(step_id, **parts):
    return {"id": step_id, "tool": "f", **parts}


def test_steps_in_any_order_and_with_any_id_become_a_script():
    steps = [
        step(
            "b", args={"text": "It is {{ get-1.temp }} degrees", "from": "{{2.rows.0.first-name}}"}
        ),
        step("get-1", args={"city": "{{city}}"}, depends_on=[2]),
        step(2),
    ]
    assert Plan.from_dict({"steps": steps, "output": "{{b}}"}).to_script() == (
        "_2 = f()\n"
        "get_1 = f(city=city, after=[_2])\n"
        'b = f(text=f"It is {get_1.temp} degrees", from_=_2.rows[0]["first-name"])\n'
        "return b\n"
    )


@pytest.mark.parametrize(
    "text", ["{{a}}", "\\{{a}}", "C:\\{{", "{{{a}}}", "a }} {{ b", "{{", '{"a": {"b": 1}}', ""]
)
def test_plain_text_never_turns_into_a_reference(text):
    assert from_json(to_json(Expr.of(text))) == Expr.of(text)


@pytest.mark.parametrize(
    ("source", "written"),
    [
        ("a.b[0]", "{{a.b.0}}"),
        ("f'{a}!'", "{{a}}!"),
        ("f'{a}'", {"$expr": 'f"{a}"'}),
        ("[a, -1, {'k': a + 1}]", ["{{a}}", -1, {"k": {"$expr": "a + 1"}}]),
        ("{'$expr': 'a'}", {"$expr": '{"$expr": "a"}'}),
    ],
)
def test_expressions_take_the_simplest_form(source, written):
    assert to_json(Expr.parse(source)) == written


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ([step("a", after=["b"]), step("b", args={"x": "{{a}}"})], "cycle: a -> b -> a"),
        ([step("a", args={"x": "{{a}}"})], "cycle: a -> a"),
        ([step("a"), step("a")], "`a` is used twice"),
        ([step("fetch"), step("b", depends_on=["fech"])], "Did you mean `fetch`"),
        ([step("a", arg={})], "Did you mean `args`"),
        ([step("a", args={"x": "{{a + 1}}"})], "is not a reference"),
        ([step("a", when="x > 1")], "is text, which always holds"),
        ([{"tool": "f"}], 'step number 1 needs an "id"'),
        ([{"id": "a"}], 'exactly one of "tool"'),
        ({"steps": [], "version": 2}, "Upgrade Foreplan"),
        ({"step": []}, "Did you mean `steps`"),
    ],
)
def test_a_malformed_plan_is_refused(document, message):
    with pytest.raises(PlanError, match=message):
        Plan.parse(json.dumps(document))


def test_faults_in_json_have_lines():
    with pytest.raises(PlanError, match=r"line 3: .*used twice"):
        Plan.parse('{"steps": [\n{"id": "a", "tool": "f"},\n{"id": "a", "tool": "g"}]}')
    with pytest.raises(PlanError, match="line 2: not valid JSON"):
        Plan.parse('{"steps": [\n{"id": "a" "tool": "f"}]}')


def test_what_is_written_fits_the_published_schema():
    rng = random.Random(0)
    for script in REFUND_SCRIPT, *(ScriptWriter(rng).script() for _ in range(5)):
        jsonschema.validate(Plan.parse(script).to_dict(), SCHEMA)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"steps": [step("a", value=1)]}, SCHEMA)
