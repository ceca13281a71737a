"""Merges a revision into a partly executed plan, so that the engine always gets a whole plan.

Theory of operation
-------------------
A revision is a plan fragment that a model wrote after a failure. Merging works like linking: the
fragment is checked on its own, with the old steps as external symbols, and its names are then
resolved against them.

1. *Keep the committed steps.* A step that has written, or may have, is *committed*. It and all
   that it was computed from are pinned: they keep their ids and their definitions.
2. *Resolve names.* Each new step restates an old one, replaces one, or is an addition. A
   replacement for a pinned step gets a fresh id, as a reassignment does in SSA form, and the
   unpinned uses are redirected to it. An id that the lowering made up does not name an old step.
3. *Classify.* A revision that replaces a suspect step, has no `return` and adds no write that a
   pending step also makes is a *patch*: the other old steps stay. Any other is a *continuation*: it
   is all the remaining work, and old steps that are neither finished nor used are removed as dead
   code.

A revision may restate finished steps or only refer to them. It is rejected if it redefines a
committed step or uses a variable that has several values, and if it drops work or a condition
without ending in `return`. Blocks have no steps to match, so `script_amendment` handles the plans
that contain them.
"""

import ast
import difflib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import count, takewhile

from foreplan.errors import Diagnostic, PlanError
from foreplan.plan.expressions import Expr
from foreplan.plan.graph import TaskGraph, build_graph, topological_order
from foreplan.plan.plan import Plan
from foreplan.plan.renaming import (
    is_equivalent,
    local_names,
    relabel_tries,
    rename_in_expr,
    rename_in_step,
)
from foreplan.plan.spec import ASK_USER, THINK, Effect, ToolSpec, script_name
from foreplan.plan.steps import (
    CallStep,
    LoopStep,
    ReturnStep,
    Step,
    names_needed,
    tools_called,
    walk,
)
from foreplan.plan.syntax.parser import parse_source
from foreplan.plan.syntax.variables import mutated_names


@dataclass(frozen=True)
class PlanProgress:
    """How far a plan has run, by the ids of its top-level steps."""

    plan: Plan
    finished: frozenset[str] = frozenset()
    committed: frozenset[str] = frozenset()
    """The steps that have written, or may have. No revision can replace them."""
    suspects: tuple[str, ...] = ()
    """The steps that failed or returned a bad result, the most likely cause first."""
    blamed_tools: frozenset[str] = frozenset()
    """The tools whose calls failed or returned a bad result."""
    skipped: frozenset[str] = frozenset()
    """Those of the committed steps that are writes which a person has skipped."""


@dataclass(frozen=True)
class Amendment:
    """The result of merging a revision: the whole new plan, and how it relates to the old."""

    plan: Plan
    is_patch: bool
    replaced: Mapping[str, Step]
    """The new step for each old id that was replaced."""


def amend(
    progress: PlanProgress,
    revision: Plan,
    specs: Mapping[str, ToolSpec],
    inputs: Collection[str] = (),
    *,
    is_patch: bool | None = None,
) -> Amendment:
    """Merge a revision into a plan. The caller must check the merged plan again.

    Args:
        progress: The current plan, and how far it has run.
        revision: The new steps, already checked with the plan's steps in scope.
        specs: The tools by name.
        inputs: The names of the run's inputs, which new ids must avoid.
        is_patch: Whether the other old steps stay. By default the revision is classified.

    Raises:
        PlanError: If it redefines a committed step, or would silently drop a pending write.
    """
    return _Merger(progress, revision, specs, inputs).merge(is_patch)


def diff(before: Plan, after: Plan) -> str:
    """Return a unified diff of two plans as scripts, ignoring comments and layout."""
    old, new = (replace(plan, script=None).to_script().splitlines() for plan in (before, after))
    return "\n".join(list(difflib.unified_diff(old, new, lineterm=""))[2:])


