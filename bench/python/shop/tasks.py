"""The tasks under pgrondo. As a child ends, it leaves what it ran in the working directory."""

import json
import os
import time
from collections.abc import Callable
from pathlib import Path

import pgrondo
from pgrondo.django import app

from .models import PRODUCTS
from .notes import note

report: dict[str, float] = {"count": 0, "sum": 0}


@app.on_start
def begin() -> None:
    report["began"] = time.time()
    note("started")


@app.middleware
def count(ctx: pgrondo.Context, call_next: Callable[[], object]) -> object:
    report["count"] += 1
    return call_next()


@app.task("noop")
def noop(n: int, filler: str) -> None:
    report["sum"] += n


@app.task("look_up")
def look_up(n: int) -> None:
    assert PRODUCTS[n]["id"] == n
    note("ran")


@app.on_stop
def leave_report() -> None:
    Path(f"{os.getpid()}.json").write_text(json.dumps(report))
