import json
from pathlib import Path

import pytest
from support.servers import anthropic_stream, chat_stream, error
from support.shop import Shop

from foreplan import Agent, ModelError
from foreplan.models import DEFAULT_MODEL, Finish, Message, Request, resolve_model

HELLO = Request((Message("system", "Be brief."), Message("user", "Hello")))
KEY = "sk-test-0123456789"


@pytest.fixture(autouse=True)
def keys(isolated, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)


@pytest.mark.parametrize(
    ("name", "suffix", "stream", "path", "sends_key"),
    [
        ("openai:m", "/v1", chat_stream, "/v1/chat/completions", True),
        ("anthropic:m", "", anthropic_stream, "/v1/messages", True),
        ("ollama:qwen3:4b", "", chat_stream, "/v1/chat/completions", False),
        ("org/m:8b", "/api", chat_stream, "/api/chat/completions", False),
    ],
)
async def test_each_provider_streams_with_usage(serve, name, suffix, stream, path, sends_key):
    server, pieces = serve(lambda _: stream("Hi", " there")), []
    reply = await resolve_model(name, server.url + suffix).complete(HELLO, pieces.append)
    [received] = server.received
    assert [piece for piece in pieces if piece] == ["Hi", " there"]
    assert (reply.text, reply.input_tokens, reply.output_tokens) == ("Hi there", 11, 5)
    assert received.path.partition("?")[0] == path
    assert name.endswith(received.body["model"])
    assert "Be brief." in json.dumps(received.body)
    assert (KEY in str(received.headers)) is sends_key


@pytest.mark.parametrize(
    ("name", "response", "finish"),
    [
        ("openai:m", chat_stream("a", finish="length"), Finish.CUT_OFF),
        ("openai:m", chat_stream("a", finish="content_filter"), Finish.REFUSED),
        ("anthropic:m", anthropic_stream("a", stop_reason="max_tokens"), Finish.CUT_OFF),
        ("anthropic:m", anthropic_stream("a", stop_reason="refusal"), Finish.REFUSED),
    ],
)
async def test_why_a_reply_ended_is_passed_on(serve, name, response, finish):
    assert (
        await resolve_model(name, serve(lambda _: response).url).complete(HELLO)
    ).finish is finish


@pytest.mark.parametrize(
    ("name", "response"),
    [
        ("m", chat_stream("send_mail('a', 'b')\n", finish=None)),
        ("anthropic:m", (200, anthropic_stream("send_mail('a', 'b')\n")[1][:-3])),
    ],
)
async def test_a_stream_that_breaks_off_is_never_run_as_a_shorter_plan(serve, name, response):
    shop = Shop()
    run = await Agent(shop.tools, name, base_url=serve(lambda _: response).url).run("Mail.")
    assert (run.status, run.plan, shop.calls) == ("failed", None, [])


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
async def test_an_answer_that_is_only_in_the_reasoning_field_is_named_as_such(serve, field):
    server = serve(lambda _: chat_stream("return 1", field=field))
    run = await Agent(model="m", base_url=server.url).run("One?")
    assert "has reasoning but its content is empty" in run.reason


@pytest.mark.parametrize("returns", ["dict", "{'oneOf': [{'type': 'object'}, {'type': 'null'}]}"])
async def test_a_server_that_rejects_the_schema_is_asked_more_plainly(serve, returns):
    def respond(received):
        if received.body["response_format"]["type"] == "json_schema":
            return error(400, "Invalid schema: 'oneOf' and open objects are not permitted")
        return chat_stream('{"answer": {"a": 1}}')

    server = serve(respond)
    script = f"a = think('x', returns={returns})\nreturn think(str(a), returns={returns})"
    run = await Agent(model="m", base_url=server.url).execute(script)
    modes = [received.body["response_format"]["type"] for received in server.received]
    assert (run.output, modes) == ({"a": 1}, ["json_schema", "json_object", "json_object"])


async def test_a_server_that_takes_no_format_at_all_gets_plain_text(serve):
    server = serve(lambda r: error(422, "no") if "response_format" in r.body else chat_stream("7"))
    run = await Agent(model="m", base_url=server.url).execute("return think('x', returns=int)")
    assert run.output == 7


async def test_a_server_that_ignores_the_schema_is_caught_by_the_local_check(serve):
    server = serve(lambda _: chat_stream('{"answer": "many"}'))
    run = await Agent(model="m", base_url=server.url).execute("return think('x', returns=int)")
    assert "the model's answer is not int" in run.reason


@pytest.mark.parametrize(("counted", "warns"), [(2050, True), (7600, False)])
async def test_a_prompt_that_the_server_cut_earns_a_warning(serve, counted, warns):
    server = serve(lambda _: chat_stream("return 1", prompt_tokens=counted))
    run = await Agent(model="ollama:m", base_url=server.url).run("Sum up: " + "the " * 7200)
    assert any("num_ctx" in warning for warning in run.warnings) is warns


async def test_a_rate_limit_is_waited_out(serve):
    responses = [error(429, "Slow down"), chat_stream("Hi")]
    model = resolve_model("m", serve(lambda _: responses.pop(0)).url)
    assert (await model.complete(HELLO)).text == "Hi"


@pytest.mark.parametrize(
    ("name", "response", "message"),
    [
        ("openai:m", error(401, f"Incorrect API key: {KEY}"), "Check the key in OPENAI_API_KEY"),
        (
            "anthropic:m",
            error(400, "prompt is too long: 300000 tokens"),
            "too long for the context",
        ),
        (
            "m",
            error(400, "This model's maximum context length is 4096"),
            "too long for the context",
        ),
        ("ollama:m", error(404, "model 'm' not found"), "Run `ollama pull m`"),
        ("anthropic:m", error(529, "Overloaded"), "answered 529: Overloaded"),
        ("m", (200, {"hello": "world"}), "--base-url"),
        ("m", (200, ["data: {not json\n\n"]), "--base-url"),
    ],
)
async def test_a_fault_gets_its_cause_and_remedy_and_no_key_is_stored(
    serve, name, response, message
):
    run = await Agent(model=name, base_url=serve(lambda _: response).url, store="r.db").run("Hi")
    assert (run.status, message in run.reason) == ("failed", True), run.reason
    assert KEY.encode() not in Path("r.db").read_bytes()


@pytest.mark.parametrize("name", ["ollama:m", "anthropic:m", "llamacpp:m"])
async def test_a_server_that_is_down_is_named(serve, name):
    server = serve(None)
    server.close()
    with pytest.raises(ModelError, match=f"cannot reach {server.url}"):
        await resolve_model(name, server.url).complete(HELLO)


def test_a_key_in_the_environment_never_picks_a_paid_model():
    assert resolve_model().name == DEFAULT_MODEL


@pytest.mark.parametrize(
    ("name", "url", "message"),
    [
        ("openai:m", None, "needs a key. Set OPENAI_API_KEY"),
        ("olama:m", None, "Did you mean `ollama`"),
        ("ollama:", None, "names no model"),
        (None, "http://localhost:1/v1", "Add --model NAME"),
        ("m", "localhost:1", "must look like"),
        ("m", "http://me:secret@localhost/v1", "cannot hold a login"),
    ],
)
def test_a_bad_choice_of_model_is_refused_at_once(monkeypatch, name, url, message):
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.raises(ModelError, match=message):
        resolve_model(name, url)
