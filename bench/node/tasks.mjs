// A child of `pgrondo run`. As it ends, it leaves what it ran in the working directory.
import { writeFileSync } from "node:fs";
import { App } from "../../sdk/node/dist/index.js";

const app = new App();
const report = { count: 0, sum: 0, began: Date.now() / 1000 };

app.task("noop", ({ n }) => {
  report.count += 1;
  report.sum += n;
});
app.onStop(() => writeFileSync(`${process.pid}.json`, JSON.stringify(report)));
app.serve();
