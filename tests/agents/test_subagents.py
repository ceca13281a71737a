import asyncio
import time
from itertools import count

import pytest
from support.turns import (
    CONTINUE,
    NO_REFLECTION,
    ScriptedAgents,
    amend,
    asking,
    call,
    delegate,
    final,
    lead,
    resolve,
    step,
    submit,
    write_agent,
)

from foreplan import Agent, Limits, ModelError, PlanError, tool
from foreplan.errors import InputError
from foreplan.store import Journal

pytestmark = pytest.mark.both_drivers

HELP = {"id": "sub", **delegate("helper", goal="Help")}


@pytest.fixture(autouse=True)
def agent_files(isolated):
    write_agent("lead", tools=["note", "mail"], subagents=["helper"], planning=NO_REFLECTION)
    write_agent("helper", description="Helps.", tools=["price", "charge", "mail"])


def children(run):
    with Agent().runner.journal() as journal:
        return journal.descendants(journal.find(run.id))


def scripted(office, model, **options):
    return Agent(office.agent().tools.values(), model, subagents=["helper.md"], **options)


async def test_a_sub_agent_is_a_stored_run_whose_result_later_steps_use(office):
    tell = step(
        "told", "note", text="{{sub.message}} {{sub.cost}} {{sub.response.cost}} {{sub.status}}"
    )
    helper = [call("price", id=2), final("Cheap", response={"cost": 3})]
    model = ScriptedAgents(lead=[submit(HELP, tell), final()], helper=helper)
    agent = lead(office, model)
    run = await agent.run()

    assert office.made("note") == ["Cheap 3 3 completed"]
    assert (run.usage.model_calls, run.usage.input_tokens) == (4, 40)
    assert "Helps." in model.requests["lead"][0].text
    [child] = children(run)
    assert (agent.load(child.id).usage.model_calls, agent.load("last").id) == (2, run.id)
    with pytest.raises(InputError, match=f"Use its parent, {run.id}"):
        await agent.resume(child.id)


async def test_each_agent_is_limited_to_its_own_tools(office):
    replies = [(submit(step("a", "price", id=1)), submit(HELP)), final()]
    await lead(
        office, ScriptedAgents(lead=replies, helper=[(call("note", text="x"), final())])
    ).run()
    assert office.calls == []


async def test_a_script_calls_a_sub_agent_in_the_order_of_its_effects(office):
    model = ScriptedAgents(helper=[call("charge", amount=1), final("Paid", response={"n": 2})])
    agent = scripted(office, model)
    plan = "a = helper(goal='Pay')\nb = note(text='x')\nc = quote(id=1)\nreturn a.n"
    graph = agent.check(plan).plan.graph(agent.specs)
    assert graph.batches() == [["a"], ["b", "c"]]  # it can mail, and it can charge
    assert (await agent.execute(plan)).output == 2


async def test_depth_is_bounded(office):
    write_agent("lead", subagents=["lead"])
    model = ScriptedAgents(lead=[delegate("lead"), final()])
    run = await lead(office, model, limits=Limits(depth=2)).run()
    assert (run.status, len(children(run))) == ("completed", 2)
    assert any("may nest only 2 deep" in request.text for request in model.requests["lead"])


async def test_a_sub_agent_writes_then_asks_twice_across_two_restarts(office):
    helper = [call("charge", amount=5), asking("Colour?"), asking("Size?"), final()]
    model = ScriptedAgents(lead=[submit(HELP), final()], helper=helper)
    run, asked = await lead(office, model).run(), []
    for answer in "Red", "Large":
        asked += [
            question.text for question in (await lead(office, model).resume(run.id)).questions
        ]
        run = await lead(office, model).answer(run.id, "sub/agent", answer)
    assert (run.status, asked, office.made("charge")) == ("completed", ["Colour?", "Size?"], [5])
    assert (run.usage.model_calls, "Large" in model.last_message("helper")) == (6, True)


async def test_a_rejected_call_needs_a_new_approval_through_a_sub_agent_too(office):
    replies = [
        submit(step("a", "mail", to="x")),
        amend(step("b", "mail", to="x")),
        amend(HELP),
        final(),
    ]
    model = ScriptedAgents(lead=replies, helper=[call("mail", to="x"), final()])
    run = await lead(office, model).run()
    for name in "a", "b":
        run = await lead(office, model).reject(run.id, name)
    assert [(q.kind, q.step) for q in run.questions] == [("approval", "sub/call1")]
    assert office.calls == []
    with pytest.raises(InputError, match="must be str"):
        await lead(office, model).approve(run.id, "sub/call1", args={"to": []})
    run = await lead(office, model).approve(run.id, "sub/call1", args={"to": "y"})
    assert (run.status, office.made("mail")) == ("completed", ["y"])


