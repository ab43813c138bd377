// The socket to the supervisor: frames in, outcomes and requests out.
import { readSync, writeSync } from "node:fs";
import { Socket, type SocketConstructorOpts } from "node:net";
import { StringDecoder } from "node:string_decoder";
import { CallFailed } from "./errors.js";
import type { JobFrame, Link, StopReason } from "./run.js";
import { parse } from "./values.js";

export type Frame =
  | ({ type: "job"; error?: string } & JobFrame)
  | { type: "stop"; id: number; reason: StopReason }
  | { type: "recall" }
  | {
      type: "reply";
      ref: number;
      value?: unknown;
      error?: string | null;
      code?: CallFailed["code"];
    };

const HEAD = /^\{"type":"(\w+)","id":(\d+)(?:,"ref":(\d+))?/;
const POLL_EVERY_MS = 1;

export class Channel implements Link {
  readonly ended: Promise<void>;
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

  constructor(
    private readonly descriptor: number,
    private readonly receive: (frames: Frame[]) => void,
  ) {
    // With `onread` the stream buffers nothing, so `poll` cannot overtake earlier bytes.
    const onread = {
      buffer: this.#buffer,
      callback: (size: number): boolean => (this.#take(size), true),
    };
    const socket = new Socket({
      fd: descriptor,
      readable: true,
      writable: false,
      onread,
    } as SocketConstructorOpts);
    this.ended = new Promise((resolve) => socket.on("end", resolve).on("error", () => resolve()));
  }

  /** Written at once: a stream could keep an outcome in its buffer while the next job blocks. */
  send(text: string): void {
    let rest: string | Buffer = text;
    while (rest.length > 0) {
      const written: number = this.#write(rest);
      if (written === Buffer.byteLength(rest)) return;
      rest = (typeof rest === "string" ? Buffer.from(rest) : rest).subarray(written);
    }
  }

  #write(data: string | Buffer): number {
    try {
      return writeSync(this.descriptor, data as Buffer);
    } catch (error) {
      // Any other error means that the supervisor is gone, and with it the leases.
      if (!wouldBlock(error)) process.exit(1);
      Atomics.wait(this.#nap, 0, 0, 0.1);
      return 0;
    }
  }

  ask(type: string, id: number, fields: string): Promise<unknown> {
    const ref = ++this.#ref;
    this.#request(`{"type":"${type}","id":${id},"ref":${ref}`, fields);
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
    if (now < this.#pollAt) return;
    this.#pollAt = now + POLL_EVERY_MS;
    let size: number;
    try {
      size = readSync(this.descriptor, this.#buffer);
    } catch (error) {
      if (wouldBlock(error)) return;
      size = 0;
    }
    if (size === 0) process.exit(1);
    this.#take(size);
  }

  #take(size: number): void {
    const lines = this.#decoder.write(this.#buffer.subarray(0, size)).split("\n");
    lines[0] = this.#partial + (lines[0] ?? "");
    this.#partial = lines.pop() ?? "";
    const frames: Frame[] = [];
    for (const line of lines) {
      if (line === "") continue;
      const frame = decode(line);
      if (frame.type === "reply") this.#deliver(frame);
      else frames.push(frame);
    }
    if (frames.length > 0) this.receive(frames);
  }

  #deliver({ ref, value, error, code }: Extract<Frame, { type: "reply" }>): void {
    const asker = this.#awaited.get(ref);
    this.#awaited.delete(ref);
    if (error == null) asker?.resolve(value ?? null);
    else asker?.reject(new CallFailed(error, code ?? "invalid"));
  }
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
    const cause = error instanceof RangeError ? "it is nested too deeply" : String(error);
    const problem = `Node cannot decode ${type === "job" ? "the job's args" : "a stored value"}: ${cause}`;
    return { type, id: Number(id), ref: Number(ref), error: problem } as Frame;
  }
}
