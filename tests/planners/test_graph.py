"""The default planner: parsing replies, repairing plans and starting reads early."""

import asyncio
from dataclasses import dataclass
from textwrap import indent

import pytest
from support.shop import Shop

from foreplan import Agent, ModelError, PlanError, tool
from foreplan.testing import Finish, Reply, ScriptedModel

PLAN = 'hit = search(query="real")\nreturn hit\n'
DECOY = 'hit = search(query="decoy")\nsend_mail(to="a", text="b")\n'


async def test_a_simple_question_costs_one_model_call():
    run = await Shop().agent('return "Paris"').run("What is the capital of France?")
    assert (run.output, run.usage.model_calls, run.steps) == ("Paris", 1, {})


async def test_without_tools_a_reply_in_prose_is_the_answer():
    run = await Agent(model=ScriptedModel(["It is Paris."])).run("Capital of France?")
    assert (run.output, run.usage.model_calls) == ("It is Paris.", 1)


async def test_a_plan_with_no_output_ends_with_an_answer_from_its_results():
    script = "fee = search('fee')\nif not fee:\n    search('x')\n"
    script += "try:\n    live_rate('GBP')\nexcept:\n    pass"
    agent = Shop().agent(script, "12 pounds")
    assert (await agent.run("What is the fee?")).output == "12 pounds"
    assert "fee: The fee is about 12 pounds." in agent.model.requests[1].text


async def test_the_final_answer_sees_the_calls_of_a_block_and_what_it_printed():
    agent = Shop().agent("for word in ['fee']:\n    search(word)\n    print(6 * 7)", "12 pounds")
    assert (await agent.run("What is the fee?")).output == "12 pounds"
    assert "The fee is about 12 pounds." in agent.model.requests[1].text
    assert "42" in agent.model.requests[1].text


async def test_an_invalid_plan_sends_no_mail_and_one_repair_lists_every_diagnostic():
    shop = Shop()
    invalid = (
        'send_mail(to="a@example.com", text="early")\n'
        'order = find_order(id="A1")\n'
        'refund(order=lookup(order.totl), amount="ten")\n'
    )
    agent = shop.agent(invalid, PLAN)
    run = await agent.run("Refund A1.")
    assert (run.status, shop.calls) == ("completed", [("search", "real")])
    repair = agent.model.requests[1].messages[-1].content
    assert repair.count('- `refund(order=lookup(order.totl), amount="ten")`: ') == 3
    for message in "no tool `lookup`", "must be float", "no field `totl`":
        assert message in repair


async def test_repair_is_bounded():
    agent = Shop().agent(*["nope()"] * 9)
    run = await agent.run("Do it.")
    assert (run.status, run.plan, run.usage.model_calls) == ("failed", None, 3)
    assert "no valid plan in 3 tries" in run.reason
    with pytest.raises(PlanError, match="no tool `nope`"):
        await agent.plan("Do it.")


@pytest.mark.parametrize("piece", [1, 7, 1000])
@pytest.mark.parametrize(
    "reply",
    [
        PLAN,
        f"```python\n{PLAN}```",
        f"```python\ndef task():\n{indent(PLAN, '    ')}```",
        f"```python\ndef task():\n{indent(PLAN, '    ')}\n# Example usage\n{DECOY}task()\n```",
        f"def search(query):\n    return 'made up'\n\ndef task():\n{indent(PLAN, '  ')}\n{DECOY}",
        f"def task():\n    def search(query):\n        return 'made up'\n{indent(PLAN, '    ')}",
        f"from tools import search\nclass Hit:\n    text: str\nsearch = lambda query: 1\n{PLAN}",
        f"Here is my plan.\n\n{PLAN}",
        f"<think>\nMaybe:\n```python\n{DECOY}```\n{DECOY}No.\n</think>\n{PLAN}",
    ],
)
async def test_every_reply_format_parses_to_the_same_plan_and_a_decoy_never_runs(reply, piece):
    async def stream():
        for start in range(0, len(reply), piece):
            yield reply[start : start + piece]
            for _ in range(5):
                await asyncio.sleep(0)

    shop = Shop()
    run = await shop.agent(stream()).run("Search.")
    assert (run.plan.to_script(), shop.calls) == (PLAN, [("search", "real")])


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (Reply("", reasoning=PLAN), "has reasoning but its content is empty"),
        (Reply("send_mail('a', 'b')\n", finish=Finish.CUT_OFF), "cut off at the token limit"),
        (Reply(""), "the reply is empty"),
    ],
)
async def test_an_empty_or_truncated_reply_gets_its_own_message_and_never_runs(reply, message):
    shop = Shop()
    agent = shop.agent(reply, reply, reply)
    run = await agent.run("Mail.")
    assert (run.status, shop.calls) == ("failed", [])
    assert message in run.reason
    assert message in agent.model.requests[1].text


