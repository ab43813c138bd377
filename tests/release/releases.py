"""The released commits, and what was recorded of each."""

import hashlib
import tomllib
from dataclasses import dataclass
from pathlib import Path

from kit.programs import ROOT, binary

LIST = Path(__file__).with_name("releases.toml")
MIGRATIONS = "crates/pgrondo/sql/migrations"


@dataclass(frozen=True)
class Release:
    commit: str
    format: int
    migrations: dict[str, str]
    """The SHA-256 of each file."""

    def __str__(self):
        return self.commit[:7]

    @property
    def folder(self):
        return Path(__file__).with_name("records") / str(self)

    @property
    def database(self):
        return self.folder / "database.sql"

    def facts(self, surface):
        """What was recorded of the surface, with the corrections that corrected.toml explains."""
        file = self.folder / "corrected.toml"
        corrections = tomllib.loads(file.read_text()).get(surface, []) if file.exists() else []
        now = {correction["was"]: correction["now"] for correction in corrections}
        recorded = (self.folder / f"{surface}.txt").read_text().splitlines()
        return {now.get(fact, fact) for fact in recorded}

    def changed_migrations(self, source):
        now = digests_of_migrations(source)
        return [name for name, digest in self.migrations.items() if now.get(name) != digest]


@dataclass(frozen=True)
class Build:
    """A source tree, with its Node SDK built, and its binary."""

    source: Path
    binary: Path


def working_tree():
    return Build(ROOT, binary())


def digests_of_migrations(source):
    """Read as text, so that a checkout's line endings do not count."""
    return {
        path.name: hashlib.sha256(path.read_text().encode()).hexdigest()
        for path in sorted((source / MIGRATIONS).glob("*.sql"))
    }


RELEASES = [Release(**entry) for entry in tomllib.loads(LIST.read_text()).get("release", [])]
