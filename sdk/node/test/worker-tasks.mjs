// The application that the tests start as a process of its own.
import { AsyncLocalStorage } from "node:async_hooks";
import { existsSync } from "node:fs";
import { setTimeout as pause } from "node:timers/promises";
import { App, jobFields, reportToSentry } from "pgrondo";

const { QUEUE: queue, WAY, SENTRY_DSN } = process.env;
const app = new App();
const task = (kind, handler) => app.task(kind, { queue }, handler);

async function passed(gate, signal) {
  while (!existsSync(gate)) await pause(5, null, { signal });
}

task("pid", () => process.pid);
task("gated", async ({ gate }, ctx) => {
  await ctx.saveCheckpoint(process.pid);
  await passed(gate, ctx.signal);
  return process.pid;
});

const tenant = new AsyncLocalStorage();
task("tenant", () => tenant.getStore() ?? "nobody");
task("polls", (_, ctx) =>
  tenant.run("acme", () => {
    ctx.progress(0);
    while (!ctx.cancelled);
    return new Promise(() => {});
  }),
);
app.task("sizes", { queue, chunk: 3 }, (jobs) => jobs.forEach((job) => job.succeed(jobs.length)));

const STRAYS = {
  rejection: (gate) => void passed(gate).then(() => Promise.reject(new Error("forgotten"))),
  exception: (gate) =>
    void passed(gate).then(() =>
      setTimeout(() => {
        throw new Error("forgotten");
      }),
    ),
};
task("careless", async ({ stray, gate, then }, ctx) => {
  STRAYS[stray](gate);
  if (then === "waits") await pause(9e4, null, ctx).catch(() => {});
  if (then === "hangs") await new Promise(() => {});
});
app.onError((error, ctx) => console.log(`heard ${error.message} from ${ctx?.id}`));
process.on("SIGUSR2", () => void Promise.reject(new Error("nobody's")));
app.onStop(() => console.log("said goodbye"));

if (process.env.PINO) {
  const log = (await import("pino")).pino({ name: "shop", mixin: jobFields });
  task("logs", async ({ order }) => {
    await pause(1);
    log.child({ order }).warn("slow payment");
    log.fatal({ err: new Error("declined") });
  });
}

if (SENTRY_DSN) {
  const Sentry = await import("@sentry/node");
  Sentry.init({ dsn: SENTRY_DSN });
  reportToSentry(app, Sentry);
  task("reports", async ({ user, gate }, ctx) => {
    Sentry.setUser({ id: user });
    await ctx.saveCheckpoint(user);
    await passed(gate);
    if (user === "sleeper") await ctx.sleep("nap", "1h");
    throw new Error(`no plan for ${user}`);
  });
}

const flags = ["--poll=off", ...(process.env.FLAGS?.split(" ") ?? [])];
if (WAY === "fastify") {
  const web = (await import("fastify")).fastify();
  web.get("/", () => "up");
  const worker = await app.work({ concurrency: 2, flags });
  web.addHook("onClose", () => worker.stop());
  console.log(`listens on ${await web.listen({ host: "127.0.0.1", port: 0 })}.`);
  process.once("SIGTERM", () => web.close());
} else {
  app.serve({ flags });
}
