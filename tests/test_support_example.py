"""examples/support, as a real server that is killed."""

import asyncio
import json
import os
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import httpx2
import pytest
from support.gates import until
from support.servers import llamacpp

EXAMPLE = Path(__file__).parents[1] / "examples/support"

PLANS = {
    "What have I ordered?": "orders = list_orders()\nreturn think('List them', data=[orders])",
    "Cancel the first one.": "return refund(orders_1[0].id)",
    "Cancel A3.": "return refund('A3')",
    "Send A2 back.": "start_return('A2')\nwait_for('parcel_received')\nreturn refund('A2')",
    "Cancel A3 for me.": "try:\n  return refund('A3')\nexcept LookupError as e:\n  return str(e)",
    "Cancel something.": "return refund(ask_user('Which order?'))",
}


def respond(received):
    """Answer as llama.cpp would, with the plan for the prompt's goal or else with some text."""
    goal = received.body.get("prompt", "").partition("Goal: ")[2].partition("\n")[0]
    body = "".join(f"\n    {line}" for line in PLANS.get(goal, "").splitlines())
    return llamacpp(body or "A kettle, boots and a desk.")(received)


class Service:
    """Serves the example on one socket, which outlasts each server process."""

    def __init__(self, listener, model_url):
        self._listener = listener
        self._settings = {"FOREPLAN_MODEL": "llamacpp:any", "FOREPLAN_BASE_URL": model_url}

    @contextmanager
    def until_killed(self, **settings):
        handle = self._listener.fileno()
        command = [sys.executable, "-m", "uvicorn", "app:app", "--app-dir", EXAMPLE, "--fd", handle]
        env = os.environ | self._settings | settings
        with subprocess.Popen(list(map(str, command)), env=env, pass_fds=[handle]) as server:
            try:
                yield
            finally:
                server.kill()

    def request(self, user, method, path, headers=None, **options):
        url = f"http://127.0.0.1:{self._listener.getsockname()[1]}{path}"
        with httpx2.Client(follow_redirects=True, timeout=60, trust_env=False) as client:
            return client.request(
                method, url, headers={"X-User": user, **(headers or {})}, **options
            )

    def say(self, user, text, key=""):
        headers = {"Idempotency-Key": key}
        return reply_in(self.request(user, "POST", "/messages", headers, json={"text": text}))

    def follow(self, user, message):
        return reply_in(self.request(user, "GET", f"/messages/{message['id']}"))


def reply_in(response):
    """Return the last event of a stream, with the text that came before it."""
    assert response.headers["content-type"].startswith("text/event-stream"), response.text
    lines = response.text.splitlines()
    *pieces, last = [json.loads(line[5:]) for line in lines if line.startswith("data:")]
    return last | {"streamed": "".join(piece["text"] for piece in pieces)}


def refunds():
    with closing(sqlite3.connect("shop.db")) as shop:
        return sorted(shop.execute("SELECT order_id, amount FROM refunds"))


@pytest.fixture
def service(serve):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield Service(listener, serve(respond).url)


@pytest.mark.skipif(sys.platform == "win32", reason="passes a socket to a child process")
def test_each_refund_is_made_once_although_the_server_is_killed(service):
    with service.until_killed():
        assert service.say("customer-1", "What have I ordered?")["streamed"].startswith("A kettle")
        small = service.say("customer-1", "Cancel the first one.", key="m2")
        assert small["streamed"] == small["reply"] == "We have refunded $39.90 for the kettle."
        large = service.say("customer-1", "Cancel A3.")
        returned = service.say("customer-1", "Send A2 back.")
        assert (large["waits_for"], returned["waits_for"]) == (["staff"], ["parcel_received"])
        check_that_another_customer_gets_nothing(service, large)
    paid_before = [("A1", "39.90"), ("B1", "24.50")]
    assert refunds() == paid_before

    with service.until_killed(BANK_SECONDS="600"):
        assert service.say("customer-1", "Cancel the first one.", key="m2") == small
        [asked] = service.request("staff", "GET", "/staff/questions").json()
        assert (asked["run"], asked["customer"]) == (large["id"], "customer-1")
        approval = {"step": asked["step"], "number": asked["number"]}
        path = f"/staff/runs/{large['id']}/approval"
        assert service.request("customer-1", "POST", path, params=approval).status_code == 403
        assert service.request("staff", "POST", path, params=approval).status_code == 202
        assert service.request("staff", "POST", "/staff/parcels/A2").status_code == 202
        asyncio.run(until(lambda: len(refunds()) == 4))
        listed = service.request("customer-1", "GET", "/messages").json()
        assert [one["status"] for one in listed] == ["completed"] * 2 + ["running"] * 2

    with service.until_killed():
        assert [service.follow("customer-1", one)["reply"] for one in (large, returned)] == [
            "We have refunded $420.00 for the desk.",
            "We have refunded $85.00 for the boots.",
        ]
        assert service.request("staff", "POST", "/staff/parcels/A2").status_code == 202
        assert service.request("staff", "POST", path, params=approval).status_code == 400
    assert refunds() == sorted([*paid_before, ("A2", "85.00"), ("A3", "420.00")])


def check_that_another_customer_gets_nothing(service, message):
    for run_id in message["id"], "last":
        assert service.request("customer-2", "GET", f"/messages/{run_id}").status_code == 404
    assert service.request("customer-2", "GET", "/messages").json() == []
    refused = service.say("customer-2", "Cancel A3 for me.", key="m2")
    assert refused["reply"] == "the customer has no order A3"
    asked = service.say("customer-2", "Cancel something.")
    assert (asked["waits_for"], asked["reply"]) == (["you"], "Which order?")
    path = f"/messages/{asked['id']}/answer"
    assert (
        "lamp"
        in reply_in(service.request("customer-2", "POST", path, json={"text": "B1"}))["reply"]
    )
