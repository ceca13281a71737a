"""The worker of a run store."""

import asyncio
import time
from contextlib import closing

import pytest
from pydantic import SecretStr
from support.gates import Till, until
from support.shop import Shop
from support.turns import ScriptedAgents, call, final, write_agent

from foreplan import Agent, InputError, Limits, PlanError, StoreError, tool
from foreplan.agents.requests import RequestValidator
from foreplan.engine import events
from foreplan.store import Journal, schedule
from foreplan.store.codec import Record
from foreplan.testing import ScriptedModel

TWO_PAYMENTS = "first = pay(1)\nsecond = pay(2)\nreturn first + second"


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    for name in "POLL", "_SWEEP", "_HEAD_START":
        monkeypatch.setattr(f"foreplan.agents.worker.{name}_SECONDS", 0.01)
    monkeypatch.setattr("foreplan.agents.background.POLL_SECONDS", 0.01)


async def until_status(agent, run_id, status):
    """Watch a run without `wait`, which might do the worker's job."""
    await until(lambda: agent.load(run_id).status == status)
    return agent.load(run_id)


async def let_it_poll(agent):
    """Return once the worker has dealt with everything that was in the store before."""
    await until_status(agent, await agent.start(plan="return 0"), "completed")


def leave_crashed(run_id, *more):
    """Store what a process leaves that resumes a run and then dies."""
    with closing(Journal()) as journal, journal.lease(run_id) as lease:
        crashed = [events.RunResumed(Limits()), *more]
        journal.append(lease, [Record(time.time(), event) for event in crashed])


@pytest.mark.parametrize("store", [None, ":memory:"])
async def test_a_worker_takes_a_started_run_and_then_its_decision(store):
    till = Till(is_open=True)
    agent = till.agent("paid = pay(7)\nreturn paid", approve="writes", store=store)
    async with agent.worker():
        await until_status(agent, run_id := await agent.start("Pay 7"), "waiting")
        agent.desk.approve(run_id, "paid")
        assert (await until_status(agent, run_id, "completed")).output == 7
    assert till.paid == [7]


async def test_a_worker_takes_a_signal_and_a_timer():
    agent = Till(is_open=True).agent()
    timed = "try:\n    wait_for('more', timeout=0.3)\nexcept TimeoutError:\n    return 1"
    waiting = await agent.execute(f"pay(wait_for('amount'))\n{timed}")
    async with agent.worker():
        agent.desk.signal(waiting.id, "amount", 5)
        assert (await until_status(agent, waiting.id, "completed")).output == 1


async def test_workers_that_share_a_store_take_each_run_once():
    tills = [Till(is_open=True) for _ in range(3)]
    first, second, client = (till.agent() for till in tills)
    ids = [await client.start(plan=f"return pay({n})") for n in range(12)]
    async with first.worker(max_runs=2), second.worker(max_runs=2):
        assert [(await client.wait(run_id)).output for run_id in ids] == list(range(12))
    assert sorted(tills[0].paid + tills[1].paid) == list(range(12))
    assert [bool(till.paid) for till in tills] == [True, True, False]


async def test_a_full_worker_leaves_later_runs_queued_and_takes_them_in_order():
    till = Till()
    agent = till.agent()
    ids = [await agent.start(plan=f"return pay({n})") for n in range(3)]
    async with agent.worker(max_runs=1):
        await till.entered.wait()
        assert (await agent.wait(ids[1], timeout=0.05)).status == "queued"
        till.release.set()
        await agent.wait(ids[2])
    assert till.paid == [0, 1, 2]


async def test_a_worker_takes_only_the_runs_of_its_agent(caplog):
    shop = Shop()
    fewer_tools = Agent([shop.refund], ScriptedModel([]))
    others = [await agent.start("Go") for agent in (fewer_tools, shop.agent(name="other"))]
    async with (agent := shop.agent("return 1")).worker():
        await let_it_poll(agent)
    assert [agent.load(run_id).status for run_id in others] == ["queued", "queued"]
    assert caplog.text.count(f"`{fewer_tools.name}` has no worker") == 1
    async with (renamed := shop.agent("return 1", name=fewer_tools.name)).worker():
        await until_status(renamed, others[0], "completed")


