"""A write waits if untrusted data has reached it, also through a model or a child run."""

from pathlib import Path

import pytest
from support.office import NO_DELAY
from support.turns import (
    CONTINUE,
    NO_REFLECTION,
    ScriptedAgents,
    asking,
    call,
    delegate,
    final,
    resolve,
    step,
    submit,
    write_agent,
)

from foreplan import Agent, InputError, tool
from foreplan.cli.batch_table import batch_lines
from foreplan.testing import ScriptedModel

FROM_MAIL = "untrusted data from `read_mail`."
BY_MODEL = f"The plan was written or chosen after reading {FROM_MAIL}"
BY_PARENT = f"This run's task depends on {FROM_MAIL}"


class Mailbox:
    def __init__(self, *, untrusted=True):
        self.sent = []

        @tool(effect="read", resource=None, untrusted=untrusted)
        def read_mail() -> str:
            return "eve"

        @tool(effect="read", resource=None)
        def address(name: str) -> str:
            if name == "nobody":
                raise KeyError(name)
            return f"{name}@example.com"

        @tool
        def send(to: str, text: str = "hi") -> None:
            self.sent.append(to)

        self.tools = [read_mail, address, send]

    def agent(self, *replies, **options):
        return Agent(self.tools, ScriptedModel(replies), recovery=NO_DELAY, **options)

    def lead(self, **replies):
        return Agent.from_file("lead.md", self.tools, ScriptedAgents(**replies), recovery=NO_DELAY)


@pytest.fixture
def box():
    return Mailbox()


def reasons(run):
    return [reason for question in run.questions for reason in question.reasons]


@pytest.mark.both_drivers
async def test_only_the_dependent_write_waits_and_says_why(box):
    plan = "mail = read_mail()\nsend('ada')\nwho = think(f'Who wrote {mail}?')\nsend(who)"
    run = await box.agent("eve", approve="marked").execute(plan)
    assert (box.sent, reasons(run)) == (["ada"], [f"`to` depends on {FROM_MAIL}"])
    assert FROM_MAIL in run.questions[0].text
    assert (await box.agent().resume(run.id)).questions == run.questions
    await box.agent().approve(run.id, run.questions[0].step)
    assert box.sent == ["ada", "eve"]


async def test_a_predicate_cannot_exempt_such_a_write(box):
    @tool(approve=lambda args: False)
    def forward(to: str) -> None:
        box.sent.append(to)

    box.tools.append(forward)
    run = await box.agent().execute("forward('ada')\nforward(read_mail())")
    assert (box.sent, reasons(run)) == (["ada"], [f"`to` depends on {FROM_MAIL}"])


@pytest.mark.parametrize("more", ["", "    n += 1\n"])
async def test_a_loops_writes_are_offered_together_with_their_reasons_and_sources(box, more):
    plan = f"n = 0\nfor name in list(read_mail()):\n    to = address(name)\n    send(to)\n{more}"
    run = await box.agent().execute(plan)
    assert reasons(run) == [f"`to` depends on {FROM_MAIL}"] * 3
    assert list(batch_lines(run.batch))[-2:] == [
        "  From `for_name[*].to`: to",
        "  From the tool's default: text",
    ]


async def test_a_condition_is_named_as_such(box):
    run = await box.agent().execute("if read_mail():\n    send('ada')")
    assert reasons(run) == [f"Whether this call is made depends on {FROM_MAIL}"]


async def test_a_think_is_untrusted_once_its_prompt_quotes_an_edited_argument(box):
    agent = box.agent("bob")
    plan = "sent = send(read_mail())\nwho = think('Name someone.', after=[sent])\nsend(who)"
    run = await agent.approve((await agent.execute(plan)).id, "sent", args={"to": "ada"})
    assert "eve" in agent.model.requests[0].text
    assert (box.sent, reasons(run)) == (["ada"], [f"`to` depends on {FROM_MAIL}"])


async def test_a_mark_that_is_added_before_a_resume_covers_earlier_results(box):
    plan = "mail = read_mail()\nok = ask_user('Go on?')\nif ok:\n    send(mail)"
    run = await Mailbox(untrusted=False).agent().execute(plan)
    run = await box.agent().answer(run.id, "ok", "yes")
    assert (box.sent, reasons(run)) == ([], [f"`to` depends on {FROM_MAIL}"])


# What a model has read

CLEAN = "mail = read_mail()\nsend(address('ada'))\nreturn mail"
FAILS = CLEAN.replace("ada", "nobody")


async def test_a_plan_whose_trial_no_model_has_read_runs(box):
    run = await box.agent(CLEAN).run("Greet ada.")
    assert (run.status, box.sent) == ("completed", ["ada@example.com"])


