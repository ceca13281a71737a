"""Ranked search and reading over a folder of text and Markdown."""

import logging
import os
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from annotated_types import Interval

from foreplan.errors import InputError, ToolError, suggest
from foreplan.files import read_text
from foreplan.search import TextIndex
from foreplan.tools.functions import tool
from foreplan.tools.protocol import Tool

SUFFIXES = (".md", ".markdown", ".txt", ".text", ".rst")
PASSAGE_CHARACTERS = 700

logger = logging.getLogger("foreplan")


@dataclass(frozen=True)
class Passage:
    path: str
    heading: str
    text: str


def document_tools(folder: str | Path) -> list[Tool]:
    """`search_docs` and `read_doc`, over the folder's documents as they are now."""
    documents = dict(_documents(Path(folder)))
    if not documents:
        raise InputError(f"{folder} holds no readable {', '.join(SUFFIXES)} file. Name another.")
    passages = [part for path, text in documents.items() for part in _passages(path, text)]
    index = TextIndex((f"{part.path} {part.heading}", part.text) for part in passages)

    @tool(effect="read", resource="docs")
    def search_docs(query: str, limit: Annotated[int, Interval(ge=1, le=50)] = 3) -> list[Passage]:
        """Search the user's documents, and get the passages that match best."""
        return [passages[position] for position in index.rank(query, limit)]

    @tool(effect="read", resource="docs")
    def read_doc(path: str) -> str:
        """Read a whole document, given a path that search_docs found."""
        # Only what was indexed can be named, so no path leads out of the folder.
        name = path.replace("\\", "/").removeprefix("./")
        if name not in documents:
            raise ToolError(f"there is no document `{path}`.{suggest(name, documents)}")
        return documents[name]

    return [search_docs, read_doc]


def _documents(folder: Path) -> Iterator[tuple[str, str]]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name one that holds text or Markdown files.")
    root = folder.resolve()
    for parent, folders, names in os.walk(root):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            path = Path(parent, name)
            if name.startswith(".") or path.suffix.lower() not in SUFFIXES or not path.is_file():
                continue
            if not path.resolve().is_relative_to(root):
                logger.warning("Skipped %s: it links to a file outside the folder.", path)
                continue
            try:
                yield path.relative_to(root).as_posix(), read_text(path)
            except InputError as error:
                logger.warning("Skipped a document: %s", error)


def _passages(path: str, text: str) -> Iterator[Passage]:
    for heading, body in _sections(text):
        gathered = ""
        for piece in _pieces(body):
            if gathered and len(gathered) + len(piece) > PASSAGE_CHARACTERS:
                yield Passage(path, heading, gathered.strip())
                gathered = ""
            gathered += piece
        if gathered.strip():
            yield Passage(path, heading, gathered.strip())


def _sections(text: str) -> Iterator[tuple[str, str]]:
    """Each stretch of text, with the headings that stand over it."""
    headings: dict[int, str] = {}
    lines: list[str] = []
    in_code = False
    for line in text.split("\n"):
        in_code ^= line.lstrip().startswith("```")
        if in_code or not (found := re.fullmatch(r"(#{1,6})\s+(.*)", line)):
            lines.append(line)
            continue
        yield " > ".join(headings.values()), "\n".join(lines)
        level, lines = len(found[1]), []
        headings = {n: title for n, title in headings.items() if n < level}
        headings[level] = found[2].strip()
    yield " > ".join(headings.values()), "\n".join(lines)


def _pieces(body: str) -> Iterator[str]:
    """Paragraphs, or lines or parts of lines where a paragraph is too long for a passage."""
    for paragraph in filter(str.strip, re.split(r"\n\s*\n", body)):
        if len(paragraph) <= PASSAGE_CHARACTERS:
            yield paragraph + "\n\n"
        else:
            for line in paragraph.split("\n"):
                yield from (part + "\n" for part in textwrap.wrap(line, PASSAGE_CHARACTERS))
