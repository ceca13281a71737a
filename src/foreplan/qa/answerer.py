"""`Answerer`, the entry point to question answering."""

import logging
import os
from dataclasses import replace
from typing import Any

from foreplan._util.concurrency import run_blocking
from foreplan._util.text import suggest
from foreplan.agents.agent import Agent
from foreplan.documents import DocumentIndex
from foreplan.engine import Limits, Recovery, RunStatus
from foreplan.engine.limits import require_number
from foreplan.errors import InputError
from foreplan.models.embeddings import Embedder, resolve_embedder
from foreplan.models.resolve import ModelLike
from foreplan.models.verification import RETRIES
from foreplan.plan.values.display import json_text
from foreplan.plan.values.preview import fair_share, preview_budget, preview_or_warn
from foreplan.planners import Planner
from foreplan.qa.answers import RETURN_ANSWER, Answer, answer_of
from foreplan.runtime import Run
from foreplan.tools import Tool

METHODS = ("default", "published", "direct", "cot", "reflect", "retrieve")
THRESHOLD = 0.8
"""The cosine similarity at which the published method considers two answers to agree."""
MAX_QUESTION_CHARACTERS = 2000

_CROSS_CHECK_PLAN = (
    "direct = answer(question=question, search=True)\n"
    "final = cross_check(given=given, steps=steps, direct=direct)\n"
)


