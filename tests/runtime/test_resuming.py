import asyncio
import datetime
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.gates import until

from foreplan import Agent, LeaseError, PlanError, current_step, tool
from foreplan.errors import InputError, ToolError
from foreplan.plan import Effect, ToolSpec
from foreplan.runtime.run import internals
from foreplan.store import Journal

OWNER = """
import asyncio, os, sys, time
from foreplan import Agent, LeaseError
from foreplan.store import lease

lease.LEASE_SECONDS = float(sys.argv[1])

async def pay() -> str:
    print("paying", file=open("paid", "a"), flush=True)
    print("entered", flush=True)
    sys.stdin.readline()  # it blocks the event loop too
    return "first"

def after(receipt: str) -> str:
    print("after", file=open("paid", "a"), flush=True)
    return receipt

try:
    print(asyncio.run(Agent([pay, after]).execute("paid = pay()\\nreturn after(paid)")).output)
except LeaseError as error:
    print(error)
"""

posix_only = pytest.mark.skipif(os.name == "nt", reason="it sends signals")


@pytest.fixture
def owner():
    """Return a function that starts a process whose run is in the middle of a write."""
    started = []

    def start(lease_seconds=30):
        command = [sys.executable, "-c", OWNER, str(lease_seconds)]
        started.append(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )
        assert started[-1].stdout.readline() == "entered\n"
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def successor():
    def pay() -> str:
        return "second"

    def after(receipt: str) -> str:
        return receipt

    return Agent([pay, after])


def lease_expiry():
    return Journal().store.rows("SELECT expires_at FROM leases")[0][0]


@pytest.mark.parametrize(
    ("settlement", "output"),
    [(["happened", "found"], "found"), (["again"], "second"), (["skip"], None)],
)
async def test_a_write_that_was_killed_is_unknown_until_a_person_settles_it(
    owner, settlement, output
):
    process = owner()
    process.kill()
    process.wait()
    run = await successor().resume("last")
    assert (run.status, run.counts) == ("waiting", {"unknown": 1, "pending": 1})
    assert Path("paid").read_text() == "paying\n"
    run = await successor().settle(run.id, "paid", *settlement)
    assert (run.status, run.output) == ("completed", output)


async def test_a_settlement_is_checked_and_needs_no_resume_first(owner):
    owner().kill()
    while Journal().owner(Journal().find("last")):  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    for settlement, message in [
        (["happened"], "later steps use the result"),
        (["happened", 5], "the result must be str"),
        (["maybe"], "Choose from: happened, again, skip"),
    ]:
        with pytest.raises(InputError, match=message):
            await successor().settle("last", "paid", *settlement)
    with pytest.raises(InputError, match="Use `settle`"):
        await successor().approve("last", "paid")
    assert (await successor().settle("last", "paid", "happened", "ok")).output == "ok"


async def test_a_step_that_outlasts_the_lease_keeps_a_second_process_out(owner, monkeypatch):
    process, expiries = owner(lease_seconds=1), [lease_expiry()]

    def is_renewed_in_time():
        expiries.append(lease_expiry())
        return 0 < expiries[-1] - expiries[-2] < 1

    await until(is_renewed_in_time)
    # The clock stands at the earlier expiry, as a busy machine may delay the next renewal.
    monkeypatch.setattr("foreplan.store.lease.time", SimpleNamespace(time=lambda: expiries[-2]))
    with pytest.raises(LeaseError, match=f"being run by process {process.pid}"):
        await successor().resume("last")
    assert process.communicate("\n")[0] == "first\n"
    assert Path("paid").read_text() == "paying\nafter\n"


@posix_only
async def test_an_owner_that_was_presumed_dead_cannot_write_again(owner):
    process = owner()
    process.send_signal(signal.SIGSTOP)
    Journal().store.rows("UPDATE leases SET expires_at = 0")
    run = await successor().resume("last")
    process.send_signal(signal.SIGCONT)
    assert "another process has taken over" in process.communicate("\n")[0]
    assert Path("paid").read_text() == "paying\n"
    assert internals(successor().load("last")).records == internals(run).records


async def test_after_an_interruption_reads_run_again_and_an_idempotent_step_keeps_its_key():
    keys, entered, release = [], asyncio.Barrier(3), asyncio.Event()

    async def call(n: int):
        keys.append((current_step().step, current_step().idempotency_key))
        if not release.is_set():
            await entered.wait()
            await release.wait()
        return n

    tools = [
        tool(effect=effect, name=effect, resource=None)(call) for effect in ("read", "idempotent")
    ]
    script = "a = read(1)\nb = idempotent(2)\nc = idempotent(b)\nreturn a + c"
    running = asyncio.create_task(Agent(tools).execute(script))
    await entered.wait()
    running.cancel()
    await asyncio.wait([running])
    assert Journal().prune(before=time.time() + 1) == []
    release.set()
    assert (await Agent(tools).resume("last")).output == 3
    assert (len(keys), len(set(keys)), len({key for _, key in keys})) == (5, 3, 3)
    await Agent(tools).execute(script)
    assert len({key for _, key in keys}) == 6


async def test_a_sync_tool_can_read_its_step_and_other_code_cannot():
    def which():
        return current_step().step

    assert (await Agent([which]).execute("mine = which()\nreturn mine")).output == "mine"
    with pytest.raises(ToolError, match="only in a tool"):
        current_step()


def renamed(recipient: str): ...
def retyped(to: int): ...
def widened(to: str, copy: bool = False):
    return "widened"


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (
            tool(name="mail", resource="mail")(renamed),
            r"(?s)is now mail\(recipient: str\).*no argument `to`",
        ),
        (tool(name="mail", resource="mail")(retyped), "`to` of mail must be int"),
        (tool(name="mail", resource="mail", effect="read")(widened), "was write, and is now read"),
        (tool(name="email")(widened), "needs the tool `mail`"),
    ],
)
async def test_a_tool_that_changed_during_a_pause_is_reported_before_anything_runs(
    office, changed, message
):
    run = await office.agent().execute(
        "search('a')\nn = ask_user('?', returns=int)\nprice(n)\nreturn mail(str(n))"
    )
    with pytest.raises(PlanError, match=message):
        await Agent([office.price, changed]).answer(run.id, "n", 1)
    assert office.made("price") == []
    harmless = tool(name="mail", resource="mail")(widened)
    assert (await Agent([office.price, harmless]).resume(run.id)).output == "widened"


@pytest.mark.parametrize(
    "value",
    [(1, 2), {1: "a"}, datetime.date(2030, 1, 1), {"a"}, float("inf"), "\ud800", 10**5000, b"\xff"],
    ids=lambda value: type(value).__name__,
)
async def test_a_tool_gets_the_same_values_with_and_without_a_restart(value):
    class Raw:
        spec = ToolSpec("give", effect=Effect.READ)

        async def invoke(self, args):
            return [value]

    class Taker:
        spec = ToolSpec("take", parameters={"additionalProperties": True})
        takes_values = True

        async def invoke(self, args):
            taken.append(list(args["x"]))
            args["x"].clear()

    taken, script = [], "given = give()\ntake(x=given)\ntake(x=given)"
    await Agent([Raw(), Taker()]).execute(script)
    gated = Agent([Raw(), Taker()], approve="writes")
    await gated.approve((await gated.execute(script)).id, "take")
    assert taken == [[value]] * 3
