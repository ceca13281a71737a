"""A call inside a block step is an ordinary task: retried, approved, limited and never repeated."""

import asyncio
import threading
from datetime import datetime

import pytest
from support.office import last_prompt

from foreplan import Agent, Limits, Plan, PlanError, TransientError, current_step, tool
from foreplan.plan import draw
from foreplan.testing import ScriptedModel

pytestmark = [pytest.mark.both_drivers, pytest.mark.usefixtures("without_trials")]

BUDGET = """
left = 10
for id in [1, 2, 3, 4]:
    cost = price(id)
    if cost <= left:
        charge(cost)
        left -= cost
return left
"""


def agent_of(*tools, **options):
    return Agent(tools, ScriptedModel([]), **options)


async def test_each_call_of_a_block_is_a_step(office):
    run = await office.agent().execute(BUDGET)
    assert (run.output, office.made("charge")) == (1, [1.5, 3, 4.5])
    assert run.steps["for_id[2].charge"].args == {"amount": 4.5}
    assert run.steps["for_id[3].cost"].result == 6
    assert run.steps["for_id"].result == {"left": 1}


async def test_a_generator_stops_at_the_first_success(office):
    run = await office.agent().execute("return any(charge(amount) for amount in [1, 2, 3])")
    assert (run.output, office.made("charge")) == (True, [1])


async def test_a_transient_error_is_retried_before_the_code_sees_it(office):
    office.errors["price"] = [TransientError("busy")]
    run = await office.agent().execute(BUDGET)
    assert (run.output, run.steps["for_id[0].cost"].attempts) == (1, 2)


async def test_a_handler_matches_the_classes_of_the_tools_exception(office):
    class NoSuchItemError(KeyError):
        pass

    office.errors["price"] = [NoSuchItemError("lamp"), NoSuchItemError("desk"), OSError("down")]
    script = """
        seen = []
        while len(seen) < 3:
            try:
                try:
                    price(1)
                except ValueError:
                    seen.append("value")
                except NoSuchItemError as error:
                    if seen:
                        raise
                    seen.append(error.args[0])
            except LookupError as error:
                seen.append(str(error))
            except Exception:
                seen.append("other")
        return seen
    """
    assert (await office.agent().execute(script)).output == ["lamp", "'desk'", "other"]


async def test_an_approval_resumes_the_block_and_an_edit_reaches_the_tool(office):
    script = """
        sent = 0
        for name in ["ada", "bo"]:
            note(name)
            mail(to=name)
            sent += 1
        return sent
    """
    agent = office.agent()
    run = await agent.execute(script)
    assert [question.step for question in run.questions] == ["for_name[0].mail", "for_name[1].mail"]
    run = await agent.approve(run.id, "for_name[0].mail", args={"to": "eve"})
    run = await agent.approve(run.id, "for_name[1].mail")
    assert (run.output, office.made("note"), office.made("mail")) == (
        2,
        ["ada", "bo"],
        ["eve", "bo"],
    )


async def test_a_rejection_reaches_neither_except_nor_finally(office):
    script = "try:\n    mail('ada')\nexcept Exception:\n    charge(1)\nfinally:\n    charge(2)"
    agent = office.agent()
    run = await agent.execute(script)
    run = await agent.reject(run.id, run.questions[0].step)
    assert (run.status, office.calls) == ("failed", [])
    assert "rejected" in run.reason


async def test_an_unknown_write_holds_the_block_until_it_is_settled(office):
    office.errors["charge"] = [TimeoutError()]
    script = "try:\n    receipt = charge(1)\nexcept Exception:\n    receipt = charge(2)\n"
    agent = office.agent()
    run = await agent.execute(script + "finally:\n    note('done')\nreturn receipt")
    assert (run.questions[0].kind, office.calls) == ("unknown", [("charge", 1)])
    run = await agent.settle(run.id, run.questions[0].step, "happened", "by hand")
    assert (run.output, office.calls) == ("by hand", [("charge", 1), ("note", "done")])