class _Merger:
    """The state of one merge."""

    def __init__(
        self,
        progress: PlanProgress,
        revision: Plan,
        specs: Mapping[str, ToolSpec],
        inputs: Collection[str],
    ) -> None:
        self._progress, self._revision, self._specs = progress, revision, specs
        self._old = {step.id: step for step in progress.plan.steps}
        self._graph = _data_flow(progress.plan.steps)
        self._pinned = self._graph.upstream(progress.committed)
        self._inner = {name for step in self._old.values() for name in local_names(step)}
        self._taken = {*self._old, *self._inner, *inputs}
        self._taken.update(name for s in revision.steps for name in (s.id, *local_names(s)))
        self._ids = {script_name(name): name for name in self._old} | {n: n for n in self._old}
        """Maps each name in the revision to its id in the merged plan."""
        self._written: dict[str, Step] = {}
        self._mentioned: list[str] = []
        """The revision's steps in order, including those that it only restates."""
        self._restated: set[str] = set()
        """The committed steps that the revision repeats exactly."""
        self._replacements: dict[str, str] = {}
        self._variables = _count_assignments(revision.script, specs)
        if revision.script is None:  # in JSON, every id is chosen by the author
            self._variables = Counter(step.id for step in revision.steps)

    def merge(self, is_patch: bool | None) -> Amendment:
        steps = self._revision.steps
        labels = self._new_labels()
        for step in steps if self._revision.ordered else topological_order(steps):
            self._merge_step(relabel_tries(step, labels))
        may_be_partial = is_patch is None and not self._returns()
        if is_patch is None:
            self._match_single_step()
            is_patch = self._is_patch()
        self._require_unambiguous_names(may_be_partial=may_be_partial)
        plan = self._patched() if is_patch else self._continued()
        if may_be_partial:
            self._require_whole_loops()
            if not is_patch:
                self._require_no_dropped_work(plan)
            self._require_no_dropped_conditions(plan)
        replaced = {old: self._written[new] for old, new in self._replacements.items()}
        return Amendment(plan, is_patch, replaced)

    def _new_labels(self) -> dict[str, str]:
        """Rename the revision's `try` labels, so that a new one cannot collide with an old one."""
        old = {step.id: step.tries for step in walk(self._old.values())}
        new = {step.id: step.tries for step in walk(self._revision.steps)}
        self._taken.update(label for tries in (*old.values(), *new.values()) for label in tries)
        clashing = set().union(*old.values()) & set().union(*new.values())
        labels = {label: self._fresh_id(label) for label in sorted(clashing)}
        for name, tries in new.items():
            if len(old.get(name, ())) == len(tries):
                labels.update(zip(tries, old.get(name, ()), strict=True))
        return labels

    def _merge_step(self, written: Step) -> None:
        if restated := self._restated_wait(written):
            self._ids[written.id] = restated
            self._mentioned.append(restated)
            return
        name = self._ids.get(written.id, written.id)
        step = replace(rename_in_step(written, self._ids), id=name)
        old = self._old.get(name)
        if old and is_equivalent(step, old):
            step = old
        if updated := self._updated_by(written):
            self._add(written, step, replaces=updated, rename=old is not None)
        elif old is None:
            self._add(written, step, rename=name in self._inner)
        elif name in self._progress.committed:
            self._merge_with_committed(written, step, old)
        elif step == old and (name in self._progress.finished or name in self._pinned):
            if isinstance(step, CallStep) and self._follows_new_write(name):
                self._add(written, step, replaces=name, rename=True)  # to read the new state
            else:
                self._mentioned.append(name)
        elif step != old and self._shares_only_its_id(written, old):
            self._add(written, step, rename=True)
        else:
            self._add(written, step, replaces=name, rename=name in self._pinned)

    def _shares_only_its_id(self, written: Step, old: Step) -> bool:
        """Return whether a step has an old one's id by chance, because the lowering made it up.

        A call or a loop with no variable is numbered from the top of its own script. So it stands
        for an old step only if that is a suspect, or the one pending write of its tool.
        """
        if self._is_variable(written.id):
            return False
        tools = set(tools_called(written))
        rivals = [step for step in self._pending_writes() if tools.intersection(tools_called(step))]
        is_the_write = rivals == [old] and self._has_writes(written)
        return not (is_the_write or old.id in self._progress.suspects)

    def _is_variable(self, step_id: str) -> bool:
        return step_id in self._variables or _stem(step_id) in self._variables

    def _restated_wait(self, written: Step) -> str | None:
        """Return the finished `wait_for` that a step restates, perhaps under another name.

        A script that means to wait for a second signal of that name also mentions the first. An
        agent's amendment in JSON is no repair, and each new step of it is new work.
        """
        if (signal := self._signal_of(written)) is None or not self._revision.ordered:
            return None
        same = [name for name, old in self._old.items() if self._signal_of(old) == signal]
        steps, output = self._revision.steps, self._revision.output
        if (name := self._ids.get(written.id)) not in same:
            # The new waits stand for the last of the old ones that the revision does not mention.
            named = [name for step in steps for name in (step.id, *names_needed(step))]
            known = {self._ids.get(name) for name in (*named, *(output.names if output else ()))}
            unmentioned = [name for name in same if name not in known]
            new = [step for step in steps if self._signal_of(step) == signal]
            left = [step for step in new if self._ids.get(step.id) not in same]
            name = next(iter(unmentioned[-len(left[left.index(written) :]) :]), None)
        if name not in self._progress.finished or name in self._mentioned:
            return None
        is_plain = not any(step.when or step.tries for step in (written, self._old[name]))
        return name if is_plain and not self._follows_new_write(name) else None

    def _signal_of(self, step: Step) -> Expr | None:
        spec = self._specs.get(step.tool) if isinstance(step, CallStep) else None
        return (
            step.args.get("name") if isinstance(step, CallStep) and spec and spec.is_wait else None
        )

    def _follows_new_write(self, name: str) -> bool:
        """Return whether the revision has put a write or a wait before an old step."""
        earlier = set(takewhile(lambda other: other != name, self._old))
        added = (step for step in self._written.values() if step.id not in earlier)
        return any(self._has_writes(step) or self._signal_of(step) is not None for step in added)

    def _merge_with_committed(self, written: Step, step: Step, old: Step) -> None:
        if any(is_equivalent(replace(new, when=old.when), old) for new in (written, step)):
            self._restated.add(old.id)
            return
        is_bare_call = _stem(old.id) in map(script_name, tools_called(old))
        if tools_called(step) == tools_called(old) and not is_bare_call:
            hint = "Leave the line out. A further call needs a new name."
            why = "was skipped by the user" if old.id in self._progress.skipped else "has acted"
            raise PlanError([written.diagnostic(f"`{old.id}` {why}, and cannot change. {hint}")])
        self._add(written, step, rename=True)

    def _updated_by(self, step: Step) -> str | None:
        """Return the old step that `price = f(price)` reassigns. It is lowered as `price_2`."""
        stem, script = _stem(step.id), self._revision.script
        if stem == step.id or stem not in names_needed(step) or script is None:
            return None
        is_spelled_out = re.search(rf"\b{re.escape(step.id)}\s*=[^=]", script)
        is_assigned_twice = any(other.id == stem for other in self._revision.steps)
        return None if is_spelled_out or is_assigned_twice else self._ids.get(stem)

    def _add(self, written: Step, step: Step, *, replaces: str | None = None, rename: bool) -> None:
        if rename:
            step = replace(step, id=self._fresh_id(step.id))
        own = local_names(self._old[step.id]) if step.id in self._old else []
        clashing = (n for n in local_names(step) if n in self._old or n in self._inner)
        step = rename_in_step(
            step, {name: self._fresh_id(name) for name in clashing if name not in own}
        )
        self._ids[written.id] = step.id
        self._written[step.id] = step
        self._mentioned.append(step.id)
        if replaces:
            self._replacements[replaces] = step.id

    def _match_single_step(self) -> None:
        """Treat a single step with a new name as the replacement for a similar suspect."""
        if len(self._written) != 1 or self._returns():
            return
        (step,) = self._written.values()
        suspects = [self._old[name] for name in self._progress.suspects]
        if self._replacements:  # in a branch, the step that a script calls `rate` may be `rate_2`
            replaces_suspect = any(old.id in self._replacements for old in suspects)
            suspects = [
                old for old in suspects if not replaces_suspect and _stem(old.id) == step.id
            ]
        same_tool = [old for old in suspects if tools_called(old) == tools_called(step)]
        for old in same_tool or suspects:
            is_same_kind = self._has_writes(step) == self._has_writes(old) and not _only_asks(step)
            if is_same_kind and old.id not in self._progress.committed:
                is_needed = old.id in self._pinned or old.id in names_needed(step)
                step = replace(step, id=self._fresh_id(old.id) if is_needed else old.id)
                self._written, self._replacements = {step.id: step}, {old.id: step.id}
                self._mentioned = [step.id]
                return

    def _is_patch(self) -> bool:
        """Return whether it replaces a suspect, and adds no write that a pending step makes."""
        repairs = not self._replacements.keys().isdisjoint(self._progress.suspects or self._old)
        added = [
            step for step in self._written.values() if step.id not in self._replacements.values()
        ]
        write_tools = {
            tool for step in added if self._has_writes(step) for tool in tools_called(step)
        }
        left = [step for step in self._pending_writes() if step.id not in self._replacements]
        return repairs and not self._returns() and write_tools.isdisjoint(tools_called(*left))

    def _require_unambiguous_names(self, *, may_be_partial: bool) -> None:
        """Reject an unclear use of a variable that the old script reassigns.

        The step with its name holds only its first value, and the others are numbered in order.
        """
        revision, progress = self._revision, self._progress
        counts = _count_assignments(revision.script and progress.plan.script, self._specs)
        read = {name for step in revision.steps for name in names_needed(step)}
        read.update(revision.output.names if revision.output else ())
        names = read - {step.id for step in revision.steps}
        if may_be_partial:
            replaced = map(_stem, self._replacements.keys() - set(progress.suspects[:1]))
            names.update(name for name in replaced if self._variables[name] < counts[name])
        if unclear := [name for name in self._old if name in names and counts[name] > 1]:
            hint = "Write the whole script, with the finished calls."
            raise PlanError([Diagnostic(f"`{unclear[0]}` has several values in the plan. {hint}")])

    def _require_whole_loops(self) -> None:
        """Reject a replacement for a loop that has only the changed lines of its body."""
        for old_id, new_id in self._replacements.items():
            old, new = self._old[old_id], self._written[new_id]
            if not isinstance(old, LoopStep):
                continue
            before, after = (self._count_writes([step]).total() for step in (old, new))
            drops_write = after < before and old_id not in self._progress.finished
            is_reassigned = self._is_variable(old_id)
            if drops_write or (_collects(old) and not (_collects(new) or is_reassigned)):
                hint = "Write all of it, or write all the remaining work and end with return."
                raise PlanError([new.diagnostic(f"this would drop a part of the loop. {hint}")])

    def _require_no_dropped_work(self, plan: Plan) -> None:
        """Reject a revision that drops pending writes or the output. Only a `return` may."""
        kept = {step.id: step for step in plan.steps}
        added = [step for step in self._written.values() if step.id not in self._old]
        # A new call stands for one write at most, and may be a committed one in other words.
        reworded = [self._old[name] for name in self._progress.committed - self._restated]
        unmatched, lost = self._count_writes(added) - self._count_writes(reworded), []
        for old in self._pending_writes():
            if old.id not in kept or not self._has_writes(kept[old.id]):
                needed = self._count_writes([old])
                if needed - unmatched and old.id not in kept:
                    lost.append(old.id)
                unmatched -= needed
        drops_return = any(isinstance(self._old[n], ReturnStep) for n in self._old.keys() - kept)
        if lost:
            problem = f"`{'`, `'.join(lost[:5])}` would never run"
        elif self._written and all(map(_only_asks, self._written.values())):
            problem = "no step uses the answer"
        elif drops_return or (_computes_its_output(self._progress.plan) and not plan.output):
            problem = "this would drop the `return`"
        else:
            return
        name = script_name(next(iter(self._progress.suspects), "a step"))
        hint = f"Assign `{name}` again, or write all the remaining work and end with return."
        raise PlanError([Diagnostic(f"{problem}. {hint}")])

    def _require_no_dropped_conditions(self, plan: Plan) -> None:
        """Reject steps that are under fewer conditions than those that they stand for."""
        merged = {step.id: step for step in plan.steps}
        added = [step for step in self._written.values() if step.id not in self._old]
        dropped = [step for step in self._pending_writes() if step.id not in merged]
        pairs = [([self._old[old]], [merged[new]]) for old, new in self._replacements.items()]
        for before, after in (*pairs, (dropped, list(filter(self._has_writes, added)))):
            if len(_conditions(after)) < len(_conditions(before)):
                hint = "Write each `if` around it, or all the remaining work and end with return."
                raise PlanError([Diagnostic(f"`{before[0].id}` would lose a condition. {hint}")])

    def _count_writes(self, steps: Iterable[Step]) -> Counter[tuple[str, bool]]:
        """Count the calls of each write tool, and apart from them those that a loop repeats."""
        return Counter(
            (call.tool, call is not step)
            for step in steps
            for call in walk([step])
            if isinstance(call, CallStep) and self._has_writes(call)
        )

    def _pending_writes(self) -> list[Step]:
        past = self._progress.finished | self._progress.committed
        return [
            step for step in self._old.values() if step.id not in past and self._has_writes(step)
        ]

    def _positions(self) -> dict[str, float]:
        """Position each new step of a patch next to the replacement that it was written next to."""
        positions = {name: float(index) for index, name in enumerate(self._old)}
        anchors = {new: positions[old] for old, new in self._replacements.items()}
        position = next(anchors[name] for name in self._written if name in anchors) - 0.5
        for name in self._written:
            position = positions[name] = anchors.get(name, position)
        return positions

    def _patched(self) -> Plan:
        steps = self._redirected_old_steps() | self._written
        for old_id, new_id in self._replacements.items():
            old, new = self._old[old_id], steps[new_id]
            if not new.tries:
                new = _in_tries(new, old.tries)
            if isinstance(old, CallStep) and isinstance(new, CallStep):
                waits = (name for name in (*old.depends_on, *old.after) if name not in new.after)
                new = new if new.depends_on else replace(new, after=(*new.after, *waits))
            steps[new_id] = replace(new, when=new.when or old.when)
        output = self._progress.plan.output
        output = output and rename_in_expr(output, self._replacements)
        listed = [steps[name] for name in sorted(steps, key=self._positions().__getitem__)]
        ordered = self._progress.plan.ordered
        return Plan(tuple(topological_order(listed, ordered=ordered)), output, ordered)

    def _continued(self) -> Plan:
        before, revision = self._progress.plan, self._revision
        steps = self._redirected_old_steps() | self._written
        stale = {name for old in self._replacements for name in (old, *self._graph.downstream(old))}
        done = (self._progress.finished - stale) | self._pinned
        output = revision.output and rename_in_expr(revision.output, self._ids)
        if before.output and not self._returns():
            output = rename_in_expr(before.output, self._replacements)
            if any(name in steps.keys() - done - self._written.keys() for name in output.names):
                output = None
        wanted = [*done, *self._mentioned, *(output.names if output else ())]
        kept = _data_flow(steps.values()).upstream(wanted)
        settled = self._pinned | (done - set(self._mentioned))
        first = (name for name in self._old if name in settled)
        listed = [steps[name] for name in dict.fromkeys([*first, *self._mentioned, *steps])]
        listed, ordered = [s for s in listed if s.id in kept], before.ordered or revision.ordered
        return Plan(tuple(topological_order(listed, ordered=ordered)), output, ordered)

    def _redirected_old_steps(self) -> dict[str, Step]:
        """Return the old steps with their uses redirected to replacements that they do not feed."""
        flow = _data_flow((self._old | self._written).values())
        steps = dict(self._old)
        for old_id, new_id in self._replacements.items():
            if old_id != new_id:
                for name in steps.keys() - self._pinned - flow.upstream([new_id]):
                    steps[name] = rename_in_step(steps[name], {old_id: new_id})
        return steps

    def _returns(self) -> bool:
        revision = self._revision
        return bool(revision.output) or any(isinstance(step, ReturnStep) for step in revision.steps)

    def _has_writes(self, step: Step) -> bool:
        specs = (self._specs[tool] for tool in tools_called(step) if tool in self._specs)
        return any(spec.effect is not Effect.READ for spec in specs)

    def _fresh_id(self, name: str) -> str:
        numbered = (f"{_stem(name)}_{number}" for number in count(2))
        chosen = next(option for option in numbered if option not in self._taken)
        self._taken.add(chosen)
        return chosen


