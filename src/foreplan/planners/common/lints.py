"""Lints for the mistakes that models often make, and that the checker cannot see or explain.

There are three levels. A *mistake* rejects the script. A *likely cause* is added to the errors of
a script that has already failed. A *warning* may be a false alarm, so it is sent back only once.
The messages go to the model, and their wording is tuned by the planning benchmarks.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from foreplan._util.text import has_phrase
from foreplan.errors import Diagnostic
from foreplan.plan import Checker, Effect, ToolSpec
from foreplan.plan.checking.hints import NEVER_EQUAL, RETURNS_DEFAULT, UNIT_FIELDS
from foreplan.plan.interpreter import PREDEFINED
from foreplan.plan.schemas.types import describe, fields, kinds, result_fields
from foreplan.plan.spec import script_tool_name
from foreplan.plan.syntax.parser import dotted_name, parse_or_empty
from foreplan.plan.values.display import json_text
from foreplan.plan.values.secrets import with_references
from foreplan.planners.common.intent import names_a_change, only_asks
from foreplan.planners.common.paging import page_parameter, pager_of
from foreplan.planners.common.write_access import optional_writes
from foreplan.planners.protocol import Brief
from foreplan.prompts import worked_examples

_ID_WORD = re.compile(r"\bids?\b", re.IGNORECASE)
_ACCESSOR_AFFIX = re.compile(r"^(?:(?:get|list|fetch|all)_)+|_list$")
_FENCED = re.compile(r"```python\n(.*?)```", re.DOTALL)
_MONTHS = "January|February|March|April|May|June|July|August|September|October|November|December"
_IN_MONTH = re.compile(rf"\b(?:in|during) ((?:{_MONTHS})(?: \d{{4}})?)\b(?! or | and | \d)")
_DATE = re.compile(r"\b(\d{4})(?:-|, )(\d\d?)(?:-|, )(\d\d?)\b")
_DATE_ARITHMETIC = re.compile(r"\.month\b|timedelta|startswith|today|\.replace\(")
_SMALLEST_COPIED_NUMBER = 13  # smaller ones are often written as words, or worked out


def find_mistakes(script: str, checker: Checker) -> list[Diagnostic]:
    """Find code that is valid but almost certainly wrong."""
    return list(_early_loop_returns(parse_or_empty(script), checker))


def find_likely_causes(script: str, checker: Checker) -> list[Diagnostic]:
    """Find explanations for the errors of a script that has failed the check."""
    module = parse_or_empty(script)
    finders = (
        _records_used_as_lists,
        _searches_as_ids,
        _fields_as_arguments,
        _keys_as_arguments,
        _fields_as_tools,
        _mixed_units,
        _example_tools,
    )
    return [found for find in finders for found in find(module, checker)]


def find_warnings(script: str, brief: Brief) -> list[Diagnostic]:
    """Find code that is often wrong but may be intended."""
    module, checker, goal = parse_or_empty(script), brief.checker, brief.goal
    return [
        *_writes_for_question(module, brief),
        *_copied_values(module, brief),
        *_constant_results(script, checker),
        *_unpaged_reads(module, checker, goal),
        *_names_as_ids(module, checker, goal),
        *_open_months(module, goal),
        *_unsaved_edits(module, checker),
        *_mixed_units(module, checker),
    ]


def ignores_tools(script: str, brief: Brief) -> bool:
    """Return whether a script calls no tool, though it computes with no data or a change is due.

    A plain `return "Paris"` does not count, since that is how a simple question is answered.
    """
    checker, nodes = brief.checker, list(ast.walk(parse_or_empty(script)))
    names = (dotted_name(node) for node in nodes if isinstance(node, ast.Name | ast.Attribute))
    if not checker.tools or any(checker.find_tool(name) for name in names if name):
        return False
    has_data = any(name not in brief.earlier or name in script for name in brief.inputs)
    computes = any(isinstance(node, ast.BinOp | ast.Call) for node in nodes)
    return (computes and not has_data) or names_a_change(brief.goal, checker.tools.values())


def _early_loop_returns(module: ast.Module, checker: Checker) -> Iterator[Diagnostic]:
    """Find loops that write and then always return, and so handle only their first item."""
    for loop in ast.walk(module):
        if isinstance(loop, ast.For) and isinstance(last := loop.body[-1], ast.Return):
            skips_items = any(isinstance(node, ast.Continue) for node in ast.walk(loop))
            if not skips_items and any(_has_write(statement, checker) for statement in loop.body):
                message = "this `return` ends the loop at its first item. Return after the loop."
                yield Diagnostic(message, last.lineno)


def _records_used_as_lists(module: ast.Module, checker: Checker) -> Iterator[Diagnostic]:
    """Find loops over a record. They yield its keys, so the checker only reports string errors."""
    assigned = _assignments(module)
    for items in _iterated(module):
        call = assigned.get(items.id) if isinstance(items, ast.Name) else items
        name = dotted_name(call.func) if isinstance(call, ast.Call) else None
        if not name or not (spec := checker.find_tool(name)):
            continue
        parts = fields(spec.returns)
        if lists := [key for key, part in parts.items() if kinds(part) - {"null"} == {"array"}]:
            problem = f"`{name}` returns a record with {', '.join(parts)}."
            where = f"The list is its field `{lists[0]}`."
            paging = _paging_hint(spec) if page_parameter(spec) else ""
            hint = paging if pager_of(spec) else f"{where} {paging}".rstrip()
            yield Diagnostic(f"{problem} {hint}", items.lineno)


def _searches_as_ids(module: ast.Module, checker: Checker) -> Iterator[Diagnostic]:
    """Find a list of hits passed to a read in place of a hit's field, and spell out the call.

    A model that is only told of the field tends to return it, and to drop the read.
    """
    tools = {call: spec for spec, call in _tool_calls(module, checker)}
    for call, spec in tools.items():
        match list(_arguments(spec, call).items()):
            case [(str(name), ast.Call() as search)] if search in tools:
                found, wanted = tools[search].returns, fields(spec.parameters).get(name, {})
                keys = [k for k in result_fields(found) if name == k or name.endswith(f"_{k}")]
                is_list = kinds(found) == {"array"} and "array" not in kinds(wanted)
                if keys and is_list and spec.effect is Effect.READ:
                    fixed = f"{ast.unparse(call.func)}({ast.unparse(search)}[0].{keys[0]})"
                    yield Diagnostic(f"for the first match, write `{fixed}`.", call.lineno)


def _fields_as_arguments(module: ast.Module, checker: Checker) -> Iterator[Diagnostic]:
    """Find result fields passed as arguments, which the model would next force into another one."""
    for spec, call in _tool_calls(module, checker):
        if spec.effect is Effect.READ and not spec.parameters.get("additionalProperties"):
            unknown = {keyword.arg for keyword in call.keywords} - fields(spec.parameters).keys()
            for name in sorted(unknown.intersection(result_fields(spec.returns)), key=str):
                hint = f"Leave it out, and filter the results on `.{name}` with `if`."
                yield Diagnostic(f"`{name}` is a field of the results. {hint}", call.lineno)


def _keys_as_arguments(module: ast.Module, checker: Checker) -> Iterator[Diagnostic]:
    """Find a key passed to a read that takes nothing, and returns the whole mapping."""
    for spec, call in _tool_calls(module, checker):
        is_mapping = kinds(spec.returns) == {"object"} and not fields(spec.returns)
        if is_mapping and not fields(spec.parameters) and len(call.args) == 1:
            fixed = f"{ast.unparse(call.func)}()[{ast.unparse(call.args[0])}]"
            yield Diagnostic(f"for one value, write `{fixed}`.", call.lineno)


def _fields_as_tools(module: ast.Module, checker: Checker) -> Iterator[Diagnostic]:
    """Find an invented tool, such as `list_authors`, for what is a field of a real one's result."""
    reads = [spec for spec in checker.tools.values() if spec.effect is Effect.READ]
    for name, call in _undefined_calls(module, checker):
        if len(call.args) + len(call.keywords) > 1:
            continue
        noun = _ACCESSOR_AFFIX.sub("", name)
        argument = "".join(map(ast.unparse, [*call.args, *(k.value for k in call.keywords)]))
        for spec in reads:
            keys = result_fields(spec.returns) or re.findall(r"\w+", spec.description)
            key = next((key for key in keys if key in (noun, noun.removesuffix("s"))), None)
            takes_as_many = len(spec.parameters.get("required", ())) == bool(argument)
            shape = describe(spec.returns, depth=1)
            if key and takes_as_many and ("{" in shape or "dict" in shape):
                real = f"{script_tool_name(spec.name)}({argument})"
                is_list = kinds(spec.returns) == {"array"}
                fixed = f'{{item["{key}"] for item in {real}}}' if is_list else f'{real}["{key}"]'
                yield Diagnostic(f"`{key}` is a field. Write `{fixed}`.", call.lineno)
                break


