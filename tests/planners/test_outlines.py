"""The planners that list subtasks, and the subgoals that they create."""

import asyncio

import pytest
from support.travel import KeywordModel, Travel

from foreplan import Agent, Limits, PlanError
from foreplan.models.resolve import DEFAULT_MODEL
from foreplan.plan.formats.outline import leaves, outline_of, write_outline
from foreplan.planners import HierarchicalPlanner
from foreplan.runtime.run import internals
from foreplan.testing import ScriptedModel

TASKS = "1. Ask Oslo [needs: none; low]\n2. Ask Paris [needs: none; low]\n"
TASKS += "3. Double [needs: 1; low]\n4. Finish [needs: 3; low]"


async def test_subtasks_run_concurrently_and_each_sees_only_its_ancestors():
    travel, both = Travel(), asyncio.Barrier(2)

    def once_both_are_asked(script):
        async def reply():
            await both.wait()
            return script

        return reply

    model = KeywordModel(
        {
            "fewest subtasks": TASKS,
            "Goal: Ask Oslo": once_both_are_asked('return weather("Oslo")'),
            "Goal: Ask Paris": once_both_are_asked('return weather("Paris")'),
            "Goal: Double": "return t1 * 2",
            "Goal: Finish": "return t3 + t1",
            "": "It is 12.",
        }
    )
    run = await Agent([travel.weather], model, planner="tasks").run("Work it out")
    assert (run.output, run.steps["t4"].result, run.usage.model_calls) == ("It is 12.", 12, 6)
    told = model.about("Goal: Finish")
    assert "t1 = 4  # Ask Oslo\nt3 = 8  # Double" in told
    assert "Paris" not in told
    assert '"Work it out"' in told


async def test_with_no_tools_a_subtask_that_the_model_cannot_do_is_replaced():
    model = KeywordModel(
        {
            "A first try": "1. Guess\n2. Round",
            "fewest subtasks": "1. Measure [needs: none; high]\n2. Report [needs: 1; low]",
            "Task: Measure": "CANNOT: there is no ruler",
            "Task: Guess": "9.7",
            "Task: Round": "10",
            "Task: Report": "About 10.",
            "": "Done.",
        }
    )
    run = await Agent([], model, planner="tasks").run("How long is it?")
    assert (run.output, run.steps["t2"].result) == ("Done.", "About 10.")
    assert "there is no ruler" in model.about("A first try")
    assert "Guess\n9.7\n\nRound\n10" in model.about("Task: Report")
    assert write_outline(outline_of(run.plan.steps)).splitlines() == [
        "1. Measure [needs: none]",
        "   1.1. Guess [needs: none]",
        "   1.2. Round [needs: 1.1]",
        "2. Report [needs: 1.2; low]",
    ]


async def test_the_executor_of_a_linear_plan_may_be_another_model_and_makes_one_call():
    travel, planner = Travel(), ScriptedModel(["1. Look\n2. Book\n3. Tell"])
    two = 'a = weather("Oslo")\nb = weather("Rome")\nreturn a'
    executor = ScriptedModel(
        [two, 'weather("Oslo")', 'return book("Oslo", t1)', 'return "Booked."']
    )
    run = await travel.agent(planner, planner="linear", executor=executor).run("Go")
    assert (run.output, run.usage.model_calls) == ("Booked.", 5)
    assert "the limit is 1" in executor.requests[1].text
    assert [call for call in travel.calls if call[0] == "book"] == [("book", "Oslo", 4)]


async def test_least_to_most_passes_each_problem_all_the_earlier_answers():
    model = ScriptedModel(["1. Small\n2. Larger\n3. Largest", "one", "two", "three"])
    assert (await Agent([], model, planner="least-to-most").run("Count")).output == "three"
    assert model.requests[3].text.endswith("Task: Count")
    assert "Small\none\n\nLarger\ntwo" in model.requests[3].text


def always_hard():
    return KeywordModel({"": "\n".join(f"{n}. Part {n} [needs: none; high]" for n in (1, 2, 3))})


@pytest.mark.parametrize(("depth", "count"), [(1, 3), (2, 9), (3, 27)])
async def test_a_hierarchy_ends_at_its_depth(depth, count):
    planner, limits = HierarchicalPlanner(depth), Limits(steps=500)
    plan = await Agent([], always_hard(), planner=planner, limits=limits).plan("Build")
    assert len(leaves(outline_of(plan.steps))) == count


async def test_a_hierarchy_leaves_room_under_the_step_limit_to_run():
    run = await Agent([], always_hard(), planner="hierarchical").run("Build")
    assert run.status == "completed"
    assert 9 <= len(leaves(outline_of(run.plan.steps))) < 25


async def test_a_lazy_hierarchy_decomposes_a_subtask_using_the_earlier_results():
    model = KeywordModel(
        {
            "Goal: Build": "1. Survey [needs: none; low]\n2. Erect [needs: 1; high]",
            "Goal: Erect": "1. Mark [needs: none; low]\n2. Dig [needs: 1; low]",
            "Task: Survey": "clay",
            "Task: Dig": "dug",
            "": "Built.",
        }
    )
    agent = Agent([], model, planner="hierarchical-lazy")
    assert len(leaves(outline_of((await agent.plan("Build")).steps))) == 2
    run = await agent.run("Build")
    assert (run.output, run.steps["t2"].result) == ("Built.", "Built.")
    assert '"clay"  # Survey' in model.about("Goal: Erect")
    assert '"Erect", within "Build"' in model.about("Task: Dig")


