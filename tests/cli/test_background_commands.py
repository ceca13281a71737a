"""`foreplan start`, `wait`, `runs --status` and `worker`, with real signals."""

import asyncio
import json
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.cli import foreplan
from support.gates import Till, until

TOOLS = """
import time
from pathlib import Path
from foreplan import tool

@tool
def pay(amount: int) -> int:
    Path(f"entered-{amount}").touch()
    while Path(f"hold-{amount}").exists():
        time.sleep(0.01)
    with open("paid", "a") as paid:
        print(amount, file=paid)
    return amount
"""


@pytest.fixture(autouse=True)
def files(isolated):
    Path("tools.py").write_text(TOOLS)
    Path("two.plan").write_text("first = pay(1)\nsecond = pay(2)\nreturn first + second")


def start(*flags):
    return foreplan("start", "--plan", "two.plan", "--tools", "tools.py", *flags)


def shown(run_id):
    return json.loads(foreplan("show", run_id, "--json").stdout)


@contextmanager
def background_job(*arguments):
    """Run a command as a script's `&` does, which has it ignore SIGINT."""
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    command = [sys.executable, "-m", "foreplan", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        signal.signal(signal.SIGINT, handler)
        try:
            yield process
        finally:
            process.kill()


def test_a_run_is_started_listed_and_waited_for():
    run_id = start("--key", "a").stdout.strip()
    assert start("--key", "a").stdout.strip() == run_id
    refused = start("--key", "a", "--input", "n=1")
    assert (refused.exit_code, "differs in its inputs" in refused.stderr) == (2, True)
    assert run_id in foreplan("runs --status queued").stdout
    assert f"foreplan wait {run_id}" in foreplan("show", run_id).stdout
    waited = foreplan("wait", run_id)
    assert (waited.exit_code, waited.stdout) == (0, "3\n")
    assert "no such runs" in foreplan("runs --status queued").stdout


def test_a_wait_that_times_out_leaves_the_run_for_the_next():
    run_id = start("--agent-name", "till").stdout.strip()
    waited = foreplan("wait", run_id, "--timeout", 0)
    assert (waited.exit_code, shown(run_id)["status"]) == (3, "queued")
    assert foreplan("wait", run_id).stdout == "3\n"
    assert Path("paid").read_text().split() == ["1", "2"]


async def test_a_decision_on_a_programs_run_is_left_to_its_worker():
    agent = Till(is_open=True).agent(approve="writes")
    run = await agent.execute("paid = pay(1)\nreturn paid")
    async with agent.worker():
        approved = foreplan("approve", run.id, "paid")
        assert (approved.exit_code, "a worker" in approved.stderr) == (0, True)
        assert (await agent.wait(run.id)).output == 1


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGTERM")
def test_one_worker_is_terminated_and_the_next_is_killed():
    run_id = start().stdout.strip()
    for amount in 1, 2:
        Path(f"hold-{amount}").touch()
    with background_job("worker", "--tools", "tools.py") as worker:
        asyncio.run(until(Path("entered-1").exists))
        worker.terminate()
        assert any(line.startswith("Stopping.") for line in worker.stderr)
        Path("hold-1").unlink()
        assert worker.wait() == 0
    assert (shown(run_id)["status"], shown(run_id)["counts"]["completed"]) == ("queued", 1)
    assert not Path("entered-2").exists()

    with background_job("worker", "--tools", "tools.py"):
        asyncio.run(until(Path("entered-2").exists))
    with background_job("worker", "--tools", "tools.py") as worker:
        assert "For Temporal, add --temporal" in worker.stderr.readline()
        assert any(line.startswith(f"Run {run_id} waiting: `second` may") for line in worker.stderr)
    assert Path("paid").read_text().split() == ["1"]
