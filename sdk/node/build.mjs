// Builds CommonJS into dist, and ES modules into dist/esm.
//
// Bundlers take the ES modules, by the condition `module`. Node's `import` gets a wrapper around the
// CommonJS: with two copies in one process, a `Fatal` of one would be no `Fatal` to the other.
import { execFileSync } from "node:child_process";
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";

const here = fileURLToPath(new URL(".", import.meta.url));
const read = (file) => readFileSync(here + file, "utf8");
const write = (file, text) => writeFileSync(here + file, text);

function compile(...flags) {
  const compiler = `${here}node_modules/typescript/bin/tsc`;
  // `npm pack --json` owns stdout.
  const options = { cwd: here, stdio: ["ignore", 2, 2] };
  if (existsSync(compiler)) return execFileSync(process.execPath, [compiler, ...flags], options);
  // `npm install path/to/this/folder` runs this without installing our devDependencies first. It
  // then fetches the compiler alone, which emits the same files without checking types.
  const { version } = JSON.parse(read("package-lock.json")).packages["node_modules/typescript"];
  const npm = ["exec", "--yes", "--prefer-offline", "--dry-run=false"];
  const tsc = ["tsc", "--noCheck", "--types", "null", ...flags];
  return execFileSync("npm", [...npm, `--package=typescript@${version}`, "--", ...tsc], options);
}

compile();
compile("--project", "tsconfig.esm.json");
write("dist/esm/package.json", '{ "type": "module" }\n');

// CommonJS and Node's ES modules have no way of importing JSON in common.
write("dist/esm/requests.js", `export default ${read("src/requests.json")}`);
for (const file of readdirSync(`${here}dist/esm`).filter((name) => name.endsWith(".js"))) {
  const code = read(`dist/esm/${file}`);
  write(`dist/esm/${file}`, code.replace('"./requests.json"', '"./requests.js"'));
}

for (const entry of ["index", "testing/index"]) {
  const names = Object.keys(createRequire(import.meta.url)(`./dist/${entry}.js`)).join(", ");
  const from = 'from "./index.js";\n';
  write(
    `dist/${entry}.mjs`,
    `import all ${from}export const { ${names} } = all;\nexport default all;\n`,
  );
  write(`dist/esm/${entry}.mjs`, `export * ${from}export * as default ${from}`);
}
