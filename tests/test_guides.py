"""Each guide works when it is followed from top to bottom, and prints what it shows."""

import json
import os
import shlex
import socket
import subprocess
from contextlib import ExitStack
from threading import Thread

import httpx
import pytest
import uvicorn
from support.manual import ROOT, follow
from support.turns import call

from foreplan.engine.budget import Price
from foreplan.testing import ScriptedModel

INSTALLED = {"pip install": lambda line: ""}


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


def test_every_guide_is_tested():
    guides = {page.stem.replace("-", "_") for page in ROOT.glob("docs/guides/*.md")}
    assert {name for name in guides if f"test_{name}" not in globals()} == set()


def test_safe_tools():
    follow("docs/guides/safe-tools.md", ScriptedModel([]))


def test_choosing():
    total = "return price('kettle') + price('lamp')"
    dearest = "return max(price(product) for product in list_products())"
    cheapest = dearest.replace("max", "min")
    commands, one_plan = [total] * 3, [total, cheapest]
    three_plans = [total, total, cheapest, dearest, dearest]
    model = ScriptedModel(commands + one_plan + three_plans)
    model.price = Price(3, 15)
    assert follow("docs/guides/choosing.md", model)["scores"] == {
        "one plan": {"right": 1, "asked": 0, "model_calls": 2},
        "three plans": {"right": 1, "asked": 1, "model_calls": 5},
    }


def test_serving(monkeypatch, cleanup):
    listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    address, client = f"http://127.0.0.1:{listener.getsockname()[1]}", httpx.Client

    def start_server(line):
        config = uvicorn.Config(line.split()[1], log_config=None)
        config.load()
        server = uvicorn.Server(config)
        thread = Thread(target=server.run, args=([listener],))
        thread.start()
        cleanup.callback(thread.join)
        cleanup.callback(setattr, server, "should_exit", True)

    def connect(base_url, **options):
        return cleanup.enter_context(client(base_url=address, trust_env=False, **options))

    monkeypatch.setattr(httpx, "Client", connect)
    model = ScriptedModel(["return refund('A1')"])
    follow("docs/guides/serving.md", model, INSTALLED | {"uvicorn": start_server})


def test_testing():
    model = ScriptedModel(["return order_total('A1') + order_total('A2')"])
    follow("docs/guides/testing.md", model, INSTALLED)


def test_operating(request, cleanup):
    """Without Temporal, this skips only when it reaches the page's last section."""

    def start_worker(line):
        command = shlex.split(line.removesuffix("&"))
        worker = cleanup.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        cleanup.callback(worker.terminate)
        assert any(printed.startswith("Serving") for printed in worker.stderr)

    def use_test_server(line):
        os.environ["FOREPLAN_TEMPORAL"] = request.getfixturevalue("temporal_address")

    instead = {
        "foreplan worker": start_worker,
        "temporal server start-dev": lambda line: "",
        "export FOREPLAN_TEMPORAL=": use_test_server,
    }
    follow("docs/guides/operating.md", ScriptedModel([]), INSTALLED | instead)


def test_migrating():
    amounts = {"A1": 120, "A2": 80}
    turns = [
        call("overdue"),
        [call("amount_due", invoice=invoice) for invoice in amounts],
        [call("pay", invoice=invoice, amount=due) for invoice, due in amounts.items()],
    ]
    plan = (
        "invoices = overdue()\n"
        "amounts = [amount_due(invoice) for invoice in invoices]\n"
        "return [pay(invoice, amount) for invoice, amount in zip(invoices, amounts)]"
    )
    follow("docs/guides/migrating.md", ScriptedModel([*map(json.dumps, turns), plan]))
