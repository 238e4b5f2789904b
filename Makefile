export PATH := $(CURDIR)/.tools/bin:$(CURDIR)/.tools/conda/bin:$(CURDIR)/node_modules/.bin:$(PATH):/usr/sbin
export WRANGLER_SEND_METRICS := false
export CLOUDFLARE_CF_FETCH_ENABLED := false
# Without this, make looks for simple commands on the PATH that it started with.
SHELL := /usr/bin/env bash

.PHONY: dev build deploy test lint bench proof fuzz mutants setup worker

dev: worker
	node scripts/dev.js

build: setup
	rm -rf dist
	wrangler deploy --dry-run --outdir dist
	rm -f dist/README.md dist/*.map

deploy: setup
	wrangler deploy

test: lint build
	scripts/need.sh nginx prometheus promtool:prometheus chromium curl faketime
	cargo test --locked --workspace
	node scripts/build.js trap
	node --test --test-concurrency=2 --test-timeout=900000 --test-reporter=spec 'tests/*.test.js'

lint: worker
	scripts/need.sh shellcheck
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --features proxy --target wasm32-unknown-unknown -- -D warnings
	shellcheck scripts/*.sh .ci/run
	biome ci --error-on-warnings
	for folder in src/js src/dashboard scripts; do tsc --project $$folder || exit; done

worker: setup
	node scripts/build.js

setup:
	scripts/setup.sh
