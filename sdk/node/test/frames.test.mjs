// A scripted supervisor, for what only Node has. sdk/conformance has the cases that the SDKs share.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

async function script(t, env) {
  const child = spawn("node", [fileURLToPath(new URL("worker-tasks.mjs", import.meta.url))], {
    env: { ...process.env, PGRONDO_FD: "3", PGRONDO_JOBS_PER_CHILD: "2", ...env },
    stdio: ["ignore", "ignore", "inherit", "pipe"],
  });
  t.after(() => (child.kill("SIGKILL"), once(child, "exit")));
  const lines = createInterface(child.stdio[3])[Symbol.asyncIterator]();
  const read = async () => JSON.parse((await lines.next()).value);
  const send = (...frames) => child.stdio[3].write(`${frames.join("\n")}\n`);
  return { hello: await read(), read, send };
}

const job = (id, kind, args = "{}") =>
  `{"type":"job","id":${id},"kind":"${kind}","queue":"q","attempt":1,"max_attempts":1,"args":${args}}`;

test("a job that starts while another polls for its stop inherits none of its context", async (t) => {
  const { read, send } = await script(t);
  send(job(1, "polls"));
  assert.equal((await read()).type, "progress");
  send(job(2, "tenant"), '{"type":"stop","id":1,"reason":"cancel"}');
  assert.deepEqual(await read(), { type: "completed", id: 2, result: "nobody" });
});

test("args that Node cannot decode fail only their job of a chunk", async (t) => {
  const { read, send } = await script(t);
  const deep = `${"[".repeat(9000)}12345678901234567890${"]".repeat(9000)}`;
  const lookalike = '[1, {"id": 9, "type": "job"}, ",{\\"type\\":\\"job\\",\\"id\\":9"]';
  const jobs = [job(1, "sizes", lookalike), job(2, "sizes", deep), job(3, "sizes")];
  send(`{"type":"chunk","id":1,"jobs":[${jobs}]}`);
  const [failed, ...rest] = [await read(), await read(), await read()];
  assert.match(`${failed.id} ${failed.error}`, /^2 .*nested too deeply/);
  assert.deepEqual(
    rest,
    [1, 3].map((id) => ({ type: "completed", id, result: 2 })),
  );
});

test("a child that cannot reach the socket's path uses its descriptor", async (t) => {
  const missing = fileURLToPath(new URL("no-such-socket", import.meta.url));
  const { hello, read, send } = await script(t, { PGRONDO_SOCKET: missing, PGRONDO_SLOT: "1" });
  assert.equal(hello.slot, undefined);
  send(job(1, "tenant"));
  assert.equal((await read()).type, "completed");
});