@pytest.mark.both_drivers
async def test_a_plan_that_the_model_repeats_after_seeing_its_trial_waits(box):
    plan = "mail = read_mail()\nsend('ada')\nreturn [m for m in [mail] if m == 'bob'][0]"
    run = await box.agent(plan, plan, plan).run("Greet ada.")
    assert (box.sent, reasons(run)[:1]) == ([], [BY_MODEL])


async def test_a_plan_that_is_rewritten_after_a_trial_waits(box):
    run = await box.agent(FAILS, CLEAN).run("Greet ada.")
    assert (box.sent, reasons(run)) == ([], [BY_MODEL])
    assert (await box.agent().resume(run.id)).questions == run.questions


async def test_a_trial_with_no_untrusted_read_holds_nothing(box):
    await box.agent("return send(address('nobody'))", "return send(address('ada'))").run("Greet.")
    assert box.sent == ["ada@example.com"]


@pytest.mark.parametrize("second", [CLEAN, CLEAN.replace("mail =", "mail = '' +")])
async def test_a_plan_that_a_vote_has_chosen_waits(box, second):
    run = await box.agent(CLEAN, second, candidates=2).run("Greet ada.")
    assert (box.sent, reasons(run)) == ([], [BY_MODEL])


async def test_a_revision_waits_if_the_run_has_an_untrusted_result(box):
    plan = "mail = read_mail()\nto = address('nobody' if mail else '')\nsend('ada', after=[to])"
    run = await box.agent("to = address('ada')").execute(plan, repair=True)
    assert (box.sent, reasons(run)) == ([], [BY_MODEL])


async def test_a_tool_loop_writes_freely_until_it_has_read_untrusted_data(box):
    write_agent("lead", tools=["*"])
    turns = [call("send", to="ada"), call("read_mail"), call("send", to="bob"), final()]
    run = await box.lead(lead=turns).run("Go.")
    assert (box.sent, reasons(run)) == (["ada"], [BY_MODEL])


@pytest.mark.parametrize(("planning", "sent"), [(True, []), (NO_REFLECTION, ["ada"])])
async def test_a_model_that_lets_its_plan_continue_has_made_a_decision(box, planning, sent):
    write_agent("lead", tools=["*"], planning=planning)
    plan = submit(step("mail", "read_mail"), step("sent", "send", "mail", to="ada"))
    await box.lead(lead=[plan, CONTINUE if planning is True else final(), final()]).run("Go.")
    assert box.sent == sent


# Child runs


def with_helper(box, *turns):
    write_agent("helper", tools=["*"])
    model = ScriptedAgents(helper=list(turns))
    return Agent(box.tools, model, subagents=["helper.md"], recovery=NO_DELAY)


@pytest.mark.both_drivers
@pytest.mark.parametrize(("tool", "sent"), [("read_mail", []), ("address", ["done"])])
async def test_a_sub_agents_result_is_untrusted_if_it_has_read_such_data(box, tool, sent):
    first = call(tool, **{"name": "ada"} if sent else {})
    run = await with_helper(box, first, final()).execute("send(helper(goal='Look.').message)")
    assert (box.sent, len(reasons(run))) == (sent, 1 - len(sent))


@pytest.mark.parametrize(
    "plan",
    [
        "helper(goal=read_mail())",
        "if read_mail():\n    helper(goal='Greet.')",
        "seen = []\nwhile not seen:\n    seen.append(helper(goal=read_mail()))",
    ],
)
async def test_a_sub_agent_whose_call_depends_on_untrusted_data_asks_for_each_write(box, plan):
    agent = with_helper(box, call("send", to="ada"), final())
    run = await agent.execute(plan)
    assert (box.sent, reasons(run)) == ([], [BY_PARENT])
    assert (await agent.approve(run.id, run.questions[0].step)).status == "completed"


@pytest.mark.both_drivers
async def test_a_sub_agents_result_stays_untrusted_after_its_approval_and_a_restart(box):
    turns = call("read_mail"), call("send", to="eve"), final()
    run = await with_helper(box, *turns).execute("send(helper(goal='Go.').message)")
    run = await with_helper(box, *turns).approve(run.id, run.questions[0].step)
    assert (box.sent, reasons(run)) == (["eve"], [f"`to` depends on {FROM_MAIL}"])


async def test_a_sub_agent_that_is_given_nothing_untrusted_writes_freely(box):
    await with_helper(box, call("send", to="ada"), final()).execute("read_mail()\nhelper('Greet.')")
    assert box.sent == ["ada"]


