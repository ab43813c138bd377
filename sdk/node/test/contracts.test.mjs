// The producer's side: contracts and their schemas, hooks, topics, feeds and waits.
import assert from "node:assert/strict";
import { test } from "node:test";
import { App, currentJob, Fatal, JobFailed, SchemaError, WaitTimeout } from "pgrondo";
import { drain, enqueued, recorder } from "pgrondo/testing";
import * as v from "valibot";
import { z } from "zod";
import { db as client, setUp } from "./database.mjs";
import { db, ending, gate, outcomes, until, working } from "./workers.mjs";

const noDatabase = () => assert.fail("it reached the database");

test("a producer needs only the contract, and the handler gets what the schema makes", async () => {
  const { app: worker, queue } = setUp();
  const remind = new App({ schema: worker.schema }).contract("remind", {
    args: z.object({ at: z.coerce.date(), times: z.number().default(2) }),
    result: z.object({ year: z.number(), times: z.number() }),
    queue,
    maxAttempts: 3,
  });
  worker.task(remind, ({ at, times }) => ({ year: at.getUTCFullYear(), times, extra: "dropped" }));
  const { id } = await remind.enqueue(db, { at: new Date("2031-05-06") });
  assert.equal((await worker.job(db, id)).maxAttempts, 3);
  await drain(worker, db);
  assert.deepEqual(await remind.wait(db, id), { year: 2031, times: 2 });
});

for (const [library, args] of Object.entries({
  zod: z.object({ to: z.object({ name: z.string() }) }),
  valibot: v.object({ to: v.object({ name: v.string() }) }),
})) {
  test(`${library}: bad args are refused at each way in, and again before the handler`, async () => {
    const { app, queue } = setUp();
    const mail = app.task("mail", { args, queue }, () => assert.fail("the handler ran"));
    const [good, bad] = [{ to: { name: "Ada" } }, { to: { name: 7 } }];
    const refusal = { name: "SchemaError", message: /the args of mail: to\.name: / };
    await assert.rejects(mail.enqueue(noDatabase, bad), refusal);
    await assert.rejects(mail.options({ delay: 1 }).enqueue(noDatabase, bad), SchemaError);
    await assert.rejects(mail.enqueueMany(noDatabase, [good, bad]), /mail at index 1: to\.name/);
    assert.throws(() => mail.job(bad), refusal);
    assert.throws(() => mail.statement(bad), refusal);

    const { id } = await app.enqueue(db, "mail", bad, { queue });
    await drain(app, db, { throwErrors: false });
    assert.deepEqual(await outcomes(app, id), ["dead"]);
    assert.match((await app.job(db, id)).error, /^Fatal: .*the args of mail: to\.name: /);
  });
}

test("args are checked as the worker will see them, so a Date is a text", async () => {
  const strict = setUp().app.contract("strict", { args: z.object({ at: z.date() }) });
  await assert.rejects(strict.enqueue(noDatabase, { at: new Date() }), /at: .*received string/);
});

test("an asynchronous schema is awaited, and refused where it cannot be", async () => {
  const { app, queue } = setUp();
  const args = z.string().refine(async (name) => name !== "root", "is reserved");
  const add = app.task("add", { args, queue }, (name) => name.toUpperCase());
  await assert.rejects(add.enqueue(noDatabase, "root"), /is reserved/);
  assert.throws(() => add.job("ada"), /is asynchronous/);
  const { id } = await add.enqueue(db, "ada");
  await drain(app, db);
  assert.equal(await add.wait(db, id), "ADA");
});

test("a result that the contract refuses ends the job, with no second attempt", async () => {
  const { app, queue } = setUp();
  const count = app.task(app.contract("count", { result: z.number(), queue }), async () => "many");
  const { id } = await count.enqueue(db);
  await assert.rejects(drain(app, db), /the result of count/);
  assert.deepEqual(await outcomes(app, id), ["dead"]);
});

test("a result that went to ctx.complete is checked there, and need not be returned", async () => {
  const { app, queue } = setUp();
  const contract = app.contract("pay", { result: z.number().transform((n) => n * 100), queue });
  const pay = app.task(contract, async (_, ctx) => {
    await assert.rejects(ctx.complete(client, "many"), /the result of pay/);
    await ctx.complete(client, 12);
  });
  const { id } = await pay.enqueue(db);
  await drain(app, db);
  assert.equal(await pay.wait(db, id), 1200);
});

