"""The real model, through the real llama.cpp."""

import json
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from foreplan import Agent, Limits, ModelError, tool
from foreplan.models import Finish, Message, Request, resolve_model
from foreplan.models.embedded import EmbeddedModel
from foreplan.tools import document_tools

pytestmark = pytest.mark.live

TRIP_TOOLS = Path(__file__).parents[2] / "examples" / "trips" / "tools.py"
CAPITAL = Request((Message("user", "What is the capital of France? Answer in one word."),))


@pytest.fixture(scope="module")
def server():
    return resolve_model().start()


def test_the_command_line_plans_and_runs_with_no_key():
    goal = "How many nights did the trip to Tokyo last?"
    command = [sys.executable, "-m", "foreplan", "run", goal, "--tools", TRIP_TOOLS, "--json"]
    command += ["--candidates", "1"]  # samples would vary with the date in the prompt
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stderr
    run = json.loads(finished.stdout)
    calls = [(step.get("args"), step.get("result")) for step in run["steps"].values()]
    assert ({"city": "Tokyo"}, 4) in calls
    assert "Using the embedded model" in finished.stderr


async def test_a_question_that_needs_no_tool_is_answered():
    assert "Rome" in (await Agent().run("What is the capital of Italy?")).output


async def test_think_reads_a_typed_answer_out_of_documents(tmp_path):
    (tmp_path / "policy.md").write_text("# Hotels\n\nA night may cost up to 180 euros.\n")
    script = "think('What may a night cost?', data=search_docs('hotel'), returns=int)"
    run = await Agent(document_tools(tmp_path)).execute(f"return {script} * 2")
    assert run.output == 360


async def test_a_prompt_that_is_too_long_is_refused_with_the_numbers():
    with pytest.raises(ModelError, match=r"too long: it has [\d,]+ tokens.*holds 8,192"):
        await resolve_model().complete(Request((Message("user", "word " * 9000),)))


async def test_the_prompt_has_no_header_and_turns_reasoning_off(server):
    messages = [Message("system", "Be brief."), Message("user", "Hi")]
    async with server.client.connect() as client:
        assert await server.client.render(client, messages) == (
            "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n"
            "<|im_start|>assistant\n<think>\n\n</think>\n"
        )


def test_the_server_rejects_requests_without_its_key(server):
    response = httpx2.post(f"{server.client.url}/completion", json={"prompt": "a"}, trust_env=False)
    assert response.status_code == 401


@pytest.mark.parametrize("name", ["openai:smollm", "ollama:smollm", "smollm", "llamacpp:smollm"])
async def test_each_adapter_works_over_http(server, monkeypatch, name):
    monkeypatch.setenv("OPENAI_API_KEY", server.client.api_key)
    monkeypatch.setenv("FOREPLAN_API_KEY", server.client.api_key)
    model, pieces = resolve_model(name, f"{server.client.url}/v1"), []
    reply = await model.complete(CAPITAL, pieces.append)
    assert ("Paris" in reply.text, "".join(pieces), reply.finish) == (
        True,
        reply.text,
        Finish.COMPLETE,
    )
    assert reply.input_tokens > reply.output_tokens > 0

    run = await Agent(model=model).execute("return think('How many legs has a cat?', returns=int)")
    assert run.output == 4


async def test_another_model_loads_from_the_hub_and_from_a_file():
    weights = EmbeddedModel("HuggingFaceTB/SmolLM2-135M-Instruct").start().weights
    assert "Paris" in (await resolve_model(f"local:{weights}").complete(CAPITAL)).text


async def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / "broken.gguf").write_bytes(b"GGUF" + bytes(100))
    with pytest.raises(ModelError, match=r"cannot load .*broken\.gguf"):
        await resolve_model("local:broken.gguf").complete(CAPITAL)


async def test_a_failed_step_is_repaired_with_another_tool():
    @tool(effect="read")
    def live_rate(currency: str) -> float:
        """Get a currency's exchange rate."""
        raise RuntimeError("this service has shut down")

    @tool(effect="read")
    def bank_rate(currency: str) -> float:
        """Get a currency's exchange rate from the bank."""
        return {"CHF": 1.25}[currency]

    plan = "rate = live_rate(currency='CHF')\nreturn rate * 4"
    run = await Agent([live_rate, bank_rate]).execute(plan, repair=True)
    assert (run.output, len(run.revisions)) == (5, 1)


async def test_a_limit_on_tokens_holds_on_a_real_server():
    agent = Agent(limits=Limits(tokens=260))
    run = await agent.execute("return think('Write a long story.')")
    assert run.status == "waiting"
    assert 0 < run.usage.input_tokens + run.usage.output_tokens <= 260
