"""`wait_for` holds no process, and each signal goes to exactly one wait."""

import asyncio
import json
from decimal import Decimal

import pytest
from pydantic import SecretStr
from support.depot import ARRIVED, DAY, Parcel
from support.turns import (
    NO_REFLECTION,
    ScriptedAgents,
    amend,
    call,
    delegate,
    final,
    submit,
    write_agent,
)

from foreplan import Agent, InputError, Limits, ModelError, PlanError, Signal, tool
from foreplan.runtime.signals import send
from foreplan.testing import ScriptedModel

RETURN = "label('a')\ncode = wait_for('arrived', timeout=86400)\ntrack('a')\nreturn refund(code)"
IN_BLOCK = "for n in range(9):\n" + "".join(f"    {line}\n" for line in RETURN.splitlines())
HANDLED = """
try:
    code = wait_for("arrived", timeout=timedelta(days=1))
except TimeoutError:
    code = "late"
    label("reminder")
return weigh(code)
"""
both_drivers = pytest.mark.both_drivers


@both_drivers
@pytest.mark.parametrize("plan", [RETURN, IN_BLOCK], ids=["graph", "block"])
async def test_a_run_stops_at_a_wait_and_a_signal_resumes_it_in_order(depot, plan):
    run = await depot.agent().execute(plan)
    [wait] = run.waits
    assert (run.status, run.questions, depot.calls) == ("waiting", [], [("label", "a")])
    assert (wait.signal, wait.due_at) == ("arrived", run.due_at)
    assert run.reason == f"`{wait.step}` waits for the signal `arrived`"
    assert depot.agent().load(run.id) == run
    while not [one for one in depot.agent().runs() if one.reason == run.reason]:  # noqa: ASYNC110
        await asyncio.sleep(0.05)  # Temporal's list lags

    run = await depot.agent().signal(run.id, "arrived", "b")
    assert (run.status, run.output, run.waits, run.due_at) == ("completed", "refund b", [], None)
    assert sorted(depot.calls[1:]) == [("refund", "b"), ("track", "a")]


@both_drivers
@pytest.mark.parametrize(
    "loop",
    [
        "got = [wait_for('n') for _ in range(3)]",
        "got = []\nwhile len(got) < 3:\n    got.append(wait_for('n'))",
    ],
)
async def test_early_signals_are_kept_and_used_once_each_in_order(depot, loop):
    agent = depot.agent()
    run = await agent.execute(f"wait_for('go')\n{loop}\nreturn got")
    for value in Decimal("1.50"), (1, 2):
        run = await agent.signal(run.id, "n", value)
    assert (run.kept_signals, [wait.signal for wait in run.waits]) == (["n", "n"], ["go"])
    run = await agent.signal(run.id, "go")
    assert (run.kept_signals, [wait.signal for wait in run.waits]) == ([], ["n"])
    assert (await agent.signal(run.id, "n", 3)).output == [Decimal("1.50"), (1, 2), 3]


async def test_a_signal_reaches_a_run_that_another_agent_is_running():
    started, release = asyncio.Event(), asyncio.Event()

    async def slow() -> None:
        started.set()
        await release.wait()

    running = asyncio.create_task(Agent([slow]).execute("slow()\nreturn wait_for('x')"))
    await started.wait()
    assert (await Agent([slow]).signal("last", "x", 7)).status == "running"
    release.set()
    assert (await running).output == 7


async def test_a_time_out_raises_in_the_plan_and_a_late_signal_is_not_taken(depot, clock):
    agent = depot.agent()
    run = await agent.execute(HANDLED)
    clock.advance(DAY - 60)
    assert (await agent.resume(run.id)).due_at == run.due_at
    clock.advance(60)
    await agent.signal(run.id, "arrived", "a")
    run = await depot.agent().resume(run.id)
    assert (run.output, run.kept_signals) == ("weigh late", ["arrived"])


async def test_a_signal_that_was_sent_in_time_counts_however_late_it_is_read(depot, clock):
    run = await depot.agent().execute(HANDLED)
    depot.agent().desk.signal(run.id, "arrived", "a")
    clock.advance(2 * DAY)
    assert (await depot.agent().resume(run.id)).output == "weigh a"


