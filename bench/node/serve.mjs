// What the Node drivers share. bench/README.md describes the protocol.
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

const BULK_SIZE = 1000;
const FILLER = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789abcd";

export const setup = JSON.parse(process.argv[2]);

const ran = { count: 0, sum: 0 };
let sent = 0;
let starts;

const nextJob = () => ({ n: sent++, filler: FILLER });

function count(n) {
  ran.count += 1;
  ran.sum = (ran.sum + n) >>> 0;
}

function handle({ n }) {
  starts?.set(n, performance.now());
  return setup.nap_ms ? sleep(setup.nap_ms).then(() => count(n)) : count(n);
}

const requests = (system) => ({
  install: () => system.install(),
  connect: ({ connections }) => system.connect(connections),
  work: () => system.work(handle),
  counts: () => system.counts(),
  ran: () => ran,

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

  async pickup({ gaps }) {
    starts = new Map();
    const calls = [];
    for (const gap of gaps) {
      await sleep(gap * 1000);
      const job = nextJob();
      calls.push([job.n, performance.now()]);
      await system.send(job);
    }
    while (ran.count < sent) await sleep(20);
    return { ms: calls.map(([n, call]) => starts.get(n) - call) };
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
