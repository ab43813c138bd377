// Workers that the application starts itself: `node worker.mjs`, and `app.work` beside Fastify.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { setUp } from "./database.mjs";
import {
  db,
  ending,
  feed,
  folder,
  gate,
  here,
  launch,
  reaches,
  until,
  working,
} from "./workers.mjs";

/** The processes that `parent` has started with `--attach`. A zombie has no arguments. */
function binaries(parent) {
  const rows = execFileSync("ps", ["-A", "-o", "pid=,ppid=,args="], { encoding: "utf8" });
  const found = Array.from(rows.matchAll(/^ *(\d+) +(\d+) .* run --attach/gm));
  return found.filter(([, , ppid]) => !parent || +ppid === parent).map(([, pid]) => +pid);
}

function rig(t, env) {
  const { app, queue } = setUp();
  const cwd = folder(t);
  const command = ["node", here("worker-tasks.mjs")];
  const child = launch(t, app, command, { env: { QUEUE: queue, ...env }, cwd });
  const add = async (kind, args) =>
    (await app.enqueue(db, kind, args, { queue, maxAttempts: 1 })).id;
  const gated = async () => {
    const id = await add("gated", { gate: join(cwd, "go") });
    await until("a start", async () => (await app.job(db, id)).checkpoint);
    return id;
  };
  return { app, child, add, gated, open: () => writeFileSync(join(cwd, "go"), "") };
}

test("with no supervisor a worker runs jobs itself, and Ctrl-C lets the running one finish", async (t) => {
  const { app, child, gated, open } = rig(t);
  const id = await gated();
  const [binary] = binaries(child.pid);
  child.kill("SIGINT");
  await child.says(/stopping|shutting down/i);
  open();
  assert.equal(await child.exited, 0);
  assert.equal((await app.job(db, id)).result, child.pid);
  await child.says(/said goodbye/);
  assert.ok(binary && !binaries().includes(binary));
});

test("a second Ctrl-C exits at once, and the job goes back at no cost", async (t) => {
  const { app, child, gated } = rig(t);
  const id = await gated();
  child.kill("SIGINT");
  await child.says(/stopping|shutting down/i);
  child.kill("SIGINT");
  assert.equal(await child.exited, 130);
  assert.equal((await reaches(app, id, "ready", "dead")).attempt, 0);
});

test("the binary ends with an application that is killed", async (t) => {
  const { app, child, gated } = rig(t);
  const id = await gated();
  const [binary] = binaries(child.pid);
  child.kill("SIGKILL");
  assert.equal((await ending(app, id)).state, "dead");
  await until("the binary to end", () => binary && !binaries().includes(binary));
});

test("a worker runs beside Fastify, and stops with it", async (t) => {
  const { app, child, add, gated, open } = rig(t, { WAY: "fastify", PINO: "1" });
  const [, address] = await child.says(/listens on (\S+)\./);
  const id = await gated();
  const careless = await add("careless", { stray: "rejection", gate: ".", then: "waits" });
  assert.match((await ending(app, careless)).error, /forgotten/);
  const logs = await add("logs", { order: 1 });
  const { job, level } = JSON.parse((await child.says(/\{.*slow payment.*\n/))[0]);
  assert.deepEqual([job, level], [logs, 40]);
  assert.equal(await (await fetch(address)).text(), "up");
  child.kill();
  await child.says(/stopping|shutting down/i);
  open();
  assert.equal(await child.exited, 0);
  assert.equal((await app.job(db, id)).state, "completed");
});

test("beside a web server, a rejection that no job made is still the application's crash", async (t) => {
  const { child } = rig(t, { WAY: "fastify" });
  await child.says(/listens on/);
  child.kill("SIGUSR2");
  assert.equal(await child.exited, 1);
});

test("if the binary dies, its jobs are interrupted, and another starts once they have ended", async (t) => {
  const { app, queue, greet } = setUp();
  const [started, interrupted, mayEnd] = [gate(), gate(), gate()];
  const slow = app.task("slow", { queue }, async (_, ctx) => {
    started.open();
    await once(ctx.signal, "abort");
    interrupted.open([ctx.stopReason, await ctx.checkpoint().catch((error) => error.code)]);
    await mayEnd;
  });
  const complaints = t.mock.method(console, "error", () => {});
  await working(t, app);
  await slow.enqueue(db);
  await started;
  process.kill(binaries(process.pid)[0], "SIGKILL");
  assert.deepEqual(await interrupted, ["lost", "stale"]);
  const { id } = await greet.enqueue(db, { name: "Ada" });
  assert.equal(complaints.mock.callCount(), 0);
  mayEnd.open();
  assert.equal((await ending(app, id)).result, "Hello, Ada!");
  assert.match(complaints.mock.calls[0].arguments[0], /SIGKILL, and is started again/);
});

test("a binary that does not read holds up no event loop, and nothing is lost", async (t) => {
  const { app, queue } = setUp();
  const emitted = gate();
  const chatty = app.task("chatty", { queue }, () => {});
  app.middleware((ctx) => {
    process.kill(binary, "SIGSTOP");
    for (let n = 0; n < 100; n++) ctx.emit([n, "é".repeat(10_000)]);
    emitted.open();
  });
  await working(t, app);
  const [binary] = binaries(process.pid);
  const { id } = await chatty.enqueue(db);
  await emitted;
  process.kill(binary, "SIGCONT");
  await ending(app, id);
  const numbers = (await feed(app, id)).map(([, [n]]) => n);
  assert.deepEqual(numbers, [...Array(100).keys()]);
});

test("a stop does not wait for ever for a job that ignores it, and keeps that job's lease", async (t) => {
  const { app, queue } = setUp();
  const [started, mayEnd] = [gate(), gate()];
  const deaf = app.task("deaf", { queue }, () => (started.open(), mayEnd));
  const worker = await working(t, app, { flags: ["--kill-after=50ms"] });
  const { id } = await deaf.enqueue(db);
  await started;
  await worker.stop();
  assert.equal((await app.job(db, id)).state, "running");
  mayEnd.open();
  assert.equal((await reaches(app, id, "ready")).attempt, 0);
});

test("untilEmpty works off a backlog and stops, and a bad option is refused", async (t) => {
  const { app, greet } = setUp();
  const { id } = await greet.enqueue(db, { name: "Ada" });
  await (
    await working(t, app, { untilEmpty: true })
  ).stopped;
  assert.equal((await app.job(db, id)).state, "completed");
  const { child } = rig(t, { FLAGS: "--no-such-flag" });
  assert.equal(await child.exited, 1);
  await child.says(/no-such-flag[^]*pgrondo run ended with status 2/);
});

test("a stop hook that throws keeps neither the other hooks from running nor the process alive", async (t) => {
  const { app, queue } = setUp();
  const program = `
    const app = new (require("pgrondo").App)();
    setInterval(() => {}, 1000);
    app.onStop(() => console.log("flushed"));
    app.onStop(() => Promise.reject(new Error("the pool has ended")));
    app.serve({ queues: ["${queue}"], untilEmpty: true });`;
  const child = launch(t, app, ["node", "--eval", program], { cwd: here(".") });
  await child.says(/flushed/);
  assert.equal(await child.closed, 1);
  assert.match(child.log, /a stop hook threw Error: the pool has ended/);
});
