import asyncio
from collections import Counter
from dataclasses import replace

import pytest
from support.servers import chat_stream

from foreplan import Agent, LimitError, Limits, tool
from foreplan.engine.budget import Price
from foreplan.errors import InputError
from foreplan.models import Finish, Reply, resolve_model
from foreplan.store.sqlite import Store
from foreplan.testing import ScriptedModel

pytestmark = pytest.mark.both_drivers

EIGHT_BRANCHES = "return [think(think(f'Branch {n}')) for n in range(8)]"


class VerboseModel:
    """A model that replies with 600 tokens, or with `max_tokens` if that is lower."""

    name, context_tokens = "wordy", 8192

    def __init__(self, hang_from=None):
        self.calls, self.tokens = 0, Counter()
        self.hang_from, self.hanging = hang_from, asyncio.Event()

    async def complete(self, request, on_text):
        self.calls += 1
        if self.calls == self.hang_from:
            self.hanging.set()
            await asyncio.Event().wait()
        await asyncio.sleep(0)
        written = min(request.max_tokens or 600, 600)
        self.tokens.update(read=40, written=written)
        reply = Reply("Fine.", input_tokens=40, output_tokens=written)
        return reply if written == 600 else replace(reply, finish=Finish.CUT_OFF)


@pytest.mark.local("cancelling the caller interrupts the run")
async def test_model_calls_are_bounded_across_branches_and_a_restart():
    model = VerboseModel(hang_from=5)
    agent = Agent(model=model, limits=Limits(model_calls=9, concurrency=1))
    running = asyncio.create_task(agent.execute(EIGHT_BRANCHES))
    await model.hanging.wait()
    running.cancel()
    await asyncio.wait([running])

    run = await Agent(model=model).resume("last")
    assert (model.calls, run.usage.model_calls, run.counts["completed"]) == (9, 9, 8)
    assert (run.status, run.reason) == ("waiting", "the limit of 9 model calls is reached")
    assert [question.kind for question in run.questions] == ["limit"]

    run = await agent.resume(run.id, limits=Limits(model_calls=17))
    assert (run.output, model.calls) == (["Fine."] * 8, 17)


@pytest.mark.parametrize("limit", [0, 300, 700, 2500, 9000])
async def test_tokens_are_reserved_so_that_parallel_calls_cannot_overshoot(limit):
    model = VerboseModel()
    run = await Agent(model=model, limits=Limits(tokens=limit)).execute(EIGHT_BRANCHES)
    assert limit - 700 < model.tokens.total() <= limit
    assert (run.status, run.counts.get("failed")) == ("waiting", None)
    assert f"{limit:,} tokens" in run.reason


@pytest.mark.parametrize("limit", [0, 0.005, 0.05])
async def test_dollars_are_reserved_so_that_parallel_calls_cannot_overshoot(limit):
    model = VerboseModel()
    agent = Agent(model=model, price=(3, 15), limits=Limits(dollars=limit))
    run = await agent.execute(EIGHT_BRANCHES)
    cost = Price(3, 15).of(model.tokens["read"], model.tokens["written"])
    assert (run.status, run.usage.dollars or 0) == ("waiting", pytest.approx(cost))
    assert limit - 0.01 < cost <= limit
    assert (await agent.resume(run.id, limits=Limits(dollars=1))).status == "completed"


async def test_a_model_that_reports_no_usage_is_still_limited():
    agent = Agent(model=ScriptedModel(["Fine."] * 16), limits=Limits(tokens=1000))
    assert (await agent.execute(EIGHT_BRANCHES)).status == "waiting"


@pytest.mark.local("only a worker knows the model")
async def test_a_money_limit_needs_a_price(monkeypatch, office):
    monkeypatch.setenv("OPENAI_API_KEY", "test")
    for model in ScriptedModel([]), "openai:no-such-model", "ollama:qwen3":
        with pytest.raises(InputError, match=r"needs the price of .*--price"):
            Agent(model=model, limits=Limits(dollars=1))
    run = await office.agent().execute("mail('a')")
    with pytest.raises(InputError, match="needs the price"):
        await office.agent().resume(run.id, limits=Limits(dollars=1))
    assert resolve_model("openai:gpt-4o").price[:2] == (2.5, 10)
    assert resolve_model().price == Price(0, 0)


async def test_except_does_not_catch_a_limit(office):
    script = "try:\n    think('x')\nexcept Exception:\n    charge(1)"
    run = await office.agent(limits=Limits(model_calls=0)).execute(script)
    assert (run.status, office.calls) == ("waiting", [])


async def test_planning_that_reaches_a_limit_resumes_without_paying_again(office):
    agent = office.agent("nope()", "return price(2)", limits=Limits(model_calls=1))
    run = await agent.run("Price it.")
    assert (run.status, run.plan) == ("waiting", None)
    assert (await agent.resume(run.id, limits=Limits(model_calls=2))).output == 3
    with pytest.raises(LimitError, match="1 model calls"):
        await office.agent("nope()", limits=Limits(model_calls=1)).plan("Price it.")


async def test_a_revision_that_reaches_a_limit_can_be_resumed(office):
    office.errors["price"] = RuntimeError("closed")
    agent = office.agent("return price(2)", "return list_price(2)", limits=Limits(model_calls=1))
    run = await agent.run("Price it.")
    assert run.reason == "the limit of 1 model calls is reached"
    assert (await agent.resume(run.id, limits=Limits(model_calls=2))).output == 4


