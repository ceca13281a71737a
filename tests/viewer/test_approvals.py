"""The table of approvals, in headless Chromium."""

import asyncio
import re
from datetime import date
from decimal import Decimal
from typing import Literal

from playwright.async_api import expect
from support.browser import new_page

from foreplan import Agent, tool
from foreplan.testing import ScriptedModel
from foreplan.viewer import serve

PAY_ALL = "due = invoices(count)\npaid = [pay(i['id'], i['total'], 'EUR') for i in due]"


class Bank:
    def __init__(self):
        self.paid, self.is_open = [], asyncio.Event()
        self.agent = Agent([self.invoices, self.pay, self.late], ScriptedModel([]))

    @tool(effect="read")
    async def invoices(self, count: int) -> list[dict]:
        return [{"id": f"INV-{n}", "total": Decimal("10.10") + n} for n in range(count)]

    @tool(effect="read", resource="post")
    async def late(self) -> str:
        await self.is_open.wait()
        return "INV-late"

    @tool(approve=True)
    async def pay(self, invoice: str, amount: Decimal, currency: str) -> str:
        self.paid.append(invoice)
        return "paid"


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def row(page, step):
    return page.locator("tbody").filter(has=page.get_by_text(step, exact=True))


async def places(page):
    script = "rows => rows.map(row => row.getBoundingClientRect().y)"
    return await page.locator("tbody").evaluate_all(script)


async def stop_updates(page):
    """Tell the page that nothing has changed, and wait until no earlier request is in flight."""
    is_stopped = asyncio.Event()

    async def answer(route):
        await route.fulfill(status=204)
        is_stopped.set()

    await page.route("**/runs/*?*", answer)
    await is_stopped.wait()


async def resume_updates(page):
    await page.unroute_all(behavior="wait")  # or a poll that is being answered would raise


async def by_mouse(page):
    await page.get_by_role("checkbox", name="paid[3]").click()
    await page.get_by_role("checkbox", name="paid[17]").click()
    await expect(page.locator("tfoot")).to_contain_text("697.80")
    await button(page, "Approve 28, skip 2").click()


async def by_keyboard(page):
    for key in "d", *["ArrowDown"] * 3, "Space", *["ArrowDown"] * 14, "Space":
        await page.keyboard.press(key)
    await expect(button(page, "Approve 28, skip 2")).to_be_enabled()
    await page.keyboard.press("Control+Enter")


async def test_28_of_30_payments_are_approved_by_mouse_and_by_keyboard():
    bank = Bank()
    async with serve(bank.agent) as address, new_page() as page:
        for decide in by_mouse, by_keyboard:
            bank.paid.clear()
            run = await bank.agent.execute(PAY_ALL, inputs={"count": 30})
            await page.goto(f"{address}#run={run.id}")
            await expect(button(page, "Approve all 30")).to_be_enabled()
            await expect(page.locator("thead")).to_contain_text("amount from due")
            await expect(page.locator(".caption")).to_contain_text("currency=EUR")
            await decide(page)
            await expect(page.locator(".facts .status")).to_have_text("completed")
            assert bank.paid == [f"INV-{n}" for n in range(30) if n not in (3, 17)]
            await expect(row(page, "paid[17]")).to_contain_text("skipped by")


async def test_amounts_in_different_currencies_have_no_total():
    bank = Bank()
    run = await bank.agent.execute(
        "a = pay('A', 1, 'EUR')\nb = pay('B', 20, 'EUR')\nc = pay('C', 300, 'JPY')"
    )
    async with serve(bank.agent) as address, new_page() as page:
        await page.goto(f"{address}#run={run.id}")
        await expect(button(page, "Approve all 3")).to_be_enabled()
        await expect(page.locator("tfoot")).not_to_contain_text("321")
        await row(page, "c").get_by_role("checkbox").click()
        await expect(page.locator("tfoot")).to_contain_text("21")


async def test_rows_stay_in_place_and_say_who_decided_first():
    bank = Bank()
    run = await bank.agent.execute(PAY_ALL, inputs={"count": 4})
    async with serve(bank.agent) as address, new_page() as page:
        await page.goto(f"{address}#run={run.id}")
        await expect(button(page, "Approve all 4")).to_be_enabled()
        before, box = await places(page), await button(page, "Approve paid[0]").bounding_box()
        await page.mouse.dblclick(box["x"] + 5, box["y"] + 5)
        await expect(row(page, "paid[0]").get_by_label("completed")).to_be_visible()
        await page.mouse.click(box["x"] + 5, box["y"] + 5)
        assert await places(page) == before

        await page.get_by_role("checkbox", name="paid[3]").click()
        await stop_updates(page)
        bank.agent.desk.skip(run.id, "paid[1]", reason="a duplicate", by="dana")
        await button(page, "Approve 2, skip 1").click()
        await expect(page.get_by_role("alert")).to_contain_text("dana skipped `paid[1]`")
        await resume_updates(page)
        await expect(row(page, "paid[1]")).to_contain_text("skipped by dana")
        assert await places(page) == before
        assert [decided.step for decided in bank.agent.load(run.id).decisions] == [
            "paid[0]",
            "paid[1]",
        ]


