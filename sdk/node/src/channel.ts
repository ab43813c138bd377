// The socket to the supervisor: frames in, outcomes and requests out.
import { readSync, writeSync } from "node:fs";
import type { OnReadOpts, Socket } from "node:net";
import { StringDecoder } from "node:string_decoder";
import { CallFailed } from "./errors.js";
import type { JobFrame, Link, StopReason } from "./link.js";
import { parse } from "./values.js";

/** A job, or only its id and the reason why its frame could not be read. */
export type SentJob = JobFrame & { error?: string };

export type Frame =
  | ({ type: "job" } & SentJob)
  | { type: "chunk"; jobs: SentJob[] }
  | { type: "welcome"; jobs_per_child: number }
  | { type: "stop"; id: number; reason: StopReason }
  | { type: "recall" }
  | {
      type: "reply";
      ref: number;
      value?: unknown;
      error?: string | null;
      code?: CallFailed["code"];
    };

const HEAD = /^\{"type":"(\w+)","id":(-?\d+)(?:,"ref":(\d+))?/;
const POLL_EVERY_MS = 1;

export interface Listener {
  receive(frames: Frame[]): void;
  /** The supervisor has closed the socket, or is gone. It is called once. */
  ended(): void;
  /** All that had to wait in a buffer has been written. */
  drained(): void;
}

export class Channel implements Link {
  readonly socket: Socket;
  listener: Listener = { receive() {}, ended() {}, drained() {} };
  readonly #buffer = Buffer.allocUnsafe(1 << 16);
  readonly #decoder = new StringDecoder();
  readonly #awaited = new Map<
    number,
    { resolve(value: unknown): void; reject(error: Error): void }
  >();
  readonly #nap = new Int32Array(new SharedArrayBuffer(4));
  #partial = "";
  #ref = 0;
  #pollAt = 0;
  #hasEnded = false;
  #bufferedWrites = 0;

  /**
   * `open` gives the socket, with `onread` if it can. Unless the channel `mayBlock`, what a full
   * socket does not take waits in a buffer, because the event loop also serves the application.
   */
  constructor(
    open: (onread: OnReadOpts) => Socket,
    private readonly mayBlock: boolean,
  ) {
    const callback = (size: number): boolean => (this.#take(this.#buffer.subarray(0, size)), true);
    // Neither way of reading keeps bytes back, so `poll` cannot overtake earlier ones.
    this.socket = open({ buffer: this.#buffer, callback })
      .on("data", (bytes) => this.#take(bytes))
      .on("end", () => this.#end())
      .on("error", () => this.#end());
  }

  /** While this is true, the supervisor has not been given all that was sent. */
  get isBehind(): boolean {
    return this.#bufferedWrites > 0;
  }

  /** Node has no public way to read or write a socket at once. A closed socket gives -1. */
  get #descriptor(): number {
    return (this.socket as { _handle?: { fd: number } | null })._handle?.fd ?? -1;
  }

  /** Written at once: a stream could keep an outcome in its buffer while the next job blocks. */
  send(text: string): void {
    let rest: string | Buffer = text;
    while (rest.length > 0 && !this.#hasEnded) {
      const written: number = this.isBehind ? 0 : this.#write(rest);
      if (written === Buffer.byteLength(rest) || this.#hasEnded) return;
      rest = (typeof rest === "string" ? Buffer.from(rest) : rest).subarray(written);
      if (!this.mayBlock) return this.#writeLater(rest);
      if (written === 0) Atomics.wait(this.#nap, 0, 0, 0.1);
    }
  }

  #write(data: string | Buffer): number {
    try {
      return writeSync(this.#descriptor, data as Buffer);
    } catch (error) {
      if (!wouldBlock(error)) this.#end();
      return 0;
    }
  }

  #writeLater(data: Buffer): void {
    this.#bufferedWrites++;
    this.socket.write(data, () => {
      if (--this.#bufferedWrites === 0) this.listener.drained();
    });
  }

  #end(): void {
    if (this.#hasEnded) return;
    this.#hasEnded = true;
    this.listener.ended();
    for (const asker of this.#awaited.values()) asker.reject(gone());
    this.#awaited.clear();
  }

  ask(type: string, id: number, fields: string): Promise<unknown> {
    const ref = ++this.#ref;
    this.#request(`{"type":"${type}","id":${id},"ref":${ref}`, fields);
    if (this.#hasEnded) return Promise.reject(gone());
    return new Promise((resolve, reject) => this.#awaited.set(ref, { resolve, reject }));
  }

  tell(type: string, id: number, fields: string): void {
    this.#request(`{"type":"${type}","id":${id}`, fields);
  }

  #request(head: string, fields: string): void {
    this.send(`${head}${fields === "{}" ? "" : ","}${fields.slice(1)}\n`);
  }

  poll(): void {
    const now = performance.now();
    if (now < this.#pollAt || this.#hasEnded) return;
    this.#pollAt = now + POLL_EVERY_MS;
    let size: number;
    try {
      size = readSync(this.#descriptor, this.#buffer);
    } catch (error) {
      if (wouldBlock(error)) return;
      size = 0;
    }
    if (size === 0) this.#end();
    else this.#take(this.#buffer.subarray(0, size));
  }

  #take(bytes: Buffer): void {
    const lines = this.#decoder.write(bytes).split("\n");
    lines[0] = this.#partial + (lines[0] ?? "");
    this.#partial = lines.pop() ?? "";
    const frames: Frame[] = [];
    for (const line of lines) {
      if (line === "") continue;
      const frame = decode(line);
      if (frame.type === "reply") this.#deliver(frame);
      else frames.push(frame);
    }
    if (frames.length > 0) this.listener.receive(frames);
  }

  #deliver({ ref, value, error, code }: Extract<Frame, { type: "reply" }>): void {
    const asker = this.#awaited.get(ref);
    this.#awaited.delete(ref);
    if (error == null) asker?.resolve(value ?? null);
    else asker?.reject(new CallFailed(error, code ?? "invalid"));
  }
}

function gone(): CallFailed {
  return new CallFailed("the supervisor is gone", "stale");
}

function wouldBlock(error: unknown): boolean {
  const { code } = error as { code?: string };
  return code === "EAGAIN" || code === "EINTR";
}

function decode(line: string): Frame {
  try {
    return parse(line) as Frame;
  } catch (error) {
    // JSON can hold what Node refuses, and that concerns one job only.
    const [, type, id, ref] = HEAD.exec(line) ?? [];
    if (type === undefined) throw error;
    if (type === "chunk") {
      // A user's value cannot look like this, since PostgreSQL writes a space after each colon.
      const jobs = line.slice(line.indexOf("[") + 1, -2).split(/,(?=\{"type":"job","id":)/);
      return { type, jobs: jobs.map(decode) as SentJob[] };
    }
    const cause = error instanceof RangeError ? "it is nested too deeply" : String(error);
    const problem = `Node cannot decode ${type === "job" ? "the job's args" : "a stored value"}: ${cause}`;
    return { type, id: Number(id), ref: Number(ref), error: problem } as Frame;
  }
}