async def test_two_questions_keep_their_numbers_while_one_is_decided(office):
    write_agent("helper", tools=["mail"], planning=NO_REFLECTION)
    helper = [submit(step("a", "mail", to="a"), step("b", "mail", to="b")), final()]
    agent = scripted(office, ScriptedAgents(helper=helper))
    run = await agent.execute("sub = helper()")
    second = run.questions[1]
    run = await agent.approve(run.id, "sub/a")
    assert (run.questions, office.made("mail")) == ([second], ["a"])
    assert (await agent.approve(run.id, "sub/b")).status == "completed"


async def test_approval_of_writes_and_review_reach_a_sub_agent(office):
    model = ScriptedAgents(helper=[call("charge", amount=1), final()])
    run = await scripted(office, model, approve="writes").execute("sub = helper()")
    assert [question.step for question in run.questions] == ["sub/call1"]

    agent = scripted(office, model, review=True)
    run = await agent.approve((await agent.execute("sub = helper()")).id, "plan")
    assert ([question.step for question in run.questions], office.calls) == (["sub/plan"], [])
    assert (await agent.approve(run.id, "sub/plan")).status == "completed"


@pytest.mark.parametrize(
    "question",
    [
        asking("Colour?", "callback", intent="information_request"),
        asking("Colour?", "callback_to_caller"),
    ],
)
async def test_a_sub_agents_callback_is_first_offered_to_its_planner(office, question):
    model = ScriptedAgents(lead=[submit(HELP), resolve("Red"), final()], helper=[question, final()])
    assert (await lead(office, model).run()).status == "completed"
    assert "Colour?" in model.last_message("lead", 1)
    assert "The answer: Red" in model.last_message("helper")


async def test_a_callback_that_the_planner_does_not_resolve_fails_the_step(office):
    question = asking("Good?", "callback", intent="proposal_review")
    run = await lead(
        office, ScriptedAgents(lead=[submit(HELP), CONTINUE, final()], helper=[question])
    ).run()
    assert (run.status, run.steps["sub"].status) == ("completed", "failed")
    assert [child.status for child in children(run)] == ["cancelled"]


@pytest.mark.parametrize(
    ("question", "forwarding"),
    [
        (asking("May I?", "callback_to_caller"), [{"kind": "callback_to_caller"}]),
        (asking("May I?", "callback_to_caller"), [CONTINUE]),
        (asking("May I?", "callback", intent="policy_or_approval"), []),
        (asking("May I?", "callback_to_caller", intent="policy_or_approval"), []),
    ],
)
async def test_a_question_comes_up_through_any_depth_and_its_answer_goes_down(
    office, question, forwarding
):
    write_agent("helper", subagents=["./deep.md"])
    write_agent("deep")
    model = ScriptedAgents(
        lead=[submit(HELP), *forwarding, final()],
        helper=[delegate("deep"), *forwarding, final()],
        deep=[question, final()],
    )
    run = await lead(office, model).run()
    assert [(q.step, q.text) for q in run.questions] == [("sub/call1/agent", "May I?")]
    run = await lead(office, model).answer(run.id, "sub/call1/agent", "Yes")
    assert (run.status, model.last_message("deep")) == ("completed", "The answer: Yes")


async def test_nine_model_calls_are_shared_by_eight_sub_agents_and_a_restart(office, driver):
    write_agent("helper", tools=["price"])
    # A run on Temporal outlives its caller, so there the restart comes once it is at its limit.
    crashes, numbers = driver == "local", count(1)

    async def crash_midway():
        if crashes and next(numbers) == 3:
            running.cancel()
            await asyncio.Event().wait()
        return call("price", id=1)

    model = ScriptedAgents(helper=[crash_midway, final()])
    agent = scripted(office, model, limits=Limits(model_calls=9, concurrency=2))
    running = asyncio.create_task(agent.execute("return [helper(goal=str(n)) for n in range(8)]"))
    await asyncio.wait([running])
    assert running.cancelled() == crashes
    run = await scripted(office, model).resume("last")

    assert (run.status, run.usage.model_calls) == ("waiting", 9)
    assert len(model.requests["helper"]) <= 9
    assert "the limit of 9 model calls" in run.reason
    assert any(made.status == "completed" for made in run.steps.values())
    run = await scripted(office, model).resume(run.id, limits=Limits(model_calls=99))
    assert (len(run.output), len(office.made("price"))) == (8, 8)