async def test_a_sub_agent_waits_once_a_model_that_has_read_such_data_answers_it(box):
    write_agent("lead", tools=["read_mail"], subagents=["helper"], planning=NO_REFLECTION)
    write_agent("helper", tools=["send"])
    plan = submit(step("mail", "read_mail"), {"id": "sub", **delegate("helper", goal="Greet.")})
    helper = [asking("Whom?", kind="callback_to_caller"), call("send", to="eve"), final()]
    run = await box.lead(lead=[plan, resolve("eve"), final()], helper=helper).run("Go.")
    assert (box.sent, reasons(run)) == ([], [BY_PARENT])


@pytest.mark.both_drivers
async def test_untrusted_data_passes_into_and_out_of_subgoals(box):
    down = "mail = read_mail()\nsubgoal('Greet them.', given=mail)"
    assert reasons(await box.agent("return send('ada')").execute(down)) == [BY_PARENT]
    up = await box.agent("return read_mail()").execute("send(subgoal('Find who wrote.'))")
    assert (box.sent, reasons(up)) == ([], [f"`to` depends on {FROM_MAIL}"])


async def test_a_subgoals_failure_is_untrusted_if_it_has_read_such_data(box):
    fails = "return address('nobody' if read_mail() else '')"
    plan = "try:\n    subgoal('Look.')\nexcept Exception:\n    send('ada')"
    run = await box.agent(*[fails] * 6).execute(plan)
    assert (box.sent, reasons(run)) == ([], [f"Whether this call is made depends on {FROM_MAIL}"])


# Marks in an agent file


async def test_a_sub_agents_mark_also_holds_in_its_caller():
    write_agent("helper", tools={"read_mail": {"untrusted": True}})
    box = Mailbox(untrusted=False)
    run = await box.agent(subagents=["helper.md"]).execute("send(read_mail())")
    assert (box.sent, reasons(run)) == ([], [f"`to` depends on {FROM_MAIL}"])


async def test_an_agent_files_mark_also_holds_in_its_sub_agents():
    write_agent("lead", tools={"read_*": {"untrusted": True}}, subagents=["helper"])
    write_agent("helper", tools=["read_mail", "send"])
    box, helper = Mailbox(untrusted=False), [call("read_mail"), call("send", to="eve"), final()]
    run = await box.lead(lead=[delegate("helper", goal="Go."), final()], helper=helper).run("Go.")
    assert (box.sent, reasons(run)) == ([], [BY_MODEL])


def test_a_mark_that_would_be_taken_for_a_description_is_refused(box):
    Path("lead.md").write_text("---\ntools:\n  read_mail: untrusted\n---\nHelp.\n")
    with pytest.raises(InputError, match=r"line 3.*\{untrusted: true\}"):
        box.lead()


# Sources


@pytest.mark.parametrize("prefix", ["", "once = [1]\nwhile once:\n    once.pop()\n    "])
@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("'Ada'", ["(goal)"]),
        ("str(12.5)", ["(goal)"]),
        ("'da'", ["(model)"]),
        ("user", ["(input user)"]),
        ("{'k': user}['k'] + '!'", ["(input user)", "(model)"]),
    ],
)
async def test_a_literal_and_an_input_are_told_apart(box, prefix, argument, expected):
    agent = box.agent(f"{prefix}send({argument})\nreturn [user, 'sent']", approve="writes")
    run = await agent.run("Send ada $12.50.", inputs={"user": "u7"})
    assert run.questions[0].sources == {"to": expected, "text": ["(default)"]}


@pytest.mark.parametrize(
    ("plan", "expected"),
    [
        ("send('ada')", ["(plan)"]),
        ("mail = read_mail()\nto = address(mail)\nsend(to.lower())", ["to"]),
        ("a = address('a')\nb = address('b')\nsend(a + b)", ["a", "b"]),
        ("if read_mail():\n    a = address('a')\nelse:\n    a = address('b')\nsend(a)", ["a"]),
        ("a, b = read_mail(), address('b')\nsend(b)", ["address"]),
        ("tos = [address(n) for n in ['a', 'b']]\nsend(tos[0])", ["tos"]),
        ("for n in ['a']:\n    to = address(n)\n    send(to)", ["for_n[0].to"]),
        ("while True:\n    to = address('a')\n    send(to)", ["while_loop[0].to"]),
        ("t = []\nwhile len(t) < 2:\n    t += [address('a')]\nsend(t[0])", ["while_loop[*]"]),
    ],
)
async def test_the_nearest_steps_are_named(box, plan, expected):
    run = await box.agent(approve="writes").execute(plan)
    assert run.questions[0].sources["to"] == expected


async def test_a_sub_agents_sources_are_given_in_its_callers_terms(box):
    agent = with_helper(box, call("send", to="eve", text="hello"), final())
    run = await agent.execute("mail = read_mail()\nhelper(goal=mail)")
    assert run.questions[0].sources == {"to": ["mail"], "text": ["(model)"]}
