"""A child that speaks protocol 1 with no SDK, does what each job's args say, and notes it all."""

import collections
import json
import os
import socket
import sys

channel = socket.socket(fileno=int(os.environ["PGRONDO_FD"])).makefile("rw", buffering=1)
runs = collections.Counter()


def note(about, value):
    with open(sys.argv[1], "a") as notes:
        print(json.dumps([about, value]), file=notes)


def send(type, id, **keys):
    print(json.dumps({"type": type, "id": id, **keys}, separators=(",", ":")), file=channel)
    channel.flush()


def receive(wanted):
    for line in channel:
        if (frame := json.loads(line))["type"] == wanted:
            return frame
    sys.exit()


note("environment", {key: value for key, value in os.environ.items() if "PGRONDO_" in key})
schedule = {"name": "declared", "spec": "0 3 1 1 *", "kind": "k", "args": {"a": 1}, "queue": "q"}
schedule["options"] = {"timezone": "Europe/Berlin"}
hello = {"type": "hello", "protocol": 1, "concurrency": 1, "schedules": [schedule]}
print(json.dumps(hello | {"a_newer_key": True}), file=channel, flush=True)
while True:
    job = receive("job")
    id, script = job["id"], job["args"]
    runs[id] += 1
    note(f"the frame of {job['kind']}", job)
    for frame in script.get("notices", []):
        send(id=id, **frame)
    for ref, (about, request) in enumerate(script.get("requests", [])):
        send(id=id, ref=ref, **request)
        note(f"the reply to {about}", receive("reply"))
    if script.get("awaits_stop"):
        note(f"the stop for {job['kind']}", receive("stop"))
    send(id=id, **script["outcome"] if runs[id] == 1 else script.get("then", script["outcome"]))
