// Steps, sleeps, signals and children under Promise.all, Promise.race and their kin.
import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as pause } from "node:timers/promises";
import { Retry, Suspended } from "pgrondo";
import { drain, simulate } from "pgrondo/testing";
import { db as client, setUp } from "./database.mjs";
import { db, ending, feed, gate, reaches, until, working } from "./workers.mjs";

/** One job of `handler`. `run` runs it until it cannot go on, and gives its row. */
async function workflow(handler, options) {
  const { app, queue, greet } = setUp();
  const task = app.task("flow", { queue }, (_, ctx) => handler(ctx, greet));
  const { id } = await task.enqueue(db, {}, options);
  const run = async () => (await drain(app, db, { throwErrors: false }), app.job(db, id));
  return {
    app,
    id,
    run,
    signal: async (name, payload = name) => (await app.signal(db, id, name, payload), run()),
    runUntil: (state) => until(state, () => run().then((job) => job.state === state && job)),
  };
}

/** Work that outlasts a round trip to the database, and many turns of the event loop. */
const slowly = (value) => db.query("SELECT").then(() => pause(30, value));

/** A step during which the time passes for which a parked wait is held. */
function outlastHold(t, ctx) {
  const now = performance.now.bind(performance);
  return ctx.step("time passes", async () => {
    await slowly();
    t.mock.method(performance, "now", () => now() + 11_000);
  });
}

for (const [name, sibling] of Object.entries({
  sleeps: (ctx) => ctx.sleep("cool off", "200ms"),
  "times out": (ctx) => ctx.waitForSignal("never", { timeout: "200ms" }),
  fails: (ctx) => ctx.step("mail", () => assert.notEqual(ctx.attempt, 1)),
  "throws outside a step": async (ctx) => assert.notEqual(ctx.attempt, 1),
})) {
  test(`a step whose sibling ${name} is stored, and runs once`, async () => {
    let charges = 0;
    const charge = (ctx) => ctx.step("charge", () => slowly(++charges));
    const job = await workflow((ctx) => Promise.all([charge(ctx), sibling(ctx)]), { backoff: 0 });
    assert.equal((await job.runUntil("completed")).result[0], 1);
    assert.equal(charges, 1);
  });
}

test("a job that returns beside a step completes only once that step is stored", async () => {
  let stateInStep;
  const decided = gate();
  const job = await workflow((ctx) =>
    Promise.race([
      ctx.step("slow", async () => {
        await decided.then(slowly);
        stateInStep = (await job.app.job(db, job.id)).state;
      }),
      ctx.step("quick", () => "quick"),
    ]).finally(decided.open),
  );
  assert.equal((await job.run()).result, "quick");
  assert.equal(stateInStep, "running");
});

test("a chain of steps goes on beside a long sleep, and its failure is not put off", async () => {
  const done = [];
  const chain = async (ctx) => {
    for (const name of ["a", "b"]) await ctx.step(name, () => slowly(done.push(name)));
    await ctx.step("c", () => assert.fail("c is broken"));
  };
  const job = await workflow((ctx) => Promise.all([ctx.sleep("long", "1h"), chain(ctx)]), {
    maxAttempts: 1,
  });
  assert.match((await job.run()).error, /c is broken/);
  assert.deepEqual(done, ["a", "b"]);
});

for (const winner of ["approved", "rejected"]) {
  test(`a race of two signals goes on when ${winner} arrives, whatever follows it`, async () => {
    const job = await workflow(async (ctx) => {
      const wrapped = async (name) => `${await ctx.waitForSignal(name)}!`;
      const first = await Promise.race([wrapped("approved"), wrapped("rejected")]);
      // Nothing durable is under way here, so the loser throws. That must not hold the job.
      await slowly();
      return ctx.step("after", () => first);
    });
    assert.equal((await job.run()).state, "blocked");
    assert.equal((await job.signal(winner)).result, `${winner}!`);
  });
}

test("a race keeps its winner when the loser is ready on a later run", async () => {
  const job = await workflow(async (ctx) => {
    const first = await Promise.race([ctx.waitForSignal("a"), ctx.waitForSignal("b")]);
    await ctx.waitForSignal("go on");
    return first;
  });
  await job.signal("b");
  await job.signal("a");
  assert.equal((await job.signal("go on")).result, "b");
});

