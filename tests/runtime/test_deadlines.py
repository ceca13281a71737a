"""A long sleep holds no process, and an approval that nobody gives in time is rejected."""

import asyncio
from contextlib import nullcontext
from typing import Annotated

import pytest
from pydantic import AfterValidator
from support.depot import DAY
from support.turns import ScriptedAgents, call, final, write_agent

from foreplan import Agent, AlreadyDecidedError, Limits, tool
from foreplan.agents.runner import LocalRunner
from foreplan.errors import ToolError
from foreplan.testing import ScriptedModel

SLEEP = "label('a')\ntime.sleep(86400)\ntrack('a')\nreturn refund('a')"


async def test_a_long_sleep_stops_the_run_until_it_is_due(depot, clock):
    before = clock.now()
    run = await depot.agent(limits=Limits(seconds=30)).execute(SLEEP)
    [wait] = run.waits
    assert (run.status, wait.signal, depot.calls) == ("waiting", None, [("label", "a")])
    assert before + DAY <= run.due_at == wait.due_at <= clock.now() + DAY
    clock.advance(DAY / 2)
    assert (await depot.agent().resume(run.id)).waits == [wait]
    clock.advance(DAY / 2)
    assert (await depot.agent().resume(run.id)).output == "refund a"


async def test_each_sleep_of_a_loop_is_waited_for_once_even_across_a_revision(depot, clock):
    depot.broken = {"weigh"}
    plan = "for code in 'ab':\n    time.sleep(3600)\n    refund(code)\nreturn weigh(code)"
    agent = depot.agent(plan.replace("weigh", "track").replace("code", "other"))
    run = await agent.execute(plan, repair=True)
    for made in [], ["a"]:
        assert (run.status, depot.made("refund")) == ("waiting", made)
        clock.advance(3600)
        run = await agent.resume(run.id)
    assert (run.output, depot.made("refund")) == ("track b", ["a", "b"])


async def test_a_sleeping_run_can_be_cancelled(depot):
    run = await depot.agent().execute(SLEEP)
    run = await depot.agent().cancel(run.id)
    assert (run.status, run.waits, run.due_at) == ("cancelled", [], None)


@pytest.mark.parametrize("pause", ["time.sleep(59)", "time.sleep(86400)", "wait_for('x')"])
@pytest.mark.timeout(30)
async def test_a_dry_run_does_not_wait_and_lists_the_calls_beyond(depot, pause):
    report = await depot.agent().dry_run(f"track('a')\n{pause}\nrefund('a')", reads=True)
    calls = [(each.tool, each.prospect) for each in report.calls if each.tool != "wait_for"]
    assert calls == [("track", "called"), ("refund", "would call")]


async def test_an_approval_expires_although_no_process_is_running(depot, clock):
    agent = depot.agent()
    run = await agent.execute("paid = pay('a')")
    run = await agent.resume(run.id)  # the agent now keeps the run in memory
    assert run.questions[0].due_at == run.due_at == pytest.approx(clock.now() + 3600, abs=60)
    clock.advance(3600)
    [decision] = depot.agent().load(run.id).decisions
    assert (decision.verdict, decision.is_expiry, decision.at) == ("rejected", True, run.due_at)
    for late in agent, depot.agent():
        with pytest.raises(AlreadyDecidedError, match=r"expired at .* counts as rejected"):
            await late.approve(run.id, "paid")
    run = await agent.resume(run.id)
    assert run.reason == "`paid` failed: its approval expired before anyone gave it"
    assert (run.decisions, depot.calls) == ([decision], [])


async def test_an_approval_that_expires_while_its_edit_is_validated_is_refused(clock):
    def slowly(amount):
        clock.advance(100 * (amount == 2))
        return amount

    @tool(approve=True, approval_timeout=50)
    def pay(amount: Annotated[int, AfterValidator(slowly)]) -> int:
        return amount

    agent = Agent([pay], ScriptedModel([]))
    run = await agent.execute("return pay(1)")
    with pytest.raises(AlreadyDecidedError, match="counts as rejected"):
        await agent.approve(run.id, run.questions[0].step, args={"amount": 2})


