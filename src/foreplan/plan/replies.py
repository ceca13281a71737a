"""Finds the plan in a model's reply, among reasoning, prose and code fences."""

import re

from foreplan.errors import Fault, PlanError
from foreplan.plan.script.source import TEXT_OR_COMMENT

_CODE_LINE = re.compile(
    r"""[ \t]*(?:
        \w+(?:,[ ]*\w+)*(?::[ ]*[\w\[\], ]+)?[ ]*[-+]?=[^=]
      | (?:await[ ])?[\w.-]+\(
      | \[[\w.-]+\(
      | .*\w\(\w+=.*\)[ ]*$  # a garbled call must be refused, and not dropped as prose
      | (?:return|assert|raise)\b
      | (?:if|elif|else|for|while|try|except|finally|with|def|async|class)\b.*:
      | import[ ]\w | from[ ][\w.]+[ ]import[ ]
    )""",
    re.VERBOSE,
)
_JSON_START = re.compile(r'\s*(?:\{\s*(?:"|\}|$)|\[\s*(?:\{|$))')
_REASONING_TAG = re.compile(r"<(/?)(think|thinking|reasoning)>")
_FENCE = re.compile(r"^(?:[ \t]*|[^\n\"'`]*: ?)(`{3,}|~{3,})[ \t]*[\w+-]*[ \t]*$", re.MULTILINE)


def is_json(text: str) -> bool:
    return _JSON_START.match(text) is not None


def find_plan(reply: str) -> str | None:
    """The text of the plan, or nothing if the reply holds none."""
    text = without_reasoning(reply.replace("\r\n", "\n"))
    blocks = list(dict.fromkeys(filter(_holds_plan, _fenced_blocks(text))))
    if len(blocks) > 1:
        raise PlanError([Fault(f"the reply holds {len(blocks)} plans. Send one, in one block.")])
    return blocks[0] if blocks else _unfenced_plan(text)


def without_reasoning(reply: str) -> str:
    """The reply less its `<think>` blocks. One that is still open hides all that follows."""
    kept = ""
    while tag := _REASONING_TAG.search(reply):
        before, after = kept + reply[: tag.start()], reply[tag.end() :]
        line = before.rpartition("\n")[2]
        if '"' in line or (_CODE_LINE.match(line) and "'" in line):  # text inside the plan
            kept, reply = before + tag[0], after
        elif tag[1]:  # some chat templates open the block in the prompt
            kept, reply = "", after
        else:
            kept, reply = before, after.partition(f"</{tag[2]}>")[2]
    return kept + reply


def _fenced_blocks(text: str) -> list[str]:
    blocks = []
    position = 0
    while opening := _FENCE.search(text, position):
        start = opening.end() + 1
        closing = re.compile(rf"^[ \t]*{opening[1]}+[ \t]*$", re.MULTILINE).search(text, start)
        blocks.append(text[start : closing.start() if closing else None])
        position = closing.end() if closing else len(text)
    return blocks


def _holds_plan(block: str) -> bool:
    if is_json(block):
        return '"steps"' in block or '"tool"' in block
    return any(_CODE_LINE.match(line) for line in block.split("\n"))


def _unfenced_plan(text: str) -> str | None:
    lines = text.split("\n")
    code = [index for index, line in enumerate(lines) if _CODE_LINE.match(line)]
    for index, line in enumerate(lines[: code[0] if code else None]):
        if is_json(line) and _holds_plan(rest := "\n".join(lines[index:])):
            return rest[: max(rest.rfind("}"), rest.rfind("]")) + 1] or rest
    if not code:
        return None
    start, end = code[0], code[-1] + 1
    while start and lines[start - 1].startswith("#"):
        start -= 1
    # Prose starts at the margin with a letter or a bullet; the rest of a long call does not.
    while end < len(lines) and not (
        re.match(r"[\w*`-]", lines[end]) and _is_balanced("\n".join(lines[start:end]))
    ):
        end += 1
    return "\n".join(lines[start:end]).rstrip() + "\n"


def _is_balanced(script: str) -> bool:
    bare = TEXT_OR_COMMENT.sub("", script)
    open_brackets = sum(map(bare.count, "([{")) - sum(map(bare.count, ")]}"))
    return open_brackets <= 0 and script.count('"""') % 2 == 0
