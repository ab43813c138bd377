// Each ORM's client and transaction must pass for a connection. It is checked, never run.
import type { PostgresClient, PostgresTransactionContext } from "@prisma/orm-postgres/runtime";
import type { NodePgDatabase } from "drizzle-orm/node-postgres";
import type { PostgresJsDatabase } from "drizzle-orm/postgres-js";
import type { Knex } from "knex";
import type { Kysely } from "kysely";
import { App } from "../../dist/index.js";
import type { PrismaClient } from "./dist/index.js";

const tidy = new App().contract("tidy");

export async function enqueues(
  prisma7: PrismaClient,
  prisma8: PostgresClient<never>,
  inPrisma8: PostgresTransactionContext<never>,
  onPg: NodePgDatabase,
  onPostgres: PostgresJsDatabase,
  knex: Knex,
  kysely: Kysely<{ notes: { text: string } }>,
): Promise<void> {
  for (const client of [prisma7, prisma8, inPrisma8, onPg, onPostgres, knex, kysely]) {
    await tidy.enqueue(client);
  }
  await prisma7.$transaction((tx) => tidy.enqueue(tx));
  await onPg.transaction((tx) => tidy.enqueue(tx));
  await onPostgres.transaction((tx) => tidy.enqueue(tx));
  await knex.transaction((tx) => tidy.enqueue(tx));
  await kysely.transaction().execute((tx) => tidy.enqueue(tx));
  // @ts-expect-error: a model is no connection
  await tidy.enqueue(prisma7.note);
}
