// A card for each emitter, the plot of reported positions, and the sensor's own facts.

import { button, byId, element, setText, setTexts, shape, showFacts, showList } from "./dom.js";
import { behaviour, clock, concerns, dbfs, distance, duration, frequency, identityFacts, joined, plural, title, trimmed } from "./format.js";
import { askChange, askName } from "./naming.js";
import { LEVELS_S } from "./recent.js";

const GRADES = { drone: "Drone", unknown: "Alert", named: "Alert", allowed: "Allowed",
  shared: "Part of an alert above", possible: "Not confirmed", harmless: "Harmless" };
const SPARK = { width: 140, height: 40, margin: 4, least_db: 20, least_s: 30 };
// Fading moves a level by a few decibels. In free space, 4 dB is over a third of the distance.
const TREND = { step_db: 4, points: 5, span_s: 30 };
const MAP_RADIUS = 125;

export function showEmitters(recent, selected, select) {
  const show = (list, emitters) => showList(
    byId(list), emitters, (each) => `${recent.seen.run} ${each.id}`, (each) => card(each.id, select),
    (node, each) => fill(node, each, recent, selected));
  show("present", recent.emitters.filter((each) => each.alert));
  show("others", recent.emitters.filter((each) => !each.alert && each.grade !== "other"));
  // Most of these are fragments of other traffic, which come and go.
  const passing = recent.emitters.filter((each) => each.grade === "other");
  show("passing", byId("fold").open ? passing : []);
  byId("fold").hidden = !passing.length;
  setText(byId("fold").firstChild, plural(passing.length, "unidentified signal"));
  showMap(recent.emitters);
}

function card(id, select) {
  const number = button("number", String(id), () => {});
  number.ariaLabel = `Highlight transmitter ${id}`;
  const rename = button("rename", "", (event) => {
    event.stopPropagation();
    rename.ask();
  });
  const head = element("div", "head", number, element("div", "", element("h3", "title"), element("p", "status")), rename);
  const spark = shape("svg", { viewBox: `0 0 ${SPARK.width} ${SPARK.height}`, "aria-hidden": true }, shape("polyline", {}));
  const level = element("div", "level", spark, element("div", "", element("p", "trend"), element("p", "faint strength")));
  const where = element("div", "where", element("p", "frequency"), element("p", "faint behaviour"));
  const node = element("li", "card", head, element("p", "concern"), element("dl", "identity"), level, where);
  node.addEventListener("click", () => select(id));
  return node;
}

function fill(node, emitter, recent, selected) {
  const levels = recent.levels.filter(([track]) => track === emitter.id);
  const silent_s = Math.floor(recent.now_s - emitter.last_s);
  const isSilent = silent_s > 3 + 2 * (emitter.period_s ?? 0);
  const level_dbfs = levels.at(-1)?.[2] ?? emitter.power_dbfs;
  const where = frequency(emitter, recent.relative);
  const when = emitter.acknowledged ? `acknowledged ${clock(emitter.acknowledged, false)}` : "";
  node.style.setProperty("--colour", emitter.colour);
  node.dataset.grade = emitter.grade;
  node.querySelector(".number").ariaPressed = emitter.id === selected;
  setTexts(node, {
    title: title(emitter),
    status: joined([GRADES[emitter.grade], emitter.alert ? `since ${clock(emitter.began)}` : where, when]),
    concern: concerns(emitter).warning,
    trend: isSilent ? `Last heard ${duration(silent_s)} ago` : trend(levels),
    strength: joined([level_dbfs !== null && dbfs(level_dbfs), emitter.snr_db !== null && `SNR ${Math.round(emitter.snr_db)} dB`]),
    frequency: joined([emitter.alert && where, concerns(emitter).usual]),
    behaviour: behaviour(emitter),
  });
  node.querySelector("polyline").setAttribute("points", sparkPoints(levels, recent.now_s));
  showFacts(node.querySelector(".identity"), identityFacts(emitter));
  const rename = node.querySelector(".rename");
  const given = recent.names.find(([label]) => label === emitter.label);
  rename.hidden = !given && (emitter.label !== null || emitter.identity !== null);
  rename.ask = () => (given ? askChange(...given) : askName(emitter.id));
  setText(rename, given ? "Change" : "Name");
}

const median = (levels) => levels.map((each) => each[2]).sort((a, b) => a - b)[levels.length >> 1];