def _example_tools(module: ast.Module, checker: Checker) -> Iterator[Diagnostic]:
    """Find calls of the tools in the prompt's examples."""
    asked = "".join(request for request, _ in worked_examples("graph_examples"))
    for name, call in _undefined_calls(module, checker):
        if f"\ndef {name}(" in asked:
            hint = "Use only the tools that are listed with this goal."
            yield Diagnostic(f"`{name}` belongs to an earlier goal. {hint}", call.lineno)


def _copied_values(module: ast.Module, brief: Brief) -> Iterator[Diagnostic]:
    """Find values that an example took from its own goal, and that nothing in this task has."""
    saved = (_goal_values(example.goal, example.plan.to_script()) for example in brief.examples)
    suspects = _fixed_example_values().union(*saved)
    if not (found := {v: line for v, line in _constants(module) if v in suspects}):
        return
    specs = brief.checker.tools.values()
    shown = [(spec.description, spec.parameters, spec.returns) for spec in specs]
    told = brief.goal, brief.instructions, brief.background, brief.conversation
    task = json_text([*told, with_references(brief.inputs), shown])
    for value, line in found.items():
        if str(value).casefold() not in task.casefold():
            problem = f"{json_text(value)} is from an earlier goal, and this goal does not have it."
            yield Diagnostic(problem, line)


