// Middleware, error hooks, retry policies, stored errors, children and chunks, under a real worker.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { setTimeout as pause } from "node:timers/promises";
import axios from "axios";
import { ChildFailed, currentJob, Fatal, reportToSentry, Retry, Snooze } from "pgrondo";
import { z } from "zod";
import { describe } from "../dist/describe.js";
import { db as client, setUp } from "./database.mjs";
import { db, ending, feed, gate, outcomes, reaches, until, working } from "./workers.mjs";

const ONCE = { maxAttempts: 1 };

test("middleware wraps every attempt in order, and the current job follows the code", async (t) => {
  const { app, queue } = setUp();
  const both = gate();
  let started = 0;
  const who = app.task("who", { queue }, async () => {
    if (++started === 2) both.open();
    await both;
    return [await new Promise((resolve) => setTimeout(() => resolve(currentJob().id)))];
  });
  app.middleware(async (ctx, next) => [...(await next()), ctx.args.n]);
  app.middleware(async (_, next) => [...(await next()), "inner"]);
  const jobs = await who.enqueueMany(db, [{ n: 0 }, { n: 1 }]);
  await working(t, app, { concurrency: 2 });
  for (const [n, { id }] of jobs.entries()) {
    assert.deepEqual((await ending(app, id)).result, [id, "inner", n]);
  }
  assert.equal(currentJob(), undefined);
});

test("an error hook hears of each failure, and of nothing else", async (t) => {
  const { app, queue } = setUp();
  let hasWaited = false;
  const ways = {
    throws: () => assert.fail("boom"),
    unstorable: () => new Set(),
    timeout: async (ctx) => {
      hasWaited = true;
      await once(ctx.signal, "abort");
      ctx.throwIfCancelled();
    },
    snoozes: () => Promise.reject(new Snooze("1h")),
    sleeps: (ctx) => ctx.sleep("nap", "1h"),
    cancelled: async (ctx) => (await app.cancel(db, ctx.id), pause(9e4, null, ctx)),
  };
  const task = app.task("ways", { queue, ...ONCE }, ({ way }, ctx) => ways[way](ctx));
  const heard = {};
  const complaints = t.mock.method(console, "error", () => {});
  app.onError(() => assert.fail("a broken hook"));
  app.onError(async (error, ctx) => (heard[ctx.args.way] = await pause(5, error.message)));
  await working(t, app);
  const run = async (way, timeout = null) => {
    const { id } = await task.enqueue(db, { way }, { timeout });
    await until(way, async () => (await outcomes(app, id)).length > 0);
  };
  // A job whose time is up before this process has read it never starts.
  for (let timeout = 0.05; !hasWaited && timeout < 90; timeout *= 4) await run("timeout", timeout);
  for (const way of Object.keys(ways)) if (way !== "timeout") await run(way);
  const unstorable = "cannot store the result: JSON has no Set";
  assert.deepEqual(heard, { throws: "boom", unstorable, timeout: "timeout" });
  assert.equal(complaints.mock.callCount(), 3);
});

test("Sentry hears of a Retry only on the last attempt", async (t) => {
  const { app, queue } = setUp();
  const heard = [];
  const scope = { setTags() {}, clone: () => scope };
  reportToSentry(app, {
    getIsolationScope: () => scope,
    withIsolationScope: (_, work) => work(),
    captureException: ({ message }) => heard.push(message),
    flush: async () => {},
  });
  const task = app.task("busy", { queue, maxAttempts: 3, backoff: 0 }, (_, { attempt }) => {
    throw attempt === 2 ? new Error("down") : new Retry(`busy ${attempt}`, { delay: 0 });
  });
  await working(t, app);
  await ending(app, (await task.enqueue(db)).id);
  assert.deepEqual(heard, ["down", "busy 3"]);
});

test("a result that is too large does not repeat the work", async (t) => {
  const { app, queue } = setUp();
  const task = app.task("large", { queue, maxAttempts: 2, backoff: 0 }, () => "é".repeat(16 << 20));
  await working(t, app);
  const { id } = await task.enqueue(db, {});
  await until("it is dead", async () => (await app.job(db, id)).state === "dead");
  assert.deepEqual(await outcomes(app, id), ["dead"]);
  assert.match((await app.job(db, id)).error, /over 32 MiB/);
});