test("middleware that calls next again gives the schema the same args", async () => {
  const { app, queue } = setUp();
  const args = z.number().transform((n) => n * 100);
  const cents = app.task("cents", { args, queue }, (n) => n);
  app.middleware(async (ctx, next) => {
    const results = [await next(), await next()];
    ctx.args = 7;
    return [...results, await next(), await next()];
  });
  const { id } = await cents.enqueue(db, 5);
  await drain(app, db);
  assert.deepEqual(await cents.wait(db, id), [500, 500, 700, 700]);
});

test("a job of a chunk that completed itself need not succeed too", async () => {
  const { app, queue } = setUp();
  const contract = app.contract("pay", { result: z.number().transform((n) => n * 100), queue });
  const pay = app.task(contract, { chunk: 2 }, async (jobs) => {
    for (const job of jobs) await job.complete(client, job.args);
  });
  const ids = (await pay.enqueueMany(db, [1, 2])).map(({ id }) => id);
  await drain(app, db);
  assert.deepEqual(await app.waitAll(db, ids), [100, 200]);
});

test("a result that middleware gives is checked, and the handler's is checked once", async () => {
  const { app, queue } = setUp();
  const contract = app.contract("pay", { result: z.number().transform((n) => n * 100), queue });
  const pay = app.task(contract, () => 5);
  const ways = {
    passes: [(next) => next(), 500],
    silent: [async (next) => void (await next()), 500],
    twice: [async (next) => (await Promise.all([next(), next()]))[0], 500],
    cached: [() => 7, 700],
    wrong: [(next) => next().then(String), "dead"],
    skips: [() => {}, "dead"],
  };
  app.middleware((ctx, next) => ways[ctx.args][0](next));
  for (const [way, [, expected]] of Object.entries(ways)) {
    const { id } = await pay.enqueue(db, way);
    await drain(app, db, { throwErrors: false });
    const { result, state } = await app.job(db, id);
    assert.equal(result ?? state, expected, way);
  }
});

test("an option in the wrong place is refused when it is given", () => {
  const app = new App();
  assert.throws(() => app.contract("a", { args: { name: "string" } }), /Standard Schema/);
  assert.throws(() => app.contract("a", { chunk: 5 }), /chunk goes with the handler/);
  assert.throws(() => app.task(app.contract("a"), { priority: 1 }, () => {}), /in the contract/);
});

test("options lie in layers: the app's, the task's and the call's", () => {
  const app = new App({ defaults: { maxAttempts: 5, priority: 4, timeout: 9, meta: { a: 1 } } });
  const { options } = app.contract("a", { priority: 2, meta: { b: 2 } }).job({}, { timeout: null });
  assert.deepEqual(options, { maxAttempts: 5, priority: 2, timeout: null, meta: { a: 1, b: 2 } });
});

test("an enqueue hook stamps every job, whichever way it is made, and can refuse one", async () => {
  const { app, greet, queue } = setUp();
  app.onEnqueue(({ args, meta }) => {
    if (args.name === "root") throw new Error("not root");
    meta.by = currentJob()?.kind ?? args.name ?? "nobody";
  });
  const parent = app.task("parent", { queue }, async (_, ctx) => {
    await ctx.enqueue(greet.job());
    await ctx.call("child", greet.job());
  });
  await app.setSubscription(db, queue, queue, greet);
  await greet.enqueueMany(db, [{ name: "a" }, { name: "b" }]);
  await app.enqueueJobs(db, [greet.job({ name: "c" })]);
  await app.publish(db, queue, { name: "d" });
  await parent.enqueue(db);
  await assert.rejects(greet.enqueue(noDatabase, { name: "root" }), /not root/);
  await drain(app, db);
  const stamps = (await enqueued(app, db, { queue })).map((job) => job.meta.by);
  assert.deepEqual(stamps.slice(0, 7), ["a", "b", "c", "d", "nobody", "parent", "parent"]);
  app.onEnqueue(async () => {});
  await assert.rejects(greet.enqueue(recorder()), /must not be async/);
});

