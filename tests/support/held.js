import { eventually } from "./http.js";

/** An origin that leaves each response under /held to the test, and answers the rest at once. */
export function holding() {
  const held = [];
  const handler = ({ url }, response) => (url.startsWith("/held") ? held.push(response) : response.end("ok"));
  return { held, handler, arrived: (count) => eventually(() => held.length >= count) };
}
