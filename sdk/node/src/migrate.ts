import { execFile } from "node:child_process";
import { findBinary } from "./binary.js";

export interface MigrateOptions {
  /** Default: `DATABASE_URL`, else the `PG*` variables, else a running `pgrondo dev`. */
  databaseUrl?: string | undefined;
  /** Also install the functions that pgmq's clients call. */
  pgmq?: boolean;
}

/** The schema's version before, or null if it was not installed, and now. */
export interface Migrated {
  from: number | null;
  to: number;
}

/** @internal The SQL is inside the binary, so the two cannot be of different versions. */
export async function migrate(schema: string, options: MigrateOptions): Promise<Migrated> {
  // A URL or a pool in this place would be ignored, and some other database migrated.
  const isPlain = typeof options === "object" && options !== null;
  if (!isPlain || Object.keys(options).some((name) => name !== "databaseUrl" && name !== "pgmq")) {
    throw new TypeError("migrate connects by itself, and takes only { databaseUrl, pgmq }");
  }
  const { databaseUrl = process.env.DATABASE_URL, pgmq } = options;
  // Any user of the machine can read a command line, so the password stays out of it.
  // With PGRONDO_DATABASE set, the binary does not turn to the databases of a pgrondo.toml.
  const env = {
    ...process.env,
    DATABASE_URL: databaseUrl,
    PGRONDO_SCHEMA: schema,
    PGRONDO_DATABASE: "",
  };
  const command = ["migrate", "--json", ...(pgmq ? ["--pgmq"] : [])];
  const printed = await new Promise<string>((resolve, reject) =>
    execFile(findBinary(), command, { env }, (error, stdout, stderr) => {
      if (error) reject(new Error(`pgrondo could not migrate: ${stderr.trim() || error.message}`));
      else resolve(stdout);
    }),
  );
  const { from, to } = JSON.parse(printed) as Migrated;
  return { from, to };
}