async def test_the_step_limit_stops_a_block_and_a_higher_one_lets_it_continue(office):
    agent = office.agent(limits=Limits(steps=3))
    run = await agent.execute(BUDGET)
    assert (run.status, office.calls) == ("waiting", [("price", 1)])
    run = await agent.resume(run.id, limits=Limits(steps=10))
    assert (run.output, office.made("price"), office.made("charge")) == (
        1,
        [1, 2, 3, 4],
        [1.5, 3, 4.5],
    )


async def test_equal_calls_have_their_own_idempotency_keys():
    @tool(effect="idempotent")
    async def ping() -> str:
        return current_step().idempotency_key

    run = await agent_of(ping).execute(
        "keys = set()\nwhile len(keys) < 3:\n    keys.add(ping())\nreturn len(keys)"
    )
    assert (run.output, run.counts["completed"]) == (3, 4)


async def test_the_clock_and_the_log_are_the_same_after_a_pause(office):
    script = """
        times = [datetime.now()]
        print("asking", times[0].isoformat())
        times.append(mail("ada"))
        print("sent")
        return times[0]
    """
    agent = office.agent()
    waiting = await agent.execute(script)
    run = await agent.approve(waiting.id, waiting.questions[0].step)
    assert isinstance(run.output, datetime)
    assert run.log == waiting.log + "sent\n" == f"asking {run.output.isoformat()}\nsent\n"


@pytest.mark.parametrize(
    "wait",
    [
        "while status() != 'done':\n    time.sleep(0.001)",
        "while status() != 'done':\n    pass",
        "for attempt in range(5):\n    if status() == 'done':\n        break",
        "status()\nstatus()\nstatus()\ntime.sleep(0.001)",
    ],
)
async def test_a_later_read_does_not_overtake_a_wait(wait):
    polls = []

    @tool(effect="read")
    async def status() -> str:
        polls.append(None)
        return "done" if len(polls) == 3 else "running"

    @tool(effect="read")
    async def download() -> int:
        return len(polls)

    assert (await agent_of(status, download).execute(f"{wait}\nreturn download()")).output == 3


async def test_a_raise_holds_back_the_writes_after_it(office):
    run = await office.agent().execute(
        "if price(9) > 5:\n    raise ValueError('too dear')\nnote('ok')"
    )
    assert (run.status, office.made("note")) == ("failed", [])
    assert "ValueError: too dear" in run.reason


@pytest.mark.parametrize(
    ("script", "output"),
    [
        ("t = 0\nfor n in [1, 2, 3]:\n    t += meet(n)\nreturn t", 6),
        ("b = 0\nfor n in [1, 2, 3]:\n    v = meet(n)\n    if v > b:\n        b = v\nreturn b", 3),
        ("t = 0\nfor n in [1, 2, 3]:\n    t += meet(double(n))\n    log(t)\nreturn t", 12),
        (
            "t = 0\nfor n in range(6):\n  if n % 2:\n    continue\n  t += meet(n)\nreturn t",
            6,
        ),
        (
            "t = []\nfor row in [[1], [2, 3]]:\n  for n in row:\n    t += [meet(n)]\nreturn t",
            [1, 2, 3],
        ),
        ("def f(n):\n    return meet(n) + 1\nreturn sum(f(n) for n in [1, 2, 3])", 9),
        ("r = {}\nr['a'] = meet(1)\nr['b'] = meet(2) + meet(3)\nreturn r", {"a": 1, "b": 5}),
        ("t = 0\nwhile t < 1:\n    t += meet(t + 1)\na = meet(2)\nreturn t + a + meet(3)", 6),
        ("a, b, c = await asyncio.gather(meet(1), meet(2), meet(3))\nreturn c", 3),
    ],
)
@pytest.mark.sampled_on_temporal
async def test_reads_run_concurrently_inside_and_beside_a_block(script, output):
    everyone, met = asyncio.Barrier(3), []

    @tool(effect="read")
    async def meet(n: int) -> int:
        met.append(n)
        await everyone.wait()
        return n

    @tool(effect="read")
    async def double(n: int) -> int:
        return 2 * n

    @tool(resource="log")
    async def log(n: int) -> None:
        pass

    run = await agent_of(meet, double, log).execute(script)
    assert (run.output, len(met)) == (output, 3)


