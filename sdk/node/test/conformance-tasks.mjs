// The tasks that sdk/conformance runs. They live here, where `pgrondo` and the drivers resolve.
import { spawn } from "node:child_process";
import { existsSync, writeFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { App, Fatal, Retry, Snooze } from "pgrondo";

const app = new App();
const UNSTORABLE = { nan: NaN, nul: "a\0b", surrogate: "\ud800", set: new Set([1]) };

const noop = app.task("noop", () => {});
app.task("async_noop", async () => {});
const echo = app.task("echo", (args) => args);
app.task("unstorable", ({ what }) => ({ value: UNSTORABLE[what] }));
app.task("chatter", () => console.log('{"type":"completed","id":0}'));
app.task("gather", async (_, ctx) =>
  (await ctx.parents()).map(({ id, result }) => ({ id, result })),
);

app.task("describe", (_, { id, kind, queue, attempt, maxAttempts, key, meta }) => {
  return { id, kind, queue, attempt, max_attempts: maxAttempts, key, meta };
});

app.task("fail", async function fail({ message = "boom", nul = false }) {
  throw new Error(message + (nul ? "\0" : ""));
});

app.task("fatal", () => {
  throw new Fatal("no such customer");
});

app.task("retry_once", (_, ctx) => {
  if (ctx.attempt === 1) throw new Retry("try again", { delay: "10ms" });
  return ctx.attempt;
});

app.task("snooze_once", async (_, ctx) => {
  if ((await ctx.checkpoint()) !== null) return ctx.attempt;
  await ctx.saveCheckpoint("snoozed");
  throw new Snooze(0.01);
});

app.task("crash_once", (_, ctx) => (ctx.attempt === 1 ? process.exit(3) : ctx.attempt));

app.task("spin", async function spin(_, ctx) {
  ctx.progress(0.5, "spinning");
  await ctx.saveCheckpoint("started");
  // A closed connection is only heard by an event loop that turns.
  if (process.env.LISTENER) await setTimeout(600_000, null, { signal: ctx.signal });
  for (;;) ctx.throwIfCancelled();
});

app.task("hang", async (_, ctx) => {
  await ctx.saveCheckpoint(spawn("sleep", ["600"]).pid);
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
});

app.task("gated", async ({ gate }, ctx) => {
  ctx.log("at the gate");
  while (!existsSync(gate)) await setTimeout(5, null, { signal: ctx.signal });
});

app.task("until_stopped", async ({ note }, ctx) => {
  try {
    await ctx.saveCheckpoint("started");
    await setTimeout(600_000, null, { signal: ctx.signal });
  } finally {
    writeFileSync(note, "");
  }
});

app.task("blocking", ({ gate }) => {
  while (!existsSync(gate));
});

app.task("whoami", () => ({ pid: process.pid, parent: process.ppid }));

app.task("hog", ({ gate }) => {
  writeFileSync(`${gate}.held`, "");
  while (!existsSync(gate)) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10);
});

app.task("flow", async ({ pause = 0.02 }, ctx) => {
  const first = await ctx.step("first", () => ctx.attempt);
  // A careless catch must not turn the sleep into a completion.
  if (await ctx.sleep("pause", pause).catch(() => true)) return "swallowed";
  if (ctx.attempt === 1) throw new Retry("try again", { delay: 0 });
  return [first, ctx.attempt];
});

app.task("approval", async ({ timeout }, ctx) => {
  const first = await ctx.waitForSignal("approved", { timeout });
  return first === undefined
    ? "timed out"
    : [first, await ctx.waitForSignal("approved", { timeout })];
});

app.task(
  "spawn",
  async (_, ctx) => (await ctx.enqueue(echo.job({ parent: ctx.id }, { queue: ctx.queue })))[0].id,
);

app.task("family", async (_, ctx) => {
  const jobs = [0, 1].map((n) => echo.job({ n }, { queue: ctx.queue }));
  const results = await ctx.gather("both", jobs);
  const { name, payload } = await ctx.waitForAny(["approve", "reject"]);
  for (let n = 0; n < 20; n++) ctx.emit(n);
  return [results, name, payload];
});

app.task("rows", { chunk: 3, chunkWait: "1h" }, (jobs) => {
  for (const job of jobs) {
    if (job.args.ok) job.succeed(jobs.length);
    else job.fail(new Error("a bad row"));
  }
});

if (process.env.LEDGER) {
  const { default: postgres } = await import("postgres");
  const sql = postgres(process.env.DATABASE_URL);
  app.onStop(() => sql.end());
  app.task("transfer", async ({ source, target, cents }, ctx) => {
    const changes = [
      [source, -cents],
      [target, cents],
    ].sort(([a], [b]) => a - b);
    await sql.begin(async (tx) => {
      for (const [id, change] of changes)
        await tx`UPDATE accounts SET cents = cents + ${change} WHERE id = ${id}`;
      await noop.enqueue(tx, {}, { queue: "receipts" });
      await ctx.complete(tx, cents);
    });
    await setTimeout(10);
  });
}

if (process.env.GOODBYE) {
  // Like an open pool, it must not keep a retired child alive.
  setInterval(() => {}, 1000);
  app.onStop(() => writeFileSync(process.env.GOODBYE, ""));
}

if (process.env.SCHEDULE) {
  const ticks = echo.job({ tick: true }, { queue: process.env.SCHEDULE });
  app.schedule(process.env.SCHEDULE, "* * * * * *", ticks, { timezone: "Europe/Berlin" });
}

if (process.env.TRACING) {
  const { trace } = await import("./opentelemetry.mjs");
  app.task("trace", async () => {
    await setTimeout(0);
    const span = trace.getActiveSpan();
    return [span.spanContext().traceId, span.parentSpanContext.spanId, span.name];
  });
}

if (process.env.LISTENER) {
  const { createServer } = await import("node:http");
  const { default: pg } = await import("pg");
  const db = new pg.Pool({ connectionString: process.env.DATABASE_URL });
  const handler = app.handler({ secret: process.env.JOBS_SECRET, db });
  createServer(handler).listen({ fd: Number(process.env.LISTENER) });
} else {
  app.serve(JSON.parse(process.env.SERVE ?? "{}"));
}
