// Overrides, open requests for more, and revisions of the rules.

import { ask, button, byId, make, messageOf, moment, muted, nameOf, redraw, whole } from "./page.js";

/** @import { Child, Entry, Override, Revision, Status } from "./types.js" */

const SHOWN = 20;
/** @type {Record<string, string>} */
const ACTIONS = {
  put: "replaced",
  delete: "deleted",
  rollback: "rolled back",
  deploy: "one limit set",
  guard: "undone by a guard",
};

const figures = (/** @type {Entry} */ { rate, burst, quota }) => quota ?? `${rate}, ${whole(burst ?? 1)} at once`;

/** @param {Override} override */
export function overrideInWords(override) {
  const effect = override.block ? "Blocked" : override.exempt ? "Exempt" : `Set to ${figures(override)}`;
  const note = override.note ? ` “${override.note}”` : "";
  return `${effect} until ${override.until ? moment(override.until) : "removed"}.${note}`;
}

/**
 * @param {Entry} entry
 * @param {string} words
 * @param {Child[]} buttons
 */
function item({ id, rule, hash, label }, words, ...buttons) {
  return make(
    "li",
    { "data-key": id },
    make("p", {}, nameOf({ label, hash }), ` under ${rule}`),
    muted(words),
    make("p", { class: "buttons" }, button("Open", "open", { rule, hash, label }), ...buttons),
  );
}

async function overrides() {
  /** @type {{ overrides: Override[], next: ?string }} */
  const { overrides, next } = await ask(`GET overrides?limit=${SHOWN}`);
  const remove = (/** @type {Override} */ { id }) => button("Remove", "send", { route: `DELETE overrides/${id}` });
  const more = next
    ? [make("li", { class: "muted" }, "These are the newest. Search for a client to find an older one.")]
    : [];
  return [...overrides.map((override) => item(override, overrideInWords(override), remove(override))), ...more];
}

async function requests() {
  /** @type {{ requests: (Entry & { reason: ?string })[] }} */
  const { requests } = await ask("GET requests");
  const more =
    requests.length > SHOWN ? [make("li", { class: "muted" }, `${requests.length - SHOWN} more are waiting.`)] : [];
  const items = requests
    .slice(0, SHOWN)
    .map((asked) =>
      item(
        asked,
        `Asks for ${figures(asked)}.${asked.reason ? ` “${asked.reason}”` : ""}`,
        button("Approve", "send", { route: `POST requests/${asked.id}/approve` }),
        button("Decline", "send", { route: `POST requests/${asked.id}/decline` }),
      ),
    );
  return [...items, ...more];
}

async function revisions() {
  /** @type {{ revisions: Revision[] }} */
  const { revisions } = await ask("GET revisions");
  return revisions.map(({ revision, at, action, note, is_live }, place) => {
    const question = `Put revision ${revision} in force?`;
    return make(
      "li",
      { "data-key": revision },
      make("p", {}, make("b", {}, `Revision ${revision}`), place === 0 && ", in force"),
      muted([at && moment(at), action && ACTIONS[action], !is_live && "the deployed rules"].filter(Boolean).join(", ")),
      note && make("p", {}, note),
      place > 0 &&
        make(
          "p",
          { class: "buttons" },
          button("Roll back to this", "send", { route: `POST rollback?to=${revision}`, question }),
        ),
    );
  });
}

/**
 * @param {string} id
 * @param {string | false | null} lack What the list needs and the host lacks.
 * @param {() => Promise<Element[]>} items
 */
async function drawList(id, lack, items) {
  const say = (/** @type {string} */ text, kind = "muted") => [make("li", { class: kind }, text)];
  const listed = lack ? say(`This needs ${lack}.`) : await items().catch((error) => say(messageOf(error), "bad"));
  redraw(byId(id), listed.length ? listed : say("There are none."));
}

/**
 * Revisions are many reads of KV, so they are asked for only when they may have changed.
 * @param {Status} status
 * @param {boolean} withRevisions
 */
export function drawLists({ overrides_lack, has_live_rules }, withRevisions) {
  return Promise.all([
    drawList("overrides", overrides_lack, overrides),
    drawList("requests", overrides_lack, requests),
    (withRevisions || byId("revisions").querySelector(".bad")) &&
      drawList("revisions", !has_live_rules && "RLTBE_CONFIG", revisions),
  ]);
}