@both_drivers
async def test_a_time_out_of_zero_only_looks_for_a_kept_signal(depot):
    run = await depot.agent().execute(HANDLED.replace("timedelta(days=1)", "0"))
    assert run.output == "weigh late"


async def test_an_uncaught_time_out_stops_the_plan_and_a_retry_waits_again(depot, clock):
    agent = depot.agent()
    run = await agent.execute(RETURN.replace("refund(code)", "refund('a')"))
    clock.advance(DAY)
    run = await agent.resume(run.id)
    assert run.reason == "`code` failed: the signal `arrived` did not come in time"
    with pytest.raises(InputError, match=r"has ended as failed.*Retry the run"):
        await agent.signal(run.id, "arrived")
    assert (await agent.resume(run.id, retry=True)).due_at > clock.now()
    assert depot.calls == [("label", "a")]


async def test_a_revision_cannot_write_without_the_signal_that_never_came(depot, clock):
    agent = depot.agent("return refund('a')")
    run = await agent.execute(RETURN, repair=True)
    clock.advance(DAY)
    [question] = (await agent.resume(run.id)).questions
    assert "timed out" in question.text
    assert depot.made("refund") == []


async def test_waiting_counts_against_neither_the_time_limit_nor_the_steps(depot, clock):
    agent = depot.agent(limits=Limits(seconds=30, steps=3))
    run = await agent.execute(RETURN)
    clock.advance(DAY / 2)
    assert (await agent.signal(run.id, "arrived", "a")).status == "completed"


@pytest.mark.parametrize(
    "plan",
    [
        "if track('a'):\n    return 1\nwait_for('x')\nreturn 2",
        "try:\n    weigh('a')\n    wait_for('x')\nexcept Exception:\n    pass\nreturn 1",
    ],
)
async def test_a_wait_that_python_would_not_reach_takes_no_signal(depot, plan):
    depot.broken = {"weigh"}
    agent = depot.agent()
    run = await agent.execute(f"wait_for('go')\n{plan}")
    await agent.signal(run.id, "x")
    run = await agent.signal(run.id, "go")
    assert (run.output, run.kept_signals) == (1, ["x"])


async def test_nobody_is_asked_to_approve_a_call_beyond_a_wait(depot):
    agent = depot.agent()
    for plan in "pay('a')\nwait_for('x')\npay('b')\npay('c')", "while pay('a'):\n    wait_for('x')":
        run = await agent.execute(plan)
        assert [question.args for question in run.questions] == [{"code": "a"}]
    run = await agent.execute("pay('a')\nwait_for('x')\npay('b')\npay('c')")
    await agent.approve(run.id, run.questions[0].step)
    assert len((await agent.signal(run.id, "x")).questions) == 2


# Revisions

TWICE = "a = wait_for('n')\nrefund(a)\nb = wait_for('n')\nweigh(b)\nreturn label(b)"
LOOPING = "n = 0\nwhile n < 2:\n    n += 1\n    code = wait_for('n')\n    refund(code)\nweigh(code)"


@pytest.mark.parametrize(
    ("plan", "revision"),
    [
        (TWICE, TWICE.replace("weigh", "track")),
        (TWICE, "other = wait_for('n', timeout=5)\ntrack(other)\nreturn label(other)"),
        (TWICE, "track(b)\nreturn label(b)"),
        (LOOPING, LOOPING.replace("weigh", "track").replace("code", "other")),
        (LOOPING, LOOPING.replace("weigh", "track").replace("'n')", "'n', timeout=5)")),
    ],
)
async def test_a_revision_gets_the_signals_that_the_old_plan_had(depot, plan, revision):
    depot.broken = {"weigh"}
    agent = depot.agent(revision)
    run = await agent.execute(plan, repair=True)
    await agent.signal(run.id, "n", "1")
    run = await agent.signal(run.id, "n", "2")
    assert (run.status, depot.made("track"), len(run.revisions)) == ("completed", ["2"], 1)
    assert depot.made("refund") in (["1"], ["1", "2"])


