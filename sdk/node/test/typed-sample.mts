// What the compiler must see through the built declarations. It is checked, never run.
import type { Pool, PoolClient } from "pg";
import { App, type Enqueued } from "pgrondo";
import { FakeJob } from "pgrondo/testing";
import type { Sql } from "postgres";

const app = new App();
const greet = app.task("greet", ({ name }: { name: string }, ctx) =>
  ctx.step("once", () => name.length),
);
const tidy = app.task("tidy", { priority: 5 }, () => {});

export async function enqueues(
  pool: Pool,
  client: PoolClient,
  sql: Sql,
): Promise<[Enqueued, number]> {
  await tidy.enqueue(pool);
  await sql.begin((tx) => greet.enqueue(tx, { name: "Ada" }, { delay: "1m" }));
  // @ts-expect-error: the args are required
  await greet.enqueue(client);
  // @ts-expect-error: the name is a string
  await greet.enqueue(client, { name: 1 });
  // @ts-expect-error: no such option
  greet.options({ dealy: "1m" });
  return [
    await greet.enqueue(client, { name: "Ada" }),
    await new FakeJob().run(greet, { name: "Ada" }),
  ];
}
