"""OpenTelemetry spans for runs, tool calls and model calls, following the GenAI conventions."""

import json
from collections.abc import Awaitable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

from foreplan.engine import RunStatus
from foreplan.engine.events import Event, RunStarted, StepCompleted, StepFailed
from foreplan.errors import InputError
from foreplan.models import Finish, Model, Reply, Request
from foreplan.models.hosted import GivenEndpoint, NamedEndpoint
from foreplan.models.transport import DiscardedReplyError
from foreplan.plan import ToolSpec
from foreplan.plan.values.preview import preview
from foreplan.runtime import Run, tracing
from foreplan.store.journal import root_id

try:
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
except ImportError as error:
    raise InputError("tracing needs the extra `otel`: pip install '.[otel]' in a clone.") from error

__all__ = ["instrument", "uninstrument"]

_MAX_CONTENT_BYTES = 32_000
_FINISH_REASONS = {
    Finish.COMPLETE: "stop",
    Finish.CUT_OFF: "length",
    Finish.REFUSED: "content_filter",
}
_PROVIDER_NAMES = {
    "azure": "azure.ai.openai",
    "azure-responses": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "bedrock-mantle": "aws.bedrock",
    "compatible": "openai",  # the conventions name the API here, and the server by its address
    "google": "gcp.gemini",
    "google-cloud": "gcp.vertex_ai",
    "google-interactions": "gcp.gemini",
    "mistral": "mistral_ai",
    "openai-chat": "openai",
    "openai-responses": "openai",
    "xai": "x_ai",
}
"""The conventions' name for each provider, where it differs from pydantic-ai's."""
_DEFAULT_PORTS = {"http": 80, "https": 443}


def instrument(provider: trace.TracerProvider | None = None, *, content: bool = False) -> None:
    """Trace every run in this process.

    Args:
        provider: The tracer provider. It defaults to OpenTelemetry's global one.
        content: Whether spans include goals, prompts, replies, arguments, results and error
            messages. Secrets are never included.
    """
    tracing.tracer = _OtelTracer(
        trace.get_tracer("foreplan", version("foreplan"), provider), content
    )


def uninstrument() -> None:
    """Stop tracing."""
    tracing.tracer = tracing.Tracer()


def otlp_provider() -> TracerProvider:
    """Return a provider that exports over OTLP/HTTP, configured by the `OTEL_*` variables."""
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider


