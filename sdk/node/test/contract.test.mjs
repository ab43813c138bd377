// The package against sdk/contract.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { App } from "pgrondo";
import { enqueued } from "pgrondo/testing";
import ts from "typescript";
import { seconds } from "../dist/values.js";
import { db, url } from "./database.mjs";

const read = (file) => readFileSync(new URL(`../../contract/${file}`, import.meta.url), "utf8");
const [RECORDS, OPTIONS, DURATIONS] = ["records", "options", "durations"].map((name) =>
  JSON.parse(read(`${name}.json`)),
);
const camel = (name) => name.replace(/_(.)/g, (_, letter) => letter.toUpperCase());
const inCamel = (object) =>
  Object.fromEntries(Object.entries(object).map(([name, value]) => [camel(name), value]));

execFileSync(process.env.PGRONDO_BIN, ["migrate", "--database-url", url]);
await db.query(read("sample.sql") + read("newer.sql"));
const [sample] = (await db.query("TABLE sample")).rows;
const app = new App({ schema: "pgrondo" });

async function undone(work) {
  await db.query("BEGIN");
  try {
    await work();
  } finally {
    await db.query("ROLLBACK");
  }
}

const file = fileURLToPath(new URL("../dist/types.d.ts", import.meta.url));
const program = ts.createProgram([file], { strict: true, lib: ["lib.es5.d.ts"], types: [] });
const checker = program.getTypeChecker();
const exported = checker.getExportsOfModule(
  checker.getSymbolAtLocation(program.getSourceFile(file)),
);

/** Each property of a published interface, with the members of its union as they are written. */
function declared(name) {
  const shape = checker.getDeclaredTypeOfSymbol(exported.find((symbol) => symbol.name === name));
  const members = (type) => (type.isUnion() ? type.types : [type]);
  return Object.fromEntries(
    shape.getProperties().map((property) => [
      property.name,
      members(checker.getTypeOfSymbol(property))
        .map((type) => checker.typeToString(type))
        .filter((type) => type !== "undefined"),
    ]),
  );
}