@pytest.mark.parametrize(
    "body",
    [
        "t += price(id)\n    if t > 2:\n        break",
        "if t < 2:\n        t += price(id)",
        "t += price(id) if t < 2 else 0",
        "t += t < 2 and price(id)",
    ],
)
async def test_no_read_is_made_that_python_would_not_reach(office, body):
    await office.agent().execute(f"t = 0\nfor id in [1, 2, 3, 4]:\n    {body}\nreturn t")
    assert office.made("price") == [1, 2]


async def test_a_read_is_not_made_ahead_of_a_write_to_its_resource(office):
    await office.agent().execute(
        "t = 0\nfor id in [1, 2]:\n    t += price(id)\n    charge(t)\nreturn t"
    )
    assert [name for name, _ in office.calls] == ["price", "charge", "price", "charge"]


@pytest.mark.local("a workflow has no tools to validate with")
async def test_a_call_that_needs_approval_is_validated_before_anyone_is_asked(office):
    run = await office.agent().execute("for to in [[1], 'b']:\n    mail(to)\n    break")
    assert (run.status, run.questions) == ("failed", [])


async def test_think_ask_user_and_expect_work_in_a_block(office):
    script = """
        counts = []
        while len(counts) < 1:
            counts.append(think("How many?", data=counts, returns=int))
            counts.append(ask_user("And you?", returns=int))
            expect(counts, schema=list[int])
        return sum(counts)
    """
    agent = office.agent("2")
    run = await agent.execute(script)
    run = await agent.answer(run.id, run.questions[0].step, 3)
    assert run.output == 5


# Revisions

PAYING = """
total = 0
for id in [1, 2, 3]:
    cost = price(id)
    charge(cost)
    total += cost
return total
"""
FALLBACK = "try:\n        cost = price(id)\n    except Exception:\n        cost = list_price(id)"


@pytest.mark.parametrize(
    "revision",
    [
        PAYING.replace("cost = price(id)", FALLBACK),
        PAYING.replace("cost = price(id)", FALLBACK).replace("total", "paid"),
        "cost = price(id) if id < 3 else list_price(id)",
        "for id in [1, 2, 3]:\n    cost = [price, list_price][id == 3](id)\n    charge(cost)\n"
        "    total += cost\nreturn total",
    ],
)
async def test_a_revised_block_continues_without_repeating_a_write(office, revision):
    office.errors["price"] = [None, None, *[ValueError("gone")] * 2]
    agent = office.agent(PAYING, revision)
    run = await agent.run("Pay for each")
    assert (run.output, office.made("charge")) == (10.5, [1.5, 3, 6])
    assert office.made("price")[:3] == [1, 2, 3]
    assert "price(id=3) failed: ValueError: gone" in last_prompt(agent)


@pytest.mark.parametrize(
    "unsafe",
    [
        PAYING.replace("charge(cost)", "charge(cost + 0.01)"),
        PAYING.replace("[1, 2, 3]", "[2, 3]"),
        PAYING.replace("charge(cost)", "note(str(cost))"),
        "for id in [1, 2, 3]:\n    charge(id)\nreturn 6",
    ],
)
async def test_a_revision_that_does_not_account_for_a_write_is_sent_back(office, unsafe):
    office.errors["price"] = [None, None, ValueError("gone")]
    agent = office.agent(PAYING, unsafe, PAYING)
    run = await agent.run("Pay for each")
    if "[2, 3]" in unsafe:  # it needs a new read before it can be judged, and is stopped later
        assert len(run.revisions) == 2
    assert "might repeat a write" in last_prompt(agent)
    assert (run.output, office.made("charge"), office.made("note")) == (9, [1.5, 3, 4.5], [])


