// Awaits results and follows feeds. All who do so on one connection share one polling query.
import { listOf } from "./arguments.js";
import { type Duration, JobFailed, WaitTimeout } from "./errors.js";
import { rows, Statement } from "./statement.js";
import { run, type Target } from "./targets.js";
import type { FeedEntry, Id } from "./types.js";
import { seconds } from "./values.js";

export interface WaitOptions {
  /** Default none. */
  timeout?: Duration;
  signal?: AbortSignal;
}

export interface WaitAllOptions<ReturnErrors extends boolean = boolean> extends WaitOptions {
  /** Give a job's `JobFailed` in place of its result, and wait for the others all the same. */
  returnErrors?: ReturnErrors;
}

export type Waited<R, ReturnErrors> = R | (true extends ReturnErrors ? JobFailed : never);

export interface WatchOptions extends WaitOptions {
  /** The `seq` of the last entry that you have, or the header `Last-Event-ID` as it came. */
  after?: number | string | null;
}

interface Ended {
  id: number;
  state: "completed" | "dead" | "cancelled" | null;
  result: unknown;
  error: string | null;
}

type Entry = { id: number; seq: number };

interface Answer {
  writing: boolean;
  /** When the transaction began, if it keeps one snapshot to its end. */
  snapshot: string | null;
  ended: Ended[];
  entries?: Entry[];
}

interface News {
  ended: Map<number, Ended>;
  /** A page for each feed that has more, from the follower who is furthest behind. */
  entries: Map<number, Entry[]>;
}

/** What one caller wants from each poll. */
interface Interest {
  /** The jobs whose end it has not heard of. */
  live: Set<number>;
  feed?: { id: number; after: number };
  /** True once it has what it asked for. What it throws is the caller's error. */
  hear(news: News): boolean;
}

const FIRST_PAUSE = 5;
const LONGEST_PAUSE = 250;
const LONGEST_TIMER = 2 ** 31 - 1;
const RESULTS = [
  "'writing', pg_current_xact_id_if_assigned() IS NOT NULL",
  "'snapshot', CASE WHEN current_setting('transaction_isolation') NOT LIKE 'read %' THEN now() END",
  `'ended', ${rows("SELECT * FROM pgrondo.results($1::bigint[])")}`,
].join(", ");
const FEEDS = `'entries', ${rows("SELECT * FROM pgrondo.feeds($2::bigint[], $3::bigint[])")}`;

/** @internal The waiters and followers of one connection. */
export class Poller {
  readonly #interests = new Map<Interest, { resolve(): void; reject(error: unknown): void }>();
  #pause = FIRST_PAUSE;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #polling = false;
  #lastSnapshot: string | null = null;

  constructor(
    private readonly schema: string,
    private readonly db: Target,
  ) {}

  async results(given: Iterable<Id>, options: WaitAllOptions): Promise<unknown[]> {
    const ids = listOf(given, "the ids").map(jobId);
    const live = new Set(ids);
    const results = new Map<number, unknown>();
    const hear = ({ ended }: News): boolean => {
      for (const id of live) {
        const job = known(ended.get(id));
        if (job === undefined) continue;
        const failed = job.state === "completed" ? null : new JobFailed(id, job.state, job.error);
        if (failed && !options.returnErrors) throw failed;
        results.set(id, failed ?? job.result);
        live.delete(id);
      }
      return live.size === 0;
    };
    const deadline = deadlineOf(options);
    if (live.size > 0) await this.#until({ live, hear }, deadline, options.signal, 0);
    return ids.map((id) => results.get(id));
  }

  /** It asks for a page only once the caller has taken the last, so a slow reader costs no memory. */
  async *follow(given: Id, options: WatchOptions): AsyncGenerator<FeedEntry, void> {
    const { signal } = options;
    const feed = { id: jobId(given), after: seqAfter(options) };
    const live = new Set([feed.id]);
    let page: Entry[] = [];
    const hear = ({ ended, entries }: News): boolean => {
      // Only a read that began after the job's end was known is sure to be the last.
      const hadEnded = live.size === 0;
      if (!hadEnded && known(ended.get(feed.id))) {
        live.clear();
        this.#pause = FIRST_PAUSE;
      }
      const read = entries.get(feed.id) ?? [];
      page = read.filter(({ seq }) => seq > feed.after);
      return page.length > 0 || (hadEnded && read.length === 0);
    };
    const deadline = deadlineOf(options);
    do {
      await this.#until({ live, feed, hear }, deadline, signal, page.length > 0 ? FIRST_PAUSE : 0);
      for (const entry of page) {
        signal?.throwIfAborted();
        feed.after = entry.seq;
        yield feedEntry(entry);
      }
    } while (page.length > 0);
  }

