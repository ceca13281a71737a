"""The viewer's HTTP API and its access control."""

import asyncio
import socket
from contextlib import asynccontextmanager, closing
from datetime import datetime
from decimal import Decimal
from itertools import groupby, pairwise
from pathlib import Path

import httpx2
import pytest
from support.values import exactly

from foreplan import Agent, InputError, Limits, TransientError, tool
from foreplan.models.transport import ResponseLostError
from foreplan.store import Journal
from foreplan.testing import Reply, ScriptedModel
from foreplan.viewer import serve


@asynccontextmanager
async def client_of(agent):
    async with (
        serve(agent) as url,
        httpx2.AsyncClient(base_url=url, trust_env=False, timeout=60) as client,
    ):
        yield client


async def stopped(agent, run):
    [event async for event in agent.events(run.id)]
    return agent.load(run.id)


async def test_requests_need_the_token_a_loopback_host_and_the_same_origin(office):
    agent = office.agent()
    run = await agent.execute("a = mail('a')")
    async with client_of(agent) as client:
        own = f"http://127.0.0.1:{client.base_url.port}"
        path, approval = f"runs/{run.id}/actions", {"verb": "approve", "question": 1}
        refused = [
            await client.get(f"{own}/"),
            await client.get(f"{own}/runs"),
            await client.get(f"{own}/wrøng/runs"),
            await client.post(f"{own}/{path}", json=approval),
            await client.get("runs", headers={"Host": "rebound.example"}),
            *[
                await client.post(path, json=approval, headers={"Origin": origin})
                for origin in ("http://other.example", "http://127.0.0.1:1", "null")
            ],
        ]
        assert {response.status_code for response in refused} == {403}
        assert agent.load(run.id).questions
        assert (await client.post(path, json=approval, headers={"Origin": own})).is_success
        assert (await stopped(agent, run)).status == "completed"


async def test_a_port_that_is_in_use_is_reported(office):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="--port"):
        async with serve(office.agent(), taken.getsockname()[1]):
            pass


async def test_without_a_store_the_list_is_empty_and_no_store_is_created(office):
    async with client_of(office.agent()) as client:
        assert (await client.get("runs")).json()["runs"] == []
        assert "no run store" in (await client.get("runs/abc")).json()["error"]
    assert not Path(".foreplan").exists()


async def test_runs_are_found_among_ten_thousand(office):
    agent = office.agent("return 1")
    await agent.run("Fahre nach ZÜRICH, 100%")
    given = await agent.execute("a = mail('a')")
    with closing(Journal()) as journal, journal.store.transaction() as database:
        rows = [(f"{n:012x}", f"Goal {n}", "completed", n) for n in range(10_000)]
        database.executemany(
            "INSERT INTO runs (id, goal, status, started_at) VALUES (?, ?, ?, ?)", rows
        )
    async with client_of(agent) as client:

        async def titles(**query):
            return [run["title"] for run in (await client.get("runs", params=query)).json()["runs"]]

        assert len(await titles()) == 50
        assert await titles(q="zürich fahre") == await titles(q="%") == ["Fahre nach ZÜRICH, 100%"]
        assert await titles(status="waiting") == await titles(q=given.id[:8]) == ["mail"]


async def test_runs_are_found_by_tool_argument_and_error(office):
    office.errors["price"] = ValueError("the catalogue is offline")
    office.index["Große Lampe"] = [{"id": 1}]
    agent = office.agent("return subgoal('Look')", "hits = search('Große Lampe')\nreturn hits")
    nested = await agent.run("Shop")
    failed = await agent.execute("return price(4711)")
    large = await agent.execute("note(text)", inputs={"text": "x" * 5000 + " néedle\ud800"})
    async with client_of(agent) as client:

        async def found(words):
            runs = (await client.get("runs", params={"q": words})).json()["runs"]
            return {run["id"]: run["match"] for run in runs}

        assert await found("shop GROßE") == {nested.id: "hits: query=Große Lampe"}
        assert await found("search") == {nested.id: "tool: search"}
        assert list(await found("id=4711")) == list(await found("offline")) == [failed.id]
        assert list(await found("NÉEDLE")) == [large.id]
        assert await found("shop 4711") == await found("attempt") == {}


