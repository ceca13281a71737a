"""A MkDocs hook for links that leave docs/, such as `../examples/trips/tools.py`.

Such a link works in the repository, but MkDocs knows only the files in docs/. So each linked file
or folder gets a page under `repository/`, and the link is pointed at it. Every README gets one too.
MkDocs then checks the links and anchors of those pages like any others.
"""

import logging
import posixpath
import re
import subprocess
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote, urlsplit

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

log = logging.getLogger("mkdocs.hooks.repository_links")

PROSE = {"README.md", "CHANGELOG.md", "CONTRIBUTING.md"}
IMAGES = {".gif", ".jpg", ".png", ".svg"}
# Code is matched first, so that `handlers[0](event)` is not taken for a link.
CODE_OR_LINK = re.compile(r"(`+).+?\1|(?<=\]\()(?P<link>[^)\s]+)", re.DOTALL)


class Repository:
    """The files that git does not ignore, by their paths from the root."""

    def __init__(self, root: Path) -> None:
        command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        listed = subprocess.check_output(command, cwd=root, encoding="utf-8").split("\0")
        self.root = root
        self.files = {path for path in listed if (root / path).is_file()}
        self.folders = {str(up) for path in self.files for up in PurePosixPath(path).parents}
        self.linked: set[str] = set()

    def site_path(self, path: str) -> str:
        """Return the path, from docs/, of the page or image that shows a file or a folder."""
        if path in self.folders:
            return posixpath.normpath(f"repository/{path}/files.md")
        if path.startswith("docs/") and path.endswith((".md", *IMAGES)):
            return path.removeprefix("docs/")
        return f"repository/{path}{'' if path.endswith(('.md', *IMAGES)) else '.md'}"

    def content(self, path: str) -> str | bytes:
        """Return the Markdown of that page, or the bytes of an image."""
        file = self.root / path
        if file.suffix in IMAGES:
            return file.read_bytes()
        if file.name in PROSE:
            return self.redirect_links(file.read_text(encoding="utf-8"), path)
        if path in self.folders:
            inside = [p for p in self.files | self.folders if posixpath.dirname(p) == path]
            body = "\n".join(f"- [`{Path(p).name}`]({quote(Path(p).name)})" for p in sorted(inside))
            body = self.redirect_links(body, f"{path}/files.md", self.site_path(path))
        else:
            source = file.read_text(encoding="utf-8", errors="replace")
            body = f"`````{file.suffix[1:]}\n{source}\n`````"
        return f"---\nsearch:\n  exclude: true\n---\n# `{path}`\n\n{body}\n"

    def redirect_links(self, markdown: str, path: str, page: str | None = None) -> str:
        """Point the relative links of the file at `path` at pages, and note their targets."""
        folder = posixpath.dirname(page or self.site_path(path)) or "."

        def redirect(match: re.Match[str]) -> str:
            url = urlsplit(match["link"] or "")
            if url.scheme or url.netloc or not url.path:
                return match[0]
            target = posixpath.normpath(posixpath.join(posixpath.dirname(path), unquote(url.path)))
            if target not in self.files and target not in self.folders:
                log.warning(f"{path} links to {match[0]}, which is not in the repository.")
                return match[0]
            self.linked.add(target)
            relative = posixpath.relpath(self.site_path(target), folder)
            return url._replace(path=quote(relative)).geturl()

        return CODE_OR_LINK.sub(redirect, markdown)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Redirect the links of the manual's pages, and add the pages that they now need."""
    repository = Repository(Path(config.docs_dir).parent)
    repository.linked |= {path for path in repository.files if Path(path).name in PROSE}
    for file in files.documentation_pages():
        file.content_string = repository.redirect_links(file.content_string, f"docs/{file.src_uri}")
    while new := [p for p in repository.linked if repository.site_path(p) not in files.src_uris]:
        for path in new:
            page, content = repository.site_path(path), repository.content(path)
            files.append(
                File.generated(config, page, content=content, inclusion=InclusionLevel.NOT_IN_NAV)
            )
    return files
