"""The public interface is stable, and the manual and the examples use nothing else."""

import re

from support.surface import MODULES, ROOT, public_names, surface, user_docs

REGENERATE = "if intended: python tests/support/surface.py > tests/fixtures/public-surface.txt"
IMPORT = re.compile(r"from (foreplan[\w.]*) import (\([^)]*\)|.*)")


def test_the_public_surface_is_as_pinned():
    pinned = (ROOT / "tests/fixtures/public-surface.txt").read_text(encoding="utf-8")
    assert list(surface()) == pinned.splitlines(), REGENERATE


def test_the_manual_lists_the_public_modules():
    listed = re.findall(r"`(foreplan[\w.]*)`", (ROOT / "docs/api.md").read_text(encoding="utf-8"))
    assert sorted(listed) == MODULES


def test_the_manual_lists_every_exported_name():
    listed = re.findall(r"`(\w+)`", (ROOT / "docs/api.md").read_text(encoding="utf-8"))
    assert {name for names in public_names().values() for name in names} - set(listed) == set()


def test_the_manual_and_the_examples_import_only_public_names():
    public = {f"{module}.{name}" for module, names in public_names().items() for name in names}
    files = [*user_docs(), *ROOT.glob("examples/**/*.py")]
    imported = {
        f"{module}.{name}"
        for file in files
        for module, names in IMPORT.findall(file.read_text(encoding="utf-8"))
        for name in re.findall(r"\w+", names)
    }
    assert "foreplan.Agent" in imported
    assert imported - public - set(MODULES) == set()
