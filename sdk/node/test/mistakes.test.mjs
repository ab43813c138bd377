// What a newcomer writes out of habit either works, or gets an error that says what to write.
import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { App, ChildFailed, Snooze } from "pgrondo";
import { FakeJob, recorder, runChunk, simulate } from "pgrondo/testing";

const noDatabase = () => assert.fail("it reached the database");
const app = new App();
const greet = app.task("greet", ({ name }) => `Hello, ${name}!`, { queue: "mail" });
const inTask = (handler) => simulate(new App().task("task", handler));

async function refuses(cases) {
  for (const [mistake, cause] of cases) {
    await assert.rejects(
      async () => mistake(),
      { name: "TypeError", message: cause },
      String(mistake),
    );
  }
}

test("a task is no job and no kind, and a text is no list", () =>
  refuses([
    [() => app.enqueue(noDatabase, greet, {}), /task\.enqueue\(db, args\)/],
    [() => app.enqueue(noDatabase, greet.job({})), /task\.enqueue\(db, args\)/],
    [() => app.enqueueJobs(noDatabase, [greet]), /task\.job\(args\)/],
    [() => app.enqueueJobs(noDatabase, greet.job({})), /in an array/],
    [() => app.createBatch(noDatabase, { onEnd: greet }), /task\.job\(args\)/],
    [() => app.schedule("daily", "@daily", greet), /task\.job\(args\)/],
    [() => app.schedule("daily", "@daily", greet.job(new Map())), /schedule daily: .*no Map/],
    [() => app.publish(noDatabase, { name: "order.paid" }), /"topic"/],
    [() => greet.enqueueMany(noDatabase, "Ada"), /in an array/],
    [() => app.waitAll(noDatabase, "12"), /in an array/],
    [() => app.onStop(Promise.resolve()), /app\.onStop\(\(\) =>/],
    [() => simulate(app.contract("bare")), /what app\.task returned/],
    [() => new FakeJob().run(app.contract("bare")), /what app\.task returned/],
    [() => runChunk(app.contract("bare"), []), /what app\.task returned/],
  ]));

test("an option that would be ignored is refused", () =>
  refuses([
    [() => new App("shop"), /\{ schema, name, defaults \}, in an object/],
    [() => app.wait(noDatabase, 1, "5s"), /\{ timeout, signal \}, in an object/],
    [() => app.waitAll(noDatabase, [1], { timeOut: 5 }), /no "timeOut"/],
    [() => app.watch(noDatabase, 1, { since: 5 }), /no "since"/],
    [() => app.backOff(noDatabase, "mail", "1m", { tenant: "acme" }), /no "tenant"/],
    [() => app.work({ queue: "mail" }), /\{ queues, .* no "queue"/],
    [() => app.serve({ concurency: 8 }), /no "concurency"/],
    [() => app.handler({ pool: noDatabase }), /no "pool"/],
    [() => new Snooze("1m", "key"), /\{ scope, cause \}, in an object/],
    [() => simulate(greet, {}, { signals: {} }), /no "signals"/],
  ]));

test("a call that has always ignored an unknown option warns of it", async () => {
  const warning = once(process, "warning");
  assert.equal(new App({ schema: "jobs", databaseUrl: "postgres://a:secret@b" }).schema, "jobs");
  assert.equal(
    (await warning)[0].message,
    'pgrondo: new App takes the options { schema, name, defaults }, and no "databaseUrl"',
  );
});

test("a snooze takes a cause, and only warns of an unknown option", async () => {
  assert.equal(new Snooze("1m", { cause: "busy" }).cause, "busy");
  const warning = once(process, "warning");
  assert.equal(new Snooze("1m", { why: "busy" }).scope, undefined);
  assert.match((await warning)[0].message, /no "why"/);
});

test("a context's methods say how they are called", () =>
  refuses(
    [
      [(ctx) => ctx.step(() => 1), /name is missing: write ctx\.step/],
      [(ctx) => ctx.step("load", Promise.resolve()), /function is missing: write ctx\.step/],
      [(ctx) => ctx.sleep("1s"), /ctx\.sleep\("name", "1h"\)/],
      [(ctx) => ctx.sleep(1000), /ctx\.sleep\("name", "1h"\)/],
      [(ctx) => ctx.sleep("until", new Date()), /not a duration/],
      [(ctx) => ctx.waitForSignal("paid", "1h"), /\{ timeout \}, in an object/],
      [(ctx) => ctx.waitForSignal("paid", { timeout: "soon" }), /not a duration/],
      [(ctx) => ctx.waitForSignal(["yes", "no"]), /waitForAny/],
      [(ctx) => ctx.waitForAny("yes"), /in an array/],
      [(ctx) => ctx.call(greet.job({})), /ctx\.call\("name", job\)/],
      [(ctx) => ctx.call("hello", greet, { name: "Ada" }), /task\.job\(args\)/],
      [(ctx) => ctx.call("hello", greet.job({}), { timeout: 5 }), /no "timeout"/],
      [(ctx) => ctx.gather("all", greet.job({})), /in an array/],
      [(ctx) => ctx.log({ user: 7 }, "signed up"), /use emit/],
    ].map(([use, cause]) => [
      () => new FakeJob().run(new App().task("task", (_, ctx) => use(ctx))),
      cause,
    ]),
  ));

test("a handler may take the methods out of its context", async () => {
  const job = await inTask(async (_, { step, sleep, emit }) => {
    await sleep("nap", 0);
    emit("awake");
    return step("answer", () => 42);
  });
  assert.deepEqual([job.result, job.feed], [42, [{ type: "emit", value: "awake" }]]);
  const echo = new App().task("echo", { chunk: 2 }, (jobs) => {
    for (const { succeed, args } of jobs) succeed(args);
  });
  assert.deepEqual(await runChunk(echo, [7]), [{ status: "fulfilled", value: 7 }]);
});

test("a line of any level is logged", async () => {
  const levels = ["warning", "ERROR", "fatal", "trace", "notice", undefined];
  const job = await inTask((_, ctx) => levels.forEach((level) => ctx.log("hello", level)));
  assert.deepEqual(
    job.feed.map(({ value }) => value.level),
    ["warn", "error", "error", "debug", "info", "info"],
  );
});

test("middleware that returns nothing keeps the result, and the job waits for its handler", async () => {
  const through = (middleware, handler) => {
    const wrapped = new App();
    wrapped.middleware(middleware);
    return new FakeJob().run(wrapped.task("task", handler));
  };
  const later = () => new Promise((resolve) => setImmediate(resolve, 42));
  const failing = () => later().then(() => assert.fail("no stock"));
  for (const middleware of [
    async (_, next) => void (await next()),
    async (_, next) => void next(),
    (_, next) => void next(),
  ]) {
    assert.equal(await through(middleware, later), 42);
    await assert.rejects(through(middleware, failing), /no stock/);
  }
  assert.equal(await through((_, next) => next().catch(() => {}), failing), undefined);
  assert.equal(await through((_, next) => next().then(() => null), later), null);
});

test("a failure that middleware never looked at fails the attempt", async () => {
  const turn = () => new Promise((resolve) => setImmediate(resolve));
  const through = (middleware) => {
    const wrapped = new App();
    wrapped.middleware(async (_, next) => (await turn(), middleware(next)));
    return new FakeJob().run(wrapped.task("task", () => assert.fail("no stock")));
  };
  // Keeps the test runner from seeing an unhandled rejection, without the promise's own `then`.
  const quiet = (promise) => void Promise.prototype.then.call(promise, null, () => {});
  for (const middleware of [
    (next) => void next(),
    (next) => (next(), turn()),
    (next) => (next(), "own"),
    (next) => quiet(next().then(() => {})),
    (next) => quiet(next().finally(() => {})),
  ]) {
    await assert.rejects(through(middleware), /no stock/, String(middleware));
  }
  for (const middleware of [
    (next) => next().then(assert.fail).finally(turn).catch(turn),
    async (next) => void (await Promise.allSettled([next()])),
    async (next) => {
      const pending = next();
      await turn();
      try {
        await pending;
      } catch {
        return;
      }
    },
  ]) {
    assert.equal(await through(middleware), undefined);
  }
});

test("a value that JSON cannot hold is found by its whole path", () =>
  assert.rejects(
    greet.enqueue(recorder(), { rows: [], parsers: [{}, { read() {} }] }),
    /no function \(at "parsers\.1\.read"\)/,
  ));

test("a Python child's failure is told by its exception, and not by the details below that", () => {
  const traceback = [
    "Traceback (most recent call last):",
    '  File "tasks.py", line 9, in save',
    "    conn.execute(INSERT)",
    "UniqueViolation: duplicate key",
    "DETAIL:  Key (id)=(1) already exists.",
  ];
  assert.equal(
    new ChildFailed(7, "save", "dead", traceback.join("\n")).message,
    "child save ended dead: UniqueViolation: duplicate key (job 7)",
  );
});
