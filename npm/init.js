// `npx rltbe init`: a small project around the ready-made Worker.

import { randomBytes } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";

const USAGE = `Writes a project that puts the limiter in front of your API. It overwrites nothing.

Usage: rltbe init [FOLDER] [--origin URL]

  --origin URL  Where \`wrangler dev\` sends the requests that it allows, such as http://127.0.0.1:3000
`;
const PACKAGE = `${import.meta.dirname}/../../..`;
const TEMPLATE = join(PACKAGE, "npm/template");

/**
 * The files that a project needs only if it lacks them.
 * @param {string} [origin]
 */
function extras(origin) {
  const { version, devDependencies } = JSON.parse(readFileSync(join(PACKAGE, "package.json"), "utf8"));
  const manifest = {
    private: true,
    type: "module",
    scripts: { dev: "wrangler dev", test: "rltbe test rules.json cases.yaml", deploy: "wrangler deploy" },
    dependencies: { rltbe: `^${version}` },
    devDependencies: { wrangler: `^${devDependencies.wrangler.split(".")[0]}` },
  };
  const secrets = ["RLTBE_ADMIN_TOKEN", "RLTBE_SECRET"].map((name) => `${name}=${randomBytes(16).toString("hex")}\n`);
  return {
    "package.json": `${JSON.stringify(manifest, null, 2)}\n`,
    ".gitignore": "node_modules\n.wrangler\n.dev.vars\n",
    ".dev.vars": `# Only for \`wrangler dev\`.\n${origin ? "" : "# "}RLTBE_ORIGIN=${origin ?? "http://127.0.0.1:3000"}\n${secrets.join("")}`,
  };
}

/** @param {string[]} args */
function write(args) {
  const options = /** @type {const} */ ({ origin: { type: "string" }, help: { type: "boolean", short: "h" } });
  const { values, positionals } = parseArgs({ args, options, allowPositionals: true });
  if (values.help) return USAGE;
  if (positionals.length > 1) throw new Error("give one folder");
  if (values.origin && !(/^https?:\/\/[^\s#]+$/.test(values.origin) && URL.canParse(values.origin))) {
    throw new Error("--origin must be a URL such as http://127.0.0.1:3000");
  }
  const folder = positionals[0] ?? ".";
  const own = readdirSync(TEMPLATE);
  const isThere = (/** @type {string} */ name) => existsSync(join(folder, name));
  const taken = [...own, "wrangler.json", "wrangler.jsonc"].filter(isThere);
  if (taken.length) throw new Error(`${folder} has ${taken.join(", ")} already. Name a new folder: rltbe init limiter`);

  const files = [
    ...own.map((name) => [name, readFileSync(join(TEMPLATE, name), "utf8")]),
    ...Object.entries(extras(values.origin)).filter(([name]) => !isThere(name)),
  ];
  mkdirSync(folder, { recursive: true });
  for (const [name, text] of files) writeFileSync(join(folder, name), text, { flag: "wx" });
  const needsInstall = files.some(([name]) => name === "package.json");
  return `Wrote ${files.map(([name]) => name).join(", ")}. Next${folder === "." ? "" : `, in ${folder}`}:

${needsInstall ? "  npm install\n" : ""}  npx wrangler dev                       # ${values.origin ? "runs it on this machine" : "first name your API in .dev.vars, as RLTBE_ORIGIN"}
  npx rltbe test rules.json cases.yaml   # after you change the rules
  npx wrangler deploy                    # first set your route in wrangler.toml
  npx rltbe doctor https://YOUR-API      # after a deploy, shows that it works; it needs the secret RLTBE_ADMIN_TOKEN
`;
}

/** @param {string[]} args */
export function init(args) {
  try {
    return { status: 0, out: write(args), err: "" };
  } catch (error) {
    return { status: 2, out: "", err: `error: ${/** @type {Error} */ (error).message}\n` };
  }
}
