import asyncio
import gc
import json
import shutil
from contextlib import closing, suppress
from pathlib import Path

import pytest
from pydantic import SecretStr
from support.gates import until
from support.temporal import Queue, dev_server, free_port
from temporalio.client import Client

from foreplan import Agent, Limits, current_step, tool
from foreplan.errors import InputError, StoreError
from foreplan.models import Message, Request
from foreplan.runtime.run_builder import build_run
from foreplan.store import StoredRun
from foreplan.temporal import Temporal, worker
from foreplan.temporal.executor import Sessions
from foreplan.temporal.journal import WorkflowJournal
from foreplan.testing import ScriptedModel

FIXTURES = Path(__file__).parents[1] / "fixtures"
QUESTION = Request((Message("user", "Well?"),))
SHORT_HISTORIES = "--dynamic-config-value", "limit.historyCount.suggestContinueAsNew=30"


async def served(queue, tools, **options):
    await queue.serve(agent := Agent(tools, store=queue.store, **options))
    return agent


async def workflow_of(queue, run_id):
    return (await Client.connect(queue.address)).get_workflow_handle(f"foreplan-{run_id}")


@pytest.mark.timeout(600)
@pytest.mark.parametrize("size", [2100, pytest.param(5000, marks=pytest.mark.sweep)])
async def test_a_large_fan_out_makes_each_write_once(queue, size):
    """Both sizes exceed the 2,000 pending activities that Temporal allows a workflow."""
    made = []

    @tool(resource=None)
    async def pay(n: int) -> int:
        made.append(n)
        return n

    agent = await served(queue, [pay], limits=Limits(concurrency=size))
    run = await agent.execute(f"return sum([pay(n) for n in range({size})])")
    assert (run.output, sorted(made)) == (sum(range(size)), list(range(size)))
    assert "run_resumed" in [event.kind async for event in agent.events(run.id)]


async def test_a_result_of_5_mb_passes_by_reference(queue):
    text = "".join(f"{n:9}é" for n in range(500_000))

    @tool(effect="read")
    async def fetch() -> str:
        return text

    @tool(approve=True)
    async def keep(given: str) -> bool:
        return given == text

    agent = await served(queue, [fetch, keep])
    run = await agent.execute("got = fetch()\nkept = keep(got)\nreturn kept")
    run = await agent.approve(run.id, "kept")
    assert (run.output, run.steps["got"].result == text) == (True, True)
    history = await (await workflow_of(queue, run.id)).fetch_history()
    assert len(history.to_json()) < 100_000


async def test_a_long_run_continues_as_new_and_repeats_nothing(office):
    with dev_server(*SHORT_HISTORIES) as address:
        queue = Queue(address)
        await queue.serve(agent := office.agent("Done.", store=queue.store))
        script = "paid = [charge(n) for n in range(12)]\nreturn think('Sum up.', data=paid)"
        run = await agent.execute(script)
        kinds = [event.kind async for event in agent.events(run.id)]
        await queue.close()
    assert (run.output, office.made("charge")) == ("Done.", list(range(12)))
    assert kinds.count("run_resumed") >= 2


async def test_a_long_trial_continues_as_new_and_repeats_nothing(office):
    chain = "n = 1\nwhile n < 12:\n    n += price(n) > 0\nreturn "
    with dev_server(*SHORT_HISTORIES) as address:
        queue = Queue(address)
        replies = f"{chain}search('lamp')[n]", f"{chain}charge(n)"
        await queue.serve(agent := office.agent(*replies, store=queue.store))
        run = await agent.run("Buy.")
        kinds = [event.kind async for event in agent.events(run.id)]
        await queue.close()
    assert (run.output, office.made("price")) == ("receipt 12", list(range(1, 12)))
    assert (run.usage.model_calls, run.revisions) == (2, [])
    assert kinds.index("run_resumed") < kinds.index("trial_ended")


