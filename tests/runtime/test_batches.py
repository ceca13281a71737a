"""Every call whose arguments are known is offered at once, and each decision covers just one."""

import getpass
import time
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field
from support.turns import NO_REFLECTION, ScriptedAgents, delegate, final, step, submit, write_agent

from foreplan import Agent, AlreadyDecidedError, InputError, Limits, tool
from foreplan.errors import ToolError
from foreplan.store import Journal
from foreplan.testing import ScriptedModel

GRAPH = "paid = [pay(n) for n in range(4)]\nreturn paid"
BLOCK = """\
paid, total = [], 0
for n in range(9):
    total += n
    if total > 6:
        break
    paid.append(pay(n))
return paid
"""
both_tiers = pytest.mark.parametrize("script", [GRAPH, BLOCK], ids=["graph", "block"])


class Bank:
    """Tools that record their calls. `pay` fails once for each number in `failing`."""

    def __init__(self, *failing):
        self.paid, self.mailed, self.failing = [], [], set(failing)

    def agent(self, *replies, **options):
        return Agent([self.pay, self.mail, self.rate], ScriptedModel(list(replies)), **options)

    @tool(approve=True)
    def pay(self, n: int, currency: str = "EUR") -> dict:
        if n in self.failing:
            self.failing.remove(n)
            raise RuntimeError("declined")
        self.paid.append(n)
        return {"id": n * 10}

    @tool(approve=True)
    def mail(self, text: str) -> None:
        self.mailed.append(text)

    @tool(effect="read", resource="rates")
    def rate(self, n: int) -> int:
        return n + 100


def shown(run):
    return [next(iter(row.args.values())) for row in run.batch.rows] if run.batch else []


def steps(run, *values):
    """Return the steps of the rows whose first argument is one of the values, or of all rows."""
    rows = zip(run.batch.rows, shown(run), strict=True)
    return [row.step for row, value in rows if not values or value in values]


@pytest.mark.both_drivers
@both_tiers
async def test_decisions_come_in_any_order_and_the_writes_keep_theirs(script):
    agent = (bank := Bank()).agent()
    run = await agent.execute(script)
    (table,) = run.batch.tables
    assert (shown(run), table.columns, table.shared) == ([0, 1, 2, 3], ["n"], {"currency": "EUR"})
    run = await agent.approve(run.id, steps(run, 3)[0], args={"n": 30})
    run = await agent.skip(run.id, steps(run, 1), "a duplicate")
    assert (shown(run), bank.paid) == ([0, 2], [])
    run = await agent.approve(run.id, steps(run))
    assert (bank.paid, run.output) == ([0, 2, 30], [{"id": 0}, None, {"id": 20}, {"id": 300}])
    assert not run.revisions


@pytest.mark.parametrize(
    ("script", "first", "then"),
    [
        ("pay(1)\nfor n in [2, 3]:\n    pay(rate(n))\nmail('a')", [1, "a"], [102, 103]),
        ("for n in [2, 3]:\n    pay(rate(n))\nmail('a')", [102, 103, "a"], []),
        (
            "pay(0)\nfor a in [1, 2]:\n    for b in [0, 1]:\n        if b:\n            pay(a)",
            [0, 1, 2],
            [],
        ),
        ("for n in [1, 2]:\n    r = pay(n)\n    mail(str(r['id']))", [1, 2], ["10", "20"]),
        ("r = pay(1)\nif r['id']:\n    mail('a')\npay(2)", [1, 2], ["a"]),
        ("mail('a')\nn = 0\nwhile n < 2:\n    n += 1\n    pay(n)", ["a", 1, 2], []),
        ("t = 0\nfor n in [1, 2, 3]:\n    t += rate(n)\n    pay(t)", [101, 203, 306], []),
        (
            "t, k = 0, 0\nwhile k < 2:\n    k += 1\n    t += pay(k)['id']\n    mail(str(t))",
            [1, 2],
            ["10", "30"],
        ),
        ("for n in [1, 2, 3]:\n    if pay(n)['id'] > 10:\n        break", [1], [2]),
        ("n = 0\nwhile n < 2:\n    n += 1\n    pay(n)\n    time.sleep(0)", [1, 2], []),
    ],
)
async def test_a_call_is_offered_as_soon_as_it_is_known_without_a_write(script, first, then):
    agent = Bank().agent()
    run = await agent.execute(script)
    assert sorted(shown(run), key=str) == sorted(first, key=str)
    later = []
    while (run := await agent.approve(run.id, steps(run))).batch:
        later += shown(run)
    assert (later, run.status) == (then, "completed")


