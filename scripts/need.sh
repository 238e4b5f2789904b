#!/usr/bin/env bash
# Usage: need.sh COMMAND[:PACKAGE,...]...
# Installs the Debian packages of each command that is not on PATH.
set -euo pipefail
export PATH="$PATH:/usr/sbin"

packages=()
for wanted in "$@"; do
  IFS=, read -ra names <<<"${wanted#*:}"
  command -v "${wanted%%:*}" >/dev/null || packages+=("${names[@]}")
done
[ ${#packages[@]} -gt 0 ] || exit 0

if ! command -v apt-get >/dev/null; then
  echo "Please install: ${packages[*]}" >&2
  exit 1
fi
as_root=(env DEBIAN_FRONTEND=noninteractive)
[ "$(id -u)" -eq 0 ] || as_root=(sudo "${as_root[@]}")
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" apt-get install -qq --yes --no-install-recommends "${packages[@]}" >/dev/null
