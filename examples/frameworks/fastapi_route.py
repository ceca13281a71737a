"""Foreplan behind FastAPI. A run pauses in one request, and continues in another, in any process.

A worker carries the runs out, so a request that is dropped interrupts none of them.

Try it with `uvicorn --app-dir examples/frameworks fastapi_route:app`. It has no log-in: in a real
service, check who is approving.
"""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel
from refunds import REFUND, agent

from foreplan import InputError, Run, RunStatus


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with agent.worker():
        yield


app = FastAPI(lifespan=lifespan)


class Approval(BaseModel):
    step: str
    question: int
    edits: dict[str, Any] = {}


def reply(run: Run) -> Response:
    questions = [{"step": q.step, "question": q.number, "text": q.text} for q in run.questions]
    body = {"id": run.id, "status": run.status, "output": run.output, "questions": questions}
    return JSONResponse(body, 202 if run.status is RunStatus.WAITING else 200)


def whole_id(run_id: str) -> str:
    """Require a full id. Foreplan also accepts a prefix or `last`, which callers must not use."""
    if agent.load(run_id).id != run_id:
        raise InputError("there is no such run")
    return run_id


@app.post("/orders/{order_id}/refund")
async def refund(order_id: str) -> Response:
    run_id = await agent.start(plan=REFUND, inputs={"order_id": order_id}, key=f"refund {order_id}")
    return reply(await agent.wait(run_id))


@app.post("/runs/{run_id}/approval")
async def approve(run_id: str, approval: Approval) -> Response:
    step, edits, question = approval.step, approval.edits, approval.question
    agent.desk.approve(whole_id(run_id), step, args=edits, question=question)
    return reply(await agent.wait(run_id))


@app.get("/runs/{run_id}/events")
async def events(run_id: str) -> Response:
    async def lines(checked: str) -> AsyncIterator[str]:
        async for event in agent.events(checked):
            yield f"data: {json.dumps(asdict(event))}\n\n"

    return StreamingResponse(lines(whole_id(run_id)), media_type="text/event-stream")


@app.exception_handler(InputError)
async def refuse(request: Request, error: InputError) -> Response:
    return JSONResponse({"error": str(error)}, 400)
