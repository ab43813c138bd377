import assert from "node:assert/strict";
import { test } from "node:test";
import pg from "pg";
import { drain, FakeJob, recorder, runChunk, simulate } from "pgrondo/testing";
import { db, setUp, url } from "./database.mjs";

function withOnboarding() {
  const { app, greet, queue } = setUp();
  const onboard = app.task("onboard", { queue }, async ({ name }, ctx) => {
    const account = await ctx.step("account", () => ctx.attempt);
    ctx.progress(0.5, "waiting");
    await ctx.sleep("settle", 0);
    const plan = await ctx.waitForSignal("chosen", { timeout: "1h" });
    if (plan === undefined) throw new Error("no plan");
    await ctx.saveCheckpoint(plan);
    await ctx.enqueue(greet.job({ name }));
    return [account, await ctx.checkpoint(), (await ctx.parents()).map((parent) => parent.result)];
  });
  return { app, greet, onboard };
}

test("a recorder keeps enqueues without a database", async () => {
  const { app, greet } = setUp();
  const fake = recorder();
  await greet.enqueue(fake, { name: "Ada" }, { maxAttempts: 2 });
  await greet.enqueueMany(fake, [{ name: 2n ** 60n }]);
  assert.deepEqual(await app.enqueue(fake, "other", {}, { uniqueKey: "k" }), {
    id: 3,
    duplicate: false,
  });
  const other = { kind: "other", args: {}, options: { uniqueKey: "k" } };
  assert.deepEqual(fake.jobs, [
    greet.job({ name: "Ada" }, { maxAttempts: 2 }),
    greet.job({ name: 2n ** 60n }),
    other,
  ]);
  await assert.rejects(app.cancel(fake, 1), /needs a database/);
});

test("a fake job keeps its steps for the next run", async () => {
  const { greet, onboard } = withOnboarding();
  const job = new FakeJob();
  await assert.rejects(job.run(onboard, { name: "Ada" }), /no plan/);
  job.signals = { chosen: ["pro"] };
  assert.deepEqual(await job.run(onboard, { name: "Ada" }), [1, "pro", []]);
  assert.deepEqual(
    [job.sleeps, job.progress[0]],
    [{ settle: 0 }, { fraction: 0.5, message: "waiting" }],
  );
  assert.deepEqual(job.enqueued, [greet.job({ name: "Ada" })]);
});

test("a fake job's parent gets the result that a child gave to complete", async () => {
  const { app } = setUp();
  const child = app.task("child", (_, ctx) => ctx.complete(db, 7));
  const parent = app.task("parent", (_, ctx) => ctx.call("child", child.job()));
  assert.equal(await new FakeJob().run(parent), 7);
  const chunk = app.task("chunk", { chunk: 2 }, ([job]) => job.complete(db, 7));
  assert.deepEqual(await runChunk(chunk, [1]), [{ status: "fulfilled", value: 7 }]);
});

test("a fake job refuses a result that cannot be stored, and gives any other as it is", async () => {
  const { app } = setUp();
  const run = (kind, result) => new FakeJob().run(app.task(kind, () => result));
  await assert.rejects(run("map", new Map()), /cannot store the result: JSON has no Map/);
  assert.deepEqual(await run("date", new Date(0)), new Date(0));
});

test("a step name used twice in one run is an error", async () => {
  const loop = setUp().app.task("loop", async (_, ctx) => [
    await ctx.step("same", () => 1),
    await ctx.step("same", () => 2),
  ]);
  await assert.rejects(new FakeJob().run(loop), /already passed a step named "same"/);
});

