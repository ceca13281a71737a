import json
import shlex
from pathlib import Path

import pytest
from support.travel import KeywordModel, Travel
from typer.testing import CliRunner

from foreplan import Agent, ForeplanError, PlanError, tool
from foreplan.cli.app import app
from foreplan.testing import ScriptedModel

GOAL = "Book 3 nights in Paris, and describe the weather."
SCRIPT = """\
# The weather in Paris
paris_heat = weather("Paris")
stay = book("Paris", 3)
note = think(f"Describe {round(paris_heat / 7, 3)} degrees in Paris, not a comparison.")
return {"Paris": note, "stay": stay}
"""


async def saved_trip(**options):
    agent = Travel().agent(ScriptedModel([SCRIPT, "Mild."]))
    return agent.library.save(await agent.run(GOAL), "trip", **options)


async def test_a_plan_saved_for_paris_runs_for_rome_with_no_planner_and_no_trace():
    assert (await saved_trip()).inputs == {"city": "Paris", "nights": 3}
    travel, model = Travel(), ScriptedModel(["Warm."])
    agent = travel.agent(model)
    run = await agent.execute(agent.library.load("trip"), inputs={"city": "Rome", "nights": 1})
    assert run.output == {"Rome": "Warm.", "stay": "1 nights in Rome"}
    [asked] = model.requests
    assert asked.messages[-1].content == "Describe 0.571 degrees in Rome, not a comparison."
    assert "paris" not in json.dumps(run.to_dict()).lower().replace("comparison", "")


async def test_only_an_incompatible_tool_change_is_refused_and_it_is_shown():
    saved, travel, inputs = await saved_trip(), Travel(), {"city": "Rome", "nights": 1}

    @tool(effect="read", name="weather")
    def renamed(town: str) -> int: ...

    @tool(effect="read", name="weather")
    def widened(city: str, days: int = 1) -> int: ...

    with pytest.raises(PlanError, match=r"weather\(city: str\) -> int is now weather\(town: str\)"):
        await Agent([renamed, travel.book], ScriptedModel([])).execute(saved, inputs=inputs)
    assert travel.calls == []
    assert not Agent([widened, travel.book], ScriptedModel([])).check(saved, inputs=inputs).faults


@pytest.mark.parametrize(
    ("inputs", "message"),
    [({"nights": 1}, 'city .such as "Paris"'), ({"cty": "Rome"}, "Did you mean `city`")],
)
async def test_no_input_falls_back_on_the_old_value(inputs, message):
    with pytest.raises(ForeplanError, match=message):
        await Travel().agent(ScriptedModel([])).execute(await saved_trip(), inputs=inputs)


async def test_the_inputs_can_be_named():
    assert "nights=3" in str((await saved_trip(inputs={"place": "Paris"})).plan)
    with pytest.raises(ForeplanError, match="saved already"):
        await saved_trip()
    with pytest.raises(ForeplanError, match="has no 'Lyon'"):
        await saved_trip(inputs={"place": "Lyon"}, replace=True)


async def test_only_a_completed_plan_with_calls_is_saved_and_only_in_the_library():
    agent = Travel().agent(ScriptedModel([]), approve="writes")
    for script, name, message in [
        ("book('Oslo', 1)", "a", "is waiting"),
        ("return 4", "a", "made no call"),
        ("weather('Oslo')", "../a", "cannot name a plan"),
    ]:
        with pytest.raises(ForeplanError, match=message):
            agent.library.save(await agent.execute(script), name)


async def test_a_similar_plan_is_shown_to_the_planner_and_never_run_in_its_place(caplog):
    await saved_trip()
    Path(".foreplan/plans/torn.json").write_text("{")
    travel, model = Travel(), ScriptedModel(["return 1"] * 4)  # the first is questioned
    assert (await travel.agent(model).run(GOAL)).output == 1
    await travel.agent(model).run("Sing")
    await Agent([travel.weather], model).run(GOAL)
    shown = ["paris_heat" in request.text for request in model.requests]
    assert shown == [True, True, False, False]
    assert "torn.json, line 1: not valid JSON" in caplog.text


TOOLS = """
from foreplan import tool

@tool(effect="read")
def weather(city: str) -> int:
    return len(city)

@tool
def book(city: str, nights: int) -> str:
    return city * nights
"""


