// The drivers and ORMs that can run a statement. None is imported: each is known by its shape.
import type { Statement } from "./statement.js";

export type Values = (string | null)[];

/**
 * The caller's own connection or transaction, of pg, postgres.js, Prisma, Drizzle, Kysely or Knex.
 * For any other, a function that runs the statement and returns its rows, or an object with `rows`.
 */
export type Target =
  | { query(text: string, values: Values): PromiseLike<unknown> }
  | { unsafe(text: string, values: never[]): PromiseLike<unknown> }
  | Prisma
  | Drizzle
  | Kysely
  | Knex
  | ((statement: Statement<unknown>) => PromiseLike<unknown>);

interface Prisma {
  $queryRawUnsafe(text: string, ...values: Values): PromiseLike<unknown>;
}

interface Drizzle {
  execute(query: never): PromiseLike<unknown>;
  $with: unknown;
}

interface Kysely {
  executeQuery(query: never): PromiseLike<unknown>;
  isTransaction: boolean;
}

interface Knex {
  raw(text: string, values: never): PromiseLike<unknown>;
  isTransaction?: boolean | undefined;
}

/** @internal Runs the statement, and gives whatever `db` returns. */
export function send(db: Target, statement: Statement<unknown>): PromiseLike<unknown> {
  const { text, strings, values } = statement;
  // postgres.js and Knex are functions too, so they come before a plain function.
  if (typeof db === "function" || (typeof db === "object" && db !== null)) {
    if ("unsafe" in db) return db.unsafe(text, values as never[]);
    if (typeof db === "function" && !("raw" in db)) return db(statement);
    if ("query" in db && typeof db.query === "function") return db.query(text, values);
    if ("$queryRawUnsafe" in db) return db.$queryRawUnsafe(text, ...values);
    if ("$with" in db) {
      const sql = { toQuery: () => ({ sql: text, params: values }) };
      return db.execute({ getSQL: () => sql } as never);
    }
    if ("executeQuery" in db) {
      const query = { kind: "RawNode", sqlFragments: [text], parameters: [] };
      const queryId = { queryId: "pgrondo" };
      return db.executeQuery({ sql: text, parameters: values, query, queryId } as never);
    }
    if ("raw" in db) {
      const withMarks = strings.map((part) => part.replaceAll("?", "\\?")).join("?");
      return (db as Knex).raw(withMarks, values as never);
    }
  }
  throw new TypeError(
    "the first argument must be a connection or a transaction of pg, postgres.js, Prisma, Drizzle, Kysely or Knex, or a function that runs a statement",
  );
}

/** @internal Whether `db` is known to commit each statement by itself. */
export function isPool(db: Target): boolean {
  if (Object(db) !== db || "unsafe" in db) return false;
  if ("$queryRawUnsafe" in db) return "$connect" in db;
  if ("$with" in db) return "$client" in db && isPool(db.$client as Target);
  if ("query" in db) return "totalCount" in db;
  return ("executeQuery" in db || "raw" in db) && !db.isTransaction;
}
