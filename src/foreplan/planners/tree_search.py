"""The `tot` and `lats` planners, which find a plan by tree search.

A thought is a whole plan, as in the LATS paper's programming tasks. The root's children are
independent drafts, and any other node's are written in the light of what its trial showed.

A model rates nearly every plan highly, so values come from trials instead: a plan is a solution if
it runs with its writes held, and is worth more for each other draft that has the same outcome.
The model judges only where no plan may be tried.
"""

from dataclasses import dataclass, field, replace
from typing import Protocol, TypedDict

from foreplan._util.concurrency import gather_all
from foreplan.errors import Diagnostic, PlanError
from foreplan.plan import Plan
from foreplan.planners.agreement import SamplingModel, confirmed_plan
from foreplan.planners.assessment import Assessment, assess_plan
from foreplan.planners.common.prompting import describe_task, select_tools
from foreplan.planners.graph import GraphPlanner
from foreplan.planners.protocol import Brief
from foreplan.prompts import prompt
from foreplan.reasoning.trees import Aids, Found, Lats, Problem, TreeOfThoughts, model_value

_DRAFTS_KEY = "drafts"
"""The notebook key of every script proposed so far, with its repeats."""
_ERROR_KEY = "draft error"

# Values are in tenths. Agreement outweighs a doubt, which may be a false alarm.
_FAILS, _RUNS, _PER_AGREEMENT, _PER_DOUBT = 1, 6, 2, -1


class Draft(TypedDict):
    """A search state: a script, whether its trial ran, and what to tell the model about that."""

    script: str
    runs: bool
    feedback: str


class Search(Protocol):
    """A search method, such as `TreeOfThoughts` or `Lats`."""

    async def search(self, problem: Problem[Draft], aids: Aids) -> Found[Draft]: ...


@dataclass(frozen=True)
class SearchPlanner:
    """A planner that searches over plans, and scores them by their trials.

    Attributes:
        method: The search method. The default is Tree of Thoughts, to a depth of 2.
    """

    method: Search = field(default_factory=lambda: TreeOfThoughts(depth=2))
    takes_candidates = True

    async def plan(self, brief: Brief) -> Plan:
        problem = _PlanProblem(replace(brief, on_draft=None))
        found = await self.method.search(problem, Aids(brief.model, brief.notebook))
        if not (script := found.state["script"]):
            why = brief.notebook[_ERROR_KEY]
            raise PlanError([Diagnostic(f"the search found no valid plan: {why}")])
        brief.on_text(script)
        scripts = [script, *problem.drafts_besides(script)][: brief.candidates]
        drafts = [brief.checker.check_text(draft).passed() for draft in scripts]
        return await confirmed_plan(brief, GraphPlanner(), drafts)


def lats_planner() -> SearchPlanner:
    """Create the planner for `--planner lats`, which stops once two drafts agree."""
    return SearchPlanner(Lats(thoughts=2, depth=2, rollouts=3, enough=0.7))


@dataclass(frozen=True)
class _PlanProblem:
    """Writing a plan, as a search `Problem`."""

    brief: Brief

    @property
    def task(self) -> str:
        return prompt("search_task", goal=self.brief.goal)

    @property
    def start(self) -> Draft:
        return Draft(script="", runs=False, feedback="")

    async def propose(self, state: Draft, count: int, aids: Aids) -> list[str]:
        notes = [self.brief.background, state["feedback"], *aids.reflections]
        greedy = replace(self.brief, background="\n".join(filter(None, notes)))
        sampled = replace(greedy, model=SamplingModel(greedy.model), try_plan=None)
        written = await gather_all(map(self._write, [greedy, *[sampled] * (count - 1)]))
        scripts, notebook = list(filter(None, written)), self.brief.notebook
        notebook[_DRAFTS_KEY] = [*self._drafts(), *scripts]
        return scripts

    async def apply(self, state: Draft, thought: str, aids: Aids) -> Draft:
        if not (assessment := await self._assess(thought)):
            return Draft(script=thought, runs=True, feedback="")
        return Draft(
            script=thought, runs=not assessment.has_failed, feedback=assessment.as_advice()
        )

    async def evaluate(self, state: Draft, aids: Aids) -> float:
        if not (assessment := await self._assess(state["script"])):
            task = describe_task(self.brief, select_tools(self.brief))
            return await model_value(aids.model, task, state["script"])
        if assessment.has_failed:
            return _FAILS / 10
        others = self.drafts_besides(state["script"])
        tried = filter(None, [await self._assess(script) for script in others])
        agreeing = sum(assessment.outcome.agrees_with(other.outcome) for other in tried)
        return (
            min(_RUNS + _PER_AGREEMENT * agreeing + _PER_DOUBT * bool(assessment.problems), 10) / 10
        )

    def is_solved(self, state: Draft) -> bool:
        return state["runs"]

    def drafts_besides(self, script: str) -> list[str]:
        """Return the other drafts, which include any repeats of this one."""
        others = self._drafts()
        others.remove(script)
        return others

    async def _write(self, brief: Brief) -> str | None:
        try:
            return (await GraphPlanner().plan(brief)).to_script()
        except PlanError as error:
            brief.notebook[_ERROR_KEY] = str(error)
            return None

    async def _assess(self, script: str) -> Assessment | None:
        return await assess_plan(self.brief, self.brief.checker.check_text(script).passed())

    def _drafts(self) -> list[str]:
        notebook = self.brief.notebook
        return list(notebook[_DRAFTS_KEY]) if _DRAFTS_KEY in notebook else []
