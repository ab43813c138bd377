import assert from "node:assert/strict";
import { test } from "node:test";
import { Kysely, PostgresDialect, sql as kyselySql } from "kysely";
import pg from "pg";
import { Decimal } from "pgrondo";
import { enqueued } from "pgrondo/testing";
import postgres from "postgres";
import { db, setUp, url } from "./database.mjs";
import { trace } from "./opentelemetry.mjs";

const transactions = {
  async pg(work) {
    const client = new pg.Client(url);
    await client.connect();
    try {
      await client.query("BEGIN");
      await work(client);
      await client.query("COMMIT");
    } finally {
      await client.end();
    }
  },
  async "postgres.js"(work) {
    const sql = postgres(url, { transform: postgres.camel });
    await sql.begin(work).finally(() => sql.end());
  },
  async Kysely(work) {
    const orm = new Kysely({
      dialect: new PostgresDialect({ pool: new pg.Pool({ connectionString: url }) }),
    });
    const inside = (tx) => work(({ strings, values }) => kyselySql(strings, ...values).execute(tx));
    await orm
      .transaction()
      .execute(inside)
      .finally(() => orm.destroy());
  },
};

for (const [driver, transaction] of Object.entries(transactions)) {
  test(`a job shares the fate of a ${driver} transaction`, async () => {
    const { app, greet, queue } = setUp();
    const name = "100% 'a' $1 \\ 😀";
    const undone = transaction(async (tx) => {
      await greet.enqueue(tx, { name: "undone" });
      throw new Error("undo");
    });
    await assert.rejects(undone, /undo/);
    await transaction(async (tx) => {
      const { id } = await greet.enqueue(tx, { name });
      await greet.enqueueMany(tx, [{ name: "Bo" }]);
      assert.deepEqual((await app.job(tx, id)).args, { name });
      assert.equal(await app.job(db, id), null);
    });
    assert.deepEqual(
      (await enqueued(app, db, { queue })).map((job) => job.args.name),
      [name, "Bo"],
    );
  });
}

test("a statement can be run by anything, and its answer read", async () => {
  const { app, greet } = setUp();
  const statement = greet.statement({ name: "Ada" }, { priority: 1 });
  const { id } = statement.read(await db.query(statement.text, statement.values));
  assert.equal((await app.job(db, id)).priority, 1);
  await assert.rejects(
    greet.enqueue(async () => {}, { name: "Ada" }),
    /rows did not come back/,
  );
  await assert.rejects(greet.enqueue({ name: "Ada" }), /first argument must be/);
});

test("options reach the job", async () => {
  const { app, greet } = setUp();
  const runAt = new Date("2099-01-02T03:04:05Z");
  const base = greet.options({ delay: "1m", priority: 1, meta: { some_tag: 1 } });
  const options = {
    runAt,
    maxAttempts: 4,
    key: "acme",
    keyLimit: 2,
    priority: undefined,
    meta: { otherTag: 2 },
  };
  const job = await app.job(db, (await base.enqueue(db, { name: "Ada" }, options)).id);
  assert.deepEqual(
    [job.state, job.runAt, job.priority, job.maxAttempts, job.key, job.meta],
    ["scheduled", runAt, 1, 4, "acme", { some_tag: 1, otherTag: 2 }],
  );
  await assert.rejects(greet.enqueue(db, {}, { maxAtempts: 3 }), (error) => {
    return `${error.message} ${error.hint}`.includes("max_attempts");
  });
});

test("a job's own maxAttempts replaces a default stepAttempts", async () => {
  const { app, greet } = setUp();
  const patient = greet.options({ stepAttempts: 5 });
  const limit = async (options) =>
    (await app.job(db, (await patient.enqueue(db, { name: "Ada" }, options)).id)).maxAttempts;
  assert.deepEqual([await limit({}), await limit({ maxAttempts: 1 })], [5, 1]);
});

test("a duplicate is flagged, replaced and cancelled by its key", async () => {
  const { app, greet, queue } = setUp();
  const once = greet.options({ uniqueKey: "ada", delay: "1h" });
  const { id, duplicate } = await once.enqueue(db, { name: "Ada" });
  assert.equal(duplicate, false);
  assert.deepEqual(await once.enqueueMany(db, [{ name: "Bo" }], { onDuplicate: "replace" }), [
    { id, duplicate: true },
  ]);
  assert.deepEqual((await app.job(db, id)).args, { name: "Bo" });
  assert.equal(await app.cancelUnique(db, "greet", "ada", queue), true);
});

test("bulk enqueues return ids in order", async () => {
  const { app, greet, queue } = setUp();
  const names = Array.from({ length: 1202 }, (_, n) => n);
  const added = await greet.enqueueMany(
    db,
    names.slice(0, 1200).map((name) => ({ name })),
  );
  added.push(
    ...(await app.enqueueJobs(db, [
      greet.job({ name: 1200 }),
      { kind: "x", args: { name: 1201 }, options: { queue } },
    ])),
  );
  const found = new Map((await enqueued(app, db, { queue })).map((job) => [job.id, job.args.name]));
  assert.deepEqual(
    added.map(({ id }) => found.get(id)),
    names,
  );
  assert.deepEqual(await greet.enqueueMany(db, []), []);
});

test("values come back unchanged", async () => {
  const { app, greet } = setUp();
  const exact = [
    2n ** 53n,
    -(2n ** 80n),
    Number.MAX_SAFE_INTEGER,
    new Decimal("0.10000000000000000000001"),
  ];
  const args = [...exact, 0.1 + 0.2, 1e-7 / 3, "\\u0000", '": 12345678901234567890\\', null];
  assert.deepEqual((await app.job(db, (await greet.enqueue(db, args)).id)).args, args);
});

test("a value that JSON cannot hold is refused before it reaches the database", async () => {
  const { greet } = setUp();
  const loop = {};
  loop.self = loop;
  const refused = [
    [Infinity, /NaN or Infinity \(at "name"\)/],
    ["\\\0", /NUL/],
    ["\udc80", /surrogate/],
    [new Map(), /no Map/],
    [new Date(NaN), /invalid Date/],
    [() => {}, /no function/],
    [loop, /circular/],
  ];
  for (const [name, cause] of refused)
    await assert.rejects(
      greet.enqueue(() => assert.fail(), { name }),
      cause,
    );
});

test("the active span travels in meta", async () => {
  const { app, greet } = setUp();
  await trace.getTracer("test").startActiveSpan("checkout", async (span) => {
    const { id } = await greet.enqueue(db, { name: "Ada" }, { meta: { tag: 1 } });
    const { traceId, spanId } = span.spanContext();
    assert.deepEqual((await app.job(db, id)).meta, {
      tag: 1,
      traceparent: `00-${traceId}-${spanId}-01`,
    });
  });
  assert.equal((await app.job(db, (await greet.enqueue(db, { name: "Bo" })).id)).meta, null);
});
