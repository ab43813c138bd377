// A destination for pino, which gives each line its level and its job.
import type { Channel } from "./channel.js";
import { origins } from "./current.js";
import { clean, stringify } from "./values.js";

const LEVELS: Record<string, string> = { trace: "debug", fatal: "error", warning: "warn" };

let supervisor: Channel | undefined;

/** @internal */
export function sendLogsTo(channel: Channel | undefined): void {
  supervisor = channel;
}

/**
 * Use it as `pino({}, logStream)`. Under `pgrondo run` the lines go to the supervisor's log.
 * Anywhere else they go to stdout, where those of a job gain `job`, `kind` and `attempt`.
 */
export const logStream = {
  write(line: string): void {
    const origin = origins.getStore();
    const run = origin?.chunk ? undefined : origin?.run;
    if (supervisor === undefined) {
      if (run === undefined || !line.endsWith("}\n")) return void process.stdout.write(line);
      const { id: job, kind, attempt } = run.job;
      // They come first, so that a field of the line's own with one of these names wins.
      const about = JSON.stringify({ job, kind, attempt }).slice(0, -1);
      return void process.stdout.write(`${about},${line.slice(1)}`);
    }
    try {
      supervisor.send(`${frame(line, run?.job.id)}\n`);
    } catch {
      // It is no JSON object, or one that a frame cannot hold. As plain output it is not lost.
      process.stdout.write(line);
    }
  },
};

function frame(line: string, id: number | undefined): string {
  const { level, msg = "", name, ...fields } = JSON.parse(line) as Record<string, unknown>;
  // The supervisor's line has these already.
  delete fields.time;
  delete fields.pid;
  delete fields.hostname;
  const logger = typeof name === "string" ? name : undefined;
  const message = clean(String(msg));
  const about = { level: levelOf(level), message, feed: false, logger, fields };
  return stringify({ type: "log", id, ...about }, "a log line");
}

function levelOf(level: unknown): string {
  if (typeof level === "number") {
    return level >= 50 ? "error" : level >= 40 ? "warn" : level >= 30 ? "info" : "debug";
  }
  const label = String(level).toLowerCase();
  if (Object.hasOwn(LEVELS, label)) return LEVELS[label] as string;
  return ["error", "warn", "debug"].includes(label) ? label : "info";
}
