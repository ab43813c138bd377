"""Asks the agent a question, shows its answer as it is written, and takes your verdict."""

import getpass
import os
import uuid

import psycopg
from agent import app, research

with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as conn:
    app.configure_queue(conn, "model", key_rate="60000/m", key_burst=1000)
    ticket = f"ticket-{uuid.uuid4()}"
    job = research.options(unique_key=ticket).enqueue(conn, "acme", "How do tides work?")

    for entry in app.watch(conn, job):
        if entry.type == "log":
            print(f"[{entry.value['message']}]")
        elif entry.type == "emit" and "token" in entry.value:
            print(entry.value["token"], end="", flush=True)
        elif entry.type == "emit":
            verdict = "approve" if input("\nApprove? [y/N] ").lower() == "y" else "reject"
            # A webhook would do the same: it knows the ticket, and not the job.
            app.signal_unique(conn, research.kind, ticket, verdict, getpass.getuser())

    print("result:", app.wait(conn, job))