async def test_a_write_with_an_argument_from_a_new_read_is_held_and_refused(office):
    office.errors["price"] = [None, None, ValueError("gone")]
    agent = office.agent(PAYING, PAYING.replace("price", "list_price"), PAYING)
    run = await agent.run("Pay for each")
    assert "might repeat a write" in run.revisions[1].reason
    assert (run.output, office.made("charge")) == (9, [1.5, 3, 4.5])


async def test_a_loop_step_that_is_revised_into_a_block_repeats_no_write(office):
    office.errors["charge"] = [None, TransientError("x", retry_after=999)]
    first = "for id in [1, 2]:\n    charge(id)\nreturn 2"
    unsafe = "n = 0\nfor id in [1, 2]:\n    charge(id + 0.5)\n    n += 1\nreturn n"
    run = await office.agent(first, unsafe, unsafe.replace(" + 0.5", "")).run("Pay")
    assert (run.output, office.made("charge")) == (2, [1, 2, 2])


async def test_a_revision_cannot_drop_the_assertion_that_failed(office):
    guarded = PAYING.replace("    charge", "    assert cost < 4\n    charge")
    agent = office.agent(guarded, PAYING, "return 'too dear'")
    run = await agent.run("Pay for each")
    assert "must still stop on `cost < 4`" in last_prompt(agent)
    assert (run.output, office.made("charge")) == ("too dear", [1.5, 3])


async def test_retrying_a_failed_block_makes_only_the_calls_that_are_left(office):
    office.errors["price"] = [None, None, ValueError("gone")]
    agent = office.agent()
    run = await agent.execute(PAYING)
    assert run.status == "failed"
    run = await agent.resume(run.id, retry=True)
    assert (run.output, office.made("price"), office.made("charge")) == (
        9,
        [1, 2, 3, 3],
        [1.5, 3, 4.5],
    )


async def test_failed_reads_ahead_are_retried_unless_a_write_depends_on_their_failure(office):
    script = """
        total = 0
        for id in [1, 2, 3]:
            try:
                cost = price(id)
            except KeyError:
                cost = 0
            total += cost
            note(str(total))
        return total
    """
    office.errors["price"] = [KeyError("unlisted"), OSError("down"), OSError("down")]
    agent = office.agent(limits=Limits(concurrency=1))
    run = await agent.resume((await agent.execute(script)).id, retry=True)
    assert (run.output, office.made("note")) == (7.5, ["0", "3.0", "7.5"])


async def test_remaining_work_that_restates_a_finished_write_is_sent_back(office):
    first = "n = 0\nfor id in [1, 2]:\n    charge(id)\n    n += 1\nreturn price(n)"
    restating = "for item in [1, 2]:\n    charge(item)\n    n += 1\nreturn list_price(n)"
    office.errors["price"] = ValueError("gone")
    agent = office.agent(first, restating, "return list_price(n)")
    assert ((await agent.run("Pay")).output, office.made("charge")) == (4, [1, 2])
    assert "Write the whole script" in last_prompt(agent)


async def test_another_error_on_the_same_result_is_progress_and_is_revised_again(office):
    first, second = (f"return search('lamp')[0]['{key}']" for key in ("key", "number"))
    run = await office.agent(first, second, "return search('lamp')[0]['id']").run("Find it")
    assert (run.output, office.made("search")) == (7, ["lamp"])


async def test_a_patch_that_fits_nowhere_does_not_replace_the_plan(office):
    office.errors["price"] = [ValueError("gone")]
    agent = office.agent(PAYING, "other = list_price(1)", PAYING)
    assert (await agent.run("Pay for each")).output == 9
    assert "would drop the rest of the plan" in last_prompt(agent)