async def test_neither_approving_all_nor_a_double_click_covers_a_call_that_arrives_later():
    bank = Bank()
    script = "a = pay('A', 1, 'EUR')\nb = pay('B', 2, 'EUR')\nc = pay(late(), 3, 'EUR')"
    async with serve(bank.agent) as address, new_page() as page:
        running = asyncio.create_task(bank.agent.execute(script))
        await page.goto(f"{address}#run=last")
        await expect(button(page, "Approve all 2")).to_be_enabled()
        bank.is_open.set()
        await running
        await expect(button(page, "Include 1 new call")).to_be_visible()
        await button(page, "Approve 2").click()
        await expect(button(page, "Approve 1")).to_be_enabled()
        # The second click of a double click, which is late enough to land on the next decision.
        await page.mouse.down(click_count=2)
        await page.mouse.up(click_count=2)
        await button(page, "Skip c").click()
        await expect(page.locator(".facts .status")).to_have_text("completed")
        assert bank.paid == ["A", "B"]


async def test_the_calls_that_all_covers_are_in_view():
    bank = Bank()
    script = PAY_ALL + "\nfees = [pay(paid[0] + c * 60, 1, c * 60) for c in ['x', 'y']]"
    run = await bank.agent.execute(script, inputs={"count": 30})
    async with serve(bank.agent) as address, new_page() as page:
        await page.goto(f"{address}#run={run.id}")
        await button(page, "Approve all 30").click()
        await expect(button(page, "Approve all 2")).to_be_enabled()
        await expect(row(page, "fees[0]").locator("[data-name=currency]")).to_be_in_viewport(
            ratio=1
        )
        await expect(button(page, "Edit fees[0]")).to_be_in_viewport(ratio=1)


async def test_an_answer_from_elsewhere_is_shown_with_who_gave_it(office):
    agent = office.agent()
    run = await agent.execute("n = ask_user('How many?', returns=int)")
    async with serve(agent) as address, new_page() as page:
        await page.goto(f"{address}#run={run.id}")
        await page.get_by_label("answer").fill("2")
        await stop_updates(page)
        agent.desk.answer(run.id, "n", 7, by="dana")
        await button(page, "Answer").click()
        await expect(page.get_by_role("alert")).to_contain_text("dana answered `n`")
        await resume_updates(page)
        await page.reload()
        await expect(page.locator(".closed")).to_contain_text(re.compile("answered by dana.*: 7"))


async def test_each_argument_is_shown_and_edited_by_its_type():
    @tool(approve=True)
    async def book(
        code: int | str,
        price: Decimal,
        day: date,
        seat: Literal["aisle", "window"] = "aisle",
        is_paid: bool = False,
        note: str | None = None,
        extras: list[str] | None = None,
    ) -> list:
        return [code, price, day, seat, is_paid, note, extras]

    agent = Agent([book], ScriptedModel([]))
    await agent.execute("b = [book(c, 5, '2030-01-02', extras=[]) for c in [42, '42']]\nreturn b")
    async with serve(agent) as address, new_page() as page:
        await page.goto(f"{address}#run=last")
        await expect(page.locator("tbody .argument")).to_have_class(
            ["argument number", "argument text"]
        )
        await button(page, "Edit b[1]").click()
        await page.locator("textarea[name=code]").fill("43")
        await page.locator("[type=number][name=price]").fill("19.90")
        await page.locator("[type=date][name=day]").fill("2031-03-04")
        await page.locator("select[name=seat]").select_option("window")
        await page.locator("[type=checkbox][name=is_paid]").check()
        await page.get_by_label("No note").uncheck()
        await page.locator("textarea[name=note]").fill("null")
        await page.get_by_label("No extras").check()
        await expect(button(page, "Approve all 2 (1 edited)")).to_be_enabled()
        await page.keyboard.press("Control+Enter")
        await expect(page.locator(".approvals [role=status]")).to_have_text("1 approved, 1 waiting")
        await button(page, "Approve 1").click()
        await expect(page.locator(".facts .status")).to_have_text("completed")
    assert agent.load("last").output == [
        [42, 5, date(2030, 1, 2), "aisle", False, None, []],
        ["43", Decimal("19.90"), date(2031, 3, 4), "window", True, "null", None],
    ]
