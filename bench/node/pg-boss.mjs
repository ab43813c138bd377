import { PgBoss } from "pg-boss";
import { serve, setup } from "./serve.mjs";

const QUEUE = "bench";
const WORKERS = 2;
const COUNTS = `SELECT count(*) FILTER (WHERE state < 'completed')::int AS live,
  count(*) FILTER (WHERE state = 'completed')::int AS completed
  FROM pgboss.job WHERE name = '${QUEUE}'`;
let producer;

async function start(options) {
  const boss = new PgBoss({ connectionString: setup.url, ...options });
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

  send: (data) => producer.send(QUEUE, data),

  async sendMany(jobs) {
    const rows = jobs.map((data) => ({ data }));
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
    };
    await boss.work(QUEUE, options, async (jobs) => {
      await Promise.all(jobs.map((job) => handle(job.data)));
    });
  },
});
