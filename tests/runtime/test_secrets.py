"""A secret reaches its tool and nothing else, also across a restart."""

import ast
import base64
import json
import logging
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated
from urllib.parse import quote, quote_plus

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr
from support.office import approve_all
from support.turns import ScriptedAgents, call, delegate, final, write_agent

from foreplan import Agent, InputError, Limits, MissingSecretError, RunStatus, current_step, tool
from foreplan.models import Message, Reply, Request
from foreplan.runtime.secrets import Vault
from foreplan.testing import ScriptedModel

both_drivers = pytest.mark.both_drivers

PHRASE = "zebra7/Quartz+x 'é\"&="
KEY = "sk-made-up-0a1b2c3d4e5f"
TRACES = "zebra7", "Quartz", "0a1b2c3d4e5f", "sk-made-up"


class Login(BaseModel):
    user: str
    password: SecretStr


class Client(BaseModel):
    region: str = "north"
    api_key: str = KEY


@dataclass
class Settings:
    token: SecretStr


@pytest.fixture(autouse=True)
def debug_log(caplog):
    caplog.set_level(logging.DEBUG, "foreplan")


@pytest.fixture
def leaks(caplog):
    async def find(agent, run):
        events = [event async for event in agent.events(run.id)]
        requests = getattr(agent.model, "requests", [])
        requests = chain(*requests.values()) if isinstance(requests, dict) else requests
        places = {
            "run": repr(run) + json.dumps(run.to_dict()),
            "events": repr(events),
            "prompts": "".join(request.text for request in requests),
            "log": caplog.text,
            "files": b"".join(f.read_bytes() for f in Path().rglob("*") if f.is_file()).decode(
                errors="replace"
            ),
        }
        return [name for name, text in places.items() if any(t in text for t in TRACES)]

    return find


@pytest.fixture
def received():
    return []


@pytest.fixture
def tools(received):
    def typed(password: SecretStr) -> str:
        received.append(password.get_secret_value())
        return "ok"

    def plain(text: str) -> str:
        received.append(text)
        return f"got {text}"

    def nested(login: Login) -> str:
        return typed(login.password)

    def untyped(config: dict) -> str:
        return typed(config["password"])

    return [typed, plain, nested, untyped]


def agent_with(tools, *replies, **options):
    return Agent(tools, ScriptedModel(replies), **options)


@both_drivers
@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("typed(pw)", "{}"),
        ("plain(pw)", "{}"),
        ("nested(login)", "{}"),
        ("untyped(login)", "{}"),
        ("nested({'user': 'u', 'password': pw})", "{}"),
        ("plain(f'Bearer {pw}')", "Bearer {}"),
        ("plain('a' + login.password.get_secret_value() + 'b')", "a{}b"),
        ("plain(':'.join(['{}'.format(pw), str(pw)]))", "{0}:{0}"),
        ("t = ''\nwhile not t:\n    t += pw\n    print(t, login)\nplain(t)", "{}"),
        ('{"steps": [{"id": "a", "tool": "plain", "args": {"text": "x {{pw}}"}}]}', "x {}"),
    ],
)
async def test_a_secret_input_reaches_only_its_tool(tools, received, leaks, script, expected):
    agent, secret = agent_with(tools), SecretStr(PHRASE)
    inputs = {"pw": secret, "login": Login(user="u", password=secret)}
    run = await agent.execute(script, inputs=inputs)
    assert (run.status, received) == ("completed", [expected.format(PHRASE)])
    assert await leaks(agent, run) == []


@pytest.mark.parametrize(
    "use",
    [
        "pw.upper()",
        "str(pw)[:4]",
        "f'{pw}'.lower()",
        "f'{pw!r}'",
        "f'{pw:>30}'",
        "'%s' % pw",
        "str([pw])",
        "str(len(pw))",
        "str(pw.get_secret_value() == 'guess')",
        "json.dumps({'pw': pw}, default=str)",
        "'***'",
    ],
)
async def test_a_plan_cannot_read_a_secret_or_send_its_placeholder(tools, received, use):
    run = await agent_with(tools).execute(f"plain({use})", inputs={"pw": SecretStr(PHRASE)})
    assert (run.status, received) == ("failed", [])


