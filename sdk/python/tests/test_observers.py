"""What the real Sentry SDK and OpenTelemetry's SDK report of attempts."""

import gzip
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from kit.waiting import ever_longer

TRACE, SPAN = "1234567890abcdef" * 2, "fedcba0987654321"


@contextmanager
def sentry_receiver():
    """Yields its DSN, and the lines of the envelopes that it gets."""
    lines = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            lines.extend(map(json.loads, gzip.decompress(body).splitlines()))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://key@127.0.0.1:{server.server_port}/1", lines
        finally:
            server.shutdown()


def run_all(jobs, meta):
    ids = {"parent": jobs.add("parent", meta=meta), "busy": jobs.add("busy", max_attempts=2)}
    ids["fail"] = jobs.result(ids["parent"])
    for kind in ("fail", "busy"):
        jobs.error(ids[kind])
    # A job whose time is up before its child has read it never starts, and nothing is reported.
    for timeout in ever_longer(0.05):
        ids["endless"] = jobs.add("endless", timeout=timeout)
        if "in endless" in jobs.error(ids["endless"]):
            break
    ids["rows"] = [jobs.add("rows", meta=meta) for _ in range(2)][1]
    jobs.error(ids["rows"])
    return ids


def test_sentry_hears_of_each_failure_and_of_nothing_else(jobs, tmp_path):
    with sentry_receiver() as (dsn, lines):
        env = {"DSN": dsn, "NO_PROXY": "127.0.0.1"}
        with jobs.supervised("observed", tmp_path, "--preload", env=env):
            ids = run_all(jobs, {"sentry-trace": f"{TRACE}-{SPAN}-1"})
    events = [line for line in lines if "exception" in line]
    by_kind = {event["tags"]["pgrondo.kind"]: event for event in events}
    assert len(events) == len(by_kind)
    assert {kind: event["exception"]["values"][-1]["value"] for kind, event in by_kind.items()} == {
        "fail": "declined",
        "busy": "busy 2",
        "endless": "endless ran past its timeout",
        "rows": "'a bad row'",
    }
    for kind, event in by_kind.items():
        job = event["contexts"]["pgrondo"]
        assert (job["id"], job["queue"], event["transaction"]) == (ids[kind], jobs.queue, kind)
        assert "args" not in job and "left" not in event["tags"]
        assert str(event["tags"]["pgrondo.attempt"]) == str(job["attempt"])
    frames = by_kind["fail"]["exception"]["values"][-1]["stacktrace"]["frames"]
    assert [frame["function"] for frame in frames if "hunter2" in str(frame.get("vars"))] == [
        "fail"
    ]
    traces = {kind: event["contexts"]["trace"]["trace_id"] for kind, event in by_kind.items()}
    assert traces["fail"] == TRACE
    assert len({TRACE, traces["busy"], traces["endless"]}) == 3


def test_spans_follow_the_messaging_conventions(jobs, tmp_path):
    with jobs.supervised("observed", tmp_path, "--preload"):
        ids = run_all(jobs, {"traceparent": f"00-{TRACE}-{SPAN}-01"})
    text = (tmp_path / "spans").read_text()
    spans = {span["name"]: span for span in map(json.loads, text.splitlines())}
    parent, fail, endless, rows = (
        spans[f"process {kind}"] for kind in ("parent", "fail", "endless", "rows")
    )
    assert fail["kind"] == "SpanKind.CONSUMER"
    assert fail["attributes"] == {
        "messaging.system": "pgrondo",
        "messaging.operation.type": "process",
        "messaging.operation.name": "process",
        "messaging.destination.name": jobs.queue,
        "messaging.message.id": str(ids["fail"]),
        "pgrondo.job.kind": "fail",
        "pgrondo.job.attempt": 1,
        "error.type": "ValueError",
    }
    assert fail["status"]["status_code"] == "ERROR" and "hunter2" not in text
    assert (parent["parent_id"], fail["parent_id"]) == (f"0x{SPAN}", parent["context"]["span_id"])
    assert not any('"process parent"' in line and "ERROR" in line for line in text.splitlines())
    assert endless["parent_id"] is None and endless["attributes"]["error.type"] == "timeout"
    assert rows["attributes"]["messaging.batch.message_count"] == len(rows["links"]) == 2
