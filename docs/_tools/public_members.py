"""A Griffe extension that limits the reference to the public interface.

A member is public if the manual shows it, as `tests/support/surface.py` decides. mkdocstrings
leaves out whatever has no docstring, so this removes the docstrings of the other members.
"""

import runpy
from pathlib import Path
from typing import Any

import griffe
from griffe import DocstringSectionKind as Section

surface = runpy.run_path(str(Path(__file__).parents[2] / "tests/support/surface.py"))
EXPORTED = {name for names in surface["public_names"]().values() for name in names}
CONSTRUCTED = EXPORTED - surface["NOT_CONSTRUCTED"]


class PublicMembers(griffe.Extension):
    """Hides internal methods and fields, and the constructors of classes that users only read."""

    def on_class(self, *, cls: griffe.Class, **_: Any) -> None:
        """Filter one class. Griffe calls this once it has loaded the whole package."""
        if any(str(base).endswith("Enum") for base in cls.bases):
            return
        sections = cls.docstring.parsed if cls.docstring else []
        public = surface["documented_words"]()
        if cls.name in CONSTRUCTED:
            public = public | {parameter.name for parameter in cls.parameters}
        else:
            cls.members.pop("__init__", None)
            sections[:] = [s for s in sections if s.kind is not Section.parameters]
        for section in sections:
            if section.kind is Section.attributes:
                section.value = [field for field in section.value if field.name in public]
        for name, member in cls.members.items():
            if name not in public and not member.is_alias:
                member.docstring = None
