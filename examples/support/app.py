"""A support assistant behind FastAPI. README.md has the commands."""

from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

import shop
from fastapi import Body, Depends, FastAPI, Header, HTTPException, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent

from foreplan import Agent, InputError, Recovery, Run, Signal

INSTRUCTIONS = """\
Do what a customer of a shop asks, by calling the tools. Then return a short message.
To cancel or refund an order that is not shipped, call refund(order_id).
To return a delivered order, call start_return(order_id), then wait_for("parcel_received"), \
then refund(order_id)."""

agent = Agent(
    [shop.list_orders, shop.refund, shop.start_return],
    name="support",
    instructions=INSTRUCTIONS,
    output_type=str,
    signals=[Signal("parcel_received", "The returned parcel has reached the warehouse.")],
    # The tools enforce the shop's rules, so staff see only large refunds, whatever the model.
    approve="marked",
    candidates=1,
    recovery=Recovery(escalate=False),
)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    with shop.database() as database:
        database.executescript(shop.SCHEMA)
    async with agent.worker():
        yield


app = FastAPI(lifespan=lifespan)

# A header stands in for the log-in here. Replace it before anyone else can reach the server.
User = Annotated[str, Header(alias="X-User", min_length=1)]
Text = Annotated[str, Body(embed=True)]


def staff(user: User) -> str:
    if user != "staff":
        raise HTTPException(403)
    return user


def own_run(run_id: str, user: User) -> str:
    if run_id not in (run.id for run in agent.runs(thread=user)):
        raise HTTPException(404)
    return run_id


def message(run: Run) -> dict[str, Any]:
    """Return what a customer may see of a run."""
    asked = [question.text for question in run.questions if question.kind == "input"]
    waits = ["you" if q.kind == "input" else "staff" for q in run.questions]
    return {
        "id": run.id,
        "text": run.goal,
        "status": run.status,
        "reply": asked[0] if asked else run.output,
        "waits_for": waits + [wait.signal for wait in run.waits],
    }


@app.post("/messages")
async def send(text: Text, user: User, idempotency_key: Annotated[str, Header()] = "") -> Response:
    key = repr((user, idempotency_key)) if idempotency_key else None
    run_id = await agent.start(text, key=key, thread=user, context={"customer": user})
    return RedirectResponse(f"/messages/{run_id}", 303)


@app.get("/messages")
def conversation(user: User) -> list[dict[str, Any]]:
    return [message(agent.load(run.id)) for run in reversed(agent.runs(thread=user, limit=50))]


@app.get("/messages/{run_id}", response_class=EventSourceResponse)
async def reply(checked: Annotated[str, Depends(own_run)]) -> AsyncIterable[ServerSentEvent]:
    async for event in agent.events(checked):
        if event.kind in ("answer_text", "answer_retracted"):
            yield ServerSentEvent(event=event.kind, data=event.data)
    yield ServerSentEvent(event="message", data=message(agent.load(checked)))


@app.post("/messages/{run_id}/answer")
def answer(checked: Annotated[str, Depends(own_run)], text: Text, user: User) -> Response:
    for question in agent.load(checked).questions:
        if question.kind == "input":
            agent.desk.answer(checked, question.step, text, by=user)
            return RedirectResponse(f"/messages/{checked}", 303)
    raise HTTPException(409, "the assistant has not asked you anything")


@app.get("/staff/questions", dependencies=[Depends(staff)])
def questions() -> list[dict[str, Any]]:
    return [
        {"run": run.id, "customer": run.thread, "step": q.step, "number": q.number, "text": q.text}
        for run in agent.runs(status="waiting")
        for q in agent.load(run.id).questions
        if q.kind != "input"
    ]


@app.post("/staff/runs/{run_id}/approval", status_code=202)
def approve(run_id: str, step: str, number: int, by: Annotated[str, Depends(staff)]) -> None:
    agent.desk.approve(run_id, step, question=number, by=by)


@app.post("/staff/runs/{run_id}/rejection", status_code=202)
def reject(run_id: str, step: str, reason: str, by: Annotated[str, Depends(staff)]) -> None:
    agent.desk.reject(run_id, step, reason, by=by)


@app.post("/staff/parcels/{order_id}", status_code=202)
def parcel_received(order_id: str, by: Annotated[str, Depends(staff)]) -> None:
    if not (run_id := shop.receive_parcel(order_id)):
        raise HTTPException(404, "that order is not being returned")
    agent.desk.signal(run_id, "parcel_received", key=order_id, by=by)


@app.exception_handler(InputError)
def refuse(request: Request, error: InputError) -> Response:
    return JSONResponse({"detail": str(error)}, 400)
