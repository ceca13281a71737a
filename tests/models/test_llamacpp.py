import json

import httpx2
import pytest
from support.servers import error, in_turn, llamacpp
from support.shop import Shop

from foreplan import Agent
from foreplan.models import Message, Request, resolve_model
from foreplan.models.protocol import Finish, Prefill


def agent_on(server, shop=None):
    return Agent((shop or Shop()).tools, "llamacpp:m", base_url=server.url)


async def test_the_model_completes_a_function_and_is_stopped_at_its_end(serve):
    server = serve(llamacpp("    order = find_order(id)\n    return order.total"))
    run = await agent_on(server).run('What is the "total"', inputs={"id": "A1"})
    [body] = (received.body for received in server.received[1:])
    assert (run.output, run.usage.model_calls, run.usage.output_tokens) == (80.5, 1, 5)
    assert body["prompt"].endswith('>```python\ndef task(id):\n    """What is the "total" """\n')
    assert {"\n```", "\ndef "} <= set(body["stop"])
    assert "grammar" not in body
    assert run.plan.to_script() == "order = find_order(id)\nreturn order.total\n"


async def test_a_list_is_decoded_line_by_line_and_counts_as_one_call(serve):
    server = serve(llamacpp("1. Wash.\n", "2. Dry."))
    agent = Agent(model="llamacpp:m", base_url=server.url, planner="linear")
    plan = await agent.plan("Do the dishes.")
    first, second = (received.body for received in server.received[1:])
    assert second["prompt"] == first["prompt"] + "1. Wash.\n"
    assert ('"2. "' in first["grammar"], '"2. "' in second["grammar"]) == (False, True)
    assert len(plan.steps) == 2


async def test_a_reply_that_hits_the_limit_is_cut_off(serve):
    run = await agent_on(serve(llamacpp(*["    search('a')\n"] * 3, stop_type="limit"))).run("Go.")
    assert "cut off at the token limit" in run.reason


@pytest.mark.parametrize(("prefill", "lines"), [(Prefill("def task():\n"), 3), (None, 9)])
async def test_code_that_repeats_itself_is_cut_off_early(serve, prefill, lines):
    line = f"    search({'ab' * 100!r})\n"
    counts = {"tokens_evaluated": 7, "stop_type": "eos"}
    chunks = [
        {"content": line, "stop": n == 9, "tokens_predicted": n} | counts for n in range(1, 10)
    ]
    events = [f"data: {json.dumps(chunk)}\n\n" for chunk in chunks]
    server = serve(in_turn((200, {"prompt": ""}), (200, events)))
    request = Request((Message("user", "Go."),), prefill=prefill)
    reply = await resolve_model("llamacpp:m", server.url).complete(request)
    assert (reply.text.count(line), reply.input_tokens, reply.output_tokens) == (lines, 7, lines)
    assert reply.finish == (Finish.CUT_OFF if prefill else Finish.COMPLETE)


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (
            error(400, "", type="exceed_context_size_error", n_prompt_tokens=9000, n_ctx=8192),
            "it has 9,000 tokens, and the model's context holds 8,192",
        ),
        (error(404, "Not found"), "did not answer as llama.cpp does"),
        (None, "broke off before its end"),
        (error(503, "Loading model", code=503), "Wait until it has loaded"),
        ((200, {}), "did not answer as llama.cpp does"),
    ],
)
async def test_server_errors_are_explained(serve, response, message):
    assert message in (await agent_on(serve(lambda _: response)).run("Go.")).reason


async def test_each_request_names_the_model_for_a_server_in_router_mode(serve):
    server = serve(llamacpp("    return 1"))
    await agent_on(server).run("Go.")
    assert [received.body["model"] for received in server.received] == ["m", "m"]


async def test_a_request_is_retried_while_the_server_loads_its_model(serve):
    loading, loaded = [error(503, "Loading model", code=503)], llamacpp("    return 1")
    server = serve(lambda received: loading.pop() if loading else loaded(received))
    assert (await agent_on(server).run("Go.")).output == 1


async def test_a_reply_may_contain_unicode_line_separators(serve):
    text = "a\N{LINE SEPARATOR}b\x85c"
    assert (await agent_on(serve(llamacpp(text))).execute("return think('x')")).output == text


@pytest.mark.parametrize("data", ["{not json", "[1]", '{"content": "", "stop": true}'])
async def test_a_stream_in_another_format_is_reported(serve, data):
    server = serve(in_turn((200, {"prompt": ""}), (200, [f"data: {data}\n\n"])))
    assert "did not answer as llama.cpp does" in (await agent_on(server).run("Go.")).reason


async def test_keep_alive_pings_are_ignored(serve):
    answer = llamacpp("    return 1\n")

    def respond(received):
        status, content = answer(received)
        return status, [":\n\n", *content] if isinstance(content, list) else content

    assert (await agent_on(serve(respond)).run("Go.")).output == 1


async def test_a_time_out_is_named_though_it_has_no_message(serve, monkeypatch):
    async def time_out(*_, **__):
        raise httpx2.ConnectTimeout("")

    monkeypatch.setattr("httpx2.AsyncClient.send", time_out)
    assert ": ConnectTimeout." in (await agent_on(serve(llamacpp())).run("Go.")).reason
