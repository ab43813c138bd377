// A process under `pgrondo run`: its launchers, its stray errors, its log and its reports.
import assert from "node:assert/strict";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";
import { gunzipSync } from "node:zlib";
import { setUp } from "./database.mjs";
import { db, ending, feed, folder, here, isAlive, outcomes, supervise, until } from "./workers.mjs";

const TASKS = here("worker-tasks.mjs");

function rig(t, { flags = [], command = () => ["node", TASKS], env } = {}) {
  const { app, queue } = setUp();
  const cwd = folder(t);
  const words = ["--max-children=1", ...flags, "--", ...command(cwd)];
  const supervisor = supervise(t, app, queue, words, { env: { QUEUE: queue, ...env }, cwd });
  const add = async (kind, args) =>
    (await app.enqueue(db, kind, args, { queue, maxAttempts: 1 })).id;
  const started = (id) => until("a start", async () => (await app.job(db, id)).checkpoint);
  const gate = (name) => join(cwd, name);
  return { app, supervisor, add, started, gate, open: (name) => writeFileSync(gate(name), "") };
}

const written = (cwd, name, text) => (writeFileSync(join(cwd, name), text), name);
const IMPORT = `import ${JSON.stringify(TASKS)};\n`;

for (const [name, command] of Object.entries({
  tsx: (cwd) => [here("../node_modules/.bin/tsx"), written(cwd, "w.mts", `${IMPORT}type T = 1;`)],
  "npm run": (cwd) => {
    written(cwd, "package.json", JSON.stringify({ scripts: { worker: `node '${TASKS}'` } }));
    return ["npm", "run", "--no-update-notifier", "worker"];
  },
  "node --watch": (cwd) => ["node", "--watch", written(cwd, "w.mjs", IMPORT)],
})) {
  test(`a child that ${name} starts runs jobs, is replaced, and ends with the supervisor`, async (t) => {
    const { app, supervisor, add, started, gate } = rig(t, { command });
    const crashed = await add("gated", { gate: gate("never") });
    process.kill(await started(crashed), "SIGKILL");
    assert.equal((await ending(app, crashed)).state, "dead");
    const { result: pid } = await ending(app, await add("pid"));
    supervisor.kill();
    assert.equal(await supervisor.exited, 0);
    await supervisor.says(/said goodbye/);
    await until("the child to end", () => !isAlive(pid));
  });
}

test("node --watch serves the changed file", async (t) => {
  const version = (n) => `${IMPORT}console.log("version ${n}");`;
  const command = (cwd) => ["node", "--watch", written(cwd, "w.mjs", version(1))];
  const { app, supervisor, add, gate } = rig(t, { command });
  const { result: before } = await ending(app, await add("pid"));
  writeFileSync(gate("w.mjs"), version(2));
  await supervisor.says(/version 2/);
  const after = await ending(app, await add("pid"));
  assert.deepEqual([after.state, after.result === before], ["completed", false]);
});

test("a pool with preload serves Node children, and says that they cannot fork", async (t) => {
  const { app, supervisor, add } = rig(t, { flags: ["--preload"] });
  assert.equal((await ending(app, await add("pid"))).state, "completed");
  await supervisor.says(/WARN.*(preload|fork)/);
});

test("a child that gets SIGTERM finishes its job, and makes way", async (t) => {
  const { app, add, started, gate, open } = rig(t);
  const id = await add("gated", { gate: gate("go") });
  const pid = await started(id);
  process.kill(pid, "SIGTERM");
  open("go");
  assert.equal((await ending(app, id)).result, pid);
  await until("the child to end", () => !isAlive(pid));
});