test("a retry policy chooses which errors are tried again, and when", async (t) => {
  const { app, queue } = setUp();
  const errors = {
    range: new RangeError(),
    type: new TypeError(),
    retry: new Retry("", { delay: 0 }),
  };
  const thrower = ({ error }) => Promise.reject(errors[error]);
  const options = { queue, maxAttempts: 3, backoff: "1h", retryDelay: (attempt) => attempt / 1000 };
  const tasks = [
    app.task("listed", { ...options, retryOn: [RangeError] }, thrower),
    app.task("tested", { ...options, retryOn: (error) => error === errors.range }, thrower),
  ];
  const broken = app.task("broken", { queue, retryOn: (error) => error.response.status }, thrower);
  await working(t, app);
  for (const task of tasks) {
    for (const [error, attempts] of Object.entries({ range: 3, type: 1, retry: 3 })) {
      assert.equal((await ending(app, (await task.enqueue(db, { error })).id)).attempt, attempts);
    }
  }
  const { id } = await broken.enqueue(db, { error: "range" }, { backoff: "1h" });
  assert.match(
    (await reaches(app, id, "retrying")).error,
    /^RangeError[^]*retry policy then threw/,
  );
});

test("a run option that cannot work is refused when the task is defined", () => {
  const { app } = setUp();
  for (const [options, cause] of [
    [{ retryOn: RangeError }, /array of error classes/],
    [{ retryDelay: "5s" }, /goes in backoff/],
    [{ chunk: 0.5 }, /whole number/],
    [{ chunkWait: 1 }, /needs chunk/],
    [{ chunk: 2, chunkWait: "soon" }, /not a duration/],
  ]) {
    assert.throws(() => app.task("bad", options, () => {}), cause);
  }
  assert.throws(() => new Snooze(1, { scope: "world" }), /"key" or "queue"/);
});

test("a stored error has its name, message, stack, code and causes, and no secret", async (t) => {
  const api = createServer((_, response) => response.writeHead(503).end()).listen(0, "127.0.0.1");
  await once(api, "listening");
  t.after(() => api.close());
  const headers = { Authorization: "Bearer made-up" };
  const call = () => axios.get(`http://127.0.0.1:${api.address().port}`, { proxy: false, headers });
  class PaymentError extends Error {}
  const loop = new Error("loop");
  const cases = [
    [call, /^AxiosError: Request failed with status code 503\n {4}at [^]*code: ERR_BAD_RESPONSE/],
    [
      () => call().catch((cause) => Promise.reject(new PaymentError("declined", { cause }))),
      /^PaymentError: declined\n.*running\.test\.mjs[^]*Caused by: AxiosError/,
    ],
    [() => Promise.any([call()]), /^AggregateError[^]*Caused by: AxiosError/],
    [() => Promise.reject({ status: 503, headers }), /^Object with the keys status, headers$/],
    [() => assert.fail("no postgres://app:made-up@db/shop"), /postgres:\/\/app:\*\*\*@db/],
    [() => assert.fail("no smtp://ada@example.com:made-up@mail"), /example\.com:\*\*\*@mail/],
    [() => assert.fail("no postgres://db/x?password=made-up&user=a"), /password=\*\*\*&user=a/],
    [() => assert.fail("sent Bearer made-up.0123456789_~+/= twice"), /sent Bearer \*\*\* twice/],
    [() => assert.fail("a Bearer token is missing"), /a Bearer token is missing/],
    [() => assert.fail(`Bearer made-up${"0".repeat(20e6)} is long`), /Bearer \*\*\* is long/],
    [() => Promise.reject(Object.assign(loop, { cause: loop })), /^Error: loop(?![^]*loop)/],
  ];
  const { app, queue } = setUp();
  const task = app.task("case", { queue, ...ONCE }, (n) => cases[n][0]());
  await working(t, app);
  for (const [n, [, expected]] of cases.entries()) {
    const { error } = await ending(app, (await task.enqueue(db, n)).id);
    assert.match(error, expected);
    assert.doesNotMatch(error, /made-up/);
  }
});

