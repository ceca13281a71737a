import asyncio
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from decimal import Decimal

import pytest
from pydantic import SecretStr
from support.turns import ScriptedAgents, call, delegate, final, step, submit, write_agent

from foreplan import Agent, InputError, Limits, PlanError, tool
from foreplan.store import Journal
from foreplan.testing import ScriptedModel

both_drivers = pytest.mark.both_drivers

ORDERS = [{"id": "A1", "total": Decimal("12.50")}, {"id": "A2", "total": Decimal("80.00")}]


class Desk:
    """An agent's tools, and the calls that they have had."""

    def __init__(self):
        self.calls, self.entered, self.gate = [], asyncio.Event(), asyncio.Event()

        @tool(effect="read")
        def list_orders() -> list[dict]:
            self.calls.append("list")
            return ORDERS

        @tool
        def cancel(order: str) -> str:
            self.calls.append(order)
            return f"{order} cancelled"

        @tool(approve=True)
        def refund(order: str) -> str:
            return f"{order} refunded"

        @tool(effect="read", untrusted=True)
        def read_mail() -> dict:
            return {"order": "A9"}

        @tool
        async def slow() -> str:
            self.entered.set()
            await self.gate.wait()
            self.calls.append("slow")
            return "at last"

        self.tools = [list_orders, cancel, refund, read_mail, slow]

    def agent(self, *replies, context_tokens=8192, **options):
        self.model = ScriptedModel(replies, context_tokens=context_tokens)
        return Agent(self.tools, self.model, **options)

    @property
    def asked(self):
        """The last message of the latest request."""
        return self.model.requests[-1].messages[-1].content


@pytest.fixture
def desk():
    return Desk()


async def started(agent, work):
    """Run `work` in a task, and return that once its run is stored."""
    stream = agent.stream(work)
    events = await stream.__aenter__()
    await anext(aiter(events))

    async def finish():
        run = await events
        await stream.__aexit__(None, None, None)
        return run

    return asyncio.create_task(finish())


# What a run is told


@both_drivers
async def test_a_later_run_uses_an_earlier_result_exactly_and_repeats_nothing(desk):
    await desk.agent("return list_orders()").run("What are my orders?", thread="t")
    first = desk.model.requests[0]
    script = 'cancel(answer_1[1]["id"])\nreturn answer_1[1]["total"]'
    run = await desk.agent(script).run("Cancel the second one", thread="t")

    assert (repr(run.output), desk.calls) == ("Decimal('80.00')", ["list", "A2"])
    assert (run.thread, run.inputs, run.warnings) == ("t", {"answer_1": ORDERS}, [])
    assert desk.asked.endswith(
        "The conversation so far. Do not do any of it again. "
        "Use a variable only if the goal needs it.\n"
        "User: What are my orders?\n"
        "Called: list_orders()\n"
        'Answer: answer_1 = [{"id": "A1", "total": 12.50}, {"id": "A2", "total": 80.00}]\n\n'
        "Goal: Cancel the second one"
    )
    assert desk.model.requests[0].messages[:-1] == first.messages[:-1]


async def test_a_short_sentence_is_shown_without_its_variable(desk):
    await desk.agent("return 'You have two orders.'").run("How many?", thread="t")
    run = await desk.agent("return answer_1").run("Say that again.", thread="t")
    assert 'Answer: "You have two orders."' in desk.asked
    assert "def task():" in desk.model.requests[-1].prefill.text
    assert run.output == "You have two orders."


async def test_a_threads_first_prompt_is_that_of_a_run_without_one(desk):
    agent = desk.agent(*["return list_orders()"] * 3)
    for thread in None, "ann", "bob":
        await agent.run("What are my orders?", thread=thread)
    assert desk.model.requests[0] == desk.model.requests[1] == desk.model.requests[2]