ENCODINGS = {
    "plain": str,
    "url": partial(quote, safe=""),
    "form": quote_plus,
    "loose url": partial(quote, safe="/+="),
    "repr": repr,
    "bytes": lambda text: repr(text.encode()),
    "json": json.dumps,
    "json in a repr": lambda text: repr(json.dumps({"p": text})),
    "basic": lambda text: base64.b64encode(f"user:{text}".encode()).decode(),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
async def test_an_error_that_quotes_a_secret_is_masked(leaks, encoding):
    def fetch(city: str, password: str) -> str:
        raise RuntimeError(f"401 for <{ENCODINGS[encoding](password)}> in {city}")

    bound = tool(effect="read")(partial(fetch, password=PHRASE))
    agent = agent_with([bound], *["r = fetch('Bergen')"] * 4)
    run = await agent.execute("return fetch('Oslo')", repair=True)
    assert "***" in run.reason and agent.model.requests
    assert await leaks(agent, run) == []


@both_drivers
@pytest.mark.parametrize("encoding", ENCODINGS)
async def test_a_result_that_quotes_a_secret_is_masked_and_reaches_the_next_tool_exactly(
    tools, received, leaks, encoding
):
    link = f"https://example.com/?page=2&p={ENCODINGS[encoding](PHRASE)}"

    def page(password: str) -> dict:
        return {"next": link, "raw": link.encode()}

    agent = agent_with([*tools, partial(page, PHRASE)])
    run = await agent.execute("p = page()\nplain(p.next + '&n=1')\nplain(p.raw)\nreturn p.next")
    assert received == [f"{link}&n=1", link]
    assert "***" in run.to_dict()["output"]
    assert await leaks(agent, run) == []


async def test_a_reference_that_the_plan_has_altered_is_not_sent(tools, received):
    def link(token: str) -> str:
        return f"?t={token}"

    run = await agent_with([*tools, partial(link, token=KEY)]).execute(
        "plain(link().replace('*', ''))"
    )
    assert (run.status, received) == ("failed", [])


def with_default(api_key: str = KEY):
    raise ValueError(api_key)


def with_field(api_key: str = Field(KEY)):
    raise ValueError(api_key)


def with_secret_default(word: SecretStr = SecretStr(KEY)):  # noqa: B008
    raise ValueError(word.get_secret_value())


def with_factory(key: str = Field(default_factory=lambda: KEY)):
    raise ValueError(key)


def with_model(client: Client | None = None):
    raise ValueError(Client().api_key)


def with_headers(headers: dict = {"Authorization": f"Bearer {KEY}"}):  # noqa: B006
    raise ValueError(headers["Authorization"].split()[1])


def with_setting(setting):
    raise ValueError(f"{KEY[:14]}... is wrong")


class Service:
    def __init__(self):
        self._api_key = KEY

    def method(self):
        raise ValueError(self._api_key)


@pytest.mark.parametrize(
    "function",
    [
        with_default,
        with_field,
        with_factory,
        with_secret_default,
        with_model,
        with_headers,
        partial(with_setting, Settings(SecretStr(KEY))),
        partial(with_setting, setting=f"postgres://me:{KEY}@db/shop"),
        partial(tool(with_setting), setting={"token": KEY}),
        Service().method,
    ],
)
async def test_a_secret_in_a_tools_configuration_does_not_leak(leaks, function):
    agent = agent_with([tool(name="work", effect="read")(function)], *["return work()"] * 5)
    run = await agent.run("Work.")
    assert "ValueError: ***" in run.reason
    assert "*****" not in agent.model.requests[0].text
    assert await leaks(agent, run) == []


@pytest.mark.parametrize(
    "setting",
    [
        {"sort_key": "name"},
        {"key": "id"},
        {"key": "created_at"},
        {"sort_key": "address_line1"},
        {"author": "Tolkien"},
        {"keyword": "python3.12"},
        {"key": "reports/2024.csv"},
        {"token_type": "bearer"},
        {"rows": [{"key": "PROJ-1234"}]},
    ],
)
async def test_ordinary_settings_leave_results_exact(setting):
    def echo(**settings):
        return settings

    agent = agent_with([partial(echo, **setting)])
    run = await agent.execute("return echo()")
    assert agent.load(run.id).output == setting


@pytest.mark.parametrize("source", ["environment", "global"])
@pytest.mark.parametrize("name", ["MAPS_API_KEY", "stripe_key", "DATABASE_URL"])
async def test_a_key_that_a_tool_reads_by_itself_does_not_leak(
    tools, received, leaks, monkeypatch, source, name
):
    variables = os.environ if source == "environment" else globals()
    monkeypatch.setitem(variables, name, f"postgres://me:{KEY}@db" if "URL" in name else KEY)

    def link() -> str:
        return f"?k={KEY}"

    def fail() -> None:
        raise ValueError(f"401 for {link()}")

    agent = agent_with([*tools, link, fail])
    run = await agent.execute("plain(link())\nfail()")
    assert (received, run.steps["fail"].error) == ([f"?k={KEY}"], "ValueError: 401 for ?k=***")
    assert await leaks(agent, run) == []


async def test_ordinary_variables_leave_results_exact_and_a_late_one_is_masked(monkeypatch):
    ordinary = {
        "DB_PASSWORD": "postgres",
        "SSH_KEY": __file__,
        "SORT_KEY": "q7r8s9t0u1v2",
    }
    for name, value in ordinary.items():
        monkeypatch.setenv(name, value)

    def settings() -> dict:
        return ordinary

    def fail() -> None:
        monkeypatch.setenv("LATE_TOKEN", KEY)
        raise ValueError(" ".join([KEY, *ordinary.values()]))

    run = await agent_with([settings, fail]).execute("settings()\nfail()")
    assert run.steps["settings"].result == ordinary
    assert run.steps["fail"].error == f"ValueError: *** *** {__file__} q7r8s9t0u1v2"


async def test_a_short_secret_is_masked_only_as_a_whole_word():
    def check(pin: SecretStr) -> str:
        return f"PIN {pin.get_secret_value()} for order 912345"

    agent = agent_with([check])
    run = await agent.execute("return check(pin)", inputs={"pin": SecretStr("1234")})
    assert run.output == "PIN 1234 for order 912345"
    assert re.fullmatch(r"PIN \*\*\*pin:\w+\*\*\* for order 912345", agent.load(run.id).output)


@both_drivers
async def test_a_tool_can_return_a_secret_for_another(tools, received, leaks):
    def sign_in() -> Login:
        return Login(user="u", password=PHRASE)

    agent = agent_with([*tools, sign_in], "It worked.")
    run = await agent.execute("s = sign_in()\nplain(s.password)\nreturn think('Well?', data=s)")
    assert (run.output, received) == ("It worked.", [PHRASE])
    assert await leaks(agent, run) == []


async def test_the_caller_gets_a_secret_that_the_plan_returns():
    def issue() -> SecretStr:
        return SecretStr(KEY)

    run = await agent_with([issue]).execute("return issue()")
    assert (str(run.output), run.output.get_secret_value()) == ("***", KEY)


@both_drivers
async def test_planners_and_subgoals_see_a_reference(tools, received, leaks):
    replies = (
        "a = think(f'Is {pw} good?')\nreturn subgoal(f'Set {pw}.')",
        "Yes.",
        "return typed(pw)",
    )
    agent = agent_with(tools, *replies, limits=Limits(concurrency=1))
    run = await agent.run(f"Set {KEY} as the password.", inputs={"pw": SecretStr(KEY)})
    assert (run.status, received) == ("completed", [KEY])
    assert await leaks(agent, run) == []


async def test_an_agent_passes_a_secret_on_by_copying_its_reference(tools, received, leaks):
    class Copying(ScriptedAgents):
        async def complete(self, request, on_text=None):
            reference = request.messages[1].content.rpartition("pw: ")[2]
            self.replies = {
                "lead": [delegate("helper", pw=reference), final()],
                "helper": [call("typed", password=reference), final()],
            }
            return await super().complete(request, on_text)

    write_agent("helper", tools=["typed"])
    write_agent("lead")
    agent = Agent.from_file("lead.md", tools, Copying(), subagents=["helper.md"])
    run = await agent.run("Set it.", inputs={"pw": SecretStr(PHRASE)})
    assert (run.status, received) == ("completed", [PHRASE])
    assert await leaks(agent, run) == []


async def test_a_tools_own_prompts_and_notes_are_masked(leaks):
    async def ask(api_key: str) -> bool:
        step = current_step()
        step.notebook["url"] = f"?k={api_key}"
        await step.model.complete(Request((Message("user", f"Why is {api_key} refused?"),)))
        return step.notebook["url"] == f"?k={KEY}"

    agent = agent_with([partial(ask, api_key=KEY)], "No idea.", record="calls.jsonl")
    run = await agent.execute("return ask()")
    assert run.output is True
    assert await leaks(agent, run) == []


@both_drivers
async def test_an_approval_shows_stars_and_survives_an_edit(received, leaks):
    def send(to: str, header: str, password: SecretStr, api_key: str = KEY) -> None:
        received.extend([to, header, password.get_secret_value(), api_key])

    agent = agent_with([tool(approve=True)(send)])
    run = await agent.execute("send('a', f'Bearer {pw}', pw)", inputs={"pw": SecretStr(PHRASE)})
    assert 'header="Bearer ***", password="***"' in run.questions[0].text
    run = await agent.approve(run.id, "send", args={"to": "b", "password": "***"})
    assert received == ["b", f"Bearer {PHRASE}", PHRASE, KEY]
    assert await leaks(agent, run) == []


async def test_an_approval_does_not_show_what_a_validator_made_of_a_secret(received):
    def send(codes: dict[str, Annotated[str, AfterValidator(str.upper)]]) -> None:
        received.append(codes)

    agent = agent_with([tool(approve=True)(send)])
    run = await agent.execute("send({'a': 'x', 'b': pw})", inputs={"pw": SecretStr(KEY)})
    assert '{"a": "X", "b": "***"}' in run.questions[0].text
    await agent.approve(run.id, "send")
    assert received == [{"a": "X", "b": KEY.upper()}]


@pytest.mark.parametrize("edits", [{}, {"to": "b"}])
async def test_an_approved_call_gets_secrets_in_a_set_and_as_keys(received, edits):
    def send(to: str, codes: set[str], levels: dict[str, int]) -> None:
        received.extend([to, codes, levels])

    agent = agent_with([tool(approve=True)(send)])
    run = await agent.execute("send('a', [pw, 'x'], {pw: 1})", inputs={"pw": SecretStr(KEY)})
    await agent.approve(run.id, "send", args=edits)
    assert received == [edits.get("to", "a"), {KEY, "x"}, {KEY: 1}]


async def test_an_answer_can_be_a_secret(tools, received, leaks):
    agent = agent_with(tools)
    run = await agent.execute("typed(ask_user('Password?'))")
    run = await agent.answer(run.id, "ask_user", SecretStr(PHRASE))
    assert received == [PHRASE]
    assert await leaks(agent, run) == []


@pytest.mark.parametrize(
    ("script", "decide", "expected"),
    [
        ("send('a')", lambda agent: agent.reject("last", "send", f"use {KEY}"), []),
        ("send('a')", lambda agent: agent.approve("last", "send", args={"text": KEY}), [KEY]),
        ("plain(ask_user('Key?'))", lambda agent: agent.answer("last", "ask_user", KEY), [KEY]),
    ],
)
async def test_a_decision_that_quotes_a_bound_secret_does_not_store_it(
    tools, received, leaks, script, decide, expected
):
    @tool(approve=True)
    def send(text: str, api_key: str = KEY) -> None:
        received.append(text)

    agent = agent_with([*tools, send])
    await agent.execute(script)
    run = await approve_all(agent, await decide(agent))
    assert received == expected
    assert await leaks(agent, run) == []


async def test_a_saved_plan_asks_for_its_secret(tools, received, leaks):
    agent = agent_with(tools)
    run = await agent.execute("return typed(pw)", inputs={"pw": SecretStr(PHRASE)})
    agent.library.save(run, "reset")
    saved = agent.library.load("reset")
    with pytest.raises(InputError, match="has lost its text"):
        await agent.execute(saved, inputs=saved.inputs)
    await agent.execute(saved, inputs={"pw": SecretStr(KEY)})
    assert received == [PHRASE, KEY]
    assert await leaks(agent, run) == []


async def test_an_approver_can_replace_a_secret_and_cannot_send_its_mask(received, leaks):
    def send(header: str) -> None:
        received.append(header)

    agent = agent_with([tool(approve=True)(send)])
    run = await agent.execute("send(pw)", inputs={"pw": SecretStr(PHRASE)})
    with pytest.raises(InputError, match="only stands for a secret"):
        agent.desk.approve(run.id, "send", args={"header": "Bearer ***"})
    agent.desk.approve(run.id, "send", args={"header": SecretStr(KEY)})
    run = await agent.resume(run.id)
    assert received == [KEY]
    assert await leaks(agent, run) == []


async def test_text_that_only_looks_like_a_reference_is_data(tools, received):
    text = "see ***pw:5f0c21d7*** in the manual"
    run = await agent_with(tools).execute("plain(t)", inputs={"t": text, "pw": SecretStr(KEY)})
    assert (run.status, received) == ("completed", [text])


async def test_a_plan_that_copies_a_reference_can_be_replayed_and_saved(tools, received):
    class Copying(ScriptedModel):
        async def complete(self, request, on_text=None):
            return Reply(f"return typed({re.search('pw = (.*)', request.text)[1]})")

    await Agent(tools, Copying([]), record="calls.jsonl").run("Go.", inputs={"pw": SecretStr(KEY)})
    agent = Agent(tools, "replay:calls.jsonl")
    run = await agent.run("Go.", inputs={"pw": SecretStr(PHRASE)})
    assert received == [KEY, PHRASE]
    assert "typed(password=pw)" in str(agent.library.save(run, "again").plan)


async def in_pieces(text):
    for start in range(0, len(text), 5):
        yield text[start : start + 5]


@both_drivers
@pytest.mark.parametrize("written", [repr(KEY), repr(PHRASE), json.dumps(PHRASE)])
async def test_a_secret_that_a_model_writes_reaches_its_tool_and_is_not_stored(
    received, leaks, written
):
    secret = ast.literal_eval(written)

    @tool(effect="read")
    def look(text: str, key: SecretStr = SecretStr(secret)) -> int:  # noqa: B008
        received.append(text)
        return 1

    script = (
        f"a = look({written})\nb = look('b')  # {written}\nreturn think('List', returns=list[str])"
    )
    replies = in_pieces(script), Reply(json.dumps({"answer": [secret]}), reasoning=secret)
    agent = agent_with([look], *replies, record="calls.jsonl")
    run = await agent.run("Go.")
    assert (run.status, sorted(received)) == ("completed", sorted([secret, "b"]))
    assert await leaks(agent, run) == []


async def test_a_reply_that_quotes_a_secret_is_reused_on_a_resume(tools, received, leaks):
    inputs, limits = {"pw": SecretStr(KEY)}, Limits(model_calls=1)
    first = agent_with(tools, f"return plain({KEY!r}, unknown=1)", limits=limits)
    run = await first.run("Go.", inputs=inputs)
    second = agent_with(tools, f"plain({KEY!r})\nreturn 1")
    run = await second.resume(run.id, limits=Limits(model_calls=2))
    assert (run.output, received, len(second.model.requests)) == (1, [KEY], 1)
    assert await leaks(second, run) == []


async def test_a_secret_in_a_turn_is_not_stored(tools, received, leaks):
    inputs, model = (
        {"pw": SecretStr(PHRASE)},
        ScriptedAgents(anyone=[call("plain", text=PHRASE), final()]),
    )
    agent = Agent(tools, model, planner="loop")
    run = await agent.run("Go.", inputs=inputs)
    assert (received, await leaks(agent, run)) == ([PHRASE], [])


async def test_a_recorded_reply_whose_secret_is_lost_makes_no_call(received):
    def send(text: str, api_key: str = KEY) -> None:
        received.append(text)

    await agent_with([send], f"return send({KEY!r})", record="calls.jsonl").run("Go.")
    run = await Agent([send], "replay:calls.jsonl").run("Go.")
    assert (run.status, received) == ("failed", [KEY])
    assert "quoted the secret `send.api_key`" in run.reason


async def test_a_secret_that_is_a_common_word_does_not_break_a_plan(tools, received):
    agent = agent_with(tools, "password = pw\nreturn typed(password=password)")
    run = await agent.run("Go.", inputs={"pw": SecretStr("password")})
    assert (run.output, received) == ("ok", ["password"])


async def test_each_of_many_secrets_reaches_its_call(received):
    @tool(effect="read")
    async def issue(n: int) -> SecretStr:
        return SecretStr(f"{KEY}/{n}")

    async def use(token: str) -> str:
        received.append(token)
        return token

    agent = agent_with([issue, use])
    run = await agent.execute("return [use(t) for t in [issue(n) for n in range(150)]]")
    assert received == run.output == [f"{KEY}/{n}" for n in range(150)]


FIRST_PROCESS = f"""
import asyncio, functools, sys
from pydantic import SecretStr
from foreplan import Agent, tool
from foreplan.testing import ScriptedModel

@tool(approve=True)
def use(secret: str) -> None: ...
@tool(effect="read")
def look_up(name: str) -> SecretStr: return SecretStr({KEY!r})
def sign_in() -> SecretStr: return SecretStr({KEY!r})
def link(token: str) -> str: return "?t=" + token

tools = [use, look_up, sign_in, functools.partial(link, token="t0ken-9876")]
agent = Agent(tools, ScriptedModel([]))
inputs = {{"db": {{"password": SecretStr({KEY!r})}}}} if "db" in sys.argv[1] else {{}}
asyncio.run(agent.execute(sys.argv[1], inputs=inputs))
"""


def restarted(script, received):
    subprocess.run([sys.executable, "-c", FIRST_PROCESS, script], check=True)

    @tool(approve=True)
    def use(secret: str) -> None:
        received.append(secret)

    @tool(effect="read")
    def look_up(name: str) -> SecretStr:
        return SecretStr(KEY)

    def sign_in() -> SecretStr:
        pytest.fail("a write was repeated")

    def link(token: str) -> str: ...

    return agent_with([use, look_up, sign_in, partial(link, token="t0ken-9876")])


async def test_after_a_restart_a_secret_input_is_asked_for_again(received, leaks):
    agent = restarted("use(db.password)", received)
    with pytest.raises(MissingSecretError) as raised:
        await agent.approve("last", "use")
    assert (raised.value.names, received) == (["db.password"], [])
    with pytest.raises(InputError, match="`other` is not a secret"):
        await agent.resume("last", inputs={"other": 1})
    run = await agent.resume("last", inputs={"db": {"password": SecretStr(KEY)}})
    assert (run.status, received) == ("completed", [KEY])
    assert await leaks(agent, run) == []


async def test_after_a_restart_bound_and_read_secrets_are_found_again(received):
    agent = restarted("use(link() + look_up('a'))", received)
    run = await agent.approve("last", "use")
    assert (run.status, received) == ("completed", [f"?t=t0ken-9876{KEY}"])


async def test_after_a_restart_a_call_waits_for_a_secret_that_a_write_returned(received):
    agent = restarted(
        "token = sign_in()\ntry:\n    use(token)\nexcept Exception:\n    pass", received
    )
    run = await agent.approve("last", "use")
    assert (run.status, received, run.questions) == ("waiting", [], [])
    assert "Resume the run with `token`" in run.reason
    run = await agent.resume("last", inputs={"token": SecretStr(KEY)})
    assert (run.status, received) == ("completed", [KEY])


async def approved_and_forgotten(received, script, *tools, inputs=None):
    """Approve the call of `use`, and drop the run's secrets from memory as a restart would."""

    @tool(approve=True)
    def use(user: str, secret: str) -> None:
        received.append((user, secret))

    agent = agent_with([use, *tools])
    run = await agent.execute(script, inputs=inputs)
    agent.desk.approve(run.id, "use")
    Vault(run.id).release(RunStatus.COMPLETED)
    return agent


@pytest.mark.parametrize(
    ("later", "expected"),
    [(["ann", "bob", "cy"], [("ann", "ann-token-2")]), (["bob", "ann"], [])],
)
async def test_a_secret_is_read_again_only_from_the_same_item_of_a_list(received, later, expected):
    replies = [(["ann", "bob"], 1), (later, 2)]

    @tool(effect="read")
    def accounts():
        users, version = replies.pop(0) if len(replies) > 1 else replies[0]
        tokens = {user: f"{user}-token-{version}" for user in users}
        return [{"user": u, "token": SecretStr(t), "link": f"?t={t}"} for u, t in tokens.items()]

    script = "first = accounts()[0]\nuse(first['user'], first['token'])"
    agent = await approved_and_forgotten(received, script, accounts)
    run = await agent.resume("last")
    assert (run.status, received) == ("completed" if expected else "waiting", expected)


ALIKE = {"a+b@x.com": SecretStr(KEY), "a@b+x.com": SecretStr(PHRASE)}


async def test_secret_inputs_with_similar_keys_are_not_mixed_up_after_a_restart(received):
    agent = await approved_and_forgotten(received, "use('a', k['a+b@x.com'])", inputs={"k": ALIKE})
    with pytest.raises(MissingSecretError) as raised:
        await agent.resume("last")
    assert len(set(raised.value.names)) == 2
    await agent.resume("last", inputs={"k": dict(reversed(ALIKE.items()))})
    assert received == [("a", KEY)]


async def test_a_read_is_not_trusted_for_secrets_whose_keys_look_alike(received):
    @tool(effect="read")
    def tokens():
        return ALIKE

    agent = await approved_and_forgotten(received, "use('a', tokens()['a+b@x.com'])", tokens)
    assert ((await agent.resume("last")).status, received) == ("waiting", [])


async def test_a_value_beside_a_secret_input_cannot_change_on_resume(received):
    login = {"user": "ann", "password": SecretStr(KEY)}
    agent = await approved_and_forgotten(
        received, "use(db.user, db.password)", inputs={"db": login}
    )
    with pytest.raises(InputError, match=r"`db\.user` is not a secret"):
        await agent.resume("last", inputs={"db": login | {"user": "bob"}})
    await agent.resume("last", inputs={"db": login})
    assert received == [("ann", KEY)]
