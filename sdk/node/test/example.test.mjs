// Runs examples/bookings as its README says, on this package's own copies of its dependencies.
import assert from "node:assert/strict";
import { cpSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { setUp } from "./database.mjs";
import { db, folder, here, launch, until } from "./workers.mjs";

const manifestOf = (path) => JSON.parse(readFileSync(join(path, "package.json"), "utf8"));

function install(cwd) {
  const filter = (path) => !path.endsWith("node_modules");
  cpSync(here("../../../examples/bookings"), cwd, { recursive: true, filter });
  const { dependencies, devDependencies } = manifestOf(cwd);
  const ours = { ...manifestOf(here("..")).devDependencies, pgrondo: "file:../../sdk/node" };
  for (const [name, version] of Object.entries({ ...dependencies, ...devDependencies })) {
    assert.equal(version, ours[name], `the example's version of ${name}`);
    const link = join(cwd, "node_modules", name);
    mkdirSync(dirname(link), { recursive: true });
    symlinkSync(here(name === "pgrondo" ? ".." : `../node_modules/${name}`), link);
  }
}

test("the bookings example migrates, books a seat, and passes its own test", async (t) => {
  const cwd = folder(t);
  install(cwd);
  const env = { PATH: `${here("../node_modules/.bin")}:${process.env.PATH}`, PGRONDO_SCHEMA: "" };
  const { scripts } = manifestOf(cwd);
  const start = (command) => launch(t, setUp().app, ["sh", "-c", command], { cwd, env });
  const passes = async (name) => {
    const script = start(scripts[name]);
    assert.equal(await script.closed, 0, script.log);
    return script.log;
  };
  await passes("migrate");
  const worker = start(`exec "$PGRONDO_BIN" run --poll=off --max-children=1 -- ${scripts.worker}`);
  const subscriptions = () => db.query("TABLE pgrondo.topic_subscriptions");
  await until("the subscription", async () => (await subscriptions()).rowCount === 1);
  assert.deepEqual((await passes("demo")).trim().split("\n"), [
    "refused: the schema refuses the args of hold_seat: email: Invalid email address",
    "waiting for the payment",
    "ticket issued",
    "your ticket is T2-visa",
  ]);
  await worker.says(/mailed T2-visa to ada@example\.com/);
  assert.deepEqual((await db.query("SELECT ticket FROM bookings")).rows, [{ ticket: "T2-visa" }]);
  assert.match(await passes("test"), /pass 1/);
});
