// An error as it is stored: its name, message, stack, code and causes. Whatever else hangs on it
// stays out, because HTTP and database clients hang their requests there, credentials and all.
import { clean } from "./values.js";

const MAX_LENGTH = 64_000;
const MAX_ERRORS = 20;
const FRAME = /^\s+at /;
/** Clients repeat an address or a header in their messages. `{16,}` would use stack for each letter. */
const SECRET =
  /(:\/\/[^\s/:]{0,256}:)[^\s/]{1,1024}(?=@)|(\bBearer )[\w.~+/=-]{16}[\w.~+/=-]*|(password=)[^\s&'"]+/g;

/** Null in a bundle, where the application's frames share our file. */
const OWN_FOLDER =
  typeof __filename === "string" && /\/dist\/(\w+\/)?describe\.js$/.test(__filename)
    ? `${__dirname}/`
    : null;

type Fields = Record<string, unknown>;

export function describe(error: unknown): string {
  let text: string;
  try {
    text = withCauses(error, new Set());
  } catch {
    text = "the task threw a value that cannot be shown";
  }
  return clean(text.replace(SECRET, "$1$2$3***").slice(0, MAX_LENGTH));
}

function withCauses(error: unknown, seen: Set<unknown>): string {
  if (typeof error === "function") return `the function ${error.name}`;
  if (typeof error !== "object" || error === null) return String(error);
  seen.add(error);
  const { code, cause, errors } = error as Fields;
  const lines = [heading(error as Fields), ...frames(error as Fields)];
  if (typeof code === "string" || typeof code === "number") lines.push(`    code: ${code}`);
  const members = error instanceof AggregateError ? (errors as unknown[]) : [];
  for (const inner of [cause, ...members.slice(0, MAX_ERRORS)]) {
    if (inner == null || seen.has(inner) || seen.size >= MAX_ERRORS) continue;
    lines.push(`Caused by: ${withCauses(inner, seen)}`);
  }
  return lines.join("\n");
}

/** Dead jobs are grouped by their error's first line, so that line must tell errors apart. */
function heading(error: Fields): string {
  const name = nameOf(error);
  const message = typeof error.message === "string" ? error.message.trim() : "";
  if (message === "") {
    if (typeof error.stack === "string") return name;
    return `${name} with the keys ${Object.keys(error).slice(0, 20).join(", ") || "(none)"}`;
  }
  if (/^[^\n]*[\p{L}\p{N}]/u.test(message)) return `${name}: ${message}`;
  // Zod's message is its issues as indented JSON, whose first line is a bracket.
  const summary = Array.isArray(error.issues) ? error.issues.map(issue).join("; ") : "";
  return `${name}: ${(summary || message).replace(/\s+/g, " ")}`;
}

/** Few subclasses of `Error` set their name. */
function nameOf({ name, constructor }: Fields): string {
  if (typeof name === "string" && name !== "Error") return name;
  return (typeof constructor === "function" && constructor.name) || "Error";
}

function issue({ path, message }: Fields): string {
  const where = Array.isArray(path) ? path.map(String).join(".") : "";
  return where ? `${where}: ${String(message)}` : String(message);
}

function frames({ stack, message }: Fields): string[] {
  if (typeof stack !== "string") return [];
  const below = typeof message === "string" ? stack.replace(message, "") : stack;
  const isOurs = (line: string): boolean =>
    line.includes("(node:async_hooks:") || (OWN_FOLDER !== null && line.includes(OWN_FOLDER));
  return below.split("\n").filter((line) => FRAME.test(line) && !isOurs(line));
}
