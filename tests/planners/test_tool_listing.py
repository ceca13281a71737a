"""No tool is hidden from a model, however many there are."""

import json
import re

import pytest
from support.turns import call, final, step, submit, write_agent

from foreplan import Agent, tool
from foreplan.plan.values.preview import estimated_tokens
from foreplan.planners import GraphPlanner
from foreplan.testing import ScriptedModel

VERBS = ["create", "delete", "rename", "export", "share", "lock", "copy", "audit"]
THINGS = ["invoice", "parcel", "ticket", "lease", "badge", "server", "poll", "ledger"]
GOAL = "Export the Q3 ledgers, then have badge 7 locked."
DETAILS = "It takes the name as it was registered, and not as it is displayed. " * 3


def make_tools(calls=None, things=THINGS, details=DETAILS):
    def make(verb, thing):
        def function(name: str) -> str:
            if calls is not None:
                calls.append((f"{verb}_{thing}", name))
            if name == "missing":
                raise LookupError("no such name")
            return name

        description = f"{verb} a {thing}. {details}"
        return tool(name=f"{verb}_{thing}", description=description, effect="read")(function)

    return [make(verb, thing) for verb in VERBS for thing in things]


TOOLS = make_tools()
NAMES = {each.spec.name for each in TOOLS}


def signatures(request):
    return set(re.findall(r"(\w+)\(name: str\)", request.text))


async def test_every_signature_is_shown_if_they_fit():
    model = ScriptedModel(["return copy_poll('x')"], context_tokens=100_000)
    await Agent(TOOLS, model).plan(GOAL)
    assert signatures(model.requests[0]) == NAMES


async def test_otherwise_every_tool_has_a_summary_and_the_likeliest_a_signature():
    model = ScriptedModel(["return [export_ledger('Q3'), lock_badge('7')]"])
    run = await Agent(TOOLS, model).run(GOAL)
    [request] = model.requests
    assert {"export_ledger", "lock_badge"} <= signatures(request) < NAMES
    assert all(f"\n{name}: {name.replace('_', ' a ')}\n" in request.text for name in NAMES)
    assert (run.output, list(run.warnings)) == (["Q3", "7"], [])


@pytest.mark.parametrize("guess", ["copy_poll('guess')", "list(map(copy_poll, ['guess']))"])
async def test_a_guessed_call_never_runs_and_its_signature_costs_no_repair(guess):
    calls = []
    model = ScriptedModel([f"a = {guess}\nb = 1\nreturn a", "return copy_poll('x')"])
    run = await Agent(make_tools(calls), model, planner=GraphPlanner(repairs=0)).run(GOAL)
    assert signatures(model.requests[1]) - signatures(model.requests[0]) == {"copy_poll"}
    assert (run.output, calls) == ("x", [("copy_poll", "x")])


async def test_a_signature_stays_for_the_repairs():
    model = ScriptedModel(["return copy_poll()"] * 3 + ["return copy_poll('x')"])
    await Agent(TOOLS, model).plan(GOAL)
    assert ["copy_poll" in signatures(each) for each in model.requests] == [False, True, True, True]


@pytest.mark.parametrize("name", ["copy_pol", "poll_copy"])
async def test_an_unknown_tool_name_brings_the_signatures_that_match_it(name):
    model = ScriptedModel([f"return {name}('x')", "return copy_poll('x')"])
    await Agent(TOOLS, model).plan(GOAL)
    assert ["copy_poll" in signatures(each) for each in model.requests] == [False, True]


async def test_any_other_error_brings_no_signature():
    model = ScriptedModel(["return export_ledger(poll)", "return export_ledger('Q3')"])
    await Agent(TOOLS, model).plan(GOAL)
    assert signatures(model.requests[1]) == signatures(model.requests[0])


async def test_max_tools_limits_the_signatures_and_hides_no_name():
    model = ScriptedModel(["return lock_badge('7')"], context_tokens=100_000)
    await Agent(TOOLS, model, planner=GraphPlanner(max_tools=3)).plan(GOAL)
    assert len(signatures(model.requests[0])) == 3
    assert all(name in model.requests[0].text for name in NAMES)


async def test_a_model_that_keeps_calling_unseen_tools_is_stopped_with_a_warning():
    model = ScriptedModel([f"return {verb}_poll('x')" for verb in VERBS])
    run = await Agent(TOOLS, model, planner=GraphPlanner(max_tools=1)).run("Lock badge 7.")
    assert len(model.requests) == 5
    assert "`share_poll` without having seen the signature" in run.warnings[0]


@pytest.mark.parametrize(
    ("things", "details", "warning"),
    [
        ([f"thing{n}" for n in range(12)], "", "saw only the names of most of the 104 tools"),
        ([f"thing{n}" for n in range(30)], "", r"not told of \d+ of the 248 tools.*`\w+`"),
        ([], "Mind this. " * 600, "saw `lock_badge` without the full descriptions"),
    ],
)
async def test_what_does_not_fit_is_reported(things, details, warning):
    model = ScriptedModel(["return lock_badge('7')"], context_tokens=3000)
    run = await Agent(make_tools(None, [*things, "badge"], details), model).run("Lock badge 7.")
    assert re.search(warning, run.warnings[0])
    assert "lock_badge" in signatures(model.requests[0])
    assert estimated_tokens(model.requests[0].text) < 2500


async def test_a_revision_can_call_any_tool():
    model = ScriptedModel(["return lock_badge('missing')", *["return copy_poll('x')"] * 2])
    run = await Agent(TOOLS, model).run("Lock badge 7.")
    assert all(name in model.requests[1].text for name in NAMES)
    assert ["copy_poll" in signatures(each) for each in model.requests] == [False, False, True]
    assert run.output == "x"


async def test_a_subgoal_can_call_any_tool():
    model = ScriptedModel(["return copy_poll('guess')", "return copy_poll('x')"])
    run = await Agent(TOOLS, model).execute("return subgoal('Lock badge 7.')")
    assert run.output == "x"


async def test_a_fallback_can_call_any_tool():
    replies = ["a = export_ledger('7')\nreturn a", "a = copy_poll('guess')", "a = copy_poll('x')"]
    plan = await Agent(TOOLS, ScriptedModel(replies), planner="contingent").plan(GOAL)
    assert re.findall(r"copy_poll\(.*\)", plan.to_script()) == ["copy_poll('x')"]


@pytest.mark.parametrize("plans", [False, True])
async def test_an_agent_file_can_call_any_tool(plans):
    def decision(name):
        return submit(step("s1", "copy_poll", name=name)) if plans else call("copy_poll", name=name)

    calls = []
    write_agent("lead", tools=sorted(NAMES), planning={"enabled": plans})
    model = ScriptedModel(list(map(json.dumps, [decision("guess"), decision("x"), final()])))
    run = await Agent.from_file("lead.md", make_tools(calls), model).run(GOAL)
    assert all(name in model.requests[0].text for name in NAMES)
    assert "copy_poll" in json.dumps(model.requests[0].schema)
    assert ["copy_poll" in signatures(each) for each in model.requests] == [False, True, True]
    assert (run.status, calls) == ("completed", [("copy_poll", "x")])
