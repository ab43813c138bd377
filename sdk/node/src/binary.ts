// Finds the `pgrondo` binary, for `app.work()`, `app.migrate()` and the `pgrondo` command.
import { accessSync, constants, readFileSync, statSync } from "node:fs";
import { Module } from "node:module";
import { delimiter, resolve } from "node:path";

const PLATFORM_PACKAGE = `pgrondo-cli-${process.platform}-${process.arch}`;
const LARGEST_SCRIPT = 1 << 16;

/** The path in `PGRONDO_BIN`, else the binary of this platform's package, else `pgrondo` in `PATH`. */
export function findBinary(): string {
  const given = process.env.PGRONDO_BIN;
  const named = given && (given.includes("/") ? resolve(given) : inPath(given));
  if (given && !(named && isBinary(named))) {
    throw new Error(`PGRONDO_BIN is ${JSON.stringify(given)}, which is not the pgrondo binary`);
  }
  const found = named || packaged() || inPath("pgrondo");
  if (found) return found;
  throw new Error(
    `the pgrondo binary is not installed: add the package ${PLATFORM_PACKAGE}, put pgrondo in PATH, or set PGRONDO_BIN`,
  );
}

function packaged(): string | undefined {
  // A linked or bundled copy of this package sees the application's modules only from its folder.
  const ours = typeof __filename === "string" ? __filename : undefined;
  for (const from of [ours, process.argv[1], "index.js"]) {
    try {
      // Webpack rewrites a `createRequire` that is imported by name, to give a number and no path.
      if (from) return Module.createRequire(resolve(from)).resolve(`${PLATFORM_PACKAGE}/pgrondo`);
    } catch {
      continue;
    }
  }
  return undefined;
}

function inPath(name: string): string | undefined {
  const folders = (process.env.PATH ?? "").split(delimiter).filter(Boolean);
  return folders.map((folder) => resolve(folder, name)).find(isBinary);
}

/** False for bin/pgrondo.bin and wrappers of it, which npm puts first in `PATH`: it would loop. */
function isBinary(file: string): boolean {
  try {
    accessSync(file, constants.X_OK);
    return statSync(file).size > LARGEST_SCRIPT || !readFileSync(file).includes("pgrondo.bin");
  } catch {
    return false;
  }
}