async def test_equal_values_that_look_different_get_a_column():
    @tool(approve=True)
    def charge(amount: Decimal): ...

    run = await Agent([charge], ScriptedModel([])).execute("charge('5')\ncharge('5.00')")
    assert run.batch.tables[0].columns == ["amount"]


async def test_a_call_whose_text_quotes_later_results_is_not_offered():
    script = BLOCK.replace("return paid", "mail(f'Paid: {paid}')")
    assert shown(await Bank().agent().execute(script)) == [0, 1, 2, 3]


async def test_what_needs_the_result_of_a_skipped_row_is_skipped_too():
    script = """\
ids = []
for n in [1, 2]:
    receipt = pay(n)
    mail(str(receipt["id"]))
    ids.append(receipt["id"])
return ids
"""
    agent = (bank := Bank()).agent()
    run = await agent.execute(script)
    run = await agent.skip(run.id, steps(run, 1))
    while run.batch:
        run = await agent.approve(run.id, steps(run))
    assert (run.output, bank.paid, bank.mailed) == ([None, 20], [2], ["20"])


async def test_a_loop_without_end_is_asked_about_call_by_call(monkeypatch):
    monkeypatch.setattr("foreplan.runtime.blocks.run.MAX_CALLS_WITH_WHILE", 50)
    assert shown(await Bank().agent().execute("while True:\n    pay(1)")) == [1]


@both_tiers
async def test_a_rejected_row_stops_the_plan_in_its_turn(script):
    agent = (bank := Bank()).agent()
    run = await agent.execute(script)
    run = await agent.reject(run.id, *steps(run, 2), "too much")
    assert (run.status, shown(run)) == ("waiting", [0, 1, 3])
    run = await agent.approve(run.id, steps(run))
    assert (run.status, bank.paid, run.questions) == ("failed", [0, 1], [])
    assert "too much" in run.reason


@both_tiers
async def test_a_failure_withdraws_the_later_rows_and_a_retry_keeps_their_decisions(script):
    agent = (bank := Bank(0)).agent()
    run = await agent.execute(script)
    last = run.batch.rows[-1]
    agent.desk.decide(run.id, approve=steps(run, 0, 2), skip=steps(run, 1))
    run = await agent.resume(run.id)
    assert (run.status, run.questions, bank.paid) == ("failed", [], [])
    run = await agent.resume(run.id, retry=True)
    assert (shown(run), run.batch.rows[-1]) == ([0, 3], last)
    await agent.approve(run.id, steps(run))
    assert bank.paid == [0, 2, 3]


@pytest.mark.parametrize("skipped", [0, 1, 2])
async def test_a_replayed_block_gives_a_skip_to_the_same_one_of_several_equal_calls(skipped):
    loop = "paid = []\nwhile len(paid) < 3:\n    paid.append(pay(1))\npaid.append({})\nreturn paid"
    agent = (bank := Bank()).agent(loop.format("0"))
    run = await agent.execute(loop.format("paid[9]"), repair=True)
    rows = steps(run)
    agent.desk.decide(run.id, skip=rows.pop(skipped), approve=rows)
    run = await agent.resume(run.id)
    assert (run.output.index(None), bank.paid, len(run.revisions)) == (skipped, [1, 1], 1)


