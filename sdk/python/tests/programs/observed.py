"""Tasks that Sentry and OpenTelemetry watch. The spans go to a file, one a line."""

import asyncio
import os

import pgrondo
import sentry_sdk
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

if dsn := os.environ.get("DSN"):
    # Only because the integrations of every installed library take seconds to import.
    from pgrondo.sentry import PgrondoIntegration

    own = {"integrations": [PgrondoIntegration()], "auto_enabling_integrations": False}
    sentry_sdk.init(dsn, traces_sample_rate=1.0, data_collection={"queues": False}, **own)
else:
    spans = open("spans", "w")  # noqa: SIM115
    exporter = ConsoleSpanExporter(out=spans, formatter=lambda span: span.to_json(None) + "\n")
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(SimpleSpanProcessor(exporter))

app = pgrondo.App(defaults={"queue": os.environ["QUEUE"], "max_attempts": 1})


@app.task
def fail(card):
    raise ValueError(f"https://ada:{card}@example.com" if not dsn else "declined")


@app.task
async def parent(ctx):
    sentry_sdk.set_tag("left", "behind")
    await ctx.sleep("nap", 0.05)
    return (await ctx.enqueue(fail.job(card="hunter2")))[0]


@app.task
def busy(ctx):
    raise pgrondo.Retry(f"busy {ctx.attempt}", delay=0)


@app.task
async def endless():
    await asyncio.Event().wait()


@app.task(chunk=2, chunk_wait="1h")
def rows(chunk):
    chunk[1].fail(KeyError("a bad row"))


app.serve()
