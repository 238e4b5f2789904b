// Signing in, keeping the page up to date, and what its forms and buttons do.

import { drawBoard } from "./board.js";
import { closeClient, openClient } from "./client.js";
import { drawLists } from "./lists.js";
import { ask, byId, duration, filledIn, messageOf } from "./page.js";

const REFRESH = 5000;
/** Figures older than this are shown as such. */
const FRESH = 8000;
const dialog = /** @type {HTMLDialogElement} */ (byId("dialog"));

/** The last status, and when it came. @type {{ status: import("./types.js").Status, at: number } | undefined} */
let last;
let trouble = "";
/** The route and the client that the dialog is about. */
let order = { route: "", fields: {} };

function drawState() {
  const age = last ? Date.now() - last.at : 0;
  const isStale = Boolean(trouble) || age > FRESH;
  const why = trouble || "The limiter has not answered.";
  const state = isStale ? why : last ? "Live" : "";
  document.body.classList.toggle("stale", isStale);
  // A screen reader announces every change, so an unchanged state is left alone.
  if (byId("state").textContent !== state) byId("state").textContent = state;
  byId("age").textContent = isStale && last ? `These figures are ${duration(age / 1000)} old.` : "";
}

/** @param {boolean} signedIn */
function show(signedIn) {
  for (const id of ["board", "scope", "sign-out"]) byId(id).hidden = !signedIn;
  byId("sign-in").hidden = signedIn;
}

function signOut(why = "") {
  sessionStorage.removeItem("token");
  [last, trouble, order] = [undefined, "", { route: "", fields: {} }];
  dialog.close();
  closeClient();
  for (const form of document.forms) form.reset();
  for (const drawn of document.querySelectorAll("#rules, tbody, .list, #outcome, #dialog-title"))
    drawn.replaceChildren();
  show(false);
  drawState();
  byId("sign-in-error").textContent = why;
  document.querySelector("input")?.focus();
}

async function refresh(hasChanged = false) {
  if (!sessionStorage.getItem("token")) return;
  try {
    const status = await ask("GET status");
    const before = last?.status;
    [last, trouble] = [{ status, at: Date.now() }, ""];
    drawBoard(status);
    show(true);
    drawState();
    await drawLists(status, hasChanged || status.revision !== before?.revision);
  } catch (error) {
    if (!sessionStorage.getItem("token")) return;
    trouble = messageOf(error);
    show(Boolean(last));
    drawState();
  }
}

/**
 * Makes a change, and shows what has come of it.
 * @param {string} route
 * @param {object} [fields]
 */
async function change(route, fields) {
  await ask(route, fields);
  dialog.close();
  await Promise.all([refresh(true), last && openClient(last.status)]);
}

/**
 * @param {string} title
 * @param {string} route
 * @param {object} fields
 * @param {string[]} inputs The inputs that the dialog shows.
 */
function propose(title, route, fields, inputs) {
  order = { route, fields };
  /** @type {HTMLFormElement} */ (byId("order")).reset();
  for (const input of dialog.querySelectorAll("input")) input.disabled = !inputs.includes(input.name);
  [byId("dialog-title").textContent, byId("order-error").textContent] = [title, ""];
  dialog.showModal();
}

/** @param {{ rule: string, hash: string, label: ?string }} client */
const who = ({ rule, hash, label }) => `${label ?? hash} under ${rule}`;

/** What each kind of button does with what it carries. @type {Record<string, (about: any) => unknown>} */
const BUTTONS = {
  async open(row) {
    byId("find").scrollIntoView({ block: "nearest" });
    if (last) await openClient(last.status, { row });
  },
  raise({ field, ...client }) {
    const figures = field === "rate" ? ["rate", "burst"] : ["quota"];
    propose(`Raise ${who(client)}`, "POST overrides", client, [...figures, "for", "note"]);
  },
  block: (client) => propose(`Block ${who(client)}`, "POST overrides", { ...client, block: true }, ["for", "note"]),
  reset: (client) => propose(`Forget what is used by ${who(client)}`, "POST reset", client, ["note"]),
  cancel: () => dialog.close(),
  async send({ route, question }) {
    if (question) return propose(question, route, {}, []);
    byId("outcome").textContent = "";
    await change(route).catch((error) => Object.assign(byId("outcome"), { textContent: messageOf(error) }));
  },
};

/** What each form does with its fields. @type {Record<string, (fields: Record<string, string>) => unknown>} */
const FORMS = {
  "sign-in"({ token = "" }) {
    signOut();
    sessionStorage.setItem("token", token);
    return refresh();
  },
  search: (fields) => last && openClient(last.status, fields),
  describe({ headers = "", ...given }) {
    const pairs = [...headers.matchAll(/^\s*([^:\s]+)\s*:(.*)$/gm)].map(([, name, value]) => [name, value]);
    return last && openClient(last.status, { ...given, headers: Object.fromEntries(pairs) });
  },
  order: (fields) =>
    change(order.route, { ...order.fields, ...fields }).catch((error) =>
      Object.assign(byId("order-error"), { textContent: messageOf(error) }),
    ),
};

document.addEventListener("click", ({ target }) => {
  const { action, about = "{}" } = /** @type {HTMLElement} */ (target).dataset;
  if (action) BUTTONS[action](JSON.parse(about));
});
document.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = /** @type {HTMLElement} */ (event.target);
  FORMS[form.id](filledIn(form));
});
document.addEventListener("unauthorized", () => signOut("That is not the admin token."));
byId("sign-out").addEventListener("click", () => signOut());

if (!sessionStorage.getItem("token")) signOut();
refresh();
setInterval(refresh, REFRESH);
setInterval(drawState, 1000);