async def test_a_stopping_worker_finishes_its_write_and_starts_no_other():
    till = Till()
    agent = till.agent()
    run_id = await agent.start(plan=TWO_PAYMENTS)
    async with agent.worker():
        await till.entered.wait()
        asyncio.get_running_loop().call_later(0.05, till.release.set)
    run = agent.load(run_id)
    assert (run.status, run.questions, till.paid) == ("queued", [], [1])
    async with agent.worker():
        assert (await until_status(agent, run_id, "completed")).output == 3
    assert till.paid == [1, 2]


async def test_a_stopping_worker_finishes_the_write_of_a_sub_agent():
    write_agent("clerk", description="Pays.", tools=["pay"])
    till, model = (
        Till(),
        ScriptedAgents(clerk=[call("pay", amount=1), call("pay", amount=2), final()]),
    )
    agent = Agent([till.pay], model, subagents="clerk.md")
    run_id = await agent.start(plan="return clerk('Pay').message")
    async with agent.worker():
        await till.entered.wait()
        asyncio.get_running_loop().call_later(0.05, till.release.set)
    assert (agent.load(run_id).status, till.paid) == ("queued", [1])
    assert ((await agent.wait(run_id)).output, till.paid) == ("done", [1, 2])


async def test_a_stopping_worker_also_finishes_the_write_of_a_run_that_wait_has_taken():
    till = Till()
    agent = till.agent()
    await agent.wait(run_id := await agent.start(plan=TWO_PAYMENTS), timeout=0)
    async with agent.worker():
        await till.entered.wait()
        asyncio.get_running_loop().call_later(0.05, till.release.set)
    assert (agent.load(run_id).status, till.paid) == ("queued", [1])


async def test_a_write_that_outlasts_the_grace_goes_to_a_person():
    till = Till()
    agent = till.agent()
    run_id = await agent.start(plan=TWO_PAYMENTS)
    async with agent.worker(grace=0):
        await till.entered.wait()
    till.release.set()
    run = await agent.wait(run_id)
    assert (run.status, run.steps["first"].status, till.paid) == ("waiting", "unknown", [])


async def test_a_run_that_was_interrupted_on_purpose_is_left_alone(caplog):
    till = Till()
    agent = till.agent()
    running = asyncio.create_task(agent.execute(TWO_PAYMENTS))
    await till.entered.wait()
    running.cancel()
    await asyncio.wait([running])
    till.release.set()
    run_id = agent.load("last").id
    agent.desk.settle(run_id, "first", "again")
    async with agent.worker():
        await until(lambda: f"To continue it: foreplan resume {run_id}" in caplog.text)
        await let_it_poll(agent)
        assert ((await agent.wait(run_id)).status, till.paid) == ("cancelled", [])
    assert len(caplog.messages) == 1


async def test_a_crashed_run_is_taken_even_after_a_refused_decision_has_stored_the_crash():
    agent = Till(is_open=True).agent()
    leave_crashed(run_id := await agent.start(plan=TWO_PAYMENTS))
    with pytest.raises(InputError):
        agent.desk.approve(run_id, "first")
    async with agent.worker():
        await until_status(agent, run_id, "completed")


@pytest.mark.parametrize(("crashes", "status"), [(4, "completed"), (5, "failed")])
async def test_a_run_that_keeps_killing_its_process_is_given_up(crashes, status):
    agent = Till(is_open=True).agent()
    run_id = await agent.start(plan=TWO_PAYMENTS)
    for _ in range(crashes):
        leave_crashed(run_id)
    async with agent.worker():
        assert (await agent.wait(run_id)).status == status
    assert (await agent.resume(run_id)).output == 3


async def test_a_run_that_cannot_be_resumed_is_reported_once_and_blocks_nothing(
    caplog, monkeypatch
):
    monkeypatch.setattr("foreplan.agents.background._PATIENCE_SECONDS", 0)
    monkeypatch.setattr("foreplan.agents.worker._FIRST_DELAY_SECONDS", 100)
    old, new = Till(is_open=True).agent(name="till"), Shop().agent(name="till")
    run_id, tried, validate = await old.start(plan=TWO_PAYMENTS), [], RequestValidator.resume_event
    monkeypatch.setattr(
        RequestValidator,
        "resume_event",
        lambda self, stored, request: tried.append(stored.id) or validate(self, stored, request),
    )
    async with new.worker(max_runs=1):
        for _ in range(3):
            await let_it_poll(new)
        assert tried.count(run_id) == 1
        with pytest.raises(PlanError, match="needs the tool `pay`"):
            await new.wait(run_id)
        async with old.worker():
            await until_status(old, run_id, "completed")
    [message] = caplog.messages
    assert message.startswith(f"Run {run_id} cannot continue on this worker")


