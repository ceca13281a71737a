"""Where a model's settings come from, and how long they last."""

from pathlib import Path

import pytest
from support.cli import foreplan
from support.servers import chat_stream, llamacpp

from foreplan import Agent, InputError, ModelSettings
from foreplan.models import Message, Request, resolve_model
from foreplan.models.embedded import model as embedded
from foreplan.models.llamacpp import LlamaCppModel
from foreplan.testing import ScriptedModel

SETTINGS = ModelSettings(temperature=0.3, reasoning_effort="low", context_tokens=50_000)
FINAL = '{"kind": "final_message", "message": "done"}'
# The prompt of its `think` needs more than the default context.
AFTER_A_PAUSE = "name = ask_user('Name?')\nreturn think(name + '7' * 9000)"


def settings_of(request):
    return request.temperature, request.reasoning_effort, request.context_tokens


@pytest.mark.both_drivers
async def test_a_run_keeps_its_settings_unless_a_resume_changes_them():
    model = ScriptedModel(["a", "b"])
    agent = Agent(model=model, model_settings=SETTINGS)
    for resuming in None, ModelSettings(reasoning_effort="high"):
        run = await agent.execute(AFTER_A_PAUSE)
        other = Agent(model=model, model_settings=resuming)
        assert (await other.answer(run.id, run.questions[0].step, "Ada")).status == "completed"
    assert list(map(settings_of, model.requests)) == [(0.3, "low", 50_000), (0.3, "high", 50_000)]


async def test_they_do_not_pass_to_another_model_on_a_resume():
    run = await Agent(model=ScriptedModel([]), model_settings=SETTINGS).execute(
        "return think(ask_user('Name?'))"
    )
    other = ScriptedModel(["a"])
    other.name = "other"
    await Agent(model=other).answer(run.id, run.questions[0].step, "Ada")
    assert settings_of(other.requests[0]) == (None, None, None)


@pytest.mark.both_drivers
async def test_the_callers_settings_override_each_files_own():
    for name, temperature in ("lead", 0.1), ("clerk", 0.2):
        listed = "subagents: [clerk]\n" * (name == "lead")
        Path(f"{name}.md").write_text(f"---\nid: {name}\n{listed}---\nHelp.")
        Path(f"{name}.json").write_text(f'{{"temperature": {temperature}}}')
    call = '{"kind": "call_subagent", "subagent_id": "clerk", "parameters": {"goal": "Go"}}'
    for given, expected in (ModelSettings(), [0.1, 0.2, 0.1]), (SETTINGS, [0.3] * 3):
        model = ScriptedModel([call, FINAL, FINAL])
        await Agent.from_file("lead.md", model=model, model_settings=given).run("Go")
        assert [request.temperature for request in model.requests] == expected


def test_flags_apply_to_a_run_and_to_its_resume(serve):
    server = serve(lambda _: chat_stream("a"))
    Path("plan.py").write_text(AFTER_A_PAUSE)
    flags = "--temperature 0.3 --reasoning-effort low --context-tokens 50000"
    foreplan(f"exec plan.py --model m --base-url {server.url} {flags}")
    result = foreplan("answer last name Ada")
    assert result.exit_code == 0, result.output
    [received] = server.received
    assert (received.body["temperature"], received.body["reasoning_effort"]) == (0.3, "low")


async def test_a_recording_replays_with_the_context_that_was_set():
    script = "return think('7' * 9000)"
    await Agent(model=ScriptedModel(["a"]), model_settings=SETTINGS, record="r").execute(script)
    assert (await Agent(model="replay:r").execute(script)).output == "a"


async def test_the_embedded_server_grows_to_a_context_that_is_set(serve, monkeypatch):
    url, sizes = serve(llamacpp("a", "b", "c")).url, []

    def launch(name, weights, context_tokens):
        sizes.append(context_tokens)
        return embedded.Server(weights, LlamaCppModel(name, url), None)

    monkeypatch.setattr(embedded, "launch", launch)
    monkeypatch.setattr(embedded, "obtain_weights", Path)
    monkeypatch.setattr(embedded, "_servers", {})
    for tokens in None, 4096, 16384:
        request = Request((Message("user", "Hi"),), context_tokens=tokens, reasoning_effort="low")
        reply = await resolve_model("local:m.gguf").complete(request)
    assert sizes == [8192, 16384]
    assert "runs with reasoning off" in reply.warnings[0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ModelSettings(temperature=-1), "temperature must be a number from 0"),
        (lambda: ModelSettings(temperature=float("nan")), "temperature must be a number"),
        (lambda: ModelSettings(context_tokens=8), "context size must be a whole number from 1024"),
        (lambda: ModelSettings(reasoning_effort="hihg"), "Did you mean `high`"),
        (lambda: Agent(model_settings={"temperature": 0}), r"takes a `foreplan\.ModelSettings`"),
    ],
)
def test_a_bad_setting_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()
