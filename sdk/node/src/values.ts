// JSON that keeps every value as it is, or refuses it with the cause.
import { randomBytes } from "node:crypto";

/** A JSON number with more digits than a `number` holds. It is stored again digit for digit. */
export class Decimal {
  constructor(readonly text: string) {
    if (!/^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/.test(text)) {
      throw new TypeError(`${JSON.stringify(text)} is not a JSON number`);
    }
  }

  toString(): string {
    return this.text;
  }

  valueOf(): number {
    return Number(this.text);
  }
}

// Node 20 can neither read nor write a number's raw text, so it passes as a marked string.
const MARK = randomBytes(12).toString("hex");
const MARKED = new RegExp(`"${MARK}([^"]*)"`, "g");
const LONG_NUMBER = /(?:^|[\s:,[])-?\d[\d.]{15}/;

class NotJson extends TypeError {}

function replace(this: Record<string, unknown>, key: string, value: unknown): unknown {
  const original = this[key];
  // Applications often patch BigInt.prototype.toJSON, which would make a string of it.
  if (typeof original === "bigint" || original instanceof Decimal)
    return MARK + original.toString();
  switch (typeof value) {
    case "bigint":
      return MARK + value.toString();
    case "number":
      if (!Number.isFinite(value)) throw new NotJson("JSON has no NaN or Infinity");
      return Math.abs(value) < 1e21 ? value : MARK + asFraction(value);
    case "function":
    case "symbol":
      throw new NotJson(`JSON has no ${typeof value}`);
    case "object":
      if (original instanceof Date && value === null) throw new NotJson("invalid Date");
      if (value !== null && !Array.isArray(value)) {
        // Each of these would silently become `{}`, or an object of indexes.
        const kind = Object.prototype.toString.call(value).slice(8, -1);
        if (/^(Map|Set|Promise|Error|RegExp|Weak\w+|\w*Array\w*|\w*Generator)$/.test(kind)) {
          throw new NotJson(`JSON has no ${kind}`);
        }
      }
  }
  return value;
}

/**
 * PostgreSQL would write `1e21` back as an integer, and it would arrive as a `bigint`. Smaller ones
 * stay integers, since a reader in another language may need 64 bits.
 */
function asFraction(value: number): string {
  const [mantissa = "", exponent] = Math.abs(value).toExponential().split("e");
  const digits = mantissa.replace(".", "").padEnd(Number(exponent) + 1, "0");
  return `${value < 0 ? "-" : ""}${digits}.0`;
}

/** The path to what `replace` refused. Keeping track would slow every value, so this looks again. */
function where(value: unknown): string {
  const paths = new Map<unknown, string[]>();
  let path: string[] = [];
  try {
    JSON.stringify(value, function (this: Record<string, unknown>, key, member: unknown) {
      path = paths.get(this)?.concat(key) ?? [];
      paths.set(member, path);
      return replace.call(this, key, member);
    });
  } catch {
    if (path.length > 0) return ` (at ${JSON.stringify(path.join("."))})`;
  }
  return "";
}

/** `value` as JSON that `jsonb` accepts. `what` names it in an error. */
export function stringify(value: unknown, what: string): string {
  let text: string;
  try {
    text = JSON.stringify(value ?? null, replace);
  } catch (error) {
    const deep = error instanceof RangeError && error.message.includes("stack");
    const cause = deep ? "it is nested too deeply" : (error as Error).message;
    throw new TypeError(
      `cannot store ${what}: ${cause}${error instanceof NotJson ? where(value) : ""}`,
      { cause: error },
    );
  }
  if (text.includes("\\u")) {
    const escapes = text.replaceAll("\\\\", "");
    if (escapes.includes("\\u0000")) {
      throw new TypeError(`cannot store ${what}: PostgreSQL's JSON cannot hold a NUL character`);
    }
    if (escapes.includes("\\ud")) {
      throw new TypeError(`cannot store ${what}: a text holds a lone surrogate`);
    }
  }
  return text.includes(MARK) ? text.replace(MARKED, "$1") : text;
}

/** Like `JSON.parse`, but an unsafe integer is a `bigint` and a longer fraction a `Decimal`. */
export function parse(text: string): unknown {
  const marked = LONG_NUMBER.test(text) ? markLongNumbers(text) : text;
  if (marked === text) return JSON.parse(text);
  return JSON.parse(marked, (_key, value: unknown) => {
    if (typeof value !== "string" || !value.startsWith(MARK)) return value;
    const number = value.slice(MARK.length);
    return /^-?\d+$/.test(number) ? BigInt(number) : new Decimal(number);
  });
}

function markLongNumbers(text: string): string {
  const token = /\\.|"|-?\d[\d.eE+-]*/g;
  let inString = false;
  return text.replace(token, (found) => {
    if (found === '"') inString = !inString;
    return inString || found.length < 16 || fits(found) ? found : `"${MARK}${found}"`;
  });
}

function fits(number: string): boolean {
  const value = Number(number);
  if (/^-?\d+$/.test(number)) return Number.isSafeInteger(value);
  const digits = (text: string): string =>
    text
      .replace(/[eE].*|[-.]/g, "")
      .replace(/^0+/, "")
      .replace(/(?<!0)0+$/, "");
  return digits(String(value)) === digits(number);
}

/** An error or a message, made storable whatever it holds. */
export function clean(text: string): string {
  return text.replaceAll("\0", "\ufffd").toWellFormed();
}

const UNITS = new Map(
  Object.entries({
    ns: 1e-9,
    us: 1e-6,
    "ms msec msecs millisecond milliseconds": 1e-3,
    "s sec secs second seconds": 1,
    "m min mins minute minutes": 60,
    "h hr hrs hour hours": 3600,
    "d day days": 86_400,
    "w week weeks": 604_800,
  }).flatMap(([names, length]) => names.split(" ").map((name) => [name, length] as const)),
);
const NUMBER = String.raw`(\d+(?:\.\d+)?|\.\d+)`;
const BARE = new RegExp(`^${NUMBER}$`);
const PART = new RegExp(String.raw`${NUMBER}\s*([a-z]+)`, "g");

/** For a wait that this process times. Every other duration is read by SQL. */
export function seconds(duration: number | string): number {
  if (typeof duration === "number" && duration >= 0) return duration;
  const text = String(duration).trim().toLowerCase();
  if (BARE.test(text)) return Number(text);
  const parts = Array.from(
    text.matchAll(PART),
    ([, count, unit = ""]) => Number(count) * (UNITS.get(unit) ?? NaN),
  );
  if (parts.length === 0 || parts.includes(NaN) || /[^\s,]/.test(text.replace(PART, ""))) {
    throw new TypeError(`${JSON.stringify(text)} is not a duration: try 90, "250ms" or "1h30m"`);
  }
  return parts.reduce((total, part) => total + part);
}

/** Options under their SQL names. */
export function snakeCase(options: object): Record<string, unknown> {
  const named: Record<string, unknown> = {};
  for (const [name, value] of Object.entries(options)) {
    if (value !== undefined) named[name.replace(/[A-Z]/g, (c) => `_${c.toLowerCase()}`)] = value;
  }
  return named;
}

/** A row under JavaScript's names, its times as dates. Values inside it stay as they are. */
export function record(row: unknown): never {
  const named: Record<string, unknown> = {};
  for (const [name, value] of Object.entries(row as object)) {
    const isTime = /_(at|until)$/.test(name) && typeof value === "string";
    named[name.replace(/_(.)/g, (_, c: string) => c.toUpperCase())] = isTime
      ? new Date(value)
      : value;
  }
  return named as never;
}

export function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as PromiseLike<unknown> | null)?.then === "function";
}
