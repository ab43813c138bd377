import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { after, test } from "node:test";
import { eq } from "drizzle-orm";
import { simulate } from "pgrondo/testing";
import { bookings, db, pool } from "./db.js";
import { holding } from "./tasks.js";

after(() => pool.end());

test("an unpaid seat is free again after 15 minutes", async () => {
  const [seat, email] = [randomUUID(), "ada@example.com"];
  const [{ id }] = await db.insert(bookings).values({ seat, email }).returning();
  const isTaken = async () => (await db.$count(bookings, eq(bookings.seat, seat))) === 1;

  const job = await simulate(holding, { booking: id, email });
  await job.skip("14m");
  assert.equal(await isTaken(), true);
  await job.skip("1m");
  assert.equal(await isTaken(), false);
  assert.deepEqual(job.result, { ticket: null });
});
