"""A revision that shows only some lines means what the whole script would, or is sent back."""

import pytest

pytestmark = pytest.mark.usefixtures("without_trials")

COUNTING = "n = 0\nwhile n < 2:\n    n += 1\n"
TWO_CHARGES = "p = price(2)\ncharge(p)\ncharge(p + 1)\nreturn p"
LOOP = "for id in [1, 2]:\n    cost = price(id)\n"
NEW_LOOP = LOOP.replace("price", "list_price")
PAYING_LOOP = f"{LOOP}    charge(cost)\n"


async def repair(office, plan, *revisions):
    """Return the repaired run's output and writes, and those of the plan if it had not failed."""
    whole = plan.replace("price(", "list_price(").replace("list_list_", "list_")
    whole += "" if "return" in plan else "\nreturn None"
    due = (await office.agent().execute(whole)).output, office.made("charge"), office.made("note")
    office.calls.clear()
    office.errors["price"] = [ValueError("gone")] * 3
    run = await office.agent(*revisions, whole).execute(plan, repair=True)
    assert run.status == "completed"
    return (run.output, office.made("charge"), office.made("note")), due


@pytest.mark.parametrize(
    ("plan", "revision"),
    [
        (f"{COUNTING}p = price(n)\ncharge(p)\ncharge(p + 1)", "q = list_price(2)\ncharge(q)"),
        (f"{COUNTING}p = price(n)\ncharge(p)\ncharge(p + 1)", "q = list_price(n)\ncharge(q)"),
        (f"{COUNTING}charge(n)\np = price(n)\ncharge(p)", "q = list_price(n)\nprint(q)"),
        (
            f"def pay(n):\n    charge(n)\n{COUNTING}p = price(n)\npay(p)\npay(p + 1)",
            "q = list_price(n)\npay(q)",
        ),
        (f"{PAYING_LOOP}return 0", NEW_LOOP),
        (f"{PAYING_LOOP}    note(str(cost))\nreturn 0", f"{NEW_LOOP}    charge(cost)"),
        (f"t = 0\n{PAYING_LOOP}    t += cost\nreturn t", f"{NEW_LOOP}    t += cost"),
    ],
)
async def test_no_pending_write_is_dropped(office, plan, revision):
    repaired, due = await repair(office, plan, revision)
    assert repaired == due


@pytest.mark.parametrize(
    ("plan", "revision"),
    [
        (f"total = 0\n{LOOP}    total += cost\nreturn total", NEW_LOOP),
        (f"costs = []\n{LOOP}    costs.append(cost * 2)\nreturn costs", NEW_LOOP),
        ("costs = [price(id) for id in [1, 2]]\nreturn costs", "cost = list_price(1)"),
        (f"{LOOP}    if cost > 3:\n        return id\nreturn 0", NEW_LOOP),
        (
            f"t = 0\n{COUNTING}    cost = price(n)\n    t += cost\nreturn t",
            "while n < 2:\n    n += 1\n    cost = list_price(n)",
        ),
    ],
)
async def test_a_loop_with_only_its_changed_line_does_not_replace_the_loop(office, plan, revision):
    repaired, due = await repair(office, plan, revision)
    assert repaired == due


@pytest.mark.parametrize(
    ("plan", "revision"),
    [
        (TWO_CHARGES, "p = list_price(2)\ncharge(p + 1)"),
        ("y = list_price(3) * 2\nx = price(1)\nreturn [x, y]", "x = list_price(1) * 1"),
        ("a = list_price(1)\nreturn [a, list_price(3), price(2)]", "list_price(2)"),
    ],
)
async def test_a_call_with_no_variable_does_not_replace_another_of_its_tool(office, plan, revision):
    repaired, due = await repair(office, plan, revision)
    assert repaired == due


@pytest.mark.parametrize(
    ("plan", "revision"),
    [
        ("x = int(list_price(5))\nx = x * 2\np = price(x)\nreturn p", "p = list_price(x)"),
        (
            "x = list_price(5)\nif x > 1:\n    x += 1\nreturn price(1) + x",
            "return list_price(1) + x",
        ),
        ("x = list_price(5)\ny = x + 1\nx = price(1)\nreturn [x, y]", "x = list_price(1) * 1"),
    ],
)
async def test_a_reassigned_variable_is_not_taken_for_its_first_value(office, plan, revision):
    repaired, due = await repair(office, plan, revision)
    assert repaired == due


async def test_a_person_may_delete_a_write_from_a_plan_under_review(office):
    agent = office.agent(review=True)
    run = await agent.execute(f"{COUNTING}charge(n)\ncharge(n + 1)")
    run = await agent.approve(run.id, "plan", plan=f"{COUNTING}charge(n)")
    assert (run.status, office.made("charge")) == ("completed", [2])