async def test_a_revision_that_drops_a_wait_does_not_act_twice_on_its_signal(depot):
    depot.broken = {"weigh"}
    plan = "while True:\n    wait_for('n')\n    refund('a')\n    weigh('a')"
    agent = depot.agent("refund('a')\nwhile True:\n    refund(wait_for('n'))")
    run = await agent.execute(plan, repair=True)
    run = await agent.signal(run.id, "n", "b")
    assert (len(run.revisions), len(run.waits), depot.made("refund")) == (1, 1, ["a"])


@pytest.mark.parametrize("codes", [["a", "b", "c"], ["b", "c"]])
async def test_each_item_of_a_revised_loop_keeps_its_own_signal(codes):
    shipped = []

    def ship(code: str, paid: int, grams: int) -> None:
        shipped.append((code, paid))

    loop = "for code in {}:\n    paid = wait_for('paid')\n    ship(code, paid, grams{})\nreturn 1"
    agent = Agent([ship], ScriptedModel([loop.format(codes, ".get(code, 0)")]))
    plan = loop.format(["a", "b", "c"], "[code[0]]")
    run = await agent.execute(plan, inputs={"grams": {"a": 1, "c": 1}}, repair=True)
    for paid in 1, 2, 3:
        run = await agent.signal(run.id, "paid", paid)
    assert (run.status, shipped) == ("completed", [("a", 1), ("b", 2), ("c", 3)])


async def test_a_revision_does_not_wait_again_after_a_handled_time_out(depot, clock):
    depot.broken = {"weigh"}
    agent = depot.agent(HANDLED.replace("weigh", "track").replace("code", "other"))
    run = await agent.execute(HANDLED, repair=True)
    clock.advance(DAY)
    assert (await agent.resume(run.id)).output == "track late"
    assert depot.made("label") == ["reminder"]


async def test_a_read_is_made_again_after_a_wait_that_a_revision_adds(depot, without_trials):
    depot.broken = {"weigh"}
    revision = "wait_for('arrived')\nwhere = track('a')\nreturn where"
    agent = depot.agent("where = track('a')\nreturn weigh(where)", revision, signals=[ARRIVED])
    run = await agent.run("Where is it?")
    await agent.signal(run.id, "arrived", Parcel("a", 1))
    assert depot.made("track") == ["a", "a"]


# Sending


@both_drivers
async def test_a_signal_is_delivered_once_under_its_key_and_refused_after_the_end(depot):
    agent = depot.agent()
    run = await agent.execute("return [wait_for('n'), wait_for('n')]")
    for _ in range(2):
        assert (await agent.signal(run.id, "n", 1, key="first")).status == "waiting"
    with pytest.raises(InputError, match="this key and another value"):
        await agent.signal(run.id, "n", 2, key="first")
    for _ in range(2):
        assert (await agent.signal(run.id, "n", 2, key="second")).output == [1, 2]
    with pytest.raises(InputError, match="has ended as completed, so the signal `n` was not sent"):
        await agent.signal(run.id, "n", 3)


async def test_a_signal_is_refused_if_the_run_ends_while_it_is_being_sent(depot):
    agent = depot.agent()
    run = await agent.execute("wait_for('n')")
    with agent.runner.load_for_decision(run.id) as stale:
        await depot.agent().signal(run.id, "n", 1)
        with pytest.raises(InputError, match="has ended"):
            send(stale, {}, "n", 2, untrusted=False, key=None, by=None)


@pytest.mark.parametrize("plan", [RETURN, IN_BLOCK], ids=["graph", "block"])
async def test_a_write_that_depends_on_an_untrusted_signal_waits_for_approval(depot, plan):
    run = await depot.agent().execute(plan)
    [question] = (await depot.agent().signal(run.id, "arrived", "b", untrusted=True)).questions
    assert "untrusted data from `wait_for('arrived')`" in question.text
    assert depot.made("refund") == []


