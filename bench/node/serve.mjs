// What the Node drivers share. bench/README.md describes the protocol.
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

const BULK_SIZE = 1000;
const FILLER = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789abcd";

export const setup = JSON.parse(process.argv[2]);

export const everyday = setup.shape === "everyday";
export const [MAX_ATTEMPTS, PRIORITY, TIMEOUT_SECONDS] = [5, 2, 30];
export const traceparent = (n) =>
  `00-${(n + 1).toString(16).padStart(32, "0")}-00f067aa0ba902b7-01`;

// The monotonic clock, which the harness and the other drivers read too.
const clock = () => Number(process.hrtime.bigint()) / 1e9;

const ran = { count: 0, sum: 0 };
let sent = 0;
const starts = [];

const nextJob = () => ({ n: sent++, filler: FILLER });

function count(n) {
  ran.count += 1;
  ran.sum = (ran.sum + n) >>> 0;
  return everyday ? { ok: n } : undefined;
}

function handle({ n }) {
  if (setup.timed) starts.push([n, clock()]);
  return setup.nap_ms ? sleep(setup.nap_ms).then(() => count(n)) : count(n);
}

const requests = (system) => ({
  install: () => system.install(),
  connect: ({ connections }) => system.connect(connections),
  work: () => system.work(handle),
  counts: () => system.counts(),
  ran: () => ran,
  starts: () => ({ starts }),

  async bulk({ jobs }) {
    for (let done = 0; done < jobs; done += BULK_SIZE) {
      await system.sendMany(Array.from({ length: Math.min(BULK_SIZE, jobs - done) }, nextJob));
    }
  },

  async singles({ connections, seconds }) {
    const end = performance.now() + seconds * 1000;
    const produce = async () => {
      while (performance.now() < end) await system.send(nextJob());
    };
    await Promise.all(Array.from({ length: connections }, produce));
  },

  async timed({ connections, due, deadline }) {
    const calls = [];
    const produce = async () => {
      while (calls.length < due.length && clock() < deadline) {
        const [index, job] = [calls.push(0) - 1, nextJob()];
        // A timer may fire early, since it counts from the start of the loop's turn.
        while (clock() < due[index]) await sleep(Math.max((due[index] - clock()) * 1000, 1));
        calls[index] = clock();
        await system.send(job);
      }
    };
    await Promise.all(Array.from({ length: connections }, produce));
    return { calls };
  },
});

export async function serve(system) {
  const answers = requests(system);
  console.log("{}");
  for await (const line of createInterface({ input: process.stdin })) {
    const request = JSON.parse(line);
    const answer = await answers[request.do](request);
    console.log(JSON.stringify(answer ?? { sent }));
  }
  process.exit(0);
}