async def test_the_step_limit_counts_the_steps_of_sub_agents(office):
    write_agent("helper", tools=["price"])
    model = ScriptedAgents(helper=[[call("price", id=n) for n in range(3)], final()])
    agent = scripted(office, model, limits=Limits(steps=5))
    run = await agent.execute("return [helper(goal='a'), helper(goal='b')]")
    assert (run.status, len(office.calls)) == ("waiting", 3)
    assert (await agent.resume(run.id)).status == "waiting"
    run = await agent.resume(run.id, limits=Limits(steps=8))
    assert (run.status, len(office.calls)) == ("completed", 6)


async def test_a_tools_concurrency_holds_across_sub_agents():
    inside, most = set(), []

    @tool(effect="read")
    async def fetch() -> None:
        inside.add(asyncio.current_task())
        await asyncio.sleep(0.02)
        most.append(len(inside))
        inside.remove(asyncio.current_task())

    write_agent("helper", tools=["fetch"])
    limits = Limits(tool_concurrency={"fetch": 1})
    agent = Agent(
        [fetch],
        ScriptedAgents(helper=[call("fetch"), final()]),
        subagents="helper.md",
        limits=limits,
    )
    await agent.execute("return [helper(goal=str(n)) for n in range(4)]")
    assert most == [1] * 4


@pytest.mark.local("it counts the tasks of the loop")
async def test_cancel_during_a_sub_agents_model_call_starts_nothing_and_leaks_nothing(office):
    entered = asyncio.Event()

    async def hang():
        entered.set()
        await asyncio.Event().wait()

    before = asyncio.all_tasks()
    agent = lead(
        office,
        ScriptedAgents(lead=[submit(HELP, step("b", "note", "sub", text="x"))], helper=[hang]),
    )
    running = asyncio.create_task(agent.run())
    await entered.wait()
    await agent.cancel("last")
    run = await running
    assert (run.status, office.calls, asyncio.all_tasks()) == ("cancelled", [], before)
    assert [agent.load(child.id).is_over for child in children(run)] == [True]


@pytest.mark.local("cancelling the caller interrupts the run")
async def test_a_write_that_is_interrupted_in_a_sub_agent_goes_to_a_person():
    acted = []

    @tool
    async def pay() -> str:
        acted.append(1)
        running.cancel()
        await asyncio.Event().wait()

    write_agent("helper", tools=["pay"])
    agent = Agent([pay], ScriptedAgents(helper=[call("pay"), final()]), subagents=["helper.md"])
    running = asyncio.create_task(agent.execute("sub = helper()"))
    await asyncio.wait([running])
    run = await agent.resume("last")
    assert [(q.kind, q.step) for q in run.questions] == [("unknown", "sub/call1")]
    run = await agent.settle(run.id, "sub/call1", "happened", "receipt")
    assert (run.status, acted) == ("completed", [1])


async def test_a_sub_agent_that_fails_after_a_write_is_resumed_and_not_replaced(office):
    async def unreachable():
        raise ModelError("cannot reach it")

    plan = "try:\n    sub = helper()\nexcept Exception:\n    sub = charge(amount=5)"
    run = await scripted(
        office, ScriptedAgents(helper=[call("charge", amount=5), unreachable])
    ).execute(plan)
    assert [(q.kind, q.step) for q in run.questions] == [("unknown", "sub")]
    fixed = scripted(office, ScriptedAgents(helper=[call("charge", amount=5), final()]))
    assert (await fixed.settle(run.id, "sub", "again")).status == "completed"
    assert office.made("charge") == [5]


async def test_a_sub_agents_changed_tool_is_named_before_anything_runs(office):
    model = ScriptedAgents(helper=[call("mail", to="a"), final()])
    run = await scripted(office, model).execute("sub = helper()")

    @tool(approve=True, resource="mail")
    def mail(recipient: str) -> str: ...

    changed = Agent([office.price, office.charge, mail], model, subagents=["helper.md"])
    with pytest.raises(PlanError, match="a tool has changed"):
        await changed.approve(run.id, "sub/call1")


@pytest.mark.local("Temporal keeps runs for its own retention period")
async def test_pruning_a_run_deletes_its_sub_agents_and_keeps_those_of_a_waiting_one(office):
    agent = scripted(office, ScriptedAgents(helper=[final()]))
    done = await agent.execute("sub = helper()")
    waiting = await agent.execute("sub = helper()\nb = mail(to='a')")
    journal = Journal()
    assert journal.prune(time.time() + 1) == [done.id]
    assert journal.descendants(done.id) == []
    assert (len(children(waiting)), len(journal.runs())) == (1, 1)
    journal.close()
