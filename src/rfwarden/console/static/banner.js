// The banner, its acknowledgement and its sound.

import { post, reason, Refusal } from "./api.js";
import { byId, setText } from "./dom.js";
import { clock, joined, plural, title } from "./format.js";
import { tell } from "./naming.js";
import { STALLED_S } from "./recent.js";

const SIGNS = { drone: "!", unknown: "?", trouble: "×", lost: "×", allowed: "✓", quiet: "✓", starting: "…" };
// Pitches in hertz, and the seconds until they sound again.
const CALLS = { drone: [[880, 1175, 880, 1175], 2], unknown: [[660, 660], 10], trouble: [[440, 330], 15] };
const NOTE_S = 0.18;
// A restart or a passing overload is over sooner than this, and needs no alarm.
const LASTING_S = 15;
// A restarted sensor finds its lasting troubles again within this time.
const SETTLING_S = 30;
const LOST = "lost contact";

const audio = new AudioContext();
let wanted = localStorage.getItem("sound") !== "off";
let unacknowledged = [];
// An alert is acknowledged on the sensor, for every page. A trouble is silenced on this page, until it is over.
let troubles = [];
let silenced = [];
let troubled_s = null;
// A restarted sensor has forgotten the drones that nobody acknowledged, so the page keeps them.
let unseen = { run: null, drones: [], earlier: [] };
let sounded = { call: null, at_s: 0 };

export function showVerdict(recent) {
  const { emitters } = recent;
  const of = (...grades) => emitters.filter((each) => grades.includes(each.grade));
  const [drones, strangers, allowed] = [of("drone"), of("unknown", "named"), of("allowed")];
  const stalls = stalled(recent);
  troubles = [...stalls, ...new Set(recent.health.troubles)];
  silenced = silenced.filter((each) => troubles.includes(each) || (each !== LOST && recent.health.stream_s < SETTLING_S));
  const trouble = joined(troubles);
  const waiting = [...drones, ...strangers].filter((each) => !each.acknowledged);
  const missed = missedDrones(recent, waiting);
  const gone = missed.length > 0 && `A drone was here at ${clock(missed.at(-1).time)}, and nobody has acknowledged it.`;
  unacknowledged = [...waiting.map((each) => each.alert), ...missed.map((each) => each.id)];

  const deaf = stalls.length === recent.radios.length && stalls.length > 0;
  let verdict = ["quiet", "No drone heard", "The sensor is listening."];
  if (drones.length) verdict = ["drone", "Drone detected", listed(drones, strangers)];
  else if (strangers.length && !deaf) verdict = ["unknown", strangersHeadline(strangers), gone || aboutStrangers(strangers)];
  else if (trouble) verdict = ["trouble", deaf ? "Sensor is not hearing" : "Sensor in trouble", joined([gone, trouble], " ")];
  else if (gone) verdict = ["unknown", "Drone alert missed", gone];
  else if (allowed.length) {
    const headline = allowed.some((each) => each.drone) ? "Allowed drone" : "Allowed transmitter";
    verdict = ["allowed", headline, listed(allowed, [])];
  } else if (recent.first_s === Infinity) verdict = ["starting", "Starting", "Waiting for the radio."];
  const call = waiting.length ? (waiting[0].grade === "drone" ? "drone" : "unknown") : null;
  show(...verdict, verdict[0] !== "trouble" && trouble ? `Sensor in trouble: ${trouble}` : "", call);
}

function missedDrones({ seen, missed, time }, waiting) {
  const earlier = seen.run === unseen.run ? unseen.earlier : [...unseen.earlier, ...unseen.drones];
  const open = waiting.filter((each) => each.grade === "drone").map((each) => ({ id: each.alert, time }));
  unseen = { run: seen.run, drones: [...missed, ...open], earlier };
  return [...earlier, ...missed];
}

// `answered` is the Unix time of the last answer, if there has been one.
export function showFailure(error, answered) {
  const since = answered ? `Nothing is known since ${clock(answered)}.` : "";
  unacknowledged = [];
  troubles = [LOST];
  const [headline, detail] = error instanceof Refusal
    ? [error.status === 401 ? "Link not valid" : "Sensor not answering", joined([error.message, since], " ")]
    : ["No contact with the sensor", joined([since, "This page resumes by itself."], " ")];
  show("lost", headline, detail, "", null);
}

function stalled({ radios }) {
  return radios.filter((radio) => radio.silent_s > STALLED_S).map((radio) => `No samples from ${radio.name}`);
}

function listed(emitters, strangers) {
  const names = [...new Set(emitters.map((each) => each.identity?.model ?? title(each)))];
  const since = `Since ${clock(Math.min(...emitters.map((each) => each.began)))}`;
  return `${since}: ${joined([...names, strangers.length && plural(strangers.length, "other alert")])}`;
}

function strangersHeadline(strangers) {
  const unknown = strangers.filter((each) => each.grade === "unknown").length;
  return unknown > 1 ? `${unknown} unknown transmitters` : unknown ? "Unknown transmitter" : "Named transmitter";
}

function aboutStrangers(strangers) {
  if (strangers[0].grade === "named") return listed(strangers, []);
  return "Not a drone that the sensor knows, and not known to be harmless.";
}

function show(state, headline, detail, warning, alertCall) {
  const now_s = performance.now() / 1e3;
  troubled_s = troubles.some((each) => !silenced.includes(each)) ? (troubled_s ?? now_s) : null;
  const call = alertCall ?? (troubled_s !== null && now_s - troubled_s > LASTING_S ? "trouble" : null);
  byId("banner").dataset.state = state;
  byId("banner").classList.toggle("urgent", Boolean(call));
  for (const [id, text] of Object.entries({ sign: SIGNS[state], headline, detail, warning })) setText(byId(id), text);
  byId("warning").hidden = !warning;
  byId("acknowledge").hidden = !(call || unacknowledged.length);
  document.title = `${headline} · rfwarden`;
  showSound();
  if (call !== sounded.call || (call && now_s - sounded.at_s >= CALLS[call][1])) {
    sounded = { call, at_s: now_s };
    if (call) play(CALLS[call][0]);
  }
}

function play(pitches_hz) {
  if (!wanted || audio.state !== "running") return;
  pitches_hz.forEach((frequency, index) => {
    const start_s = audio.currentTime + index * NOTE_S;
    const [tone, volume] = [new OscillatorNode(audio, { type: "triangle", frequency }), new GainNode(audio)];
    volume.gain.setValueAtTime(0.5, start_s).linearRampToValueAtTime(0, start_s + NOTE_S);
    tone.connect(volume).connect(audio.destination);
    tone.start(start_s);
    tone.stop(start_s + NOTE_S);
  });
}

// A browser keeps a page silent until somebody has touched it, so the button says whether it can sound now.
const audible = () => wanted && audio.state === "running";
const showSound = () => setText(byId("sound"), audible() ? "Sound is on" : "Turn sound on");

byId("sound").addEventListener("click", async () => {
  wanted = !audible();
  localStorage.setItem("sound", wanted ? "on" : "off");
  if (wanted) await audio.resume();
  play([660]);
  showSound();
});
addEventListener("click", () => wanted && audio.resume());
byId("acknowledge").addEventListener("click", () => {
  silenced = [...silenced, ...troubles];
  if (!troubles.includes(LOST)) unseen.earlier = [];
  if (unacknowledged.length) post("acknowledge", { alerts: unacknowledged }).catch((error) => tell(reason(error)));
});
showSound();
