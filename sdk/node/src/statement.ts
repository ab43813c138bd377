// Calls to the queue's SQL functions, in the one shape that every driver can run. Every parameter
// is text and the answer is one text value that holds JSON, so neither a driver's type mapping nor
// an application's custom parsers can change a value on the way.
import { parse } from "./values.js";

export type Values = (string | null)[];

/** The oldest version of the schema that has all that this package calls. */
const VERSION = 1;

/** One statement, for an ORM to run. `read` makes sense of what the ORM returns. */
export class Statement<T> {
  /** The SQL, with `$1`, `$2` and so on. */
  readonly text: string;
  /** The SQL between the values, for a template tag: `sql(strings, ...values)`. */
  readonly strings: TemplateStringsArray;
  readonly values: Values;
  /** @internal */
  readonly expression: string;
  /** @internal */
  readonly schema: string;
  readonly #checkLength: number;
  readonly #decode: (answer: never) => T;

  /** @internal `expression` uses each parameter once, in order. */
  constructor(schema: string, expression: string, params: unknown[], decode: (answer: never) => T) {
    const quoted = `"${schema.replaceAll('"', '""')}".`;
    const check = ` WHERE pgrondo.check_version(${VERSION})`;
    // The space keeps plugins, such as Kysely's, from parsing a text that looks like JSON.
    const parts = `SELECT ' ' || to_jsonb(${expression})::text AS answer${check}`
      .split(/\$\d+/)
      .map((part, n) => (n ? "::text" : "") + part.replaceAll("pgrondo.", () => quoted));
    this.text = parts.reduce((text, part, n) => `${text}$${n}${part}`);
    this.strings = Object.assign(parts, { raw: [...parts] });
    this.values = params.map((param) =>
      param === null || param === undefined ? null : String(param),
    );
    this.expression = expression;
    this.schema = schema;
    this.#checkLength = check.replace("pgrondo.", () => quoted).length;
    this.#decode = decode;
  }

  /** @internal Takes the check of the schema's version off its end. */
  dropCheck(): void {
    const cut = (text: string): string => text.slice(0, -this.#checkLength);
    const parts = this.strings.map((part, n) => (n === this.strings.length - 1 ? cut(part) : part));
    Object.assign(this, {
      text: cut(this.text),
      strings: Object.assign(parts, { raw: [...parts] }),
    });
  }

  read(returned: unknown): T {
    const found = Array.isArray(returned)
      ? returned
      : (returned as { rows?: unknown } | null)?.rows;
    const first: unknown = Array.isArray(found) ? found[0] : undefined;
    const text: unknown = Array.isArray(first) ? first[0] : Object.values(first ?? {})[0];
    if (text !== null && typeof text !== "string") {
      throw new TypeError(
        "the statement's rows did not come back: return them, or an object with `rows`",
      );
    }
    return this.#decode((text === null ? null : parse(text)) as never);
  }
}

/** @internal An expression for all rows of `query`, in its order. */
export function rows(query: string): string {
  return `ARRAY(SELECT to_jsonb(r) FROM (${query}) r)`;
}

/** @internal An expression for the one row of `query`, or null. */
export function row(query: string): string {
  return `(SELECT to_jsonb(r) FROM (${query}) r)`;
}