@pytest.mark.parametrize(
    ("script", "action", "output"),
    [
        ("return ask_user('How many?', returns=int) + 1", {"verb": "answer", "text": "2"}, 3),
        ("return mail('a')", {"verb": "decide", "approve": {1: {"to": "12"}}}, "sent"),
        (
            "a = price(1)\nreturn price(int(a))",
            {"verb": "resume", "limit": "seconds", "text": "50"},
            1.5,
        ),
    ],
)
async def test_a_decision_resumes_the_run(office, script, action, output):
    agent = office.agent()
    if action["verb"] == "resume":
        agent = office.agent(limits=Limits(seconds=0))
    run = await agent.execute(script)
    async with client_of(agent) as client:
        await client.post(f"runs/{run.id}/actions", json=action | {"question": 1})
        assert (await stopped(agent, run)).output == output


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ({"verb": "answer", "question": 1, "text": "many"}, "must be int"),
        ({"verb": "approve", "question": 1}, "Use `answer`"),
        ({"verb": "answer", "question": 2, "text": "2"}, "no longer open"),
        ({"verb": "dance"}, "invalid action"),
    ],
)
async def test_an_invalid_decision_changes_nothing(office, action, message):
    agent = office.agent()
    run = await agent.execute("return ask_user('How many?', returns=int)")
    async with client_of(agent) as client:
        response = await client.post(f"runs/{run.id}/actions", json=action)
    assert (response.status_code, message in response.json()["error"]) == (400, True)
    assert agent.load(run.id).questions == run.questions


async def test_an_unknown_write_is_settled_and_a_reviewed_plan_edited(office):
    office.errors["charge"] = [TimeoutError()]
    agent = office.agent("return charge(1)", review=True)
    run = await agent.run("Pay")
    async with client_of(agent) as client:
        assert (await client.get("runs/last")).json()["proposed"][0]["effect"] == "write"
        edit = {"verb": "approve", "question": 1, "text": "return charge(2)"}
        await client.post("runs/last/actions", json=edit)
        assert (await stopped(agent, run)).questions[0].kind == "unknown"
        settled = {"verb": "settle", "question": 2, "outcome": "happened", "text": "paid"}
        await client.post("runs/last/actions", json=settled)
        assert ((await stopped(agent, run)).output, office.made("charge")) == ("paid", [2])


async def test_one_of_several_candidates_is_chosen(office):
    agent = office.agent("return charge(price(1))", "return charge(2)", candidates=2)
    run = await agent.run("Pay")
    async with client_of(agent) as client:
        assert (await client.get("runs/last")).json()["questions"][0]["choices"] == [2]
        await client.post("runs/last/actions", json={"verb": "approve", "question": 1, "choose": 2})
        assert (await stopped(agent, run)).output == "receipt 2"
        assert (await client.get("runs/last")).json()["trials"][0]["stop"] == "finished"


async def test_the_critical_path_is_the_one_that_took_longest():
    quick_is_done, errors = asyncio.Event(), [TransientError("busy", retry_after=0)]

    @tool(effect="read")
    async def work(n: int) -> int:
        if n == 2:
            await quick_is_done.wait()
            if errors:
                raise errors.pop()
        elif n == 7:
            quick_is_done.set()
        return n

    agent = Agent([work], ScriptedModel([]))
    await agent.execute(
        "a = work(0)\nb = [work(a + n) for n in [1, 2, 3]]\n"
        "c = work(5)\nd = work(c + 1)\ne = work(d + 1)\nf = work(b[0] + e)"
    )
    async with client_of(agent) as client:
        shown = (await client.get("runs/last")).json()
        assert (await client.get("runs/last", params={"seen": shown["version"]})).status_code == 204
    assert shown["critical_path"] == ["a", "b[1]", "b", "f"]
    [retried] = [step["attempts"] for step in shown["steps"] if step["id"] == "b[1]"]
    assert [attempt["outcome"] for attempt in retried] == ["failed", "completed"]


def path_of(document):
    """Return the activity and the step of each segment of the critical path, but for overhead."""
    segments = document["segments"]
    assert all(earlier["end"] == later["start"] for earlier, later in pairwise(segments))
    named = [(s["activity"], s["step"]) for s in segments if s["activity"] != "other"]
    return [key for key, _ in groupby(named)]


async def test_the_critical_path_has_planning_back_off_and_revisions(
    office, without_trials, monkeypatch
):
    # A failure is timed when the driver records it, so a pause can make its back-off look short.
    monkeypatch.setattr("foreplan.viewer.critical_path._NEGLIGIBLE_SECONDS", 0)
    office.errors = {"search": [TransientError("busy")], "price": [ValueError("no such id")]}
    script = "found = search('lamp')\ncost = price(found[0]['id'])\nreturn cost"
    lost, fix = ResponseLostError("no response", 0.05), "cost = list_price(found[0]['id'])"
    agent = office.agent(lost, Reply(script), fix)
    await agent.run("Price the lamp")
    async with client_of(agent) as client:
        shown = (await client.get("runs/last")).json()
    assert path_of(shown) == [
        *[("planning", None), ("back-off", None), ("planning", None)],
        *[("calls", "found"), ("back-off", "found"), ("calls", "found"), ("calls", "cost")],
        *[("revising", None), ("calls", "cost")],
    ]
    failed, retried, _ = shown["calls"]
    assert (failed["outcome"], retried["is_retry"]) == ("failed", True)
    assert failed["end"] < retried["start"]


