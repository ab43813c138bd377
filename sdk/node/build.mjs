// `npm install path/to/this/folder` runs this without installing our devDependencies first. It
// then fetches the compiler alone, which emits the same files without checking types.
import { execFileSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

const here = fileURLToPath(new URL(".", import.meta.url));
const compiler = `${here}node_modules/typescript/bin/tsc`;
// `npm pack --json` owns stdout.
const options = { cwd: here, stdio: ["ignore", 2, 2] };

if (existsSync(compiler)) {
  execFileSync(process.execPath, [compiler], options);
} else {
  const lock = JSON.parse(readFileSync(`${here}package-lock.json`, "utf8"));
  const typescript = `typescript@${lock.packages["node_modules/typescript"].version}`;
  const npm = ["exec", "--yes", "--prefer-offline", "--dry-run=false", `--package=${typescript}`];
  execFileSync("npm", [...npm, "--", "tsc", "--noCheck", "--types", "null"], options);
}