REFINE_REPLIES = {
    "broad phases": "1. Prepare\n2. Act",
    "Goal: Prepare": "1. A\n2. B",
    "Goal: Act": "1. C",
}


async def test_refine_adds_what_its_third_pass_finds():
    model = KeywordModel({**REFINE_REPLIES, "": ["After 7.7: Lost", "After 1.1: Check A"]})
    plan = await Agent([], model, planner="refine").plan("Move")
    assert [(s.label, s.description) for s in leaves(outline_of(plan.steps))] == [
        ("1.1", "A"),
        ("1.2", "Check A"),
        ("1.3", "B"),
        ("2.1", "Act"),
    ]


async def test_with_tools_refine_ends_in_a_script():
    model = KeywordModel({**REFINE_REPLIES, "": 'a = weather("Oslo")\nexpect(a > 0)\nreturn a'})
    assert (await Travel().agent(model, planner="refine").run("Move")).output == 4
    assert "1.2. B" in model.asked[-1]


async def test_an_overlong_or_missing_list_is_retried_and_then_fails():
    nine = "\n".join(f"{n}. Step {n}" for n in range(1, 10))
    model = ScriptedModel([nine, "Gladly!", "Sure."])
    with pytest.raises(PlanError, match="there is no list here"):
        await Agent([], model, planner="tasks").plan("Go")
    assert "Use at most 8" in model.requests[1].text


async def test_a_write_in_a_subgoal_waits_for_approval_and_is_made_once_across_a_restart():
    travel = Travel()
    script = (
        'heat = weather("Oslo")\nstay = subgoal("Book it", given=[heat, heat + 1])\nreturn stay'
    )
    first = travel.agent(ScriptedModel(['return book("Oslo", given2)']), approve="writes")
    run = await first.execute(script)
    [question] = run.questions
    assert question.args == {"city": "Oslo", "nights": 5}
    run = await travel.agent(ScriptedModel([])).approve(run.id, question.step)
    assert run.output == "5 nights in Oslo"
    assert travel.calls == [("weather", "Oslo"), ("book", "Oslo", 5)]


async def test_a_subgoal_is_ordered_as_the_strongest_of_the_tools():
    travel, script = Travel(), 'a = subgoal("A")\nb = subgoal("B")'
    for tools, batches in ([travel.weather], [["a", "b"]]), (travel.tools(), [["a"], ["b"]]):
        agent = Agent(tools, ScriptedModel([]))
        assert agent.check(script).passed().graph(agent.specs).batches() == batches


async def test_a_subgoal_that_fails_after_a_write_goes_to_a_person_and_is_not_replaced():
    travel = Travel()
    travel.broken.add("weather")
    script = 'a = book("Oslo", 1)\nb = weather("Oslo")\nreturn b'
    model = KeywordModel({"fewest steps": "1. Go", "Problem": "b = weather('Rome')", "": script})
    run = await travel.agent(model).execute("1. Go", repair=True)
    assert (run.status, run.steps["t1"].status) == ("waiting", "unknown")
    assert travel.calls.count(("book", "Oslo", 1)) == 1


async def test_the_calls_and_revisions_of_subgoals_count_against_the_limits():
    travel = Travel()
    travel.broken.add("weather")
    model = KeywordModel({"Problem": "a = almanac('Oslo')", "": "a = weather('Oslo')\nreturn a"})
    agent = travel.agent(model, limits=Limits(revisions=1))
    run = await agent.execute("1. A\n2. B", repair=True)
    assert (run.status, internals(run).blocking_limit) == (
        "waiting",
        "the limit of 1 revisions is reached",
    )
    assert (await agent.resume(run.id, limits=Limits(revisions=2))).output == 100


@pytest.mark.parametrize("refusal", ["**CANNOT**: no", "I am sorry.\nCannot: no"])
async def test_the_ids_of_replacement_subgoals_do_not_collide_with_other_steps(refusal):
    model = KeywordModel(
        {"A first try": "1. X\n2. Y", "Task: Big": refusal, "Task: Pay": "paid", "": "ok"}
    )
    script = 's = subgoal("Big")\ns_2 = subgoal("Pay")\nreturn [s, s_2]'
    assert (await Agent([], model).execute(script, repair=True)).output == ["ok", "paid"]


@pytest.mark.parametrize("parts", ["1. Guess", "1. Guess\n2. Round"])
async def test_the_subgoals_after_a_replaced_one_still_run(office, parts):
    model = KeywordModel(
        {
            "A first try": parts,
            "Goal: Measure": "CANNOT: there is no ruler",
            "Goal: Pay": "return charge(3)",
            "": "return price(2)",
        }
    )
    agent = Agent([office.price, office.charge], model)
    run = await agent.execute("1. Measure\n2. Pay", repair=True)
    assert (run.status, len(run.revisions), office.made("charge")) == ("completed", 1, [3])


async def test_a_small_model_does_not_divide_a_subgoal_that_has_failed(office):
    model = KeywordModel({"Goal: Measure": "CANNOT: there is no ruler", "": "No ruler."})
    model.name = DEFAULT_MODEL
    run = await Agent([office.price, office.charge], model).execute(
        "1. Measure\n2. Pay", repair=True
    )
    assert (run.status, run.revisions, office.calls) == ("waiting", [], [])


async def test_an_inner_step_does_not_hide_an_outer_result():
    model = KeywordModel({"fewest subtasks": "1. X\n2. Y", "Task: First": "outer", "": "inner"})
    await Agent([], model).execute('t1 = subgoal("First")\nsubgoal("Rest", given=[t1], split=1)')
    assert "First\nouter\n\nX\ninner" in model.about("Task: Y")
