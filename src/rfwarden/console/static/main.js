// Polls the sensor and redraws.

import { fetchState, Refusal } from "./api.js";
import { byId } from "./dom.js";
import { clock } from "./format.js";
import { showBanner, showPanels } from "./panels.js";
import { extended, NOTHING } from "./recent.js";
import { drawWaterfall } from "./waterfall.js";

const POLL_MS = 200;
const RETRY_MS = 1000;

let seen = {};
let alerts = [];
let recent = NOTHING;
let paused = null;
let answered = null;

const draw = () => drawWaterfall(byId("waterfall"), paused ?? recent, Number(byId("span").value));

function showFailure(error) {
  const since = answered ? ` What is shown is from ${clock(answered)}.` : "";
  if (error instanceof Refusal) {
    showBanner("lost", error.status === 401 ? "Token refused" : "Sensor not answering", error.message + since);
  } else showBanner("lost", "Sensor unreachable", `Alerts cannot be shown. Trying again.${since}`);
}

async function poll() {
  try {
    const state = await fetchState(seen);
    answered = Date.now() / 1e3;
    seen = state.seen;
    alerts = state.alerts ?? alerts;
    recent = extended(recent, state);
    showPanels(state, alerts);
    if (!paused && !document.hidden) draw();
    setTimeout(poll, POLL_MS);
  } catch (error) {
    showFailure(error);
    setTimeout(poll, RETRY_MS);
  }
}

byId("pause").addEventListener("click", () => {
  paused = paused ? null : recent;
  byId("pause").textContent = paused ? "Paused: resume" : "Pause";
  draw();
});
byId("span").addEventListener("change", draw);
addEventListener("resize", draw);
// Another token means another run, whose counts start again.
addEventListener("hashchange", () => location.reload());
poll();