// Compares the latest levels with the earliest of the last half minute, or of the last few for a slow sender.
function trend(levels) {
  const lately = levels.filter(([, second], index) => second >= levels.at(-1)[1] - TREND.span_s || index >= levels.length - 6);
  const points = Math.min(TREND.points, lately.length >> 1);
  if (points < 3) return "Measuring its level";
  const change_db = median(lately.slice(-points)) - median(lately.slice(0, points));
  if (Math.abs(change_db) < TREND.step_db) return "Steady signal";
  return change_db > 0 ? "▲ Stronger: may be closing in" : "▼ Weaker: may be leaving";
}

function sparkPoints(levels, now_s) {
  const { width, height, margin } = SPARK;
  const values = levels.map((each) => each[2]);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const span_db = Math.max(SPARK.least_db, high - low);
  const span_s = Math.min(LEVELS_S, Math.max(SPARK.least_s, now_s - levels[0]?.[1]));
  const x = (second) => width - margin - ((now_s - second) / span_s) * (width - 2 * margin);
  const y = (level) => height / 2 - ((level - (low + high) / 2) / span_db) * (height - 2 * margin);
  return levels.map(([, second, level]) => `${x(second).toFixed(1)},${y(level).toFixed(1)}`).join(" ");
}

// North is up. Without the sensor's position the middle is a drone, so only that one is drawn.
function showMap(emitters) {
  const located = emitters.filter(({ identity }) => identity && (identity.drone || identity.operator));
  const distinct = located.filter((each, index) => located.findIndex((other) => isSameDrone(each, other)) === index);
  byId("map-figure").hidden = !distinct.length;
  if (!distinct.length) return;
  const { origin } = distinct[0].identity;
  const drawn = origin === "sensor" ? distinct : distinct.slice(0, 1);
  const farthest_m = Math.max(50, ...drawn.flatMap(({ identity }) => [identity.drone?.[0] ?? 0, identity.operator?.[0] ?? 0]));
  const decade = 10 ** Math.floor(Math.log10(farthest_m));
  const radius_m = decade * [1, 2, 4, 6, 10].find((factor) => factor * decade >= farthest_m);
  const at = ([range_m, bearing]) => [Math.sin, (angle) => -Math.cos(angle)].map(
    (part) => (MAP_RADIUS * range_m * part((bearing * Math.PI) / 180)) / radius_m);
  const text = (x, y, words, name = "") => shape("text", { x, y, class: name }, words);
  const rings = [0.5, 1].flatMap((share) => [
    shape("circle", { r: MAP_RADIUS * share, class: "ring" }), text(0, MAP_RADIUS * share - 9, distance(radius_m * share))]);
  const compass = [..."NESW"].map((letter, index) => text(...at([radius_m * 1.12, 90 * index]), letter));
  const markers = drawn.map(({ id, colour, identity }) => {
    const [drone, operator] = [origin === "drone" ? [0, 0] : identity.drone, identity.operator].map((polar) => polar && at(polar));
    const group = shape("g", {});
    group.style.setProperty("--colour", colour);
    if (drone && operator) group.append(shape("path", { d: `M${drone}L${operator}`, class: "tether" }));
    if (operator) {
      const [x, y] = operator;
      group.append(shape("rect", { x: x - 6, y: y - 6, width: 12, height: 12, class: "marker" }), text(x, y + 15, "operator"));
    }
    if (drone) group.append(shape("circle", { cx: drone[0], cy: drone[1], r: 11, class: "marker" }), text(...drone, id, "on-marker"));
    return group;
  });
  byId("map").replaceChildren(...rings, ...compass, shape("path", { d: "M0,-6L6,5H-6Z", class: "origin" }), ...markers);
  const middle = origin === "sensor" ? "The sensor is in the middle." : "The drone is in the middle, as the sensor has no position.";
  setText(byId("map-caption"), `Positions as the drones report them. ${middle}`);
}

// A drone's beacon and its links carry one identity.
const isSameDrone = (one, other) => JSON.stringify(one.identity) === JSON.stringify(other.identity);

export function showSensor({ sensor, health }) {
  const share = health.stream_s ? (100 * health.blind_s) / health.stream_s : 0;
  const texts = {
    sensor,
    source: `${health.source}, ${trimmed(health.sample_rate_hz / 1e6, 3)} MS/s`,
    model: health.model,
    running: duration(Math.floor(health.stream_s)),
    blind: health.blind_s ? `${duration(health.blind_s)} (${share < 0.1 ? "under 0.1" : trimmed(share, 1)}%)` : "none",
  };
  for (const [id, text] of Object.entries(texts)) setText(byId(id), text);
  showList(byId("troubles"), [...new Set(health.troubles)], String, (text) => element("li", "", text));
}
