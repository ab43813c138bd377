// The package as it is installed, loaded and bundled. scripts/check-install packs the real binary.
import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { promisify } from "node:util";
import { build } from "esbuild";
import { App } from "pgrondo";
import { setUp, url } from "./database.mjs";
import { webpack } from "./heavy/webpack.mjs";
import { db, ending, folder, here, isAlive, launch, supervise, until } from "./workers.mjs";

const PLATFORM = `pgrondo-cli-${process.platform}-${process.arch}`;
const project = fs.mkdtempSync(join(tmpdir(), "pgrondo-"));
after(() => fs.rmSync(project, { recursive: true }));
const inProject = { cwd: project, env: { PGRONDO_BIN: "" } };
const shim = join(project, "node_modules/.bin/pgrondo");

// Compressing the debug binary would take longer than all these tests.
const standIn = `#!/bin/sh\necho $$ >'${project}/pid'\nexec '${process.env.PGRONDO_BIN}' "$@"\n`;
fs.writeFileSync(join(project, "binary"), standIn);
fs.writeFileSync(join(project, "package.json"), "{}");
const quietly = { cwd: project, stdio: "pipe" };
execFileSync("node", [here("../pack.mjs"), ".", "binary", "aix-ppc64=binary"], quietly);
const tarballs = fs.readdirSync(project).filter((name) => /^pgrondo-(?!cli-aix)/.test(name));
execFileSync("npm", ["install", "--offline", "--ignore-scripts", ...tarballs], quietly);

test("the package names one optional package for each platform", () => {
  const manifest = JSON.parse(fs.readFileSync(join(project, "node_modules/pgrondo/package.json")));
  const { version, optionalDependencies, scripts } = manifest;
  assert.deepEqual(optionalDependencies, { [PLATFORM]: version, "pgrondo-cli-aix-ppc64": version });
  assert.equal(scripts, undefined);
});

test("import and require give the same classes, and migrate finds the packaged binary", async (t) => {
  const script = `
    const required = { ...require("pgrondo"), ...require("pgrondo/testing") };
    Promise.all([import("pgrondo"), import("pgrondo/testing")]).then(async ([main, testing]) => {
      const { default: _, ...imported } = { ...main, ...testing };
      require("node:assert").deepStrictEqual(imported, required);
      console.log(JSON.stringify(await new main.App({ schema: "packaged" }).migrate()));
    });`;
  const node = launch(t, setUp().app, ["node", "-e", script], inProject);
  assert.equal(await node.closed, 0, node.log);
  assert.equal(JSON.parse(node.log).from, null);
  assert.ok(fs.existsSync(join(project, "pid")));
});

for (const [way, command, signal] of [
  ["the command", [shim], "SIGINT"],
  ["npx", ["npx", "--offline", "--no-update-notifier", "pgrondo"], "SIGTERM"],
]) {
  test(`${signal} sent to ${way} reaches the binary once, so its job finishes`, async (t) => {
    const { app, queue } = setUp();
    const gate = join(folder(t), "gate");
    const words = ["run", "--poll=off", `--queue=${queue}`, "--", "node", here("worker-tasks.mjs")];
    const env = { ...inProject.env, QUEUE: queue };
    const running = launch(t, app, [...command, ...words], { cwd: project, env });
    const { id } = await app.enqueue(db, "gated", { gate }, { queue });
    await until("a start", async () => (await app.job(db, id)).checkpoint);
    const binary = Number(fs.readFileSync(join(project, "pid")));
    t.after(() => isAlive(binary) && process.kill(binary));
    running.kill(signal);
    await running.says(/stopping/);
    fs.writeFileSync(gate, "");
    // The output closes when the binary has ended, which may be after npx has.
    const status = await running.closed;
    if (way !== "npx") assert.equal(status, 0, running.log);
    assert.equal((await app.job(db, id)).state, "completed");
  });
}

test("with no binary the command says what to install, and does not call itself", (t) => {
  const cwd = folder(t);
  fs.symlinkSync(here("../bin/pgrondo.bin"), join(cwd, "pgrondo"));
  fs.symlinkSync(process.execPath, join(cwd, "node"));
  const { status, stderr } = spawnSync("pgrondo", ["--version"], { cwd, env: { PATH: cwd } });
  assert.equal(status, 127);
  assert.match(String(stderr), new RegExp(`add the package ${PLATFORM}`));
});

