"""Builds each released commit, and runs its programs together with the working tree's."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from dataclasses import replace
from pathlib import Path

from kit.programs import CACHE, ROOT
from kit.server import private_server

from . import stored
from .building import build
from .releases import RELEASES, working_tree
from .surfaces import SURFACES
from .upgrade import differences, fresh_outline, outline, upgrade_under_load

# Each version reads only a few formats of rustdoc's JSON. This one reads 57, 60 and 61, and Rust
# 1.95 writes 57.
SEMVER_CHECKS = "0.50.0"

COMMANDS = """queues list, jobs list, jobs show 1, explain 1, dead list, batches list, workers list,
    cron list, rate-limits list, config get, upkeep status, enqueue k, queues pause default"""


def run(*command, **options):
    subprocess.run(command, check=True, **options)


class Mixture:
    """A release beside the working tree. Each public method is one check, and raises to fail."""

    def __init__(self, release, server_url, folder):
        self.release, self.server_url, self.folder = release, server_url, folder
        self.old, self.new = build(release.commit), working_tree()
        # The released binary, except that whoever migrates with it gets the new schema.
        self.old_on_new_schema = folder / "pgrondo"
        self.old_on_new_schema.write_text(
            f'#!/bin/sh\ncase " $* " in *" migrate "*) exec "{self.new.binary}" "$@" ;; esac\n'
            f'exec "{self.old.binary}" "$@"\n'
        )
        self.old_on_new_schema.chmod(0o755)

    def old_binary(self):
        """works through the upgrade, and keeps its commands, its API and its protocol after it"""
        with stored.loaded(self.release, self.server_url) as url:
            upgrade_under_load(url, self.new.binary, self.old.binary)
            for command in COMMANDS.split(","):
                stored.pgrondo(self.old.binary, url, *command.split())
            before = outline(url)
            stored.pgrondo(self.old.binary, url, "migrate")
            assert outline(url) == before, "the released binary put its own functions back"
        with stored.loaded(self.release, self.server_url) as url:
            # An installation that gets only the SQL, through psql or a migration tool.
            script = stored.pgrondo(self.new.binary, url, "migrate", "--sql")
            for _ in range(2):
                stored.session(url).run(script)
            assert differences(outline(url), fresh_outline(self.server_url, self.new.binary)) == []
        old = replace(self.old, binary=self.old_on_new_schema)
        for surface in ("http", "protocol"):
            found = SURFACES[surface](old, self.release, self.server_url)
            assert self.release.facts(surface) <= found, self.release.facts(surface) - found

    def old_sdks(self):
        """pass their own tests on the new schema, and conformance under the released supervisor"""
        self._test_sdks(self.old.source, self.old_on_new_schema)
        self._test_conformance(self.old.source, self.old_on_new_schema)

    def old_sdks_new_supervisor(self):
        """pass the released conformance suite"""
        self._test_conformance(self.old.source, self.new.binary)

    def new_sdks(self):
        """pass the released SDKs' own tests"""
        self._test_sdks(self._with_new_sdks(), self.new.binary)

    def new_sdks_old_supervisor(self):
        """pass the released conformance suite"""
        self._test_conformance(self._with_new_sdks(), self.old_on_new_schema)

    def rust_api(self):
        """has no breaking change that cargo-semver-checks can see"""
        root = CACHE / f"cargo-semver-checks-{SEMVER_CHECKS}"
        program = root / "bin/cargo-semver-checks"
        if not program.exists():
            # Unoptimised, it builds in a fraction of the time, and is quick enough for one crate.
            version = f"cargo-semver-checks@{SEMVER_CHECKS}"
            run("cargo", "install", version, "--locked", "--debug", "--root", root)
        # Whatever the version numbers say, no release may break an earlier one.
        flags = ["--package=pgrondo", "--all-features", "--release-type=minor"]
        env = os.environ | {"CARGO_TARGET_DIR": str(CACHE / "semver-target")}
        run(program, "semver-checks", *flags, "--baseline-root", self.old.source, cwd=ROOT, env=env)

    def _with_new_sdks(self):
        """The released tests and tasks, around the working tree's packages."""
        source = self.folder / "source"
        if not source.exists():
            skipped = shutil.ignore_patterns("node_modules", "test", "tests", ".*_cache")
            for folder in ("sdk/python", "sdk/node"):
                shutil.copytree(ROOT / folder, source / folder, ignore=skipped)
            (source / "sdk/node/node_modules").symlink_to(ROOT / "sdk/node/node_modules")
            for name in (
                "sdk/python/tests",
                "sdk/node/test",
                "sdk/conformance",
                "examples",
                "tests",
            ):
                shutil.copytree(self.old.source / name, source / name)
        return source

    def _environment(self, source, binary):
        return os.environ | {
            "PGRONDO_BIN": str(binary),
            "PGRONDO_TEST_URL": self.server_url,
            "PYTHONPATH": f"{source}/sdk/python/src:{source}/tests",
        }

    def _test_sdks(self, source, binary):
        env = self._environment(source, binary)
        run(sys.executable, "-m", "pytest", "-q", cwd=source / "sdk/python", env=env)
        tests = sorted(source.glob("sdk/node/test/*.test.mjs"))
        run("node", "--test", "--test-reporter=dot", *tests, cwd=source / "sdk/node", env=env)

    def _test_conformance(self, source, binary):
        # How a package installs does not depend on what it runs with.
        flags = ["-q", "-n", "3", "--ignore=test_install.py"]
        env = self._environment(source, binary)
        run(sys.executable, "-m", "pytest", *flags, cwd=source / "sdk/conformance", env=env)


CHECKS = {name.replace("_", "-"): check for name, check in vars(Mixture).items() if name[0] != "_"}


def passes(check, mixture):
    try:
        check(mixture)
    except Exception:
        traceback.print_exc()
        return False
    return True


def main():
    parser = argparse.ArgumentParser(
        "scripts/prove release",
        description=__doc__,
        epilog="\n".join(f"{name:24} {check.__doc__}" for name, check in CHECKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("checks", nargs="*", metavar="CHECK", help="default: all of those below")
    names = parser.parse_args().checks or list(CHECKS)
    if unknown := set(names) - CHECKS.keys():
        parser.error(f"there is no check {unknown.pop()}; the checks are: {', '.join(CHECKS)}")
    run("npm", "run", "-s", "build", cwd=ROOT / "sdk/node")
    summary, has_failed = [], False
    with private_server(max_connections=400, max_prepared_transactions=50) as server:
        for release in RELEASES:
            with tempfile.TemporaryDirectory() as folder:
                mixture = Mixture(release, server.url, Path(folder))
                for name in names:
                    print(f"==> {release} {name}", flush=True)
                    began = time.monotonic()
                    outcome = "passed" if passes(CHECKS[name], mixture) else "FAILED"
                    has_failed |= outcome != "passed"
                    summary.append(
                        f"{release} {name:24} {outcome} in {time.monotonic() - began:.0f} s"
                    )
    print("", *summary, sep="\n")
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
