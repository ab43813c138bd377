"""Names a commit as released, and records the database that it stores and what it offers."""

import argparse

from kit.programs import OLDEST_MAJOR, programs_of
from kit.server import private_server

from . import stored
from .building import build, git
from .releases import LIST, RELEASES, Release, digests_of_migrations
from .surfaces import SURFACES


def record(commit):
    built = build(commit)
    migrations = digests_of_migrations(built.source)
    release = Release(commit, len(migrations), migrations)
    release.folder.mkdir(parents=True, exist_ok=True)
    # A dump loads on later versions of PostgreSQL, but not always on earlier ones.
    with private_server(programs_of(OLDEST_MAJOR)) as server:
        release.database.write_text(stored.make(built.binary, server))
        for surface, facts in SURFACES.items():
            lines = sorted(facts(built, release, server.url))
            (release.folder / f"{surface}.txt").write_text("\n".join([*lines, ""]))
    with LIST.open("a") as file:
        file.write(f'\n[[release]]\ncommit = "{commit}"\nformat = {release.format}\n')
        file.writelines(
            f'migrations."{name}" = "{digest}"\n' for name, digest in migrations.items()
        )
    print(f"Recorded {release.folder}. Commit it with {LIST.name}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("scripts/prove record", description=__doc__)
    parser.add_argument("commit")
    commit = git("rev-parse", "--verify", parser.parse_args().commit + "^{commit}").decode().strip()
    if commit in [release.commit for release in RELEASES]:
        parser.error("that commit is already recorded, and a record never changes")
    record(commit)