test("drain runs a workflow inside the test's transaction", async (t) => {
  const { app, greet, onboard } = withOnboarding();
  await db.query("BEGIN");
  t.after(() => db.query("ROLLBACK"));
  const parent = await greet.enqueue(db, { name: "parent" });
  const { id } = await onboard.enqueue(db, { name: "Ada" }, { after: [String(parent.id)] });
  assert.equal(await drain(app, db), 2);
  assert.equal((await app.explain(db, id)).reason, "signal");
  await app.signal(db, id, "chosen", "pro");
  assert.equal(await drain(app, db), 2);
  assert.deepEqual((await app.job(db, id)).result, [1, "pro", ["Hello, parent!"]]);
});

test("drain records an error and then throws it", async () => {
  const { app, fail } = setUp();
  const { id } = await fail.enqueue(db, { n: 7 });
  await assert.rejects(drain(app, db), /order 7 is missing/);
  assert.equal((await app.job(db, id)).state, "dead");
});

test("a task completes itself on a client, never on a pool", async () => {
  const { app, queue } = setUp();
  const settle = app.task("settle", { queue }, async (_, ctx) => {
    await assert.rejects(ctx.complete(new pg.Pool({ connectionString: url })), /not a pool/);
    await ctx.complete(db, "inside");
    return "outside";
  });
  const { id } = await settle.enqueue(db);
  await drain(app, db);
  assert.equal((await app.job(db, id)).result, "inside");
});

test("drain can skip delays, back-offs and sleeps, but no wait for a signal", async () => {
  const { app, queue } = setUp();
  let runs = 0;
  const patient = app.task("patient", { queue, delay: "1d", backoff: "1h" }, async (_, ctx) => {
    runs++;
    if (ctx.attempt === 1) throw new Error("once more");
    await ctx.sleep("settle", "1w");
    return ctx.waitForSignal("paid");
  });
  const { id } = await patient.enqueue(db);
  assert.equal(await drain(app, db), 0);
  await drain(app, db, { skipDelays: true, throwErrors: false });
  assert.deepEqual([runs, (await app.explain(db, id)).reason], [3, "signal"]);
  await app.signal(db, id, "paid", 12);
  await drain(app, db);
  assert.equal((await app.job(db, id)).result, 12);
});

test("drain runs children, and fills chunks", async () => {
  const { app, queue } = setUp();
  const size = app.task("size", { queue, chunk: 3 }, (jobs) =>
    jobs.forEach((job) => job.succeed(jobs.length)),
  );
  const parent = app.task("parent", { queue }, (_, ctx) =>
    ctx.gather("sizes", Array(4).fill(size.job())),
  );
  const { id } = await parent.enqueue(db);
  await drain(app, db);
  assert.deepEqual((await app.job(db, id)).result, [3, 3, 3, 1]);
});

test("drain skips time, so of sleeps that are open together the earliest ends first", async () => {
  const { app, queue } = setUp();
  const racing = app.task("racing", { queue }, (_, ctx) => {
    const naps = async (name, ...lengths) => {
      for (const length of lengths) await ctx.sleep(`${name} ${length}`, length);
      return name;
    };
    return Promise.race([naps("day", "1d"), naps("two", "1h", "45m"), naps("one", "90m")]);
  });
  const { id } = await racing.enqueue(db);
  await drain(app, db, { skipDelays: true });
  assert.equal((await app.job(db, id)).result, "one");
});

test("each helper can name the database of a job and its children", async () => {
  const { app, queue } = setUp();
  const child = app.task("child", { queue }, (_args, ctx) => ctx.database);
  const parent = app.task("parent", { queue }, async (_args, ctx) => [
    ctx.database,
    await ctx.call("ask", child.job()),
  ]);
  const [given, both] = [{ database: "eu" }, ["eu", "eu"]];
  assert.deepEqual(await new FakeJob().run(parent), [null, null]);
  assert.deepEqual(await new FakeJob(given).run(parent), both);
  assert.deepEqual((await simulate(parent, {}, given)).result, both);
  const { id } = await parent.enqueue(db);
  await drain(app, db, { queues: [queue], ...given });
  assert.deepEqual((await app.job(db, id)).result, both);
});
