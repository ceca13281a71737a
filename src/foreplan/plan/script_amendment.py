"""Merges a revision into a plan as source code, when either of them has a block step.

A block has no steps to match by id. So the result is a whole script, which is lowered again, and
which the engine replays against the calls already made. The revision may be:

- the whole script again;
- a patch, whose statements each replace one in the old script, at any depth;
- the remaining work, which continues from the variables of the finished statements.

Matching is a guess, so a revision that would lose a line or run one twice is rejected. That costs
one more model call, for the whole script.
"""

import ast
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import takewhile
from typing import NoReturn

from foreplan.errors import Diagnostic, PlanError
from foreplan.plan.amendment import PlanProgress
from foreplan.plan.script import Symbols, read_script
from foreplan.plan.script.normalization import unwrap_main
from foreplan.plan.spec import Effect
from foreplan.plan.steps import BlockStep, Step, tools_called
from foreplan.plan.syntax.parser import dotted_name
from foreplan.plan.syntax.printer import to_source
from foreplan.plan.syntax.variables import Function, assigned_names, mutated_names, own_nodes, usage


def amend_script(
    progress: PlanProgress, revision: str, symbols: Symbols, *, is_whole: bool = False
) -> str:
    """Merge a revision into the plan's script, and return the whole new script.

    A revision that `is_whole`, such as a person's edit, is all the remaining work.

    Raises:
        PlanError: If the revision is not Python, or if merging it might repeat a write, or
            would drop work although the revision has no `return`.
    """
    plan = progress.plan
    text = plan.to_script()
    old = unwrap_main(symbols.parse(text), symbols.inputs)
    new = unwrap_main(symbols.parse(revision), symbols.inputs)
    tools = set(tools_called(*plan.steps))
    inherited = (_free_variables(new) & assigned_names(*old)) - (_called_names(new) & tools)
    inherited -= _free_variables(old) | {name for name in inherited if name in symbols.inputs}
    writes = _WriteFinder(old, symbols)

    may_be_partial = not (is_whole or _has_return(new))
    may_be_patch = may_be_partial and (inherited or _has_return(old) or len(new) == 1)
    if may_be_patch and _patch(old, new, _suspect_tools(old, progress, symbols), writes):
        return _source(old)
    if not inherited:
        if may_be_partial:
            _require_no_dropped_work(old, new, writes)
        return revision
    steps = read_script(text, symbols).steps
    unfinished = [s for s in steps if s.id not in progress.finished and s.id in progress.suspects]
    end = min(map(_first_line_after_setup, unfinished), default=len(text))
    done = [s for s in old if (s.end_lineno or s.lineno) < end and not isinstance(s, ast.Return)]
    restated = set(map(ast.dump, new))
    before_restated = list(takewhile(lambda statement: ast.dump(statement) not in restated, done))
    is_enough = inherited & assigned_names(*done) <= assigned_names(*before_restated)
    kept = before_restated if is_enough else done
    # An additional call cannot be distinguished from an old one that was reworded.
    if repeated := writes.made_by(kept) & writes.made_by(new):
        _reject(
            f"this uses `{min(inherited)}` from the old script, and calls {min(repeated)} again."
        )
    if may_be_partial:
        _require_no_dropped_work(old[len(kept) :], new, writes)
    # The failed block may have run some statements, and only one can be the one that is replaced.
    last = max(map(_last_line, unfinished), default=0)
    if sum(s.lineno <= last and ast.dump(s) not in restated for s in old[len(done) :]) > 1:
        _reject(f"this uses `{min(inherited)}` from the old script, and may leave out some lines.")
    if lost := inherited & assigned_names(*kept) & _partial_results_lost(old[len(done) :], new):
        _reject(f"`{min(lost)}` would lose what the unfinished loop has put into it so far.")
    return _source([*kept, *new])


def _suspect_tools(old: list[ast.stmt], progress: PlanProgress, symbols: Symbols) -> set[str]:
    """Return the tools that may have caused the failure, as the script spells them."""
    suspects = [step for step in progress.plan.steps if step.id in progress.suspects]
    blamed = progress.blamed_tools or set(tools_called(*suspects))
    return {n for n in _mentioned(old) if getattr(symbols.find_tool(n), "name", n) in blamed}


def _reject(problem: str) -> NoReturn:
    raise PlanError([Diagnostic(f"{problem} Write the whole script, with the finished calls.")])


