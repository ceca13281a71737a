"""A result that a model pastes into its script does not replace the call that returned it."""

import re
from dataclasses import replace
from datetime import date
from decimal import Decimal

import pytest

from foreplan import Agent, tool
from foreplan.errors import InputError
from foreplan.testing import ScriptedModel

LOOK_UP = "rows = ledger()\n"
BLOCK = "n = 0\nwhile n < 2:\n    n += 1\n"
FAILING = "return len(rows) * rate()"
REPAIRED = "return len(rows) * fixed_rate()"


class Pasting(ScriptedModel):
    """Replaces `DATA` with the ledger as it was last shown, and `ITEMS` with its items alone."""

    shown = ""

    async def complete(self, request, on_text=None):
        for found in re.findall(
            r"^(?:`rows` holds|ledger\(\) returned) (.*\d.*)", request.text, re.M
        ):
            self.shown = found
        items = re.sub(r', "\.\.\. [^"]*"', "", self.shown)
        reply = await super().complete(request)
        return replace(reply, text=reply.text.replace("DATA", self.shown).replace("ITEMS", items))


class Books:
    """Its tools are async, so that `rate` cannot fail before the reads beside it have ended."""

    def __init__(self, rows):
        self.rows, self.reads = rows, 0

    @tool(effect="read")
    async def ledger(self):
        self.reads += 1
        return self.rows

    @tool(effect="read")
    async def rate(self) -> int:
        raise RuntimeError("The service is gone.")

    @tool(effect="read")
    async def fixed_rate(self) -> int:
        return 2

    def agent(self, *replies):
        return Agent([self.ledger, self.rate, self.fixed_rate], Pasting(replies))


def entries(count):
    entry = {"amount": Decimal("-12.50"), "day": date(2026, 3, 1), "paid": True, "note": None}
    return [entry | {"id": number} for number in range(count)]


@pytest.mark.parametrize("copy", ["DATA", "ITEMS"])
@pytest.mark.parametrize("before", ["", BLOCK])
@pytest.mark.parametrize("revision", [f"rows = %s\n{REPAIRED}", "return len(%s) * fixed_rate()"])
async def test_a_revision_that_copies_an_abridged_list_is_sent_back(before, revision, copy):
    books = Books(entries(500))
    agent = books.agent(before + revision % copy, before + LOOK_UP + REPAIRED)
    run = await agent.execute(before + LOOK_UP + FAILING, repair=True)
    assert (run.output, books.reads) == (1000, 1)
    assert "Do not copy data" in agent.model.requests[-1].text


async def test_a_revision_that_copies_a_truncated_string_is_sent_back():
    agent = Books("word " * 5000).agent(f"rows = DATA\n{REPAIRED}", REPAIRED)
    assert (await agent.execute(LOOK_UP + FAILING, repair=True)).output == 50_000


async def test_a_list_that_is_abridged_inside_a_record_is_found():
    copy = "page = ITEMS\nreturn len(page['items']) * fixed_rate()"
    agent = Books({"items": entries(500)}).agent(copy, "return len(rows['items']) * fixed_rate()")
    run = await agent.execute(f"{LOOK_UP}return len(rows['items']) * rate()", repair=True)
    assert run.output == 1000


async def test_a_plan_that_copies_an_excerpt_from_its_trial_is_sent_back_each_time():
    replies = "return ledger()['count']", *["return len(ITEMS)"] * 2, "return len(ledger())"
    run = await Books(entries(500)).agent(*replies).run("How many entries are there?")
    assert run.output == 500


@pytest.mark.parametrize("before", ["", BLOCK])
async def test_a_saved_plan_reads_again_what_its_revision_had_copied_whole(before):
    books = Books(entries(2))
    agent = books.agent(f"{before}rows = DATA\n{REPAIRED}")
    run = await agent.execute(before + LOOK_UP + FAILING, repair=True)
    assert (run.output, books.reads) == (4, 1)
    agent.library.save(run, "count")
    books.rows = entries(3)
    assert (await agent.execute(agent.library.load("count"))).output == 6


@pytest.mark.parametrize(
    "revision",
    [
        "data = DATA\nreturn len(data) * fixed_rate()",
        "def count():\n    return len(DATA)\nreturn count() * fixed_rate()",
    ],
)
async def test_a_plan_that_still_holds_a_whole_result_cannot_be_saved(revision):
    agent = Books(entries(2)).agent(revision)
    run = await agent.execute(LOOK_UP + FAILING, repair=True)
    assert run.output == 4
    with pytest.raises(InputError, match="data from the result of `rows"):
        agent.library.save(run, "count")


@pytest.mark.parametrize(
    ("rows", "revision"),
    [
        ({"fee": 130}, "fee = 130\nreturn fee * fixed_rate()"),
        ([{"name": "Brook"}, {"name": "Dell"}], "return len(['Brook']) * fixed_rate()"),
    ],
)
async def test_a_plan_that_holds_a_part_of_a_result_in_place_of_its_call_cannot_be_saved(
    rows, revision
):
    agent = Books(rows).agent("return ledger()['count']", revision)
    run = await agent.run("What is due?")
    assert run.status == "completed"
    with pytest.raises(InputError, match="data from the result of `ledger"):
        agent.library.save(run, "due")


@pytest.mark.parametrize(
    ("goal", "revision", "output"),
    [
        ("How many are open?", "return len([r for r in ledger() if r['state'] == 'Open'])", 1),
        ("What is due on 130?", "return 130 * fixed_rate()", 260),
        ("What is due?", "return {'fee': fixed_rate() + 1}", {"fee": 3}),
    ],
)
async def test_a_plan_that_only_shares_a_value_with_a_result_is_saved(goal, revision, output):
    books = Books([{"state": "Open", "fee": 130, "copies": 1}])
    agent = books.agent("return ledger()['count']", revision)
    agent.library.save(await agent.run(goal), "due")
    assert (await agent.execute(agent.library.load("due"))).output == output


async def test_a_plan_that_keeps_a_call_but_uses_a_pasted_value_cannot_be_saved():
    agent = Books({"fee": 130}).agent(f"{LOOK_UP}return 130 * fixed_rate()")
    run = await agent.execute(f"{LOOK_UP}return rows['fee'] * rate()", repair=True)
    assert run.output == 260
    with pytest.raises(InputError, match="data from the result of `rows"):
        agent.library.save(run, "due")


async def test_results_are_not_shown_as_assignments_or_under_the_id_of_a_block():
    block = "rows = []\nwhile not rows:\n    rows = ledger()\nfactor = fixed_rate()\n"
    agent = Books([7]).agent(block + REPAIRED)
    await agent.execute(block + FAILING, repair=True)
    finished = agent.model.requests[0].text.partition("Finished:\n")[2].partition("\n\n")[0]
    assert finished == 'The code that calls ledger set {"rows": [7]}\n`factor` holds 2'


async def test_a_revision_may_choose_among_items_that_it_saw_in_full():
    agent = Books([1, 2, 3]).agent(f"rows = [1, 2]\n{REPAIRED}")
    assert (await agent.execute(LOOK_UP + FAILING, repair=True)).output == 4


async def test_brackets_in_an_abridged_result_are_only_text():
    books = Books(["[" * 1500, *range(5000)])
    agent = books.agent(REPAIRED)
    agent.model.context_tokens = 100_000
    assert (await agent.execute(LOOK_UP + FAILING, repair=True)).output == 10_002