async def test_one_retry_asks_again_about_a_whole_batch_that_has_expired(depot, clock):
    agent = depot.agent()
    run = await agent.execute("paid = [pay(code) for code in ['a', 'b', 'c']]")
    clock.advance(3600)
    assert (await agent.resume(run.id)).status == "failed"
    run = await agent.resume(run.id, retry=True)
    run = await agent.approve(run.id, [question.number for question in run.questions])
    assert (run.status, depot.made("pay")) == ("completed", ["a", "b", "c"])


async def test_an_expiry_that_no_date_could_show_counts_as_none(depot):
    agent = depot.agent(approve="writes", limits=Limits(approval_seconds=1e18))
    assert (await agent.execute("refund('a')")).questions[0].due_at is None


async def test_an_approval_that_was_given_in_time_stands_however_late_it_is_read(depot, clock):
    run = await depot.agent().execute("paid = [pay(code) for code in ['a', 'b']]")
    depot.agent().desk.approve(run.id, "paid[0]")
    clock.advance(DAY)
    run = await depot.agent().resume(run.id)
    assert (run.status, depot.made("pay")) == ("failed", ["a"])


async def test_the_limit_is_the_expiry_of_other_approvals_and_of_reviews(depot, clock):
    limits = Limits(approval_seconds=60)
    run = await depot.agent(approve="writes", limits=limits).execute("label('a')\npay('a')")
    seconds = {q.tool: round(q.due_at - clock.now(), -1) for q in run.questions}
    assert seconds == {"label": 60, "pay": 3600}
    run = await depot.agent(review=True, limits=limits).execute("label('a')")
    clock.advance(60)
    assert (await depot.agent().resume(run.id)).status == "cancelled"


async def test_an_approval_in_a_sub_agent_expires(depot, clock):
    write_agent("clerk", tools=["pay"])
    model = ScriptedAgents(clerk=[call("pay", code="a"), final()])
    agent = Agent(depot.tools, model, subagents=["clerk.md"])
    run = await agent.execute("clerk(goal='Pay')")
    assert run.due_at == run.questions[0].due_at > clock.now()
    clock.advance(3600)
    assert ((await agent.resume(run.id)).status, depot.calls) == ("completed", [])
    assert "expired" in model.last_message("clerk")


@pytest.mark.both_drivers
async def test_an_approval_expires_while_the_rest_of_the_run_is_busy():
    expired = asyncio.Event()

    @tool(approve=True, approval_timeout=1, resource=None)
    async def pay() -> None: ...

    @tool(effect="read", resource=None)
    async def slow() -> None:
        while not expired.is_set():  # noqa: ASYNC110  (a worker may be on another loop)
            await asyncio.sleep(0.02)

    def watch(progress):
        if progress.snapshot and progress.snapshot().decisions:
            expired.set()

    run = await Agent([pay, slow], watch=watch).execute("pay()\nslow()")
    assert (run.steps["pay"].status, run.steps["slow"].status) == ("failed", "completed")


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), "1h"])
def test_a_bad_approval_timeout_is_refused(seconds):
    with pytest.raises(ToolError, match="approval_timeout must be"):
        tool(approval_timeout=seconds)


@pytest.mark.both_drivers
async def test_a_worker_resumes_a_run_at_its_time_out_and_for_a_recorded_signal():
    agent = Agent()
    plan = "try:\n    wait_for('a', timeout=0.2)\nexcept TimeoutError:\n    return wait_for('b')"
    run = await agent.execute(plan)
    async with agent.worker() if isinstance(agent.runner, LocalRunner) else nullcontext():
        await until(agent, run.id, lambda run: [wait.signal for wait in run.waits] == ["b"])
        agent.desk.signal(run.id, "b", 7)
        assert (await until(agent, run.id, lambda run: run.is_over)).output == 7


@pytest.mark.both_drivers
async def test_a_worker_ends_a_long_sleep_and_expires_an_approval(monkeypatch):
    monkeypatch.setattr("foreplan.runtime.waits.LONG_SLEEP_SECONDS", 0.1)

    @tool(approve=True, approval_timeout=1)
    def pay() -> None: ...

    agent = Agent([pay])
    run = await agent.execute("time.sleep(0.5)\npay()")
    async with agent.worker() if isinstance(agent.runner, LocalRunner) else nullcontext():
        run = await until(agent, run.id, lambda run: run.is_over)
    assert "its approval expired" in run.reason
    assert run.decisions[0].is_expiry


async def until(agent, run_id, condition):
    """Watch a run without driving it."""
    while not condition(run := await asyncio.to_thread(agent.load, run_id)):  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    return run
