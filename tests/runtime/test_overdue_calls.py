import asyncio
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from foreplan import Agent, Limits, Recovery, tool
from foreplan.testing import ScriptedModel

pytestmark = pytest.mark.both_drivers

SCRIPT = "a = set_mode('maintenance')\nb = set_mode('live')"


class Switch:
    """A tool whose first call takes effect only once the test releases it."""

    def __init__(self):
        self.entered, self.release, self.applied = threading.Event(), threading.Event(), []

    def set_mode(self, mode: str):
        if not self.entered.is_set():
            self.entered.set()
            self.release.wait(60)
        self.applied.append(mode)

    def agent(self, *others, limits=None, store=None, **options):
        """Only the first call is meant to time out, so later ones do not wait for a thread."""
        blocking, modes = tool(self.set_mode), []

        @tool(**options)
        async def set_mode(mode: str):
            modes.append(mode)  # the first call's thread may not have begun yet
            if len(modes) > 1:
                return self.applied.append(mode)
            return await blocking.invoke({"mode": mode})

        recovery = Recovery(first_delay=0)
        return Agent([set_mode, *others], recovery=recovery, limits=limits, store=store)


@pytest.fixture
def switch(monkeypatch):
    monkeypatch.setattr("foreplan.runtime.overdue.WAIT_SECONDS", 0)
    yield (switch := Switch())
    switch.release.set()


async def finish(switch, agent, run, monkeypatch):
    assert (run.status, run.questions, switch.applied) == ("waiting", [], [])
    assert "step `a` still runs" in run.reason
    monkeypatch.setattr("foreplan.runtime.overdue.WAIT_SECONDS", 60)
    switch.release.set()
    assert (await agent.resume(run.id)).status == "completed"
    return switch.applied


@pytest.mark.parametrize("resource", ["switch", None])
async def test_a_retry_waits_for_the_attempt_that_timed_out(switch, monkeypatch, resource):
    agent = switch.agent(effect="idempotent", timeout=0.05, resource=resource)
    run = await agent.execute("a = set_mode('maintenance')\nb = set_mode('live', after=[a])")
    assert await finish(switch, agent, run, monkeypatch) == ["maintenance", "maintenance", "live"]


@pytest.mark.local("the worker of a test would start inside the stream")
async def test_the_run_continues_by_itself_if_the_thread_ends_in_time(switch, monkeypatch):
    monkeypatch.setattr("foreplan.runtime.overdue.WAIT_SECONDS", 60)
    agent = switch.agent(effect="idempotent", timeout=0.05)
    async with agent.stream(agent.execute(SCRIPT)) as events:
        async for event in events:
            if event.kind == "step_started" and event.data["attempt"] == 2:
                switch.release.set()
        assert (await events).status == "completed"
    assert switch.applied == ["maintenance", "maintenance", "live"]


@pytest.mark.parametrize(("outcome", "times"), [("happened", 1), ("skip", 1), ("again", 2)])
async def test_settling_a_write_does_not_free_its_resource(switch, monkeypatch, outcome, times):
    agent = switch.agent(timeout=0.05)
    run = await agent.settle((await agent.execute(SCRIPT)).id, "a", outcome)
    assert await finish(switch, agent, run, monkeypatch) == ["maintenance"] * times + ["live"]


async def test_only_calls_of_that_run_on_that_resource_wait(switch):
    look, mail = tool(name="look", effect="read"), tool(name="mail", resource="mail")
    agent = switch.agent(look(lambda: 1), mail(lambda: 2), timeout=0.05)
    run = await agent.execute("a = set_mode('maintenance')\nlook()\nmail(after=[a])")
    run = await agent.settle(run.id, "a", "happened")
    assert (run.steps["look"].status, run.steps["mail"].status) == ("ready", "completed")
    assert (await agent.execute("set_mode('other')")).status == "completed"


async def test_a_read_that_timed_out_holds_nothing(switch):
    run = await switch.agent(effect="read", timeout=0.05).execute(SCRIPT)
    assert (run.status, sorted(switch.applied)) == ("completed", ["live", "maintenance"])


async def test_a_sub_agent_waits_for_its_parents_thread(switch):
    timed = tool(timeout=0.05)(switch.set_mode)
    agent = Agent([timed], ScriptedModel(["return set_mode('live')"]))
    run = await agent.execute("a = set_mode('maintenance')\nsubgoal('Go live')")
    run = await agent.settle(run.id, "a", "happened")
    assert (run.status, switch.applied) == ("waiting", [])
    assert "step `a` still runs" in run.reason


async def interrupted(agent, switch):
    async with agent.stream(agent.execute(SCRIPT)) as events:
        async for event in events:
            if event.kind == "step_started":
                await asyncio.to_thread(switch.entered.wait, 60)
                break
    return event.run_id


@pytest.mark.local("cancelling the caller interrupts the run")
@pytest.mark.parametrize("store", [None, ":memory:"])
async def test_a_resume_waits_for_a_cancelled_call(switch, monkeypatch, store):
    agent = switch.agent(effect="idempotent", store=store)
    run = await agent.resume(await interrupted(agent, switch))
    assert await finish(switch, agent, run, monkeypatch) == ["maintenance", "maintenance", "live"]


@pytest.mark.local("it sets the clock of this loop ahead")
async def test_a_resume_waits_for_a_call_that_the_time_limit_interrupted(
    switch, monkeypatch, skip_time
):
    agent = switch.agent(effect="idempotent", limits=Limits(seconds=600))
    running = asyncio.create_task(agent.execute(SCRIPT))
    await asyncio.to_thread(switch.entered.wait, 60)
    skip_time(600)
    run = await running
    assert run.reason == "the limit of 600 seconds is reached"
    run = await agent.resume(run.id, limits=Limits(seconds=6000))
    assert await finish(switch, agent, run, monkeypatch) == ["maintenance", "maintenance", "live"]


@pytest.mark.local("cancelling the caller interrupts the run")
async def test_an_async_call_that_ignores_its_cancellation_keeps_its_resource(switch, monkeypatch):
    monkeypatch.setattr("foreplan.runtime.driver._GRACE_SECONDS", 0)

    @tool(effect="idempotent")
    async def set_mode(mode: str):
        writing = asyncio.create_task(asyncio.to_thread(switch.set_mode, mode))
        try:
            await asyncio.shield(writing)
        finally:
            await writing

    run = await (agent := Agent([set_mode])).resume(await interrupted(agent, switch))
    assert await finish(switch, agent, run, monkeypatch) == ["maintenance", "maintenance", "live"]


OTHER_PROCESS = f"""
import asyncio, threading
from foreplan import Agent, tool

@tool(timeout=0.05)
def set_mode(mode: str):
    threading.Event().wait()

print(asyncio.run(Agent([set_mode]).execute({SCRIPT!r})).id, flush=True)
input()
"""


@pytest.mark.local("the other process uses the store")
async def test_a_thread_of_another_process_keeps_its_resource_until_that_process_ends(switch):
    switch.entered.set()
    agent, pipes = switch.agent(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    other = await asyncio.create_subprocess_exec(sys.executable, "-c", OTHER_PROCESS, **pipes)
    try:
        run = await agent.settle((await other.stdout.readline()).decode().strip(), "a", "skip")
        assert (run.status, switch.applied) == ("waiting", [])
    finally:
        other.kill()
        await other.wait()
    assert ((await agent.resume(run.id)).status, switch.applied) == ("completed", ["live"])
    assert list(Path(".foreplan/runs.db-overdue").iterdir()) == []
