"""What is sent to a model, what happens if it refuses that, and what it costs."""

import json

import pytest
from genai_prices import Usage, calc_price
from support.servers import anthropic_stream, chat_stream, error, in_turn, responses_stream
from support.usage import dollars

from foreplan import Agent, Limits, ModelError, ModelSettings
from foreplan.evals.judges import score_result
from foreplan.models import Message, Request, resolve_model

pytestmark = pytest.mark.usefixtures("provider_keys")

HELLO = (Message("user", "Hello"),)
ONE = chat_stream("return 1")


def cap_of(received):
    return received.body.get("max_tokens") or received.body.get("max_completion_tokens")


@pytest.mark.parametrize(
    ("name", "effort", "is_greedy"),
    [
        ("ollama:llama3.2", None, True),
        ("Qwen/Qwen3-4B-Instruct-2507", None, True),
        ("ollama:qwen3:4b", "none", True),
        ("ollama:qwen3:4b", None, False),
        ("ollama:gpt-oss:20b", None, False),
        ("vllm:deepseek-ai/DeepSeek-R1", None, False),
        ("gpt-5.5", None, False),
        ("ollama:my-tune", "high", False),
    ],
)
async def test_only_a_model_that_does_not_reason_is_greedy(serve, name, effort, is_greedy):
    server = serve(lambda _: ONE)
    await resolve_model(name, server.url).complete(Request(HELLO, reasoning_effort=effort))
    body = server.received[0].body
    assert (body.get("temperature") == 0, body.get("reasoning_effort")) == (is_greedy, effort)


async def test_a_model_that_turns_out_to_reason_is_no_longer_greedy(serve):
    server = serve(lambda _: chat_stream("Hm.", field="reasoning"))
    model = resolve_model("ollama:my-tune", server.url)
    for _ in range(2):
        await model.complete(Request(HELLO))
    assert [received.body.get("temperature") for received in server.received] == [0, None]


@pytest.mark.parametrize(
    ("parameter", "message", "is_reported"),
    [
        ("temperature", "Unsupported value: 'temperature' does not support 0.8", True),
        ("reasoning_effort", '"m" does not support thinking', True),
        ("stream_options", "Unknown parameter: 'stream_options'.", False),
        ("max_tokens", "'max_tokens' is not supported. Use 'max_completion_tokens'.", False),
    ],
)
async def test_a_refused_parameter_is_left_out_from_then_on(serve, parameter, message, is_reported):
    server = serve(lambda received: error(400, message) if parameter in received.body else ONE)
    model = resolve_model("prod", server.url)
    options = {"max_tokens": 5000, "temperature": 0.8, "reasoning_effort": "low"}
    replies = [await model.complete(Request(HELLO, {"type": "object"}, **options)) for _ in "ab"]
    refused, *accepted = (received.body for received in server.received)
    assert len(accepted) == 2
    assert refused.keys() - accepted[-1].keys() == {parameter}
    assert {cap_of(received) for received in server.received} == {5000}
    assert [bool(reply.warnings) for reply in replies] == [is_reported] * 2


async def test_a_schema_that_names_a_parameter_does_not_get_it_dropped(serve):
    server = serve(in_turn(error(400, "Invalid schema: 'temperature' has no type"), ONE))
    request = Request(HELLO, {"type": "object"}, temperature=0.8)
    await resolve_model("m", server.url).complete(request)
    assert [received.body["temperature"] for received in server.received] == [0.8, 0.8]


async def test_candidates_are_sampled_from_a_model_that_refuses_a_temperature(serve, office):
    refusal, plan = error(400, "temperature is not supported"), chat_stream("return price(2)")
    server = serve(lambda received: refusal if "temperature" in received.body else plan)
    run = await Agent([office.price], "azure:prod", base_url=server.url, candidates=2).run("Price")
    assert (run.status, run.usage.model_calls) == ("completed", 2)


async def test_a_model_that_may_not_stream_is_asked_for_the_whole_reply(serve):
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "a"}}
    whole = {
        "id": "c",
        "object": "chat.completion",
        "created": 1,
        "model": "m",
        "choices": [choice],
    }
    refusal = error(400, "Your organization must be verified to stream this model.", param="stream")
    server, pieces = serve(lambda r: refusal if r.body["stream"] else (200, whole)), []
    reply = await resolve_model("openai:m", server.url).complete(Request(HELLO), pieces.append)
    assert (reply.text, pieces) == ("a", ["a"])