test("a record has every field", () => {
  const TYPES = {
    integer: /^number$/,
    number: /^number$/,
    text: /^string$|^"/,
    texts: /string\[\]$/,
    boolean: /^(true|false)$/,
    time: /^Date$/,
    json: /^(unknown|Record|\{)/,
  };
  for (const [record, name] of Object.entries({
    job: "Job",
    attempt: "Attempt",
    explanation: "Explanation",
    relative: "Parent",
    batch: "Batch",
    dead_cause: "DeadCause",
    queue: "Queue",
    schedule: "Schedule",
    subscription: "Subscription",
  })) {
    const [ours, fields] = [declared(name), inCamel(RECORDS[record].fields)];
    assert.deepEqual(Object.keys(ours).sort(), Object.keys(fields).sort());
    for (const [field, type] of Object.entries(fields)) {
      const where = `${name}.${field}`;
      if (type !== "json") assert.equal(ours[field].includes("null"), type.endsWith("?"), where);
      for (const member of ours[field].filter((member) => member !== "null"))
        assert.match(member, TYPES[type.replace("?", "")], where);
    }
  }
});

test("records hold what SQL answers", async () => {
  for (const [name, records] of Object.entries({
    job: (await app.listJobs(db)).jobs.map((job) => ({ abridged: false, ...job })),
    attempt: await app.attempts(db, sample.parent),
    explanation: [await app.explain(db, sample.child)],
    batch: [await app.batch(db, sample.batch)],
    dead_cause: await app.deadCauses(db),
    queue: await app.queues(db),
    schedule: await app.schedules(db),
    subscription: await app.subscriptions(db),
  })) {
    const { query, fields } = RECORDS[name];
    const rows = (await db.query(`SELECT to_jsonb(r) AS row FROM (${query}) r`)).rows;
    for (const { row } of rows)
      for (const field in row)
        if (fields[field].startsWith("time")) row[field] &&= new Date(row[field]);
    assert.deepEqual(
      records,
      rows.map(({ row }) => inCamel(row)),
    );
  }
});

test("large args are marked in a page and whole elsewhere", async () => {
  const [listed] = (await app.listJobs(db, { kind: "report" })).jobs;
  assert.deepEqual([listed.args, listed.abridged], [null, true]);
  const [whole] = await enqueued(app, db, { kind: "report" });
  assert.equal(whole.args.large.length, 70_000);
});

test("every option and word is declared", () => {
  for (const [group, name, more, fewer] of [
    ["job", "Options", ["queue", "tenant"], []],
    ["timing", "Timing", [], []],
    ["queue", "QueueSettings", [], []],
    ["filter", "Filter", [], ["before", "limit"]],
  ]) {
    const [ours, theirs] = [declared(name), Object.keys(OPTIONS[group])];
    assert.deepEqual(
      [...Object.keys(ours), ...fewer].sort(),
      [...theirs.map(camel), ...more].sort(),
    );
    for (const option of theirs.filter((option) => option in OPTIONS.words)) {
      const words = ours[camel(option)].map((member) => JSON.parse(member)).filter(Boolean);
      assert.deepEqual(words.sort(), OPTIONS.words[option].toSorted());
    }
  }
});

test("every option reaches SQL", () =>
  undone(async () => {
    const { id } = await app.enqueue(db, "a", {}, { ...inCamel(OPTIONS.job), delay: null });
    const { options, meta } = await app.job(db, id);
    assert.deepEqual([options.unique_for, options.key_limit, meta], [4.5, 2, OPTIONS.job.meta]);
    await app.setSchedule(db, "a", "@daily", { kind: "a" }, OPTIONS.timing);
    const [schedule] = await app.schedules(db);
    assert.deepEqual(schedule, { ...schedule, ...OPTIONS.timing });
    await app.configureQueue(db, "a", inCamel(OPTIONS.queue));
    const [queue] = await app.queues(db);
    assert.deepEqual(queue, { ...queue, ...inCamel(OPTIONS.queue) });
    assert.deepEqual((await app.listJobs(db, OPTIONS.filter)).jobs, []);
  }));

test("durations are read as SQL reads them", () => {
  for (const [text, length] of Object.entries(DURATIONS.seconds))
    assert.ok(Math.abs(seconds(text) - length) < 1e-9, text);
  for (const text of DURATIONS.refused) assert.throws(() => seconds(text), /is not a duration/);
});

test("words and fields of a newer schema do no harm", async () => {
  const newer = new App({ schema: "newer" });
  const words = [
    (await newer.job(db, sample.parent)).state,
    (await newer.listJobs(db)).jobs[0].state,
    (await newer.attempts(db, sample.parent))[0].outcome,
    (await newer.explain(db, sample.child)).reason,
    (await newer.batch(db, sample.batch)).state,
    (await newer.schedules(db))[0].missed,
  ];
  assert.deepEqual(new Set(words), new Set(["novel"]));
  await assert.rejects(newer.wait(db, sample.parent), /ended novel: refused/);
});

test("the version is checked at a connection's first call and then each second", (t) =>
  undone(async () => {
    let now = 0;
    t.mock.method(performance, "now", () => now);
    const connection = () => ({ query: (text, values) => db.query(text, values) });
    const refused = async (call) => {
      await db.query("SAVEPOINT s");
      await assert.rejects(call, { code: "RN002", message: /too new/ });
      await db.query("ROLLBACK TO s");
    };
    const [first, second] = [connection(), connection()];
    await db.query("DELETE FROM pgrondo.version; INSERT INTO pgrondo.version VALUES (1, 1)");
    await app.enqueue(first, "a");
    await db.query("INSERT INTO pgrondo.version VALUES (2, 2)");
    await app.enqueue(first, "a");
    await refused(() => app.enqueue(second, "a"));
    await refused(() => app.enqueue(second, "a"));
    const { strings, values } = app.statement([{ kind: "a" }]);
    await refused(() => db.query(strings.join("$1"), values));
    now += 1000;
    await refused(() => app.enqueue(first, "a"));
    assert.equal((await db.query("SELECT FROM pgrondo.jobs WHERE kind = 'a'")).rowCount, 2);
  }));