test("a secret is masked even where a long error is cut", () => {
  for (const secret of ["Bearer made-up-0123456789", "://a:made-up-0123456789@db"]) {
    assert.doesNotMatch(describe(`${" ".repeat(63_985)}${secret}`), /made-up/);
  }
});

test("zod's failures are grouped by what was wrong", async (t) => {
  const { app, queue } = setUp();
  const user = z.object({ email: z.email(), age: z.number() });
  const task = app.task("check", { queue, ...ONCE }, (args) => user.parse(args));
  await working(t, app);
  const jobs = await task.enqueueMany(db, [{ email: "no", age: 1 }, { email: "a@b.co" }]);
  for (const { id } of jobs) await ending(app, id);
  assert.deepEqual((await app.deadCauses(db, { queue })).map(({ cause }) => cause).sort(), [
    "ZodError: age: Invalid input: expected number, received undefined",
    "ZodError: email: Invalid email address",
  ]);
});

test("work whose result cannot be stored is not done again", async (t) => {
  const { app, queue } = setUp();
  let sent = 0;
  const send = () => (sent++, new Map());
  const options = { queue, backoff: 0 };
  const tasks = [
    app.task("plain", options, send),
    app.task("step", options, (_, ctx) => ctx.step("send", send)),
  ];
  await working(t, app);
  for (const task of tasks) {
    const job = await ending(app, (await task.enqueue(db)).id);
    assert.match(job.error, /^TypeError: cannot store the result.*JSON has no Map/);
  }
  assert.equal(sent, 2);
});

test("children run on one slot, and a failure is thrown or returned", async (t) => {
  const { app, queue, greet, fail } = setUp();
  const parent = app.task("parent", { queue }, async (_, ctx) => {
    const one = await ctx.call("one", greet.job({ name: "Ada" }));
    const jobs = [fail.job({ n: 7 }), greet.job({ name: "Bo" })];
    const [failed, second] = await ctx.gather("two", jobs, { returnErrors: true });
    assert.ok(failed instanceof ChildFailed);
    ctx.emit([one, failed.kind, failed.state, second, await ctx.gather("none", [])]);
    await ctx.call("last", fail.job({ n: 8 }));
  });
  await working(t, app);
  const { id } = await parent.enqueue(db, {}, ONCE);
  const { error } = await ending(app, id);
  assert.match(error, /^ChildFailed: child fail ended dead: Fatal: order 8 is missing/);
  const expected = ["Hello, Ada!", "fail", "dead", "Hello, Bo!", []];
  assert.deepEqual((await feed(app, id))[0], ["emit", expected]);
  assert.equal((await app.listJobs(db, { queue })).jobs.length, 5);
});

test("children that are refused end the parent at once", async (t) => {
  const { app, queue, greet } = setUp();
  const bad = greet.job({ name: "Ada" }, { priority: 99 });
  const parent = app.task("parent", { queue }, (_, ctx) => ctx.call("bad", bad));
  await working(t, app);
  const { attempt, error } = await ending(app, (await parent.enqueue(db)).id);
  assert.equal(attempt, 1);
  assert.match(error, /priority/);
});

test("what a task emits before it completes itself is in its feed", async (t) => {
  const { app, queue } = setUp();
  const task = app.task("settle", { queue }, async (_, ctx) => {
    await ctx.isolate();
    for (let n = 0; n < 200; n++) ctx.emit(n);
    await ctx.complete(client, "inside");
  });
  await working(t, app);
  const { id } = await task.enqueue(db);
  await ending(app, id);
  assert.equal((await feed(app, id)).length, 200);
});

test("each job of a chunk has its own outcome", async (t) => {
  const { app, queue } = setUp();
  const heard = [];
  app.onError((_, ctx) => heard.push(ctx.args));
  const task = app.task("some", { queue, ...ONCE, chunk: 4, chunkWait: "1m" }, async (jobs) => {
    for (const job of jobs) {
      if (job.args === "good") job.succeed(await job.step("size", () => jobs.length));
      if (job.args === "bad") job.fail(new Fatal("bad row"));
      if (job.args === "sleeps") await job.sleep("nap", 1).catch((error) => job.fail(error));
    }
    if (jobs.some(({ args }) => args === "throws")) throw new Error("the rest failed");
  });
  await working(t, app);
  const ends = async (all) => {
    const jobs = await task.enqueueMany(db, all);
    const ended = await Promise.all(jobs.map(({ id }) => ending(app, id)));
    return ended.map(({ error, result }) => error?.split(/: |\n/)[1] ?? result);
  };
  const cannotWait = "a job of a chunk cannot sleep or wait";
  assert.deepEqual(await ends(["good", "bad", "silent", "sleeps"]), [
    4,
    "bad row",
    null,
    cannotWait,
  ]);
  const rest = "the rest failed";
  assert.deepEqual(await ends(["good", "bad", "silent", "throws"]), [4, "bad row", rest, rest]);
  assert.deepEqual(heard.sort(), ["bad", "bad", "silent", "sleeps", "throws"]);
});

