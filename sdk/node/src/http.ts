// Runs the jobs that a pool with a `url` posts, for fetch's Request and Response or for node:http.
import type { IncomingMessage, ServerResponse } from "node:http";
import { checkOptions } from "./arguments.js";
import { perform } from "./attempt.js";
import { Fatal } from "./errors.js";
import type { Runnable } from "./hooks.js";
import type { JobFrame, Link } from "./link.js";
import { Run } from "./run.js";
import { type HeaderReader, isFresh, isSigned, keysOf } from "./signature.js";
import { SqlLink } from "./sql-link.js";
import type { Target } from "./targets.js";
import { parse } from "./values.js";

/** The largest frame. The body is held before its signature can be checked, so it needs a bound. */
const MAX_BODY = 64 << 20;
const LONGEST_TIMER_MS = 2 ** 31 - 1;
const ISOLATE_WAIT_MS = 1000;

export interface HandlerOptions {
  /** The pool's secret, `whsec_…`. Give several while you change it. */
  secret: string | readonly string[] | undefined;
  /** A pool of connections to the queue's database. Steps, waits, children and the feed need it. */
  db?: Target;
  /** The same for a worker over several databases, by their names. */
  databases?: Readonly<Record<string, Target>>;
}

export interface HttpHandler {
  (request: IncomingMessage, response: ServerResponse): Promise<void>;
  (request: Request): Promise<Response>;
}

interface Delivery {
  method: string | undefined;
  header: HeaderReader;
  /** Null if something else has consumed it. */
  body: AsyncIterable<Uint8Array> | Iterable<Uint8Array> | null;
  /** Aborts when the supervisor closes the connection. */
  signal: AbortSignal;
}

interface Reply {
  status: number;
  headers: Record<string, string>;
  text: string;
}

type Posted = JobFrame & { lease: string; schema: string };

/** @internal */
export function httpHandler(
  tasks: ReadonlyMap<string, Runnable>,
  options: HandlerOptions,
): HttpHandler {
  checkOptions(options, "handler", ["secret", "db", "databases"]);
  const { secret, db, databases = {} } = options;
  const keys = keysOf(secret);
  // For a job that names its database, `db` may be another's, where this id is another job.
  const dbOf = ({ database }: Posted): Target | undefined => {
    if (database == null) return db;
    return Object.hasOwn(databases, database) ? databases[database] : undefined;
  };

  const answer = async ({ method, header, body, signal }: Delivery): Promise<Reply> => {
    if (method !== "POST") return refusal(405, "jobs are delivered by POST", { allow: "POST" });
    if (!isFresh(header)) return refusal(401, "the signature is missing, or its time is not now");
    if (body === null) {
      return refusal(
        500,
        "a body parser has consumed the body: put this handler before it, as in Fastify's onRequest",
      );
    }
    const bytes = await read(body, Number(header("content-length")));
    if (!Buffer.isBuffer(bytes)) return bytes;
    if (!isSigned(header, bytes, keys)) return refusal(401, "the signature does not match");
    const job = decode(bytes);
    if (typeof job === "string") return refusal(400, job);
    const headers = { "content-type": "application/json", "pgrondo-outcome": "1" };
    return {
      status: 200,
      headers,
      text: await outcome(tasks.get(job.kind), job, dbOf(job), signal),
    };
  };

  return (async (request: Request | IncomingMessage, response: ServerResponse) => {
    // A framework may have its own Request class, and may pass a second argument of its own.
    if (typeof request.headers.get === "function") {
      const { status, headers, text } = await answer(fromFetch(request as Request));
      return new Response(text, { status, headers });
    }
    const { status, headers, text } = await answer(fromNode(request as IncomingMessage, response));
    response.writeHead(status, headers).end(text);
  }) as HttpHandler;
}

function fromFetch(request: Request): Delivery {
  return {
    method: request.method,
    header: (name) => request.headers.get(name) ?? undefined,
    body: request.bodyUsed ? null : ((request.body as AsyncIterable<Uint8Array> | null) ?? []),
    signal: request.signal,
  };
}

