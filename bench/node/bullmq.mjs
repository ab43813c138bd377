import { Queue, Worker, createPostgresBackend } from "bullmq";
import { MAX_ATTEMPTS, PRIORITY, everyday, serve, setup, traceparent } from "./serve.mjs";

const QUEUE = "bench";
const LIVE = ["waiting", "prioritized", "active", "delayed", "failed"];
let queue;

const connection = (options) => ({ connection: { connectionString: setup.url, ...options } });
const open = (options) => new Queue(QUEUE, connection(options), createPostgresBackend);

function jobOptions({ n }) {
  if (!everyday) return {};
  const metadata = JSON.stringify({ traceparent: traceparent(n) });
  return { attempts: MAX_ATTEMPTS, priority: PRIORITY, telemetry: { metadata } };
}

await serve({
  async install() {
    const migrating = open({ migrate: true });
    await migrating.waitUntilReady();
    await migrating.close();
  },

  async connect(connections) {
    queue = open({ max: connections });
    await Promise.all(Array.from({ length: connections }, () => queue.isPaused()));
  },

  send: (data) => queue.add("noop", data, jobOptions(data)),
  sendMany: (jobs) =>
    queue.addBulk(jobs.map((data) => ({ name: "noop", data, opts: jobOptions(data) }))),

  async counts() {
    const counts = await queue.getJobCounts(...LIVE, "completed");
    return {
      live: LIVE.reduce((sum, state) => sum + counts[state], 0),
      completed: counts.completed,
    };
  },

  async work(handle) {
    const options = { ...connection({ max: 25 }), concurrency: setup.slots };
    const worker = new Worker(
      QUEUE,
      async (job) => handle(job.data),
      options,
      createPostgresBackend,
    );
    worker.on("error", console.error);
    await worker.waitUntilReady();
  },
});
