"""Runs in one process share a connection and their commits, and do each other no harm."""

import asyncio
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from foreplan import Agent, LeaseError, StoreError, current_step, tool
from foreplan.store import Journal
from foreplan.store.connection import Write
from foreplan.store.polling import EventWatch
from foreplan.store.sqlite import Store

posix_only = pytest.mark.skipif(os.name == "nt", reason="it forks, or deletes an open file")


@pytest.fixture
def statements(monkeypatch):
    """Every statement that is executed on a connection that is opened from now on."""
    executed, connect = [], sqlite3.connect

    def connect_and_trace(*args, **options):
        database = connect(*args, **options)
        database.set_trace_callback(executed.append)
        return database

    monkeypatch.setattr(sqlite3, "connect", connect_and_trace)
    return executed


def flushes(statements):
    return statements.count("COMMIT") - statements.count("PRAGMA synchronous = NORMAL")


def from_outside(statement, *values):
    with closing(sqlite3.connect("runs.db")) as database, database:
        return database.execute(statement, values).fetchall()


class Gate:
    """A tool `meet` that holds its calls until the test lets them go."""

    def __init__(self, runs):
        self.arrived, self.open, self.paid = asyncio.Barrier(runs + 1), asyncio.Event(), []
        self.run_ids = {}

    async def meet(self, n: int) -> int:
        self.run_ids[n] = current_step().run_id
        await self.arrived.wait()
        await self.open.wait()
        return n

    async def pay(self, n: int) -> int:
        self.paid.append(n)
        return n

    def agent(self):
        return Agent([tool(effect="read")(self.meet), self.pay], store="runs.db")

    async def start(self):
        """Start each run on an agent of its own, and return once all are in `meet`."""
        runs = range(self.arrived.parties - 1)
        tasks = [asyncio.create_task(self.agent().execute(f"return pay(meet({n}))")) for n in runs]
        await self.arrived.wait()
        return tasks

    async def finish(self, tasks):
        self.open.set()
        return await asyncio.gather(*tasks, return_exceptions=True)


async def test_runs_of_different_agents_share_their_flushes(statements):
    gate = Gate(30)
    runs = await gate.finish(await gate.start())
    assert [run.output for run in runs] == list(range(30))
    assert flushes(statements) <= 8


async def test_each_call_is_visible_to_other_processes_before_it_starts():
    async def pay(n: int) -> int:
        query = (
            "SELECT count(*) FROM events JOIN runs ON runs.number = run WHERE id = ? AND kind = ?"
        )
        return from_outside(query, current_step().run_id, "StepStarted")[0][0]

    agent = Agent([pay], store="runs.db")
    runs = await asyncio.gather(*(agent.execute("return [pay(0), pay(1)]") for _ in range(5)))
    assert [run.output for run in runs] == [[1, 2]] * 5


async def test_calls_are_flushed_after_a_lease_was_taken_without_a_flush():
    with closing(Journal("runs.db")) as journal, journal.lease("a"), journal.lease("b"):
        assert journal.store.rows("PRAGMA synchronous") == [(2,)]
        with journal.store.transaction(flush=False) as database:
            assert database.execute("PRAGMA synchronous").fetchall() == [(1,)]


@posix_only
async def test_files_threads_and_polls_do_not_grow_with_runs_or_streams(statements):
    async def usage(runs):
        gate, process = Gate(runs), psutil.Process()
        files, threads = process.num_fds(), set(threading.enumerate())

        async def follow(agent, n):
            async with agent.stream(agent.execute(f"return meet({n})")) as events:
                return [event async for event in events]

        tasks = [asyncio.create_task(follow(gate.agent(), n)) for n in range(runs)]
        await gate.arrived.wait()
        used = process.num_fds() - files, len(set(threading.enumerate()) - threads)
        statements.clear()
        while not (polls := [one for one in statements if "FROM decisions" in one]):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        assert all(run_id in polls[0] for run_id in gate.run_ids.values())
        assert all(events[-1].kind == "run_ended" for events in await gate.finish(tasks))
        return used

    assert max(await usage(2), await usage(20)) <= (3, 1)
    assert [file.name for file in Path().glob("runs.db*")] == ["runs.db"]


