// node pack.mjs FOLDER [PLATFORM=]BINARY... writes npm packages to FOLDER: one for each binary, and
// this one, which depends on them optionally. PLATFORM is Node's, such as darwin-arm64, and by
// default this machine's. The checkout's package.json names none of them, as npm would look for them.
import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

const [folder, ...binaries] = process.argv.slice(2);
if (binaries.length === 0) {
  console.error("usage: node pack.mjs FOLDER [PLATFORM=]BINARY...");
  process.exit(2);
}
const here = fileURLToPath(new URL(".", import.meta.url));
if (!fs.existsSync(join(here, "dist"))) {
  console.error("the package is not built: run `npm run build` first");
  process.exit(1);
}
const manifest = JSON.parse(fs.readFileSync(join(here, "package.json"), "utf8"));
const { version, license } = manifest;
const drafts = fs.mkdtempSync(join(tmpdir(), "pgrondo-pack-"));
process.on("exit", () => fs.rmSync(drafts, { recursive: true }));

function draft(contents, files) {
  const root = join(drafts, contents.name);
  const licences = ["LICENSE-MIT", "LICENSE-APACHE"];
  const all = [...files, ...licences.map((name) => [name, join(here, "../..", name)])];
  for (const [name, from] of all)
    fs.cpSync(from, join(root, name), { recursive: true, dereference: true });
  fs.writeFileSync(join(root, "package.json"), `${JSON.stringify(contents, null, 2)}\n`);
  return root;
}

const optionalDependencies = {};
const packages = binaries.map((given) => {
  const [, os = process.platform, cpu = process.arch, binary] = /^(?:(\w+)-(\w+)=)?(.*)$/s.exec(
    given,
  );
  const name = `pgrondo-cli-${os}-${cpu}`;
  if (name in optionalDependencies) throw new Error(`there are two binaries for ${os}-${cpu}`);
  optionalDependencies[name] = version;
  const description = `The pgrondo binary for ${os} on ${cpu}`;
  const contents = { name, version, description, license, os: [os], cpu: [cpu] };
  // Yarn would otherwise keep it in a zip file, from which it cannot be run.
  const root = draft({ ...contents, preferUnplugged: true }, [["pgrondo", binary]]);
  fs.chmodSync(join(root, "pgrondo"), 0o755);
  return root;
});

const unused = {
  scripts: undefined,
  devDependencies: undefined,
  prettier: undefined,
  files: undefined,
};
const files = [...manifest.files, "README.md"].map((name) => [name, join(here, name)]);
packages.push(draft({ ...manifest, ...unused, optionalDependencies }, files));
fs.mkdirSync(folder, { recursive: true });
execFileSync("npm", ["pack", "--silent", "--pack-destination", resolve(folder), ...packages], {
  stdio: "inherit",
});