def _writes_for_question(module: ast.Module, brief: Brief) -> Iterator[Diagnostic]:
    """Find calls that change something, although the goal only asks for information."""
    calls, optional = _tool_calls(module, brief.checker), optional_writes(brief)
    writes = {spec.name: call.lineno for spec, call in calls if spec.name in optional}
    if writes and only_asks(brief.goal, brief.checker.tools.values()):
        for name, line in writes.items():
            problem = (
                f"the goal only asks a question, but `{script_tool_name(name)}` makes a change."
            )
            yield Diagnostic(f"{problem} Answer without calling it.", line)


def _constant_results(script: str, checker: Checker) -> Iterator[Diagnostic]:
    """Find a `.get` of a key that the record's type lacks, and a date compared with a string."""
    for note in checker.check_text(script).notes:
        if RETURNS_DEFAULT in note.message or NEVER_EQUAL in note.message:
            yield note


def _unpaged_reads(module: ast.Module, checker: Checker, goal: str) -> Iterator[Diagnostic]:
    """Find paginated tools of which only one page is used, although the goal asks for no page."""
    returned = {node.value for node in ast.walk(module) if isinstance(node, ast.Return)}
    calls: defaultdict[str, list[ast.Call]] = defaultdict(list)
    for spec, call in _tool_calls(module, checker):
        calls[spec.name].append(call)
    for name, sites in calls.items():
        spec = checker.known[name]
        if not (parameter := page_parameter(spec)) or not returned.isdisjoint(sites):
            continue
        given = [_arguments(spec, site) for site in sites]
        pages = [each.get(parameter) or each.get(None) for each in given]
        is_chosen = len(sites) > 1 or re.search(rf"(?i)\b(page|{parameter})", goal)
        if not any(page and (is_chosen or not isinstance(page, ast.Constant)) for page in pages):
            problem = f"`{script_tool_name(name)}` returns only one page."
            yield Diagnostic(f"{problem} {_paging_hint(spec)}", sites[0].lineno)


