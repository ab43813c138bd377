"""Measures pgrondo beside other job queues, and rewrites docs/reference/performance.md."""

import argparse
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import psycopg
from kit.programs import find_programs
from kit.server import private_server

from . import builds, results
from .cell import Bench, Side, on_baseline, show
from .cells import CELLS, ON_REQUEST, run_cell
from .database import COUNTING_STATEMENTS, SETTINGS, Server
from .report import print_targets, rewrite_pages


def parse() -> argparse.Namespace:
    usual = [cell for cell in CELLS if cell not in ON_REQUEST]
    epilog = f"The usual cells: {', '.join(usual)}. Only on request: {', '.join(ON_REQUEST)}."
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__, epilog=epilog)
    add = parser.add_argument
    add("--cell", nargs="+", choices=CELLS, default=usual, metavar="CELL", help="default: usual")
    add("--skip", nargs="+", choices=CELLS, default=[], metavar="CELL", help="leave these out")
    add("--only", nargs="+", default=[], metavar="NAME", help="just these systems or sides")
    add("--once", nargs="+", default=[], metavar="NAME", help="do not repeat these")
    add("--repeats", type=int, default=3, help="default: 3")
    add("--scale", type=float, default=1.0, help="multiplies counts of jobs, and durations")
    add("--baseline", metavar="COMMIT", help="also measure this commit in the cells of plain jobs")
    add("--snapshot-seconds", type=float, default=45, metavar="S", help="default: 45")
    add("--long-seconds", type=float, default=600, metavar="S", help="default: 600")
    add("--pg-bin", type=Path, metavar="DIR", help="default: PGRONDO_PG_BIN")
    add("--url", help="a superuser's URL for a server of your own, in place of a private one")
    add("--no-save", action="store_true", help="print, and write nothing; --only implies it")
    add("--no-build", action="store_true", help="use what is installed and built")
    add("--build-only", action="store_true", help="install and build, and measure nothing")
    add("--report", action="store_true", help="only rewrite the pages, from bench/results.json")
    options = parser.parse_args()
    if options.repeats < 1 or options.scale <= 0:
        parser.error("--repeats and --scale must be above zero")
    if options.url and not options.url.startswith(("postgres://", "postgresql://")):
        parser.error("--url must start with postgres://")
    names = {name for sides in CELLS.values() for s in sides for name in (s.name, s.system)}
    if unknown := {*options.only, *options.once} - names:
        parser.error(f"the names are {', '.join(sorted(names))}; not {', '.join(unknown)}")
    options.save = not (options.no_save or options.only)
    return options


def choose(options: argparse.Namespace) -> dict[str, list[Side]]:
    def sides_of(cell: str) -> Iterable[Side]:
        for side in CELLS[cell]:
            names = {side.name, side.system}
            if options.only and names.isdisjoint(options.only):
                continue
            side = replace(side, once=side.once or not names.isdisjoint(options.once))
            yield side
            if options.baseline and side.has_baseline:
                yield on_baseline(side)

    cells = (cell for cell in options.cell if cell not in options.skip)
    chosen = {cell: sides for cell in cells if (sides := [*sides_of(cell)])}
    return chosen or sys.exit("error: that leaves nothing to run")


def run(
    bench: Bench, chosen: dict[str, list[Side]], *, private: bool, save: bool
) -> results.Results:
    machine, started = results.machine(bench, private=private), time.monotonic()
    measured: results.Results = {}
    for cell, sides in chosen.items():
        print(f"==> {cell}", file=sys.stderr)
        began = time.monotonic()
        outcomes = run_cell(bench, cell, sides)
        now = time.monotonic()
        print(f"{cell}, in {now - began:.0f} s ({(now - started) / 60:.1f} minutes so far):")
        for name, outcome in outcomes.items():
            print(show(name, outcome["figures"]) + outcome.get("error", ""), flush=True)
        measured[cell] = {"machine": machine, "sides": outcomes}
        if save:
            results.save(cell, measured[cell])
    return measured


def main() -> None:
    options = parse()
    if options.report:
        rewrite_pages(results.load())
        return print_targets(results.load())
    chosen, build = choose(options), builds.this_tree()
    baseline = builds.of_commit(options.baseline) if options.baseline else None
    programs = None if options.url else find_programs(options.pg_bin)
    if not options.no_build:
        every_side = [side for sides in chosen.values() for side in sides]
        builds.install_node_peers()
        builds.compile_for(build, {side.system for side in every_side})
        if baseline:
            builds.compile_for(baseline, {side.system for side in every_side if side.has_baseline})
    if options.build_only:
        return
    with ExitStack() as stack:
        url, pgbench = options.url, "pgbench"
        if programs:
            settings = SETTINGS | (COUNTING_STATEMENTS if "idle-workers" in chosen else {})
            if "idle-databases" in chosen:
                settings |= {"max_connections": "700"}
            url = stack.enter_context(private_server(programs, **settings)).url
            pgbench = str(programs / "pgbench")
        sizes = options.scale, options.repeats, options.snapshot_seconds, options.long_seconds
        bench = Bench(Server(url), pgbench, build, baseline, *sizes)
        measured = run(bench, chosen, private=not options.url, save=options.save)
    if options.save:
        rewrite_pages(results.load())
    print_targets(measured)
    sides = ((cell, *side) for cell in measured for side in measured[cell]["sides"].items())
    if failed := [f"{name} in {cell}" for cell, name, outcome in sides if "error" in outcome]:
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
