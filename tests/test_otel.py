"""OpenTelemetry spans."""

import json
from pathlib import Path

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from pydantic import SecretStr
from support.servers import chat_stream
from support.travel import KeywordModel, Travel

from foreplan import Agent, TransientError, otel, tool
from foreplan.testing import ScriptedModel


@pytest.fixture
def traced():
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))

    def start(**options):
        otel.instrument(provider, **options)
        return exporter.get_finished_spans

    yield start
    otel.uninstrument()


def span_paths(spans):
    by_id = {span.context.span_id: span for span in spans}

    def line(span):
        return f"{line(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

    return sorted(map(line, spans))


async def test_spans_nest_as_the_work_does_and_follow_the_conventions(traced):
    spans = traced(content=True)
    model = KeywordModel({"Look": "return weather('Oslo')", "Go": "return subgoal('Look')"})
    await Travel().agent(model).run("Go")
    run, child = "invoke_agent foreplan", "execute_tool subgoal > invoke_agent foreplan"
    assert span_paths(spans()) == [
        run,
        f"{run} > chat keywords",
        f"{run} > execute_tool subgoal",
        f"{run} > {child}",
        f"{run} > {child} > chat keywords",
        f"{run} > {child} > execute_tool weather",
    ]
    used = {name for span in spans() for name in span.attributes if name.startswith("gen_ai")}
    assert used <= {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}
    chat = spans()[0].attributes
    assert (chat["gen_ai.usage.input_tokens"], chat["gen_ai.usage.output_tokens"]) == (9, 3)
    assert json.loads(chat["gen_ai.output.messages"])[0]["parts"][0]["content"].startswith("return")


@pytest.mark.parametrize("content", [False, True])
async def test_content_is_recorded_only_on_request(traced, office, content):
    spans = traced(content=content)
    office.errors["search"] = [TransientError("secret")]
    await office.agent("a = search('secret')\nreturn think('secret')", "secret").run("secret")
    assert {"secret" in span.to_json() for span in spans()} == {content}
    [failed] = [span for span in spans() if not span.status.is_ok]
    assert failed.attributes["error.type"] == "transient"


async def test_a_tool_in_a_thread_runs_inside_its_span(traced):
    traced()
    probe = tool(name="probe")(lambda: trace.get_current_span().name)
    run = await Agent([probe], ScriptedModel([])).execute("return probe()")
    assert run.output == "execute_tool probe"


def test_the_command_line_sends_spans_to_the_named_collector(monkeypatch):
    from http.server import BaseHTTPRequestHandler, HTTPServer
    from threading import Thread

    from typer.testing import CliRunner

    from foreplan.cli.app import app

    received = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

    Path("a.plan").write_text("return 1")
    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        Thread(target=server.handle_request, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/v1/traces"
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", address)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("FOREPLAN_OTEL", "on")
        assert CliRunner().invoke(app, ["exec", "a.plan"]).exit_code == 0
    assert b"invoke_agent foreplan" in received[0]


async def test_spans_with_content_hold_no_secret(traced):
    def echo(word: SecretStr, fails: bool, api_key: str = "sk-made-up-0a1b2c") -> str:
        if fails:
            raise ValueError(word.get_secret_value() + api_key)
        return word.get_secret_value() + api_key

    spans, inputs = traced(content=True), {"pw": SecretStr("zebra7-quartz")}
    await Agent([echo], ScriptedModel([])).execute("echo(pw, False)\necho(pw, True)", inputs=inputs)
    text = "".join(span.to_json() for span in spans())
    assert "ValueError: ***" in text
    assert "zebra7" not in text and "made-up" not in text


@pytest.mark.parametrize(
    ("name", "provider", "model"),
    [("azure:prod", "azure.ai.openai", "prod"), ("qwen3:4b", "openai", "qwen3:4b")],
)
async def test_a_model_call_has_the_conventions_names_and_values(
    traced, serve, provider_keys, name, provider, model
):
    spans, details = traced(), {"cached_tokens": 8, "cache_write_tokens": 2}
    server = serve(lambda _: chat_stream("7", model="served", prompt_tokens_details=details))
    await Agent(model=name, base_url=server.url).execute("return think('x', returns=int)")
    assert provider in {value.value for value in gen_ai_attributes.GenAiProviderNameValues}
    assert dict(spans()[0].attributes) == {
        gen_ai_attributes.GEN_AI_OPERATION_NAME: "chat",
        gen_ai_attributes.GEN_AI_PROVIDER_NAME: provider,
        gen_ai_attributes.GEN_AI_REQUEST_MODEL: model,
        gen_ai_attributes.GEN_AI_OUTPUT_TYPE: "json",
        gen_ai_attributes.GEN_AI_RESPONSE_MODEL: "served",
        gen_ai_attributes.GEN_AI_RESPONSE_FINISH_REASONS: ("stop",),
        gen_ai_attributes.GEN_AI_USAGE_INPUT_TOKENS: 11,
        gen_ai_attributes.GEN_AI_USAGE_OUTPUT_TOKENS: 5,
        gen_ai_attributes.GEN_AI_USAGE_CACHE_READ_INPUT_TOKENS: 8,
        gen_ai_attributes.GEN_AI_USAGE_CACHE_CREATION_INPUT_TOKENS: 2,
        "server.address": "127.0.0.1",
        "server.port": int(server.url.rpartition(":")[2]),
    }
