"""The page, in headless Chromium."""

import asyncio
import shutil
import signal
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from playwright.async_api import expect
from support.browser import new_page
from support.reader import FACTS, Reader, write_docs
from support.travel import Travel
from typer.testing import CliRunner

from foreplan import Agent, Answerer, tool
from foreplan.cli.app import app
from foreplan.reasoning.trees import TreeOfThoughts
from foreplan.testing import ScriptedModel
from foreplan.viewer import serve

TOOLS = """
import time
from pathlib import Path
from foreplan import tool

@tool(effect="read")
def look_up() -> str:
    while not Path("go").exists():
        time.sleep(0.01)
    return "a@example.com"

@tool(approve=True)
def mail(to: str, copies: int = 1) -> str:
    print("sending")
    with open("mails", "a") as mails:
        print(to, copies, file=mails)
    return f"sent to {to}"
"""
FIXTURES = Path(__file__).parents[1] / "fixtures"
MARKUP = "</script><script>document.title = 'run'</script><img src=x onerror=alert(1)><!--"


@asynccontextmanager
async def command(*arguments):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "foreplan", *arguments), stdout=asyncio.subprocess.PIPE
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.send_signal(signal.SIGINT)
        await process.wait()


def node(page, step):
    return page.locator(f'.node[data-step="{step}"]')


async def test_a_live_run_is_watched_approved_with_an_edit_and_finishes():
    Path("tools.py").write_text(TOOLS)
    Path("a.plan").write_text("who = look_up()\nsent = mail(to=who)\nreturn sent")
    async with command("ui") as viewer, new_page() as page:
        await page.goto((await viewer.stdout.readline()).decode())
        await expect(page.get_by_text("No runs yet")).to_be_visible()
        async with command("exec", "a.plan", "--tools", "tools.py") as first:
            await page.get_by_role("link", name="look_up, mail").click()
            await expect(node(page, "who")).to_contain_class("running")
            Path("go").touch()
            await expect(node(page, "sent")).to_contain_class("waiting")
            assert await first.wait() == 3

        await page.get_by_label("copies").fill("1.5")
        await page.get_by_role("button", name="Approve with 1 edit").click()
        await expect(page.get_by_role("alert")).to_contain_text("must be int")
        await page.get_by_label("copies").fill("2")
        await page.locator("[name=to]").fill("b@example.com")
        await page.get_by_role("button", name="Approve with 2 edits").click()
        await expect(page.locator(".output")).to_contain_text("sent to b@example.com")
        await expect(page.locator(".facts .status")).to_have_text("completed")
        assert Path("mails").read_text() == "b@example.com 2\n"

        viewer.send_signal(signal.SIGINT)
        assert await viewer.wait() == 0
        await expect(page.get_by_role("alert").first).to_contain_text("is not responding")


async def test_the_page_says_what_a_run_waits_for_and_follows_its_signal():
    agent = Agent([tool(name="pay", approve=True, approval_timeout=3600)(lambda: None)])
    run = await agent.execute(f"came = wait_for({MARKUP!r}, timeout=3600)\npay()")
    async with serve(agent) as served, new_page() as page:
        await page.goto(served + "#run=last")
        notices = page.locator(".head .notice")
        await expect(notices).to_contain_text([f"came waits for the signal {MARKUP} until"])
        await agent.signal(run.id, MARKUP)
        await expect(notices).to_contain_text(["an approval counts as rejected"])
        await expect(node(page, "came")).to_contain_class("completed")


async def test_the_thread_and_the_context_are_shown_before_there_is_a_plan():
    agent = Agent([], ScriptedModel([]))
    await agent.start("Hello", thread=MARKUP, context={"user": "ann"})
    async with serve(agent) as served, new_page() as page:
        await page.goto(served + "#run=last")
        await page.locator(".tabs").get_by_text("Plan").click()
        for text in MARKUP, "ann", "No accepted plan":
            await expect(page.locator(".page")).to_contain_text(text)


async def test_markup_stays_text_on_the_server_and_in_a_saved_page():
    echo = tool(name="echo", effect="read")(lambda value: value)
    script = f"constructor = echo({MARKUP + chr(0x202E)!r})\nreturn subgoal(constructor)"
    agent = Agent([echo], ScriptedModel([script, f"inner = echo({MARKUP!r})\nreturn inner"]))
    await agent.run(MARKUP)
    assert CliRunner().invoke(app, ["show", "last", "--html", "run.html"]).exit_code == 0
    async with serve(agent) as served, new_page() as page:
        for address in served + "#run=last", Path("run.html").absolute().as_uri():
            await page.goto("about:blank")
            requested = []
            page.on("request", lambda request, log=requested: log.append(request.url))
            await page.goto(address)
            await node(page, "constructor").click()
            await expect(page.locator(".inspector .value").last).to_have_text(MARKUP + r"\u202e")
            for view in "Timeline", "Plan", "Model", "Log", "Steps":
                await page.locator(".tabs").get_by_text(view).click()
                await expect(page.locator(".tabs [aria-current=true]")).to_contain_text(view)
                await expect(page.locator("body :is(script, img)")).to_have_count(0)
            await expect(page.locator(".inside .row")).to_contain_text("inner")
            await expect(page.locator("h1")).to_have_text(MARKUP)
        assert {url.partition(":")[0] for url in requested} <= {"file", "data"}