async def test_inputs_results_and_repeated_calls_become_variables(desk):
    script = "orders = list_orders()\nfor order in orders:\n    cancel(order.id)\nreturn note"
    agent = desk.agent("return [orders_1[0].id, results_1, why_1]")
    await agent.execute(script, inputs={"note": "ok", "why": "late"}, thread="t")
    run = await agent.run("Sum up", thread="t")
    assert run.output == ["A1", ["A1 cancelled", "A2 cancelled"], "late"]
    assert 'Called: cancel(order="A1"), cancel(order="A2"), which gave results_1' in desk.asked


async def test_a_written_answer_is_shown_without_the_prompt_behind_it(desk):
    script = 'tone = think("Pick a tone")\nreturn think("Describe", data=[tone, list_orders()])'
    agent = desk.agent("calm", "Two orders.", "return 1")
    await agent.execute(script, thread="t")
    await agent.run("Thanks", thread="t")
    assert (desk.asked.count("80.00"), "Describe" in desk.asked) == (1, False)
    assert 'Answer: answer_1 = "Two orders."' in desk.asked


async def test_a_large_run_keeps_its_calls_and_a_stream_has_none_of_it(desk):
    agent = desk.agent("return results_1[99]")
    await agent.execute("for n in range(100):\n    cancel(f'order {n}')", thread="t")
    async with agent.stream(agent.run("And the last?", thread="t")) as events:
        loaded = [event.data async for event in events if event.kind == "thread_loaded"]
        assert ((await events).output, loaded) == ("order 99 cancelled", [{"number": 2}])


@pytest.mark.parametrize("planner", ["linear", "hierarchical", "refine", "contingent", "tot"])
async def test_other_planners_are_shown_the_thread(desk, planner):
    agent = desk.agent(planner=planner)
    await agent.execute("return list_orders()", thread="t")
    await agent.run("Cancel the second one, and then list the rest", thread="t")
    assert "answer_1 = [" in desk.model.requests[0].text


@both_drivers
@pytest.mark.parametrize(("returns", "reply"), [("str", "Two"), ("int", '{"answer": 2}')])
async def test_a_think_sees_the_earlier_runs_of_its_own_thread(desk, returns, reply):
    agent, script = desk.agent(*[reply] * 3), f"return think('How many?', returns={returns})"
    await agent.execute("return list_orders()", thread="t")
    for thread in "t", "new", None:
        await agent.execute(script, thread=thread)
    later, first, alone = desk.model.requests
    earlier, _, asked = later.messages[-1].content.partition("\n\nNow: ")
    assert ('{"id": "A2", "total": 80.00}' in earlier, asked) == (True, alone.messages[-1].content)
    assert first.messages == alone.messages


async def test_a_think_in_a_given_plan_has_read_the_untrusted_thread(desk):
    agent = desk.agent("A9")
    await agent.execute("return read_mail()", thread="t")
    run = await agent.execute("cancel(think('Which order?'))", thread="t")
    assert ("untrusted data from `read_mail`" in run.questions[0].text, desk.calls) == (True, [])


async def test_a_runs_own_input_keeps_its_name(desk):
    agent = desk.agent("return [answer_1, answer_1_]")
    await agent.execute("return 1", thread="t")
    assert (await agent.run("Both", inputs={"answer_1": 2}, thread="t")).output == [2, 1]


@both_drivers
async def test_a_given_plan_uses_the_variables_of_its_own_thread(desk):
    agent = desk.agent('return cancel(answer_1[1]["id"])')
    await agent.execute("return list_orders()", thread="t")
    plan = await agent.plan("Cancel the second one", thread="t")
    assert "A2" in (await agent.dry_run(plan, thread="t")).calls[0].written
    assert (await agent.execute(plan, thread="t")).output == "A2 cancelled"
    with pytest.raises(PlanError, match="answer_1"):
        await agent.execute(str(plan), thread="other")