async def test_an_event_wakes_only_those_who_follow_its_run(monkeypatch):
    monkeypatch.setattr("foreplan.store.polling._MAX_EVENT_SECONDS", 3600)
    with closing(Journal("runs.db")) as journal:
        start = (await Agent(store="runs.db").execute("return 1")).id
        record = journal.records(start)[0]

        async def follow(run_id):
            watch = EventWatch(journal.store, run_id)
            await watch.wait(position := journal.position(run_id))
            watch._seconds = 3600
            await ready.wait()
            await watch.wait(position)

        ready = asyncio.Barrier(3)
        woken, other = (asyncio.create_task(follow(run_id)) for run_id in ("a.b", "a.c"))
        await ready.wait()
        for run_id in "a.b.d", "a.c-2":  # a child of the first, and a sibling of the second
            with journal.lease(run_id) as lease:
                journal.append(lease, [record])
        await woken
        assert not other.done()
        other.cancel()


async def test_a_decision_reaches_only_its_own_run():
    gate = Gate(3)
    tasks = await gate.start()
    assert (await gate.agent().cancel(gate.run_ids[1])).status == "cancelled"
    runs = await gate.finish(tasks)
    assert [run.status for run in runs] == ["completed", "cancelled", "completed"]


@pytest.mark.parametrize(
    ("damage", "error"),
    [
        ("UPDATE leases SET token = 'other' WHERE run = '{}'", LeaseError),
        (
            "CREATE TRIGGER refuse BEFORE INSERT ON events WHEN new.kind = 'StepStarted' AND "
            "new.run = (SELECT number FROM runs WHERE id = '{}') "
            "BEGIN SELECT raise(ROLLBACK, 'no room'); END",
            StoreError,
        ),
    ],
)
async def test_one_runs_failed_commit_stops_only_that_run(damage, error):
    gate = Gate(7)
    tasks = await gate.start()
    from_outside(damage.format(gate.run_ids[3]))
    runs = await gate.finish(tasks)
    assert isinstance(runs.pop(3), error)
    assert [run.output for run in runs] == sorted(gate.paid) == [0, 1, 2, 4, 5, 6]
    assert [gate.agent().load(run.id) for run in runs] == runs


@pytest.mark.parametrize("turns", range(8))
async def test_a_write_that_is_interrupted_before_it_starts_is_not_in_doubt(turns):
    gate = Gate(2)
    tasks = await gate.start()
    gate.open.set()
    for _ in range(turns):
        await asyncio.sleep(0)
    tasks[0].cancel()
    await asyncio.wait(tasks)
    gate.arrived = asyncio.Barrier(1)
    assert (await gate.agent().resume(gate.run_ids[0])).status == "completed"
    assert sorted(gate.paid) == [0, 1]


def test_threads_share_a_flush_and_can_read_while_another_writes(statements):
    def insert(n):
        return Write(lambda database: database.execute("INSERT INTO blobs VALUES (?, '')", [n]))

    with closing(Store("runs.db")) as store, ThreadPoolExecutor(5) as threads:
        writes = list(map(insert, range(4)))
        with store.transaction():
            for write in writes:
                store.connection.enqueue(write)
            done = threads.map(store.connection.commit, writes)
            assert threads.submit(store.rows, "SELECT * FROM blobs").result() == []
            statements.clear()
        list(done)
        assert (flushes(statements), store.rows("SELECT count(*) FROM blobs")) == (2, [(4,)])