@pytest.mark.parametrize(
    ("name", "value", "problem"),
    [
        ("arived", None, "takes no signal `arived`. Did you mean `arrived`"),
        ("arrived", {"code": "a"}, "the signal `arrived` must be .*grams"),
        ("arrived", {"code": object(), "grams": 1}, "an object that cannot be stored"),
        ("", None, "name must be a string that is not empty"),
    ],
)
async def test_a_bad_signal_is_refused_and_the_run_still_waits(depot, name, value, problem):
    run = await depot.agent(signals=[ARRIVED]).execute("return wait_for('arrived').grams")
    with pytest.raises(InputError, match=problem):
        await depot.agent().signal(run.id, name, value)
    with pytest.raises(InputError, match="Use `signal` or `cancel`"):
        await depot.agent().answer(run.id, run.waits[0].step, 1)
    assert (await depot.agent().signal(run.id, "arrived", Parcel("a", 5))).output == 5


@pytest.mark.parametrize("arguments", ["given", "'x', timeout=given"])
async def test_a_wait_with_bad_arguments_fails(depot, arguments):
    plan = f"given = json.loads(text)\nwait_for({arguments})"
    run = await depot.agent().execute(plan, inputs={"text": "[1]"})
    assert (run.status, run.reason[-8:]) == ("failed", "not [1].")


@pytest.mark.parametrize("indent", ["", "while True:\n    "], ids=["graph", "block"])
async def test_a_signal_that_the_plan_uses_as_a_secret_is_not_stored(indent):
    def log_in(code: SecretStr) -> int:
        return len(code.get_secret_value())

    agent = Agent([log_in])
    run = await agent.execute(indent + "return log_in(wait_for('sms').code)")
    for _ in range(2):
        run = await agent.signal(run.id, "sms", {"code": "tango-4711", "to": "dana"}, key="1")
    with agent.runner.journal() as journal:
        stored = str(journal.store.rows("SELECT data FROM events UNION SELECT data FROM decisions"))
    assert (run.output, "tango" in stored, "dana" in stored) == (10, False, True)


# Declared signals


async def test_the_planner_sees_a_stub_for_each_declared_signal_and_its_trial_does_not_wait(depot):
    plan = "track('a')\nparcel = wait_for('arrived')\nreturn refund(parcel.code)"
    agent = depot.agent(plan, signals=[ARRIVED, Signal("lost", "The carrier has lost it.")])
    run = await agent.run("Refund a once it has arrived.")
    [request] = agent.model.requests
    timeout = "timeout: float | timedelta | None = None"
    assert (
        f'def wait_for(name: Literal["arrived"], {timeout}) -> Parcel:\n'
        '    """Pause until this has happened: The parcel has reached the depot.'
    ) in request.text
    assert f'def wait_for(name: Literal["lost"], {timeout}):' in request.text
    assert (len(run.trials), run.waits[0].schema["title"]) == (1, "Parcel")
    assert (await agent.signal(run.id, "arrived", Parcel("b", 1))).output == "refund b"


async def test_without_declared_signals_the_planner_neither_sees_nor_may_use_a_wait(depot):
    agent = depot.agent("return wait_for('x')", "return track('a')")
    assert (await agent.run("Track a.")).output == "track a"
    first, second = agent.model.requests
    assert "wait_for" not in first.text
    assert "there is no tool `wait_for`" in second.text


@pytest.mark.parametrize(
    ("plan", "problem"),
    [
        ("wait_for('arived')", "`name` of wait_for must be"),
        ("return wait_for('arrived').weight", "weight"),
        ("while True:\n    return wait_for('arrived').weight", "weight"),
        ("wait_for('arrived', timeout=[1])", "`timeout` of wait_for must be"),
    ],
)
async def test_the_checker_knows_the_names_and_types_of_declared_signals(depot, plan, problem):
    with pytest.raises(PlanError, match=problem):
        await depot.agent(signals=[ARRIVED, Signal("lost", "It is lost.")]).execute(plan)


async def test_a_tool_or_a_function_called_wait_for_replaces_the_built_in():
    @tool(effect="read")
    def wait_for(text: str) -> str:
        return f"found {text}"

    assert (await Agent([wait_for]).execute("return wait_for('a')")).output == "found a"
    for own in "def wait_for(n):\n    return n", "wait_for = lambda n: n":
        assert (await Agent().execute(f"{own}\nreturn wait_for(1)")).output == 1
    with pytest.raises(InputError, match="needs the name `wait_for`"):
        Agent([wait_for], signals=[ARRIVED])