class Answerer:
    """Answers questions that need several facts, from documents or from the model's memory.

    A question is decomposed into sub-questions, which run as a plan. They are therefore concurrent,
    durable and subject to limits, like the steps of any other run.

    Example:
        ```python
        from foreplan import Answerer

        answer = await Answerer(docs="docs").ask("Where was the builder of Alder Hall born?")
        print(answer.text, answer.verified)
        for part in answer.sub_questions:
            print(part.question, part.answer, part.source)
        ```

    Args:
        docs: A folder or file of documents. Without it, the model answers from memory.
        model: A model name such as "ollama:qwen3:4b", or a `Model`, as for `Agent`.
        method: "default" or "published", which decompose the question, or one of the baselines
            "direct", "cot", "reflect" and "retrieve".
        threshold: The cosine similarity at which the published method considers two answers to
            agree.
        retries: How many times the published method retries a sub-question that it cannot verify.
        embeddings: The published method's embedding model: a Hugging Face repository, a folder,
            a model name on the server at `embeddings_url`, or an `Embedder`.
        embeddings_url: The address of an OpenAI-compatible embeddings server.
        **options: Other arguments of `Agent`, such as `store` and `limits`.

    Attributes:
        agent: The underlying `Agent`, which can load and cancel the runs.
        library: The index of `docs`, or `None`.

    Raises:
        InputError: An argument is invalid, or the method is "retrieve" and there are no `docs`.
    """

    def __init__(
        self,
        docs: str | os.PathLike[str] | DocumentIndex | None = None,
        model: "ModelLike | None" = None,
        *,
        method: str = "default",
        threshold: float = THRESHOLD,
        retries: int = RETRIES,
        embeddings: str | Embedder | None = None,
        embeddings_url: str | None = None,
        **options: Any,
    ) -> None:
        if method not in METHODS:
            raise InputError(f"there is no method `{method}`.{suggest(method, METHODS)}")
        if method == "retrieve" and docs is None:
            raise InputError("the method `retrieve` needs documents. Name them with --docs.")
        if not -1 <= threshold <= 1:
            raise InputError(f"the threshold is a cosine, from -1 to 1, and not {threshold}")
        require_number("retries", retries)
        self.library = library = (
            DocumentIndex(docs) if isinstance(docs, str | os.PathLike) else docs
        )
        embeddings_name = embeddings if isinstance(embeddings, str) else None
        embedder = (
            embeddings
            if not isinstance(embeddings, str | None)
            else resolve_embedder(embeddings_name, embeddings_url)
        )
        planner, tools = _planner_and_tools(method, library, embedder, threshold, retries)
        options.setdefault("recovery", Recovery(remedies=(), escalate=False))
        options.setdefault("name", "answerer")
        self.agent = Agent(tools, model, planner=planner, **options)
        self.agent.origin["ask"] = {
            "docs": library and str(library.source),
            "method": method,
            "threshold": threshold,
            "retries": retries,
            "embeddings": embeddings_name,
            "embeddings_url": embeddings_url,
        }

    async def ask(self, question: str) -> Answer:
        """Answer a question.

        Args:
            question: The question, of at most 2,000 characters.

        Returns:
            The answer. Its `text` is `None` if no answer was found, or if the run failed or
            reached a limit, as `answer.run.status` then shows.

        Raises:
            InputError: The question is empty or too long.
        """
        if not (question := " ".join(question.split())):
            raise InputError("the question is empty. Say what you want to know.")
        if len(question) > MAX_QUESTION_CHARACTERS:
            too_long = f"the question has more than {MAX_QUESTION_CHARACTERS:,} characters."
            raise InputError(f"{too_long} Put its background in a file, and name it with --docs.")
        return answer_of(await self.agent.run(question, inputs={"question": question}))

    def ask_sync(self, question: str) -> Answer:
        """Call `ask` from synchronous code, with the same argument, result and errors."""
        return run_blocking(self.ask(question))

    async def resume(
        self, run_id: str, *, limits: Limits | None = None, retry: bool = False
    ) -> Answer:
        """Resume a question whose run has stopped, without repeating finished steps.

        Args:
            run_id: The run's id, a unique prefix of it, or "last".
            limits: New limits. Each one that is set replaces the run's.
            retry: Whether to retry the failed steps, even if the run has failed.

        Returns:
            The answer, as for `ask`.

        Raises:
            InputError: There is no such run.
            LeaseError: Another process is running it.
        """
        return answer_of(await self.agent.resume(run_id, limits=limits, retry=retry))

    async def cross_check(self, run: Run, question: str | None = None) -> Answer:
        """Check a completed run's output against a direct answer to the same question.

        If the two disagree, the model is shown both, with the run's calls, and answers again. The
        check is a separate run, and calls none of the first run's tools.

        Args:
            run: A completed run of any agent.
            question: The question that the run answered. Defaults to its goal.

        Returns:
            The run's own output if `agreed` is true, and otherwise the reconsidered answer.

        Raises:
            InputError: The run has not completed, or there is neither a question nor a goal.
        """
        if run.status is not RunStatus.COMPLETED:
            raise InputError(f"run {run.id} is {run.status}, so it has no answer to check.")
        if not (question := question or run.goal):
            raise InputError(f"run {run.id} has no goal. Give the question that it answers.")
        calls = [step for step in run.steps.values() if step.tool and step.status == "completed"]
        budget, warnings = (
            preview_budget(self.agent.validator.executor.context_tokens({})),
            list[str](),
        )
        summaries = {
            s.id: f"- {s.tool} {json_text(s.args)} gave {json_text(s.result)}" for s in calls
        }
        share = fair_share(list(summaries.values()), budget)
        lines = [
            preview_or_warn(line, share, f"The cross-check saw step `{step}`", warnings.append)
            for step, line in summaries.items()
        ]
        given = preview_or_warn(
            run.output, budget // 2, "The cross-check saw the answer", warnings.append
        )
        inputs = {"question": question, "given": given, "steps": "\n".join(lines)}
        checked = await self.agent.execute(_CROSS_CHECK_PLAN + RETURN_ANSWER, inputs=inputs)
        for warning in warnings:
            logging.getLogger("foreplan").warning("%s", warning)
        return answer_of(replace(checked, warnings=[*warnings, *checked.warnings]))


def _planner_and_tools(
    method: str, library: DocumentIndex | None, embedder: Embedder, threshold: float, retries: int
) -> tuple[Planner, list[Tool]]:
    """Return a method's planner, and the tools of every method."""
    # Defining a tool imports pydantic, which the command line must not pay for at start-up.
    from foreplan.qa.baselines import BASELINES, BaselineSteps, FixedPlanner
    from foreplan.qa.grounded import GroundedPlanner, GroundedSteps
    from foreplan.qa.published import PublishedPlanner, PublishedSteps

    tools = [
        *GroundedSteps(library).tools(),
        *PublishedSteps(library, embedder, threshold, retries).tools(),
        *BaselineSteps(library).tools(),
    ]
    if method in BASELINES:
        return FixedPlanner(BASELINES[method]), tools
    return PublishedPlanner() if method == "published" else GroundedPlanner(), tools
