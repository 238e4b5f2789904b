// One counter in a Durable Object, asked on every request. It is kept in memory and never stored.

import bare from "./bare.js";

export class Counter {
  count = 0;

  fetch() {
    this.count += 1;
    return new Response(`${this.count}`);
  }
}

export default {
  async fetch(request, env) {
    const counter = env.COUNTER.get(env.COUNTER.idFromName(request.headers.get("cf-connecting-ip")));
    const count = Number(await (await counter.fetch("http://counter/")).text());
    return count > env.BURST ? new Response("Too many requests", { status: 429 }) : bare.fetch(request, env);
  },
};