test("migrate installs once, and says what it cannot do without showing a password", async () => {
  const app = new App({ schema: "twice" });
  const both = await Promise.all([1, 2].map(() => app.migrate({ databaseUrl: url })));
  const [{ to }] = both;
  assert.deepEqual(await app.migrate({ databaseUrl: url }), { from: to, to });
  assert.equal((await app.enqueue(db, "a")).duplicate, false);
  const absent = Object.assign(new URL(url), { pathname: "absent" });
  absent.password ||= "s3cret";
  await assert.rejects(app.migrate({ databaseUrl: absent.href }), ({ message }) => {
    return /"absent" does not exist/.test(message) && !message.includes(absent.password);
  });
  for (const wrong of [url, db]) await assert.rejects(app.migrate(wrong), /connects by itself/);
});

test("migrate keeps to its own database beside a pgrondo.toml that names others", async (t) => {
  const [before, beside] = [process.cwd(), fs.mkdtempSync(join(project, "named-"))];
  fs.writeFileSync(join(beside, "pgrondo.toml"), "[databases]\neu = 'host=/nonexistent'\n");
  process.chdir(beside);
  t.after(() => process.chdir(before));
  const app = new App({ schema: "beside_a_file" });
  assert.equal((await app.migrate({ databaseUrl: url })).from, null);
});

for (const [format, load] of [
  ["esm", 'import { App } from "pgrondo";'],
  ["cjs", 'import { App } from "pgrondo";'],
  ["cjs", 'const { App } = require("pgrondo");'],
]) {
  test(`a bundle as ${format} of \`${load}\` runs jobs and carries their trace`, async (t) => {
    const { app, queue } = setUp();
    const cwd = folder(t);
    const contents = `${load}
      import { trace } from ${JSON.stringify(here("opentelemetry.mjs"))};
      const app = new App();
      const child = app.task("child", { queue: "${queue}" }, () => {
        const span = trace.getActiveSpan();
        return [span.name, span.spanContext().traceId];
      });
      app.task("parent", (_, ctx) => ctx.call("it", child.job()));
      app.serve();`;
    const outfile = join(cwd, format === "esm" ? "bundle.mjs" : "bundle.cjs");
    // OpenTelemetry's own CommonJS requires Node's modules, which an ES module must provide for.
    const js =
      'import { createRequire as c } from "node:module"; const require = c(import.meta.url);';
    const banner = format === "esm" ? { js } : {};
    const stdin = { contents, resolveDir: project };
    const options = { bundle: true, minify: true, platform: "node", logLevel: "silent" };
    assert.deepEqual((await build({ ...options, stdin, format, banner, outfile })).warnings, []);
    supervise(t, app, queue, ["--max-children=1", "--", "node", outfile], { cwd });
    const traceId = "4bf92f3577b34da6a3ce929d0e0e4736";
    const meta = { traceparent: `00-${traceId}-00f067aa0ba902b7-01` };
    const { id } = await app.enqueue(db, "parent", {}, { queue, meta, maxAttempts: 1 });
    assert.deepEqual((await ending(app, id)).result, ["process child", traceId]);
  });
}

test("an ES module bundle needs no require", async (t) => {
  const outfile = join(folder(t), "bundle.mjs");
  const stdin = { contents: 'export * from "pgrondo";', resolveDir: project };
  await build({ stdin, outfile, bundle: true, platform: "node", format: "esm" });
  const { greet, app } = setUp();
  const bundled = new (await import(outfile)).App({ schema: app.schema });
  const { id } = await bundled.enqueueJobs(db, [greet.job()]).then(([job]) => job);
  assert.equal((await app.job(db, id)).kind, "greet");
});

test("webpack's bundle finds the packaged binary", async (t) => {
  const entry = join(project, "entry.mjs");
  const migrate = 'new App({ schema: "bundled" }).migrate().then(console.log)';
  fs.writeFileSync(entry, `import { App } from "pgrondo"; ${migrate}`);
  const stats = await promisify(webpack)({
    mode: "none",
    target: "node",
    context: project,
    entry,
    output: { path: project },
  });
  assert.deepEqual([...stats.compilation.errors, ...stats.compilation.warnings], []);
  const node = launch(t, setUp().app, ["node", "main.js"], inProject);
  assert.equal(await node.closed, 0, node.log);
  assert.match(node.log, /from: null/);
});
