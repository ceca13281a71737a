"""`foreplan ask` and `cross-check`: question answering."""

from collections.abc import Awaitable
from typing import Annotated

from typer import Argument, Option

from foreplan import Answer, Answerer, Run
from foreplan.cli import options
from foreplan.cli.foreground import run_in_foreground
from foreplan.cli.live_view import LiveView
from foreplan.cli.option_groups import (
    LimitOptions,
    ModelOptions,
    PublishedMethodOptions,
    StoreOptions,
)
from foreplan.cli.output import command_output
from foreplan.qa.answerer import METHODS


def ask(
    question: Annotated[str, Argument(metavar="QUESTION", help="The question to answer.")],
    model: ModelOptions,
    published: PublishedMethodOptions,
    limits: LimitOptions,
    docs: options.Docs = None,
    method: Annotated[
        str,
        Option(
            envvar="FOREPLAN_METHOD",
            metavar="NAME",
            help=f"Answering method: {', '.join(METHODS)}.",
        ),
    ] = "default",
    store: options.StorePath = None,
    as_json: options.AsJson = False,
) -> None:
    """Answer a question that needs several facts.

    The facts come from the documents in --docs, or without those, from the model's own knowledge.

    Examples:
        foreplan ask "Which is older, the lighthouse or the mill?" --docs notes
    """
    with command_output(as_json) as output:
        view, kwargs = LiveView(), model.agent_kwargs() | published.answerer_kwargs()
        answerer = Answerer(
            docs, method=method, store=store, limits=limits.to_limits(), watch=view.watch, **kwargs
        )
        work = _run_of(answerer.ask(question))
        run_in_foreground(answerer.agent, work, view, output, StoreOptions(store))


def cross_check(
    run_id: options.RunId,
    model: ModelOptions,
    docs: options.Docs = None,
    question: Annotated[
        str | None,
        Option(metavar="TEXT", help="The question that the run answers. Default: its goal."),
    ] = None,
    store: options.StorePath = None,
    as_json: options.AsJson = False,
) -> None:
    """Compare a run's answer with the model's direct answer.

    The model answers the completed run's goal without a plan, and reconsiders if the two differ.

    Examples:
        foreplan cross-check last --docs notes
    """
    with command_output(as_json) as output:
        view = LiveView()
        answerer = Answerer(docs, store=store, watch=view.watch, **model.agent_kwargs())
        work = _run_of(answerer.cross_check(answerer.agent.load(run_id), question))
        run_in_foreground(answerer.agent, work, view, output, StoreOptions(store))


async def _run_of(answer: Awaitable[Answer]) -> Run:
    return (await answer).run
