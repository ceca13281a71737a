"""Runs of one script share its parse and its check, and nothing else."""

import asyncio

import pytest

from foreplan import Agent, Limits, PlanError

SCRIPT = "found = []\nfor n in numbers:\n    found += [n * 2]\nreturn found"


async def test_each_run_of_a_script_has_its_own_inputs_and_variables():
    agent = Agent([])
    runs = await asyncio.gather(*(agent.execute(SCRIPT, inputs={"numbers": [n]}) for n in (1, 2)))
    assert [run.output for run in runs] == [[2], [4]]
    with pytest.raises(PlanError, match="numbers"):
        await agent.execute(SCRIPT)
    with pytest.raises(PlanError):
        await agent.execute(SCRIPT, inputs={"numbers": 3})


async def test_a_script_is_checked_again_under_another_limit():
    def one() -> int:
        return 1

    agent, script = Agent([one]), "return one() + one()"
    first, second = await agent.execute(script), await agent.execute(script)
    assert first.plan is second.plan
    agent.limits = Limits(steps=1)
    with pytest.raises(PlanError, match="the limit is 1"):
        await agent.execute(script)
