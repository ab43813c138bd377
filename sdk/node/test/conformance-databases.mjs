// Tasks for a worker over several databases, whose URLs are in `URLS` by name.
import { existsSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { setTimeout } from "node:timers/promises";
import pg from "pg";
import { App } from "pgrondo";

const urls = Object.entries(JSON.parse(process.env.URLS));
const databases = Object.fromEntries(
  urls.map(([name, connectionString]) => [name, new pg.Pool({ connectionString })]),
);
const app = new App({ name: "node" });
const leaf = app.task("leaf", (_, ctx) => ctx.database);

app.task("tour", async ({ home }, ctx) => {
  const step = await ctx.step("where", () => home);
  const child = await ctx.call("leaf", leaf.job({}, { queue: ctx.queue }));
  ctx.emit(home);
  await complete(ctx, [ctx.database, ctx.id, step, child]);
});

app.task("meet", async ({ folder }, ctx) => {
  writeFileSync(`${folder}/${ctx.database}-${ctx.id}-${process.pid}`, "");
  while (!existsSync(`${folder}/go`)) await setTimeout(20, null, { signal: ctx.signal });
  const step = await ctx.step("where", () => ctx.database);
  ctx.emit(ctx.database);
  await complete(ctx, [ctx.id, step]);
});

async function complete(ctx, result) {
  const client = await databases[ctx.database].connect();
  try {
    await client.query("BEGIN");
    await ctx.complete(client, result);
    await client.query("COMMIT");
  } finally {
    client.release();
  }
}

app.schedule("node-each", "0 0 1 1 *", leaf.job({}));
app.schedule("node-one", "0 0 1 1 *", leaf.job({}), { database: "us" });

if (process.env.LISTENER) {
  const handler = app.handler({ secret: process.env.JOBS_SECRET, databases });
  createServer(handler).listen({ fd: Number(process.env.LISTENER) });
} else {
  app.serve();
}