def _names_as_ids(module: ast.Module, checker: Checker, goal: str) -> Iterator[Diagnostic]:
    """Find names passed as ids, such as the goal's "Ben" as `student_id`, if a tool lists them."""
    seen = set()
    for spec, call in _tool_calls(module, checker) if not _ID_WORD.search(goal) else ():
        for parameter, value in _arguments(spec, call).items():
            text = value.value if isinstance(value, ast.Constant) else None
            if not isinstance(text, str) or text in seen or not _is_name_in(goal, text):
                continue
            found = re.fullmatch(r"(\w+?)_?I[dD]|(\w+)_id", parameter or "")
            if found and (lister := listing_function(found[1] or found[2], checker)):
                seen.add(text)
                problem = f"{json_text(text)} is a name, not an id."
                hint = f"Find the record with that name in `{lister}()`, and pass its id."
                yield Diagnostic(f"{problem} {hint}", call.lineno)


def _open_months(module: ast.Module, goal: str) -> Iterator[Diagnostic]:
    """Find a month of the goal, as in "in April", that the script bounds with a single date."""
    code = ast.unparse(module)
    dates = {tuple(map(int, found)) for found in _DATE.findall(code)}
    if len(dates) != 1 or _DATE_ARITHMETIC.search(code) or not (asked := _IN_MONTH.search(goal)):
        return
    for node in ast.walk(module):
        if isinstance(node, ast.Compare) and _DATE.search(ast.unparse(node)):
            problem = f"one date cannot select the days in {asked[1]}."
            yield Diagnostic(f"{problem} Compare with its first day and its last.", node.lineno)


def _unsaved_edits(module: ast.Module, checker: Checker) -> Iterator[Diagnostic]:
    """Find edits such as `deal["owner"] = ...` in a script that never calls the matching write."""
    if _has_write(module, checker):
        return
    built_here = {
        dotted_name(node.targets[0])
        for node in ast.walk(module)
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Dict | ast.DictComp)
    }
    writes = [spec for spec in checker.tools.values() if spec.effect is not Effect.READ]
    for node in ast.walk(module):
        match node:
            case ast.Subscript(record, ast.Constant(str(key)), ast.Store()) | ast.Attribute(
                record, key, ast.Store()
            ) if dotted_name(record) not in built_here:
                setters = (s for s in writes if key in (*fields(s.parameters), *s.name.split("_")))
                if setter := next(setters, None):
                    hint = f"To change the real one, call `{script_tool_name(setter.name)}`."
                    yield Diagnostic(f"this changes only a copy of the record. {hint}", node.lineno)


def _mixed_units(module: ast.Module, checker: Checker) -> Iterator[Diagnostic]:
    """Find sums of results that each have a currency or a unit, if a tool can convert them."""
    assigned, tools = _assignments(module), {c: spec for spec, c in _tool_calls(module, checker)}

    def source(node: ast.expr | None, depth: int = 4) -> ast.Call | None:
        match node:
            case ast.Attribute(record) | ast.Subscript(record):
                return source(record, depth)
            case ast.Name(name) if depth:
                return source(assigned.get(name), depth - 1)
        return node if isinstance(node, ast.Call) and node in tools else None

    for node in ast.walk(module):
        if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)):
            continue
        left, right = source(node.left), source(node.right)
        if not left or not right or left is right or tools[left].returns != tools[right].returns:
            continue
        parts = fields(tools[left].returns).keys()
        converters = (
            script_tool_name(spec.name)
            for spec in checker.tools.values()
            for schema in fields(spec.parameters).values()
            if spec.effect is Effect.READ and fields(schema).keys() == parts
        )
        if (units := UNIT_FIELDS.intersection(parts)) and (name := next(converters, None)):
            problem = f"the two results may differ in {min(units)}."
            hint = f"Pass each one to `{name}` separately, and combine what it returns."
            yield Diagnostic(f"{problem} {hint}", node.lineno)