test("a publish gives each subscriber a job, with that task's defaults", async () => {
  const { app, greet, queue } = setUp();
  const audit = app.task("audit", { queue, priority: 5 }, (_, ctx) => ctx.meta.topic);
  await app.setSubscription(db, `${queue} 1`, `${queue}.*`, greet);
  await app.setSubscription(db, `${queue} 2`, `${queue}.#`, audit, { maxAttempts: 2 });
  const ids = await app.publish(db, `${queue}.paid`, { name: "Ada" }, { key: "acme" });
  const { priority, maxAttempts, key } = await app.job(db, ids[1]);
  assert.deepEqual([priority, maxAttempts, key], [5, 2, "acme"]);
  await drain(app, db);
  assert.deepEqual(await app.waitAll(db, ids), ["Hello, Ada!", `${queue}.paid`]);
  assert.equal(await app.removeSubscription(db, `${queue} 2`), true);
  assert.deepEqual(await app.publish(db, `${queue}.eu.paid`), []);
  await assert.rejects(app.publish(db, "a.*"), /topic/);
  await assert.rejects(app.publish(noDatabase, "a", {}, { queue }), /takes no queue/);
  assert.throws(() => app.subscribe("a", "a", greet.job()), /and no args/);
});

test("a named app's schedules and subscriptions follow its code", async (t) => {
  const { app, queue } = setUp();
  const release = (name) => {
    const named = new App({ schema: app.schema, name: queue });
    const report = named.task("report", { queue }, () => {});
    named.schedule(`${queue} ${name}`, "@yearly", report.job(), { jitter: "1m" });
    named.subscribe(`${queue} ${name}`, "yearly.#", report);
    return working(t, named);
  };
  const declares = (name) =>
    until(`only ${name} to be declared`, async () => {
      const all = [...(await app.schedules(db)), ...(await app.subscriptions(db))];
      const owned = all.filter((each) => each.app === queue);
      return owned.length === 2 && owned.every((each) => each.name.endsWith(name)) && owned;
    });
  const first = await release("old");
  assert.equal((await declares("old"))[0].jitter, 60);
  await first.stop();
  await release("new");
  await declares("new");
});

test("onDead, a rate for each key, a back-off and a signal by unique key reach SQL", async () => {
  const { app, greet, fail, queue } = setUp();
  const deaths = [];
  const page = app.task("page", { queue, uniqueKey: "page" }, (death) => void deaths.push(death));
  const { id } = await fail.enqueue(db, { n: 7 }, { onDead: page });
  const metered = greet.options({ key: "acme", keyRate: "1/h", keyBurst: 3, cost: 2 });
  await metered.enqueueMany(db, [{}, {}]);
  await app.backOff(db, queue, "1h", { key: "held" });
  await greet.enqueue(db, {}, { key: "held" });
  const order = app.task("order", { queue }, (_, ctx) => ctx.waitForSignal("paid"));
  const waiting = await order.enqueue(db, {}, { uniqueKey: "o-1" });
  assert.equal(await app.signalUnique(db, "order", "o-1", "paid", 12, queue), true);
  await drain(app, db, { throwErrors: false });
  const [{ error, ...death }] = deaths;
  assert.deepEqual([deaths.length, death], [1, { job: id, kind: "fail", queue }]);
  assert.match(error, /order 7 is missing/);
  const greeted = await enqueued(app, db, { queue, kind: "greet", state: "completed" });
  assert.deepEqual([greeted.length, greeted[0].key], [1, "acme"]);
  assert.equal(await order.wait(db, waiting.id), 12);
  await assert.rejects(app.backOff(noDatabase, queue, 1, { key: undefined }), /give it a value/);
});

test("the end of a queue's back-off is a date", async () => {
  const { app, queue } = setUp();
  await app.backOff(db, queue, "1h");
  const { backedOffUntil } = (await app.queues(db)).find((each) => each.queue === queue);
  assert.ok(backedOffUntil instanceof Date && backedOffUntil > new Date());
});

test("a unique key is looked up in the queue of the contract that is given", async () => {
  const { app, queue } = setUp();
  const order = app.contract("order", { queue });
  app.task(order, (_, ctx) => ctx.waitForSignal("paid"));
  const [paid, dropped] = await app.enqueueJobs(db, [
    order.job({}, { uniqueKey: "o-1" }),
    order.job({}, { uniqueKey: "o-2" }),
  ]);
  assert.equal(await app.signalUnique(db, order, "o-1", "paid", 0, "elsewhere"), false);
  assert.equal(await app.signalUnique(db, order, "o-1", "paid", 12), true);
  assert.equal(await app.cancelUnique(db, order, "o-2"), true);
  await drain(app, db);
  assert.equal(await order.wait(db, paid.id), 12);
  assert.equal((await app.job(db, dropped.id)).state, "cancelled");
});