@pytest.mark.parametrize(
    ("signals", "problem"),
    [(["arrived"], "is not a signal"), ([ARRIVED, ARRIVED], "declared twice")],
)
def test_a_bad_declaration_is_refused(signals, problem):
    with pytest.raises(InputError, match=problem):
        Agent(signals=signals)


async def test_a_saved_plan_keeps_the_name_of_its_signal(depot):
    agent = depot.agent("wait_for('arrived')\nreturn refund('a7')", signals=[ARRIVED])
    run = await agent.run("Refund a7 when it has arrived.")
    run = await agent.signal(run.id, "arrived", Parcel("a", 1))
    saved = agent.library.save(run, "refund")
    assert list(saved.inputs.values()) == ["a7"]
    assert (await agent.execute(saved, inputs=saved.inputs)).waits[0].signal == "arrived"


# Agent files and sub-agents

WAIT = call("wait_for", name="arrived", timeout=DAY)


@pytest.fixture
def clerk(isolated):
    signals = {"arrived": {"description": "A parcel is here.", "type": "string"}}
    write_agent("clerk", tools=["weigh"], signals=signals)


@both_drivers
async def test_an_agent_file_declares_signals_and_waits_in_its_tool_loop(depot, clerk):
    model = ScriptedAgents(clerk=[WAIT, WAIT, final()])
    agent = Agent.from_file("clerk.md", depot.tools, model)
    run = await agent.run()
    assert "A parcel is here." in model.requests["clerk"][0].text
    assert (await agent.signal(run.id, "arrived", "first parcel")).status == "waiting"
    assert "first parcel" in model.last_message("clerk")
    assert (await agent.signal(run.id, "arrived", "b")).status == "completed"


async def test_an_agent_that_amends_its_plan_with_another_wait_gets_another_signal(depot):
    write_agent("clerk", signals={"note": "A note has come."}, planning=NO_REFLECTION)
    first, second = ({"id": name, **call("wait_for", name="note")} for name in "ab")
    model = ScriptedAgents(clerk=[submit(first), amend(second), final()])
    agent = Agent.from_file("clerk.md", depot.tools, model)
    run = await agent.signal((await agent.run()).id, "note", 1)
    assert [wait.step for wait in run.waits] == ["b"]


@both_drivers
async def test_a_sub_agent_gets_signals_through_its_root_and_holds_up_later_steps(depot, clerk):
    model = ScriptedAgents(clerk=[WAIT, WAIT, final()])
    agent = Agent(depot.tools, model, subagents=["clerk.md"])
    run = await agent.execute("wait_for('go')\nsub = clerk(goal='Wait')\nreturn track('a')")
    await agent.signal(run.id, "arrived", "first parcel")
    run = await agent.signal(run.id, "go")
    [wait] = run.waits
    assert wait.step.startswith("sub/")
    assert (wait.due_at, wait.schema, depot.calls) == (run.due_at, {"type": "string"}, [])
    assert "first parcel" in model.last_message("clerk")
    assert (await agent.signal(run.id, "arrived", "b")).output == "track a"


async def test_a_sub_agent_is_told_of_a_time_out_and_of_untrusted_data(depot, clerk, clock):
    model = ScriptedAgents(clerk=[WAIT, WAIT, final()])
    agent = Agent(depot.tools, model, subagents=["clerk.md"])
    run = await agent.execute("return refund(clerk(goal='Wait').message)")
    clock.advance(DAY)
    await agent.resume(run.id)
    assert "did not come in time" in model.last_message("clerk")
    [question] = (await agent.signal(run.id, "arrived", "a", untrusted=True)).questions
    assert "untrusted" in question.text


