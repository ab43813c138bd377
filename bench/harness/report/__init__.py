"""Rewrites the generated blocks of docs/reference/performance.md and the README, and the charts."""

import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ..builds import ROOT
from ..results import Results
from . import charts, ratios, readme, tables
from .figures import Missing
from .ratios import print_targets

__all__ = ["print_targets", "rewrite_pages"]

PAGE = ROOT / "docs/reference/performance.md"
EVERYDAY = """## The everyday job

It is enqueued singly with `max_attempts`, a `timeout`, a priority and a `traceparent` of its own,
and returns a small result. Each other queue is given
[as much of that as it has](../../bench/README.md#the-everyday-job)."""


def section(opening: str, *parts: str) -> str:
    """Nothing, if none of its parts has a result."""
    return "\n\n".join([opening, *filter(None, parts)]) if any(parts) else ""


def everyday(results: Results) -> str:
    systems = tables.by_system(results, tables.EVERYDAY)
    return section(EVERYDAY, systems, ratios.table(results, ratios.everyday()))


def baseline(results: Results) -> str:
    opening = "## Against an earlier build\n\nPlain jobs, with the baseline commit in the same run."
    return section(opening, ratios.table(results, ratios.against_baseline(results)))


CALLS = {call: f"{call} {{}}" for call in ("send", "read", "delete")}
BLOCKS: dict[Path, dict[str, Callable[[Results], str]]] = {
    PAGE: {
        "everyday": everyday,
        "plain": partial(tables.by_system, columns=tables.PLAIN),
        "behind": tables.level_or_behind,
        "features": lambda results: ratios.table(results, ratios.features()),
        "costs": lambda results: ratios.table(results, ratios.costs()),
        "baseline": baseline,
        "machine": tables.machine,
        "charts": partial(charts.write, folder=PAGE.with_suffix("")),
        "drop-in": partial(tables.drop_in, cell="drop-in", calls=CALLS),
        "drop-in-snapshot": partial(
            tables.drop_in, cell="drop-in-snapshot", calls={"flow": "{} at a time"}
        ),
        "dashboard": tables.dashboard,
    },
    ROOT / "README.md": {"speed": readme.table},
}


def rewrite_pages(results: Results) -> None:
    if not results:
        sys.exit("error: there are no results yet; run bench/run without --report")
    for page, blocks in BLOCKS.items():
        text = page.read_text()
        for name, write in blocks.items():
            opening, closing = f"<!-- bench:{name} -->", f"<!-- /bench:{name} -->"
            if not (found := re.search(f"{opening}(.*?){closing}", text, re.DOTALL)):
                sys.exit(f"error: {page.name} has no {opening} and {closing}")
            try:
                block = write(results)
            except Missing:
                # A block that needs a cell with no results keeps its last figures.
                continue
            inside = f"\n\n{block}\n\n" if block else "\n"
            text = text[: found.start(1)] + inside + text[found.end(1) :]
        page.write_text(text)
