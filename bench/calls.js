// How long `limit()` takes in Node, beside other ways to ask. Of each checkout in BESIDE, it times `check()`.

import { RateLimiterMemory } from "rate-limiter-flexible";
import { limiter } from "../npm/dist/node/index.js";
import { besides, printTable, quantile } from "./measure.js";

const USERS = Array.from({ length: 10_000 }, (_, at) => `user-${at}`);
const CALLS = 50_000;
const ROUNDS = 15;

const { log } = console;
console.log = () => {};
const others = [];
for (const [name, loading] of Object.entries(besides((folder) => import(`${folder}/npm/dist/node/index.js`)))) {
  others.push([name, await loading]);
}

/** Each way to ask whether a user may go on, under so many calls a minute. */
function ways(count) {
  const rules = (name) => ({ name, rules: [{ name: "api", key: "user", rate: `${count}/min` }] });
  const byName = limiter(rules("by-name"));
  const flexible = new RateLimiterMemory({ points: count, duration: 60 });
  const checking = (limits) => (user) => limits.check({ endpoint: "/", user_id: user });
  return {
    "`limit()`": (user) => byName.limit("api", user),
    "`check()`": checking(limiter(rules("described"))),
    "rate-limiter-flexible, in memory": (user) => flexible.consume(user).catch((refusal) => refusal),
    ...Object.fromEntries(
      others.map(([name, other]) => [`${name}: \`check()\``, checking(other.limiter(rules("other")))]),
    ),
  };
}

/** Microseconds a call. The ways take turns, so that a busy moment slows them all. */
async function race(entrants) {
  const times = Object.keys(entrants).map(() => []);
  for (let round = 0; round < ROUNDS; round++) {
    for (const [at, ask] of Object.values(entrants).entries()) {
      const began = performance.now();
      for (let call = 0; call < CALLS; call++) await ask(USERS[call % USERS.length]);
      times[at].push((1000 * (performance.now() - began)) / CALLS);
      await new Promise(setImmediate);
    }
  }
  return times.map((each) => quantile(each, 0.5));
}

const [allowed, refused] = [await race(ways(1_000_000)), await race(ways(1))];
console.log = log;
const cells = (times, at) => [times[at].toFixed(2), (times[0] / times[at]).toFixed(2)];
printTable(
  ["Call", "Allowed, µs", "`limit()` ÷ it", "Refused, µs", "`limit()` ÷ it"],
  Object.keys(ways(1)).map((name, at) => [name, ...cells(allowed, at), ...cells(refused, at)]),
);