async def test_revisions_and_subgoals_know_the_thread(desk, without_trials):
    agent = desk.agent("return answer_1[5]", 'return subgoal("Pick")', "return answer_1[0].id")
    await agent.execute("return list_orders()", thread="t")
    run = await agent.run("The first one", thread="t")
    assert run.output == "A1"
    assert [request.text.count("answer_1 = [") for request in desk.model.requests] == [1, 1, 1]


@both_drivers
@pytest.mark.parametrize("plans", [True, False])
async def test_an_agent_file_knows_the_thread(desk, plans):
    write_agent("clerk", tools=["list_orders", "cancel"])
    work = submit(step("s1", "cancel", order="{{answer_1.1.id}}"))
    model = ScriptedAgents(clerk=[work if plans else call("cancel", order="A2"), final()])
    agent = Agent.from_file("clerk.md", desk.tools, model)
    await agent.execute("return list_orders()", thread="t")
    await agent.run("Cancel the second one", thread="t", planning_override=plans)

    assert desk.calls == ["list", "A2"]
    first, second = model.requests["clerk"]
    assert ("answer_1" in first.text) is plans
    assert first.messages[1].content.endswith("80.00}]\n\nNow: Cancel the second one")
    assert second.messages[:2] == first.messages
    assert "A1" not in second.messages[-1].content


async def test_later_runs_see_what_failed_or_was_rejected(desk):
    agent = desk.agent("return 1")
    await agent.execute("return list_orders()[7]", thread="t")
    run = await agent.execute('done = refund("A1")', thread="t")
    await agent.reject(run.id, "done", "too late")
    await agent.run("What happened?", thread="t")
    assert "Failed: " in desk.asked
    assert 'refund(order="A1"), was rejected: too late' in desk.asked


async def test_a_long_thread_is_shortened_visibly_and_its_values_stay_whole(desk):
    agent = desk.agent("return len(answer_9)", context_tokens=4096)
    for number in range(9):
        await agent.execute(f"return '{number}' * 5000", thread="t")
    run = await agent.run("How long was that?", thread="t")

    conversation = desk.asked.partition("The conversation")[2]
    assert (run.output, len(conversation) < 1600) == (5000, True)
    assert "of 9 earlier messages omitted ...]" in conversation
    assert "truncated" in conversation
    assert "answer_1" not in conversation
    assert "of its 9 earlier runs, and with long parts shortened" in run.warnings[0]


async def test_pruned_runs_leave_the_thread_and_a_run_keeps_what_it_was_told(desk):
    agent = desk.agent('done = refund(answer_1[1]["id"])\nreturn done', "return 1")
    await agent.execute("return list_orders()", thread="t")
    run = await agent.run("Refund the second one", thread="t")
    with closing(Journal()) as journal:
        assert len(journal.prune(time.time() + 1)) == 1
    assert (await agent.approve(run.id, "done")).output == "A2 refunded"
    await agent.run("Thanks", thread="t")
    assert "[... 1 of 2 earlier messages omitted ...]\nUser: Refund the second" in desk.asked


async def test_a_damaged_run_does_not_end_its_thread(desk):
    agent = desk.agent("return 1")
    await agent.execute("return list_orders()", thread="t")
    with closing(sqlite3.connect(".foreplan/runs.db")) as database, database:
        database.execute("UPDATE events SET data = '{' WHERE kind = 'StepCompleted'")
    run = await agent.run("Go on", thread="t")
    assert "without 1 of its 1 earlier runs" in run.warnings[0]


@pytest.mark.parametrize("thread", ["", " ", 42, "a\nb"])
async def test_a_thread_needs_a_name(desk, thread):
    with pytest.raises(InputError, match="a thread's name must be"):
        await desk.agent().run("Hello", thread=thread)


# Writes, untrusted data and secrets


