#!/bin/sh
# pgrondo.sh, the `pgrondo` command. src/binary.ts knows it by that first word.
#
# This process becomes the binary, so every signal reaches that exactly once.
# A parent that forwarded them would double each Ctrl-C, and a second one cuts a shutdown short.
binary=$(node -e '
  const ours = require("node:fs").realpathSync(process.argv[1]);
  try {
    console.log(require(require("node:path").join(ours, "../../dist/binary.js")).findBinary());
  } catch (error) {
    console.error(error.message);
    process.exitCode = 127;
  }' "$0") || exit
exec "$binary" "$@"