async function values(entries) {
  const seen = [];
  for await (const { value } of entries) seen.push(value);
  return seen;
}

test("a feed is followed live, across pages and attempts, and resumed by seq", async (t) => {
  const { app, queue } = setUp();
  const heard = gate();
  const numbers = Array.from({ length: 2100 }, (_, n) => n);
  const count = app.task("count", { queue, backoff: 0 }, async (_, ctx) => {
    if (ctx.attempt > 1) return numbers.slice(1).forEach((n) => ctx.emit(n));
    ctx.emit(0);
    await heard;
    throw new Error("once more");
  });
  await working(t, app);
  const { id } = await count.enqueue(db);
  const entries = [];
  for await (const entry of app.watch(db, id)) {
    heard.open();
    entries.push(entry);
  }
  const emitted = entries.filter(({ type }) => type === "emit").map(({ value }) => value);
  assert.deepEqual(emitted, numbers);
  assert.ok(entries.every(({ seq, at }, n) => seq === n + 1 && at instanceof Date));
  const after = entries.length - 2;
  assert.deepEqual(await values(app.watch(db, id, { after })), [2098, 2099]);
  assert.deepEqual(await values(app.watch(db, id, { after: String(after) })), [2098, 2099]);
  assert.deepEqual(await app.feed(db, id, { after }), entries.slice(after));
});

test("followers share their polls, each from its own place", async () => {
  const { app, queue } = setUp();
  const say = app.task("say", { queue }, (word, ctx) => [1, 2].forEach((n) => ctx.emit(word + n)));
  const ids = (await say.enqueueMany(db, ["a", "b"])).map(({ id }) => id);
  await drain(app, db);
  let polls = 0;
  const counted = { query: (...call) => (polls++, db.query(...call)) };
  const places = Array.from({ length: 1000 }, (_, n) => [n % 2, n % 3]);
  const seen = await Promise.all(
    places.map(([job, after]) => values(app.watch(counted, ids[job], { after }))),
  );
  const expected = places.map(([job, after]) => [1, 2].slice(after).map((n) => "ab"[job] + n));
  assert.deepEqual(seen, expected);
  assert.ok(polls < 10, `${polls} polls`);
});

test("a follower ends on a timeout, an abort and an unknown job", async () => {
  const { app, greet } = setUp();
  const { id } = await greet.enqueue(db);
  await assert.rejects(values(app.watch(db, id, { timeout: 0 })), WaitTimeout);
  const stop = new AbortController();
  const following = values(app.watch(db, id, { signal: stop.signal }));
  stop.abort(new Error("gone"));
  await assert.rejects(following, /gone/);
  await assert.rejects(values(app.watch(db, 2 ** 50)), RangeError);
  await assert.rejects(values(app.watch(noDatabase, id, { after: "last" })), /an entry's seq/);
});

test("waitAll keeps the order, and throws a failure or returns it", async () => {
  const { app, greet, fail } = setUp();
  const jobs = await app.enqueueJobs(db, [fail.job({ n: 1 }), greet.job({ name: "Ada" })]);
  await assert.rejects(drain(app, db), Fatal);
  const [failed, greeted] = jobs.map(({ id }) => id);
  await assert.rejects(app.waitAll(db, [greeted, failed]), JobFailed);
  await drain(app, db);
  const [result, error] = await app.waitAll(db, [greeted, failed], { returnErrors: true });
  assert.deepEqual([result, error.state], ["Hello, Ada!", "dead"]);
});

test("a wait that its snapshot could never end is refused, but not one between transactions", async (t) => {
  const { app, greet } = setUp();
  t.after(() => client.query("ROLLBACK; RESET ALL"));
  const { id } = await greet.enqueue(db, { name: "Ada" });
  await client.query("SET default_transaction_isolation = 'repeatable read'; COMMIT; BEGIN");
  await assert.rejects(greet.wait(client, id), /at REPEATABLE READ/);
  await client.query("COMMIT");
  let polls = 0;
  const counted = { query: (...call) => (polls++, client.query(...call)) };
  const waiting = greet.wait(counted, id);
  await Promise.race([waiting, until("three polls", () => polls > 3)]);
  await drain(app, db);
  assert.equal(await waiting, (await ending(app, id)).result);
});
