"""No data is sent to a model before the checks that guard it have passed."""

import asyncio

import pytest

from foreplan import Agent, Limits, current_step, tool
from foreplan.models import Message, Request
from foreplan.testing import Reply

pytestmark = pytest.mark.both_drivers


async def ask_model(text):
    return (await current_step().model.complete(Request((Message("user", text),)))).text


class GuardedAgent:
    """Tools and a model that records its prompts.

    `allowed` returns only after the private read, so an unguarded step would start before it.
    """

    name, context_tokens = "guarded", 8192

    def __init__(self, plan=""):
        self.plan, self.prompts, self.was_read = plan, [], asyncio.Event()

    @tool(effect="read")
    async def allowed(self, user: str) -> bool:
        await self.was_read.wait()
        await self.wait_until_read_is_stored()
        return user == "boss"

    @tool(effect="read")
    async def require(self, user: str) -> None:
        if not await self.allowed(user):
            raise PermissionError(user)

    @tool(effect="read")
    async def dossier(self, user: str) -> str:
        self.was_read.set()
        return f"PRIVATE-{user}"

    @tool(effect="read")
    async def digest(self, text: str) -> str:
        return await ask_model(text)

    async def wait_until_read_is_stored(self):
        """Wait until the run has stored the read, and with it the start of any next step."""
        async for event in self.agent.events("last"):
            if event.kind == "step_completed" and "PRIVATE" in str(event.data):
                return

    async def complete(self, request, on_text=lambda text: None):
        self.prompts.append(request.text)
        if len(self.prompts) == 1 and self.plan:
            on_text(self.plan.replace("return s", "more = 1\n"))
            await self.was_read.wait()
            await self.wait_until_read_is_stored()
            return Reply(self.plan)
        return Reply('{"answer": true}' if request.schema else "Fine.")

    async def run(self, script=None, **options):
        tools = [self.allowed, self.require, self.dossier, self.digest]
        self.agent = Agent(tools, self, limits=Limits(revisions=1))
        return await (self.agent.execute(script, **options) if script else self.agent.run("Go."))

    @property
    def seen(self):
        return any("PRIVATE-u" in prompt for prompt in self.prompts)


GUARDS = ["if not allowed(user):\n    return 'denied'", "expect(allowed(user))"]
USES = [
    "return think('Sum up.', data=d)",
    "return expect(d, that='It is fine.')",
    "return [think(f'{n} {d}') for n in (1, 2)]",
    "t = ''\nfor n in (1, 2):\n    t += think(f'{n} {d}')\nreturn t",
    "return subgoal('Sum up.', given=d)",
    "return digest(d)",
]


@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize("use", USES)
@pytest.mark.sampled_on_temporal
async def test_data_behind_a_guard_reaches_no_model(guard, use):
    guarded = GuardedAgent()
    await guarded.run(f"user = 'u'\n{guard}\nd = dossier(user)\n{use}")
    assert not guarded.prompts


@pytest.mark.parametrize("guard", GUARDS)
async def test_data_reaches_the_model_once_the_guard_has_passed(guard):
    run = await GuardedAgent().run(f"user = 'boss'\n{guard}\nd = dossier(user)\n{USES[0]}")
    assert run.output == "Fine."


@pytest.mark.local
@pytest.mark.parametrize("guard", GUARDS)
async def test_a_plan_that_is_still_streaming_is_guarded_too(guard):
    guarded = GuardedAgent(
        f"user = 'u'\n{guard}\nd = dossier(user)\ns = think(f'Sum up {{d}}')\nreturn s"
    )
    await guarded.run()
    assert not guarded.seen


@pytest.mark.parametrize("check", ["expect(allowed('u'))", "require('u')"])
async def test_a_failed_check_in_a_try_skips_the_think_behind_it(check):
    guarded = GuardedAgent()
    body = f"    {check}\n    s = think('Sum up.', data=d)\n    t = s + '!'"
    handler = "except Exception:\n    t = 'denied'"
    run = await guarded.run(f"d = dossier('u')\ntry:\n{body}\n{handler}\nreturn t")
    assert (run.output, guarded.prompts) == ("denied", [])


async def test_a_block_does_not_look_ahead_past_the_guard_of_an_earlier_iteration():
    guarded = GuardedAgent()
    body = "    t += think('Sum up.', data=dossier(user))\n    expect(allowed(user))"
    run = await guarded.run(f"t = ''\nfor user in ['a', 'u']:\n{body}\nreturn t")
    assert (run.status, guarded.seen) == ("failed", False)


async def test_a_revision_is_not_shown_what_was_read_ahead_of_a_failed_guard():
    guarded = GuardedAgent()
    await guarded.run("expect(allowed('u'))\nd = dossier('u')\nreturn d", repair=True)
    assert guarded.prompts and not guarded.seen
