"""Common mistakes in a model's plan are sent back with a hint."""

from typing import TypedDict

import pytest

from foreplan import Agent, Plan, tool
from foreplan.plan import Checker
from foreplan.planners import Brief, GraphPlanner
from foreplan.planners.protocol import Example
from foreplan.testing import ScriptedModel


class Pet(TypedDict):
    id: str
    name: str
    age: int


@tool(effect="read")
def list_pets(owner: str | None = None) -> list[Pet]: ...


@tool
def adopt(pet_id: str, by: str = "") -> None: ...


@tool
def close(ticket_id: str) -> None: ...


async def requests_for(goal, *replies):
    model = ScriptedModel(list(replies))
    await Agent([list_pets, adopt, close], model).plan(goal)
    return model.requests


@pytest.mark.parametrize("call", ['adopt("Rex")', 'adopt(pet_id="rex")'])
async def test_a_name_passed_as_an_id_gets_one_warning(call):
    _, second = await requests_for("Adopt Rex.", *[f"return {call}"] * 2)
    assert "is a name, not an id. Find the record with that name in `list_pets()`" in second.text


@pytest.mark.parametrize(
    ("goal", "call"),
    [
        ("Adopt P7.", 'adopt("P7")'),
        ("Adopt REX.", 'adopt("REX")'),
        ("Adopt the pet with id Rex.", 'adopt("Rex")'),
        ("Adopt P7 for Ann.", 'adopt("P7", by="Ann")'),
        ("Close Alpha.", 'close("Alpha")'),
    ],
)
async def test_a_plausible_id_gets_no_warning(goal, call):
    assert len(await requests_for(goal, f"return {call}")) == 1


async def test_a_result_field_passed_as_an_argument_gets_a_hint_to_filter():
    _, second = await requests_for("Who is 3?", "return list_pets(age=3)", "return list_pets()")
    assert "filter the results on `.age`" in second.text


@pytest.mark.parametrize(
    ("script", "requests"),
    [
        ('for pet in list_pets():\n    pet["by"] = "Ann"\nreturn 1', 2),
        ('for pet in list_pets():\n    pet["age"] += 1\nreturn 1', 1),
        ('summary = {}\nsummary["by"] = list_pets()\nreturn summary', 1),
        ('for pet in list_pets():\n    pet["by"] = "Ann"\n    adopt(pet["id"])\nreturn 1', 1),
    ],
)
async def test_editing_a_result_instead_of_calling_a_write_gets_a_warning(script, requests):
    made = await requests_for("Give them all away.", script, script)
    assert len(made) == requests
    assert ("call `adopt`" in made[-1].text) is (requests == 2)


class Length(TypedDict):
    value: float
    unit: str


@tool(effect="read")
def measure(part: str) -> Length: ...


@tool(effect="read")
def in_metres(length: Length) -> float: ...


@pytest.mark.parametrize(
    ("total", "tools", "requests"),
    [
        ("a + b", [measure, in_metres], 2),
        ("a.value - b['value']", [measure, in_metres], 2),
        ("a.value + a.value", [measure, in_metres], 1),
        ("a.value + b.value", [measure], 1),
        ("in_metres(a) + in_metres(b)", [measure, in_metres], 1),
    ],
)
async def test_adding_results_in_different_units_gets_a_hint_to_convert(total, tools, requests):
    start = 'a = measure("a")\nb = measure("b")\nreturn '
    model = ScriptedModel([start + total, start + "in_metres(a) + in_metres(b)"])
    await Agent(tools, model).plan("How long are both?")
    assert len(model.requests) == requests
    assert ("Pass each one to `in_metres`" in model.requests[-1].text) is (requests == 2)
    assert "Use one field" not in model.requests[-1].text


def cancel_order(order_id: int) -> None:
    """Cancel an order."""


def order_status(order_id: int) -> str:
    """Gives an order's status."""


def refund_policy(order_id: int) -> str: ...


async def warning_for(goal, script, tools=(cancel_order, order_status, refund_policy, list_pets)):
    model = ScriptedModel([script] * 2)
    await Agent(tools, model).plan(goal)
    return model.requests[1].messages[-1].content if model.requests[1:] else ""


