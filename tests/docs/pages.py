"""The project's Markdown, as a renderer reads it."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from kit.programs import ROOT
from markdown_it import MarkdownIt
from markdown_it.token import Token

DOCS = ROOT / "docs"


@dataclass(frozen=True)
class Block:
    language: str
    text: str


def all_pages() -> list[Path]:
    readmes = [*ROOT.glob("*/README.md"), *ROOT.glob("[!t]*/*/README.md")]
    return sorted({*ROOT.glob("*.md"), *DOCS.rglob("*.md"), *readmes})


@cache
def tokens(page: Path) -> list[Token]:
    return MarkdownIt().enable("table").parse(page.read_text())


def blocks(page: Path) -> list[Block]:
    return [Block(each.info, each.content) for each in tokens(page) if each.type == "fence"]


def links(page: Path) -> list[str]:
    """The targets of its links and images."""
    inline = [child for each in tokens(page) for child in each.children or []]
    return [str(each.attrs[key]) for each in inline for key in ("href", "src") if key in each.attrs]


def anchors(page: Path) -> set[str]:
    """Those that GitHub gives its headings."""
    found: set[str] = set()
    for opening, inline in zip(tokens(page), tokens(page)[1:], strict=False):
        if opening.type == "heading_open":
            title = "".join(child.content for child in inline.children or []).lower()
            name = "".join(c for c in title if c.isalnum() or c in " -_").replace(" ", "-")
            anchor, repeats = name, 0
            while anchor in found:
                repeats += 1
                anchor = f"{name}-{repeats}"
            found.add(anchor)
    return found
