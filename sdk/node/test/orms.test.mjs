// Each ORM's own transaction as the connection, with the plugins that rewrite rows turned on.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { test } from "node:test";
import { drizzle as drizzleOnPg } from "drizzle-orm/node-postgres";
import { pgTable, text } from "drizzle-orm/pg-core";
import { drizzle as drizzleOnPostgres } from "drizzle-orm/postgres-js";
import knex from "knex";
import { CamelCasePlugin, Kysely, ParseJSONResultsPlugin, PostgresDialect } from "kysely";
import pg from "pg";
import { App } from "pgrondo";
import { drain, enqueued } from "pgrondo/testing";
import postgres from "postgres";
import { describe } from "../dist/describe.js";
import { SqlLink } from "../dist/sql-link.js";
import { closeFirst, db, setUp, url } from "./database.mjs";
import {
  defineContract,
  postgres15,
  postgresDriver,
  prisma8,
  PrismaClient,
  PrismaPg,
} from "./heavy/prisma.mjs";

await db.query("CREATE TABLE notes (text text PRIMARY KEY)");
const notes = pgTable("notes", { text: text() });
const newPool = () => new pg.Pool({ connectionString: url });

const withDrizzle = (orm) => ({
  orm,
  transact: (work) => orm.transaction(work),
  note: (tx, text) => tx.insert(notes).values({ text }),
  close: () => orm.$client.end(),
});

const ORMS = {
  "Prisma 7"(orm = new PrismaClient({ adapter: new PrismaPg(url) }).$extends({})) {
    return {
      orm,
      transact: (work) => orm.$transaction(work, { maxWait: 90_000, timeout: 90_000 }),
      note: (tx, text) => tx.note.create({ data: { text } }),
      close: () => orm.$disconnect(),
    };
  },
  "Prisma 8"() {
    const requiredCapabilities = [...postgres15, ...postgresDriver];
    const contract = defineContract({ requiredCapabilities }, () => ({}));
    const orm = prisma8({ url, contract, verifyContractSignature: false });
    const insert = (tx, text) => tx.raw.sql`INSERT INTO notes VALUES (${text}) RETURNING text`;
    return {
      orm,
      transact: (work) => orm.transaction(work),
      note: (tx, text) => tx.query(insert(tx, text).returnsRow({ text: "pg/text@1" }).build()),
      close: () => orm.close(),
    };
  },
  "Drizzle on pg": () => withDrizzle(drizzleOnPg(newPool())),
  "Drizzle on postgres.js": () => withDrizzle(drizzleOnPostgres(postgres(url))),
  Knex(orm = knex({ client: "pg", connection: url })) {
    return {
      orm,
      transact: (work) => orm.transaction(work),
      note: (tx, text) => tx("notes").insert({ text }),
      close: () => orm.destroy(),
    };
  },
  Kysely() {
    const plugins = [new CamelCasePlugin(), new ParseJSONResultsPlugin()];
    const orm = new Kysely({ dialect: new PostgresDialect({ pool: newPool() }), plugins });
    return {
      orm,
      transact: (work) => orm.transaction().execute(work),
      note: (tx, text) => tx.insertInto("notes").values({ text }).execute(),
      close: () => orm.destroy(),
    };
  },
};

const unique = () => randomBytes(6).toString("hex");
const isNoted = async (text) =>
  (await db.query("SELECT FROM notes WHERE text = $1", [text])).rowCount === 1;

