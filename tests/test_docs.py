"""The manual's examples work as they are printed."""

import ast
import inspect
import re
from pathlib import Path

import pytest
from support import pddl
from support.reader import FACTS, Reader, write_docs
from support.shop import Shop
from support.travel import Travel
from support.turns import CONTINUE, ScriptedAgents, final, resolve

from foreplan import Agent, tool
from foreplan.evals import evaluate, load_cases
from foreplan.testing import ScriptedModel

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


async def run_python(source, names):
    outcome = eval(compile(source, "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    if inspect.isawaitable(outcome):
        await outcome
    return names


@pytest.mark.parametrize(("language", "output"), [("python", "Sorry."), ("json", "sent")])
async def test_the_plans_run(language, output):
    [plan] = blocks("docs/plans.md", language)
    inputs = {"order_id": "A1", "customer": "a@example.com"}
    assert (await Shop().agent("Sorry.").execute(plan, inputs=inputs)).output == output


async def test_the_python_examples_run(monkeypatch):
    model = ScriptedModel(["return weather('Oslo').celsius"] * 4)
    monkeypatch.setattr("foreplan.agents.config.resolve_model", lambda *_: model)
    names = await run_python(blocks("docs/tools.md", "python")[0], {})
    assert (await run_python(blocks("docs/running.md", "python")[0], names))["run"].output is False
    assert (await run_python(blocks("docs/limits.md", "python")[0], names))["run"].output == 21.5
    assert (await run_python(blocks("docs/recovery.md", "python")[0], names))[
        "agent"
    ].recovery.retries == 4
    mailed = (await run_python(blocks("docs/people.md", "python")[0], {}))["run"]
    assert mailed.output == "sent to b@example.com"


async def test_the_examples_of_typed_output_and_streamed_text_run(monkeypatch):
    model = ScriptedModel(["return Report(city='Oslo', celsius=weather('Oslo').celsius)"])
    monkeypatch.setattr("foreplan.agents.config.resolve_model", lambda *_: model)
    names = await run_python(blocks("docs/tools.md", "python")[0], {"Agent": Agent})
    [typed] = (block for block in blocks("docs/running.md", "python") if "output_type" in block)
    assert (await run_python(typed, names))["run"].output.celsius == 21.5
    [text] = (block for block in blocks("docs/integrating.md", "python") if "answer_text" in block)
    assert (await run_python(text, names))["answer"] == '{"city": "Oslo", "celsius": 21.5}'


async def test_the_conversation_runs_and_is_shown_to_the_model_as_printed(monkeypatch):
    model = ScriptedModel(["return my_orders()", "return cancel(answer_1[1])"])
    monkeypatch.setattr("foreplan.agents.config.resolve_model", lambda *_: model)
    names = await run_python(blocks("docs/conversations.md", "python")[0], {})
    assert (names["run"].output, names["ORDERS"]["ann"]) == ("A2 is cancelled.", ["A1"])
    assert blocks("docs/conversations.md", "text")[0] in model.requests[1].text


async def test_the_example_on_undo_runs(monkeypatch, capsys):
    monkeypatch.setattr("foreplan.agents.config.resolve_model", lambda *_: ScriptedModel([]))
    [example] = blocks("docs/undo.md", "python")
    await run_python(example, {})
    printed = ["Released room 7.", "Released room 12.", *re.findall(r"print\(.*# (.*)", example)]
    assert capsys.readouterr().out.splitlines() == printed


async def test_the_example_on_untrusted_data_runs(monkeypatch, capsys):
    monkeypatch.setattr("foreplan.agents.config.resolve_model", lambda *_: ScriptedModel([]))
    [example] = blocks("docs/untrusted.md", "python")
    await run_python(example, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*# (.*)", example)


async def test_the_examples_on_waiting_run():
    waiting, declared = blocks("docs/waiting.md", "python")
    names = await run_python(waiting, {})
    assert names["run"].output == "It came at noon."
    assert not (await run_python(declared, names))["agent"].check(names["plan"]).faults
    Path("clerk.md").write_text(f"---\n{blocks('docs/waiting.md', 'yaml')[0]}---\nWait.")
    assert list(Agent.from_file("clerk.md").definition.signals) == ["delivered", "weighed"]


async def test_the_example_on_secrets_runs(monkeypatch):
    monkeypatch.setattr("foreplan.agents.config.resolve_model", lambda *_: ScriptedModel([]))
    run = (await run_python(blocks("docs/secrets.md", "python")[0], {}))["run"]
    assert run.output == "Changed the password of dana."


async def test_the_agent_file_and_its_case_work(monkeypatch):
    Path("forecaster.md").write_text(blocks("docs/agents.md", "markdown")[0])
    [plan] = blocks("docs/agents.md", "json")
    judged = ['{"answer": {"reason": "It does.", "score": 9}}']
    model = ScriptedAgents(anyone=[plan, CONTINUE, resolve("Yes"), final("21.5: a shirt")])
    monkeypatch.setattr("foreplan.agents.config.resolve_model", lambda *_: model)
    names = await run_python(blocks("docs/tools.md", "python")[0], {})

    run = (await run_python(blocks("docs/agents.md", "python")[0], names))["run"]
    assert run.plan_state.completed_steps == ["now", "sure"]
    Path("cases").mkdir()
    Path("cases/a.md").write_text(blocks("docs/evaluation.md", "markdown")[0])
    [case] = load_cases("cases")
    assert (await evaluate(case, names["agent"], ScriptedModel(judged))).passed
    run = (await run_python(blocks("docs/subagents.md", "python")[0], names))["run"]
    assert run.output == ["21.5: a shirt"] * 2


async def test_the_question_is_answered(monkeypatch):
    write_docs()
    model = Reader("1. Who built Alder Hall?\n2. Where was #1 born?", FACTS)
    monkeypatch.setattr("foreplan.agents.config.resolve_model", lambda *_: model)
    assert (await run_python(blocks("docs/answering.md", "python")[0], {}))[
        "answer"
    ].text == "Bergen"


async def test_the_planning_methods_work_as_shown():
    script, belief, own = blocks("docs/methods.md", "python")
    agent = Travel().agent(ScriptedModel(['return book("Oslo", heat)']))
    assert (await agent.execute(script)).output == "4 nights in Oslo"
    assert agent.check(blocks("docs/methods.md", "text")[0]).passed().graph().ready() == [
        "t1_1",
        "t2",
    ]

    readings = {"resolves": True, "error_rate": 0.5, "disk_used": 0.1, "roll_back": "done"}
    tools = [
        tool(name=name, effect="read")(lambda host="", value=value: value)
        for name, value in readings.items()
    ]
    planner = (await run_python(belief, {}))["planner"]
    assert (await Agent(tools, agent.model, planner=planner).run("Why?")).output["result"] == "done"

    planner = (await run_python(own, {}))["PLANNER"]
    assert (await Agent([], ScriptedModel(["return 1"]), planner=planner).run("Go")).output == 1


async def test_the_search_and_the_library_work_as_shown():
    reach = (await run_python(blocks("docs/search.md", "python")[0], {}))["reach"]
    agent = Agent([reach, Travel().book], ScriptedModel(['return book("Paris", 3)']))
    assert sorted((await agent.execute("return reach()")).output) == ["3", "3", "4"]
    names = {"agent": agent, "run": await agent.run("Book 3 nights in Paris")}
    await run_python(blocks("docs/library.md", "python")[0], names)
    assert names["run"].output == "2 nights in Rome"


async def test_classical_planning_works_as_shown():
    pddl.files()
    files, tools, hierarchy = blocks("docs/classical.md", "python")
    assert (await run_python(files, {}))["verdict"].cost == 3
    names = await run_python(tools + hierarchy, {})
    assert (names["run"].status, names["parked"]) == ("completed", {"van": "york"})
    world = names["World"](names["world"].observe, names["methods"])
    agent = Agent([names["drive"], world], ScriptedModel([]), planner="htn")
    assert (await agent.run("(go van york)")).status == "completed"


async def test_the_stream_the_tracer_and_the_viewer_work_as_shown(capsys):
    names = {"agent": Travel().agent(ScriptedModel(["return weather('Oslo')"]))}
    try:
        for source in *blocks("docs/integrating.md", "python"), *blocks("docs/viewer.md", "python"):
            await run_python(source, names)
    finally:
        names["otel"].uninstrument()
    assert names["run"].output == 4
    assert "step_completed weather" in capsys.readouterr().out


async def test_a_worker_serves_a_run_as_shown(monkeypatch, temporal_address):
    model = ScriptedModel(["return weather('Oslo')"])
    monkeypatch.setattr("foreplan.agents.config.resolve_model", lambda *_: model)
    monkeypatch.setattr("foreplan.temporal.runner.user_data_path", Path)
    source = blocks("docs/temporal.md", "python")[0].replace("localhost:7233", temporal_address)
    assert (await run_python(source, {"weather": Travel().weather}))["run"].output == 4


async def test_a_run_is_started_in_the_background_as_shown():
    names = {"agent": Travel().agent(ScriptedModel(["return weather('Oslo')"] * 2))}
    for source in blocks("docs/serving.md", "python"):
        assert (await run_python(source, names))["run"].output == 4


def test_the_architecture_page_names_only_paths_that_exist():
    text = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    paths = re.findall(r"`(\w+/[\w./]*)`", text)
    assert "engine/machine.py" in paths
    roots = ROOT, ROOT / "src/foreplan"
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []
