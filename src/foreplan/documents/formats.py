"""Conversion of each supported file type to plain text with Markdown headings.

To support another type, add a reader to `READERS`.
"""

import json
import logging
import re
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from foreplan._util.files import MAX_DATA_BYTES, read_bytes, read_records, read_text
from foreplan._util.text import normalize_nfc, replace_surrogates
from foreplan.errors import InputError

Documents = Iterator[tuple[str, str]]
"""For each document in a file: the suffix that names it (such as `#12`), and its text."""

_LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}
"""Typeset text has one character for "fi". NFKC on all of it would also turn 10² into 102."""
_TITLE_KEYS = ("title", "name", "heading")
_TEXT_KEYS = ("text", "content", "contents", "body", "page_content")
_HIDDEN_TAGS = ("title", "script", "style", "template", "noscript", "nav")
_BLOCK_TAGS = (
    *("p", "div", "li", "tr", "br", "hr", "section", "article", "blockquote", "pre", "dt", "dd"),
    *("header", "main", "footer", "aside", "figcaption", "caption", "summary", "address", "option"),
)

logger = logging.getLogger("foreplan")


def _plain(path: Path) -> Documents:
    yield "", read_text(path, MAX_DATA_BYTES)


def _html(path: Path) -> Documents:
    from bs4 import BeautifulSoup, UnicodeDammit

    # Left to guess, the parser can take undeclared UTF-8 for a legacy encoding.
    decoded = UnicodeDammit(read_bytes(path), user_encodings=["utf-8"], is_html=True)
    page = BeautifulSoup(decoded.unicode_markup or "", "html.parser")
    title = " ".join(page.title.get_text().split()) if page.title else ""
    if page.h1 and title == page.h1.get_text().strip():
        title = ""
    blocks = (" ".join(block.split()) for block in "".join(_text_with_boundaries(page)).split("\0"))
    yield "", "\n\n".join(filter(None, [title and f"# {title}", *blocks]))


def _text_with_boundaries(page: Any) -> Iterator[str]:
    """Yield a page's text, with a NUL around each block. Unclosed tags nest too deep to recurse."""
    from bs4.element import CData, NavigableString, Tag

    stack = [page]
    while stack:
        part = stack.pop()
        if not isinstance(part, Tag):
            if type(part) in (str, NavigableString, CData):  # comments are subclasses
                yield part
        elif re.fullmatch("h[1-6]", part.name):
            yield f"\0{'#' * int(part.name[1])} {part.get_text()}\0"
        elif part.name not in _HIDDEN_TAGS:
            boundary = (
                "\0" if part.name in _BLOCK_TAGS else " " if part.name in ("td", "th") else ""
            )
            stack += [boundary, *reversed(part.contents), boundary]


def _pdf(path: Path) -> Documents:
    from pypdf import PdfReader

    pages = [page.extract_text().strip() for page in PdfReader(path).pages]
    if not any(pages):
        raise InputError(f"{path} has no text. If it is a scan, run it through OCR.")
    yield "", "\n\n".join(pages).translate(_LIGATURES)


def _json_lines(path: Path) -> Documents:
    errors = []
    for number, record in read_records(path):
        if isinstance(record, InputError):
            errors.append(record)
        else:
            yield f"#{number}", _record_text(record)
    if errors:
        logger.warning("Skipped %d lines that are not JSON. The first: %s", len(errors), errors[0])


def _record_text(record: Any) -> str:
    if not isinstance(record, dict):
        return _as_text(record)
    fields = {key.lower(): value for key, value in record.items()}
    title, text = (
        next((fields[k] for k in keys if fields.get(k)), "") for keys in (_TITLE_KEYS, _TEXT_KEYS)
    )
    body = _as_text(text) or "\n".join(f"{key}: {_as_text(value)}" for key, value in record.items())
    return f"# {' '.join(_as_text(title).split())}\n\n{body}" if title else body


def _as_text(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return " ".join(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


READERS: dict[str, Callable[[Path], Documents]] = {
    **dict.fromkeys([".md", ".markdown", ".txt", ".text", ".rst"], _plain),
    **dict.fromkeys([".html", ".htm"], _html),
    ".pdf": _pdf,
    **dict.fromkeys([".jsonl", ".ndjson"], _json_lines),
}


def read_documents(path: Path) -> list[tuple[str, str]]:
    """Return a file's documents as (suffix, text) pairs, or raise `InputError`."""
    try:
        found = list(READERS[path.suffix.lower()](path))
    except InputError:
        raise
    except Exception as error:  # on a damaged file, the parsers raise all kinds
        raise InputError(f"cannot read {path}: {str(error) or type(error).__name__}.") from error
    return [(name, replace_surrogates(normalize_nfc(text))) for name, text in found]
