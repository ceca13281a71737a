"""The MCP server. Each call is a stored run, which may stop to ask a question and be resumed."""

import hashlib
import json
import sys
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, redirect_stdout
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TextIO

from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from foreplan._util.text import suggest
from foreplan.agents import Agent
from foreplan.engine import QuestionKind, RunStatus
from foreplan.errors import ForeplanError, InputError
from foreplan.mcp_server.jobs import JobSpec, JobTracker
from foreplan.mcp_server.served_tool import ServedTool
from foreplan.plan import Effect, ToolSpec
from foreplan.plan.schemas.validation import mismatches
from foreplan.plan.values.display import as_text, to_jsonable
from foreplan.plan.values.secrets import has_secrets
from foreplan.runtime import Run
from foreplan.runtime.run import shown_output
from foreplan.store.sqlite import IN_MEMORY

_RESUME_TOOL = ToolSpec(
    "resume_run",
    "Resume a run that is waiting. To answer its question, give that step and the answer. "
    "Approvals are given by a person, with the foreplan command.",
    {
        "type": "object",
        "properties": {"run_id": {"type": "string"}, "step": {"type": "string"}, "answer": {}},
        "required": ["run_id"],
        "dependentRequired": {"answer": ["step"], "step": ["answer"]},
    },
)
_JOINED_NOTE = (
    "This call joined run {}, which an equal earlier call started and whose result may not have "
    "reached you. The work was not started again. To have it done once more, call again."
)


def create_server(tools: Iterable[ServedTool]) -> Server[Any]:
    """Create a server with these tools, and with `resume_run`.

    Raises:
        InputError: Two tools have the same name.
    """
    by_name: dict[str, ServedTool] = {}
    for tool in tools:
        if tool.spec.name in (*by_name, _RESUME_TOOL.name):
            raise InputError(f"two tools would be called `{tool.spec.name}`. Rename a file.")
        by_name[tool.spec.name] = tool
    listing = [
        types.Tool(
            name=spec.name,
            description=spec.description,
            input_schema=spec.parameters,
            annotations=types.ToolAnnotations(read_only_hint=spec.effect is Effect.READ),
        )
        for spec in (*(tool.spec for tool in by_name.values()), _RESUME_TOOL)
    ]

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=listing)

    async def call_tool(
        context: ServerRequestContext[JobTracker], call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        jobs, report_progress = context.lifespan_context, context.session.report_progress
        jobs.reports_timeouts |= context.protocol_version in MODERN_PROTOCOL_VERSIONS
        try:
            spec = _job_spec(by_name, call.name, call.arguments or {})
            run, has_joined = await jobs.run_or_join(spec, str(context.request_id), report_progress)
            return _to_result(run, has_joined)
        except ForeplanError as error:
            message = types.TextContent(text=_without_surrogates(str(error)))
            return types.CallToolResult(content=[message], is_error=True)

    async def on_cancelled(
        context: ServerRequestContext[JobTracker], params: types.CancelledNotificationParams
    ) -> None:
        context.lifespan_context.on_cancelled(str(params.request_id), params.reason)

    server = Server(
        "foreplan",
        version=version("foreplan"),
        lifespan=_lifespan,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    server.add_notification_handler(
        "notifications/cancelled", types.CancelledNotificationParams, on_cancelled
    )
    return server


async def serve_stdio(server: Server[Any], stdout: TextIO | None = None) -> None:
    """Serve until the client disconnects. What tools print goes to standard error.

    Args:
        server: The server.
        stdout: The stream to the client, if `sys.stdout` has been redirected.
    """
    with redirect_stdout(stdout or sys.stdout):
        async with stdio_server() as (incoming, outgoing):
            with redirect_stdout(sys.stderr):
                await server.run(incoming, outgoing, server.create_initialization_options())


@asynccontextmanager
async def _lifespan(_: object) -> AsyncIterator[JobTracker]:
    jobs = JobTracker()
    try:
        yield jobs
    finally:
        await jobs.close()


def _job_spec(tools: Mapping[str, ServedTool], name: str, args: dict[str, Any]) -> JobSpec:
    """Validate a call, and describe how to run it."""
    if name not in (*tools, _RESUME_TOOL.name):
        raise InputError(f"there is no tool `{name}`.{suggest(name, tools)}")
    tool = tools.get(name)
    spec = tool.spec if tool else _RESUME_TOOL
    if problems := mismatches(args, spec.parameters):
        raise InputError(f"invalid arguments: {'; '.join(problems)}")
    agent = (tool or next(iter(tools.values()))).agent
    # Servers that share a store may serve different things under one name.
    identity = name, spec.description, sorted(inner.name for inner in agent.specs), args
    key = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    store = agent.runner.store
    is_on_disk = isinstance(store, Path) and str(store) != IN_MEMORY
    may_write = spec.effect is not Effect.READ
    return JobSpec(
        key,
        start=partial(tool.run, args) if tool else partial(_resume, tools, args, {}),
        resume=lambda run_id: _resume(tools, {"run_id": run_id}, args if tool else {}),
        is_stored=partial(_is_stored, agent),
        may_write=may_write,
        marker=Path(f"{store}-undelivered", key) if is_on_disk and may_write else None,
    )


def _is_stored(agent: Agent, run_id: str) -> bool:
    try:
        agent.load(run_id)
    except InputError:  # it was pruned, or its server died before the first commit
        return False
    return True


async def _resume(
    tools: Mapping[str, ServedTool], args: dict[str, Any], inputs: dict[str, Any]
) -> Run:
    """Implement `resume_run`. A client may answer a question, but only a person may approve.

    `inputs` are the arguments of an equal call, which has the secrets that a restart has lost.
    """
    run = next(iter(tools.values())).agent.load(args["run_id"])
    agent = next((tool.agent for tool in tools.values() if tool.has_started(run)), None)
    if not agent or run.id != args["run_id"]:
        raise InputError(f"`{args['run_id']}` is not the id of a run that this server started.")
    if "answer" not in args:
        secrets = {name: v for name, v in inputs.items() if has_secrets(run.inputs.get(name))}
        return await agent.resume(run.id, inputs=secrets)
    for question in (question for question in run.questions if question.step == args["step"]):
        if question.kind is not QuestionKind.INPUT or question.intent == "policy_or_approval":
            raise InputError(f"a person must decide on `{question.step}`: foreplan show {run.id}")
    return await agent.answer(run.id, args["step"], args["answer"], by="an MCP client")


def _to_result(run: Run, has_joined: bool) -> types.CallToolResult:
    fields = {
        "run_id": run.id,
        "status": run.status,
        "output": shown_output(run),
        "response": run.response,
        "reason": run.reason,
        "questions": [{"kind": q.kind, "step": q.step, "text": q.text} for q in run.questions],
    }
    notes = [_JOINED_NOTE.format(run.id)] if has_joined else []
    fields |= {"joined": True, "note": notes[0]} if notes else {}
    fields = _without_surrogates(to_jsonable(fields))
    text = as_text(shown_output(run) if run.status is RunStatus.COMPLETED else fields)
    return types.CallToolResult(
        content=[types.TextContent(text=part) for part in (_without_surrogates(text), *notes)],
        structured_content=fields,
        is_error=run.status in (RunStatus.FAILED, RunStatus.CANCELLED),
    )


def _without_surrogates(value: Any) -> Any:
    """Replace lone surrogates, as in a badly encoded file name, which would crash the server."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
