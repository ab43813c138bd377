import { PgBoss } from "pg-boss";
import {
  MAX_ATTEMPTS,
  PRIORITY,
  TIMEOUT_SECONDS,
  everyday,
  serve,
  setup,
  traceparent,
} from "./serve.mjs";

const QUEUE = "bench";
const WORKERS = 2;
const COUNTS = `SELECT count(*) FILTER (WHERE state < 'completed')::int AS live,
  count(*) FILTER (WHERE state = 'completed')::int AS completed
  FROM pgboss.job WHERE name = '${QUEUE}'`;
const EVERYDAY = {
  retryLimit: MAX_ATTEMPTS - 1,
  priority: PRIORITY,
  expireInSeconds: TIMEOUT_SECONDS,
};
const jobOptions = everyday ? EVERYDAY : {};
let producer;
let traces = 0;

// It gives each call a trace of its own, without the cost of an OpenTelemetry SDK.
const propagator = {
  inject: (_, carrier) => Object.assign(carrier, { traceparent: traceparent(traces++) }),
  extract: (context) => context,
  fields: () => ["traceparent"],
};
const openTelemetry = { propagateContext: everyday, propagator };

async function start(options) {
  const boss = new PgBoss({ connectionString: setup.url, openTelemetry, ...options });
  boss.on("error", console.error);
  await boss.start();
  return boss;
}

const startWithoutUpkeep = (options) => start({ supervise: false, schedule: false, ...options });

await serve({
  async install() {
    const boss = await startWithoutUpkeep();
    await boss.createQueue(QUEUE, { partition: true, notify: setup.notify });
    await boss.stop();
  },

  async connect(connections) {
    producer = await startWithoutUpkeep({ max: connections });
    const open = () => producer.getDb().executeSql("SELECT 1");
    await Promise.all(Array.from({ length: connections }, open));
  },

  send: (data) => producer.send(QUEUE, data, jobOptions),

  async sendMany(jobs) {
    const rows = jobs.map((data) => ({ data, ...jobOptions }));
    await producer.insert(QUEUE, rows);
  },

  counts: async () => (await producer.getDb().executeSql(COUNTS)).rows[0],

  async work(handle) {
    const boss = await start({ useListenNotify: setup.notify });
    const options = {
      localConcurrency: WORKERS,
      batchSize: setup.slots / WORKERS,
      burstWhenBatchFull: true,
      pollingIntervalSeconds: 0.5,
      perJobResults: everyday,
    };
    await boss.work(QUEUE, options, async (jobs) => {
      const results = await Promise.all(jobs.map((job) => handle(job.data)));
      if (!everyday) return undefined;
      return jobs.map(({ id }, index) => ({ id, status: "completed", output: results[index] }));
    });
  },
});
