"""The README and the tutorial work as they are printed, with a scripted model."""

import re
import subprocess
import sys
import time
from pathlib import Path

import httpx
from support.manual import ROOT, follow, read_blocks

from foreplan import Agent
from foreplan.testing import ScriptedModel
from foreplan.tools import load_tools

EXAMPLE = ROOT / "examples/invoices"
INSTALLING = "mkdir invoices", "python3 -m venv", "source .venv", "pip install"
LARGEST_SUPPLIER = """
totals = Counter()
for invoice in list_invoices():
    totals[invoice.supplier] += invoice.amount
return totals.most_common(1)[0][0]
"""
BIRCH_TOTAL = "return sum(i.amount for i in list_invoices() if i.supplier == 'Birch')"


def skip(text):
    """Stand in for what a test cannot run by itself: an installation, or the listing of a plan."""


def first_plan(page):
    return next(b.source for b in read_blocks(page) if b.language == "python" and not b.file)


def approve_all_in_the_viewer(command):
    """Start the viewer, and send what its button "Approve all" sends."""
    agent = Agent(model=ScriptedModel([]))
    run = agent.load("last")
    action = {"verb": "decide", "approve": {row.number: {} for row in run.batch.rows}}
    with subprocess.Popen(command.split(), stdout=subprocess.PIPE, text=True) as viewer:
        try:
            with httpx.Client(base_url=viewer.stdout.readline().strip(), trust_env=False) as page:
                page.post(f"runs/{run.id}/actions", json=action, timeout=None).raise_for_status()
        finally:
            viewer.terminate()
    while not agent.load(run.id).is_over:
        time.sleep(0.1)


def test_the_tutorial_pays_each_approved_invoice_once():
    plan = first_plan("docs/tutorial.md")
    model = ScriptedModel([plan, LARGEST_SUPPLIER, LARGEST_SUPPLIER, BIRCH_TOTAL])
    instead = dict.fromkeys([*INSTALLING, plan], skip) | {"foreplan ui": approve_all_in_the_viewer}

    follow("docs/tutorial.md", model, instead)

    assert Path("payments.txt").read_text().split()[::2] == [
        "A1",
        "A2",
        "B1",
        "B2",
        "B3",
        "C1",
        "C2",
    ]
    assert len(model.requests) == 4
    for name in "tools.py", "pay.plan":
        assert Path(name).read_text() == (EXAMPLE / name).read_text()


def test_the_readme_approves_a_batch_and_plans_a_goal():
    def find_target(command):
        subprocess.run(f"make -n {command.split()[1]}".split(), cwd=ROOT, check=True)

    Path("examples").symlink_to(ROOT / "examples")
    Path(".venv").symlink_to(sys.prefix)
    plan = first_plan("README.md")
    model = ScriptedModel(["return temperature('Oslo')"])

    names = follow("README.md", model, {"make ": find_target, plan: skip})

    assert plan == (EXAMPLE / "pay.plan").read_text()
    assert Path("payments.txt").read_text() == "A1 120\nA2 80\nA3 950\n"
    assert names["run"].output == 21.5


async def test_the_readme_gives_the_goal_and_the_answer_of_the_demo():
    [goal] = re.findall(r"GOAL \?= (.*)", (ROOT / "Makefile").read_text())
    plan = "return sum(convert(trip_cost(city), 'EUR') for city in ['Tokyo', 'London'])"
    run = await Agent(load_tools(ROOT / "examples/trips/tools.py")).execute(plan)
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert goal in readme
    assert f"answers {run.output}" in readme
