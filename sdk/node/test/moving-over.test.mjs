// The statement in docs/guides/moving-over.md, against pg-boss itself.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { App } from "pgrondo";
import { enqueued } from "pgrondo/testing";
import { closeFirst, db, url } from "./database.mjs";
import { PgBoss } from "./heavy/pg-boss.mjs";

test("waiting jobs move with their tries and times, and a flow stays whole in pg-boss", async () => {
  const app = new App({ schema: "pgrondo" });
  await app.migrate({ databaseUrl: url });
  const boss = new PgBoss({ connectionString: url, supervise: false, schedule: false });
  closeFirst(() => boss.stop());
  await boss.start();
  for (const name of ["charge", "receipt"]) await boss.createQueue(name);
  for (const failures of [1, 2]) {
    const id = await boss.send("receipt", { n: `failed ${failures}` }, { retryLimit: 3 });
    for (let n = 0; n < failures; n++) {
      await boss.fetch("receipt");
      await boss.fail("receipt", id);
    }
    await db.query("UPDATE pgboss.job SET start_after = '2099-01-01Z' WHERE id = $1", [id]);
  }
  await boss.send("receipt", { n: "fresh" }, { retryLimit: 3 });
  await boss.send("receipt", { n: "urgent" }, { retryLimit: 0, priority: 9 });
  await boss.flow([
    { ref: "a", name: "receipt", data: { n: "parent" } },
    { ref: "b", name: "charge", data: { n: "middle" }, dependsOn: ["a"] },
    { ref: "c", name: "receipt", data: { n: "child" }, dependsOn: ["b"] },
  ]);

  const guide = new URL("../../../docs/guides/moving-over.md", import.meta.url);
  const page = readFileSync(guide, "utf8");
  await db.query(/```sql\n(WITH taken.*?)```/s.exec(page)[1]);

  const moved = (await enqueued(app, db)).map((job) => [job.args.n, job.maxAttempts, job.state]);
  assert.deepEqual(moved, [
    ["urgent", 1, "ready"],
    ["failed 1", 3, "scheduled"],
    ["failed 2", 2, "scheduled"],
    ["fresh", 4, "ready"],
  ]);
  const { rows } = await db.query("SELECT data ->> 'n' AS n FROM pgboss.job ORDER BY 1");
  assert.deepEqual(rows.flatMap(Object.values), ["child", "middle", "parent"]);
});
