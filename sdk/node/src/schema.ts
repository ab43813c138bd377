// Checks values with any library that speaks Standard Schema, such as zod, valibot or ArkType.

export interface SchemaIssue {
  readonly message: string;
  readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
}

type Verdict<Output> =
  | { readonly value: Output; readonly issues?: undefined }
  | { readonly issues: readonly SchemaIssue[] };

/** What this package uses of version 1 of Standard Schema. */
export interface Schema<Input = unknown, Output = Input> {
  readonly "~standard": {
    readonly version: 1;
    readonly validate: (value: unknown) => Verdict<Output> | Promise<Verdict<Output>>;
    readonly types?: { readonly input: Input; readonly output: Output } | undefined;
  };
}

const ISSUES_SHOWN = 5;

/** A task's schema refused a value. */
export class SchemaError extends TypeError {
  override name = "SchemaError";

  /** @internal */
  constructor(
    what: string,
    readonly issues: readonly SchemaIssue[],
  ) {
    const shown = issues.slice(0, ISSUES_SHOWN).map(({ message, path = [] }) => {
      const keys = Array.from(path, (step) => String(typeof step === "object" ? step.key : step));
      return keys.length > 0 ? `${keys.join(".")}: ${message}` : message;
    });
    if (issues.length > ISSUES_SHOWN) shown.push(`and ${issues.length - ISSUES_SHOWN} more`);
    super(`the schema refuses ${what}: ${shown.join("; ")}`);
  }
}

/** @internal */
export function isSchema(value: unknown): value is Schema {
  return typeof (value as Partial<Schema> | null)?.["~standard"]?.validate === "function";
}

/** @internal The schema's output, as a promise only if the schema is asynchronous. */
export function check(
  schema: Schema<unknown, unknown>,
  value: unknown,
  what: string,
  refusal: (error: SchemaError) => Error = (error) => error,
): unknown {
  const read = (verdict: Verdict<unknown>): unknown => {
    if (verdict.issues) throw refusal(new SchemaError(what, verdict.issues));
    return verdict.value;
  };
  const verdict = schema["~standard"].validate(value);
  return "then" in verdict ? Promise.resolve(verdict).then(read) : read(verdict);
}
