"""A revision that shows only some lines means what the whole script would, or is sent back."""

import random
import re

import pytest
from support.office import Office

pytestmark = pytest.mark.usefixtures("without_trials")

COUNTING = "n = 0\nwhile n < 2:\n    n += 1\n"
TWO_CHARGES = "p = price(2)\ncharge(p)\ncharge(p + 1)\nreturn p"
LOOP = "for id in [1, 2]:\n    cost = price(id)\n"
NEW_LOOP = "for id in [1, 2]:\n    cost = list_price(id)\n"
PAYING_LOOP = f"{LOOP}    charge(cost)\n"


def repaired(script):
    return re.sub(r"\bprice\(", "list_price(", script)


async def repair(office, plan, revision):
    """Return the repaired run's output and writes, and those of the plan if it had not failed."""
    whole = repaired(plan) + ("" if "return" in plan else "\nreturn None")
    due = (await office.agent().execute(whole)).output, office.made("charge"), office.made("note")
    office.calls.clear()
    office.errors["price"] = ValueError("gone")
    run = await office.agent(revision, whole).execute(plan, repair=True)
    assert run.status == "completed", run.reason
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
        (
            "charge(price(1) * 2)\nfor id in [3, 4]:\n    charge(list_price(id))\nreturn 0",
            "p = list_price(1)\ncharge(p * 2)\nprint(list_price(2))",
        ),
        (f"{PAYING_LOOP}return 0", NEW_LOOP),
        (f"{PAYING_LOOP}    note(str(cost))\nreturn 0", f"{NEW_LOOP}    charge(cost)"),
        (f"t = 0\n{PAYING_LOOP}    t += cost\nreturn t", f"{NEW_LOOP}    t += cost"),
    ],
)
async def test_no_pending_write_is_dropped(office, plan, revision):
    got, due = await repair(office, plan, revision)
    assert got == due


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
    got, due = await repair(office, plan, revision)
    assert got == due


@pytest.mark.parametrize(
    ("plan", "revision"),
    [
        (TWO_CHARGES, "p = list_price(2)\ncharge(p + 1)"),
        ("y = list_price(3) * 2\nx = price(1)\nreturn [x, y]", "x = list_price(1) * 1"),
        ("a = list_price(1)\nreturn [a, list_price(3), price(2)]", "list_price(2)"),
    ],
)
async def test_a_call_with_no_variable_does_not_replace_another_of_its_tool(office, plan, revision):
    got, due = await repair(office, plan, revision)
    assert got == due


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
    got, due = await repair(office, plan, revision)
    assert got == due


BRANCH = "if a > 0:\n    charge(price(1) + a)\n    note('paid')\n    a += 1\n"


@pytest.mark.parametrize(
    ("plan", "revision"),
    [
        (f"{COUNTING}a = [n][0]\n{BRANCH}while a < 9:\n    a += n\nreturn a", repaired(BRANCH)),
        (
            "a = list_price(1)\nfor i in [3, 4]:\n    a += i\na += price(7)\nreturn a",
            "a += list_price(7)\nreturn a",
        ),
        (
            "def cost(id):\n    return price(id)\na = list_price(1)\n"
            "for i in [3, 4]:\n    a += i\na += cost(7)\nreturn a",
            "a += list_price(7)\nreturn a",
        ),
        ("a = price(1) * 2\nb = list_price(2) + a\nreturn b", "c = list_price(1) * 2"),
    ],
)
async def test_no_line_is_lost_or_run_twice(office, plan, revision):
    got, due = await repair(office, plan, revision)
    assert got == due


PRICES = "a = list_price(1)\np = price(2)\n"
INNER_IF = "p = list_price(2)\nif p > 0:\n    charge(p)"


@pytest.mark.parametrize(
    ("plan", "revision"),
    [
        (f"{PRICES}if a > 100:\n    if p > 0:\n        charge(p)\nreturn p", INNER_IF),
        (f"{PRICES}if a > 0:\n    note('x')\nelif p > 0:\n    charge(p)\nreturn p", INNER_IF),
        (f"{PRICES}if a > 100:\n    charge(p)", "q = list_price(2)\nreceipt = charge(q)"),
        (f"{PRICES}if p > 0:\n    return 0\ncharge(p)", "q = list_price(2)\ncharge(q)"),
        (f"{LOOP}    if id > 1:\n        charge(cost)\nreturn 0", f"{NEW_LOOP}    charge(cost)"),
        (f"t = 0\n{LOOP}    if id > 1:\n        t += cost\nreturn t", f"{NEW_LOOP}    t += cost"),
        (f"{COUNTING}p = price(n)\nif n > 2:\n    charge(p)", "q = list_price(n)\ncharge(q)"),
        (
            f"{COUNTING}    p = price(n)\n    if n > 1:\n        charge(p)\nreturn n",
            "while n < 2:\n    n += 1\n    p = list_price(n)\n    charge(p)",
        ),
    ],
)
async def test_no_condition_is_dropped(office, plan, revision):
    got, due = await repair(office, plan, revision)
    assert got == due