async def test_wait_drives_a_run_whose_secrets_no_worker_has(monkeypatch):
    @tool
    def log_in(password: SecretStr) -> int:
        return len(password.get_secret_value())

    monkeypatch.setattr("foreplan.agents.background._PATIENCE_SECONDS", 0)
    agent = Agent([log_in], ScriptedModel([]))
    run_id = await agent.start(plan="return log_in(word)", inputs={"word": "hunter2!"})
    with closing(Journal()) as journal, schedule.worker_lease(journal.store, agent.name):
        assert (await agent.wait(run_id)).output == 8


@pytest.mark.parametrize(("own", "workers"), [(1, 10), (10, 1), (None, 1)])
async def test_a_run_starts_with_the_lower_limit_and_is_not_resumed_at_it(own, workers):
    till = Till(is_open=True)
    run_id = await till.agent(limits=Limits(steps=own)).start(plan="while pay(1):\n    pass")
    async with (agent := till.agent(limits=Limits(steps=workers))).worker():
        await until_status(agent, run_id, "waiting")
        await let_it_poll(agent)
    assert (agent.load(run_id).limits.steps, till.paid) == (1, [1])


async def test_a_worker_outlasts_an_error_of_the_store(caplog, monkeypatch):
    failures = []

    def fail(*_):
        failures.append(1)
        raise StoreError("the disk is full")

    agent = Till().agent()
    async with agent.worker():
        with monkeypatch.context() as broken:
            broken.setattr(schedule, "due_runs", fail)
            await until(lambda: len(failures) > 2)
        await let_it_poll(agent)
    assert caplog.messages == ["The worker cannot look for runs: the disk is full"]


async def test_polling_costs_the_same_however_many_runs_have_ended_or_wait():
    agent = Till().agent()
    await agent.start("Go")

    def operations_of_a_poll(store):
        counted = []
        with store.transaction() as database:
            database.set_progress_handler(lambda: counted.append(1), 1)
        store_rows, store.rows = store.rows, lambda q, *v: database.execute(q, v).fetchall()
        assert len(schedule.due_runs(store, agent.name, time.time(), 10)) == 1
        schedule.orphaned_runs(store, agent.name, time.time())
        schedule.agents_without_worker(store, time.time())
        store.rows = store_rows
        return len(counted)

    with closing(Journal()) as journal:
        before = operations_of_a_poll(journal.store)
        kinds = [("completed", None), ("waiting", None), ("waiting", 2e10)] * 1000
        with journal.store.transaction() as database:
            database.executemany(
                "INSERT INTO runs (id, status, due_at, agent, started_at) VALUES (?, ?, ?, ?, 0)",
                [(f"run{n}", *kind, agent.name) for n, kind in enumerate(kinds)],
            )
        assert operations_of_a_poll(journal.store) < before * 1.2


async def test_invalid_settings_are_refused():
    agent = Till().agent()
    for settings in {"max_runs": 0}, {"grace": -1}:
        with pytest.raises(InputError, match="number from"):
            async with agent.worker(**settings):
                pytest.fail("the worker has started")
    with pytest.raises(InputError, match="the timeout must be"):
        await agent.wait("last", timeout=-1)
    with pytest.raises(InputError, match="an agent's name must be"):
        Till().agent(name="")


@pytest.mark.parametrize("is_taken_over", [False, True])
async def test_a_run_that_was_started_without_instructions_or_a_type_gets_the_workers(
    is_taken_over,
):
    bare, own = Shop().agent(), Shop().agent(instructions="Be terse.")
    run_id = await bare.start("Count", thread="t")
    agent = Shop().agent(
        "return 1", "return '1'", "return '2'", instructions="Be kind.", output_type=str
    )
    later = await own.start("Count on", thread="t")
    await agent.wait(later if is_taken_over else run_id)
    assert [(await agent.wait(one)).output for one in (run_id, later)] == ["1", "2"]
    assert ["Be kind." in request.text for request in agent.model.requests] == [True, True, False]
