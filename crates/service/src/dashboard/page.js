// What every part of the page uses. Whatever the Worker sends goes in as text, never as markup.

/** @import { Child } from "./types.js" */

const SVG = "http://www.w3.org/2000/svg";
const TIMEOUT = 20_000;
/** @type {[string, number][]} */
const UNITS = [
  ["day", 86_400],
  ["hour", 3600],
  ["minute", 60],
];

export const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
export const whole = new Intl.NumberFormat("en").format;
export const sum = (/** @type {number[]} */ numbers) => numbers.reduce((total, number) => total + number, 0);
export const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
export const messageOf = (/** @type {unknown} */ error) => /** @type {Error} */ (error).message;

/** In the largest unit of which there are two. @param {number} secs */
export function duration(secs) {
  const [unit, size] = UNITS.find(([, size]) => secs >= 2 * size) ?? ["second", 1];
  return new Intl.NumberFormat("en", { style: "unit", unit, unitDisplay: "long" }).format(Math.round(secs / size));
}

/** @param {string | number} time */
export function moment(time) {
  return new Date(time).toLocaleString("en", { dateStyle: "medium", timeStyle: "medium" });
}

/** The fields of a form that are filled in. @param {Element} form */
export function filledIn(form) {
  const fields = [...new FormData(/** @type {HTMLFormElement} */ (form))];
  return Object.fromEntries(fields.map(([name, value]) => [name, `${value}`.trim()]).filter(([, value]) => value));
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
export function make(tag, attributes, ...children) {
  const node = ["svg", "path"].includes(tag) ? document.createElementNS(SVG, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  for (const child of children) if (child) node.append(child);
  return node;
}

export const muted = (/** @type {string} */ text) => make("p", { class: "muted" }, text);
export const nameOf = (/** @type {{ label?: ?string, hash: ?string }} */ { label, hash }) =>
  label ? make("b", {}, label) : make("code", {}, hash);

/**
 * A button that carries what it is about. The page's one click handler reads that.
 * @param {string} text
 * @param {string} action
 * @param {object} about
 */
export function button(text, action, about) {
  return make(
    "button",
    { type: "button", class: "quiet", "data-action": action, "data-about": JSON.stringify(about) },
    text,
  );
}

/**
 * Gives `parent` these children, and leaves alone what is the same, so that a selection or the focus stays.
 * @param {Element} parent
 * @param {Node[]} children
 */
export function redraw(parent, children) {
  const keyOf = (/** @type {Node} */ node) =>
    `${node.nodeName} ${node instanceof Element && node.getAttribute("data-key")}`;
  const old = Map.groupBy([...parent.childNodes], keyOf);
  const kept = children.map((child) => {
    const same = old.get(keyOf(child))?.shift();
    if (same instanceof Element && child instanceof Element) {
      for (const { name } of [...same.attributes]) if (!child.hasAttribute(name)) same.removeAttribute(name);
      for (const { name, value } of child.attributes) same.setAttribute(name, value);
      redraw(same, [...child.childNodes]);
    } else if (same && same.nodeValue !== child.nodeValue) same.nodeValue = child.nodeValue;
    return same ?? child;
  });
  for (const gone of [...old.values()].flat()) gone.remove();
  for (const [at, node] of kept.entries())
    if (parent.childNodes[at] !== node) parent.insertBefore(node, parent.childNodes[at]);
}

/**
 * Fails with a sentence that can be shown.
 * @param {string} route A method and a name, as in "GET status".
 * @param {object} [question]
 */
export async function ask(route, question) {
  const [method, name] = route.split(" ");
  const token = sessionStorage.getItem("token");
  const asked = { method, headers: { authorization: `Bearer ${token}` }, body: JSON.stringify(question) };
  const response = await fetch(name, { ...asked, signal: AbortSignal.timeout(TIMEOUT) }).catch(() => undefined);
  const answer = await response?.json().catch(() => undefined);
  // An answer that comes after signing out must not be drawn.
  if (sessionStorage.getItem("token") !== token) throw new Error("");
  if (response?.status === 401) document.dispatchEvent(new Event("unauthorized"));
  if (!response) throw new Error("The limiter does not answer.");
  if (!response.ok || !answer) throw new Error(answer?.detail ?? `The Worker answered ${response.status}.`);
  return answer;
}
