"""The plan library: completed runs, saved as reusable plans with inputs.

Saving replaces the literals that came from the goal with inputs, and records the tools' specs so
that a later change to them is noticed. Saved runs also serve the planner as examples.
"""

import json
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from foreplan._util.files import find_file, read_json, write_text
from foreplan._util.search import TextIndex
from foreplan._util.text import normalize_nfc, suggest
from foreplan.engine import RunStatus, replay
from foreplan.engine.snapshots import describe_edits
from foreplan.errors import Diagnostic, ForeplanError, InputError, PlanError
from foreplan.plan import Checker, Plan, ToolSpec
from foreplan.plan.inputs import (
    extract_parameters,
    parameterize,
    required_inputs,
    reserved_names,
    without_conversions,
)
from foreplan.plan.spec import RESERVED_NAMES, script_name
from foreplan.plan.steps import tools_called
from foreplan.plan.values.display import json_text
from foreplan.plan.values.secrets import REFERENCE, with_references
from foreplan.planners.common.copied_results import find_copied, find_copied_part, unused_names
from foreplan.planners.common.tool_selection import remove_stop_words
from foreplan.planners.protocol import Example
from foreplan.runtime import Run
from foreplan.runtime.run import internals
from foreplan.runtime.tool_drift import drift_diagnostics
from foreplan.store.codec import read_spec, tag_values, untag_values
from foreplan.store.sqlite import DEFAULT_STORE, IN_MEMORY

FORMAT_VERSION = 1

EXAMPLES_SHOWN = 2

_MAX_EXAMPLE_CHARACTERS = 2000

logger = logging.getLogger("foreplan")


@dataclass(frozen=True)
class SavedPlan:
    """A completed run's plan, with inputs in place of the values that came from its goal.

    Attributes:
        name: Its name in the library.
        plan: The plan, which refers to the inputs.
        inputs: The inputs, all of which are required. The values are the saved run's, as examples.
        tools: The specs that its tools had when it was saved.
        example: The run's original goal, inputs and plan, for planners to imitate.
        origin: What the command line needs to find the run's tools again.
    """

    name: str
    plan: Plan
    inputs: dict[str, Any]
    tools: tuple[ToolSpec, ...]
    example: Example
    origin: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_run(cls, run: Run, name: str, inputs: Mapping[str, Any] | None = None) -> Self:
        """Make a saved plan from a run. `PlanLibrary.save` describes the arguments and errors."""
        plan = _savable_plan(run)
        _require_no_copied_result(run, plan)
        state = replay([record.event for record in internals(run).records])
        called = (tool for tool in tools_called(*plan.steps) if tool not in RESERVED_NAMES)
        specs = {tool: state.tools[tool] for tool in called}
        goal = run.goal or ""
        named = (
            extract_parameters(plan, goal, run.inputs, specs) if inputs is None else dict(inputs)
        )
        for key in named:
            if script_name(key) != key or key in run.inputs or key in reserved_names(plan):
                raise InputError(f"`{key}` cannot name a new input. Choose another plain name.")
        # Only a string can safely be treated as a copy of an input. Numbers match by chance.
        seen = with_references(run.inputs)
        copied = {script_name(k): v for k, v in seen.items() if isinstance(v, str)}
        copied = {key: value for key, value in copied.items() if key not in _ids(plan)}
        parameterized = parameterize(plan, named | copied, specs)
        used = set(required_inputs(parameterized))
        if reference := REFERENCE.search(parameterized.to_json()):
            raise InputError(
                f"the plan has a copy of {reference[0]}, which stands for a secret only in run "
                f"{run.id}. Have it use the input or result by name, run it, and save that run."
            )
        for key in named.keys() - used:
            raise InputError(f"the plan has no {named[key]!r} for `{key}` to stand for:\n{plan}")
        needed = {k: v for k, v in (run.inputs | named).items() if used & {k, script_name(k)}}
        for edit in describe_edits(state):
            raise InputError(f"{edit} The plan does not say so. Fix it, run it, and save that run.")
        example = Example(goal, run.inputs, plan)
        return cls(
            name, parameterized, needed, tuple(specs.values()), example, internals(run).origin
        )

    def require_compatible(self, specs: Mapping[str, ToolSpec], inputs: Mapping[str, Any]) -> None:
        """Check that the plan can run with these tools and inputs.

        Raises:
            InputError: An input is missing or unknown.
            PlanError: A tool has changed incompatibly since the plan was saved.
        """
        for key in inputs.keys() - self.inputs.keys():
            raise InputError(f"`{self.name}` has no input `{key}`.{suggest(key, self.inputs)}")
        if missing := [key for key in self.inputs if key not in inputs]:
            listed = ", ".join(f"{key} (such as {json_text(self.inputs[key])})" for key in missing)
            raise InputError(f"`{self.name}` needs its inputs: {listed}. Give each with --input.")
        before = {spec.name: spec for spec in self.tools}
        if diagnostics := drift_diagnostics(self.plan, self.plan.steps, inputs, before, specs):
            remedy = f"`{self.name}` was saved for other tools. Run its goal again, and save that."
            raise PlanError([*diagnostics, Diagnostic(remedy)])

    def to_dict(self) -> dict[str, Any]:
        """Return the contents of the plan's JSON file."""
        goal, inputs, plan = self.example
        return tag_values(
            {
                "version": FORMAT_VERSION,
                "plan": self.plan.to_dict(),
                "inputs": self.inputs,
                "tools": [asdict(spec) for spec in self.tools],
                "example": tag_values({"goal": goal, "inputs": inputs, "script": plan.to_script()}),
                "origin": self.origin,
            }
        )

    @classmethod
    def from_dict(cls, name: str, stored: dict[str, Any]) -> Self:
        """Read what `to_dict` returned. If the example's script no longer reads, use the plan."""
        stored, shown = untag_values(stored), untag_values(stored["example"])
        plan, specs = Plan.from_dict(stored["plan"]), tuple(map(read_spec, stored["tools"]))
        goal, inputs = str(shown["goal"]), dict(stored["inputs"])
        example = Example(goal, inputs, plan)
        with suppress(PlanError):
            script = Plan.parse(shown["script"])
            if stored["plan"].get("version") != 1 or _script_matches(script, plan, inputs, specs):
                example = Example(goal, dict(shown["inputs"]), script)
        return cls(name, plan, inputs, specs, example, dict(stored["origin"]))