async def test_a_sub_agent_that_is_called_again_gets_the_signal_of_the_one_that_failed(
    depot, clerk
):
    write_agent("lead", subagents=["clerk"], planning=NO_REFLECTION)
    first, again = ({"id": "sub", **delegate("clerk", goal=goal)} for goal in ("Wait", "Again"))

    async def finish():
        if "Again" not in model.requests["clerk"][-1].text:
            raise ModelError("cannot reach it")
        return final()

    model = ScriptedAgents(lead=[submit(first), amend(again), final()], clerk=[WAIT, finish])
    agent = Agent.from_file("lead.md", depot.tools, model)
    run = await agent.signal((await agent.run()).id, "arrived", "first parcel")
    assert (run.status, run.steps["sub@1"].status) == ("completed", "failed")
    assert "first parcel" in model.last_message("clerk")


async def test_a_json_plan_waits_in_the_steps_that_depend_on_the_wait(depot):
    steps = [
        {"id": "code", "tool": "wait_for", "args": {"name": "arrived", "timeout": "PT1H"}},
        {"id": "paid", "tool": "refund", "args": {"code": "{{code}}"}},
    ]
    agent = Agent(depot.tools, ScriptedModel([]))
    run = await agent.execute(json.dumps({"steps": steps}))
    assert run.due_at
    await agent.signal(run.id, "arrived", "a")
    assert depot.calls == [("refund", "a")]


@pytest.mark.parametrize("is_loop", [False, True])
async def test_no_call_of_a_json_plan_starts_ahead_of_a_wait_that_does_not_need_it(depot, is_loop):
    steps = [
        {"id": "came", "tool": "wait_for", "args": {"name": "arrived"}, "depends_on": ["sent"]},
        {"id": "paid", "tool": "refund", "args": {"code": "a"}},
        {"id": "seen", "tool": "track", "args": {"code": "a"}},
        {"id": "sent", "tool": "label", "args": {"code": "a"}},
    ]
    loop = {"id": "each", "for": "item", "in": [1], "steps": steps}
    agent = depot.agent()
    run = await agent.execute(json.dumps({"steps": [loop] if is_loop else steps}))
    assert (run.status, depot.calls) == ("waiting", [("label", "a")])
    assert (await agent.signal(run.id, "arrived")).status == "completed"
    assert sorted(depot.calls[1:]) == [("refund", "a"), ("track", "a")]


@pytest.mark.parametrize(
    "waiting",
    [
        {"tool": "clerk", "args": {"goal": "Wait"}},
        {"code": "time.sleep(3600)"},
        {"code": "wait_for('arrived')", "tools": {"wait_for": "wait_for"}},
    ],
    ids=["sub-agent", "sleep", "block"],
)
async def test_an_indirect_wait_holds_the_later_calls_of_a_json_plan(depot, clock, waiting):
    write_agent("clerk", description="Waits.", signals={"arrived": "A parcel is here."})
    steps = [{"id": "came", **waiting}, {"id": "paid", "tool": "refund", "args": {"code": "a"}}]
    agent = Agent(depot.tools, ScriptedAgents(clerk=[WAIT, final()]), subagents="clerk.md")
    run = await agent.execute(json.dumps({"version": 2, "steps": steps}))
    assert (run.status, depot.calls) == ("waiting", [])
    agent.desk.signal(run.id, "arrived")
    clock.advance(3600)
    assert ((await agent.resume(run.id)).status, depot.calls) == ("completed", [("refund", "a")])


@pytest.mark.parametrize("has_plan", [False, True])
async def test_an_agent_does_not_make_the_write_that_it_lists_after_a_wait(depot, clock, has_plan):
    planning = {"planning": NO_REFLECTION} if has_plan else {}
    write_agent("clerk", tools=["refund"], signals={"arrived": "A parcel is here."}, **planning)
    calls = [WAIT, call("refund", code="a")]
    plan = submit(*({"id": name, **one} for name, one in zip("ab", calls, strict=True)))
    model = ScriptedAgents(clerk=[plan if has_plan else calls, final()])
    agent = Agent.from_file("clerk.md", depot.tools, model)
    run = await agent.run()
    assert (run.status, depot.calls) == ("waiting", [])
    clock.advance(DAY)
    assert (await agent.resume(run.id)).is_over
    assert depot.calls == []
