"""The examples of Foreplan inside other frameworks."""

import importlib
import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import httpx2
import pytest


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples/frameworks")
    before = set(sys.modules)
    yield importlib.import_module
    for name in {"refunds", "langgraph_node", "pydantic_ai_tool", "fastapi_route"} - before:
        sys.modules.pop(name, None)


def refunded():
    with closing(sqlite3.connect("shop.db")) as shop:
        return [amount for (amount,) in shop.execute("SELECT amount FROM refunds")]


@pytest.mark.parametrize(
    ("answer", "status", "paid"), [("yes", "completed", [59.9]), ("no", "failed", [])]
)
async def test_a_pause_becomes_an_interrupt_in_langgraph(example, answer, status, paid):
    node, thread = example("langgraph_node"), {"configurable": {"thread_id": "1"}}
    state = await node.graph.ainvoke({"order_id": "A-1042"}, thread)
    assert "refund(" in state["__interrupt__"][0].value
    assert refunded() == []
    state = await node.graph.ainvoke(node.Command(resume=answer), thread)
    assert (state["status"], refunded()) == (status, paid)


async def test_a_pydantic_ai_model_can_start_a_refund_but_not_approve_it(example):
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    def respond(messages, info):
        call = ToolCallPart("request_refund", {"order_id": "A-1042"})
        return ModelResponse([TextPart(messages[-1].parts[0].content) if messages[1:] else call])

    module = example("pydantic_ai_tool")
    said = (await module.assistant.run("Refund it", model=FunctionModel(respond))).output
    assert ("waits for a person" in said, refunded()) == (True, [])
    await module.agent.approve(said.split()[1], "paid")
    assert refunded() == [59.9]


async def test_a_run_pauses_in_one_request_and_ends_in_another(example):
    transport = httpx2.ASGITransport(example("fastapi_route").app)
    async with httpx2.AsyncClient(transport=transport, base_url="http://shop") as client:
        started = await client.post("/orders/A-1042/refund")
        assert (started.status_code, refunded()) == (202, [])
        assert (await client.post("/orders/A-1042/refund")).json() == started.json()
        run = f"/runs/{started.json()['id']}"

        async def approve(amount, run=run):
            approval = {"step": "paid", "question": 1, "edits": {"amount": amount}}
            return await client.post(f"{run}/approval", json=approval)

        assert (await approve(30, "/runs/last")).status_code == 400
        assert "must be float" in (await approve("half")).json()["error"]
        assert (await approve(30)).json()["status"] == "completed"
        assert ((await approve(30)).status_code, refunded()) == (400, [30])
        last = (await client.get(f"{run}/events")).text.split("data: ")[-1]
        assert json.loads(last)["data"]["status"] == "completed"