def test_a_read_waits_for_the_writer_if_it_cannot_open_a_connection(monkeypatch):
    def refuse(*args, **options):
        tried.set()
        raise sqlite3.OperationalError("unable to open database file")

    tried = threading.Event()
    with closing(Store("runs.db")) as store, ThreadPoolExecutor(1) as thread:
        monkeypatch.setattr(sqlite3, "connect", refuse)
        with store.transaction():
            read = thread.submit(store.rows, "SELECT 1")
            tried.wait()
        assert read.result() == [(1,)]


def test_runs_on_several_threads_and_loops_complete():
    async def double(n: int) -> int:
        return 2 * n

    async def some_runs(n):
        agent = Agent([double], store="runs.db")
        runs = await asyncio.gather(*(agent.execute(f"return double({n})") for _ in range(4)))
        return {agent.load(run.id).output for run in runs}

    with ThreadPoolExecutor(4) as threads:
        outputs = threads.map(asyncio.run, map(some_runs, range(8)))
    assert list(outputs) == [{2 * n} for n in range(8)]


def test_an_interrupt_during_a_flush_does_not_store_a_write_twice(monkeypatch):
    class Interrupted(sqlite3.Connection):
        def commit(self):
            super().commit()
            raise KeyboardInterrupt

    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda *a, **k: connect(*a, factory=Interrupted, **k))
    write = Write(lambda database: database.execute("INSERT INTO blobs VALUES (random(), '')"))
    with closing(Store("runs.db")) as store:
        with pytest.raises(KeyboardInterrupt):
            store.commit(write)
        store.commit(write)
        assert store.rows("SELECT count(*) FROM blobs") == [(1,)]


@posix_only
@pytest.mark.parametrize("is_replaced", [False, True])
async def test_runs_stop_when_their_file_is_gone_and_new_runs_use_the_new_one(is_replaced):
    kept = await Agent(store="runs.db").execute("return 'kept'")
    shutil.copy("runs.db", "copy.db")
    gate = Gate(2)
    tasks = await gate.start()
    Path("copy.db").replace("runs.db") if is_replaced else Path("runs.db").unlink()
    new = await Agent(store="runs.db").execute("return 'new'")
    for error in await gate.finish(tasks):
        assert "was deleted, moved or replaced" in str(error)
    assert gate.paid == []
    assert (
        from_outside("SELECT id FROM runs ORDER BY number")
        == [(kept.id,), (new.id,)][not is_replaced :]
    )
    assert from_outside("PRAGMA integrity_check") == [("ok",)]


FORKER = """
import asyncio, os, sys
from foreplan import Agent, current_step
from foreplan.store import Journal

parent_closed, tell_child = os.pipe()
child_opened, tell_parent = os.pipe()

async def pause():
    os.write(tell_parent, b".")
    os.read(parent_closed, 1)

def fork():
    if not os.fork():
        print(Journal("runs.db").owner(current_step().run_id).split()[0], flush=True)
        asyncio.run(Agent([pause], store="runs.db").execute("pause()"))
        os._exit(0)
    os.read(child_opened, 1)

asyncio.run(Agent([fork], store="runs.db").execute("fork()"))
os.write(tell_child, b".")
os.wait()
"""


@posix_only
def test_the_child_of_a_fork_keeps_its_commits_when_the_parent_closes_the_store():
    child = subprocess.run([sys.executable, "-c", FORKER], capture_output=True, check=True)
    assert child.stdout == b"process\n"
    assert from_outside("SELECT status FROM runs") == [("completed",)] * 2


@posix_only
@pytest.mark.parametrize("free", [0, 1, 2])
def test_running_out_of_files_is_reported_as_that(free):
    import resource

    Store("runs.db").close()
    limits, taken = resource.getrlimit(resource.RLIMIT_NOFILE), []
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 20, limits[1]))
    try:
        with pytest.raises(OSError, match="open files"):
            while True:
                taken.append(os.open(os.devnull, os.O_RDONLY))
        for _ in range(free):
            os.close(taken.pop())
        with pytest.raises(StoreError, match=r"too many open files.*ulimit -n"):
            Store("runs.db")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        list(map(os.close, taken))
