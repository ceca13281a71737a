"""Each provider's own protocol, on a loopback server."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest
from support import servers
from support.servers import chat_stream, error, in_turn
from support.usage import dollars

from foreplan import Agent, Limits, ModelError, ModelSettings, tool
from foreplan.models import Finish, Message, Request, resolve_model

pytestmark = pytest.mark.usefixtures("provider_keys")

HELLO = Request((Message("system", "Be brief."), Message("user", "Hello")), max_tokens=2000)


def chat(*pieces, stop="stop", **counts):
    status, events = chat_stream(*pieces, finish=stop, **counts)
    if stop:  # Groq has the usage in the last choice's chunk, under a key of its own
        *events, last, usage, done = events
        last, usage = (json.loads(event.removeprefix("data: ")) for event in (last, usage))
        last |= {"usage": usage["usage"], "x_groq": {"id": "q", "usage": usage["usage"]}}
        events += [f"data: {json.dumps(last)}\n\n", done]
    return status, [e.replace('"delta"', '"finish_reason": null, "delta"') for e in events]


def claude(*pieces, stop="end_turn", **counts):
    status, events = servers.anthropic_stream(*pieces, stop_reason=stop, **counts)
    return status, events if stop else events[:-3]


@dataclass
class Provider:
    name: str
    key: str
    path: str
    stream: Callable = chat

    def __str__(self):
        return self.name.partition(":")[0]


CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
ALL = [
    Provider("openai:gpt-5.5", "OPENAI_API_KEY", "/chat/completions"),
    Provider("openai-responses:gpt-5.5", "OPENAI_API_KEY", "/responses", servers.responses_stream),
    Provider("anthropic:claude-opus-5", "ANTHROPIC_API_KEY", "/v1/messages", claude),
    Provider("azure:gpt-5.5", "AZURE_OPENAI_API_KEY", "/openai/v1/chat/completions"),
    Provider("google:gemini-3.8-flash", "GOOGLE_API_KEY", "/v1beta/models/", servers.gemini_stream),
    Provider(f"bedrock:{CLAUDE}", "AWS_ACCESS_KEY_ID", "/model/us.", servers.bedrock_stream),
    Provider("openrouter:anthropic/claude-sonnet-4.5", "OPENROUTER_API_KEY", "/chat/completions"),
    Provider("groq:openai/gpt-oss-120b", "GROQ_API_KEY", "/openai/v1/chat/completions"),
    Provider("mistral:mistral-large-latest", "MISTRAL_API_KEY", "/v1/chat/completions"),
    Provider("deepseek:deepseek-v4-pro", "DEEPSEEK_API_KEY", "/chat/completions"),
    Provider("xai:grok-4", "XAI_API_KEY", "/responses", servers.responses_stream),
    Provider("cohere:command-a-03-2025", "CO_API_KEY", "/chat/completions"),
    Provider("gateway/openai-chat:gpt-5.5", "PYDANTIC_AI_GATEWAY_API_KEY", "/"),
    Provider("huggingface:Qwen/Qwen3-32B", "HF_TOKEN", "/chat/completions"),
]
BY_NAME = {str(provider): provider for provider in ALL}


@pytest.fixture(params=BY_NAME)
def provider(request):
    return BY_NAME[request.param]


def only(*names):
    return pytest.mark.parametrize("provider", names, indirect=True)


def cases(fields, *rows):
    return pytest.mark.parametrize(f"provider, {fields}", rows, indirect=["provider"])


async def test_it_streams_with_its_own_key_and_a_cap(serve, provider, provider_keys, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-private")
    server, pieces = serve(lambda _: provider.stream("Hi", " there")), []
    reply = await resolve_model(provider.name, server.url).complete(HELLO, pieces.append)
    [received] = server.received
    assert "".join(pieces) == reply.text == "Hi there"
    assert (reply.finish, reply.input_tokens, reply.output_tokens) == (Finish.COMPLETE, 11, 5)
    assert received.path.startswith(provider.path)
    assert all(part in json.dumps(received.body) for part in ("Be brief.", "Hello", ": 2000"))
    assert "temperature" not in json.dumps(received.body).replace('"temperature": null', "")
    headers = str(received.headers)
    assert [name for name, key in provider_keys.items() if key in headers] == [provider.key]
    assert ("org-private" in headers) == str(provider).startswith("openai")


async def test_a_stream_that_breaks_off_is_no_reply(serve, provider):
    server = serve(lambda _: provider.stream("return 1", stop=None))
    with pytest.raises(ModelError):
        await resolve_model(provider.name, server.url).complete(HELLO)


async def test_a_key_that_the_server_quotes_is_not_stored(serve, provider, provider_keys):
    key = provider_keys[provider.key]
    said = f"Wrong key. {'x ' * 138}{key}"  # it spans the place where a message is shortened
    body = {"error": {"message": said, "code": 401}, "message": said}
    server = serve(lambda _: (401, body))
    run = await Agent(model=provider.name, base_url=server.url, store="r.db").run("Hi")
    assert "answered 401: Wrong key." in run.reason
    assert not any(key[:7].encode() in file.read_bytes() for file in Path().glob("r.db*"))


async def test_each_request_that_may_be_billed_counts_as_a_call(serve, provider):
    server = serve(lambda _: error(500, "Oops"))
    agent = Agent(model=provider.name, base_url=server.url, limits=Limits(model_calls=2))
    run = await agent.run("Hi")
    assert (run.status, len(server.received)) == ("waiting", 2), run.reason


async def test_a_typed_answer_may_be_any_dict(serve, provider):
    def respond(received):
        is_emptied = '"properties": {}, "additionalProperties": false' in json.dumps(received.body)
        return provider.stream(json.dumps({"answer": {} if is_emptied else {"a": 1}}))

    agent = Agent(model=provider.name, base_url=serve(respond).url)
    assert (await agent.execute("return think('x', returns=dict)")).output == {"a": 1}


@only("openai", "openai-responses", "anthropic", "google", "bedrock", "groq")
async def test_a_schema_and_an_effort_are_both_sent(serve, provider):
    server = serve(lambda _: provider.stream('{"answer": 3}'))
    settings = ModelSettings(reasoning_effort="low")
    agent = Agent(model=provider.name, base_url=server.url, model_settings=settings)
    run = await agent.execute("return think('x', returns=int)")
    sent = json.dumps(server.received[0].body).lower()
    assert (run.output, list(run.warnings)) == (3, [])
    assert "integer" in sent
    assert '"low"' in sent or "budget" in sent


@cases(
    "stop, finish",
    ("openai-responses", "max_output_tokens", Finish.CUT_OFF),
    ("openai-responses", "content_filter", Finish.REFUSED),
    ("google", "MAX_TOKENS", Finish.CUT_OFF),
    ("google", "RECITATION", Finish.REFUSED),
    ("bedrock", "model_context_window_exceeded", Finish.CUT_OFF),
    ("bedrock", "guardrail_intervened", Finish.REFUSED),
    ("mistral", "model_length", Finish.CUT_OFF),
)
async def test_the_stop_reason_is_translated(serve, provider, stop, finish):
    server = serve(lambda _: provider.stream("a", stop=stop))
    assert (await resolve_model(provider.name, server.url).complete(HELLO)).finish is finish


@cases(
    "stop",
    ("anthropic", "schema_enforcement_failed"),
    ("anthropic", "server_timeout"),
    ("anthropic", "pause_turn"),
    ("deepseek", "insufficient_system_resource"),
    ("openrouter", "error"),
    ("mistral", "error"),
    ("google", "MALFORMED_RESPONSE"),
    ("google", "OTHER"),
    ("bedrock", "malformed_model_output"),
)
async def test_an_unusable_reply_is_paid_for_and_asked_for_again(serve, provider, stop):
    sent = []

    @tool
    def send(text: str) -> None:
        sent.append(text)

    bad = provider.stream("send('bad')\nreturn 1\n", stop=stop)
    server = serve(in_turn(bad, provider.stream("send('good')\nreturn 2\n")))
    run = await Agent([send], provider.name, base_url=server.url).run("Send it.")
    assert (run.output, sent, len(server.received)) == (2, ["good"], 2), run.reason
    assert (run.usage.model_calls, run.usage.output_tokens) == (2, 10)


@only("anthropic")
async def test_replies_that_stay_unusable_end_in_an_error(serve, provider):
    server = serve(lambda _: provider.stream("return 1", stop="server_timeout"))
    run = await Agent(model=provider.name, base_url=server.url).run("One?")
    assert (run.status, len(server.received)) == ("failed", 3)
    assert "stopped with `server_timeout`" in run.reason


@cases(
    "counts, expected",
    (
        "anthropic",
        {"cache_read_input_tokens": 90, "cache_creation_input_tokens": 9},
        (110, 90, 9, 5),
    ),
    ("bedrock", {"cacheReadInputTokens": 90, "cacheWriteInputTokens": 9}, (110, 90, 9, 5)),
    ("google", {"cachedContentTokenCount": 8, "thoughtsTokenCount": 100}, (11, 8, 0, 105)),
    ("deepseek", {"prompt_tokens_details": {"cached_tokens": 8}}, (11, 8, 0, 5)),
    ("openrouter", {"prompt_tokens_details": {"cache_write_tokens": 8}}, (11, 0, 8, 5)),
)
async def test_cached_and_reasoning_tokens_are_counted(serve, provider, counts, expected):
    server = serve(lambda _: provider.stream("a", **counts))
    reply = await resolve_model(provider.name, server.url).complete(HELLO)
    cached = reply.cache_read_tokens, reply.cache_write_tokens
    assert (reply.input_tokens, *cached, reply.output_tokens) == expected


@pytest.mark.parametrize(
    ("provider", "name", "marker"),
    [
        ("anthropic", None, "cache_control"),
        ("bedrock", None, "cachePoint"),
        ("openrouter", None, "cache_control"),
        ("openai", "openai:gpt-6.1-sol", "prompt_cache_breakpoint"),
    ],
    indirect=["provider"],
)
async def test_the_prompt_is_cached_up_to_the_goal(serve, provider, office, name, marker):
    server = serve(lambda _: provider.stream("return price(2)"))
    agent = Agent([office.price], name or provider.name, base_url=server.url)
    for goal in "Price the chair.", "Price the lamp.":
        await agent.run(goal)
    first, second = (json.dumps(received.body["messages"]) for received in server.received)
    cached, _, rest = first.rpartition(marker)
    assert second.startswith(cached)
    assert ("def price(" in cached, "the chair" in rest) == (True, True)
    assert json.dumps(server.received[0].body).count(marker) == 3  # also rules and examples


@pytest.mark.parametrize("limits", [Limits(), Limits(dollars=1)])
async def test_openrouter_costs_what_it_says_and_is_capped_under_a_limit(serve, limits):
    server = serve(lambda _: chat("return 1", cost=0.25))
    name = BY_NAME["openrouter"].name
    run = await Agent(model=name, base_url=server.url, limits=limits).run("One?")
    caps = {"max_price": {"prompt": 3, "completion": 15, "request": 0}}
    assert server.received[0].body.get("provider") == (limits.dollars and caps)
    assert dollars(run) == 0.25


async def test_a_price_cap_keeps_the_routing_and_reaches_a_sub_agent(serve):
    from pydantic_ai.models.openrouter import OpenRouterModel
    from pydantic_ai.providers.openrouter import OpenRouterProvider

    server = serve(lambda _: error(404, "No endpoints found that satisfy the max price"))
    routing = {"openrouter_provider": {"zdr": True, "max_price": {"prompt": 1}}}
    provider = OpenRouterProvider(base_url=server.url)
    model = OpenRouterModel("a/b", provider=provider, settings=routing)
    agent = Agent(model=model, price=(2, 4), limits=Limits(dollars=1))
    run = await agent.execute("return subgoal('One?')")
    caps = {"prompt": 1, "completion": 4, "request": 0}
    assert server.received[0].body["provider"] == {"zdr": True, "max_price": caps}
    assert "Give a higher --price" in run.reason


@pytest.mark.filterwarnings("ignore:Model .* is deprecated")
@pytest.mark.parametrize("price", [None, (5, 30)])
async def test_a_dearer_model_that_answers_is_charged_at_its_price(serve, price):
    server = serve(lambda _: chat("a", model="gpt-5.5-2026-04-23"))
    options = {"base_url": server.url, "limits": Limits(dollars=1), "price": price}
    run = await Agent(model="azure:gpt-4o-mini", **options).execute("return think(think('x'))")
    assert (run.status, dollars(run)) == ("completed", pytest.approx(2 * (11 * 5 + 5 * 30) / 1e6))
    assert server.received[1].body["max_completion_tokens"] * 30 / 1e6 <= 0.25
    assert ("--price 5,30" in str(run.warnings)) == (price is None)


@pytest.mark.filterwarnings("ignore:Model .* is deprecated")
async def test_a_call_that_costs_more_than_was_reserved_stops_the_run(serve, office):
    reply = chat("return charge(1)", model="gpt-5.5-2026-04-23", completion_tokens=4000)
    server = serve(lambda _: reply)
    options = {"base_url": server.url, "limits": Limits(dollars=0.05)}
    agent = Agent([office.charge], "azure:gpt-4o-mini", **options)
    run = await agent.run("Charge 1.")
    assert (run.status, office.calls) == ("waiting", [])
    assert "the limit of $0.05 may be passed" in run.reason
    assert "(gpt-5.5-2026-04-23) cost $0.1201" in run.reason
    assert (await agent.resume(run.id)).status == "completed"
    assert (len(server.received), office.calls) == (1, [("charge", 1)])


@pytest.mark.parametrize("name", ["mistral:7b", "mistral", "qwen3:4b"])
async def test_a_name_from_ollama_is_not_taken_for_a_provider(serve, name):
    server = serve(lambda _: chat("a"))
    await resolve_model(name, server.url).complete(HELLO)
    [received] = server.received
    assert (received.body["model"], "authorization" in received.headers) == (name, False)


@pytest.mark.parametrize(
    ("name", "unset", "message"),
    [
        ("openrouter:a/b", "OPENROUTER_API_KEY", "needs a key. Set OPENROUTER_API_KEY"),
        ("xai:grok-4", "XAI_API_KEY", "needs a key. Set XAI_API_KEY"),
        ("azure:prod", "HF_TOKEN", "Add --base-url, or set AZURE_OPENAI_ENDPOINT"),
        ("litellm:m", "HF_TOKEN", "needs an address"),
        ("bedrok:m", "HF_TOKEN", "Did you mean `bedrock`"),
    ],
)
def test_what_a_provider_lacks_is_named_at_once(monkeypatch, name, unset, message):
    monkeypatch.delenv(unset)
    with pytest.raises(ModelError, match=message):
        resolve_model(name)


@pytest.mark.parametrize("name", ["gemini:m", "google-gla:m", "google-cloud:m"])
def test_a_missing_extra_is_named(monkeypatch, name):
    for module in "google", "google_cloud":
        monkeypatch.setitem(sys.modules, f"pydantic_ai.providers.{module}", None)
    with pytest.raises(ModelError, match=r"needs the extra `google`: pip install '\.\[google\]'"):
        resolve_model(name)


# pydantic-ai's model objects


def chat_model(server, **settings):
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    provider = OpenAIProvider(base_url=server.url, api_key="dummy")
    return OpenAIChatModel("gpt-4o", provider=provider, settings=settings)


def test_a_model_object_keeps_its_settings_across_event_loops(serve):
    server = serve(lambda _: chat("return 1"))
    model = chat_model(server, temperature=0.3, top_p=0.9, max_tokens=700)
    agent = partial(Agent, model=model, limits=Limits(dollars=1))
    warmer = agent(model_settings=ModelSettings(temperature=0.6))
    assert [each.run_sync("One?").output for each in (agent(), warmer)] == [1, 1]
    names = "temperature", "top_p", "max_completion_tokens"
    sent = [[received.body[name] for name in names] for received in server.received]
    assert sent == [[0.3, 0.9, 700], [0.6, 0.9, 700]]


@only("openai", "anthropic", "google", "groq", "mistral", "bedrock")
async def test_a_model_objects_key_is_not_stored(serve, provider):
    from pydantic_ai.models import infer_model
    from pydantic_ai.providers import infer_provider_class

    said = "Incorrect API key: given-in-code"
    server = serve(lambda _: (401, {"error": {"message": said, "code": 401}, "message": said}))
    key = {"api_key": "given-in-code"}
    if str(provider) == "bedrock":
        key = {"aws_access_key_id": "id", "aws_secret_access_key": "given-in-code"}
    own = infer_provider_class(str(provider))(base_url=server.url, **key)
    run = await Agent(model=infer_model(provider.name, lambda _: own), store="r.db").run("One?")
    assert "Incorrect API key: ***" in run.reason
    assert not any(b"given-in-code" in file.read_bytes() for file in Path().glob("r.db*"))


async def test_a_bedrock_objects_own_retries_are_off_only_in_a_run(serve):
    from pydantic_ai.models.bedrock import BedrockConverseModel
    from pydantic_ai.providers.bedrock import BedrockProvider

    server = serve(in_turn(*[error(500, "Oops")] * 2, (200, {})))
    model = BedrockConverseModel(CLAUDE, provider=BedrockProvider(base_url=server.url))
    await Agent(model=model, limits=Limits(model_calls=1)).run("One?")
    assert len(server.received) == 1
    model.client.converse(modelId=CLAUDE)
    assert len(server.received) == 3


async def test_a_fallback_model_and_a_test_model_work(serve):
    from pydantic_ai.models.fallback import FallbackModel
    from pydantic_ai.models.test import TestModel

    down = chat_model(serve(lambda _: error(404, "Gone")))
    model = FallbackModel(down, TestModel(custom_output_text='{"answer": 3}'))
    assert (await Agent(model=model).execute("return think('x', returns=int)")).output == 3
    run = await Agent(model=FallbackModel(down, down)).run("One?")
    assert "answered 404: Gone" in run.reason


def test_an_object_that_is_no_model_is_refused():
    with pytest.raises(ModelError, match="a dict is not a model"):
        Agent(model={"name": "m"})