async def test_a_write_that_a_model_copies_from_the_thread_waits(desk):
    agent = desk.agent('return cancel("A2")', 'return cancel("A2")', 'return cancel("A1")')
    goals = "Cancel A2", "Yes", "Cancel A1 too"
    first, copied, other = [await agent.run(goal, thread="t") for goal in goals]
    given = await agent.execute('cancel("A2")', thread="t")
    assert [run.status for run in (first, other, given)] == ["completed"] * 3
    assert "An earlier run of this thread has made" in copied.questions[0].text
    assert desk.calls == ["A2", "A1", "A2"]


async def test_a_write_that_failed_and_may_have_acted_is_not_copied(desk):
    @tool
    def pay(amount: int) -> None:
        desk.calls.append(amount)
        raise RuntimeError("no receipt")

    desk.tools.append(pay)
    agent = desk.agent("pay(5)\nreturn 1")
    await agent.execute("pay(5)", thread="t")
    run = await agent.run("And?", thread="t")
    assert desk.calls == [5]
    assert "An earlier run of this thread has made" in run.questions[0].text


@pytest.mark.parametrize(
    "waiting",
    [
        'wait_for("parcel")\ncancel("A2")',
        'orders = list_orders()\nif wait_for("parcel"):\n    cancel(orders[1]["id"])',
    ],
)
async def test_a_write_that_a_waiting_run_has_yet_to_make_is_not_made_twice(desk, waiting):
    agent = desk.agent('return cancel("A2")', 'return cancel("A1")', 'return cancel("A2")')
    first = await agent.execute(waiting, thread="t")
    early = await agent.run("Cancel A2 now", thread="t")
    assert "has yet to finish, an equal call" in early.questions[0].text
    assert (await agent.run("Cancel A1", thread="t")).status == "completed"
    for run in first, early:
        await agent.cancel(run.id)
    assert (await agent.run("Cancel A2 now", thread="t")).output == "A2 cancelled"


@both_drivers
async def test_a_plan_that_a_model_wrote_for_a_thread_is_held_as_its_run_would_be(desk):
    agent = desk.agent('return cancel("A2")', 'return cancel("A9")')
    await agent.execute('cancel("A2")', thread="t")
    copied = await agent.execute(await agent.plan("Yes", thread="t"), thread="t")
    assert "An earlier run of this thread has made" in copied.questions[0].text
    await agent.execute("return read_mail()", thread="t")
    plan = await agent.plan("Cancel that one", thread="t")
    steered = await agent.wait(await agent.start(plan=plan, thread="t"))
    assert "untrusted data from `read_mail`" in steered.questions[0].text
    with pytest.raises(InputError, match="written for the thread `t`"):
        await agent.execute(plan)
    assert desk.calls == ["A2"]


async def test_a_sub_agent_does_not_see_the_thread_or_repeat_its_writes(desk):
    write_agent("lead", subagents=["helper"])
    write_agent("helper", tools=["cancel"])
    replies = {"lead": [delegate("helper", goal="Go"), final()]}
    model = ScriptedAgents(**replies, helper=[call("cancel", order="A2"), final()])
    agent = Agent.from_file("lead.md", desk.tools, model)
    await agent.run("Cancel A2", thread="t")
    run = await agent.run("Thanks", thread="t")
    assert (run.status, desk.calls) == ("waiting", ["A2"])
    assert "Cancel A2" not in model.requests["helper"][-1].text


@both_drivers
async def test_what_was_untrusted_stays_so(desk):
    agent = desk.agent('return answer_1["order"]', "return cancel(answer_2)", 'cancel("A3")')
    await agent.execute("return read_mail()", thread="t")
    await agent.run("Which order is it about?", thread="t")
    planned = await agent.run("Cancel it", thread="t")
    given = await agent.execute("cancel(answer_2)", thread="t")
    for run in planned, given:
        assert "untrusted data from `read_mail`" in run.questions[0].text
    await agent.execute('cancel("A1")', thread="t")
    assert desk.calls == ["A1"]


