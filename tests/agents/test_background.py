"""`start`, `wait` and `runs`."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from pydantic import SecretStr
from support.gates import Till, until
from support.shop import Shop

from foreplan import Agent, InputError, MissingSecretError, PlanError, tool
from foreplan.runtime import secrets
from foreplan.testing import ScriptedModel

REFUND = "return refund('A1', 5)"


@pytest.mark.both_drivers
async def test_start_then_wait_carries_a_goal_out():
    shop = Shop()
    agent = shop.agent(REFUND)
    run_id = await agent.start("Refund A1")
    assert agent.load(run_id).goal == "Refund A1"
    run = await agent.wait(run_id)
    assert (run.id, run.output, shop.calls) == (run_id, "refunded", [("refund", "A1", 5)])
    assert ((await agent.wait(run_id)).output, len(shop.calls)) == ("refunded", 1)


async def test_a_started_run_is_stored_and_does_nothing_until_it_is_taken():
    first, second = Shop(), Shop()
    starter = first.agent()
    run_id = await starter.start("Refund A1", context={"user": "u7"})
    run = second.agent().load(run_id)
    assert (run.status, run.reason, run.is_over) == ("queued", None, False)
    assert (await second.agent(REFUND).wait(run_id)).output == "refunded"
    assert (first.calls, starter.model.requests) == ([], [])


async def test_a_started_run_gets_the_prompt_that_run_would_send():
    ran, started = (Shop().agent(REFUND) for _ in range(2))
    await ran.run("Refund A1")
    await started.wait(await started.start("Refund A1"))
    assert started.model.requests[0].messages == ran.model.requests[0].messages


@pytest.mark.both_drivers
async def test_the_same_key_gives_the_same_run_also_after_it_has_ended():
    shop = Shop()
    agent, request = shop.agent(), {"plan": "return refund(order, 5)", "key": "request-19"}
    first = await agent.start(**request, inputs={"order": "A1", "paid": Decimal("5.0")})
    await agent.wait(first)
    assert await agent.start(**request, inputs={"paid": Decimal("5.0"), "order": "A1"}) == first
    assert (await agent.wait(first)).output == "refunded"
    assert shop.calls == [("refund", "A1", 5)]
    assert await agent.start(plan=REFUND, key="request-20") != first


@pytest.mark.both_drivers
async def test_a_key_cannot_be_reused_for_another_request():
    agent = Shop().agent("return 1")
    request = {"goal": "Refund A1", "inputs": {"n": 1}, "thread": "ann", "context": {"user": "ann"}}
    await agent.wait(run_id := await agent.start(**request, key="k"))
    changes = {"goal": "Refund B2", "inputs": {"n": 2}, "thread": "bob", "context": {"user": "bob"}}
    for part, value in changes.items():
        with pytest.raises(InputError, match=f"differs in its {part}\\.") as raised:
            await agent.start(**request | {part: value}, key="k")
        assert run_id not in str(raised.value)
        assert "ann" not in str(raised.value)
    await agent.start(plan="return 1", key="other")
    with pytest.raises(InputError, match="differs in its plan"):
        await agent.start(plan="return 2", key="other")


async def test_a_key_does_not_return_another_agents_run():
    await Shop().agent().start("Go", key="k")
    with pytest.raises(InputError, match="differs in its agent"):
        await Shop().agent(name="other").start("Go", key="k")


def test_starts_that_race_with_one_key_make_one_run():
    barrier = threading.Barrier(4)

    def start_all(agent):
        barrier.wait()
        return [asyncio.run(agent.start("Go", key=f"k{n}")) for n in range(5)]

    with ThreadPoolExecutor(4) as threads:
        ids = list(threads.map(start_all, [Shop().agent() for _ in range(4)]))
    assert ids == [ids[0]] * 4
    assert sorted(run.id for run in Shop().agent().runs()) == sorted(ids[0])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"goal": " "}, InputError, "the goal is empty"),
        ({"goal": 19}, InputError, "a goal is a string"),
        ({"goal": "Go", "key": ""}, InputError, "a key must be"),
        ({"goal": "Go", "key": 19}, InputError, "a key must be"),
        ({"goal": "Go", "plan": REFUND}, InputError, "Give only one"),
        ({"plan": "return missing()"}, PlanError, "missing"),
    ],
)
async def test_a_bad_request_stores_nothing(arguments, error, message):
    agent = Shop().agent()
    with pytest.raises(error, match=message):
        await agent.start(**arguments)
    assert agent.runs() == []


@pytest.mark.both_drivers
async def test_wait_returns_at_a_question_and_acts_on_a_recorded_decision():
    shop = Shop()
    agent = shop.agent(approve="writes")
    run_id = await agent.start(plan="paid = refund('A1', 5)\nreturn paid")
    assert [question.step for question in (await agent.wait(run_id)).questions] == ["paid"]
    assert (await agent.wait(run_id)).status == "waiting"
    await asyncio.to_thread(agent.desk.approve, run_id, "paid")
    assert ((await agent.wait(run_id)).output, len(shop.calls)) == ("refunded", 1)


@pytest.fixture(params=["local", "temporal"])
def store(request):
    """A store whose worker, unlike with `both_drivers`, the test has to start."""
    return request.getfixturevalue("queue").store if request.param == "temporal" else None


async def test_a_worker_acts_on_a_recorded_decision_and_approve_still_waits(store):
    shop = Shop()
    agent = shop.agent(approve="writes", store=store)
    async with agent.worker(grace=0):
        run_id = await agent.start(plan="paid = refund('A1', 5)\nreturn refund(paid, 6)")
        first = (await agent.wait(run_id)).questions[0]
        await asyncio.to_thread(agent.desk.approve, run_id, first.step)
        kinds = [event.kind async for event in agent.events(run_id)]
        assert (kinds.count("run_ended"), len(shop.calls)) == (2, 1)
        [second] = agent.load(run_id).questions
        assert (await agent.approve(run_id, second.step)).output == "refunded"


@pytest.mark.both_drivers
async def test_giving_up_on_a_wait_leaves_the_run_going():
    till = Till()
    agent = till.agent()
    run_id = await agent.start(plan="return pay(1)")
    waiting = asyncio.create_task(agent.wait(run_id))
    await till.entered.wait()
    waiting.cancel()
    assert (await agent.wait(run_id, timeout=0.01)).status == "running"
    till.release.set()
    assert [run.output for run in await asyncio.gather(*map(agent.wait, [run_id] * 2))] == [1, 1]
    assert till.paid == [1]


async def test_wait_does_not_run_another_agents_goal(caplog, monkeypatch):
    monkeypatch.setattr("foreplan.agents.background._PATIENCE_SECONDS", -1)
    run_id, other = await Shop().agent(name="shop").start("Go"), Till().agent()
    assert (await other.wait(run_id, timeout=0.15)).status == "queued"
    [warning] = caplog.messages
    assert warning.startswith(f"Run {run_id} is due, and its agent `shop` has no worker.")


async def test_a_queued_run_can_be_cancelled():
    shop = Shop()
    agent = shop.agent()
    await agent.cancel(run_id := await agent.start(plan=REFUND))
    assert ((await agent.wait(run_id)).status, shop.calls) == ("cancelled", [])


async def test_a_repeated_start_supplies_the_secrets_that_a_restart_has_lost(monkeypatch):
    @tool
    def log_in(password: SecretStr) -> int:
        return len(password.get_secret_value())

    agent = Agent([log_in], ScriptedModel([]))
    request = {"plan": "return log_in(word)", "inputs": {"word": SecretStr("hunter2!")}, "key": "k"}
    run_id = await agent.start(**request)
    assert await agent.start(**request) == run_id
    monkeypatch.setattr(secrets, "_texts_by_run", {})
    with pytest.raises(MissingSecretError, match="word"):
        await agent.wait(run_id)
    assert (await agent.wait(await agent.start(**request))).output == 8
    assert secrets._texts_by_run == {}


@pytest.mark.both_drivers
async def test_the_events_of_a_started_run_are_followed_to_its_end():
    agent = Shop().agent()
    run_id = await agent.start(plan=REFUND)

    async def follow():
        return [(event.kind, event.data.get("status")) async for event in agent.events(run_id)]

    following = asyncio.create_task(follow())
    await asyncio.sleep(0)
    await agent.wait(run_id)
    assert [status for kind, status in await following if kind == "run_ended"] == ["completed"]


@pytest.mark.both_drivers
async def test_runs_are_listed_by_status_and_thread():
    agent = Shop().agent(approve="writes")
    done = await agent.execute("return 1", thread="ann")
    first, second = [await agent.execute(REFUND, thread=name) for name in ("ann", "bob")]

    def listed(**filters):
        return [run.id for run in agent.runs(**filters)]

    await until(lambda: listed(status="waiting") == [second.id, first.id])  # Temporal's list lags
    await until(lambda: listed(status="completed") == [done.id])
    assert listed(thread="ann") == [first.id, done.id]
    assert listed(status="waiting", thread="ann") == [first.id]
    assert listed(limit=1) == [second.id]
    with pytest.raises(InputError, match="Choose from: queued, running, waiting"):
        listed(status="paused")
    with pytest.raises(InputError, match="thread's name"):
        listed(thread="")
