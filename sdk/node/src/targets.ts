// The drivers and ORMs that can run a statement. None is imported: each is known by its shape.
import type { Statement, Values } from "./statement.js";

/**
 * The caller's own connection or transaction, of pg, postgres.js, Prisma, Drizzle, Kysely or Knex.
 * For any other, a function that runs the statement and returns its rows, or an object with `rows`.
 */
export type Target =
  | { query(text: string, values: Values): PromiseLike<unknown> }
  | { unsafe(text: string, values: never[]): PromiseLike<unknown> }
  | Prisma
  | Prisma8
  | Drizzle
  | Kysely
  | Knex
  | ((statement: Statement<unknown>) => PromiseLike<unknown>);

interface Prisma {
  $queryRawUnsafe(text: string, ...values: Values): PromiseLike<unknown>;
}

interface Prisma8 {
  query(plan: never): PromiseLike<unknown>;
  raw: { sql: unknown };
  orm: unknown;
}

type Prisma8Tag = (
  strings: readonly string[],
  ...values: string[]
) => { returnsRow(columns: object): { build(): never } };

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

const CHECK_EVERY = 1000;
const checkDue = new WeakMap<Target, Map<string, number>>();

/**
 * @internal Checking the schema's version adds about a tenth to an enqueue, so a connection does it
 * in its first statement and then once a second.
 */
export async function run<T>(db: Target, statement: Statement<T>): Promise<T> {
  if (performance.now() < (checkDue.get(db)?.get(statement.schema) ?? 0)) {
    statement.dropCheck();
    return statement.read(await send(db, statement));
  }
  const answer = statement.read(await send(db, statement));
  const due = checkDue.get(db) ?? new Map<string, number>();
  checkDue.set(db, due.set(statement.schema, performance.now() + CHECK_EVERY));
  return answer;
}

/** Runs the statement, and gives whatever `db` returns. */
function send(db: Target, statement: Statement<unknown>): PromiseLike<unknown> {
  const { text, strings, values } = statement;
  // postgres.js and Knex are functions too, so they come before a plain function.
  if (typeof db === "function" || (typeof db === "object" && db !== null)) {
    if ("unsafe" in db) return db.unsafe(text, values as never[]);
    if (typeof db === "function" && !("raw" in db)) return db(statement);
    if ("$queryRawUnsafe" in db) return db.$queryRawUnsafe(text, ...values);
    if (isPrisma8(db)) return sendToPrisma8(db, statement);
    if ("query" in db && typeof db.query === "function") return db.query(text, values);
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

function isPrisma8(db: object): db is Prisma8 {
  return "orm" in db && "raw" in db && "query" in db;
}

/** Its template tag takes no null, so a null goes into the text. */
function sendToPrisma8(db: Prisma8, { strings, values }: Statement<unknown>): PromiseLike<unknown> {
  const parts: string[] = [];
  for (const [n, part] of strings.entries()) {
    parts.push(values[n - 1] === null ? `${parts.pop()}NULL${part}` : part);
  }
  const raw = (db.raw.sql as Prisma8Tag)(parts, ...values.filter((value) => value !== null));
  return db.query(raw.returnsRow({ answer: "pg/text@1" }).build());
}

/** @internal Whether `db` is known to commit each statement by itself. */
export function isPool(db: Target): boolean {
  if (Object(db) !== db) return false;
  if ("unsafe" in db) {
    // With `max: 1`, postgres.js lets its one connection be put in a transaction by a plain BEGIN.
    return "reserve" in db && Number((db as { options?: { max?: unknown } }).options?.max) > 1;
  }
  if ("$queryRawUnsafe" in db) return "$connect" in db;
  if (isPrisma8(db)) return "close" in db;
  if ("$with" in db) {
    return "$client" in db && ("begin" in Object(db.$client) || isPool(db.$client as Target));
  }
  if ("query" in db) return "totalCount" in db;
  return ("executeQuery" in db || "raw" in db) && !db.isTransaction;
}

interface Thrown {
  code?: unknown;
  message?: unknown;
  cause?: unknown;
  meta?: { driverAdapterError?: unknown };
  originalCode?: unknown;
  originalMessage?: unknown;
}

const MOST_WRAPPERS = 8;

/**
 * @internal The server's own error in what `send` threw. Each ORM wraps it in its own way, and
 * Drizzle's wrapper quotes the statement's values, which must not reach a stored error.
 */
export function serverError(thrown: unknown): { code: unknown; message: string; cause: unknown } {
  let cause = Object(thrown) as Thrown;
  for (let depth = 0; depth < MOST_WRAPPERS; depth++) {
    const inner = cause.meta?.driverAdapterError ?? cause.meta ?? cause.cause;
    if (inner == null) break;
    cause = Object(inner) as Thrown;
  }
  const { originalCode = cause.code, originalMessage = cause.message } = cause;
  return { code: originalCode, message: String(originalMessage ?? thrown), cause };
}