async def test_the_variables_of_a_block_that_needs_a_skipped_result_are_none():
    script = "id = pay(1)['id']\nn = 0\nwhile n < id:\n    n += 3\nreturn [n, rate(1)]"
    agent = Bank().agent()
    run = await agent.execute(script)
    assert (await agent.skip(run.id, steps(run))).output == [None, 101]


@pytest.mark.parametrize("rest", ["return 0", "while paid:\n    paid = 0\nreturn 0"])
async def test_a_revision_is_told_that_a_skipped_write_was_skipped(rest):
    agent = Bank().agent(f"paid = pay(4)\n{rest}", "return 0")
    run = await agent.execute("paid = pay(1)\nreturn pay(2)", repair=True)
    await agent.skip(run.id, "paid")
    await agent.reject(run.id, "pay")
    told = str(agent.model.requests[-1])
    assert ("` was skipped by the user" in told, "in progress" in told.lower()) == (True, False)


async def test_a_revision_keeps_only_the_decisions_on_the_calls_that_it_keeps():
    revised = "paid = [pay(n) for n in [0, 2, 3, 5]]\nreturn paid"
    agent = (bank := Bank()).agent(revised)
    run = await agent.execute("paid = [pay(n) for n in range(5)]\nreturn paid", repair=True)
    agent.desk.decide(run.id, approve=steps(run, 0, 2, 4), skip=steps(run, 3))
    run = await agent.reject(run.id, *steps(run, 1))
    assert (bank.paid, shown(run)) == ([0, 2], [5])
    assert (await agent.approve(run.id, steps(run))).status == "completed"
    assert bank.paid == [0, 2, 5]


async def test_an_approved_call_in_a_branch_that_is_not_taken_is_never_made():
    script = "r = pay(1)\nif r['id'] == 10:\n    return 'early'\npay(2)\npay(3)"
    agent = (bank := Bank()).agent()
    run = await agent.execute(script)
    run = await agent.approve(run.id, steps(run, 1, 2))
    assert (run.output, run.questions, bank.paid) == ("early", [], [1])


async def test_a_block_that_takes_another_path_asks_about_its_new_calls():
    script = """\
extra = 0
for n in [1, 2, 3]:
    try:
        pay(n + extra)
    except RuntimeError:
        extra = 10
"""
    agent = (bank := Bank(1)).agent()
    run = await agent.execute(script)
    run = await agent.approve(run.id, steps(run))
    assert (bank.paid, shown(run)) == ([], [12, 13])


async def test_an_early_approval_covers_the_validated_arguments_that_were_shown():
    got = []

    @tool(approve=True)
    def post(
        cents: Annotated[int, AfterValidator(lambda n: n * 100)],
        key: Annotated[UUID, Field(default_factory=uuid4)],
    ):
        got.append({"cents": cents, "key": key})

    run = await Agent([post], ScriptedModel([])).execute("post(1)\npost(2)")
    asked = [row.args for row in run.batch.rows]
    await Agent([post], ScriptedModel([])).approve(run.id, steps(run))
    assert (got, shown(run)) == (asked, [100, 200])


async def test_a_call_that_only_an_earlier_write_makes_valid_is_asked_about_in_its_turn():
    def existing(name):
        assert Path(name).exists()
        return name

    @tool(approve=True)
    def create(name: str):
        Path(name).touch()

    @tool(approve=True)
    def remove(name: Annotated[str, AfterValidator(existing)]):
        Path(name).unlink()

    agent = Agent([create, remove], ScriptedModel([]))
    run = await agent.execute("create('a')\nremove('a')")
    assert [row.tool for row in run.batch.rows] == ["create"]
    run = await agent.approve(run.id, steps(run))
    assert [row.tool for row in run.batch.rows] == ["remove"]


