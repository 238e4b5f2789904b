// Stands in for Turnstile on loopback: its script, a widget in a frame, and siteverify.

import { randomUUID } from "node:crypto";
import { serve } from "./http.js";

export const TURNSTILE_SECRET = "the-secret-key-of-the-widget";

const script = (url) => `
  const { dataset } = document.querySelector(".cf-turnstile");
  const frame = Object.assign(document.createElement("iframe"), { title: "Widget", width: 300, height: 65 });
  frame.style.border = 0;
  frame.src = "${url}/widget?" + new URLSearchParams({ hostname: location.hostname, action: dataset.action });
  document.querySelector(".cf-turnstile").append(frame);
  addEventListener("message", (event) => window[dataset.callback](event.data));`;

/** While `answer` is set, it replaces siteverify's own. */
export async function turnstile(t) {
  const tokens = new Map();
  const mock = await serve(t, (request, response, body) => {
    const { pathname, searchParams } = new URL(request.url, mock.url);
    if (pathname === "/turnstile/v0/api.js") return response.end(script(mock.url));
    if (pathname === "/widget") {
      const token = mock.token(Object.fromEntries(searchParams));
      response.setHeader("content-type", "text/html");
      return response.end(`<button onclick="parent.postMessage('${token}', '*')">I am a person</button>`);
    }
    if (mock.answer) return mock.answer(response);
    const asked = JSON.parse(body);
    const found = asked.secret === TURNSTILE_SECRET && tokens.get(asked.response);
    tokens.delete(asked.response);
    response.end(JSON.stringify(found ? { success: true, ...found } : { success: false }));
  });
  /** A token that works once, as from a widget on that host. */
  mock.token = ({ hostname, action = "rltbe" }) => {
    const token = randomUUID();
    tokens.set(token, { hostname, action });
    return token;
  };
  mock.settings = { site_key: "0xKEY", secret: "TURNSTILE_SECRET", url: mock.url };
  return mock;
}

/** The header with which a challenge page's script would send this token. */
export function answerTo(page, token) {
  return { "x-rltbe-challenge": `${page.match(/data-wanted="([^"]+)"/)[1]} ${token}` };
}
