import assert from "node:assert/strict";
import { test } from "node:test";
import { JobFailed, WaitTimeout } from "pgrondo";
import { drain, enqueued } from "pgrondo/testing";
import { db, setUp } from "./database.mjs";

const named = (count) => Array.from({ length: count }, (_, name) => ({ name }));

test("a paused queue starts nothing and explains why", async () => {
  const { app, greet, queue } = setUp();
  const { id } = await greet.enqueue(db, { name: "Ada" }, { notify: false });
  await app.wake(db, queue);
  assert.equal(
    await app.pause(db, queue, { reason: "the mail server is down", pausedBy: "ops" }),
    true,
  );
  assert.equal(await drain(app, db), 0);
  assert.match((await app.explain(db, id)).detail, /ops/);
  assert.equal(await app.resume(db, queue), true);
  assert.equal(await drain(app, db), 1);
});

test("queue settings and shared rate limits take effect", async () => {
  const { app, greet, queue } = setUp();
  await app.setRateLimit(db, queue, "1/h", { burst: 2 });
  await app.configureQueue(db, queue, { keyLimit: 2, rateLimits: [queue] });
  await greet.enqueueMany(db, named(3));
  assert.equal(await drain(app, db), 2);
  const found = (await app.queues(db)).find((each) => each.queue === queue);
  assert.deepEqual([found.keyLimit, found.rateLimits, found.ready], [2, [queue], 1]);
  await app.configureQueue(db, queue, { rateLimits: null });
  await app.dropRateLimit(db, queue);
  assert.equal(await drain(app, db), 1);
});

test("dead jobs are grouped by cause and replayed", async () => {
  const { app, fail, queue } = setUp();
  const [{ id }] = await fail.enqueueMany(db, [{ n: 101 }, { n: 202 }, { n: 303 }]);
  await drain(app, db, { throwErrors: false });
  assert.equal((await app.attempts(db, id))[0].outcome, "dead");
  const [{ cause, jobs }] = await app.deadCauses(db, { queue });
  assert.equal(jobs, 3);
  assert.match(cause, /is missing/);
  assert.deepEqual(await app.changeJobs(db, "replay", { queue }, { dryRun: true }), {
    matched: 3,
    changed: 0,
  });
  assert.equal(await app.retry(db, id), true);
  assert.deepEqual(await app.changeJobs(db, "replay", { queue, cause }), {
    matched: 2,
    changed: 2,
  });
  assert.equal((await enqueued(app, db, { queue, state: "ready" })).length, 3);
});

test("a bulk change goes on until every job is done, and refuses an undefined filter", async () => {
  const { app, greet, queue } = setUp();
  await greet.enqueueMany(db, named(2500));
  await assert.rejects(app.changeJobs(db, "cancel", { queue, key: undefined }), /key is undefined/);
  assert.equal((await app.changeJobs(db, "cancel", { queue })).changed, 2500);
});

test("a schedule is saved, paused, run and removed", async () => {
  const { app, greet, queue } = setUp();
  const timezone = "Europe/Berlin";
  await app.setSchedule(db, queue, "0 3 * * *", greet.job({ name: "Ada" }), { timezone });
  await app.pauseSchedule(db, queue);
  const saved = (await app.schedules(db)).find((each) => each.name === queue);
  assert.deepEqual([saved.paused, saved.timezone, saved.queue], [true, timezone, queue]);
  await app.resumeSchedule(db, queue);
  assert.deepEqual((await app.job(db, await app.runSchedule(db, queue))).args, { name: "Ada" });
  assert.equal(await app.removeSchedule(db, queue), true);
  const instants = await app.nextInstants(db, "0 3 * * *", {
    timezone,
    count: 2,
    after: new Date("2027-03-26T12:00Z"),
  });
  assert.deepEqual(instants, [new Date("2027-03-27T02:00Z"), new Date("2027-03-28T01:00Z")]);
});

test("a batch runs its callbacks, and a cancelled one only onEnd", async () => {
  const { app, greet } = setUp();
  const callbacks = { onSuccess: greet.job({ name: "won" }), onEnd: greet.job({ name: "ended" }) };
  const [kept, dropped] = [
    await app.createBatch(db, { name: "import", ...callbacks }),
    await app.createBatch(db, callbacks),
  ];
  await greet.enqueueMany(db, named(2), { batch: String(kept) });
  await greet.enqueueMany(db, named(2), { batch: dropped });
  await app.closeBatch(db, kept);
  assert.equal(await app.cancelBatch(db, dropped), 2);
  assert.equal(await drain(app, db), 5);
  const batch = await app.batch(db, kept);
  assert.deepEqual([batch.name, batch.state, batch.completed], ["import", "completed", 2]);
  assert.equal(await app.wait(db, batch.onSuccess), "Hello, won!");
});

test("many waiters share their polls", async () => {
  const { app, greet } = setUp();
  const added = await greet.enqueueMany(db, named(50));
  const asked = [];
  let polled;
  const firstPoll = new Promise((resolve) => (polled = resolve));
  const counted = ({ text, values }) => (
    asked.push(values[0]),
    db.query(text, values).finally(polled)
  );
  const results = Promise.all(added.map(({ id }) => app.wait(counted, id)));
  await firstPoll;
  assert.deepEqual(
    asked.map((ids) => ids.split(",").length),
    [50],
  );
  await drain(app, db);
  assert.deepEqual(
    await results,
    named(50).map(({ name }) => `Hello, ${name}!`),
  );
});

test("a wait says how it failed", async () => {
  const { app, greet, fail } = setUp();
  const dead = await fail.enqueue(db, { n: 7 });
  const late = await greet.enqueue(db, { name: "Ada" }, { delay: "1h" });
  await drain(app, db, { throwErrors: false });
  await assert.rejects(
    app.wait(db, dead.id),
    (error) => error instanceof JobFailed && /order 7/.test(error.error),
  );
  await assert.rejects(app.wait(db, late.id, { timeout: "20ms" }), WaitTimeout);
  await assert.rejects(app.wait(db, late.id, { timeout: "2 months" }), /not a duration/);
  const abort = new AbortController();
  const aborted = app.wait(db, late.id, { signal: abort.signal });
  abort.abort();
  await assert.rejects(aborted, { name: "AbortError" });
  await assert.rejects(app.wait(db, 2 ** 50), /unknown/);
  assert.equal(await app.cancel(db, late.id), true);
  await assert.rejects(app.wait(db, late.id), /ended cancelled/);
  await db.query("BEGIN");
  await assert.rejects(app.wait(db, (await greet.enqueue(db)).id), /commit before you wait/);
  await db.query("ROLLBACK");
});
