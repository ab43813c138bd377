import { randomInt } from "node:crypto";
import { SchemaError } from "pgrondo";
import { app, holdSeat } from "./contracts.js";
import { db, pool } from "./db.js";
import { book, paid } from "./web.js";

const seat = `A${randomInt(1e9)}`;
await book(seat, "ada at example.com").catch((error: unknown) => {
  if (!(error instanceof SchemaError)) throw error;
  console.log(`refused: ${error.message}`);
});

const { booking, job } = await book(seat, "ada@example.com");
for await (const entry of app.watch<string>(db, job)) {
  if (entry.type !== "emit") continue;
  console.log(entry.value);
  if (entry.value === "waiting for the payment") await paid(booking, "visa");
}

const { ticket } = await holdSeat.wait(db, job);
console.log(`your ticket is ${ticket}`);
await pool.end();
