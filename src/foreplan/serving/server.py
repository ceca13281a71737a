"""The MCP server. Each call is a stored run, which may stop to ask and be taken up again."""

import json
import sys
from collections.abc import Iterable, Mapping
from contextlib import redirect_stdout
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, TextIO

from foreplan.engine import QuestionKind, RunStatus
from foreplan.errors import ForeplanError, InputError, suggest
from foreplan.plan import Effect, ToolSpec
from foreplan.plan.validation import mismatches
from foreplan.plan.values import as_text, to_jsonable
from foreplan.runtime import Run
from foreplan.serving.attending import attend
from foreplan.serving.offers import Offer

if TYPE_CHECKING:
    from mcp.server import Server, ServerRequestContext
    from mcp.types import CallToolResult

RESUME = ToolSpec(
    "resume_run",
    "Go on with a run that is waiting. To answer its question, give that step and the answer. "
    "Approvals are given by a person, with the foreplan command.",
    {
        "type": "object",
        "properties": {"run_id": {"type": "string"}, "step": {"type": "string"}, "answer": {}},
        "required": ["run_id"],
        "dependentRequired": {"answer": ["step"], "step": ["answer"]},
    },
)


def mcp_server(offers: Iterable[Offer]) -> "Server[Any]":
    from mcp import types
    from mcp.server import Server

    by_name: dict[str, Offer] = {}
    for offer in offers:
        if offer.spec.name in (*by_name, RESUME.name):
            raise InputError(f"two tools would be called `{offer.spec.name}`. Rename a file.")
        by_name[offer.spec.name] = offer
    listed = [
        types.Tool(
            name=spec.name,
            description=spec.description,
            input_schema=spec.parameters,
            annotations=types.ToolAnnotations(read_only_hint=spec.effect is Effect.READ),
        )
        for spec in (*(offer.spec for offer in by_name.values()), RESUME)
    ]

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=listed)

    async def call_tool(
        context: "ServerRequestContext[Any]", call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        work = _perform(by_name, call.name, call.arguments or {})
        try:
            return _result(await attend(work, context.session.report_progress))
        except ForeplanError as error:
            said = types.TextContent(text=_sendable(str(error)))
            return types.CallToolResult(content=[said], is_error=True)

    return Server(
        "foreplan", version=version("foreplan"), on_list_tools=list_tools, on_call_tool=call_tool
    )


async def serve_stdio(server: "Server[Any]", wire: TextIO | None = None) -> None:
    """Serve until the client leaves. What tools print goes to standard error."""
    from mcp.server.stdio import stdio_server

    with redirect_stdout(wire or sys.stdout):
        async with stdio_server() as (incoming, outgoing):
            with redirect_stdout(sys.stderr):
                await server.run(incoming, outgoing, server.create_initialization_options())


async def _perform(offers: Mapping[str, Offer], name: str, args: dict[str, Any]) -> Run:
    if name not in (*offers, RESUME.name):
        raise InputError(f"there is no tool `{name}`.{suggest(name, offers)}")
    spec = offers[name].spec if name in offers else RESUME
    if problems := mismatches(args, spec.parameters):
        raise InputError(f"the arguments do not fit: {'; '.join(problems)}")
    return await (offers[name].run(args) if name in offers else _resume(offers, args))


async def _resume(offers: Mapping[str, Offer], args: dict[str, Any]) -> Run:
    run = next(iter(offers.values())).agent.load(args["run_id"])
    agent = next((offer.agent for offer in offers.values() if offer.has_started(run)), None)
    if not agent or run.id != args["run_id"]:
        raise InputError(f"`{args['run_id']}` is not the id of a run that this server started.")
    if "answer" not in args:
        return await agent.resume(run.id)
    for asked in (question for question in run.questions if question.step == args["step"]):
        if asked.kind is not QuestionKind.INPUT or asked.intent == "policy_or_approval":
            raise InputError(f"a person must decide on `{asked.step}`: foreplan show {run.id}")
    return await agent.answer(run.id, args["step"], args["answer"])


def _sendable(value: Any) -> Any:
    """A lone surrogate, as in a badly encoded file name, would end the server."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def _result(run: Run) -> "CallToolResult":
    from mcp.types import CallToolResult, TextContent

    asked = [{"kind": q.kind, "step": q.step, "text": q.text} for q in run.questions]
    facts = {"run_id": run.id, "status": run.status, "output": run.output}
    facts |= {"response": run.response, "reason": run.reason, "questions": asked}
    facts = _sendable(to_jsonable(facts))
    text = _sendable(as_text(run.output if run.status is RunStatus.COMPLETED else facts))
    return CallToolResult(
        content=[TextContent(text=text)],
        structured_content=facts,
        is_error=run.status in (RunStatus.FAILED, RunStatus.CANCELLED),
    )