# Bounds, replays and previews


@pytest.mark.local("it does not depend on the driver")
@pytest.mark.parametrize(
    ("code", "bound"),
    [
        ("n = 0\nwhile n >= 0:\n    n += 1", "operations"),
        ("def f(n):\n    return f(n + 1)\nf(0)", "deep"),
        ("x = 'a' * 10**10", "characters"),
        ("x = sum(range(10**12))", "items"),
    ],
)
async def test_an_exceeded_bound_fails_the_run_and_no_except_catches_it(office, code, bound):
    body = code.replace("\n", "\n    ")
    run = await office.agent().execute(f"try:\n    {body}\nexcept Exception:\n    charge(1)")
    assert (run.status, office.calls) == ("failed", [])
    assert bound in run.reason


@pytest.mark.local("it patches this process")
async def test_an_endless_loop_of_calls_names_its_bound(office, monkeypatch):
    monkeypatch.setattr("foreplan.runtime.blocks.run.MAX_CALLS_WITH_WHILE", 20)
    run = await office.agent().execute("while price(1):\n    pass")
    assert ("has made 20 calls" in run.reason, len(office.calls)) == (True, 20)


@pytest.mark.local("a workflow's clock stands still while it computes")
async def test_the_time_limit_interrupts_a_computation_and_leaves_it_resumable(office):
    agent = office.agent(limits=Limits(seconds=0.05))
    run = await agent.execute("t = 0\nfor n in range(400_000):\n    t += n % 3\nreturn t")
    assert (run.status, run.reason) == ("waiting", "the limit of 0.05 seconds is reached")
    assert (await agent.resume(run.id, limits=Limits(seconds=100))).output == 399_999


@pytest.mark.local("it patches this process")
async def test_a_replay_that_diverges_fails_clearly_and_calls_nothing(office, monkeypatch):
    agent = office.agent()
    run = await agent.execute("n = 0\nwhile n < 2:\n    charge(n)\n    mail('ada')\n    n += 1")
    monkeypatch.setattr("foreplan.runtime.blocks.code.canonical", lambda args: "other")
    run = await agent.resume(run.id)
    assert (run.status, office.calls) == ("failed", [("charge", 0)])
    assert "replay diverged" in run.reason


@pytest.mark.local("it inspects the threads of this process")
async def test_a_waiting_run_keeps_no_thread(office):
    before = set(threading.enumerate())
    await office.agent(store=":memory:").execute("while mail('ada') != 'sent':\n    pass")
    for thread in set(threading.enumerate()) - before:
        if thread.name == "plan":
            thread.join()
    assert "plan" not in {thread.name for thread in set(threading.enumerate()) - before}


@pytest.mark.local("a dry run is always local")
async def test_a_dry_run_lists_each_write_of_a_block(office):
    script = "n = 0\nfor id in [1, 2]:\n    n += id\n    charge(n)\nnote(charge(9) if n else '')"
    dry = await office.agent().dry_run(script)
    listed = [(call.step, call.prospect, call.args) for call in dry.calls[:2]]
    assert listed == [
        ("for_id[0]", "would call", {"amount": 1}),
        ("for_id[1]", "would call", {"amount": 3}),
    ]
    assert office.calls == []


def test_a_block_is_drawn_with_its_tools_and_its_edges(office):
    plan = office.agent().check(BUDGET).plan
    assert "for_id = for id in [1, 2, 3, 4]: price, charge  <- left" in draw(plan.graph())


def test_a_script_that_was_read_without_its_tools_is_read_again_with_them():
    def format(text: str) -> str:
        return text

    plan = Plan.parse("return format('a')")
    assert not plan.steps
    assert agent_of(format).check(plan).plan.steps[0].tool == "format"
    with pytest.raises(PlanError, match="`open` is not available"):
        agent_of(format).check(Plan.parse("return open('a')")).passed()
