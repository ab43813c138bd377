// What the compiler must see through the built declarations. It is checked, never run.
import type { Pool, PoolClient } from "pg";
import { App, type ChildFailed, type Enqueued, type JobFailed } from "pgrondo";
import { FakeJob, simulate } from "pgrondo/testing";
import type { Sql } from "postgres";
import { z } from "zod";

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

/** Compiles only if the two types are the same. */
declare function same<A>(): <B>(
  value: B,
  ...proof: (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? [] : [never]
) => void;

const quote = app.contract("quote", {
  args: z.object({
    day: z.iso.date().transform((day) => new Date(day)),
    seats: z.int().default(1),
  }),
  result: z.object({ cents: z.number(), until: z.date() }),
});
type Quote = { cents: number; until: string };

const quoting = app.task(quote, async (args, ctx) => {
  same<{ day: Date; seats: number }>()(args);
  const stored = await ctx.step("rate", () => ({ at: new Date(), tags: [new Date()] }));
  same<{ at: string; tags: string[] }>()(stored);
  // @ts-expect-error: a step gives back a text, which has no getTime
  stored.at.getTime();
  return { cents: 1, until: args.day };
});
// @ts-expect-error: the result lacks a field
app.task(quote, () => ({ cents: 1 }));

app.task("parent", async (_, ctx) => {
  const job = quote.job({ day: "2031-05-06" });
  same<Quote>()(await ctx.call("one", job));
  same<Quote | ChildFailed>()(await ctx.call("lenient", job, { returnErrors: true }));
  same<[Quote, number]>()(await ctx.gather("pair", [job, greet.job({ name: "Ada" })]));
  same<Quote[]>()(await ctx.gather("many", Array<typeof job>(3).fill(job)));
  same<"yes" | "no">()((await ctx.waitForAny(["yes", "no"])).name);
  same<number | undefined>()(await ctx.waitForSignal<number>("paid", { timeout: 1 }));
});

app.task("index", { chunk: 10, args: z.object({ id: z.number() }) }, (jobs) => {
  same<number[]>()(jobs.map((job) => job.args.id));
});

export async function waits(pool: Pool): Promise<void> {
  const { id } = await quote.enqueue(pool, { day: "2031-05-06" });
  // @ts-expect-error: a producer gives the schema's input
  await quote.enqueue(pool, { day: new Date() });
  await app.signalUnique(pool, quote, "q-1", "accepted");
  await quote.enqueue(pool, { day: "2031-05-06" }, { onDead: tidy });
  same<Quote>()(await quote.wait(pool, id));
  same<(Quote | JobFailed)[]>()(await quote.waitAll(pool, [id], { returnErrors: true }));
  same<Quote | undefined>()((await simulate(quoting, { day: "2031-05-06" })).result);
}