@pytest.mark.parametrize(
    ("header", "margin"), [("", ""), ('```python\ndef task():\n    """Go."""\n', "    ")]
)
async def test_reads_start_while_the_plan_streams_and_writes_wait_for_all_of_it(header, margin):
    log, has_read = [], asyncio.Event()

    @tool(effect="read")
    async def look():
        log.append("look")
        has_read.set()

    @tool(resource="mail")
    async def mail():
        log.append("mail")

    async def stream():
        yield f"{header}{margin}m = mail()\n{margin}x = look()\n"
        await has_read.wait()
        log.append("plan ends")
        yield f"{margin}return x"

    run = await Agent([look, mail], ScriptedModel([stream()])).run("Go.")
    assert (run.status, log) == ("completed", ["look", "plan ends", "mail"])


async def test_a_read_that_finished_is_not_repeated_by_a_repair():
    shop, has_read = Shop(), asyncio.Event()

    def watch(progress):
        if progress.snapshot().counts.get("completed"):
            has_read.set()

    async def invalid():
        yield 'first = search(query="real")\n'
        await has_read.wait()
        yield "nope()"

    run = await shop.agent(invalid(), PLAN, watch=watch).run("Search.")
    assert (run.status, shop.calls) == ("completed", [("search", "real")])


async def test_plan_runs_no_tool_and_stores_no_run(tmp_path):
    shop = Shop()
    assert (await shop.agent(PLAN).plan("Search.")).to_script() == PLAN
    assert (shop.calls, list(tmp_path.iterdir())) == ([], [])


async def test_execute_asks_the_model_only_with_repair():
    agent = Shop().agent(PLAN)
    run = await agent.execute('hit = serch(query="real")\nreturn hit', repair=True)
    assert (run.status, run.usage.model_calls) == ("completed", 1)
    assert "Did you mean `search`" in agent.model.requests[0].text
    assert (await agent.execute(PLAN, repair=True)).usage.model_calls == 0


async def test_a_model_that_cannot_be_reached_fails_the_run_with_the_reason():
    run = await Shop().agent(ModelError("cannot reach it")).run("Go.")
    assert (run.status, run.reason) == ("failed", "cannot reach it")


async def test_the_planner_sees_a_preview_of_each_input():
    agent = Shop().agent("return len(report)")
    run = await agent.run("How long is it?", inputs={"report": "x" * 5_000_000})
    assert run.output == 5_000_000
    assert len(agent.model.requests[0].text) < 8000


async def test_goals_over_one_tool_set_share_their_prompt_up_to_the_goal():
    agent = Shop().agent(PLAN, PLAN)
    await agent.plan("Refund an order.")
    await agent.plan("Send a mail.")
    first, second = (request.text for request in agent.model.requests)
    assert first.removesuffix("Refund an order.") == second.removesuffix("Send a mail.")


async def test_a_string_of_several_lines_keeps_its_indentation():
    shop = Shop()
    await shop.agent('def task():\n    return search("""a\n    b\nc""")').run("Search.")
    assert shop.calls == [("search", "a\n    b\nc")]