async def test_a_bad_decision_is_refused_and_no_other_iteration_is_suggested():
    run = await (agent := Bank().agent()).execute(GRAPH)
    for decide in partial(agent.desk.approve, run.id), lambda step: run.batch.split([step]):
        with pytest.raises(InputError, match=r"\. These wait: paid\[0\], paid\[1\]"):
            decide("paid[7]")
    with pytest.raises(InputError, match="not a NoneType"):
        agent.desk.approve(run.id, None)
    for refuse in agent.desk.skip, agent.desk.reject:
        with pytest.raises(InputError, match="`reason` must be a string"):
            refuse(run.id, "paid[0]", 5)
    assert agent.load(run.id).decisions == []


@pytest.mark.both_drivers
async def test_a_batch_is_decided_whole_or_not_at_all_and_says_who_was_first():
    agent, before = (bank := Bank()).agent(), time.time()
    run = await agent.execute(GRAPH)
    with pytest.raises(InputError, match="`n` must be"):
        agent.desk.decide(run.id, approve=steps(run), edits={"paid[3]": {"n": "many"}})
    with pytest.raises(InputError, match="named twice"):
        agent.desk.decide(run.id, approve=steps(run), skip="paid[0]")
    agent.desk.skip(run.id, "paid[2]", "a duplicate", by="dana")
    with pytest.raises(AlreadyDecidedError, match=r"dana skipped `paid\[2\]` at 2"):
        await agent.approve(run.id, steps(run))
    left = agent.load(run.id)
    assert (shown(left), bank.paid) == ([0, 1, 3], [])
    assert left.batch.number != run.batch.number
    run = await agent.approve(run.id, [row.number for row in left.batch.rows])
    assert [(each.verdict, each.by, each.reason) for each in run.decisions[:2]] == [
        ("skipped", "dana", "a duplicate"),
        ("approved", getpass.getuser(), None),
    ]
    assert all(before <= each.at <= time.time() for each in run.decisions)
    with pytest.raises(AlreadyDecidedError, match="dana skipped"):
        await agent.approve(run.id, "paid[2]")


async def test_a_batch_that_loses_a_race_for_one_row_records_nothing():
    rivals = []

    def let_rival_decide(n):
        while rivals:
            rivals.pop()()
        return n

    @tool(approve=True)
    def pay(n: Annotated[int, AfterValidator(let_rival_decide)]): ...

    agent = Agent([pay], ScriptedModel([]))
    run = await agent.execute(GRAPH)
    rivals.append(partial(agent.desk.reject, run.id, "paid[3]", by="kim"))
    with pytest.raises(AlreadyDecidedError, match="kim rejected"):
        agent.desk.decide(run.id, approve=steps(run), edits={"paid[0]": {"n": 7}})
    assert [each.by for each in agent.load(run.id).decisions] == ["kim"]


@pytest.mark.both_drivers
async def test_a_sub_agents_batch_is_decided_in_its_parent():
    write_agent("lead", subagents=["clerk"])
    write_agent("clerk", tools=["pay"], planning=NO_REFLECTION)
    plan = submit(step("a", "pay", n=0), step("b", "pay", "a", n=1), step("c", "pay", "b", n=2))
    model = ScriptedAgents(lead=[delegate("clerk"), final()], clerk=[plan, final()])
    agent = Agent.from_file("lead.md", [(bank := Bank()).pay], model)
    run = await agent.run()
    run = await agent.approve(run.id, steps(run, 2), by="dana")
    assert (shown(run), run.decisions[0].step.endswith("/c")) == ([0, 1], True)
    agent.desk.decide(run.id, approve=steps(run, 0), skip=steps(run, 1))
    assert ((await agent.resume(run.id)).status, bank.paid) == ("completed", [0, 2])


# Row by row


@both_tiers
async def test_a_run_is_loaded_once_for_all_its_rows_unless_another_agent_has_run_it(
    script, monkeypatch
):
    loads, records = [], Journal.records
    monkeypatch.setattr(Journal, "records", lambda *given: loads.append(1) or records(*given))
    agent = (bank := Bank()).agent()
    run = await agent.execute(script)
    run = await agent.approve(run.id, run.questions[0].step)
    loads.clear()
    run = await agent.approve(run.id, run.questions[0].step)
    assert not loads
    await bank.agent().skip(run.id, run.questions[0].step)
    run = await agent.approve(run.id, run.questions[1].step)
    assert (run.status, bank.paid) == ("completed", [0, 1, 3])


