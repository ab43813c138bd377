// The handler for a pool with a url. The standardwebhooks package signs what a test posts itself.
import assert from "node:assert/strict";
import { randomBytes, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";
import { fastify } from "fastify";
import pg from "pg";
import { Fatal, Retry, Snooze } from "pgrondo";
import { Webhook } from "standardwebhooks";
import { db, setUp, url } from "./database.mjs";
import { gate, until } from "./workers.mjs";

const newSecret = () => `whsec_${randomBytes(24).toString("base64")}`;
const secret = newSecret();

function delivery(job, { key = secret, age = 0, body } = {}) {
  const frame = { type: "job", id: 7, queue: "q", attempt: 1, max_attempts: 3, lease: "1", ...job };
  const [text, at] = [body ?? JSON.stringify(frame), new Date(Date.now() - age * 1000)];
  const headers = {
    "webhook-id": "job_7",
    "webhook-timestamp": String(Math.floor(at / 1000)),
    "webhook-signature": new Webhook(key).sign("job_7", at, text),
  };
  return { method: "POST", headers, body: text };
}

async function listen(t, listener) {
  const server = createServer(listener).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}/`;
}

const WAYS = {
  fetch: async (_, handler) => (init) =>
    handler(new Request("http://127.0.0.1/", init), { params: {} }),
  "node:http": async (t, handler) => {
    const address = await listen(t, handler);
    return (init) => fetch(address, init);
  },
};

for (const [way, serve] of Object.entries(WAYS)) {
  test(`${way}: only a fresh delivery with a right signature runs`, async (t) => {
    const { app } = setUp();
    let runs = 0;
    app.task("count", () => ++runs);
    const old = newSecret();
    const post = await serve(t, app.handler({ secret: [old, secret] }));
    const job = { kind: "count", args: "é😀" };
    const good = delivery(job);
    const withHeaders = (headers) => ({ ...good, headers: { ...good.headers, ...headers } });
    for (const [status, init] of [
      [401, delivery(job, { key: newSecret() })],
      [401, delivery(job, { age: 400 })],
      [401, delivery(job, { age: -400 })],
      [401, { ...good, body: good.body.replace("é", "e") }],
      [401, { ...good, headers: {} }],
      [401, withHeaders({ "webhook-id": "job_8" })],
      [401, withHeaders({ "webhook-signature": "v1," })],
      [405, { method: "GET" }],
      [400, delivery(job, { body: "{" })],
      [400, delivery(job, { body: "null" })],
    ]) {
      const response = await post(init);
      assert.deepEqual([response.status, response.headers.get("pgrondo-outcome")], [status, null]);
    }
    assert.equal(runs, 0);
    const rotating = `v1,AAAA ${good.headers["webhook-signature"]}`;
    for (const init of [
      good,
      delivery(job, { key: old }),
      withHeaders({ "webhook-signature": rotating }),
    ]) {
      const response = await post(init);
      assert.equal(response.headers.get("pgrondo-outcome"), "1");
      assert.deepEqual(await response.json(), { type: "completed", id: 7, result: runs });
    }
    assert.equal(runs, 3);
  });

  test(`${way}: the answer carries every outcome, and says what needs a database`, async (t) => {
    const { app } = setUp();
    const cases = [
      [() => Promise.reject(new Fatal("no")), { type: "failed", fatal: true }],
      [() => Promise.reject(new Retry("no", { delay: "5m" })), { type: "failed", delay: "5m" }],
      [
        () => Promise.reject(new Snooze(9, { scope: "key" })),
        { type: "snoozed", delay: 9, scope: "key" },
      ],
      [(ctx) => ctx.progress(0.5), { type: "completed" }],
      [(ctx) => ctx.step("a", assert.fail), { type: "failed", fatal: true }, /database connection/],
      [(ctx) => ctx.emit(1), { type: "failed", fatal: true }, /database connection/],
    ];
    app.task("case", (n, ctx) => cases[n][0](ctx));
    const post = await serve(t, app.handler({ secret }));
    for (const [n, [, expected, cause = /^/]] of cases.entries()) {
      const response = await post(delivery({ kind: "case", args: n, steps: {} }));
      const { error = "", ...rest } = await response.json();
      assert.deepEqual(rest, { id: 7, ...expected });
      assert.match(error, cause);
    }
    const unknown = await post(delivery({ kind: "newer" }));
    assert.deepEqual(await unknown.json(), { type: "unknown_kind", id: 7 });
  });

  test(`${way}: a closed connection and a timeout stop the task`, async (t) => {
    const { app } = setUp();
    const [started, reasons] = [gate(), []];
    app.task("waits", async (_, ctx) => {
      started.open();
      await once(ctx.signal, "abort");
      reasons.push(ctx.stopReason);
    });
    const post = await serve(t, app.handler({ secret }));
    const connection = new AbortController();
    const posted = post({ ...delivery({ kind: "waits" }), signal: connection.signal }).catch(
      () => {},
    );
    await started;
    connection.abort();
    await posted;
    await until("the stop", () => reasons.length > 0);
    await post(delivery({ kind: "waits", timeout: 0.01 }));
    assert.deepEqual(reasons, ["lost", "timeout"]);
  });
}

test("an endless body is cut off, and a consumed one is explained", async (t) => {
  const { app } = setUp();
  const handler = app.handler({ secret });
  const good = delivery({ kind: "greet", args: { name: "Ada" } });
  const part = new Uint8Array(1 << 20);
  const body = new ReadableStream({ pull: (stream) => stream.enqueue(part) });
  const endless = new Request("http://127.0.0.1/", { ...good, body, duplex: "half" });
  assert.equal((await handler(endless)).status, 413);

  const address = await listen(t, async (request, response) => {
    const bytes = await buffer(request);
    request.body = request.url === "/raw" ? bytes : JSON.parse(bytes);
    await handler(request, response);
  });
  assert.equal((await (await fetch(`${address}raw`, good)).json()).result, "Hello, Ada!");
  assert.match(await (await fetch(address, good)).text(), /body parser/);
});

test("in Fastify the handler goes in onRequest, ahead of the body parser", async (t) => {
  const handler = setUp().app.handler({ secret });
  const web = fastify();
  t.after(() => web.close());
  const onRequest = (request, reply) => handler(request.raw, reply.hijack().raw);
  web.post("/jobs", { onRequest }, () => {});
  const address = await web.listen({ host: "127.0.0.1", port: 0 });
  const good = delivery({ kind: "greet", args: { name: "Ada" } });
  good.headers["content-type"] = "application/json";
  assert.equal((await (await fetch(`${address}/jobs`, good)).json()).result, "Hello, Ada!");
});

test("a handler needs a secret, and never shows it", () => {
  for (const secret of [undefined, "", [], "whsec_", "not-base64!", "hunter2"]) {
    assert.throws(() => setUp().app.handler({ secret }), /^TypeError: .*the form whsec_BASE64$/);
  }
});

/** Posts a claimed job, which shares its ticket, to a handler whose pool has one connection. */
async function onOnePool(t, handle, { through = (pool) => pool, signal } = {}) {
  const { app, queue } = setUp();
  const pool = new pg.Pool({ connectionString: url, max: 1 });
  const held = new Set();
  t.after(() => (held.forEach((client) => client.release(true)), pool.end()));
  const transact = async (work) => {
    const client = await pool.connect();
    held.add(client);
    try {
      await client.query("BEGIN");
      await work(client);
      await client.query("COMMIT");
    } finally {
      await client.query("ROLLBACK");
      if (held.delete(client)) client.release();
    }
  };
  const task = app.task("pay", { queue }, (_, ctx) => handle(ctx, transact));
  const [{ id }] = await task.enqueueMany(db, [1, 2]);
  const lease = String(id);
  const claim = `SELECT FROM ${pg.escapeIdentifier(app.schema)}.claim($1, $2, $3, 2)`;
  await db.query(claim, [queue, randomUUID(), lease]);
  const init = delivery({ kind: "pay", id, lease, schema: app.schema, steps: {} });
  const request = new Request("http://127.0.0.1/", { ...init, signal });
  // A request passes its signal's abort on only while something holds the request.
  t.after(() => request);
  const response = await app.handler({ secret, db: through(pool) })(request);
  return { outcome: await response.json(), job: await app.job(db, id) };
}

const BEFORE_THE_LIMIT = { timeout: 20_000 };

test(
  "a task completes on the last connection of the handler's pool",
  BEFORE_THE_LIMIT,
  async (t) => {
    const { job } = await onOnePool(t, async (ctx, transact) => {
      ctx.log("written first");
      await ctx.isolate();
      await transact((tx) => (ctx.progress(0.5), ctx.complete(tx, 7)));
    });
    assert.deepEqual([job.state, job.result], ["completed", 7]);
    const plain = await onOnePool(t, (ctx, transact) => transact((tx) => ctx.complete(tx, 8)));
    assert.equal(plain.job.result, 8);
  },
);

test("an early isolate that fails or hangs fails no job", BEFORE_THE_LIMIT, async (t) => {
  for (const query of [() => Promise.reject(new Error("down")), () => gate()]) {
    const options = { through: () => ({ query }) };
    assert.equal((await onOnePool(t, () => 7, options)).outcome.result, 7);
  }
  let calls = 0;
  const through = (pool) => ({
    query: (...call) => (calls++ === 0 ? Promise.reject(new Error("down")) : pool.query(...call)),
  });
  const { job } = await onOnePool(t, (ctx) => ctx.complete(db, 7), { through });
  assert.deepEqual([job.result, calls], [7, 2]);
});

for (const [name, call] of Object.entries({
  step: (ctx) => ctx.step("inside", () => 1),
  log: (ctx, tx) => (ctx.log("inside"), ctx.complete(tx)),
})) {
  test(`a ${name} on an exhausted pool gives up after 30 s`, BEFORE_THE_LIMIT, async (t) => {
    const { setTimeout } = globalThis;
    let [limits, code] = [0, undefined];
    const hurried = (fire, ms, ...rest) =>
      ms === 30_000 ? setTimeout(() => (limits++, fire())) : setTimeout(fire, ms, ...rest);
    const { outcome, job } = await onOnePool(t, (ctx, transact) =>
      transact(async (tx) => {
        t.mock.method(globalThis, "setTimeout", hurried);
        for (const fraction of [0.1, 0.2]) ctx.progress(fraction);
        await call(ctx, tx).catch((error) => ((code = error.code), Promise.reject(error)));
      }),
    );
    assert.deepEqual(
      [outcome.type, code, job.state, limits],
      ["failed", "unavailable", "running", 1],
    );
    assert.match(outcome.error, /30 s.*a pool of its own/);
  });

  test(
    `a ${name} on an exhausted pool ends when the job is stopped`,
    BEFORE_THE_LIMIT,
    async (t) => {
      const stop = new AbortController();
      let saved;
      const handle = async (ctx, transact) => {
        const hung = transact((tx) => (setImmediate(() => stop.abort()), call(ctx, tx)));
        await assert.rejects(hung, { code: "unavailable" });
        await ctx.saveCheckpoint("after the stop");
        saved = await ctx.checkpoint();
      };
      await onOnePool(t, handle, { signal: stop.signal });
      assert.equal(saved, "after the stop");
    },
  );
}
