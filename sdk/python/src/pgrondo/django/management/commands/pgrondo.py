import argparse
import os
import sys
from collections.abc import Sequence
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.db import connections

from .... import _binary, _handover, _preload
from ... import _database
from ..._app import app

# Set while PGPASSWORD holds the settings' password, to what PGPASSWORD held before.
_EARLIER_PASSWORD = "PGRONDO_EARLIER_PGPASSWORD"
# With these, `run` takes no command from us.
_OWN_POOLS = {"--", "--config", "--upkeep-only", "--url", "--help", "-h"}
# With these, a child may need other code or another schema than this process has imported.
_FRESH_IMPORT = {"--watch", "--schema"}


class Command(BaseCommand):
    help = (
        "Runs the pgrondo program on this project's database. `run` serves the tasks of every "
        "installed app; `--help` after a command shows its flags."
    )
    # Only `run` needs them, and an operator's command should not wait for the URLs to import.
    requires_system_checks: list[str] = []  # noqa: RUF012

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER, metavar="COMMAND ...")

    def handle(self, *given: str, **options: Any) -> None:
        args = _without_djangos_flags(given) or ["--help"]
        if args[0] == "run":
            app._find_tasks()
            if "PGRONDO_FD" in os.environ or "PGRONDO_SOCKET" in os.environ:
                return _serve()
            self.check()
        try:
            binary = _binary.find()
        except FileNotFoundError as error:
            raise CommandError(str(error)) from None
        picked, args = _take_databases(args)
        leading: list[str] = []
        if app._aliases.are_named:
            urls = {alias: app._url_of(alias) for alias in picked or app._aliases.all}
            named, variables = _binary.name_databases(urls)
            end = _end_of_flags(args)
            # `run` takes these only after its name.
            args[end:end] = named
        else:
            leading, variables = _only_database()
        env = os.environ | {"PGRONDO_SCHEMA": app.schema} | variables
        connections.close_all()
        flags = {arg.partition("=")[0] for arg in args}
        if args[0] == "run" and not flags & _OWN_POOLS:
            can_spare = not flags & _FRESH_IMPORT and _preload.is_clean()
            launcher = _handover.fork_spare() if can_spare else []
            if launcher is None:
                return _serve()
            args += _pool(flags, launcher)
        sys.stdout.flush()
        sys.stderr.flush()
        os.execve(binary, [binary, *leading, *args], env)


def _end_of_flags(args: Sequence[str]) -> int:
    return args.index("--") if "--" in args else len(args)


def _take_databases(args: list[str]) -> tuple[list[str], list[str]]:
    """The aliases that `--database` picks, and the other arguments."""
    # There it picks a node, which only the program knows of.
    if "--citus" in args:
        return [], args
    parser = argparse.ArgumentParser("pgrondo", add_help=False, allow_abbrev=False)
    parser.add_argument("--database", action="append", default=[])
    end = _end_of_flags(args)
    found, others = parser.parse_known_args(args[:end])
    # The value is not repeated, since it may be a URL with a password.
    if not set(found.database) <= set(app._aliases.all):
        raise CommandError('--database takes an alias that PGRONDO["DATABASES"] lists')
    return found.database, [*others, *args[end:]]


def _only_database() -> tuple[list[str], dict[str, str]]:
    """Flags and variables. The children read their settings again, so DATABASE_URL must stay as
    they expect it. And a password among the arguments would show in every process list."""
    parameters = _database.parameters(app._default_connection())
    variables = {}
    if password := parameters.pop("password", None):
        variables = {"PGPASSWORD": password, _EARLIER_PASSWORD: os.environ.get("PGPASSWORD", "")}
    return ["--database-url", _database.conninfo(parameters)], variables


def _without_djangos_flags(args: tuple[str, ...]) -> list[str]:
    """Django has acted on these wherever they stood."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--settings")
    parser.add_argument("--pythonpath")
    end = _end_of_flags(args)
    return [*parser.parse_known_args(args[:end])[1], *args[end:]]


def _pool(flags: set[str], launcher: list[str]) -> list[str]:
    queues = [] if flags & {"--queue", "-q"} else [f"--queue={name}" for name in app._queues()]
    preload = [] if "--preload" in flags else ["--preload"]
    # The child is this same command, so whatever manage.py sets up, it has too.
    return [*queues, *preload, "--", *launcher, sys.executable, *sys.orig_argv[1:]]


def _serve() -> None:
    # A task's own connections, to other servers too, must not be sent the queue's password.
    if (earlier := os.environ.pop(_EARLIER_PASSWORD, None)) is not None:
        os.environ.pop("PGPASSWORD", None)
        if earlier:
            os.environ["PGPASSWORD"] = earlier
    for name in [name for name in os.environ if name.startswith(_binary.URL_PREFIX)]:
        del os.environ[name]
    app.serve()