class Sum:
    task, start = "Reach 7.", 0

    async def propose(self, state, count, aids):
        return ["3", "4"]

    async def apply(self, state, thought, aids):
        return state + int(thought)

    async def evaluate(self, state, aids):
        return state / 8

    def is_solved(self, state):
        return state == 7


async def test_revisions_searches_and_evidence_have_their_views():
    @tool(effect="read")
    async def reach() -> list[str]:
        return (await TreeOfThoughts().search(Sum())).path

    write_docs()
    travel, reader = Travel(), Reader("1. Who built Alder Hall?\n2. Where was #1 born?", FACTS)
    travel.broken.add("weather")
    agent = travel.agent(ScriptedModel(["t = weather('Oslo')\nreturn t", "t = almanac('Oslo')"]))
    revised = await agent.run("How warm?")
    searched = await Agent([reach], agent.model).execute("return reach()")
    asked = await Answerer("docs", model=reader).ask("Where was the builder of Alder Hall born?")
    async with serve(agent) as address, new_page() as page:
        await page.goto(f"{address}#run={revised.id}&view=Plan")
        await expect(page.locator(".added")).to_contain_text("almanac")
        await expect(page.locator(".removed")).to_contain_text("weather")
        await page.goto(f"{address}#run={searched.id}&view=Search")
        await expect(page.locator(".best").last).to_contain_text("solved")
        await page.goto(f"{address}#run={asked.run.id}&view=Evidence")
        await expect(page.locator("mark")).to_have_text(["Ida Moe", "Bergen"])
        await page.goto(f"{address}#run=nonesuch")
        await expect(page.locator("main")).to_contain_text("there is no run")


async def test_a_plan_is_chosen_and_each_attempt_shows_its_prompt_and_problems(office):
    replies = "return prize(1)", "return charge(price(1))", "return charge(2)"
    agent = office.agent(*replies, candidates=2)
    await agent.run("Pay")
    old = office.agent(store=shutil.copy(FIXTURES / "store-v2.db", "old.db"))
    async with serve(agent) as address, serve(old) as old_address, new_page() as page:
        await page.goto(f"{address}#run=last&view=Model")
        await expect(page.locator(".question")).to_contain_text("return charge(2)")
        await page.get_by_role("button", name="Approve plan 2").dblclick()
        await expect(page.locator(".output")).to_contain_text("receipt 2")
        await expect(page.locator(".closed")).to_contain_text("approved by")
        assert office.made("charge") == [2]

        assert CliRunner().invoke(app, ["show", "last", "--html", "run.html"]).exit_code == 0
        for url in page.url, Path("run.html").absolute().as_uri() + "#view=Model":
            await page.goto(url)
            await expect(page.locator(".remark")).to_contain_text("Did you mean `price`")
            await expect(page.locator(".vote")).to_contain_text("It would call charge(amount=2")
            await page.get_by_text("Call 2").click()
            prompt = agent.model.requests[1].messages[-1].content
            await expect(page.locator(".exchange > section .value").first).to_have_text(prompt)
            await expect(page.locator(".exchange .value").last).to_have_text(replies[1])

        await page.goto(f"{old_address}#view=Model")
        oldest = await page.locator(".runs a").last.get_attribute("href")
        await page.goto(f"{old_address}{oldest}&view=Model")
        await expect(page.locator(".view")).to_contain_text("its prompts were not kept")


async def test_a_thousand_steps_can_be_navigated_by_keyboard_in_a_narrow_window(office):
    agent = office.agent()
    await agent.execute("\n".join(f"s{n} = price({n})" for n in range(1000)))
    async with serve(agent) as address, new_page(viewport={"width": 390, "height": 800}) as page:
        await page.goto(address)
        await expect(page.locator(".runs a")).to_have_count(1)
        await page.locator(".runs input").focus()
        for key in "ArrowDown", "Enter":
            await page.keyboard.press(key)
        await expect(page.locator(".node")).to_have_count(1000)
        await node(page, "s0").focus()
        for key in "ArrowRight", "ArrowDown", "Enter":
            await page.keyboard.press(key)
        await expect(page.locator(".inspector h2")).to_have_text("s5")
        for key in "Escape", "3":
            await page.keyboard.press(key)
        await expect(page.locator(".inspector")).to_have_count(0)
        await page.get_by_label("Filter steps").fill("s999")
        await expect(page.locator(".row")).to_have_count(1)
        assert await page.evaluate("document.documentElement.scrollWidth") == 390


async def test_a_run_is_undone_and_its_unknown_write_is_settled_on_the_page():
    undone = []

    @tool(undo=undone.append)
    def book(city: str) -> str:
        if city == "Rome":
            raise TimeoutError
        return city

    agent = Agent([book], ScriptedModel([]))
    run = await agent.execute("a = book('Oslo')\nb = book('Rome')")
    async with serve(agent) as url, new_page() as page:
        page.on("dialog", lambda dialog: dialog.accept())
        await page.goto(url)
        await page.get_by_role("link", name="book").click()
        await page.get_by_role("button", name="Undo writes").click()
        await page.get_by_role("link", name="Open its undo").click()
        await page.get_by_role("button", name="It did not", exact=True).click()
        await expect(node(page, "undo_a")).to_contain_class("completed")
    assert (undone, agent.load(run.id).status) == (["Oslo"], "cancelled")