@pytest.mark.parametrize(("limit", "value"), [("_MAX_SIGNALS", 20), ("_MAX_BYTES", 150_000)])
async def test_a_call_that_fills_the_history_continues_in_a_new_one(monkeypatch, limit, value):
    monkeypatch.setattr(f"foreplan.temporal.workflows.{limit}", value)

    @tool(effect="read")
    async def explore() -> bool:
        notebook = current_step().notebook
        if current_step().attempt == 1:
            for number in range(300):
                notebook[str(number)] = "x" * 7000
                await asyncio.sleep(0.05)
        return current_step().attempt > 1 and "10" in notebook

    with dev_server(*SHORT_HISTORIES) as address:
        queue = Queue(address)
        run = await (await served(queue, [explore])).execute("return explore()")
        await queue.close()
    assert run.output is True


async def test_a_run_is_the_same_when_every_task_replays_its_history(queue, office, monkeypatch):
    monkeypatch.setattr("foreplan.temporal.workers._CACHED_RUNS", 0)
    office.errors = {"price": RuntimeError("closed"), "search": [TimeoutError()]}
    plan = "found = search('lamp')\nall = [quote(n) for n in range(3)]\ncost = price(found[0].id)"
    agent = office.agent(
        f"{plan}\nreturn mail(think('Say it.', data=cost))",
        "cost = list_price(found[0].id)",
        "Ann",
        store=queue.store,
    )
    await queue.serve(agent)
    run = await agent.run("Tell someone the price.")
    run = await agent.approve(run.id, run.questions[0].step)
    assert (run.output, office.made("mail"), run.usage.model_calls) == ("sent", ["Ann"], 3)
    assert sorted(office.made("quote")) == [0, 1, 2]


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
async def test_a_worker_that_stops_mid_run_unwinds_its_workflows(queue):
    calls, has_begun = [], asyncio.Event()

    @tool(effect="read")
    async def look() -> int:
        calls.append(has_begun.set())
        return len(calls) if len(calls) > 1 else await asyncio.Event().wait()

    running = asyncio.create_task((await served(queue, [look])).execute("return look()"))
    await has_begun.wait()
    await served(queue, [look])
    gc.collect()
    assert (await running).output == 2


async def test_cancelling_the_workflow_cancels_the_run(queue, office):
    await queue.serve(agent := office.agent(store=queue.store))
    run = await agent.execute("mail('Ann')")
    handle = await workflow_of(queue, run.id)
    await handle.cancel()
    await asyncio.wait([asyncio.create_task(handle.result())])
    assert (agent.load(run.id).status, office.calls) == ("cancelled", [])


async def test_a_run_is_cancelled_while_many_calls_wait_for_its_limit(queue, monkeypatch):
    asking, reserving, reserve = [], set(), Sessions.reserve

    async def note_and_reserve(sessions, update):
        reserving.add(update.session)
        return await reserve(sessions, update)

    async def endless():
        yield await asyncio.Event().wait()

    @tool(effect="read")
    async def ask(n: int) -> str:
        asking.append(current_step().run_id)
        return (await current_step().model.complete(QUESTION)).text

    monkeypatch.setattr(Sessions, "reserve", note_and_reserve)
    model = ScriptedModel([endless()])
    agent = await served(queue, [ask], model=model, limits=Limits(model_calls=1))
    running = asyncio.create_task(agent.execute("return [ask(n) for n in range(12)]"))
    # One call has the model, and Temporal lets ten updates wait.
    await until(lambda: len(asking) == 12 and model.requests and len(reserving) > 10)
    await asyncio.to_thread(asyncio.run, agent.cancel(asking[0]))
    assert ((await running).status, len(model.requests)) == ("cancelled", 1)


async def test_a_call_that_outlives_its_run_gets_no_model_and_blocks_nothing(queue):
    @tool(effect="read")
    async def linger() -> str:
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        return (await current_step().model.complete(QUESTION)).text

    agent = await served(queue, [linger], model=ScriptedModel(["Late."]))
    run = await Agent(store=queue.store, limits=Limits(seconds=2)).execute("return linger()")
    async with asyncio.timeout(20):
        await agent.cancel(run.id)
        await (await workflow_of(queue, run.id)).result()
    assert (agent.load(run.id).status, agent.model.requests) == ("cancelled", [])


