// The Node worker's tasks. tasks.py says what each kind does.
import { existsSync, openSync, readFileSync, writeSync } from "node:fs";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";

const { env } = process;
const require = createRequire(new URL("../../sdk/node/", import.meta.url));
const { App, ChildFailed, Fatal, Snooze } = require(env.CHAOS_NODE_SDK);

const MOMENT_MS = 5;
const app = new App({ name: "chaos-node" });
const journal = openSync(`${env.CHAOS_WORKER}.runs`, "a");
const prefix = `${env.CHAOS_WORKER}/${process.pid}.${Date.now()}`;
let serial = 0;

function note(event, n, ctx, run, saw = null) {
  // The clock has whole milliseconds. Rounded inwards, no run seems early or to overlap another.
  const at = (Date.now() + (event === "start" ? 1 : 0)) / 1000;
  writeSync(journal, `${event} ${n} ${ctx.id} ${run} ${at} ${JSON.stringify(saw)}\n`);
}

function start(ctx, n) {
  const run = `${prefix}.${serial++}`;
  note("start", n, ctx, run);
  return run;
}

let pools;

/** pg knows of one host, so there is a pool for each server. */
function openPools() {
  const { Pool } = require("pg");
  const [, user, password, hosts, query] = env.DATABASE_URL.match(/\/\/(.*):(.*)@(.*?)\/\w+(.*)/);
  const authority = new URLSearchParams(query).get("sslrootcert");
  return hosts.split(",").map((address) => {
    const [host, port] = address.split(":");
    const pool = new Pool({
      ...{ host, port, user, password: decodeURIComponent(password), database: "postgres" },
      ssl: authority ? { host, ca: readFileSync(authority) } : false,
      max: 4,
      idleTimeoutMillis: 1000,
    });
    // A lost connection fails its query too.
    const ignore = () => {};
    return pool.on("error", ignore).on("connect", (client) => client.on("error", ignore));
  });
}

function primary() {
  const ifPrimary = async (pool) => {
    const { rowCount } = await pool.query("SELECT WHERE NOT pg_is_in_recovery()");
    if (rowCount === 0) throw new Error("this server is a standby");
    return pool;
  };
  return Promise.any((pools ??= openPools()).map(ifPrimary));
}

async function snoozeOnce(ctx, ...options) {
  if ((await ctx.checkpoint()) !== null) return;
  await ctx.saveCheckpoint(true);
  throw new Snooze(`${10 * MOMENT_MS}ms`, ...options);
}

const sleepUntilStopped = ({ signal }) => sleep(3_600_000, null, { signal });
const callChildren = (ctx, how) => ctx.gather("children", ctx.meta.children, how);

const bodies = {
  work: () => sleep(MOMENT_MS),
  flaky(ctx) {
    if (ctx.attempt === 1) throw new Error("a first attempt fails");
  },
  fatal() {
    throw new Fatal("as planned");
  },
  snooze: (ctx) => snoozeOnce(ctx),
  slow: (ctx) => (ctx.attempt === 1 ? sleepUntilStopped(ctx) : null),
  hang: sleepUntilStopped,
  async gated(ctx, n) {
    while (!existsSync(`gate-${n}`)) await sleep(MOMENT_MS);
  },
  async loud() {
    const lines = `${"x".repeat(4095)}\n`.repeat(128);
    await new Promise((written) => process.stderr.write(lines, written));
  },
  async flow(ctx, n) {
    const stored = await ctx.step("first", () => n);
    ctx.progress(0.5, "half way");
    await ctx.sleep("nap", `${10 * MOMENT_MS}ms`);
    if (stored !== n || (await ctx.waitForSignal("go")) !== n) {
      throw new Fatal("it got another job's step or signal");
    }
  },
  throttled: (ctx) => snoozeOnce(ctx, { scope: "key" }),
  killed() {
    if (!env.PGRONDO_POOL) throw new Error("no supervisor would replace this process");
    process.kill(process.pid, "SIGKILL");
  },
  callback: (ctx) => ctx.meta.batch,
  async parent(ctx) {
    const results = await callChildren(ctx, { returnErrors: true });
    return results.map((each) => (each instanceof ChildFailed ? each.state : each));
  },
  async doomed_parent(ctx) {
    await callChildren(ctx, { detach: ctx.meta.detach });
    await ctx.waitForSignal("nobody sends this");
  },
  async cancel_parent(ctx) {
    const sql = `SELECT pgrondo.cancel($1)
      WHERE EXISTS (SELECT FROM pgrondo.called_jobs($1))
         OR EXISTS (SELECT FROM pgrondo.results(ARRAY[$1::bigint]))`;
    const { rowCount } = await (await primary()).query(sql, [ctx.meta.parent]);
    if (rowCount === 0) throw new Snooze(`${40 * MOMENT_MS}ms`);
  },
  async choose(ctx) {
    const { name, payload } = await ctx.waitForAny(["approve", "reject"]);
    return [name, payload];
  },
  async stumble(ctx) {
    for (let step = 0; step < ctx.meta.steps; step++) {
      let isNew = false;
      await ctx.step(String(step), () => (isNew = true));
      if (isNew) throw new Error("it stumbles");
    }
  },
  async chatty(ctx, n, run) {
    for (let line = 0; line < ctx.meta.lines; line++) {
      ctx[line % 2 ? "emit" : "log"](`${run} ${line}`);
      await sleep(MOMENT_MS);
    }
  },
};

for (const [kind, body] of Object.entries(bodies)) {
  app.task(kind, async ({ n }, ctx) => {
    const run = start(ctx, n);
    note("end", n, ctx, run, await body(ctx, n, run));
    return run;
  });
}

app.task("plain", ({ n }, ctx) => void start(ctx, n));

app.task("effect", async ({ n }, ctx) => {
  const run = start(ctx, n);
  note("end", n, ctx, run);
  const client = await (await primary()).connect();
  try {
    await client.query("BEGIN");
    await client.query("INSERT INTO app.effect VALUES ($1)", [n]);
    await ctx.complete(client, run);
    await client.query("COMMIT");
  } finally {
    // Closing it ends a transaction that failed.
    client.release(true);
  }
  return run;
});

app.task("notice", ({ job }, ctx) => {
  const run = start(ctx, ctx.meta.n);
  note("end", ctx.meta.n, ctx, run, job);
  return run;
});

// The first release has no topics and no chunks.
if (app.subscribe) {
  app.task("chunked", { chunk: 4, chunkWait: `${10 * MOMENT_MS}ms` }, (jobs) => {
    for (const job of jobs) {
      const run = start(job, job.args.n);
      note("end", job.args.n, job, run, jobs.length);
      if (job.meta.fails) job.fail(new Fatal("as planned"));
      else job.succeed(run);
    }
  });
  const options = { queue: "node", maxAttempts: 1000, backoff: "20ms" };
  const subscriber = app.task("subscriber", options, ({ n }, ctx) => {
    const run = start(ctx, n);
    note("end", n, ctx, run, ctx.meta.topic);
    return run;
  });
  app.subscribe("of node's code", "invoice.#", subscriber);
  app.schedule("renamed-node", "@every 5000w", { kind: "plain", args: { n: 0 } });
}

async function answer(request, response) {
  const db = await primary().catch(() => null);
  if (db) await app.handler({ secret: env.CHAOS_SECRET, db })(request, response);
  else response.writeHead(503).end();
}

if (env.CHAOS_LISTENER) createServer(answer).listen({ fd: Number(env.CHAOS_LISTENER) });
else app.serve(JSON.parse(env.CHAOS_SERVE ?? "{}"));
