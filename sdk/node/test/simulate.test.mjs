// The test helper that behaves as production does. It needs no database.
import assert from "node:assert/strict";
import { test } from "node:test";
import { App, Fatal, Retry } from "pgrondo";
import { FakeJob, recorder, runChunk, simulate } from "pgrondo/testing";

const task = (handler, options) => new App().task("task", handler, options);

test("a sleep unwinds the task, so an effect outside a step is seen to repeat", async () => {
  const effects = [];
  const job = await simulate(
    task(async (_, ctx) => {
      effects.push("outside");
      const at = await ctx.step("charge", () => (effects.push("step"), new Date(0)));
      await ctx.sleep("settle", "1h");
      return at;
    }),
  );
  await job.skip("59m");
  assert.deepEqual([job.state, job.runs, job.waitingFor.seconds], ["waiting", 1, 60]);
  await job.skip("1m");
  assert.deepEqual([job.state, job.result], ["completed", "1970-01-01T00:00:00.000Z"]);
  assert.deepEqual(effects, ["outside", "step", "outside"]);
});

test("a wait with no timeout ends only by its signal", async () => {
  const job = await simulate(task((_, ctx) => ctx.waitForSignal("paid")));
  await job.skip("5200w");
  await job.signal("other");
  await assert.rejects(job.skip(), /no time will change that/);
  assert.deepEqual(job.waitingFor, { signals: ["paid"], calls: [], seconds: null });
  await job.signal("paid", 12);
  assert.deepEqual([job.result, job.runs], [12, 2]);
  await assert.rejects(job.signal("paid"), /is completed/);
});

test("a wait that has timed out stays so, and a late signal goes to the next", async () => {
  const job = await simulate(
    task(async (_, ctx) => [
      (await ctx.waitForSignal("plan", { timeout: "3d" })) ?? "none",
      await ctx.waitForAny(["plan", "quit"]),
    ]),
  );
  await job.skip();
  await job.signal("plan", "pro");
  assert.deepEqual(job.result, ["none", { name: "plan", payload: "pro" }]);
});

test("a race of a signal and a deadline keeps its winner", async () => {
  const racing = task(async (_, ctx) => {
    const winner = await Promise.race([ctx.waitForSignal("yes"), ctx.sleep("limit", "1d")]);
    await ctx.sleep("later", "1w");
    return winner ?? "too late";
  });
  const [early, late] = [await simulate(racing), await simulate(racing)];
  await late.skip("1d");
  for (const job of [early, late]) await job.signal("yes", "in time").then(() => job.skip("2w"));
  assert.deepEqual([early.result, late.result], ["in time", "too late"]);
});

test("failures back off and use up the attempts, which a step starts afresh on request", async () => {
  const flaky = (options) => {
    const failed = new Set();
    const once = (name) => {
      if (failed.size < failed.add(name).size) throw new Error(`${name} is down`);
    };
    return task(async (_, ctx) => {
      for (const name of "abc") await ctx.step(name, () => once(name));
    }, options);
  };
  await assert.rejects(simulate(flaky()), /a is down/);
  const job = await simulate(flaky({ maxAttempts: 3, backoff: 10 }), {}, { throwErrors: false });
  await job.skip();
  assert.deepEqual([job.state, job.waitingFor.seconds], ["retrying", 20]);
  await job.skip();
  assert.deepEqual([job.state, job.error.message], ["dead", "c is down"]);
  const patient = await simulate(flaky({ stepAttempts: 2 }), {}, { throwErrors: false });
  await patient.skip("1h");
  assert.deepEqual([patient.state, patient.runs], ["completed", 4]);
});

test("children run on the parent's clock, by their tasks or by stubs", async () => {
  const app = new App();
  const slow = app.task("slow", async (n, ctx) => {
    if (ctx.attempt === 1) throw new Retry("busy", { delay: "1h" });
    return n * 2;
  });
  const parent = app.task("parent", async (_, ctx) => {
    const jobs = [slow.job(1), { kind: "remote", args: 5 }, { kind: "broken" }];
    const [own, stubbed, failed] = await ctx.gather("all", jobs, { returnErrors: true });
    return [own, stubbed, failed.name];
  });
  const stubs = { remote: (n) => -n, broken: () => Promise.reject(new Fatal("no")) };
  const job = await simulate(parent, {}, { stubs });
  const states = job.children.map((child) => child.state);
  assert.deepEqual([job.waitingFor.calls, states], [["all"], ["retrying", "completed", "dead"]]);
  await job.skip("1h");
  assert.deepEqual(job.result, [2, -5, "ChildFailed"]);
});

test("a child that nothing can run is the test's fault, and is not passed off as the job's", async () => {
  const parent = task((_, ctx) => ctx.call("it", { kind: "remote" }));
  await assert.rejects(simulate(parent), /no task named "remote"/);
  await assert.rejects(new FakeJob().run(parent), /no task named "remote"/);
});

test("a name used twice is warned of once, though the task swallows the error", async () => {
  const send = (ctx, n) => ctx.step("send", () => n).catch(() => "skipped");
  const job = await simulate(task((_, ctx) => Promise.all([1, 2, 3].map((n) => send(ctx, n)))));
  assert.deepEqual(job.result, [1, "skipped", "skipped"]);
  const message = 'this run has already passed a step named "send": number it';
  assert.deepEqual(job.feed, [{ type: "log", value: { level: "warn", message } }]);
});

test("the result is the one that the task completed itself with", async () => {
  const settle = task((_, ctx) => ctx.complete(recorder(), "inside").then(() => "outside"));
  assert.equal((await simulate(settle)).result, "inside");
});

test("runChunk tells how each job ended", async () => {
  const index = task((jobs) => jobs[1].fail(new Error("too long")), { chunk: 10 });
  const [first, second] = await runChunk(index, ["a", "b"]);
  assert.deepEqual([first.status, second.reason.message], ["fulfilled", "too long"]);
});

test("a sleep, a signal and a child each renew a step's attempts, as a step does", async () => {
  const flaky = async (_, ctx) => {
    const failAt = (attempt) => assert.notEqual(ctx.attempt, attempt);
    failAt(1);
    await ctx.sleep("nap", "1m");
    failAt(2);
    await ctx.waitForSignal("go", { timeout: "1m" });
    failAt(3);
    await ctx.call("child", { kind: "child" });
    failAt(4);
    return ctx.attempt;
  };
  const options = { throwErrors: false, stubs: { child() {} } };
  const job = await simulate(task(flaky, { stepAttempts: 2 }), {}, options);
  await job.skip("1h");
  assert.equal(job.result, 5);
});
