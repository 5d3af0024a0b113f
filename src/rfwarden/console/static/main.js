// Polls the sensor and redraws. A sensor that restarts has a new run, and the page then starts afresh by itself.

import { fetchState } from "./api.js";
import { showFailure, showVerdict } from "./banner.js";
import { showEmitters, showSensor } from "./cards.js";
import { byId } from "./dom.js";
import { followHistory } from "./history.js";
import { showNames } from "./naming.js";
import { extended, NOTHING } from "./recent.js";
import { showWaterfalls } from "./waterfall.js";

const POLL_MS = 250;
const RETRY_MS = 1000;

let recent = NOTHING;
let paused = null;
let selected = null;
let answered = null;

function draw() {
  if (recent === NOTHING || document.hidden) return;
  showEmitters(recent, selected, select);
  showWaterfalls(paused ?? recent, Number(byId("span").value), selected, select);
}

function select(id) {
  selected = id === selected ? null : id;
  draw();
}

function pause(held) {
  paused = held;
  byId("pause").textContent = paused ? "Resume" : "Pause";
}

function take(state) {
  if (recent === NOTHING) byId("span").value = state.radios.some((radio) => radio.bands.length) ? 20 : 10;
  if (state.seen.run !== recent.seen.run) {
    pause(null);
    selected = null;
  }
  answered = Date.now() / 1e3;
  recent = extended(recent, state);
  if (!recent.emitters.some((each) => each.id === selected)) selected = null;
  showVerdict(recent);
  showSensor(recent);
  showNames(recent);
  followHistory(recent);
  draw();
}

async function poll() {
  try {
    take(await fetchState(recent.seen));
    setTimeout(poll, POLL_MS);
  } catch (error) {
    setTimeout(poll, RETRY_MS);
    showFailure(error, answered);
  }
}

byId("pause").addEventListener("click", () => {
  pause(paused ? null : recent);
  draw();
});
byId("span").addEventListener("change", draw);
byId("fold").addEventListener("toggle", draw);
addEventListener("resize", draw);
poll();
