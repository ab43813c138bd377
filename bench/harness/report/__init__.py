"""Rewrites the generated blocks of docs/performance.md, and its charts."""

import re
import sys

from ..results import Results
from ..systems import ROOT
from . import charts, tables, targets

PAGE = ROOT / "docs/performance.md"


def rewrite_page(results: Results) -> None:
    if not results:
        sys.exit("error: there are no results yet; run bench/run without --report")
    blocks = {
        "machine": tables.machine(results),
        "peers": tables.peers(results),
        "targets": targets.table(results),
        "charts": charts.write(results, PAGE.with_suffix("")),
    }
    text = PAGE.read_text() if PAGE.exists() else ""
    for name, block in blocks.items():
        opening, closing = f"<!-- bench:{name} -->", f"<!-- /bench:{name} -->"
        if found := re.search(f"{opening}(.*?){closing}", text, re.DOTALL):
            text = f"{text[: found.start(1)]}\n\n{block}\n\n{text[found.end(1) :]}"
            PAGE.write_text(text)
        else:
            print(f"{PAGE.name} has no {opening} and {closing}, for this:\n\n{block}\n")