@pytest.mark.parametrize(
    ("script", "reply"), [("return 1 / 0", 'cancel("A9")'), ('subgoal("Act")', 'cancel("A9")')]
)
async def test_a_model_that_joins_a_given_plan_has_read_the_untrusted_thread(desk, script, reply):
    agent = desk.agent(f"return {reply}")
    await agent.execute("return read_mail()", thread="t")
    run = await agent.execute(script, thread="t", repair=True)
    assert "untrusted data from `read_mail`" in run.questions[0].text


async def test_the_secrets_of_an_earlier_run_are_neither_shown_nor_sent(desk):
    @tool(effect="read")
    def link(key: SecretStr) -> dict:
        return {"name": "report", "url": f"https://files.test/?key={key.get_secret_value()}"}

    desk.tools.append(link)
    agent = desk.agent("return answer_1.name")
    await agent.execute("return link(key)", inputs={"key": SecretStr("k9Zx71Qw0Lm3")}, thread="t")
    assert (await agent.run("Its name?", thread="t")).output == "report"
    assert '"url": "https://files.test/?key=***"' in desk.asked
    assert "k9Zx71Qw0Lm3" not in desk.model.requests[0].text
    with pytest.raises(InputError, match="a secret of a stored run"):
        await agent.execute("cancel(answer_1.url)", thread="t")
    run = await desk.agent(*["return cancel(answer_1.url)"] * 9).run("Send it", thread="t")
    assert (run.status != "completed", desk.calls) == (True, [])


# Order


@both_drivers
async def test_messages_at_once_are_taken_in_order_and_other_threads_go_on(desk):
    agent = desk.agent("return answer_1")
    first = asyncio.create_task(agent.execute("return slow()", thread="t"))
    await desk.entered.wait()
    second = await started(agent, agent.run("Say it again", thread="t"))
    third = await started(agent, agent.execute('cancel("A1")', thread="t"))
    await agent.execute('cancel("B1")', thread="other")
    assert not desk.model.requests
    desk.gate.set()
    runs = await asyncio.gather(first, second, third)
    assert (runs[1].output, desk.calls) == ("at last", ["B1", "slow", "A1"])


async def test_gathered_runs_keep_the_order_of_their_calls(desk):
    agent = desk.agent()
    await asyncio.gather(*(agent.execute(f'cancel("{n}")', thread="t") for n in range(5)))
    assert desk.calls == list("01234")


@both_drivers
async def test_a_waiting_run_does_not_hold_up_its_thread(desk):
    agent = desk.agent("return 1", "return 2")
    waiting = await agent.execute('done = refund("A2")\nreturn done', thread="t")
    await agent.run("Is it done?", thread="t")
    assert 'Waits for approval: refund(order="A2")\nNot finished yet' in desk.asked
    await agent.approve(waiting.id, "done")
    await agent.run("And now?", thread="t")
    assert 'answer_1 = "A2 refunded"' in desk.asked
    assert "Waits" not in desk.asked


@both_drivers
async def test_a_run_can_be_cancelled_while_it_waits_for_its_turn(desk):
    agent = desk.agent()
    first = asyncio.create_task(agent.execute("return slow()", thread="t"))
    await desk.entered.wait()
    async with agent.stream(agent.execute('cancel("A1")', thread="t")) as events:
        await agent.cancel((await anext(aiter(events))).run_id)
        assert (await events).status == "cancelled"
    desk.gate.set()
    await first
    assert desk.calls == ["slow"]


async def test_the_wait_for_a_turn_does_not_count_against_the_time_limit(desk):
    first = asyncio.create_task(desk.agent().execute("return slow()", thread="t"))
    await desk.entered.wait()
    hurried = desk.agent(limits=Limits(seconds=0.3))
    script = "import time\ntime.sleep(30)"
    second = await started(hurried, hurried.execute(script, thread="t"))
    await asyncio.wait([second], timeout=0.5)
    assert not second.done()
    desk.gate.set()
    await first
    assert "the limit of 0.3 seconds" in (await second).reason


