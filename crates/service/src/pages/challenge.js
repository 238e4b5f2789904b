// Trades Turnstile's token for a pass, and then loads the page again. Both go to the page's own address: that
// is sure to reach the limiter, wherever it is mounted, and cannot lead to another site.

const progress = /** @type {HTMLElement} */ (document.getElementById("progress"));
const { wanted, method } = /** @type {HTMLElement} */ (document.getElementById("challenge")).dataset;

function giveUp(why = "The check could not be completed.") {
  progress.textContent = `${why} You will have to wait.`;
}

/** @param {string} token */
async function rltbeSolved(token) {
  if (!navigator.cookieEnabled) return;
  progress.textContent = "One moment…";
  const headers = { "X-RLTBE-Challenge": `${wanted} ${token}` };
  const response = await fetch(location.href, { method, headers, cache: "no-store", redirect: "manual" }).catch(
    () => undefined,
  );
  if (!response?.ok) return giveUp((await response?.json().catch(() => undefined))?.detail);
  if (method === "POST") progress.textContent = "Thank you. If your browser asks, let it send the form again.";
  location.reload();
}

Object.assign(window, { rltbeSolved, rltbeFailed: () => giveUp() });
progress.textContent = navigator.cookieEnabled
  ? "Or pass this check, and go on at once."
  : "To go on at once, allow cookies for this site and load the page again.";