test("a race's winner is stored before the next step starts, in case of a crash", async () => {
  const job = await workflow(async (ctx) => {
    await Promise.race([ctx.waitForSignal("a"), ctx.waitForSignal("b")]);
    const stored = `SELECT result FROM ${client.escapeIdentifier(job.app.schema)}.steps($1) WHERE name ~ 'order'`;
    return ctx.step("ship", async () => (await db.query(stored, [ctx.id])).rows);
  });
  assert.deepEqual((await job.signal("b")).result, [{ result: ['signal "b" 1'] }]);
});

test("a deadline that has won stays the winner after a late signal", async () => {
  let isDecided = false;
  const job = await workflow(async (ctx) => {
    const late = ctx.sleep("deadline", "20ms").then(() => "too late");
    const first = await Promise.race([ctx.waitForSignal("paid"), late]);
    isDecided = true;
    await ctx.waitForSignal("go on");
    return first;
  });
  await until("the deadline", async () => (await job.run(), isDecided));
  await job.signal("paid");
  assert.equal((await job.signal("go on")).result, "too late");
});

test("a signal beats a sleep when a run finds both ready", async () => {
  const job = await workflow((ctx) =>
    Promise.race([ctx.sleep("now", 0), ctx.waitForSignal("paid")]),
  );
  assert.equal((await job.signal("paid")).result, "paid");
});

test("a race of two steps keeps its winner on a retry", async () => {
  const decided = gate();
  const job = await workflow(async (ctx) => {
    const slow = ctx.step("slow", () => decided);
    const first = await Promise.race([slow, ctx.step("quick", () => "quick")]);
    decided.open("slow");
    if (ctx.attempt === 1) throw new Retry("again", { delay: 0 });
    return first;
  });
  assert.equal((await job.runUntil("completed")).result, "quick");
});

test("a step beats a long sleep at once, and a short sleep beats a step that still works", async () => {
  const step = await workflow((ctx) =>
    Promise.race([ctx.sleep("limit", "1h"), ctx.step("work", () => slowly("done"))]),
  );
  assert.equal((await step.run()).result, "done");

  const decided = gate();
  const sleep = await workflow(async (ctx) => {
    const limit = ctx.sleep("limit", "50ms").then(() => "too slow");
    const first = await Promise.race([ctx.step("work", () => decided), limit]);
    decided.open("done");
    return first;
  });
  assert.equal((await sleep.run()).result, "too slow");
  assert.equal((await sleep.app.attempts(db, sleep.id)).length, 1);
});

for (const [name, swallow] of Object.entries({
  "Promise.allSettled": (all) => Promise.allSettled(all),
  "a careless catch": (all) => Promise.all(all).catch(() => {}),
})) {
  test(`${name} around a step and a sleep does not skip the sleep`, async () => {
    let hasGoneOn = false;
    const job = await workflow(async (ctx) => {
      await swallow([ctx.step("first", () => 1), ctx.sleep("long", "1h")]);
      await slowly();
      await ctx.step("after", () => (hasGoneOn = true));
    });
    assert.deepEqual([(await job.run()).state, hasGoneOn], ["scheduled", false]);
  });
}

test("the loser of a race can still be awaited", async () => {
  const job = await workflow(async (ctx) => {
    const paid = ctx.waitForSignal("paid");
    await Promise.race([paid, ctx.sleep("remind", 0)]);
    await slowly();
    return [await ctx.step("reminder", () => "sent"), await paid];
  });
  assert.equal((await job.run()).state, "blocked");
  assert.deepEqual((await job.signal("paid")).result, ["sent", "paid"]);
});

test("Promise.all of signals, a sleep and a child ends when the last does", async () => {
  const job = await workflow((ctx, greet) =>
    Promise.all([
      ctx.waitForSignal("a"),
      ctx.waitForAny(["b", "c"]),
      ctx.sleep("nap", "20ms"),
      ctx.call("child", greet.job({ name: "Ada" })),
    ]),
  );
  assert.notEqual((await job.signal("c")).state, "completed");
  await job.signal("a");
  const expected = ["a", { name: "c", payload: "c" }, null, "Hello, Ada!"];
  assert.deepEqual((await job.runUntil("completed")).result, expected);
});

