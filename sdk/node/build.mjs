// `npm install path/to/this/folder` runs this without installing our devDependencies first.
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { fileURLToPath } from "node:url";

const here = fileURLToPath(new URL(".", import.meta.url));
const compiler = `${here}node_modules/typescript/bin/tsc`;
// `npm pack --json` owns stdout.
const options = { cwd: here, stdio: ["ignore", 2, 2] };

if (!existsSync(compiler)) {
  const flags = ["--include=dev", "--ignore-scripts", "--no-audit", "--no-fund", "--global=false"];
  execFileSync(
    "npm",
    ["ci", "--prefix", here, "--dry-run=false", "--prefer-offline", ...flags],
    options,
  );
}
execFileSync(process.execPath, [compiler], options);
