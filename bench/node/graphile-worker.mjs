import { Logger, makeWorkerUtils, run, runMigrations } from "graphile-worker";
import { MAX_ATTEMPTS, PRIORITY, everyday, serve, setup, traceparent } from "./serve.mjs";

// The default logger prints a line for each job, and on stdout.
const logger = new Logger(() => (level, message) => {
  if (level === "error") console.error(message);
});
const options = { connectionString: setup.url, logger };
const spec = everyday ? { maxAttempts: MAX_ATTEMPTS, priority: PRIORITY } : {};
let utils;

// A job has no other place for its trace.
const payload = (job) => (everyday ? { ...job, traceparent: traceparent(job.n) } : job);

await serve({
  async install() {
    await runMigrations(options);
  },

  async connect(connections) {
    utils = await makeWorkerUtils({ ...options, maxPoolSize: connections });
    const open = () => utils.withPgClient((client) => client.query("SELECT 1"));
    await Promise.all(Array.from({ length: connections }, open));
  },

  send: (job) => utils.addJob("noop", payload(job), spec),
  sendMany: (jobs) =>
    utils.addJobs(jobs.map((job) => ({ identifier: "noop", payload: payload(job), ...spec }))),

  // A completed job is deleted.
  async counts() {
    const live = "SELECT count(*)::int AS live FROM graphile_worker._private_jobs";
    const { rows } = await utils.withPgClient((client) => client.query(live));
    return { ...rows[0], completed: null };
  },

  async work(handle) {
    const worker = {
      concurrentJobs: setup.slots,
      maxPoolSize: 25,
      localQueue: { size: setup.slots > 16 ? 2000 : 500 },
      completeJobBatchDelay: 0,
      failJobBatchDelay: 0,
    };
    await run({ ...options, preset: { worker }, taskList: { noop: handle }, crontab: "" });
  },
});
