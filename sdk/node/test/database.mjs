// A migrated database for one test file, on the server of PGRONDO_TEST_URL.
import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { after } from "node:test";
import pg from "pg";
import { App, Fatal } from "pgrondo";

const schema = 'Odd "one"';
const name = `sdk_${randomBytes(6).toString("hex")}`;
const admin = new pg.Client(process.env.PGRONDO_TEST_URL);
await admin.connect();
await admin.query(`CREATE DATABASE ${name}`);

export const url = Object.assign(new URL(process.env.PGRONDO_TEST_URL), { pathname: name }).href;
export const db = new pg.Client(url);

const closers = [];

/** Have `close` called before the database is dropped. */
export const closeFirst = (close) => void closers.push(close);

after(async () => {
  for (const close of closers) await close();
  await db.end();
  // A pool ends before its sessions do, and throws if one is terminated. A plain drop waits for them.
  const drop = `DROP DATABASE ${name}`;
  await admin.query(drop).catch(() => admin.query(`${drop} WITH (FORCE)`));
  await admin.end();
});
execFileSync(process.env.PGRONDO_BIN, ["migrate", "--database-url", url, "--schema", schema]);
await db.connect();

/** An app with two tasks on a queue of their own. */
export function setUp() {
  const app = new App({ schema });
  const queue = `q${randomBytes(4).toString("hex")}`;
  const greet = app.task("greet", ({ name }) => `Hello, ${name}!`, { queue });
  const fail = app.task("fail", { queue }, ({ n }) => {
    throw new Fatal(`order ${n} is missing`);
  });
  return { app, queue, greet, fail };
}
