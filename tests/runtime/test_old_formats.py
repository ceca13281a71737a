"""Stores and plans of every format version keep opening."""

import shutil
from pathlib import Path

import pytest
from support.shop import Shop

from foreplan import Plan
from foreplan.runtime import Journal, Run

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize("store", sorted(FIXTURES.glob("store-*.db")), ids=lambda path: path.stem)
def test_a_store_opens_whole(store):
    journal = Journal(shutil.copy(store, "runs.db"))
    runs = [Run.of(run.id, journal.records(run.id)) for run in reversed(journal.runs())]
    assert [run.status for run in runs] == ["completed", "failed", "waiting"]
    assert (runs[0].output, runs[0].usage.model_calls) == (("Sorry. " * 400).strip(), 2)
    assert runs[0].steps["paid"].args == {"order": "A1", "amount": 96.6}


@pytest.mark.parametrize("file", sorted(FIXTURES.glob("plan-*")), ids=lambda path: path.stem)
async def test_a_saved_plan_runs(file):
    shop = Shop()
    await shop.agent("Sorry.").execute(Plan.load(file), inputs={"order_id": "A1"})
    assert shop.calls[-1] == ("refund", "A1", 96.6)