@pytest.mark.parametrize(
    ("goal", "is_question"),
    [
        ("What is the status of order 5?", True),
        ("Was order 5 cancelled? Answer yes or no.", True),
        ("Today is Monday. How much do I get back if I cancel order 5?", True),
        ("Can you tell me where order 5 is?", True),
        ("Can you cancel order 5?", False),
        ("Would you mind dropping order 5?", False),
        ("Is it possible to cancel order 5?", False),
        ("How about cancelling order 5?", False),
        ("Is order 5 late? If it is, get rid of it.", False),
        ("Scrap order 5. What is left?", False),
        ("Tell me the status of order 5, and cancel it.", False),
        ("Kannst du Bestellung 5 stornieren?", False),
    ],
)
async def test_a_write_for_a_question_gets_a_warning(goal, is_question):
    warning = await warning_for(goal, "return cancel_order(5)")
    assert ("only asks a question, but `cancel_order`" in warning) is is_question


async def test_an_unmarked_look_up_for_a_question_gets_no_warning():
    assert not await warning_for("Where is order 5?", "return order_status(5), refund_policy(5)")


@pytest.mark.parametrize(
    ("goal", "condition", "warning"),
    [
        ("Who is old?", 'p.get("years", 0) > 9', "there is no field `years`"),
        ("Who is old?", 'p.get("age", 0) > 9', ""),
        ("Who is it?", 'p.name == "Frostbite"', '"Frostbite" is from an earlier goal'),
        ("Who is frostbite?", 'p.name == "Frostbite"', ""),
        ("Who is it?", 'date.today() == "2030-01-01"', "never equal"),
        ("Who came in May 2030?", 'p.name >= "2030-05-01"', "the days in May 2030"),
        ("Who came in May?", "date.fromisoformat(p.name) <= date(2030, 5, 31)", "the days in May"),
        ("Who came in May?", '"2030-05-01" <= p.name < "2030-06-01"', ""),
        ("Who came in May or later?", 'p.name >= "2030-05-01"', ""),
        ("Who is it?", "p in list_spells()", "`list_spells` belongs to an earlier goal"),
    ],
)
async def test_a_missing_key_or_a_part_of_an_example_is_sent_back(goal, condition, warning):
    model = ScriptedModel([f"return [p for p in list_pets() if {condition}]", "return list_pets()"])
    await Agent([list_pets], model).plan(goal)
    assert len(model.requests) == 1 + bool(warning)
    assert warning in model.requests[-1].messages[-1].content


@pytest.mark.parametrize(("goal", "requests"), [("Cancel order 88.", 2), ("Cancel 71 again.", 1)])
async def test_a_value_from_the_goal_of_a_saved_plan_gets_a_warning(goal, requests):
    script = "return cancel_order(71)"
    model, examples = ScriptedModel([script] * 2), [Example("Cancel 71.", {}, Plan.parse(script))]
    checker = Checker([tool(cancel_order).spec])
    await GraphPlanner().plan(Brief(goal, {}, checker, model, examples=examples))
    assert len(model.requests) == requests


@tool(effect="read")
def cage_sizes() -> dict[str, int]: ...


@tool(effect="read")
def check_up(pet_id: str) -> dict:
    """Get a pet's weight and last_visit."""


@pytest.mark.parametrize(
    ("script", "hint"),
    [
        ("return cage_sizes('A')", "write `cage_sizes()['A']`"),
        ("return cage_sizes() > 3", "Look up one value"),
        ("return adopt(check_up('P7'))", "Look up one value"),
        ("return list_names()", """Write `{item["name"] for item in list_pets()}`"""),
        ("return get_last_visit('P7')", """Write `check_up('P7')["last_visit"]`"""),
        ("return get_colour('P7')", None),
    ],
)
async def test_a_misread_result_gets_the_expression_to_write(script, hint):
    model = ScriptedModel([script, "return list_pets()"])
    await Agent([list_pets, cage_sizes, check_up, adopt], model).plan("Look it up.")
    errors = model.requests[-1].messages[-1].content
    assert (hint or "there is no tool") in errors
    assert "str(" not in errors
    assert hint or "is a field" not in errors