def _data_flow(steps: Iterable[Step]) -> TaskGraph:
    return build_graph(list(steps), {}, ordered=False)


def _count_assignments(script: str | None, tools: Collection[str]) -> Counter[str]:
    """Count the places where a script assigns or mutates each variable."""
    nodes = list(ast.walk(ast.Module(parse_source(script or "", tools.__contains__), [])))
    stores = (n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
    return Counter([*stores, *mutated_names(*nodes)])


def _conditions(steps: Iterable[Step]) -> set[str]:
    """Return the tests that guard any of the steps, or those in their loops, split at `and`."""

    def split(test: ast.expr) -> list[str]:
        if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
            return [part for value in test.values for part in split(value)]
        return [ast.dump(test)]

    return {part for step in walk(steps) if step.when for part in split(step.when.tree)}


def _computes_its_output(plan: Plan) -> bool:
    """Return whether a plan has an output, other than an answer that a model writes at the end."""
    return bool(plan.output) and tools_called(*plan.steps[-1:]) != (THINK.name,)


def _collects(step: Step) -> bool:
    return isinstance(step, LoopStep) and step.collect != Expr.of(None)


def _only_asks(step: Step) -> bool:
    return tools_called(step) == (ASK_USER.name,)


def _stem(name: str) -> str:
    return re.sub(r"(?<=.)_\d+$", "", name)


def _in_tries(step: Step, tries: tuple[str, ...]) -> Step:
    if isinstance(step, LoopStep):
        step = replace(step, steps=tuple(_in_tries(inner, tries) for inner in step.steps))
    return replace(step, tries=(*tries, *step.tries))
