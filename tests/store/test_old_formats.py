"""Stores and plans of every format version keep opening."""

import shutil
from pathlib import Path

import pytest
from support.shop import Shop
from support.values import EXACT, exactly

from foreplan import Limits, Plan
from foreplan.runtime.run_builder import build_run
from foreplan.store import Journal, StoredRun
from foreplan.store.sqlite import MIGRATIONS

FIXTURES = Path(__file__).parents[1] / "fixtures"
every_version = pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))


def copy_of(version):
    return shutil.copy(FIXTURES / f"store-v{version}.db", "runs.db")


@every_version
async def test_a_waiting_run_resumes_where_it_stopped(version):
    shop = Shop()
    run = await shop.agent(store=copy_of(version)).resume("last", limits=Limits(steps=3))
    assert (run.output, shop.calls) == (["sent"] * 3, [("send_mail", "c", "Hello")])


@every_version
def test_every_run_of_an_old_store_loads(version):
    journal = Journal(copy_of(version))
    assert journal.store.rows("SELECT max(version) FROM migrations") == [(len(MIGRATIONS),)]
    runs = [build_run(StoredRun.load(journal, run.id)) for run in reversed(journal.runs())]
    assert [run.status for run in runs[:2] + runs[-1:]] == ["completed", "failed", "waiting"]
    assert (runs[0].output, runs[0].usage.model_calls) == (("Sorry. " * 400).strip(), 2)
    assert runs[0].steps["paid"].args == {"order": "A1", "amount": 96.6}


@pytest.mark.parametrize("file", sorted(FIXTURES.glob("plan-*")), ids=lambda path: path.stem)
async def test_a_saved_plan_runs(file):
    shop = Shop()
    await shop.agent("Sorry.").execute(Plan.load(file), inputs={"order_id": "A1"})
    assert shop.calls[-1] == ("refund", "A1", 96.6)


def test_revisions_and_decisions_of_version_2_are_read_back():
    journal = Journal(copy_of(2))
    run = build_run(StoredRun.load(journal, journal.runs()[1].id))
    assert (run.output, len(run.revisions), run.steps["refund"].args["amount"]) == ("No.", 2, 1)


async def test_a_queued_run_of_version_4_keeps_its_key_and_is_taken_by_a_worker():
    agent = Shop().agent(store=copy_of(4), name="shop")
    [queued] = agent.runs(status="queued", thread="chat")
    assert await agent.start(plan="return refund('A1', 5)", key="k", thread="chat") == queued.id
    async with agent.worker():
        assert (await agent.wait(queued.id)).output == "refunded"


def test_tagged_values_of_version_3_are_read_back():
    journal = Journal(copy_of(3))
    run = build_run(StoredRun.load(journal, journal.runs()[1].id))
    assert exactly(run.inputs) == exactly(EXACT)