@dataclass(frozen=True)
class _OtelTracer(tracing.Tracer):
    """The runtime's tracing hooks, implemented with OpenTelemetry spans."""

    tracer: trace.Tracer
    records_content: bool

    async def run(self, run_id: str, start: RunStarted, work: Awaitable[Run]) -> Run:
        name = start.agent or "foreplan"
        attributes = {
            "gen_ai.provider.name": "foreplan",
            "gen_ai.agent.name": name,
            "gen_ai.conversation.id": start.thread or root_id(run_id),
            "foreplan.run.id": run_id,
        }
        with self._span("invoke_agent", name, attributes) as span:
            self._set_content(
                span, "gen_ai.input.messages", [_message("user", start.goal or start.inputs)]
            )
            run = await work
            span.set_attribute("foreplan.run.status", str(run.status))
            if run.status is RunStatus.FAILED:
                self._set_error(span, "failed", run.reason)
            elif run.status is RunStatus.COMPLETED:
                answer = _message("assistant", run.output, finish_reason="stop")
                self._set_content(span, "gen_ai.output.messages", [answer])
            return run

    async def call(
        self, spec: ToolSpec, args: dict[str, Any], step: str, attempt: int, work: Awaitable[Event]
    ) -> Event:
        attributes = {
            "gen_ai.tool.name": spec.name,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": step,
            "foreplan.step.attempt": attempt,
            "foreplan.step.effect": str(spec.effect),
        }
        with self._span("execute_tool", spec.name, attributes) as span:
            self._set_content(span, "gen_ai.tool.call.arguments", _truncated(args))
            outcome = await work
            if isinstance(outcome, StepFailed):
                self._set_error(span, str(outcome.cause), outcome.error)
            elif isinstance(outcome, StepCompleted):
                self._set_content(span, "gen_ai.tool.call.result", _truncated(outcome.result))
            return outcome

    async def model_call(self, model: Model, request: Request, work: Awaitable[Reply]) -> Reply:
        attributes = _model_attributes(model) | {
            "gen_ai.request.max_tokens": request.max_tokens,
            "gen_ai.request.temperature": request.temperature,
            "gen_ai.output.type": "json" if request.schema else None,
        }
        name = str(attributes["gen_ai.request.model"])
        with self._span("chat", name, attributes, trace.SpanKind.CLIENT) as span:
            messages = [_message(message.role, message.content) for message in request.messages]
            self._set_content(span, "gen_ai.input.messages", messages)
            try:
                reply = await work
            except DiscardedReplyError as error:
                self._set_reply(span, model, error.reply, "error")
                raise
            self._set_reply(span, model, reply, _FINISH_REASONS[reply.finish])
            return reply

    def _set_reply(self, span: trace.Span, model: Model, reply: Reply, finish: str) -> None:
        reported: dict[str, Any] = {
            "gen_ai.response.finish_reasons": [finish],
            "gen_ai.response.model": getattr(model, "served_name", ""),
            "gen_ai.usage.input_tokens": reply.input_tokens,
            "gen_ai.usage.output_tokens": reply.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": reply.cache_read_tokens,
            "gen_ai.usage.cache_creation.input_tokens": reply.cache_write_tokens,
            "gen_ai.usage.reasoning.output_tokens": reply.reasoning_tokens,
        }
        span.set_attributes({name: value for name, value in reported.items() if value})
        answer = _message("assistant", reply.text, finish_reason=finish)
        self._set_content(span, "gen_ai.output.messages", [answer])

    @contextmanager
    def _span(
        self,
        operation: str,
        subject: str,
        attributes: Mapping[str, Any],
        kind: trace.SpanKind = trace.SpanKind.INTERNAL,
    ) -> Iterator[trace.Span]:
        present = {name: value for name, value in attributes.items() if value is not None}
        with self.tracer.start_as_current_span(
            f"{operation} {subject}",
            kind=kind,
            attributes=present | {"gen_ai.operation.name": operation},
            record_exception=False,  # its message may quote a prompt
            set_status_on_exception=False,
        ) as span:
            try:
                yield span
            except BaseException as error:
                self._set_error(span, type(error).__name__, str(error))
                raise

    def _set_content(self, span: trace.Span, name: str, content: Any) -> None:
        if self.records_content:
            span.set_attribute(name, content if isinstance(content, str) else json.dumps(content))

    def _set_error(self, span: trace.Span, kind: str, message: str | None) -> None:
        span.set_attribute("error.type", kind)
        span.set_status(
            trace.StatusCode.ERROR, _truncated(message) if self.records_content else None
        )


def _model_attributes(model: Model) -> dict[str, Any]:
    """Return the attributes that name a model, its provider and its server."""
    provider, _, name = model.name.partition(":")
    url = getattr(model, "url", None)
    if isinstance(endpoint := getattr(model, "endpoint", None), NamedEndpoint | GivenEndpoint):
        provider, name, url = (
            endpoint.provider.removeprefix("gateway/"),
            endpoint.model,
            endpoint.url,
        )
    server = urlsplit(url if isinstance(url, str) else "")
    return {
        "gen_ai.provider.name": _PROVIDER_NAMES.get(provider, provider),
        "gen_ai.request.model": name or provider,
        "server.address": server.hostname,
        "server.port": server.port or _DEFAULT_PORTS.get(server.scheme),
    }


def _message(role: str, content: Any, **extra: str) -> dict[str, Any]:
    return {"role": role, "parts": [{"type": "text", "content": _truncated(content)}], **extra}


def _truncated(value: Any) -> str:
    return preview(value, _MAX_CONTENT_BYTES)