class PlanLibrary:
    """A folder of saved plans, with one JSON file for each. This is `agent.library`.

    Iterating over it yields each `SavedPlan`.

    Example:
        ```python
        run = await agent.run("Book 3 nights in Paris")
        agent.library.save(run, "trip")
        trip = agent.library.load("trip")
        run = await agent.execute(trip, inputs={"city": "Rome", "nights": 2})
        ```

    Args:
        folder: The folder, which is created when the first plan is saved.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).absolute()

    def names(self) -> list[str]:
        """Return the names of the saved plans, sorted."""
        files = self.folder.glob("[!.]*.[jJ][sS][oO][nN]")  # macOS leaves `._NAME.json` behind
        return sorted(normalize_nfc(file.stem) for file in files)

    def save(
        self, run: Run, name: str, *, inputs: Mapping[str, Any] | None = None, replace: bool = False
    ) -> SavedPlan:
        """Save a completed run as a plan with inputs.

        Args:
            run: The run.
            name: The plan's name, of letters, digits, `_` and `-`.
            inputs: The values to turn into inputs, by input name, such as `{"place": "Paris"}`.
                Defaults to the arguments that appear in the goal, named after their parameters.
            replace: Whether to overwrite a plan of the same name.

        Returns:
            The saved plan.

        Raises:
            InputError: The name is invalid or taken, an input is not in the plan, or the run cannot
                be saved. It must have completed a plan that calls a tool, with no arguments edited
                by an approver and no secret or result copied into the plan.
        """
        if not is_plan_name(name):
            raise InputError(f"`{name}` cannot name a plan. Use letters, digits, `_` and `-`.")
        if self._file(name).exists() and not replace:
            raise InputError(f"`{name}` is saved already. Choose another name, or add --replace.")
        saved = SavedPlan.from_run(run, name, inputs)
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"cannot make {self.folder}: {error.strerror}. Name a --library."
            ) from error
        write_text(self._file(name), json.dumps(saved.to_dict(), indent=2) + "\n")
        return saved

    def load(self, name: str) -> SavedPlan:
        """Load a saved plan.

        Args:
            name: The plan's name.

        Returns:
            The plan, which can be passed to `Agent.execute`.

        Raises:
            InputError: There is no such plan, or its file is invalid.
            ForeplanError: A later release of Foreplan saved it.
        """
        if name not in (names := self.names()):
            hint = suggest(name, names) or " Save one with `foreplan save RUN NAME`."
            raise InputError(f"there is no plan `{name}` in {self.folder}.{hint}")
        file = self._file(name)
        stored, _ = read_json(file)
        try:
            if float(stored["version"]) != FORMAT_VERSION:
                raise ForeplanError(f"{file} is of version {stored['version']}. Upgrade Foreplan.")
            return SavedPlan.from_dict(name, stored)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            problem = f"{file} is not a saved plan ({type(error).__name__}: {error})."
            raise InputError(f"{problem} Fix it, or save it again.") from None

    def __iter__(self) -> Iterator[SavedPlan]:
        """Yield the saved plans. One that cannot be read is skipped with a warning."""
        for name in self.names():
            try:
                yield self.load(name)
            except ForeplanError as error:
                logger.warning("%s", error)

    def similar_examples(self, goal: str, checker: Checker) -> list[Example]:
        """Return the saved runs whose goals best match this one, for a planner's prompt.

        They are only shown to the model. Similarity alone never makes a plan run.
        """
        examples = [saved.example for saved in self if _is_usable_example(saved.example, checker)]
        index = TextIndex(("", remove_stop_words(example.goal)) for example in examples)
        return [examples[n] for n in index.rank(remove_stop_words(goal), EXAMPLES_SHOWN)]

    def _file(self, name: str) -> Path:
        is_saved = name in self.names()
        found = find_file(self.folder, f"{name}.json") if is_saved else None
        return found or self.folder / f"{name}.json"


def is_plan_name(text: str) -> bool:
    """Return whether a string is a valid name for a saved plan."""
    return re.fullmatch(r"\w[\w-]{0,99}", text) is not None


def library_folder(given: str | os.PathLike[str] | None, store: Path) -> Path:
    """Return the given folder, or else `FOREPLAN_LIBRARY`, or else `plans` next to the store."""
    beside = DEFAULT_STORE if str(store) == IN_MEMORY else store
    return Path(given or os.environ.get("FOREPLAN_LIBRARY") or beside.parent / "plans")


def _is_usable_example(example: Example, checker: Checker) -> bool:
    """Return whether an example is short, passes the check, and is a script, not an outline."""
    from foreplan.plan.formats.outline import outline_of

    is_short = len(f"{example.goal}{example.plan}") <= _MAX_EXAMPLE_CHARACTERS
    checked = Checker(checker.tools.values(), example.inputs).check(example.plan)
    return is_short and not checked.faults and not outline_of(example.plan.steps)


def _script_matches(
    script: Plan, plan: Plan, inputs: Mapping[str, Any], specs: Iterable[ToolSpec]
) -> bool:
    """Return whether a script from plan format 1 still parses to the plan saved with it."""
    checked = Checker(specs, inputs).check(script).plan
    return without_conversions(parameterize(checked, inputs)) == without_conversions(plan)


def _require_no_copied_result(run: Run, plan: Plan) -> None:
    """Refuse a plan that holds a result as data, since every later run would use that old data."""
    earlier = [*(tried.plan for tried in run.trials[:-1]), *(r.before for r in run.revisions)]
    if not earlier:  # the model has seen no result
        return
    # A tool that returns its argument has copied the plan, and not the other way round.
    calls = [s for s in run.steps.values() if s.tool and s.result not in (s.args or {}).values()]
    script, called = plan.to_script(), tools_called(*plan.steps)
    unused = unused_names(script)
    ignored = [step for step in calls if script_name(step.id) in unused]
    # A plan that still uses a result may have learned a spelling from it, such as of a status.
    dropped = {s.id: s.result for s in (*ignored, *(s for s in calls if s.tool not in called))}
    arguments = (str(value) for step in ignored for value in (step.args or {}).values())
    known = "\n".join([run.goal or "", earlier[0].to_script(), *arguments])
    whole = find_copied(script, {step.id: step.result for step in calls})
    if name := whole or find_copied_part(script, dropped, known):
        raise InputError(
            f"the plan has data from the result of `{name}`, which would go out of date. "
            "Have it use the result by name, run it, and save that run."
        )


def _savable_plan(run: Run) -> Plan:
    if run.status is not RunStatus.COMPLETED:
        raise InputError(f"run {run.id} is {run.status}. Only a completed run can be saved.")
    if run.message is not None and run.plan_state is None:
        raise InputError(
            f"run {run.id} was a tool loop, with no plan. Run its goal with a planner."
        )
    if run.plan is None or not tools_called(*run.plan.steps):
        raise InputError(f"run {run.id} made no call, so its plan is only its answer.")
    return run.plan


def _ids(plan: Plan) -> set[str]:
    return {step.id for step in plan.steps}
