// Finds the `pgrondo` binary, for `app.work()`, `app.migrate()` and the `pgrondo` command.
import { accessSync, constants, realpathSync, statSync } from "node:fs";
import { createRequire } from "node:module";
import { basename, delimiter, dirname, join, resolve } from "node:path";

const PLATFORM_PACKAGE = `pgrondo-cli-${process.platform}-${process.arch}`;

/** The path in `PGRONDO_BIN`, else the binary of this platform's package, else `pgrondo` in `PATH`. */
export function findBinary(): string {
  const found = process.env.PGRONDO_BIN || packaged() || inPath();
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
      if (from) return createRequire(resolve(from)).resolve(`${PLATFORM_PACKAGE}/pgrondo`);
    } catch {
      continue;
    }
  }
  return undefined;
}

function inPath(): string | undefined {
  const folders = (process.env.PATH ?? "").split(delimiter).filter(Boolean);
  return folders.map((folder) => resolve(join(folder, "pgrondo"))).find(isBinary);
}

/** npm puts this package's own command first in `PATH`, and that would start itself for ever. */
function isBinary(file: string): boolean {
  try {
    accessSync(file, constants.X_OK);
    const isOurCommand =
      basename(dirname(file)) === ".bin" || basename(realpathSync(file)) === "pgrondo.sh";
    return statSync(file).isFile() && !isOurCommand;
  } catch {
    return false;
  }
}