@pytest.mark.parametrize("body", ["charge(price(n))", "n = price(n)"])
@pytest.mark.parametrize("test", ["n > 0", "n % 2"])
async def test_a_branch_with_another_condition_is_not_nested_in_the_old_one(office, body, test):
    def script(test, body):
        return f"k = 0\nwhile k < 3:\n    k += 1\n    n = k\n    if {test}:\n        {body}\n"

    whole = f"{script(test, repaired(body))}    note(str(n))\nreturn n"
    due = (await office.agent().execute(whole)).output, office.made("charge"), office.made("note")
    office.calls.clear()
    office.errors["price"] = ValueError("gone")
    agent = office.agent(f"if {test}:\n    {repaired(body)}", whole)
    run = await agent.execute(f"{script('n < 2', body)}    note(str(n))\nreturn n", repair=True)
    assert (run.output, office.made("charge"), office.made("note")) == due


def random_statements(rng):
    """Return statements that reassign two variables and write. One of them calls `price`."""

    def line(call):
        value = f"{call}({rng.randint(1, 9999)}) + {rng.choice('ab')}"
        starts = ["a = (", "b = (", "a += (", "b += (", "charge(", "receipt = charge("]
        return f"{rng.choice(starts)}{value})"

    failing, statements = rng.randrange(3), ["a = list_price(1)", "b = list_price(2)"]
    for number in range(3):
        lines = [line("price" if number == failing else "list_price"), line("list_price")]
        rng.shuffle(lines)
        header = rng.choice(["", "if a > 0:", "for i in [3, 4]:"])
        statements += ["\n    ".join([header, *lines])] if header else lines
    return [*statements, "return [a, b]"]


@pytest.mark.parametrize("seed", range(12))
async def test_any_part_of_the_repaired_script_gives_its_result(seed):
    statements = random_statements(random.Random(seed))
    [at] = (n for n, statement in enumerate(statements) if repaired(statement) != statement)
    [line] = (line.strip() for line in statements[at].splitlines() if repaired(line) != line)
    parts = [line], statements[at : at + 1], statements[at - 1 : at + 1], statements[at:-1]
    for part in (*parts, statements[:-1]):
        got, due = await repair(Office(), "\n".join(statements), repaired("\n".join(part)))
        assert got == due, part


async def test_a_person_may_delete_a_write_from_a_plan_under_review(office):
    agent = office.agent(review=True)
    run = await agent.execute(f"{COUNTING}charge(n)\ncharge(n + 1)")
    run = await agent.approve(run.id, "plan", plan=f"{COUNTING}charge(n)")
    assert (run.status, office.made("charge")) == ("completed", [2])


def weak_agent(office, *replies):
    agent = office.agent(*replies, approve="marked")
    agent.model.name = "SmolLM3-3B"
    return agent


@pytest.mark.parametrize("before", ["", COUNTING, "note('start')\n"])
async def test_a_weak_model_that_forgets_a_write_does_not_complete_the_run(office, before):
    office.errors["price"] = ValueError("gone")
    forgetful = f"{before}return list_price(2)"
    agent = weak_agent(office, forgetful, "The price is gone.", forgetful)
    run = await agent.execute(before + TWO_CHARGES, repair=True)
    assert run.status == "waiting" and "left `charge` out" in run.questions[0].text
    run = await agent.resume(run.id, guidance="Charge nothing.")
    assert (run.output, office.made("charge")) == (4, [])


@pytest.mark.parametrize(
    ("plan", "revision", "notes"),
    [
        (TWO_CHARGES, "note(str(list_price(2)))\nreturn 0", ["4.0"]),
        ("expect(list_price(2) > 9)\ncharge(1)\nreturn 1", "return 0", []),
    ],
)
async def test_a_weak_model_may_replace_a_write_or_obey_an_expect(office, plan, revision, notes):
    office.errors["price"] = ValueError("gone")
    run = await weak_agent(office, revision).execute(plan, repair=True)
    assert (run.output, office.made("charge"), office.made("note")) == (0, [], notes)