test("a wait inside a step suspends the job, and finally blocks run", async () => {
  const unwound = [];
  const job = await workflow((ctx) =>
    ctx
      .step("outer", async () => [await ctx.step("inner", () => 1), await ctx.waitForSignal("go")])
      .catch((error) => (unwound.push(error instanceof Suspended), Promise.reject(error))),
  );
  assert.equal((await job.run()).state, "blocked");
  assert.deepEqual([(await job.signal("go")).result, unwound], [[1, "go"], [true]]);
});

test("racing the same signals in a loop is warned of, as a loser takes the next one", async (t) => {
  const job = await workflow(async (ctx) => {
    for (;;) await Promise.race([ctx.waitForSignal("add"), ctx.waitForSignal("close")]);
  });
  await job.app.signal(db, job.id, "add");
  await working(t, job.app);
  await reaches(job.app, job.id, "blocked");
  const [[, { level, message }], ...rest] = await feed(job.app, job.id);
  assert.deepEqual([level, rest], ["warn", []]);
  assert.match(message, /"close" lost a race.*waitForAny/);
});

test("a step that failed can be tried again under its name", async () => {
  const job = await workflow(async (ctx) => {
    await ctx.step("flaky", () => assert.fail()).catch(() => {});
    return ctx.step("flaky", () => new Date(0));
  });
  assert.equal((await job.run()).result, "1970-01-01T00:00:00.000Z");
});

test("a step that awaits a wait from outside it does not hold the job for ever", async (t) => {
  const job = await workflow(async (ctx) => {
    const paid = ctx.waitForSignal("paid");
    return Promise.all([ctx.step("ship", () => paid), outlastHold(t, ctx)]);
  });
  assert.equal((await job.run()).state, "blocked");
  assert.equal((await job.signal("paid")).result[0], "paid");
});

for (const [ends, work, expected] of [
  ["is stored", () => "done", "completed"],
  ["fails", () => assert.fail("broken"), "dead"],
]) {
  test(`a very long step that ${ends} after a sleep has unwound the task is not put off`, async (t) => {
    const unwound = gate();
    const race = (ctx) => {
      void outlastHold(t, ctx);
      const long = ctx.step("long", () => unwound.then(slowly).then(work));
      return Promise.race([long, ctx.sleep("limit", "1h")]).finally(unwound.open);
    };
    const job = await workflow(race, { maxAttempts: 1 });
    await job.runUntil(expected);
  });
}

test("a wait inside a step keeps its signal, though later runs skip that step", async (t) => {
  const { app, queue } = setUp();
  const long = "é".repeat(500);
  const rounds = app.task("rounds", { queue }, async (_, ctx) => {
    const next = () => ctx.waitForSignal("move");
    const first = await ctx.step(long, next);
    const [second, third] = await ctx.step("outer", async () => [
      await ctx.step("inner", next),
      await next(),
    ]);
    return [first, second, third, await next()];
  });
  const { id } = await rounds.enqueue(db);
  const simulated = await simulate(rounds);
  await working(t, app);
  for (const move of [1, 2, 3, 4]) {
    assert.equal((await reaches(app, id, "blocked", "completed", "dead")).state, "blocked");
    await app.signal(db, id, "move", move);
    await simulated.signal("move", move);
  }
  assert.deepEqual((await ending(app, id)).result, [1, 2, 3, 4]);
  assert.deepEqual(simulated.result, [1, 2, 3, 4]);
});

for (const [name, wait] of Object.entries({
  calls: (ctx, n, greet) => ctx.call(`call ${n}`, greet.job({}, { queue: "unserved" })),
  signals: (ctx, n) => ctx.waitForSignal(`signal ${n}`),
})) {
  test(`a job with over 1,000 open ${name} waits, and looks again after a minute`, async () => {
    const job = await workflow((ctx, greet) =>
      Promise.all(Array.from({ length: 1001 }, (_, n) => wait(ctx, n, greet))),
    );
    const { state, error, runAt } = await job.run();
    assert.deepEqual([state, error], ["blocked", null]);
    assert.ok(runAt > Date.now() && runAt <= Date.now() + 60_000, String(runAt));
  });
}