class _WriteFinder:
    """Finds the write tools that statements may call, also through the old script's functions."""

    def __init__(self, old: list[ast.stmt], symbols: Symbols) -> None:
        self._find_tool = symbols.find_tool
        self._functions: defaultdict[str, list[ast.stmt]] = defaultdict(list)
        for _, statement in _nested_statements(old):
            is_lambda = isinstance(getattr(statement, "value", None), ast.Lambda)
            if isinstance(statement, Function) or is_lambda:
                for name in assigned_names(statement):
                    self._functions[name].append(statement)

    def made_by(self, statements: list[ast.stmt]) -> set[str]:
        names: set[str] = set()
        found = _mentioned(statements)
        while found := found - names:
            names |= found
            found = _mentioned([s for name in found for s in self._functions.get(name, ())])
        specs = filter(None, map(self._find_tool, names))
        return {spec.name for spec in specs if spec.effect is not Effect.READ}

    def count(self, statements: list[ast.stmt]) -> Counter[str]:
        """Count the places that use each write tool, or one of the functions that make it."""
        nodes = (node for statement in statements for node in ast.walk(statement))
        uses = (node for node in nodes if isinstance(node, ast.Name | ast.Attribute))
        return Counter(tool for use in uses for tool in self.made_by([ast.Expr(use)]))


def _require_no_dropped_work(
    replaced: list[ast.stmt], new: list[ast.stmt], writes: _WriteFinder
) -> None:
    """Reject a revision that drops the output, a write or an `if`. Only a `return` may."""
    remedy = "Assign the same variable again, or write the whole script and end with `return`."
    if _has_return(replaced) or writes.count(replaced) - writes.count(new):
        raise PlanError([Diagnostic(f"this would drop the rest of the plan. {remedy}")])
    if len(_branches(new)) < len(_branches(replaced)):
        raise PlanError([Diagnostic(f"this would drop an `if` from the plan. {remedy}")])


def _partial_results_lost(unfinished: list[ast.stmt], new: list[ast.stmt]) -> set[str]:
    """Return the variables that the interrupted loop modifies, unless the revision restarts it."""
    loop = next((s for s in unfinished if not isinstance(s, Function)), None)
    nodes = list(own_nodes(*new))
    match loop:
        case ast.For(iter=items):
            loops = (node for node in nodes if isinstance(node, ast.For | ast.comprehension))
            is_restarted = any(ast.dump(other.iter) == ast.dump(items) for other in loops)
        case ast.While():
            is_restarted = any(isinstance(node, ast.While) for node in nodes)
        case _:
            return set()
    return set() if is_restarted else assigned_names(loop) | mutated_names(loop)


def _free_variables(statements: list[ast.stmt]) -> set[str]:
    """Return the variables that are read before any statement may have assigned them."""
    names: set[str] = set()
    assigned: set[str] = set()
    for statement in statements:
        names |= usage([statement]).reads - assigned
        assigned |= assigned_names(statement)
    return names


def _mentioned(statements: list[ast.stmt]) -> set[str]:
    nodes = (node for statement in statements for node in ast.walk(statement))
    return {dotted_name(node) or "" for node in nodes if isinstance(node, ast.expr)}


def _source(statements: list[ast.stmt]) -> str:
    return to_source(ast.Module(statements, []), {}) + "\n"


def _has_return(statements: list[ast.stmt]) -> bool:
    return any(isinstance(node, ast.Return) for node in own_nodes(*statements))


def _called_names(statements: list[ast.stmt]) -> set[str]:
    nodes = (node for statement in statements for node in ast.walk(statement))
    return {dotted_name(node.func) or "" for node in nodes if isinstance(node, ast.Call)}


def _first_line_after_setup(step: Step) -> int:
    """Return a step's first line, skipping a block's initializations such as `total = 0`."""
    if not isinstance(step, BlockStep):
        return step.line or 0
    work = [
        s for s in step.code.statements if not isinstance(s, Function | ast.Import | ast.ImportFrom)
    ]
    is_setup = (
        isinstance(s, ast.Assign) and not _called_names([s]) & step.tools.keys() for s in work
    )
    return next(
        (s.lineno for s, skip in zip(work, is_setup, strict=True) if not skip), step.line or 0
    )


def _last_line(step: Step) -> int:
    return step.code.statements[-1].lineno if isinstance(step, BlockStep) else step.line or 0