async def test_a_snapshot_between_rows_neither_changes_nor_changes_the_run():
    agent = (bank := Bank()).agent()
    run = await agent.execute(GRAPH)
    first = await agent.approve(run.id, "paid[0]")
    loaded = agent.load(run.id)
    second = await agent.approve(run.id, "paid[1]")
    assert first == loaded
    second.steps["paid[0]"].result.clear()
    second.questions[0].args["n"] = 99
    assert shown(await agent.approve(run.id, "paid[3]")) == [2]
    run = await agent.approve(run.id, "paid[2]")
    assert (bank.paid, run.output[0]) == ([0, 1, 2, 3], {"id": 0})


# Predicates


class Order(BaseModel):
    total: Decimal


def refunding(predicate, refunded, **options):
    @tool(approve=predicate)
    def refund(order: Order, fee: int = 1):
        refunded.append(order.total)

    return Agent([refund], **{"model": ScriptedModel([])} | options)


REFUNDS = "done = [refund({'total': t}) for t in ['5', '500', '7', '700']]"


@pytest.mark.both_drivers
async def test_a_predicate_decides_from_the_validated_arguments():
    agent = refunding(lambda args: args["order"].total + args["fee"] > 100, refunded := [])
    run = await agent.execute(REFUNDS)
    assert (steps(run), refunded) == (["done[1]", "done[3]"], [5])
    await agent.approve(run.id, steps(run))
    assert refunded == [5, 500, 7, 700]


async def test_a_call_waits_if_its_predicate_raises_or_all_writes_do():
    run = await refunding(lambda args: args["amount"], refunded := []).execute(REFUNDS)
    assert "predicate raised KeyError" in run.questions[0].text
    run = await refunding(lambda args: False, refunded, approve="writes").execute(REFUNDS)
    assert (len(run.questions), refunded) == (4, [])


async def test_a_predicate_decides_whichever_model_planned():
    model = ScriptedModel([REFUNDS + "\nreturn done"])
    model.name = "SmolLM2-135M-Instruct"
    agent = refunding(lambda args: args["order"].total > 600, refunded := [], model=model)
    run = await agent.run("Refund 5, 500, 7 and 700.")
    assert (steps(run), refunded) == (["done[3]"], [5, 500, 7])


async def test_a_partial_keeps_its_predicate_and_an_async_one_is_refused():
    @tool(approve=lambda args: args["bank"] != "test")
    def pay(bank: str, n: int): ...

    for bank, status in ("test", "completed"), ("real", "waiting"):
        run = await Agent([partial(pay, bank=bank)], ScriptedModel([])).execute("pay(n=1)")
        assert run.status == status

    async def check(args): ...

    with pytest.raises(ToolError, match="cannot be async"):
        tool(approve=check)


# The limit on steps


@pytest.mark.parametrize(
    "script",
    [
        "for n in numbers():\n    if n % 2:\n        post(n)",
        "for n in numbers()[:2]:\n    for m in range(n + 2):\n        post(m)",
        "t = 0\nfor n in numbers():\n    if n % 2:\n        t += post(n)",
    ],
)
async def test_a_loop_that_would_pass_the_step_limit_waits_before_its_first_write(script):
    posted = []

    @tool(effect="read")
    def numbers() -> list[int]:
        return list(range(10))

    @tool
    def post(n: int) -> int:
        posted.append(n)
        return n

    agent = Agent([numbers, post], ScriptedModel([]), limits=Limits(steps=5))
    run = await agent.execute(script)
    assert (posted, [question.kind for question in run.questions]) == ([], ["limit"])
    assert run.reason.endswith("needs at least 6")
    run = await agent.resume(run.id, limits=Limits(steps=6))
    assert (run.status, len(posted)) == ("completed", 5)
