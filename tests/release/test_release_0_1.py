"""Everything that release 0.1 stored still loads, keeps its meaning, and has the same outcome.

`make_fixtures.py` recorded the expected values on that release. Each failure here is a missing
migration: do not edit the fixtures.
"""

import gzip
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import httpx2
import pytest
from support.release import FIXTURES, Bank, finish, outcome, restore_workflow, summary
from typer.testing import CliRunner

from foreplan import Plan
from foreplan.cli.app import app
from foreplan.models import Message, Request
from foreplan.viewer import serve

EVENT_KINDS = """
RunStarted RunResumed PlanDrafted PlanAccepted PlanningFailed RevisionStarted PlanRevised
RevisionFailed RecoveryExhausted Diagnosed TurnStarted Exchanged Continued CallbackPassedOn
CallerAsked SkillLoaded CapReached Concluded StepCleared StepResolved StepBypassed LoopOpened
StepStarted StepCompleted StepFailed StepPutBack ChildPaused ChargeRequested RetryDue ModelReserved
ModelCalled Noted LimitReached Warned RunEnded Approved PlanApproved Rejected Answered Settled
CancelRequested
"""


def read_lines(name):
    return [json.loads(line) for line in (FIXTURES / name).read_text().splitlines()]


def each_case(name):
    return pytest.mark.parametrize("case", read_lines(name), ids=lambda case: case["name"])


def exact(value):
    """Make `==` tell 1 from 1.0 and True, a tuple from a list, and one key order from another."""
    if isinstance(value, dict):
        return {"pairs": [(exact(key), exact(item)) for key, item in value.items()]}
    return [exact(item) for item in value] if isinstance(value, list) else repr(value)


def assert_same(actual, expected):
    assert actual == expected  # first, as its diff is easier to read
    assert exact(actual) == exact(expected)


@pytest.fixture
def agent_files(isolated):
    shutil.copytree(FIXTURES / "agents", ".", dirs_exist_ok=True)


@pytest.fixture
def store(agent_files):
    Path("runs.db").write_bytes(gzip.decompress((FIXTURES / "runs.db.gz").read_bytes()))
    return "runs.db"


async def assert_loads_completely(agent, case):
    assert_same({run_id: summary(agent.load(run_id)) for run_id in case["opened"]}, case["opened"])
    kinds = [event.kind async for event in agent.events(case["id"])]
    stored = [kind for kind in kinds if not kind.startswith("answer_")]  # those are derived
    assert stored == case["events"].split()


def test_the_store_holds_every_event_kind(store):
    with closing(sqlite3.connect(store)) as database:
        rows = database.execute("SELECT kind FROM events UNION SELECT kind FROM decisions")
        stored = [kind for (kind,) in rows]
    assert sorted(stored) == sorted(EVENT_KINDS.split())
    assert len(stored) == 41


@each_case("runs.jsonl")
async def test_a_run_loads_completely(store, case):
    await assert_loads_completely(Bank().agent(store=store), case)


@each_case("runs.jsonl")
async def test_a_run_resumes_to_the_same_outcome_with_the_same_keys(store, case):
    bank = Bank()
    agent = bank.agent(case["replies"], store=store, **case["options"])
    assert_same(await finish(bank, agent, case), case["expected"])
    reopened = Bank().agent(store=store).load(case["id"])
    assert_same(reopened.output, case["expected"]["output"])


def opened_runs():
    return [pair for case in read_lines("runs.jsonl") for pair in case["opened"].items()]


def test_show_prints_every_run(store):
    def show(*arguments):
        shown = CliRunner().invoke(app, ["show", *arguments, "--store", store])
        assert shown.exit_code == 0, (arguments, shown.output, shown.exception)
        return shown.stdout

    for run_id, opened in opened_runs():
        text, document = show(run_id), json.loads(show(run_id, "--json"))
        assert [name for name in (run_id, *opened["steps"]) if name not in text] == []
        steps = {name: [s["status"], s["tool"], s["args"]] for name, s in document["steps"].items()}
        assert steps == {name: step[:3] for name, step in opened["steps"].items()}, run_id
        assert (document["status"], document["output"]) == (opened["status"], opened["output"])


async def test_the_viewer_shows_every_run(store):
    async with (
        serve(Bank().agent(store=store)) as url,
        httpx2.AsyncClient(base_url=url, trust_env=False, timeout=60) as client,
    ):
        for run_id, opened in opened_runs():
            document = (await client.get(f"runs/{run_id}")).raise_for_status().json()
            steps = {step["id"]: step["status"] for step in document["steps"]}
            stored = {name: step[0] for name, step in opened["steps"].items()}
            assert steps.keys() == stored.keys(), run_id
            for name in (step["id"] for step in document["steps"] if not step["is_loop"]):
                assert steps[name] == stored[name], run_id
            rows = [row for table in document["approvals"] for row in table["rows"]]
            waiting = [row for row in rows if "decision" not in row] + document["questions"]
            assert len(waiting) == len(opened["questions"]), run_id
            assert len(document["revisions"]) == opened["revisions"], run_id
            assert (document["plan"] is not None) == opened["has_plan"], run_id
            answered = [call for call in document["calls"] if call["outcome"] == "completed"]
            assert document["predates_prompts"] == bool(answered), run_id
            for call in answered[:1]:
                exchange = (await client.get(f"runs/{run_id}/calls/{call['index']}")).json()
                assert "was not kept" in exchange["why_no_prompt"], run_id


@each_case("plans.jsonl")
@pytest.mark.parametrize("saved_again_as", [None, "again.json", "again.plan"])
async def test_plan_json_keeps_its_meaning(case, saved_again_as):
    Path("old.json").write_text(json.dumps(case["plan"]))
    bank, plan = Bank(), Plan.load("old.json")
    if saved_again_as:
        plan.save(saved_again_as)
        plan = Plan.load(saved_again_as)
    run = await bank.agent().execute(plan, inputs=case["inputs"])
    assert_same(outcome(bank, run), case["expected"])


@each_case("saved.jsonl")
async def test_a_saved_plan_keeps_its_meaning(case):
    bank = Bank()
    agent = bank.agent(library=shutil.copytree(FIXTURES / "saved", "saved"))
    run = await agent.execute(agent.library.load(case["name"]), inputs=case["inputs"])
    assert_same(outcome(bank, run), case["expected"])


async def test_a_saved_plan_is_still_an_example_for_the_planner():
    agent = Bank().agent(["return 1"], library=shutil.copytree(FIXTURES / "saved", "saved"))
    await agent.run("Pay 5 to ann")
    assert "Pay 12 to ann" in agent.model.requests[0].text
    assert agent.library.load("expressions").example.plan.script is None


async def test_a_recording_answers_the_requests_that_it_holds():
    agent = Bank().agent(model=f"replay:{FIXTURES / 'recording.jsonl'}")
    for call in read_lines("recording.jsonl"):
        messages = tuple(Message(part["role"], part["content"]) for part in call["messages"])
        reply = await agent.model.complete(Request(messages, schema=call["schema"]))
        assert reply.text == call["reply"]["text"]
    run = await agent.execute('return summarize("one two three")')
    assert run.output == "Counting (3 words)"


@each_case("temporal.jsonl")
async def test_a_temporal_log_loads_completely_and_resumes(queue, agent_files, case):
    bank = Bank()
    agent = bank.agent(case["replies"], store=queue.store, **case["options"])
    await restore_workflow(queue, case)
    await queue.serve(agent)
    await assert_loads_completely(agent, case)
    assert_same(await finish(bank, agent, case), case["expected"])