@pytest.mark.parametrize(
    ("name", "refusal"),
    [
        ("openai:gpt-5.5-pro", error(404, "No such model")),
        ("openai:new-codex", error(404, "This model is only supported in v1/responses")),
        ("azure:prod", error(400, "The chatCompletion operation does not work with this model")),
    ],
)
async def test_a_model_with_only_the_responses_api_is_called_there(serve, name, refusal):
    server = serve(lambda r: responses_stream("a") if r.path.endswith("/responses") else refusal)
    model = resolve_model(name, server.url)
    for _ in range(2):
        assert (await model.complete(Request(HELLO, max_tokens=99))).text == "a"
    _, _, last = server.received
    assert (last.body["max_output_tokens"], last.body["store"]) == (99, False)


@pytest.mark.parametrize(
    ("refusal", "requests"),
    [
        (error(400, "max_tokens is too large. This model supports at most 16384"), 3),
        (error(400, "This model's maximum context length is 17000 tokens"), 4),
        (error(429, "Request too large for m on tokens per min"), 4),
    ],
)
async def test_a_cap_that_is_too_high_is_lowered_and_never_dropped(serve, refusal, requests):
    server = serve(lambda received: ONE if cap_of(received) <= 16384 else refusal)
    model = resolve_model("openai:m", server.url)
    for _ in range(2):
        await model.complete(Request(HELLO, max_tokens=25_000))
    assert (len(server.received), cap_of(server.received[-1])) == (requests, 16384)


async def test_a_server_that_refuses_every_cap_gets_no_request_without_one(serve):
    server = serve(lambda _: error(400, "max_tokens is not supported"))
    with pytest.raises(ModelError, match="max_tokens is not supported"):
        await resolve_model("m", server.url).complete(Request(HELLO, max_tokens=4000))
    assert [cap_of(received) for received in server.received] == [4000, 4000, 2048, 1024]


async def test_an_exception_of_the_listener_is_not_taken_for_the_models(serve):
    with pytest.raises(ZeroDivisionError):
        await resolve_model("m", serve(lambda _: ONE).url).complete(Request(HELLO), lambda _: 1 / 0)


# Limits


def reasoning_for(tokens):
    def respond(received):
        spent = min(tokens, cap_of(received) or tokens)
        counts = {"completion_tokens": spent, "completion_tokens_details": {"reasoning_tokens": 9}}
        return chat_stream("return 1", finish="stop" if spent == tokens else "length", **counts)

    return respond


@pytest.mark.parametrize(
    ("limits", "effort", "tokens"),
    [
        (Limits(), None, 90_000),
        (Limits(tokens=1_000_000), None, 30_000),
        (Limits(dollars=10), None, 30_000),
        (Limits(tokens=1_000_000), "high", 60_000),
    ],
)
async def test_a_generous_limit_leaves_room_to_reason(serve, limits, effort, tokens):
    options = {"limits": limits, "model_settings": ModelSettings(reasoning_effort=effort)}
    url = serve(reasoning_for(tokens)).url
    assert (await Agent([], "m", base_url=url, price=(3, 15), **options).run("One?")).output == 1


async def test_a_tight_limit_holds_and_says_that_it_cut_the_reasoning_off(serve):
    url = serve(reasoning_for(30_000)).url
    run = await Agent([], "m", base_url=url, limits=Limits(tokens=40_000)).run("One?")
    assert (run.output, run.usage.output_tokens) == (None, 30_000)
    assert "cut off after reasoning, at the 10,000 tokens" in run.warnings[0]


