// Tasks for a worker over several databases, whose URLs are in `URLS` by name.
import { createServer } from "node:http";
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
  const client = await databases[ctx.database].connect();
  try {
    await client.query("BEGIN");
    await ctx.complete(client, [ctx.database, ctx.id, step, child]);
    await client.query("COMMIT");
  } finally {
    client.release();
  }
});

app.schedule("node-each", "0 0 1 1 *", leaf.job({}));
app.schedule("node-one", "0 0 1 1 *", leaf.job({}), { database: "us" });

if (process.env.LISTENER) {
  const handler = app.handler({ secret: process.env.JOBS_SECRET, databases });
  createServer(handler).listen({ fd: Number(process.env.LISTENER) });
} else {
  app.serve();
}
