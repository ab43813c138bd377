"""A child of `pgrondo run`. As it ends, it leaves what it ran in the working directory."""

import json
import os
import time
from pathlib import Path

import pgrondo

NAP = float(os.environ.get("BENCH_NAP_SECONDS", "0"))

app = pgrondo.App()
report = {"count": 0, "sum": 0, "began": time.time()}


@app.task("noop")
def noop(n: int, filler: str) -> None:
    if NAP:
        time.sleep(NAP)
    report["count"] += 1
    report["sum"] += n


@app.on_stop
def leave_report() -> None:
    Path(f"{os.getpid()}.json").write_text(json.dumps(report))


app.serve()