test("a cancel marks one job of a chunk, and a timeout interrupts the handler", async (t) => {
  const { app, queue } = setUp();
  const options = { queue, ...ONCE, chunk: 2, chunkWait: "1m" };
  const cancels = app.task("cancels", options, async ([first, second], { signal }) => {
    await Promise.all([once(first.signal, "abort"), app.cancel(db, first.id)]);
    second.succeed([signal.aborted, second.cancelled]);
  });
  const hangs = app.task("hangs", options, (_, { signal }) => pause(9e4, null, { signal }));
  await working(t, app);
  const [first, second] = await cancels.enqueueMany(db, [1, 2]);
  assert.equal((await ending(app, first.id)).state, "cancelled");
  assert.deepEqual((await ending(app, second.id)).result, [false, false]);
  for (const { id } of await hangs.enqueueMany(db, [1, 2], { timeout: "200ms" })) {
    assert.equal((await ending(app, id)).state, "dead");
  }
});

test("a snooze with a scope holds the other jobs of its key", async (t) => {
  const { app, queue } = setUp();
  const task = app.task("limited", { queue }, (isLimited) => {
    if (isLimited) throw new Snooze("1h", { scope: "key" });
  });
  await working(t, app);
  const first = await task.enqueue(db, true, { key: "acme" });
  await until("the snooze", async () => (await outcomes(app, first.id)).length > 0);
  const held = await task.enqueue(db, false, { key: "acme" });
  await ending(app, (await task.enqueue(db, false, { key: "globex" })).id);
  assert.deepEqual(await outcomes(app, held.id), []);
});

test("a huge number is still a number in the args, a step and the result", async (t) => {
  const { app, queue } = setUp();
  const huge = [1e21, -6.02214076e23, Number.MAX_VALUE];
  const echo = app.task("echo", { queue, args: z.array(z.number()) }, (args, ctx) =>
    ctx.step("keep", () => args),
  );
  const { id } = await echo.enqueue(db, huge);
  await working(t, app);
  assert.deepEqual(await echo.wait(db, id), huge);
});

test("a delay that is no duration leaves the task's own error as the cause", async (t) => {
  const { app, queue } = setUp();
  const errors = [new Retry("busy", { delay: "Wed, 21 Oct" }), new Error("down"), new Snooze(-1)];
  const call = app.task("call", { queue, ...ONCE, retryDelay: () => "whenever" }, (n) => {
    throw errors[n];
  });
  const jobs = await call.enqueueMany(db, errors.keys());
  await working(t, app);
  const [retry, policy, snooze] = await Promise.all(jobs.map(({ id }) => ending(app, id)));
  assert.match(retry.error, /^Retry: busy\n.*is not a duration/s);
  assert.match(policy.error, /^Error: down\n.*"whenever" is not a duration/s);
  assert.match(snooze.error, /^TypeError: a Snooze needs a delay: "-1" is not a duration/);
});

test("a step between complete and its commit fails, and does not wait for the task's own lock", async (t) => {
  const { app, queue } = setUp();
  const pay = app.task("pay", { queue, ...ONCE }, async (_, ctx) => {
    const tx = await db.connect();
    try {
      await tx.query("BEGIN");
      await ctx.complete(tx, "paid");
      await ctx.step("receipt", () => "sent");
    } finally {
      await tx.query("ROLLBACK");
      tx.release();
    }
  });
  const { id } = await pay.enqueue(db);
  await working(t, app);
  assert.match((await ending(app, id)).error, /completes the job is still open/);
});