def _patch(
    old: list[ast.stmt], new: list[ast.stmt], suspect_tools: set[str], writes: _WriteFinder
) -> bool:
    """Replace the matching statements of `old` in place. Unless all match, change none."""
    places = list(_nested_statements(old))
    replacements: list[tuple[list[ast.stmt], ast.stmt, list[ast.stmt]]] = []
    added: list[ast.stmt] = []
    for statement in new:
        added.append(statement)
        if candidates := [p for p in places if _can_replace(statement, p[1], suspect_tools)]:
            scores = [_similarity(statement, place[1], suspect_tools) for place in candidates]
            if scores.count(max(scores)) > 1:
                _reject(f"line {statement.lineno} fits several places in the old script.")
            body, replaced = candidates[scores.index(max(scores))]
            inside = set(ast.walk(replaced))
            places = [place for place in places if place[1] not in inside]
            replacements.append((body, replaced, added))
            added = []
    if added:
        return False
    for _, replaced, statements in replacements:
        _require_faithful_replacement(old, replaced, statements, writes)
    for body, replaced, statements in replacements:
        index = body.index(replaced)
        body[index : index + 1] = statements
    return True


def _require_faithful_replacement(
    old: list[ast.stmt], replaced: ast.stmt, new: list[ast.stmt], writes: _WriteFinder
) -> None:
    """Reject statements that leave out a part of the one that they replace, or copy another."""
    # An unmatched context line would be inserted next to the write that it restates.
    if repeated := (writes.made_by(new) - writes.made_by([replaced])) & writes.made_by(old):
        _reject(f"this would add a second call of {min(repeated)} to the script.")
    # Another tool may take a write's place, so only the totals are compared.
    before, after = writes.count([replaced]), writes.count(new)
    if after.total() < before.total():
        _reject(f"this would drop a call of {min(before - after)} from the script.")
    gone, fresh = _lines([replaced]) - _lines(new), _lines(new) - _lines([replaced])
    if gone.total() > min(fresh.total(), 1):
        _reject("this leaves out some of the old lines, or changes several.")
    if others := (_changed_names(new) - _changed_names([replaced])) & _changed_names(old):
        _reject(f"this would change `{min(others)}` in one more place.")
    if fresh and not gone and ast.dump(new[-1]) == ast.dump(replaced):
        _reject("this adds to the old lines, and replaces none.")
    if len(_branches(new)) < len(_branches([replaced])):
        _reject("this would drop an `if` from the script.")
    # An `if` around one line may be a new guard, or the enclosing `if` with a changed condition.
    is_guarded = isinstance(new[-1], ast.If) and not isinstance(replaced, ast.If)
    if is_guarded and any(replaced in ast.walk(branch) for branch in _branches(old)):
        _reject("this `if` may replace an old one, or belong inside it.")


def _lines(statements: list[ast.stmt]) -> Counter[str]:
    """Count the simple statements, at any depth."""
    nested = (statement for _, statement in _nested_statements(statements))
    return Counter(
        ast.dump(s) for s in nested if not hasattr(s, "body") and not hasattr(s, "cases")
    )


def _branches(statements: list[ast.stmt]) -> list[ast.If]:
    return [s for _, s in _nested_statements(statements) if isinstance(s, ast.If)]


def _changed_names(statements: list[ast.stmt]) -> set[str]:
    return assigned_names(*statements) | mutated_names(*statements)


def _nested_statements(body: list[ast.stmt]) -> Iterator[tuple[list[ast.stmt], ast.stmt]]:
    """Yield each statement at any depth, with the list that holds it."""
    for statement in body:
        yield body, statement
        for owner in (
            statement,
            *getattr(statement, "handlers", ()),
            *getattr(statement, "cases", ()),
        ):
            for field in "body", "orelse", "finalbody":
                yield from _nested_statements(getattr(owner, field, []))


def _can_replace(new: ast.stmt, old: ast.stmt, suspect_tools: set[str]) -> bool:
    match new, old:
        case ast.For(), ast.For():
            return ast.dump(new.target) == ast.dump(old.target)
        case ast.While(), ast.While():
            return True
        case ast.If(), ast.If():
            return ast.dump(new.test) == ast.dump(old.test)
        case ast.AugAssign(), ast.AugAssign():
            return ast.dump(new.target) == ast.dump(old.target)
        case ast.FunctionDef(), ast.FunctionDef():
            return new.name == old.name
        case ast.Assign() | ast.Try() | ast.If(), ast.Assign() if assigned_names(old):
            return assigned_names(old) <= assigned_names(new)
        case ast.Expr() | ast.Try() | ast.If(), ast.Expr() if _called_names([old]) & suspect_tools:
            return True
    return ast.dump(new) == ast.dump(old)


def _similarity(new: ast.stmt, old: ast.stmt, suspect_tools: set[str]) -> tuple[int, ...]:
    called = _called_names([old])
    is_same, is_same_kind = ast.dump(new) == ast.dump(old), type(new) is type(old)
    shared = called & _called_names([new])
    return is_same, bool(called & suspect_tools), is_same_kind, len(shared)
