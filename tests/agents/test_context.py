import sqlite3
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import SecretStr
from support.turns import ScriptedAgents, call, delegate, final, write_agent

from foreplan import Agent, InputError, current_step, otel, tool
from foreplan.evals import evaluate, load_cases
from foreplan.runtime import secrets
from foreplan.testing import ScriptedModel

pytestmark = pytest.mark.both_drivers

CONTEXT = {"user": "zq-user-7", "credit": Decimal("1.50"), "days": [date(2026, 1, 2)]}


@pytest.fixture
def seen():
    return []


@pytest.fixture
def tools(seen):
    @tool(effect="read")
    def look() -> int:
        seen.append(dict(current_step().context))
        return 1

    @tool(approve=True)
    async def pay() -> int:
        seen.append(dict(current_step().context))
        return 2

    return [look, pay]


async def test_tools_get_the_exact_context_also_after_an_approval_elsewhere(tools, seen):
    run = await Agent(tools).execute("look()\nreturn pay()", context=CONTEXT)
    run = await Agent(tools).approve(run.id, run.questions[0].step)
    assert (run.output, run.context, seen) == (2, CONTEXT, [CONTEXT, CONTEXT])


async def test_sub_agents_get_the_context_and_no_model_does(tools, seen):
    write_agent("lead", subagents=["helper"])
    write_agent("helper", tools=["look", "pay"])
    model = ScriptedAgents(
        lead=[delegate("helper", goal="Help"), final()], helper=[call("look"), call("pay"), final()]
    )
    run = await Agent.from_file("lead.md", tools, model).run("Go", context=CONTEXT)
    run = await Agent.from_file("lead.md", tools, model).approve(run.id, run.questions[0].step)
    assert (run.status, seen) == ("completed", [CONTEXT, CONTEXT])
    assert not any("zq-user" in sent.text for each in model.requests.values() for sent in each)


async def test_no_planner_reviser_subgoal_or_think_sees_the_context(tools, seen, without_trials):
    replies = ["return 1 / (look() - 1)", 'return subgoal("Look")', 'look()\nreturn think("Hi")']
    model = ScriptedModel([*replies, "Hello"])
    run = await Agent(tools, model).run("Look", context=CONTEXT)
    assert (run.output, len(run.revisions), seen[-1]) == ("Hello", 1, CONTEXT)
    assert not any("zq-user" in request.text for request in model.requests)


async def test_a_tool_cannot_change_the_context():
    @tool
    def tamper() -> list:
        context = current_step().context
        with pytest.raises(TypeError):
            context["roles"] = []
        context["roles"].append("admin")
        return context["roles"]

    run = await Agent([tamper]).execute("tamper()\nreturn tamper()", context={"roles": ["guest"]})
    assert (run.output, run.context) == (["guest", "admin"], {"roles": ["guest"]})


async def test_an_approve_predicate_gets_the_context():
    @tool(approve=lambda args: current_step().context["role"] != "staff")
    def refund() -> None: ...

    agent = Agent([refund])
    runs = [await agent.execute("refund()", context={"role": r}) for r in ("staff", "guest")]
    assert [run.status for run in runs] == ["completed", "waiting"]


async def test_a_read_that_is_repeated_for_its_secret_gets_the_context():
    @tool(effect="read")
    def log_in() -> SecretStr:
        return SecretStr(f"token-of-{current_step().context['user']}")

    @tool(approve=True)
    def send(token: SecretStr) -> bool:
        return token.get_secret_value() == "token-of-ann"

    agent = Agent([log_in, send])
    run = await agent.execute("return send(log_in())", context={"user": "ann"})
    del secrets._texts_by_run[run.id]  # as a restart does
    assert (await agent.approve(run.id, run.questions[0].step)).output is True


@pytest.mark.local
@pytest.mark.parametrize(
    ("context", "problem"),
    [
        ("u7", "must be a dict"),
        ({1: "u7"}, "string keys"),
        ({"db": [sqlite3]}, "`db` holds an object of type module, which cannot be stored"),
        ({"auth": {"token": SecretStr("hunter2")}}, "`auth` holds a secret"),
    ],
)
async def test_context_that_cannot_be_stored_is_refused(tools, seen, context, problem):
    with pytest.raises(InputError, match=problem):
        await Agent(tools).execute("look()", context=context)
    assert seen == []


@pytest.mark.local
async def test_a_secret_that_the_context_quotes_is_not_stored(tools, seen):
    inputs, context = {"key": SecretStr("k9Zx71Qw0Lm3")}, {"header": "Bearer k9Zx71Qw0Lm3"}
    agent = Agent(tools)
    run = await agent.execute("look()", inputs=inputs, context=context)
    assert seen == [context]
    assert "k9Zx71Qw0Lm3" not in agent.load(run.id).context["header"]


@pytest.mark.local
async def test_a_call_waits_for_a_secret_of_the_context_that_has_gone(tools, seen):
    inputs, context = {"key": SecretStr("k9Zx71Qw0Lm3")}, {"header": "Bearer k9Zx71Qw0Lm3"}

    @tool
    def forget() -> None:
        del secrets._texts_by_run[current_step().run_id]

    agent = Agent([*tools, forget])
    run = await agent.execute("forget()\nlook()", inputs=inputs, context=context)
    assert (run.status, seen) == ("waiting", [])
    await agent.resume(run.id, inputs=inputs)
    assert seen == [context]


@pytest.mark.local
async def test_a_case_gives_its_context(tools, seen):
    Path("look.plan").write_text("return look()")
    Path("case.md").write_text("---\nplan: look.plan\ncontext: {user: ann}\n---\n")
    assert (await evaluate(load_cases("case.md")[0], Agent(tools))).passed
    assert seen == [{"user": "ann"}]


@pytest.mark.local
async def test_no_span_has_the_context(tools):
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    otel.instrument(provider, content=True)
    try:
        await Agent(tools, ScriptedModel(["return look()"])).run("Look up", context=CONTEXT)
    finally:
        otel.uninstrument()
    exported = "".join(span.to_json() for span in spans.get_finished_spans())
    assert "Look up" in exported
    assert "zq-user" not in exported


@pytest.mark.local
async def test_a_dry_run_has_the_context_and_a_stream_does_not(tools, seen):
    agent = Agent(tools)
    await agent.dry_run("look()", context=CONTEXT, reads=True)
    assert seen == [CONTEXT]
    async with agent.stream(agent.execute("look()", context=CONTEXT)) as events:
        streamed = str([event async for event in events])
    assert "run_started" in streamed
    assert "zq-user" not in streamed
