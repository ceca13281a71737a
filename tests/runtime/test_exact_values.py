"""A value reaches the next tool as it left the last, with or without a restart."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
from support.turns import NO_REFLECTION, ScriptedAgents, final, step, submit, write_agent
from support.values import EXACT, exactly

from foreplan import Agent, tool
from foreplan.agents.library import PlanLibrary
from foreplan.errors import InputError
from foreplan.plan.values.serialization import dump_value
from foreplan.store import Journal, StoredRun
from foreplan.viewer.actions import Action, record_action
from foreplan.viewer.page import to_page_json
from foreplan.viewer.run_document import RunDocument

pytestmark = pytest.mark.both_drivers


class Tools:
    """Tools that record their arguments. Each `agent()` is new, as after a restart."""

    def __init__(self):
        self.received = []

    def agent(self, **options):
        @tool(effect="read")
        def fetch():
            return EXACT

        @tool(approve=True)
        def keep(value):
            self.received.append(value)
            return value

        @tool(approve=True)
        def pay(amount: Decimal, on: date, memo) -> Decimal:
            self.received.append((amount, on, memo))
            return amount

        @tool
        def quote() -> dict[date, Decimal]:
            raise TimeoutError

        return Agent([fetch, keep, pay, quote], store="runs.db", **options)


@pytest.mark.parametrize("source", ["fetch()", "given"])
async def test_results_and_inputs_pass_an_approval_and_a_restart_unchanged(source):
    tools = Tools()
    run = await tools.agent().execute(
        f"kept = keep({source})\nreturn kept", inputs={"given": EXACT}
    )
    assert exactly(run.questions[0].args) == exactly({"value": EXACT})
    json.dumps(run.to_dict())
    run = await tools.agent().approve(run.id, "kept")
    assert exactly(tools.received) == exactly([EXACT])
    assert exactly(run.output) == exactly(tools.agent().load(run.id).output) == exactly(EXACT)
    json.dumps([event.data async for event in tools.agent().events(run.id)])


async def test_values_reach_a_sub_agent_and_its_approval_exactly():
    parameters = {"value": {"type": "object"}, "amount": {"type": "number"}}
    write_agent("keeper", tools=["keep"], parameters=parameters, planning=NO_REFLECTION)
    plan = submit(step("kept", "keep", value=["{{value}}", "{{amount}}"]))
    tools, options = (
        Tools(),
        {"model": ScriptedAgents(keeper=[plan, final()]), "subagents": ["keeper.md"]},
    )
    run = await tools.agent(**options).execute(
        "sub = keeper(value=fetch(), amount=Decimal('1.10'))"
    )
    expected = [EXACT, Decimal("1.10")]
    assert exactly(tools.agent().load(run.id).questions[0].args) == exactly({"value": expected})
    run = await tools.agent(**options).approve(run.id, "sub/kept")
    assert (run.status, exactly(tools.received)) == ("completed", exactly([expected]))


async def test_a_block_replays_with_the_exact_values():
    script = "seen = []\nwhile len(seen) < 2:\n    seen.append(keep(fetch()))\nreturn seen"
    tools = Tools()
    run = await tools.agent().execute(script)
    while run.questions:
        run = await tools.agent().approve(run.id, run.questions[0].step)
    assert exactly(run.output) == exactly(tools.received) == exactly([EXACT, EXACT])


PAYMENT = {"amount": Decimal("19.90"), "on": date(2030, 1, 2), "memo": {1: Decimal("0.10"), 2: 5}}


async def test_an_edit_is_read_by_its_type_and_leaves_the_other_values_exact():
    tools = Tools()
    run = await tools.agent().execute("paid = pay(amount, on, memo)", inputs=PAYMENT)
    assert 'pay(amount=19.90, on="2030-01-02", memo={"1": 0.10, "2": 5})' in run.questions[0].text
    edits = {"amount": "5.10", "memo": '{"1": 0.10, "2": 6}'}
    action = Action("decide", approve={run.questions[0].number: edits})
    await record_action(tools.agent(), run.id, action)
    await tools.agent().resume(run.id)
    expected = Decimal("5.10"), date(2030, 1, 2), {1: Decimal("0.10"), 2: 6}
    assert exactly(tools.received) == exactly([expected])


async def test_a_settled_result_gets_the_declared_types():
    tools = Tools()
    run = await tools.agent().execute("rates = quote()\nreturn rates")
    with pytest.raises(InputError, match="the result must be"):
        await tools.agent().settle(run.id, "rates", "happened", {"2030-01-02": "much"})
    run = await tools.agent().settle(run.id, "rates", "happened", {"2030-01-02": "1.10"})
    assert exactly(run.output) == exactly({date(2030, 1, 2): Decimal("1.10")})


async def test_an_object_with_no_value_form_never_enters_a_tool():
    entered = []

    def connect():
        return {"id": 7, "lock": object()}

    def use(thing):
        entered.append(thing)

    run = await Agent([connect, use]).execute("c = connect()\nuse(c['id'])\nuse(c)")
    assert (run.status, entered) == ("failed", [7])
    assert "an object of type object cannot be used in a plan" in run.reason


@pytest.mark.local("reads the store's file")
async def test_a_saved_plan_and_the_viewer_keep_exact_inputs():
    tools = Tools()
    run = await tools.agent().execute("paid = pay(amount, on, memo)", inputs=PAYMENT)
    run = await tools.agent().approve(run.id, "paid")
    PlanLibrary("plans").save(run, "payment")
    saved = PlanLibrary("plans").load("payment")
    assert exactly(saved.inputs) == exactly(saved.example.inputs) == exactly(PAYMENT)
    with closing(Journal("runs.db")) as journal:
        document = json.loads(
            to_page_json(RunDocument(StoredRun.load(journal, run.id), 100).to_dict())
        )
    assert [shown["text"] for shown in document["inputs"]][:2] == ["19.90", '"2030-01-02"']


@pytest.mark.local("reads the store's file")
async def test_json_that_looks_like_a_tag_keeps_its_meaning_in_a_store_of_version_2():
    lookalike = {"$python": ["Decimal", "1"]}
    tools, fixture = Tools(), Path(__file__).parents[1] / "fixtures" / "store-v2.db"
    run = await tools.agent().execute("kept = keep(x)\nreturn kept", inputs={"x": lookalike})
    with closing(sqlite3.connect("runs.db")) as database, database:
        database.execute(  # version 2 had no tags, and wrote plain JSON as it is
            "UPDATE events SET data = replace(json_remove(data, '$.tagged'), json(?), json(?))",
            [json.dumps(dump_value(lookalike)), json.dumps(lookalike)],
        )
        database.commit()
        database.execute("ATTACH ? AS old", [shutil.copy(fixture, "old.db")])
        for table in "runs", "events":
            columns = ", ".join(c[1] for c in database.execute(f"PRAGMA old.table_info({table})"))
            database.execute(f"DELETE FROM old.{table}")
            database.execute(f"INSERT INTO old.{table} SELECT {columns} FROM main.{table}")
    shutil.move("old.db", "runs.db")
    assert (await tools.agent().approve(run.id, "kept")).output == lookalike
