#!/usr/bin/env bash
# Builds the last release into build/released/: its Worker and its command. The benchmark measures
# against it, and tests/released/record.js records from it.
set -euo pipefail
cd "$(dirname "$0")/.."
export PATH="$PWD/.tools/bin:$PWD/.tools/conda/bin:$PATH"
release=3f3465e
[ -x build/released/rltbe ] && exit

source=$(mktemp -d)
trap 'rm -rf "$source"' EXIT
git archive "$release" | tar -x -C "$source"
ln -s "$PWD/.tools" "$PWD/node_modules" "$source"
(cd "$source" && unset CARGO_TARGET_DIR RLTBE_RULES_FILE && node scripts/build.js && cargo build --locked -p rltbe-cli)
mkdir -p build/released
cp "$source"/build/worker/{worker.js,rltbe.wasm} "$source/target/debug/rltbe" build/released
