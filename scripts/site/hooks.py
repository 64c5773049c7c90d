"""MkDocs hooks that make one site of pages which are written to be read in the repository.

The README becomes the home page. A file outside docs/ that a page links to, such as a model card or a table of
presets, becomes a page under repository/. The page on commands is filled from their help.
"""

import posixpath
import re
import subprocess
import sys
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[2]
LINK_TARGET = re.compile(r"(?<=\]\()(?![a-z]+:)[^)#\s]+")  # without its anchor, and no address on the web
COMMANDS_MARKER = "<!-- commands -->"


def site_path(source: str) -> str:
    """Where the site has a file of the repository."""
    if source == "README.md":
        return "index.md"
    if source.startswith("docs/"):
        return source.removeprefix("docs/")
    return f"repository/{source.removesuffix('.md')}.md"


def linked_source(source: str, target: str) -> str:
    """The file of the repository that a link in `source` leads to."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(source), target))


def with_site_links(source: str, markdown: str) -> str:
    folder = posixpath.dirname(site_path(source))

    def moved(link: re.Match[str]) -> str:
        return posixpath.relpath(site_path(linked_source(source, link[0])), folder or ".")

    return LINK_TARGET.sub(moved, markdown)


def as_page(source: str) -> str:
    """Markdown as it is, any other file as a listing, and a folder as the names in it."""
    path = ROOT / source
    if path.suffix == ".md":
        return with_site_links(source, path.read_text("utf-8"))
    if path.is_dir():
        names = "\n".join(f"- `{child.name}`" for child in sorted(path.iterdir()))
        return f"# `{source}`\n\nThis folder of the repository holds:\n\n{names}\n"
    return f"# `{source}`\n\n````{path.suffix.lstrip('.')}\n{path.read_text('utf-8')}````\n"


def sources_outside_docs() -> set[str]:
    """The README, and every other file outside docs/ that can be reached by following links."""
    found = {"README.md"}
    unread = ["README.md", *(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
    while unread:
        source = unread.pop()
        for target in LINK_TARGET.findall((ROOT / source).read_text("utf-8")):
            linked = linked_source(source, target)
            if linked in found or linked.startswith("docs/") or not (ROOT / linked).exists():
                continue  # MkDocs itself reports a link that leads nowhere
            found.add(linked)
            if linked.endswith(".md"):
                unread.append(linked)
    return found


def command_reference() -> str:
    """Typer's own Markdown for every command, without its introduction."""
    command = [sys.executable, "-m", "typer", "stockloom.cli", "utils", "docs", "--name", "stockloom"]
    reference = subprocess.run(command, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout
    return reference[reference.index("\n## ") :]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for source in sorted(sources_outside_docs()):
        files.append(File.generated(config, site_path(source), content=as_page(source)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    if page.file.generated_by:
        return markdown
    markdown = with_site_links(f"docs/{page.file.src_uri}", markdown)
    if COMMANDS_MARKER in markdown:
        markdown = markdown.replace(COMMANDS_MARKER, command_reference())
    return markdown