def _constants(module: ast.Module) -> Iterator[tuple[str | float, int]]:
    """Yield each string or large number with its line, except the keys of records."""
    keys = {node.slice for node in ast.walk(module) if isinstance(node, ast.Subscript)}
    for node in ast.walk(module):
        if isinstance(node, ast.Constant) and node not in keys:
            match node.value:
                case str(text) if len(text) > 1:
                    yield text, node.lineno
                case int(number) | float(number) if number >= _SMALLEST_COPIED_NUMBER:
                    yield number, node.lineno


def _goal_values(goal: str, script: str) -> set[str | float]:
    """Return the values in a script that its goal states."""
    values = (value for value, _ in _constants(parse_or_empty(script)))
    return {v for v in values if has_phrase(goal, str(v))}


@cache
def _fixed_example_values() -> frozenset[str | float]:
    """Return the strings in the examples of every prompt for a plan."""
    replies = (reply for _, reply in worked_examples("graph_examples"))
    modules = (parse_or_empty(script) for reply in replies for script in _FENCED.findall(reply))
    return frozenset(v for module in modules for v, _ in _constants(module) if isinstance(v, str))


def _assignments(module: ast.Module) -> dict[str, ast.expr]:
    return {
        target.id: node.value
        for node in ast.walk(module)
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }


def _iterated(module: ast.Module) -> Iterator[ast.expr]:
    for node in ast.walk(module):
        match node:
            case ast.For(iter=items) | ast.comprehension(iter=items):
                yield items
            case ast.Call(ast.Name("max" | "min" | "sorted" | "sum"), [items]):
                yield items


def _has_write(node: ast.AST, checker: Checker) -> bool:
    return any(spec.effect is not Effect.READ for spec, _ in _tool_calls(node, checker))


def _tool_calls(root: ast.AST, checker: Checker) -> Iterator[tuple[ToolSpec, ast.Call]]:
    for node in ast.walk(root):
        name = dotted_name(node.func) if isinstance(node, ast.Call) else None
        if isinstance(node, ast.Call) and name and (spec := checker.find_tool(name)):
            yield spec, node


def _undefined_calls(module: ast.Module, checker: Checker) -> Iterator[tuple[str, ast.Call]]:
    defined = {node.name for node in ast.walk(module) if isinstance(node, ast.FunctionDef)}
    known = defined | _assignments(module).keys() | PREDEFINED
    for node in ast.walk(module):
        match node:
            case ast.Call(ast.Name(name)) if name not in known and not checker.find_tool(name):
                yield name, node


def _arguments(spec: ToolSpec, call: ast.Call) -> dict[str | None, ast.expr]:
    positional = zip(fields(spec.parameters), call.args, strict=False)
    return {**dict(positional), **{keyword.arg: keyword.value for keyword in call.keywords}}


def _paging_hint(spec: ToolSpec) -> str:
    if pager := pager_of(spec):
        return f"Call `{pager.name}` instead, which returns a list."
    return f"Call it in a `while True` loop with `{page_parameter(spec)}=`, until the last page."


def _is_name_in(goal: str, text: str) -> bool:
    """Return whether a string appears in the goal as a capitalized name."""
    written = re.search(rf"(?i)\b{re.escape(text)}\b", goal)
    is_words = text.replace(" ", "").isalpha()
    return bool(is_words and written and written[0][0].isupper() and not written[0].isupper())


def listing_function(kind: str, checker: Checker) -> str | None:
    """Return the function that lists all things of a kind, with no argument."""
    for spec in checker.tools.values():
        needs_no_arguments = spec.effect is Effect.READ and not spec.parameters.get("required")
        if needs_no_arguments and kind.lower().rstrip("y") in spec.name.lower():
            return pager.name if (pager := pager_of(spec)) else script_tool_name(spec.name)
    return None
