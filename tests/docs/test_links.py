"""Every link leads somewhere, and every page can be found."""

import re
import subprocess
from pathlib import Path
from urllib.parse import unquote, urlsplit

from kit.programs import ROOT
from pages import DOCS, all_pages, anchors, links


def target_of(page: Path, link: str) -> Path:
    path = unquote(urlsplit(link).path)
    return (page.parent / path).resolve() if path else page


def broken_links(page: Path) -> list[str]:
    """Links to other sites are not followed, since the tests need no network."""

    def is_broken(link: str) -> bool:
        target, anchor = target_of(page, link), unquote(urlsplit(link).fragment)
        return not target.exists() or (anchor != "" and anchor not in anchors(target))

    return [link for link in links(page) if not urlsplit(link).scheme and is_broken(link)]


def test_every_link_and_anchor_exists() -> None:
    broken = {str(page.relative_to(ROOT)): broken_links(page) for page in all_pages()}
    assert {"README.md", "docs/reference/sql.md", "sdk/node/README.md"} <= broken.keys()
    assert {page: found for page, found in broken.items() if found} == {}


def test_a_missing_page_image_or_heading_is_noticed(tmp_path: Path) -> None:
    page = tmp_path / "page.md"
    page.write_text(
        "# `join!` and select\n\n```sh\n# comment\n```\n\n"
        "| [good](#join-and-select) | [a](gone.md) |\n|---|---|\n\n"
        "![b](gone.png) [c](page.md#comment)\n"
    )
    assert broken_links(page) == ["gone.md", "gone.png", "page.md#comment"]


def test_the_index_lists_every_page() -> None:
    index = DOCS / "README.md"
    listed = {target_of(index, link) for link in links(index)}
    assert set(DOCS.glob("*/**/*.md")) - listed == set()


def test_the_pages_that_the_source_names_exist() -> None:
    # A released migration never changes, so it goes on naming a page by its old path.
    released = ":!crates/pgrondo/sql/migrations/001_storage.sql"
    search = ["git", "grep", "-IE", r"docs/[a-z/-]+\.md", "--", ".", released]
    named = set(
        re.findall(r"docs/[a-z/-]+\.md", subprocess.check_output(search, cwd=ROOT).decode())
    )
    assert named and {name for name in named if not (ROOT / name).exists()} == set()
