// A child of `pgrondo run`. As it ends, it leaves what it ran in the working directory.
import { writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";

// The SDK is that of the build that is measured.
const sdk = createRequire(join(process.env.BENCH_NODE_SDK, "package.json")).resolve("pgrondo");
const { App } = await import(sdk);

const app = new App();
const report = { count: 0, sum: 0, began: Date.now() / 1000 };

function noop({ n }) {
  report.count += 1;
  report.sum += n;
}

app.task("noop", noop);
app.task("everyday", (args) => {
  noop(args);
  return { ok: args.n };
});
app.onStop(() => writeFileSync(`${process.pid}.json`, JSON.stringify(report)));
app.serve();