async def test_a_client_is_told_that_its_workflow_was_terminated(queue):
    entered = asyncio.Queue()

    @tool
    async def pay() -> None:
        entered.put_nowait(current_step().run_id)
        await asyncio.Event().wait()

    agent = await served(queue, [pay])
    running = asyncio.create_task(agent.execute("paid = pay()"))
    await (await workflow_of(queue, run_id := await entered.get())).terminate()
    with pytest.raises(StoreError, match="was terminated"):
        await running
    assert agent.load(run_id).steps["paid"].status == "unknown"


async def test_a_finished_run_is_shown_with_no_worker(queue, office):
    await queue.serve(agent := office.agent(store=queue.store))
    run = await agent.execute("return price(2)")
    await queue.close()
    assert agent.load(run.id).output == 3


async def test_a_client_cannot_waive_the_approval_that_its_worker_asks_for(queue, office):
    await queue.serve(office.agent(store=queue.store, approve="writes", limits=Limits(steps=2)))
    run = await Agent(store=queue.store).execute("charge(5)")
    assert (run.status, run.limits.steps, office.calls) == ("waiting", 2, [])


async def test_a_missing_server_worker_or_folder_is_reported_with_a_remedy(queue, office):
    def client(address=queue.address, shared=queue.shared, patience=30):
        return Agent(store=Temporal(address, queue=queue.name, shared=shared, patience=patience))

    with pytest.raises(StoreError, match="temporal server start-dev"):
        await client(f"127.0.0.1:{free_port()}").execute("price(1)")
    with pytest.raises(StoreError, match="Start one with `foreplan worker --temporal"):
        await client(patience=2).execute("price(1)")
    with pytest.raises(InputError, match="store=Temporal"):
        await worker(office.agent()).__aenter__()
    await queue.serve(office.agent(store=queue.store))
    with pytest.raises(StoreError, match="do not share the folder"):
        await client(shared="elsewhere").execute("price(1)")
    with pytest.raises(InputError, match="no run"):
        client().load("0123456789ab")
    run = await client().execute("return note(text)", inputs={"text": "x" * 20_000})
    shutil.rmtree(queue.shared)
    with pytest.raises(StoreError, match="cannot use the shared folder"):
        client().load(run.id)


def test_a_log_of_format_1_loads_completely():
    log = json.loads((FIXTURES / "temporal-log-v1.json").read_text())
    with closing(WorkflowJournal(log)) as journal:
        run = build_run(StoredRun.load(journal, journal.find("last")))
        assert journal.log == [["format", 2], *log[1:]]
    assert (run.output, run.steps["said"].result) == ("sent", "Ann " * 1500)
    with pytest.raises(StoreError, match="newer Foreplan"):
        WorkflowJournal([["format", 3]])


async def test_no_secret_is_in_the_history(queue):
    password, key, plain = "zebra7-quartz", "sk-made-up-0a1b2c", "otter9-basalt"

    def reset(new: SecretStr, api_key: str = key) -> str:
        return f"{new.get_secret_value()} {api_key}"

    inputs = {"pw": SecretStr(password)}
    with pytest.raises(InputError, match="`pw` cannot be sent to a worker"):
        await Agent(store=queue.store).execute("return reset(pw)", inputs=inputs)
    agent = await served(queue, [reset])
    run = await agent.execute("reset(pw)\nreturn reset(plain)", inputs=inputs | {"plain": plain})
    client, stored = await Client.connect(queue.address), b""
    await until(agent.runs)  # Temporal's lists lag behind its workflows
    async for listed in client.list_workflows(f"TaskQueue = '{queue.name}'"):
        history = await client.get_workflow_handle(listed.id, run_id=listed.run_id).fetch_history()
        stored += b"".join(event.SerializeToString() for event in history.events)
    assert run.status == "completed" and b"***pw:" in stored
    assert not any(text.encode() in stored for text in (password, key, plain))
