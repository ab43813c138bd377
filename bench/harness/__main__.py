"""Measures pgrondo beside other job queues, and rewrites the figures of docs/performance.md."""

import argparse
import os
import signal
import sys
import time
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import psycopg

from . import postgres, results, systems
from .cell import Bench, Side, show
from .cells import CELLS, run_cell
from .database import Server
from .report import rewrite_page


def parse() -> argparse.Namespace:
    epilog = f"The cells are: {', '.join(CELLS)}."
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__, epilog=epilog)
    add = parser.add_argument
    add("--cell", nargs="+", choices=CELLS, default=[*CELLS], metavar="CELL", help="default: all")
    add("--skip", nargs="+", choices=CELLS, default=[], metavar="CELL", help="leave these out")
    add("--only", nargs="+", metavar="NAME", help="just these systems or sides; writes nothing")
    add("--repeats", type=int, default=3, help="default: 3")
    add("--scale", type=float, default=1.0, help="multiplies counts of jobs, and durations")
    add("--snapshot-seconds", type=float, default=45, metavar="S", help="default: 45")
    add("--long-seconds", type=float, default=600, metavar="S", help="default: 600")
    add("--reference-seconds", type=float, default=90, metavar="S", help="default: 90")
    pg_bin = os.environ.get("PGRONDO_PG_BIN") or None
    add("--pg-bin", type=Path, default=pg_bin, metavar="DIR", help="default: PGRONDO_PG_BIN")
    add("--url", help="a superuser's URL for a server of your own, in place of a private one")
    add("--no-build", action="store_true", help="use what is installed and built")
    add("--report", action="store_true", help="only rewrite the page, from bench/results.json")
    options = parser.parse_args()
    if options.repeats < 1 or options.scale <= 0:
        parser.error("--repeats and --scale must be above zero")
    if options.url and not options.url.startswith(("postgres://", "postgresql://")):
        parser.error("--url must start with postgres://")
    names = {name for sides in CELLS.values() for s in sides for name in (s.name, s.system)}
    if unknown := set(options.only or ()) - names:
        parser.error(f"--only takes {', '.join(sorted(names))}; not {', '.join(unknown)}")
    return options


def choose(options: argparse.Namespace) -> dict[str, list[Side]]:
    def wanted(side: Side) -> bool:
        return not options.only or side.name in options.only or side.system in options.only

    cells = (cell for cell in options.cell if cell not in options.skip)
    chosen = {cell: sides for cell in cells if (sides := [*filter(wanted, CELLS[cell])])}
    return chosen or sys.exit("error: that leaves nothing to run")


def run(options: argparse.Namespace, chosen: dict[str, list[Side]], url: str) -> list[str]:
    """Returns the sides that failed."""
    durations = options.snapshot_seconds, options.long_seconds, options.reference_seconds
    bench = Bench(Server(url), options.scale, options.repeats, *durations)
    machine, failed = results.machine(bench, private=not options.url), []
    for cell, sides in chosen.items():
        print(f"==> {cell}", file=sys.stderr)
        began = time.monotonic()
        outcomes = run_cell(bench, cell, sides)
        print(f"{cell}, in {time.monotonic() - began:.0f} s:")
        for name, outcome in outcomes.items():
            print(show(name, outcome["figures"]) + outcome.get("error", ""), flush=True)
        failed += [f"{name} in {cell}" for name in outcomes if "error" in outcomes[name]]
        if not options.only:
            results.save(cell, {"machine": machine, "sides": outcomes})
    return failed


def main() -> None:
    options = parse()
    if options.report:
        return rewrite_page(results.load())
    chosen = choose(options)
    server: AbstractContextManager[str]
    if options.url:
        server = nullcontext(options.url)
    else:
        server = postgres.private_server(postgres.find_programs(options.pg_bin))
    if not options.no_build:
        systems.build({side.system for sides in chosen.values() for side in sides})
    with server as url:
        failed = run(options, chosen, url)
    if not options.only:
        rewrite_page(results.load())
    if failed:
        sys.exit(f"error: these failed: {', '.join(failed)}")


# As an exception, a signal stops the drivers and the server on its way out.
for number in (signal.SIGTERM, signal.SIGHUP):
    signal.signal(number, signal.default_int_handler)
try:
    main()
except KeyboardInterrupt:
    sys.exit(130)
except psycopg.OperationalError as error:
    sys.exit(f"error: {error}")
