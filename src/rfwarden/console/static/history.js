// The journal as a timeline and a list: incidents with their pictures and clips, troubles, and time not listened.

import { fetchFile, fetchHistory, reason } from "./api.js";
import { button, byId, element, setText, setTexts, showFacts, showList } from "./dom.js";
import { clock, concerns, dbfs, duration, frequency, identityFacts, joined, plural, title } from "./format.js";
import { tell } from "./naming.js";

const PAGE = 10;
const REFRESH_S = 30;
// The journal and the clip are written just after their alert.
const SETTLE_S = 2;
const GRADES = { drone: "Drone: ", allowed: "Allowed: ", named: "Alert: ", unknown: "" };
const ENDINGS = { silent: "then it fell silent", renamed: "then it got another name", "sensor stopped": "then the sensor was stopped",
  "sensor crashed": "then the sensor crashed", "allowance ended": "then it was no longer allowed",
  joined: "then it joined another alert of its drone" };
const ABSENCES = { stopped: "Sensor was stopped", crashed: "Sensor had crashed", suspended: "Sensor was suspended" };

let timeline = null;
let shown = PAGE;
let news = null;
let due_s = 0;
let loading = false;

const lazily = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((each) => each.isIntersecting)) {
    lazily.unobserve(target);
    target.addEventListener("load", () => URL.revokeObjectURL(target.src));
    fetchFile("pictures", target.dataset.alert).then((src) => Object.assign(target, { src, alt: "Spectrogram of the clip" }), () => (target.hidden = true));
  }
});

// Reads the journal again when the sensor has news, and otherwise now and then.
export function followHistory({ seen, changes, health }) {
  const [now_s, latest] = [performance.now() / 1e3, JSON.stringify([seen.run, changes, health.troubles.length])];
  if (latest !== news) due_s = Math.min(due_s, now_s + SETTLE_S);
  if (now_s < due_s || loading) return;
  due_s = now_s + (latest === news ? REFRESH_S : SETTLE_S);
  news = latest;
  load();
}

async function load() {
  loading = true;
  try {
    timeline = await fetchHistory(byId("hours").value);
    show();
  } catch (error) {
    setText(byId("summary"), `The history cannot be read. ${reason(error)}`);
  } finally {
    loading = false;
  }
}

const length = ({ began, ended }) => Math.max(0, (ended ?? timeline.until) - began);

function when(span) {
  const lasted = duration(Math.max(1, Math.round(length(span))));
  return span.ended === null ? `Since ${clock(span.began)}` : `${clock(span.began)}, for ${lasted}`;
}

function show() {
  const { since, until, incidents, troubles, gaps } = timeline;
  const off = gaps.filter((gap) => gap.state === "not running");
  const gapOf = (trouble) => gaps.find((gap) => gap.reason === trouble.kind && gap.began === Math.max(since, trouble.began));
  const entries = [
    ...incidents.map((each) => ({ ...each, key: each.alert, name: each.grade })),
    ...troubles.map((each) => ({ ...each, key: each.id, gap: gapOf(each), name: gapOf(each) ? "blind" : "trouble" })),
    ...off.map((each) => ({ ...each, key: `off ${each.ended}`, name: "off" })),
  ].sort((a, b) => b.began - a.began);
  const bar = ({ began, name, ...span }) => {
    const node = element("i", name);
    const [first, last] = [Math.max(began, since), span.ended ?? until].map((time) => (100 * (time - since)) / (until - since));
    Object.assign(node.style, { right: `min(${100 - last}%, 100% - 4px)`, width: `${last - first}%` });
    return node;
  };
  byId("timeline").hidden = false;
  byId("alert-lane").replaceChildren(...entries.filter((each) => each.alert).map(bar));
  byId("sensor-lane").replaceChildren(...entries.filter((each) => !each.alert).map(bar));
  byId("times").replaceChildren(...[clock(since, false), clock((since + until) / 2, false), "now"].map((text) => element("span", "", text)));
  setText(byId("summary"), summary(timeline));
  showList(byId("history"), entries.slice(0, shown), (each) => each.key, item, fill);
  byId("more").hidden = entries.length <= shown;
}

function summary({ off_s, blind_s }) {
  const count = (...grades) => timeline.incidents.filter((each) => grades.includes(each.grade)).length;
  const alerts = [["drone alert", count("drone")], ["other alert", count("unknown", "named")], ["allowed visit", count("allowed")]];
  const lost = joined([off_s && `off for ${duration(off_s)}`, blind_s && `blind for ${duration(blind_s)}`], " and ");
  return joined([
    `Since ${clock(timeline.since, false)}${timeline.complete ? "" : " (no more fits here)"}:`,
    `${joined(alerts.map(([noun, number]) => number && plural(number, noun)), ", ") || "no alerts"}.`,
    lost ? `The sensor was ${lost}.` : "The sensor listened all the time.",
  ], " ");
}

function item(entry) {
  const story = element("div", "story", element("h3", "title"), element("p", "when"), element("p", "faint facts"));
  if (!entry.alert) return element("li", "", story);
  story.append(element("p", "concern"), element("dl", "identity"));
  const picture = element("img", "");
  picture.dataset.alert = entry.alert;
  lazily.observe(picture);
  return element("li", "", story, element("div", "evidence", picture, button("", "Download clip", () => download(entry.alert))));
}

function fill(node, entry) {
  node.className = entry.name;
  if (entry.alert) {
    setTexts(node, {
      title: GRADES[entry.grade] + title(entry),
      when: joined([when(entry), entry.ended === null ? "alert still open" : (ENDINGS[entry.reason] ?? entry.reason)], ", "),
      facts: joined([frequency(entry, false), entry.peak_dbfs !== null && `up to ${dbfs(entry.peak_dbfs)}`, concerns(entry).usual]),
      concern: concerns(entry).warning,
    });
    showFacts(node.querySelector(".identity"), identityFacts(entry));
    node.querySelector(".evidence").hidden = !entry.has_clip;
  } else if (entry.name === "off") setTexts(node, { title: ABSENCES[entry.reason] ?? "Sensor was off", when: when(entry) });
  else {
    const lost = entry.blind_s && `blind for ${duration(entry.blind_s)}`;
    const heading = `${!entry.gap ? "Trouble" : entry.gap.blind_s === null ? "Sensor blind" : "Sensor partly blind"}: ${entry.kind}`;
    setTexts(node, { title: heading, when: joined([when(entry), lost], ", "), facts: entry.message });
  }
}

async function download(alert) {
  try {
    const link = Object.assign(element("a", ""), { href: await fetchFile("clips", alert), download: `${alert}.sigmf` });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60e3);
  } catch (error) {
    tell(reason(error));
  }
}

byId("hours").addEventListener("change", () => {
  shown = PAGE;
  due_s = 0;
});
byId("more").addEventListener("click", () => {
  shown += 5 * PAGE;
  show();
});