async def test_the_critical_path_follows_a_wait_for_a_slot(office):
    agent = office.agent(limits=Limits(concurrency=1))
    await agent.execute("a = price(1)\nb = price(2)")
    async with client_of(agent) as client:
        assert path_of((await client.get("runs/last")).json()) == [("calls", "a"), ("calls", "b")]


@pytest.mark.parametrize(
    ("script", "error", "status"),
    [
        ("x = [mail(to) for to in ['a', 'b']]", None, "waiting"),
        ("x = [[mail(to) for to in row] for row in [['a', 'b'], ['c']]]", None, "waiting"),
        ("x = [charge(n) for n in [1, 2]]", TimeoutError(), "unknown"),
        ("x = [price(n) for n in [1, 2]]", ValueError(), "failed"),
        ("n = 0\nwhile n < 2:\n    n += len(mail('a'))", None, "waiting"),
    ],
)
async def test_the_status_of_a_loop_agrees_with_its_iterations(office, script, error, status):
    office.errors = {"charge": [None, error], "price": [None, error]}
    agent = office.agent()
    await agent.execute(script)
    async with client_of(agent) as client:
        steps = (await client.get("runs/last")).json()["steps"]
    assert next(step["status"] for step in steps if step["is_loop"]) == status


async def test_a_large_value_is_truncated_until_requested_and_no_number_is_rounded():
    agent = Agent([tool(name="echo", effect="read")(lambda value: value)], ScriptedModel([]))
    await agent.execute(
        "a = echo(x)\nb = echo(9007199254740993)\nc = echo('42')", inputs={"x": "x" * 5000}
    )
    async with client_of(agent) as client:
        large, number, string = (
            step["result"] for step in (await client.get("runs/last")).json()["steps"]
        )
        whole = (await client.get("runs/last/step", params={"id": "a"})).json()["result"]
    assert (large["omitted"], len(whole["text"])) == (3000, 5000)
    assert (number["text"], string["text"]) == ("9007199254740993", '"42"')


@pytest.mark.parametrize(
    ("old", "control", "shown", "typed", "new"),
    [
        (5, "number", "5", "06", 6),
        (0.5, "number", "0.5", ".25", 0.25),
        (Decimal("1.10"), "number", "1.10", "2.50", Decimal("2.50")),
        (1e30, "number", "1e+30", "1e3", 1000.0),
        (True, "boolean", "true", "false", False),
        ("5", "text", "5", "null", "null"),
        ("5", "text", "5", None, None),
        ({"k": 1}, "json", '{"k": 1}', '{"k": 2}', {"k": 2}),
        ("a\r\nb", "json", r'"a\r\nb"', r'"a\r\nb!"', "a\r\nb!"),
        ("é\u200b\U000e0041", "json", r'"é\u200b\udb40\udc41"', '"é"', "é"),
    ],
)
async def test_a_field_shows_all_of_an_argument_and_an_edit_keeps_its_type(
    old, control, shown, typed, new
):
    echo = tool(name="echo", approve=True)(lambda value, force=True: value)
    agent = Agent([echo], ScriptedModel([]))
    run = await agent.execute("return echo(old)", inputs={"old": old})
    async with client_of(agent) as client:
        value, force = (await client.get("runs/last")).json()["approvals"][0]["rows"][0]["cells"]
        assert (value, force["text"]) == ({"control": control, "text": shown}, "true")
        edit = {"verb": "decide", "approve": {1: {"value": typed}}}
        await client.post("runs/last/actions", json=edit)
        assert exactly((await stopped(agent, run)).output) == exactly(new)


async def test_equal_arguments_that_look_different_are_a_column():
    agent = Agent([tool(name="meet", approve=True)(lambda at, room: room)], ScriptedModel([]))
    times = "2030-01-02T09:00:00+01:00", "2030-01-02T10:00:00+02:00"
    inputs = {"times": list(map(datetime.fromisoformat, times))}
    await agent.execute("met = [meet(at, 5) for at in times]", inputs=inputs)
    async with client_of(agent) as client:
        [table] = (await client.get("runs/last")).json()["approvals"]
    assert [parameter["varies"] for parameter in table["parameters"]] == [True, False]
    assert [row["cells"][0]["text"] for row in table["rows"]] == [f'"{at}"' for at in times]


async def test_a_live_run_with_a_question_is_listed_as_waiting_and_refuses_a_retry(office):
    agent = Agent(
        [office.mail, tool(name="hold", effect="read", resource="x")(hold)], ScriptedModel([])
    )
    async with client_of(agent) as client, agent.stream(agent.execute("mail('a')\nhold()")) as live:
        await anext(aiter(live))
        assert len((await client.get("runs", params={"status": "waiting"})).json()["runs"]) == 1
        refusal = await client.post("runs/last/actions", json={"verb": "retry"})
        assert "still running" in refusal.json()["error"]


async def hold():
    await asyncio.Event().wait()