function fromNode(request: IncomingMessage, response: ServerResponse): Delivery {
  const closed = new AbortController();
  response.on("close", () => closed.abort());
  // Body parsers and serverless hosts that keep the bytes put them in one of these.
  const { body, rawBody } = request as { body?: unknown; rawBody?: unknown };
  const kept = [rawBody, body].find(Buffer.isBuffer);
  return {
    method: request.method,
    header: (name) => request.headers[name]?.toString(),
    body: kept
      ? [kept]
      : request.readableEnded
        ? null
        : request.iterator({ destroyOnReturn: false }),
    signal: closed.signal,
  };
}

function refusal(status: number, text: string, headers: Record<string, string> = {}): Reply {
  return { status, headers: { ...headers, "content-type": "text/plain" }, text: `${text}\n` };
}

async function read(body: NonNullable<Delivery["body"]>, length: number): Promise<Buffer | Reply> {
  const tooLarge = refusal(413, "a job may have up to 64 MiB", { connection: "close" });
  if (length > MAX_BODY) return tooLarge;
  const parts: Uint8Array[] = [];
  let size = 0;
  try {
    for await (const part of body) {
      if ((size += part.length) > MAX_BODY) return tooLarge;
      parts.push(part);
    }
  } catch {
    return refusal(408, "the body was cut short");
  }
  return Buffer.concat(parts);
}

/** The job, or what is wrong with the body. */
function decode(bytes: Buffer): Posted | string {
  try {
    const job = parse(bytes.toString()) as Partial<Posted> | null;
    const isJob = Number.isSafeInteger(job?.id) && typeof job?.kind === "string";
    return isJob ? (job as Posted) : "the body is not a job";
  } catch (error) {
    return `Node cannot decode the job: ${error instanceof RangeError ? "it is nested too deeply" : "it is not JSON"}`;
  }
}

async function outcome(
  task: Runnable | undefined,
  job: Posted,
  db: Target | undefined,
  closed: AbortSignal,
): Promise<string> {
  if (task === undefined) return JSON.stringify({ type: "unknown_kind", id: job.id });
  const released = JSON.stringify({ type: "released", id: job.id });
  if (closed.aborted) return released;
  // Without its stored steps a step asks first, and so fails before its work and not after it.
  const run = new Run(db ? job : { ...job, steps: null });
  // A closed connection does not say why, and a proxy may not pass it on, so the timeout is timed here.
  const limit = (job.timeout ?? Infinity) * 1000;
  const deadline = performance.now() + limit;
  const timer = limit > LONGEST_TIMER_MS ? undefined : setTimeout(() => run.stop("timeout"), limit);
  // The supervisor's clock started a little before ours, as the request was on its way.
  const isTimeUp = (): boolean => deadline - performance.now() < Math.min(1000, limit / 2);
  const stop = (): void => run.stop(isTimeUp() ? "timeout" : "lost");
  closed.addEventListener("abort", stop);
  const link = db && new SqlLink(job.schema, db, job.lease, run.signal);
  if (link) await link.isolateEarly(job.id, Math.min(ISOLATE_WAIT_MS, limit / 10));
  const line = closed.aborted ? released : await perform(task, run, link ?? WITHOUT_DATABASE);
  clearTimeout(timer);
  closed.removeEventListener("abort", stop);
  // The outcome ends the lease, and a serverless host may freeze the process once it has answered.
  return link ? link.confirm(job.id, line) : line;
}

function needsDatabase(): Fatal {
  return new Fatal(
    "over HTTP, steps, waits, children, checkpoints and the feed need a database connection: app.handler({ secret, db }), or `databases` if the worker has several",
  );
}

const WITHOUT_DATABASE: Link = {
  ask: () => Promise.reject(needsDatabase()),
  tell(type, id, fields) {
    if (type === "emit") throw needsDatabase();
    if (type === "log") console.error(`{"job":${id},${fields.slice(1)}`);
  },
};