@pytest.mark.filterwarnings("ignore:Model .* is deprecated")
@pytest.mark.parametrize("tokens", [20_000, 400_000])  # the second has the rate for long prompts
@pytest.mark.parametrize("name", ["openai:gpt-6.1-sol", "anthropic:claude-sonnet-4-5"])
async def test_cache_reads_and_writes_cost_what_the_provider_bills(serve, name, tokens):
    (provider, model), read, written = name.split(":"), tokens // 2, tokens // 4
    details = {"cached_tokens": read, "cache_write_tokens": written}
    reply = chat_stream("return 1", prompt_tokens=tokens, prompt_tokens_details=details)
    if provider == "anthropic":
        cached = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
        reply = anthropic_stream("return 1", input_tokens=tokens // 4, **cached)
    run = await Agent(model=name, base_url=serve(lambda _: reply).url).run("One?")
    usage = Usage(
        input_tokens=tokens, cache_read_tokens=read, cache_write_tokens=written, output_tokens=5
    )
    billed = calc_price(usage, model, provider_id=provider).total_price
    assert dollars(run) == pytest.approx(float(billed))


@pytest.mark.parametrize(
    ("price", "write_price"), [(None, 2.5), ((2, 10), 2.5), ((2, 10, 0, 4), 4)]
)
async def test_a_dollar_limit_holds_if_every_byte_is_a_cache_write(serve, price, write_price):
    billed = []

    def respond(received):
        tokens, spent = json.dumps(received.body).count("7"), cap_of(received)
        billed.append((tokens * write_price + spent * 10) / 1e6)
        counts = {"prompt_tokens": tokens, "prompt_tokens_details": {"cache_write_tokens": tokens}}
        return chat_stream("a", completion_tokens=spent, **counts)

    options = {"price": price, "limits": Limits(dollars=0.1), "base_url": serve(respond).url}
    agent = Agent(model="openai:gpt-6.1-sol", **options)
    run = await agent.execute("return [think('7' * 6000 + str(n)) for n in range(6)]")
    assert run.status == "waiting"
    assert 0.07 < sum(billed) <= 0.1


def test_a_model_has_one_price_on_both_apis():
    names = "azure:gpt-5.5", "azure-responses:gpt-5.5", "openai-responses:gpt-5.5"
    assert {resolve_model(name, "http://a.test").price.output for name in names} == {30}


def test_a_model_objects_service_tier_and_cache_lifetime_set_its_price():
    from pydantic_ai.models.openai import OpenAIChatModel

    def price(**settings):
        return resolve_model(OpenAIChatModel("gpt-6.1-sol", settings=settings)).price

    assert price(service_tier="priority").output > price().output
    assert price(cache="12h").cache_write > price().cache_write


# Context


@pytest.mark.parametrize(
    ("name", "variable", "tokens"),
    [
        ("ollama:m", "", 4096),
        ("ollama:m", "32000", 32_000),
        ("openai:gpt-4", "", 8192),
        ("anthropic:claude-opus-5", "", 100_000),
    ],
)
def test_prompts_are_sized_for_the_models_context(monkeypatch, name, variable, tokens):
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", variable)
    assert resolve_model(name).context_tokens == tokens


@pytest.mark.parametrize(
    ("url", "tokens"), [("http://gpu.test:11434/v1", 4096), ("http://gpu.test:8000/v1", 8192)]
)
def test_a_server_that_imitates_a_provider_has_its_own_context(monkeypatch, url, tokens):
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    names = "openai:m", "openai-responses:m", "anthropic:m"
    models = [resolve_model(name, url) for name in names]
    models.append(resolve_model(OpenAIChatModel("m", provider=OpenAIProvider(base_url=url))))
    assert {model.context_tokens for model in models} == {tokens}
    assert resolve_model(OpenAIChatModel("m")).context_tokens == 100_000
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    assert (resolve_model("openai:m").context_tokens == 4096) == (tokens == 4096)


async def test_a_judge_is_asked_again_and_what_it_missed_is_logged(serve, caplog):
    verdict = chat_stream('{"answer": {"reason": "Good", "score": 9}}', prompt_tokens=100)
    server = serve(in_turn(chat_stream("a", finish="insufficient_system_resource"), verdict))
    score, _ = await score_result(resolve_model("m", server.url), "Write", "word " * 2000, "Good")
    assert score == 9
    assert "probably dropped part of the prompt" in caplog.text


@pytest.mark.parametrize(
    ("loaded", "digits", "counted", "written", "warning"),
    [
        (None, 2500, 2700, 5, "context of 4,096 tokens, and may have dropped the earliest"),
        (2048, 1500, 1600, 5, "context of 2,048 tokens, and may have dropped the earliest"),
        (4096, 1000, 2100, 3000, "dropped the start of a prompt to make room for its reply"),
        (32768, 2500, 3900, 3000, None),
        (None, 2500, 5100, 5, None),
        (4096, 1000, 2100, 5, None),
    ],
)
async def test_what_ollama_drops_is_reported(serve, loaded, digits, counted, written, warning):
    counts = {"prompt_tokens": counted, "completion_tokens": written}
    server = serve(lambda _: chat_stream("a", **counts))
    if loaded:
        server.pages["/api/ps"] = {"models": [{"name": "m:latest", "context_length": loaded}]}
    messages = (Message("user", "7" * digits), Message("assistant", "Go on.")) * 2
    reply = await resolve_model("ollama:m", server.url).complete(Request(messages[:-1]))
    assert [warning in text for text in reply.warnings] == [True] * bool(warning)
