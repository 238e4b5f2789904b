// The command, as cargo installs it.

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { readdirSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { scratch } from "../support/daemon.js";
import { ROOT } from "../support/fleet.js";

const run = (command, args, options) => `${execFileSync(command, args, { stdio: "pipe", ...options })}`;

test("the command installs from the packaged crates and from a git URL, and works outside the checkout", () => {
  const [folder, target] = [scratch(), `${ROOT}/target/install-test`];
  // With one profile for both sources, each dependency is compiled once.
  const profile = { CARGO_PROFILE_DEV_OPT_LEVEL: "0", CARGO_PROFILE_DEV_DEBUG: "false", CARGO_INCREMENTAL: "0" };
  const env = { ...process.env, ...profile, CARGO_TARGET_DIR: target };
  // Cargo would take the crates that it built from another commit for this one's.
  spawnSync("cargo", ["clean", "--workspace"], { cwd: ROOT, env });
  const { stderr, status } = spawnSync(
    "cargo",
    [
      "package",
      "--workspace",
      "--exclude",
      "my-worker",
      "--exclude",
      "library-test",
      "--exclude",
      "rltbe-envoy",
      "--allow-dirty",
      "--no-verify",
    ],
    { cwd: ROOT, env },
  );
  assert.deepEqual(
    [status, `${stderr}`.match(/^warning: (?!manifest has no documentation, homepage or repository).*/gm)],
    [0, null],
    `${stderr}`,
  );
  const packages = readdirSync(`${target}/package`).filter((name) => name.endsWith(".crate"));
  for (const name of packages) run("tar", ["-xzf", `${target}/package/${name}`, "-C", folder]);
  const unpacked = (name) => `${folder}/${readdirSync(folder).find((found) => found.startsWith(`rltbe-${name}-`))}`;
  const patches = ["engine", "meter", "rules", "ledger", "limiter", "service", "nginx", "serve", "signatures"].flatMap(
    (name) => ["--config", `patch.crates-io.rltbe-${name}.path="${unpacked(name)}"`],
  );

  const sources = {
    packaged: ["--path", unpacked("cli"), ...patches],
    git: ["--git", `file://${ROOT}`, "--locked", "rltbe-cli"],
  };
  writeFileSync(`${folder}/rules.yaml`, "rules: { name: api, rate: 5/min }");
  for (const [name, source] of Object.entries(sources)) {
    run("cargo", ["install", "--debug", "--root", `${folder}/${name}`, ...source], { cwd: folder, env });
    assert.match(run(`${folder}/${name}/bin/rltbe`, ["check", "rules.yaml"], { cwd: folder }), /^api: 5 at once/);
  }
});
