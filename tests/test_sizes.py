"""Input over a size limit is rejected clearly, and realistic input is within the limits."""

import json
import os
import subprocess
import sys

import pytest
from support.shop import Shop

from foreplan import Agent, Plan, PlanError, tool
from foreplan.testing import ScriptedModel


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux holds a process to its cap")
@pytest.mark.timeout(600)
def test_oversized_input_is_handled_within_memory_and_time_limits():
    from support import oversized

    tried = subprocess.run(
        [sys.executable, "-P", oversized.__file__],
        capture_output=True,
        text=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )
    assert tried.returncode == 0, tried.stderr[-2000:]
    errors = dict(map(json.loads, tried.stdout.splitlines()))
    for name, (_, _, expected) in oversized.INPUTS.items():
        assert expected in str(errors[name]) if expected else errors[name] is None, name
    assert len(errors["unknown names"].splitlines()) == 100


def test_steps_that_repeat_long_conditions_are_rejected(monkeypatch):
    monkeypatch.setattr("foreplan.plan.script.ssa.MAX_NODES", 10_000)
    with pytest.raises(PlanError, match="line 1: with their conditions"):
        Plan.parse("return " + " or ".join(["search('a')"] * 200))


def test_a_plan_of_ten_thousand_steps_is_read():
    script = "".join(f'step_{n + 1} = search(query=f"after {{step_{n}}}")\n' for n in range(10_000))
    assert len(Plan.parse(script).steps) == 10_000


def test_a_similar_name_is_found_among_thousands():
    inputs = {f"{word}_{n}": 1 for word in ("a", "order", "z") for n in range(2000)}
    [diagnostic] = Shop().agent().check("return order_1234x", inputs=inputs).faults
    assert "Did you mean `order_1234`" in diagnostic.message


async def test_thousands_of_records_can_be_matched_with_thousands_more():
    rows = [{"id": f"order-{n}", "total": n} for n in range(3000)]
    script = "ids = [r.id for r in rows[::2]]\nreturn sum([r.total for r in rows if r.id in ids])"
    run = await Shop().agent().execute(script, inputs={"rows": rows})
    assert run.output == sum(range(0, 3000, 2))


async def test_a_completed_write_does_not_fail_because_its_result_is_too_deep():
    @tool
    def nest():
        value = []
        for _ in range(50_000):
            value = [value]
        return value

    run = await Agent([nest], ScriptedModel([])).execute("return nest()")
    assert run.status == "completed", run.reason
