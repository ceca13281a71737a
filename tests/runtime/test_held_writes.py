"""A revision's writes wait for a person after a write that may have acted, or a rejection."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
from support.office import NO_DELAY, approve_all
from support.turns import (
    CONTINUE,
    NO_REFLECTION,
    ScriptedAgents,
    amend,
    call,
    delegate,
    final,
    lead,
    step,
    submit,
    write_agent,
)

from foreplan import Agent, Recovery, TransientError, current_step, tool
from foreplan.testing import ScriptedModel

pytestmark = pytest.mark.both_drivers

BROKEN = RuntimeError("the receipt is unreadable")
IN_A_BLOCK = "done = []\nfor n in [1, 2]:\n    done.append(charge(n + len(done)))\nreturn done"


def asked(run):
    return [(question.kind, question.tool) for question in run.questions]


@pytest.mark.parametrize(
    ("plan", "revision"),
    [
        ("paid = charge(5)", "paid = charge(5)"),
        ("paid = charge(5)", "paid = charge(5.01)"),
        ("paid = charge(5)", "again = note('pay 5')\nreturn again"),
        ("paid = [charge(n) for n in [5, 6]]", "paid = [charge(n) for n in [5, 6]]"),
        ("paid = [charge(n) for n in [5, 6]]", "paid = [note(str(n)) for n in [5, 6]]"),
        ("n = price(1)\npaid = charge(n)", "n = list_price(1)\npaid = charge(n)\nreturn paid"),
        (IN_A_BLOCK, IN_A_BLOCK),
        (IN_A_BLOCK, IN_A_BLOCK.replace("charge(n + len(done))", "note(str(len(done)))")),
        ("paid = charge(5)", IN_A_BLOCK),
        # Neither revision changes the step that then writes.
        (
            "by_card = price(1) > 0\nif by_card:\n    charge(5)\nif not by_card:\n    note('pay')",
            "by_card = price(1) < 0\nif by_card:\n    charge(5)\nif not by_card:\n    note('pay')",
        ),
        ("if charge(5):\n    return 1\nsaid = note('pay')", "said = note('pay')\nreturn said"),
    ],
)
@pytest.mark.sampled_on_temporal
async def test_a_revision_waits_after_a_write_that_may_have_acted(office, plan, revision):
    office.errors["charge"] = [BROKEN]
    agent = office.agent(revision)
    run = await agent.execute(plan, repair=True)
    assert len(office.made("charge") + office.made("note")) == 1
    assert run.questions[0].kind == "approval"
    assert f"may have acted: RuntimeError: {BROKEN}" in run.questions[0].text
    assert (await office.agent().resume(run.id)).questions == run.questions
    assert (await approve_all(agent, run)).status == "completed"


async def test_the_plans_own_writes_are_not_held(office):
    office.errors["charge"] = [BROKEN, None, BROKEN]
    plan = "paid = charge(5)\nnote(paid)\nrest = [charge(n) for n in [1, 2]]"
    agent = office.agent("paid = charge(6)", "rest = [charge(n) for n in [1, 2]]")
    run = await agent.approve((await agent.execute(plan, repair=True)).id, "paid")
    run = await agent.approve(run.id, "rest[0]")
    assert (run.status, office.made("charge")) == ("completed", [5, 6, 1, 1, 2])


async def test_an_except_handler_needs_no_approval_but_a_later_revision_does(office):
    office.errors = {"charge": [BROKEN], "price": BROKEN}
    plan = "try:\n    charge(5)\nexcept Exception:\n    note('invoice')\nreturn price(1)"
    run = await office.agent("return charge(6)").execute(plan, repair=True)
    assert (asked(run), office.made("note")) == ([("approval", "charge")], ["invoice"])


@pytest.mark.parametrize("plan", ["paid = charge(quote(1))", "paid = charge(5)"])
async def test_nothing_waits_if_the_write_cannot_have_acted(office, plan):
    office.errors["charge"] = TransientError("busy")
    run = await office.agent("paid = note('invoice')").execute(plan, repair=True)
    assert (run.status, office.made("note")) == ("completed", ["invoice"])


async def test_a_transient_error_does_not_undo_an_attempt_that_may_have_acted(office):
    errors = [BROKEN, TransientError("busy")]

    @tool(retries=1)
    def pay():
        raise errors.pop(0)

    agent = Agent([pay, office.note], ScriptedModel(["paid = note('pay')"]), recovery=NO_DELAY)
    assert asked(await agent.execute("paid = pay()", repair=True)) == [("approval", "note")]


@pytest.mark.parametrize("revision", ["sent = charge(5)", IN_A_BLOCK])
async def test_a_revision_waits_after_a_rejection(office, revision):
    agent = office.agent(revision)
    run = await agent.execute("sent = mail('a')", repair=True)
    run = await agent.reject(run.id, "sent", "no money")
    assert (set(asked(run)), office.calls) == ({("approval", "charge")}, [])
    assert "was rejected: no money" in run.questions[0].reasons[0]


async def test_a_revision_does_not_route_around_an_unknown_write(office):
    office.errors, is_unknown = {"note": TimeoutError(), "price": BROKEN}, asyncio.Event()

    async def revision():
        await is_unknown.wait()
        yield "cost = list_price(1)\npaid = charge(cost)"

    agent = office.agent(
        revision(), watch=lambda now: now.snapshot().questions and is_unknown.set()
    )
    run = await agent.execute("note('pay')\ncost = price(1)", repair=True)
    assert asked(run) == [("unknown", "note"), ("approval", "charge")]
    assert office.made("charge") == []


@pytest.mark.parametrize(
    "plan",
    [
        "try:\n    charge(5)\nexcept Exception:\n    note('x')\n    price(1)",
        "try:\n    charge(5)\nfinally:\n    note('x')\n    price(1)",
        "try:\n    [charge(n) for n in [5, 6]]\nexcept TimeoutError:\n    note('x')",
        "for n in [5, 6]:\n    try:\n        charge(n)\n    except Exception:\n        note('x')",
        "while 1:\n  try:\n    charge(5)\n    break\n  except Exception:\n    pass",
    ],
)
async def test_no_handler_runs_until_an_unknown_write_is_settled(office, plan):
    office.errors["charge"] = [TimeoutError()]
    run = await office.agent().execute(plan, repair=True)
    run = await office.agent().resume(run.id, retry=True)
    assert (asked(run), office.calls) == ([("unknown", "charge")], [("charge", 5)])


@pytest.mark.parametrize(
    "revision",
    [
        "paid = [charge(list_price(n)) for n in [1, 2]]\nreturn paid",
        "for n in [1, 2]:\n    note(f'pay {n}')\nreturn 1",
    ],
)
async def test_a_loop_that_reaches_a_finished_item_again_waits(office, revision):
    office.errors["price"] = [None, BROKEN]
    plan = "for n in [1, 2]:\n    charge(price(n))"
    agent = office.agent(revision)
    run = await agent.execute(plan, repair=True)
    assert "has already been made for this item" in run.questions[0].text
    assert office.made("charge") == [1.5]


async def test_a_reviewer_is_told_and_is_asked_only_once(office):
    office.errors["charge"] = [BROKEN]
    agent = office.agent("paid = charge(6)", review=True)
    run = await agent.approve((await agent.execute("paid = charge(5)", repair=True)).id, "plan")
    assert "may have acted" in run.questions[0].text
    assert (await agent.approve(run.id, "plan")).status == "completed"


async def test_a_retry_is_a_persons_decision_after_a_warning(office):
    office.errors["charge"] = [BROKEN]
    agent = office.agent("?", "?", "?", "?", "?")
    run = await agent.execute("paid = charge(5)", repair=True)
    assert "Check that before you retry" in run.questions[0].text
    assert (await agent.resume(run.id, retry=True)).status == "completed"


async def test_a_retry_does_not_release_a_held_write(office):
    office.errors["charge"] = [BROKEN]
    agent = office.agent("paid = note('pay')", recovery=Recovery(escalate=False))
    run = await agent.execute("paid = charge(5)", repair=True)
    run = await agent.resume((await agent.reject(run.id, "paid")).id, retry=True)
    assert (asked(run), office.made("note")) == ([("approval", "note")], [])


@pytest.mark.parametrize(
    ("planning", "lines"),
    [
        (False, [call("charge", amount=5), call("charge", amount=5)]),
        (
            NO_REFLECTION,
            [submit(step("a", "charge", amount=5)), amend(step("b", "charge", amount=5))],
        ),
        (False, [call("charge", amount=5), delegate("clerk", task="Pay")]),
        (False, [delegate("clerk", task="Pay"), call("charge", amount=5)]),
        (False, [delegate("clerk", task="Pay"), delegate("clerk", task="Pay")]),
    ],
)
async def test_turns_and_sub_agents_wait_too(office, planning, lines):
    write_agent("lead", tools=["charge"], subagents=["clerk"], planning=planning)
    write_agent("clerk", tools=["charge"], parameters={"task": "What to do"})
    office.errors["charge"] = [BROKEN]
    model = ScriptedAgents(lead=[*lines, final()], clerk=[call("charge", amount=5), final("Tried")])
    run = await lead(office, model).run()
    assert (asked(run), office.made("charge")) == ([("approval", "charge")], [5])
    assert "may have acted" in run.questions[0].text
    assert (await approve_all(lead(office, model), run)).status == "completed"


@pytest.mark.parametrize("revision", ["done = subgoal('Pay now')", "done = charge(5)"])
async def test_a_failed_subgoal_is_not_repeated_by_its_parents_revision(office, revision):
    class Model(ScriptedModel):
        async def complete(self, request, on_text=None):
            reply = "paid = charge(5)\nreturn paid"
            if request.messages[-1].content.count(str(BROKEN)):
                reply = revision if "done = subgoal" in request.text else "No idea."
            return await ScriptedModel([reply]).complete(request)

    office.errors["charge"] = [BROKEN]
    run = await Agent([office.charge], Model([])).execute("done = subgoal('Pay')", repair=True)
    assert (asked(run), office.made("charge")) == ([("approval", "charge")], [5])


@pytest.mark.local("it takes the end off a SQLite journal")
async def test_a_crash_just_after_a_subgoal_has_failed_does_not_retry_it(office):
    office.errors["charge"] = [BROKEN]
    agent = office.agent("paid = charge(5)\nreturn paid", store="runs.db")
    run = await agent.execute("done = subgoal('Pay')")
    with closing(sqlite3.connect("runs.db")) as database, database:
        lost = "'RisksReported', 'StepFailed', 'RunEnded'"
        database.execute(f"DELETE FROM events WHERE run = 1 AND kind IN ({lost})")
        database.execute("UPDATE runs SET status = 'running' WHERE number = 1")
    assert not agent.load(run.id).is_over
    assert ((await agent.resume(run.id)).status, office.made("charge")) == ("failed", [5])


@pytest.mark.parametrize("text", ["customers/{{found.0.folder}}", "{{nobody}}"])
async def test_a_write_with_an_unresolved_reference_waits_and_names_it(office, text):
    write_agent("lead", tools=["search", "note"], planning=True)
    steps = step("found", "search", query="{{typo}}"), step("told", "note", "found", text=text)
    model = ScriptedAgents(lead=[submit(*steps), CONTINUE, final()])
    run = await lead(office, model).run()
    assert (office.calls, asked(run)) == ([("search", "")], [("approval", "note")])
    assert text.removeprefix("customers/") in run.questions[0].text
    await lead(office, model).approve(run.id, "told", args={"text": "customers/anna"})
    assert office.made("note") == ["customers/anna"]


class Service:
    """Charges once for each key, and then fails as often as it is told to."""

    def __init__(self, failures):
        self.failures, self.keys = list(failures), []

    @tool(effect="idempotent")
    async def pay(self, n: int, currency: str = "EUR") -> int:
        self.keys.append(current_step().idempotency_key)
        await asyncio.sleep(0)
        if self.failures and self.failures.pop(0):
            raise BROKEN
        return n

    def order_of_keys(self):
        return [list(dict.fromkeys(self.keys)).index(key) for key in self.keys]


@pytest.mark.parametrize(
    ("plan", "revision", "failures", "keys"),
    [
        ("a = pay(5)", "again = pay(currency='EUR', n=5)\nreturn again", [1], [0, 0]),
        ("a = pay(5)", "xs = []\nwhile not xs:\n    xs.append(pay(5))\nreturn xs", [1], [0, 0]),
        ("a = [pay(n) for n in [4, 5]]", "b = [pay(n) for n in [5]]\nreturn b", [0, 1], [0, 1, 1]),
        ("a = pay(5)\nb = pay(5)", "x = pay(5)\ny = pay(5)\nreturn y", [1], [0, 0, 1]),
        ("a = pay(5)\nb = pay(5)", "b = pay(5)\nreturn b", [1], [0, 1]),
        ("a = pay(5)\nb = pay(5)", "z = pay(5)\na = pay(5)\nreturn [z, a]", [1], [0, 0, 1]),
        ("a = [pay(n) for n in [5, 5]]", "a = [pay(n) for n in [5, 5]]", [0, 1], [0, 1, 1]),
        ("a = pay(5)", "a = pay(6)", [1], [0, 1]),
    ],
)
@pytest.mark.sampled_on_temporal
async def test_a_restated_idempotent_call_keeps_its_key(plan, revision, failures, keys):
    service = Service(failures)
    agent = Agent([service.pay], ScriptedModel([revision]))
    run = await agent.execute(plan, repair=True)
    assert bool(run.questions) == (keys[-1] != keys[-2])  # only a new key needs a person
    await approve_all(agent, run)
    assert service.order_of_keys() == keys
