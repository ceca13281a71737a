"""A real process is killed at random points. `make simulate` does it 200 times."""

import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
from support import kill_target

from foreplan.runtime.run import internals
from foreplan.store import Journal

pytestmark = pytest.mark.skipif(not hasattr(os, "waitid"), reason="it needs fork and SIGKILL")


@pytest.fixture
def launch():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, kill_target.__file__], **pipes) as server:
        assert server.stdout.readline() == "ready\n"

        def run(kill_after=None):
            """Run the process, and return whether it was killed before it finished."""
            print(Path.cwd(), file=server.stdin, flush=True)
            pid = int(server.stdout.readline())
            if kill_after is not None:
                time.sleep(kill_after)
                os.kill(pid, signal.SIGKILL)
            server.stdout.readline()
            print(file=server.stdin, flush=True)
            code = int(server.stdout.readline())
            assert code in (0, -signal.SIGKILL)
            return code != 0

        yield run


def world():
    log = Path("world.log")
    return [line.split() for line in log.read_text().splitlines()] if log.exists() else []


def stored():
    with closing(Journal("runs.db")) as journal:
        assert journal.store.rows("PRAGMA integrity_check") == [("ok",)]
        return [record for run in journal.runs() for record in journal.records(run.id)]


def settle_from_log(run, seen):
    paid = {step: int(n[0]) for kind, step, *n in world() if kind in ("pay", "send")}
    for question in (question for question in run.questions if question.kind == "unknown"):
        outcome = "happened" if question.step in paid else "again"
        kill_target.agent().desk.settle(run.id, question.step, outcome, paid.get(question.step))
        seen[outcome] += 1


def kill_until_done(launch, rng, span, seen):
    records, finished = [], {}
    while True:
        calls_before = len(world())
        seen["kills"] += launch(kill_after=rng.random() * span)
        assert not {call[1] for call in world()[calls_before:]} & set(finished), (
            "a step is repeated"
        )
        earlier, records = records, stored()
        assert records[: len(earlier)] == earlier, "something that was recorded is lost"
        if not records:
            assert not world()
            continue
        run = kill_target.agent().load("last")
        assert {call[1] for call in world()} <= {getattr(r.event, "step", None) for r in records}
        finished = [step.id for step in run.steps.values() if step.status == "completed"]
        approved = {(d.step, d.args["n"]) for d in run.decisions if d.verdict == "approved"}
        assert {(step, int(*n)) for kind, step, *n in world() if kind == "send"} <= approved
        if run.is_over:
            return run
        settle_from_log(run, seen)


@pytest.mark.timeout(600)
def test_no_kill_repeats_a_finished_step_or_a_write_or_loses_a_record(
    launch, pytestconfig, tmp_path, monkeypatch
):
    began = time.monotonic()
    launch()
    span = time.monotonic() - began  # so that the kills fall within a run, on any machine
    rng, seen = random.Random(0), Counter()
    while seen["kills"] < pytestconfig.getoption("kills"):
        (folder := tmp_path / str(seen["runs"])).mkdir()
        monkeypatch.chdir(folder)
        run = kill_until_done(launch, rng, span, seen)
        seen["runs"] += 1

        assert (run.status, run.output) == ("completed", kill_target.OUTPUT)
        assert [call[2] for call in world() if call[0] == "pay"] == [
            "0",
            "1",
            "2",
            "3",
            "2",
            "1",
            "13",
        ]
        assert [int(call[2]) for call in world() if call[0] == "send"] == kill_target.SENT
        keys = {tuple(call[1:]) for call in world() if call[0] == "put"}
        assert len(keys) == len({key for _, key in keys}) == 4
        answers = [r.event.step for r in internals(run).records if r.event.kind == "ModelCalled"]
        assert answers == [None, None, "e"], "a finished model call is paid for twice"
