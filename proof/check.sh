#!/usr/bin/env bash
# Checks the proofs, what they assume, and that the engine's test vectors are the ones that Coq computes.
set -euo pipefail
cd "$(dirname "$0")/.."
vectors=$PWD/crates/engine/tests/vectors.txt
rm -rf build/proof && mkdir -p build/proof && cp proof/*.v build/proof && cd build/proof

for file in Model Bounds Binary64; do coqc "$file.v"; done >assumptions

# The standard library's axioms for the real numbers, which Flocq builds on too.
standard='^(ClassicalDedekindReals\.sig_(forall|not)_dec|FunctionalExtensionality\.functional_extensionality_dep|Classical_Prop\.classic)\b'
if grep -Ev "$standard|^Axioms:$|^Closed under|^ " assumptions; then
  echo "A theorem rests on the assumption above." >&2
  exit 1
fi

grep -oE '[0-9]+' vectors.out | xargs printf '%016x\n' | xargs -n 11 >vectors.txt
if ! cmp vectors.txt "$vectors"; then
  echo "The model has changed. Copy build/proof/vectors.txt to $vectors." >&2
  exit 1
fi
echo "$(grep -cE '^(Axioms|Closed)' assumptions) theorems hold, and the $(wc -l <vectors.txt) vectors are Coq's."
