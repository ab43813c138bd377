"""The page that cites tests as evidence cites only tests that exist."""

import re

from kit.programs import ROOT


def test_every_test_that_the_page_names_exists():
    sources = [*ROOT.glob("tests/**/test_*.py"), *ROOT.glob("crates/**/test_*.py")]
    sources += ROOT.glob("crates/**/*.rs")
    definition = re.compile(r"(?:^def test_|#\[(?:tokio::)?test.*\]\s+(?:async )?fn )(\w+)", re.M)
    defined = {name for path in sources for name in definition.findall(path.read_text())}
    text = (ROOT / "docs/internals/reliability.md").read_text()
    named = set(re.findall(r"`([a-z]+(?:_[a-z]+){3,})`", text))
    assert named and named - defined == set()
