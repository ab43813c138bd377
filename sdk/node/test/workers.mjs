// What the tests of running jobs share: waits, and real processes that end with their test.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import pg from "pg";
import { url } from "./database.mjs";

const PATIENCE_MS = 90_000;

/** A pool, since tasks and tests query side by side. Dropping the database ends its connections. */
export const db = new pg.Pool({ connectionString: url, allowExitOnIdle: true }).on(
  "error",
  () => {},
);

export const here = (name) => fileURLToPath(new URL(name, import.meta.url));

/** The first answer of `look` that is true. */
export async function until(what, look) {
  for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline; await pause(5)) {
    const found = await look();
    if (found) return found;
  }
  throw new Error(`gave up waiting for ${what}`);
}

/** A promise with an `open` that resolves it. */
export function gate() {
  let open;
  return Object.assign(new Promise((resolve) => (open = resolve)), { open });
}

export function reaches(app, id, ...states) {
  return until(`job ${id} to be ${states.join(" or ")}`, async () => {
    const job = await app.job(db, id);
    return states.includes(job.state) && job;
  });
}

export const ending = (app, id) => reaches(app, id, "completed", "dead", "cancelled");

export async function outcomes(app, id) {
  return (await app.attempts(db, id)).map(({ outcome }) => outcome);
}

export async function feed(app, id) {
  const schema = pg.escapeIdentifier(app.schema);
  const { rows } = await db.query(`SELECT type, value FROM ${schema}.feed($1) ORDER BY seq`, [id]);
  return rows.map(({ type, value }) => [type, value]);
}

export function folder(t) {
  const path = mkdtempSync(join(tmpdir(), "pgrondo-"));
  t.after(() => rmSync(path, { recursive: true }));
  return path;
}

export function isAlive(pid) {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}

/** A process with the test's database. `says` waits for output, and `log` is all of it. */
export function launch(t, app, [program, ...args], { env, cwd } = {}) {
  const inherited = {
    ...process.env,
    DATABASE_URL: url,
    PGRONDO_SCHEMA: app.schema,
    PGRONDO_LOG: "info",
  };
  delete inherited.NODE_TEST_CONTEXT;
  const child = spawn(program, args, { env: { ...inherited, ...env }, cwd });
  let [log, isWhole] = ["", false];
  for (const out of [child.stdout, child.stderr]) out.on("data", (text) => (log += text));
  child.exited = once(child, "exit").then(([code, signal]) => code ?? signal);
  child.closed = once(child, "close").then(() => ((isWhole = true), child.exited));
  // Output can come after any other effect, even after the exit.
  Object.defineProperty(child, "log", {
    get: () => (isWhole ? log : assert.fail("more may come: await closed, or use says")),
  });
  child.says = (pattern) =>
    until(`${pattern} in the log`, () => pattern.exec(log)).catch((error) => {
      throw new Error(`${error.message}:\n${log}`);
    });
  t.after(async () => {
    child.kill();
    await child.exited;
    if (t.passed === false) t.diagnostic(log);
  });
  return child;
}

/** `pgrondo run` with the safety poll off. */
export function supervise(t, app, queue, words, options) {
  const run = [process.env.PGRONDO_BIN, "run", "--poll=off", "--grace=0s", `--queue=${queue}`];
  return launch(t, app, [...run, ...words], options);
}

/** A worker in this process. */
export async function working(t, app, { flags = [], ...options } = {}) {
  process.env.PGRONDO_LOG ??= "error";
  const worker = await app.work({
    databaseUrl: url,
    grace: 0,
    flags: ["--poll=off", ...flags],
    ...options,
  });
  t.after(() => worker.stop());
  return worker;
}