def foreplan(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


@pytest.fixture
def model(monkeypatch):
    Path("tools.py").write_text(TOOLS)
    model = KeywordModel({})
    monkeypatch.setattr("foreplan.agents.config.resolve_model", lambda *_: model)
    return model


def test_the_commands_save_list_dry_run_and_run_a_plan(model):
    model.replies[""] = ['return book("Paris", 2)']
    foreplan("run", "Stay in Paris", "--tools", "tools.py")
    saved = foreplan("save", "last", "stay")
    assert "foreplan exec stay --input city=Paris" in saved.stderr
    assert "constants, not inputs: nights=2" in saved.stderr
    assert foreplan("plans").stdout == "stay(city)  Stay in Paris\n"
    dry = foreplan("exec", "stay", "--input", "city=Rome", "--dry-run")
    assert dry.stdout.startswith("! would call")
    assert foreplan("exec", "stay", "--input", "city=Rome").stdout == "RomeRome\n"
    assert "Did you mean `stay`" in foreplan("exec", "stya").stderr


@pytest.mark.parametrize(("store", "library"), [("far/runs.db", None), ("runs.db", "my plans")])
def test_the_command_that_save_prints_finds_the_plan(model, store, library):
    model.replies[""] = ['return book("Paris", 2)']
    foreplan("run", "Stay in Paris", "--tools", "tools.py", "--store", store)
    named = ["--library", library] if library else []
    printed = foreplan("save", "last", "stay", "--store", store, *named).stderr.splitlines()[1]
    assert foreplan(*shlex.split(printed)[1:]).stdout == "ParisParis\n"


def test_the_commands_print_a_tree_and_resume_with_the_planner_of_a_file(model):
    model.replies |= {
        "fewest subtasks": "1. Look [needs: none; low]\n2. Tell [needs: 1; high]",
        "": "ok",
    }
    assert (
        foreplan("plan", "Go", "--planner", "tasks").stdout
        == model.replies["fewest subtasks"] + "\n"
    )
    Path("mine.py").write_text(
        "from foreplan.planners import TasksPlanner\nPLANNER = TasksPlanner()"
    )
    assert foreplan("run", "Go", "--planner", "mine.py", "--max-model-calls", "0").exit_code == 3
    done = foreplan("resume", "last", "--max-model-calls", "9")
    assert "2. Tell [needs: 1; high]  completed: ok" in done.stderr
    assert "has no planner" in foreplan("plan", "Go", "--planner", "tools.py").stderr


@pytest.mark.parametrize(
    ("goal", "script", "saved"),
    [
        ("2 and 2", "return stay(2, 2)", "stay(nights=nights, guests=guests)"),
        ("1 night", "a = stay(1, 5)\nreturn a - 1", "return a - 1"),
        ("3 nights", 'stay(3, 5)\nreturn "3 tips for 3 nights"', 'f"3 tips for {nights} nights"'),
        ("In Nice", 'weather("Nice")\nreturn "a nice day in Nice"', 'f"a nice day in {city}"'),
        ("In Paris", 'town = "Paris"\nreturn weather(town)', "town2 = town"),
        ("In Paris", 'towns = ["Paris"]\nreturn [weather(t) for t in towns]', "towns2 = [towns]"),
    ],
)
async def test_only_what_came_from_the_goal_becomes_an_input(goal, script, saved):
    def stay(nights: int, guests: int) -> int:
        return nights

    agent = Agent([stay, Travel().weather], ScriptedModel([script]))
    assert saved in str(agent.library.save(await agent.run(goal), "a").plan)


async def test_a_plan_that_an_approver_had_to_correct_is_not_saved():
    agent = Travel().agent(ScriptedModel([]), approve="writes")
    run = await agent.execute("a = book('Oslo', 90)")
    with pytest.raises(ForeplanError, match="from 90 to 9"):
        agent.library.save(await agent.approve(run.id, "a", args={"nights": 9}), "a")


async def test_a_saved_plan_of_version_1_runs():
    agent = Travel().agent(
        ScriptedModel([]), library=Path(__file__).parents[1] / "fixtures/saved-v1"
    )
    run = await agent.execute(agent.library.load("trip"), inputs={"city": "Rome"})
    assert run.output == "4 nights in Rome"


BLOCK_SCRIPT = """\
stays = []
while len(stays) < 3:
    city = "Oslo"
    for place in ["Paris", city]:
        stays.append(book(place, 3))
    match place:
        case "Paris":
            stays.append("never")
        case _:
            stays.append(f"{weather('Paris')} in Paris, from {date.min}")
return stays
"""


async def saved_block(**options):
    agent = Travel().agent(ScriptedModel([BLOCK_SCRIPT]))
    agent.library.save(await agent.run("Book 3 nights in Paris."), "trip", **options)
    return agent.library.load("trip")


@pytest.mark.parametrize("as_script", [False, True])
async def test_the_literals_of_a_block_become_inputs(as_script):
    saved = await saved_block(inputs={"city": "Paris", "nights": 3})
    assert 'case "Paris":' in str(saved.plan)
    plan, inputs = str(saved.plan) if as_script else saved, {"city": "Rome", "nights": 7}
    run = await Travel().agent(ScriptedModel([])).execute(plan, inputs=inputs)
    assert run.output == ["7 nights in Rome", "7 nights in Oslo", "4 in Rome, from 0001-01-01"]


async def test_the_inputs_of_a_block_are_found_in_the_goal_and_hide_no_built_in():
    assert (await saved_block()).inputs == {"place": "Paris", "nights": 3}
    with pytest.raises(ForeplanError, match="`date` cannot name a new input"):
        await saved_block(inputs={"date": "Paris"}, replace=True)


async def test_a_changed_tool_that_a_block_calls_is_refused():
    @tool(effect="read", name="weather")
    def widened(city: str, day: int) -> int: ...

    agent = Agent([widened, Travel().book], ScriptedModel([]))
    with pytest.raises(PlanError, match="a tool has changed: weather"):
        await agent.execute(await saved_block(), inputs={"place": "Rome", "nights": 1})


@pytest.mark.parametrize("plan", [{"steps": []}, Path("a.plan")])
async def test_what_is_not_a_plan_is_refused_with_the_way_to_make_one(plan):
    with pytest.raises(ForeplanError, match=r"Plan\.load"):
        await Agent([]).execute(plan)
    with pytest.raises(ForeplanError, match=r"Plan\.from_dict"):
        Agent([]).check(plan)