async def test_a_loop_that_returns_after_its_first_write_is_repaired():
    shop, loop = Shop(), "for to in ['a', 'b']:\n    "
    agent = shop.agent(f"{loop}return send_mail(to, 'hi')", f"{loop}send_mail(to, 'hi')\nreturn 2")
    await agent.run("Greet a and b.")
    assert shop.calls == [("send_mail", "a", "hi"), ("send_mail", "b", "hi")]
    assert "ends the loop at its first item" in agent.model.requests[1].text


async def test_a_model_that_repeats_its_plan_starts_again_with_only_the_errors():
    wrong = "first = search('decoy')\nreturn nope(first)"
    agent = Shop().agent(wrong, wrong, PLAN)
    assert (await agent.plan("Search.")).to_script() == PLAN
    _, repair, restart = (request.text for request in agent.model.requests)
    assert ("decoy" in repair, "decoy" in restart) == (True, False)
    assert "no tool `nope`" in restart


async def test_a_loop_over_a_record_is_pointed_to_its_list():
    agent = Shop().agent("order = find_order('A1')\nreturn [item.sku for item in order]", PLAN)
    await agent.plan("List the items of A1.")
    assert "The list is its field `items`" in agent.model.requests[1].text


@pytest.mark.parametrize("second", [PLAN, "return 6 * 7\n"])
async def test_a_plan_that_computes_its_answer_without_tools_gets_one_warning(second):
    agent = Shop().agent("return 6 * 7", second)
    assert (await agent.plan("What is the fee?")).to_script() == second
    assert "none of the tools" in agent.model.requests[1].text


async def test_an_implementation_under_the_last_part_of_a_dotted_name_never_runs():
    miles = tool(name="maps.miles", effect="read")(lambda city: 12)
    helper = "def miles(city):\n    return {}\nreturn miles('Rome')"
    model = ScriptedModel([helper.format("99"), helper.format("maps.miles(city)")])
    assert (await Agent([miles], model).run("How far is Rome?")).output == 12


@pytest.mark.parametrize(
    ("script", "requests"),
    [
        ("return len(rows())", 2),
        ("return len(rows()) + len(rows(2))", 1),
        ("return rows()", 1),
    ],
)
async def test_a_plan_that_uses_only_the_first_page_gets_one_warning(script, requests):
    @tool(effect="read")
    def rows(page: int = 1) -> list[int]:
        return [page]

    model = ScriptedModel([script] * 3)
    assert (await Agent([rows], model).plan("Count the rows.")).to_script().strip() == script
    assert len(model.requests) == requests
    assert ("only one page" in model.requests[-1].text) is (requests == 2)


async def test_a_class_that_the_stubs_show_can_be_called_to_build_a_record():
    @dataclass
    class Note:
        text: str

    @tool(effect="read")
    def echo(note: Note) -> Note:
        return note

    model = ScriptedModel(["return echo(Note(text='Note(1)')).text"])
    assert (await Agent([echo], model).run("Echo it.")).output == "Note(1)"


@pytest.mark.parametrize(
    ("goal", "output"), [("Rehouse Bo.", None), ("Rehouse Bo, and tell me where.", "In Oslo.")]
)
async def test_a_weak_model_reports_on_its_writes_only_if_the_goal_asks(goal, output):
    def rehouse(name: str) -> str:
        """Move a guest to another hotel."""
        return "Oslo"

    model = ScriptedModel(['rehouse("Bo")', "In Oslo."])
    model.name = "ollama:smollm3"
    run = await Agent([rehouse], model, approve="marked").run(goal)
    assert (run.status, run.output) == ("completed", output)


@pytest.mark.parametrize(("goal", "calls"), [("Water bed 2.", 1), ("Water bed 2. How long?", 2)])
async def test_a_small_model_does_not_narrate_a_write_that_answers_no_question(goal, calls):
    @tool
    def irrigate(bed: int) -> str:
        """Start watering a bed."""
        return "For 5 minutes."

    model = ScriptedModel(["irrigate(2)", "5 minutes."])
    model.name = "ollama:smollm3"
    run = await Agent([irrigate], model, approve="marked").run(goal)
    assert (run.status, run.usage.model_calls) == ("completed", calls)