async def test_a_raised_limit_comes_from_the_call_or_the_agent_and_stays(office):
    agent = office.agent(limits=Limits(steps=1))
    run = await agent.execute("return [charge(n) for n in range(5)]")
    await agent.resume(run.id, limits=Limits(steps=3))
    assert (await agent.resume(run.id)).limits.steps == 3
    assert (await office.agent(limits=Limits(steps=2)).resume(run.id)).limits.steps == 3
    assert (await office.agent(limits=Limits(steps=5)).resume(run.id)).status == "completed"
    assert office.made("charge") == [0, 1, 2, 3, 4]


async def test_the_time_limit_spans_resumes_and_a_write_in_progress_is_unknown(driver, skip_time):
    release = asyncio.Event()
    seconds = 4 if driver == "temporal" else 100  # only the local clock can be moved

    async def wait():
        if driver == "local":
            skip_time(seconds / 2)
        return await release.wait()

    tools = [tool(effect="read", name="look", resource=None)(wait), tool(name="pay")(wait)]
    agent = Agent(tools, limits=Limits(seconds=seconds))
    run = await agent.execute("a = look()\nb = pay()\nreturn a")
    assert (run.reason, run.counts) == (
        f"the limit of {seconds} seconds is reached",
        {"ready": 1, "unknown": 1},
    )
    release.set()
    assert (await agent.settle(run.id, "b", "skip")).steps["a"].status == "ready"
    assert (await agent.resume(run.id, limits=Limits(seconds=600))).output is True


@pytest.mark.local
async def test_no_call_starts_if_the_time_limit_passes_during_its_commit(monkeypatch, skip_time):
    paid, commit = [], Store.commit

    @tool(effect="read")
    async def price():
        monkeypatch.setattr(Store, "commit", slow_commit)
        return 7

    async def pay(amount: int):
        paid.append(amount)

    def slow_commit(store, write):
        monkeypatch.setattr(Store, "commit", commit)
        skip_time(100)
        return commit(store, write)

    agent = Agent([price, pay], limits=Limits(seconds=100))
    run = await agent.execute("return pay(price())")
    assert (run.counts, paid) == ({"completed": 1, "ready": 1}, [])
    run = await agent.resume(run.id, limits=Limits(seconds=600))
    assert (run.status, paid) == ("completed", [7])


@pytest.mark.local
async def test_a_time_limit_stays_reached_though_the_journal_counts_less_time(monkeypatch):
    monkeypatch.setattr("foreplan.store.Journal.now", lambda journal: 1000.0)
    release, paid = asyncio.Event(), []

    @tool(effect="read")
    async def look():
        return await release.wait()

    agent = Agent([look, tool(name="pay")(lambda ok: paid.append(ok))], limits=Limits(seconds=0.2))
    run = await agent.execute("pay(look())")
    release.set()
    run = await agent.resume(run.id)
    assert (run.reason, paid) == ("the limit of 0.2 seconds is reached", [])
    await agent.resume(run.id, limits=Limits(seconds=600))
    assert paid == [True]


async def test_a_tool_has_its_own_concurrency_and_delays_no_other():
    inside, most, is_full, other_has_run = set(), [], asyncio.Event(), asyncio.Event()

    @tool(effect="read")
    async def narrow(n: int):
        inside.add(n)
        most.append(len(inside))
        if len(inside) == 2:
            is_full.set()
        await other_has_run.wait()
        inside.remove(n)

    @tool(effect="read")
    async def other(n: int):
        await is_full.wait()
        other_has_run.set()

    agent = Agent([narrow, other], limits=Limits(concurrency=3, tool_concurrency={"narrow": 2}))
    run = await agent.execute("[narrow(n) for n in range(9)]\n[other(n) for n in [0]]")
    assert (run.status, max(most), len(most)) == ("completed", 2, 9)
    with pytest.raises(InputError, match="Did you mean `narrow`"):
        await Agent([narrow], limits=Limits(tool_concurrency={"narow": 2})).execute("return 1")


@pytest.mark.parametrize(
    "limit",
    [{"tokens": 1.5}, {"dollars": float("nan")}, {"seconds": -1}, {"tool_concurrency": {"a": 0}}],
)
def test_an_invalid_limit_is_refused(limit):
    with pytest.raises(InputError, match="must be a"):
        Limits(**limit)


@pytest.mark.parametrize(
    ("name", "field"),
    [("ollama:m", "max_tokens"), ("m", "max_tokens"), ("openai:m", "max_completion_tokens")],
)
async def test_a_server_gets_max_tokens_under_the_name_that_it_expects(serve, name, field):
    server = serve(lambda received: chat_stream("Fine."))
    await Agent(model=name, base_url=server.url, limits=Limits(tokens=1000)).execute("think('x')")
    assert 0 < server.received[0].body[field] < 1000


async def test_a_price_given_on_resume_applies_to_earlier_calls_and_persists():
    model = VerboseModel()
    run = await Agent(model=model, limits=Limits(model_calls=2)).execute(EIGHT_BRANCHES)
    higher = Limits(model_calls=99, dollars=0.03)
    await Agent(model=model, price=(3, 15)).resume(run.id, limits=higher)
    assert (await Agent(model=model).resume(run.id)).status == "waiting"
    assert Price(3, 15).of(model.tokens["read"], model.tokens["written"]) <= 0.03


async def test_planning_without_a_run_respects_the_time_limit():
    with pytest.raises(LimitError, match="seconds"):
        await Agent(model=VerboseModel(hang_from=1), limits=Limits(seconds=0.01)).plan("Think.")