test("a stray error is charged to the job that made it, and to no other", async (t) => {
  const { app, supervisor, add, started, gate, open } = rig(t, { flags: ["--jobs-per-child=9"] });
  const neighbour = await add("gated", { gate: gate("neighbour") });
  const pid = await started(neighbour);
  for (const stray of ["rejection", "exception"]) {
    const running = await add("careless", { stray, gate: gate("."), then: "waits" });
    assert.match((await ending(app, running)).error, /^Error: forgotten/);
    await supervisor.says(new RegExp(`heard forgotten from ${running}\\b`));

    const ended = await add("careless", { stray, gate: gate(stray) });
    assert.equal((await ending(app, ended)).state, "completed");
    open(stray);
    await supervisor.says(new RegExp(`job ${ended} \\(careless\\) left behind: Error: forgotten`));
    await supervisor.says(new RegExp(`heard forgotten from ${ended}\\b`));
  }
  process.kill(pid, "SIGUSR2");
  await supervisor.says(/heard nobody's from undefined/);
  open("neighbour");
  assert.equal((await ending(app, neighbour)).result, pid);
  assert.deepEqual(await outcomes(app, neighbour), ["completed"]);
});

test("a job that hangs after its stray error ends with its process, once the others have", async (t) => {
  const { app, supervisor, add, started, gate, open } = rig(t, { flags: ["--jobs-per-child=9"] });
  const neighbour = await add("gated", { gate: gate("neighbour") });
  const pid = await started(neighbour);
  const hung = await add("careless", { stray: "exception", gate: gate("."), then: "hangs" });
  await supervisor.says(/has not ended since/);
  open("neighbour");
  assert.equal((await ending(app, neighbour)).result, pid);
  assert.match((await ending(app, hung)).error, /^Error: forgotten/);
  await supervisor.says(new RegExp(`heard forgotten from ${hung}\\b`));
  await until("the child to end", () => !isAlive(pid));
});

test("pino's lines keep their level, fields and job, and stay out of the feed", async (t) => {
  const flags = ["--jobs-per-child=2", "--log-format=json"];
  const { app, supervisor, add, started, gate } = rig(t, { flags, env: { PINO: "1" } });
  await started(await add("gated", { gate: gate("never") }));
  const id = await add("logs", { order: "A-17" });
  const [warning] = await supervisor.says(/.*slow payment.*\n/);
  const { level, job } = JSON.parse(warning);
  assert.deepEqual([level, job], ["WARN", id]);
  assert.match(warning, /A-17/);
  assert.equal(JSON.parse((await supervisor.says(/.*declined.*\n/))[0]).level, "ERROR");
  await ending(app, id);
  assert.deepEqual(await feed(app, id), []);
});

test("Sentry gets each failure once, with its own job's scope", async (t) => {
  const events = [];
  const receiver = createServer(async (request, response) => {
    const body = await buffer(request);
    const text = String(request.headers["content-encoding"] ? gunzipSync(body) : body);
    const items = text.trim().split("\n");
    events.push(...items.map((line) => JSON.parse(line)).filter((item) => item.exception));
    response.end("{}");
  }).listen(0, "127.0.0.1");
  await once(receiver, "listening");
  const env = {
    SENTRY_DSN: `http://key@127.0.0.1:${receiver.address().port}/1`,
    no_proxy: "127.0.0.1",
  };
  const { app, supervisor, add, started, gate, open } = rig(t, {
    flags: ["--jobs-per-child=3"],
    env,
  });
  t.after(() => receiver.close());
  const ids = {};
  for (const user of ["ada", "bo", "sleeper"]) {
    await started((ids[user] = await add("reports", { user, gate: gate("go") })));
  }
  open("go");
  for (const id of Object.values(ids))
    await until("an outcome", async () => (await outcomes(app, id))[0]);
  supervisor.kill();
  await supervisor.exited;
  const seen = events.map(({ exception, user, tags }) => [
    exception.values[0].value,
    user.id,
    tags["pgrondo.id"],
  ]);
  assert.deepEqual(seen.sort(), [
    ["no plan for ada", "ada", ids.ada],
    ["no plan for bo", "bo", ids.bo],
  ]);
});