for (const [name, open] of Object.entries(ORMS)) {
  const { orm, transact, note, close } = open();
  closeFirst(close);

  test(`${name}: jobs commit and roll back with the application's rows`, async () => {
    const { app, greet, queue } = setUp();
    const args = { snake_case: "? \\? $1 :a 'b' 😀", nested: '{"a": 1}', big: 2n ** 60n };
    const [lost, kept, topic] = [unique(), unique(), unique()];
    await app.setSubscription(db, topic, topic, greet);
    const write = async (tx, text) => {
      await note(tx, text);
      const { id } = await greet.enqueue(tx, args);
      const once = greet.options({ uniqueKey: "once" });
      const [first] = await once.enqueueMany(tx, [[1]]);
      assert.deepEqual(await once.enqueue(tx, [2]), { id: first.id, duplicate: true });
      await greet.enqueueMany(tx, [[3], [4]]);
      assert.equal((await app.publish(tx, topic, [5])).length, 1);
      assert.deepEqual((await app.job(tx, id)).args, args);
      assert.equal(await app.job(db, id), null);
      await assert.rejects(app.wait(tx, id), /commit before you wait/);
    };
    const undone = transact((tx) => write(tx, lost).then(() => Promise.reject(new Error("undo"))));
    await assert.rejects(undone, /undo/);
    await transact((tx) => write(tx, kept));
    assert.deepEqual([await isNoted(lost), await isNoted(kept)], [false, true]);
    const stored = (await enqueued(app, orm, { queue })).map((job) => job.args);
    assert.deepEqual(stored, [args, [1], [3], [4], [5]]);
  });

  test(`${name}: nulls pass both ways`, async () => {
    const { app, queue } = setUp();
    assert.equal(await app.job(orm, 2 ** 50), null);
    await app.pause(orm, queue, { pausedBy: "ada" });
    const found = (await app.queues(orm)).find((each) => each.queue === queue);
    assert.deepEqual([found.pauseReason, found.pausedBy], [null, "ada"]);
  });

  test(`${name}: a job completes in a transaction, and never on the pool`, async () => {
    const { app, queue } = setUp();
    const settle = app.task("settle", { queue }, async ({ text }, ctx) => {
      await assert.rejects(ctx.complete(orm), /not a pool/);
      await transact(async (tx) => {
        await note(tx, text);
        await ctx.complete(tx, "inside");
      });
      return "outside";
    });
    const text = unique();
    const { id } = await settle.enqueue(orm, { text });
    await drain(app, orm);
    assert.deepEqual([await settle.wait(orm, id), await isNoted(text)], ["inside", true]);
  });

  test(`${name}: a refusal and a lost lease are told from an outage, without the values`, async () => {
    const link = new SqlLink(setUp().app.schema, orm, "1");
    const { id } = await setUp().greet.enqueue(db);
    const step = JSON.stringify({ name: "pay", result: "s3cret" });
    await assert.rejects(link.ask("save_step", id, step), (error) => {
      assert.doesNotMatch(describe(error), /s3cret/);
      return error.code === "stale";
    });
    await assert.rejects(link.ask("save_step", id, "{"), { code: "invalid" });
  });
}

test("Knex takes no question mark in a schema's name for a value", async () => {
  const { orm, close } = ORMS.Knex();
  closeFirst(close);
  const app = new App({ schema: "why?" });
  await db.query(`CREATE SCHEMA "why?";
    CREATE FUNCTION "why?".check_version(int) RETURNS boolean RETURN true;
    CREATE FUNCTION "why?".resume(queue text) RETURNS boolean RETURN queue = 'mail'`);
  assert.equal(await app.resume(orm, "mail"), true);
});

test("postgres.js: a job completes on one connection, and on the pool with a warning", async (t) => {
  const [sql, single] = [postgres(url), postgres(url, { max: 1 })];
  closeFirst(() => Promise.all([sql.end(), single.end()]));
  const byHand = async (connection, work) => {
    await connection`BEGIN`;
    await work(connection);
    await connection`COMMIT`;
  };
  const ways = [
    (work) => sql.begin(work),
    (work) => sql.begin((tx) => tx.savepoint(work)),
    (work) => sql.reserve().then((one) => byHand(one, work).finally(() => one.release())),
    (work) => byHand(single, work),
    (work) => work(sql),
  ];
  const [warnings, warned] = [t.mock.method(process, "emitWarning", () => {}), []];
  const { app, queue } = setUp();
  const settle = app.task("settle", { queue }, async (n, ctx) => {
    const before = warnings.mock.callCount();
    await ways[n]((tx) => ctx.complete(tx, n));
    warned[n] = warnings.mock.callCount() > before;
  });
  const ids = [];
  for (const n of ways.keys()) {
    ids.push((await settle.enqueue(db, n)).id);
    await drain(app, db);
  }
  assert.deepEqual(await app.waitAll(db, ids), [0, 1, 2, 3, 4]);
  assert.deepEqual(warned, [false, false, false, false, true]);
});
