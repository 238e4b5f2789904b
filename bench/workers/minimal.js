// The least that a limiter can be: one bucket per address, and the same headers as R-LTBE sends.

const buckets = new Map();

export default {
  async fetch(request, { RLTBE_ORIGIN, RATE, BURST }) {
    const [key, now] = [request.headers.get("cf-connecting-ip"), Date.now()];
    const bucket = buckets.get(key) ?? buckets.set(key, { level: BURST, at: now }).get(key);
    bucket.level = Math.min(BURST, bucket.level + (RATE * (now - bucket.at)) / 1000);
    bucket.at = now;
    let response;
    if (bucket.level >= 1) {
      bucket.level -= 1;
      const origin = await fetch(RLTBE_ORIGIN + request.url.slice(request.url.indexOf("/", 8)), request);
      response = new Response(origin.body, origin);
    } else {
      const wait = Math.ceil((1 - bucket.level) / RATE);
      response = new Response(`{"title":"Quota Exceeded","status":429,"detail":"Retry in ${wait} seconds."}`, {
        status: 429,
        headers: { "Content-Type": "application/problem+json", "Cache-Control": "no-store", "Retry-After": wait },
      });
    }
    const [left, full, { headers }] = [Math.floor(bucket.level), Math.ceil((BURST - bucket.level) / RATE), response];
    headers.set("X-RateLimit-Limit", BURST);
    headers.set("X-RateLimit-Remaining", left);
    headers.set("X-RateLimit-Reset", new Date(now + full * 1000).toISOString());
    headers.set("X-RateLimit-Strategy", "minimal");
    headers.set("RateLimit-Policy", `"api";q=${RATE};w=1;rltbe-burst=${BURST}`);
    headers.set("RateLimit", `"api";r=${left};t=${full}`);
    return response;
  },
};