  async #until(
    interest: Interest,
    deadline: number,
    signal: AbortSignal | undefined,
    delay: number,
  ): Promise<void> {
    signal?.throwIfAborted();
    const outcome = new Promise<void>((resolve, reject) =>
      this.#interests.set(interest, { resolve, reject }),
    );
    const fail = (error: unknown): void => this.#interests.get(interest)?.reject(error);
    const abort = (): void => fail(signal?.reason);
    const expire = (): void =>
      fail(new WaitTimeout(`job ${awaited(interest)} did not end in time`));
    const limit = Math.max(0, deadline - performance.now());
    const timer = limit < LONGEST_TIMER ? setTimeout(expire, limit) : undefined;
    signal?.addEventListener("abort", abort);
    if (this.#pause !== FIRST_PAUSE || this.#timer === undefined) this.#schedule(delay);
    this.#pause = FIRST_PAUSE;
    try {
      await outcome;
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener("abort", abort);
      this.#interests.delete(interest);
      if (this.#interests.size === 0) this.#schedule(0);
    }
  }

  #schedule(delay: number): void {
    clearTimeout(this.#timer);
    this.#timer =
      this.#polling || this.#interests.size === 0
        ? undefined
        : setTimeout(() => void this.#poll(), delay);
  }

  async #poll(): Promise<void> {
    this.#polling = true;
    const asked = [...this.#interests];
    try {
      const answer = await run(this.db, this.#statement(asked.map(([interest]) => interest)));
      const news = newsOf(answer);
      const hopeless = this.#whyHopeless(answer);
      for (const [interest, { resolve, reject }] of asked) {
        try {
          if (interest.hear(news)) resolve();
          else if (hopeless && interest.live.size > 0)
            reject(new Error(`commit before you wait for job ${awaited(interest)}: ${hopeless}`));
        } catch (error) {
          reject(error);
        }
      }
    } catch (error) {
      for (const [, { reject }] of asked) reject(error);
    }
    this.#polling = false;
    this.#schedule(this.#pause);
    this.#pause = Math.min(this.#pause * 1.5, LONGEST_PAUSE);
  }

  #statement(interests: Interest[]): Statement<Answer> {
    const ids = new Set(interests.flatMap(({ live }) => [...live]));
    const afters = new Map<number, number>();
    for (const { feed } of interests) {
      if (feed) afters.set(feed.id, Math.min(feed.after, afters.get(feed.id) ?? Infinity));
    }
    const [fields, lists] =
      afters.size === 0
        ? [RESULTS, [ids]]
        : [`${RESULTS}, ${FEEDS}`, [ids, afters.keys(), afters.values()]];
    const arrays = lists.map((list) => `{${[...list].join()}}`);
    return new Statement(this.schema, `jsonb_build_object(${fields})`, arrays, (a: Answer) => a);
  }

  #whyHopeless({ writing, snapshot }: Answer): string | undefined {
    // The isolation level alone does not tell: outside a transaction each poll has a new snapshot.
    const isFrozen = snapshot !== null && snapshot === this.#lastSnapshot;
    this.#lastSnapshot = snapshot;
    if (writing) return "this transaction has written, and no worker sees its jobs until it ends";
    if (isFrozen) return "at REPEATABLE READ or SERIALIZABLE, this transaction cannot see it end";
    return undefined;
  }
}

/** @internal */
export function feedEntry(row: object): FeedEntry {
  const { seq, at, type, value } = row as FeedEntry;
  return { seq, at: new Date(at), type, value } as FeedEntry;
}

/** @internal */
export function seqAfter({ after }: WatchOptions): number {
  if (!/^\d{0,15}$/.test(String(after ?? 0))) {
    throw new TypeError(`after must be an entry's seq, or 0, and not ${String(after)}`);
  }
  return Number(after ?? 0);
}

function newsOf({ ended, entries = [] }: Answer): News {
  const pages = new Map<number, Entry[]>(entries.map(({ id }) => [id, []]));
  for (const entry of entries) pages.get(entry.id)?.push(entry);
  return { ended: new Map(ended.map((job) => [job.id, job])), entries: pages };
}

function known(job: Ended | undefined): (Ended & { state: string }) | undefined {
  if (job?.state === null) throw new RangeError(`job ${job.id} is unknown, or past the retention`);
  return job as (Ended & { state: string }) | undefined;
}

function awaited({ live, feed }: Interest): number | undefined {
  return feed?.id ?? live.values().next().value;
}

function jobId(id: Id): number {
  if (!Number.isSafeInteger(Number(id))) throw new TypeError("a job's id must be an integer");
  return Number(id);
}

function deadlineOf({ timeout }: WaitOptions): number {
  return timeout === undefined ? Infinity : performance.now() + seconds(timeout) * 1000;
}