async def test_a_run_that_is_interrupted_before_its_turn_gets_it_on_a_resume(desk):
    agent = desk.agent("return answer_1")
    first = asyncio.create_task(agent.execute("return slow()", thread="t"))
    await desk.entered.wait()
    async with agent.stream(agent.run("Say it again", thread="t")) as events:
        run_id = (await anext(aiter(events))).run_id
    desk.gate.set()
    await first
    assert (await agent.resume(run_id)).output == "at last"


@both_drivers
async def test_started_runs_are_taken_in_order_without_a_worker_of_their_own(desk):
    agent = desk.agent("return answer_1")
    await agent.start(plan='return cancel("A1")', thread="t")
    second = await agent.start("Say it again", thread="t")
    assert (await agent.wait(second)).output == "A1 cancelled"
    await agent.start(plan='cancel("A2")', thread="t")
    await agent.execute('cancel("A3")', thread="t")
    assert desk.calls == ["A1", "A2", "A3"]


async def test_a_busy_thread_takes_up_one_place_of_a_worker(desk):
    agent = desk.agent()
    plans = "slow()", 'cancel("A1")', 'cancel("A2")'
    *_, last = [await agent.start(plan=plan, thread="t") for plan in plans]
    other = await agent.start(plan='cancel("B1")', thread="other")
    async with agent.worker(max_runs=2):
        await agent.wait(other)
        desk.gate.set()
        await agent.wait(last)
    assert desk.calls == ["B1", "slow", "A1", "A2"]


async def test_a_queued_run_that_nobody_can_take_is_passed_with_a_warning(desk):
    queued = await desk.agent(name="gone").start(plan='cancel("A1")', thread="t")
    run = await desk.agent("return 1").run("Is it done?", thread="t")
    assert f"went ahead of run {queued}" in run.warnings[0]
    assert (desk.calls, "Not finished." in desk.asked) == ([], True)


async def test_a_worker_goes_past_a_queued_run_that_it_cannot_resume(desk, monkeypatch):
    monkeypatch.setattr("foreplan.agents.thread_order.HEAD_START_SECONDS", 0)
    monkeypatch.setattr("foreplan.agents.thread_order.PATIENCE_SECONDS", 0)
    await desk.agent(name="desk").start(plan="slow()", thread="t")
    desk.tools.pop()
    agent = desk.agent(name="desk")
    later = await agent.start(plan='cancel("A1")', thread="t")
    async with agent.worker():
        assert "went ahead" in (await agent.wait(later)).warnings[0]


OTHER_PROCESS = """
import asyncio, sys
from foreplan import Agent, tool

@tool
def pay(amount: int) -> None:
    print("paying", flush=True)
    sys.stdin.read()

asyncio.run(Agent([pay]).execute("pay(5)", thread="t"))
"""


async def test_a_run_waits_for_another_process_until_that_dies(desk):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    other = await asyncio.create_subprocess_exec(sys.executable, "-c", OTHER_PROCESS, **pipes)
    try:
        assert (await other.stdout.readline()).strip() == b"paying"
        agent = desk.agent("return 1")
        second = await started(agent, agent.run("Did it work?", thread="t"))
        await agent.execute("return 1", thread="other")
        assert not desk.model.requests
    finally:
        other.kill()
        await other.wait()
    assert (await second).status == "completed"
    assert "pay(amount=5), took effect.\nNot finished." in desk.asked


async def test_a_tool_cannot_wait_for_a_run_in_its_own_thread():
    @tool(effect="read")
    async def nested(thread: str) -> int:
        return (await agent.execute("return 1", thread=thread)).output

    agent = Agent([nested])
    assert (await agent.execute('return nested("other")', thread="t")).output == 1
    assert "in its own thread" in (await agent.execute('return nested("t")', thread="t")).reason
