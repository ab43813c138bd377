import { Logger, makeWorkerUtils, run, runMigrations } from "graphile-worker";
import { serve, setup } from "./serve.mjs";

// The default logger prints a line for each job, and on stdout.
const logger = new Logger(() => (level, message) => {
  if (level === "error") console.error(message);
});
const options = { connectionString: setup.url, logger };
let utils;

await serve({
  async install() {
    await runMigrations(options);
  },

  async connect(connections) {
    utils = await makeWorkerUtils({ ...options, maxPoolSize: connections });
    const open = () => utils.withPgClient((client) => client.query("SELECT 1"));
    await Promise.all(Array.from({ length: connections }, open));
  },

  send: (payload) => utils.addJob("noop", payload),
  sendMany: (jobs) => utils.addJobs(jobs.map((payload) => ({ identifier: "noop", payload }))),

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
