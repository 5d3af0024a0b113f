// What the page keeps of a run: the last minute of the waterfall, and each emitter's levels and colour.

export const LEVELS_S = 120;
// Without samples for this long, a radio has stalled.
export const STALLED_S = 5;
const KEPT_S = 65;
// Rows trail the stream's clock a little. Only a longer lag is blindness.
const LAG_S = 1;
const ORDER = ["drone", "unknown", "named", "allowed", "shared", "possible", "other", "harmless"];
// Each emitter with an alert has a colour of its own. They are told apart by their numbers too.
const PALETTES = {
  drone: ["#ff5a52", "#ff9f40", "#ff7ad9", "#c9a0ff", "#ffc9b8", "#ff3d8b", "#d98a5f"],
  unknown: ["#ffd43d", "#b9e34a", "#f5f0b0"],
  allowed: ["#58b2ff", "#4fe0d8"],
};
const PLAIN = { shared: "#ffc9b8", possible: "#e0a98a", other: "#c3cdd8", harmless: "#c3cdd8" };

export const NOTHING = { seen: {}, rows: [], boxes: [], levels: [], emitters: [], radios: [], first_s: Infinity, heard_s: 0 };

export function extended(before, state) {
  const recent = state.seen.run === before.seen.run ? before : NOTHING;
  const rows = recent.rows.concat(state.rows.map(decodedRow));
  const boxes = state.boxes.map(([track, radio, start_s, end_s, low_hz, high_hz]) => ({ track, radio, start_s, end_s, low_hz, high_hz }));
  const heard_s = Math.max(recent.heard_s, rows.at(-1)?.end_s ?? 0);
  // Time goes on while a source hangs, although its own clock does not.
  const silent_s = Math.min(...state.radios.map((radio) => radio.silent_s));
  const now_s = Math.max(heard_s, state.health.stream_s - LAG_S, heard_s + silent_s - LAG_S);
  const kept = (item) => item.end_s > now_s - KEPT_S;
  return {
    ...state,
    rows: rows.filter(kept),
    boxes: recent.boxes.concat(boxes).filter(kept),
    levels: recent.levels.concat(state.levels).filter(([, second]) => second > now_s - LEVELS_S),
    emitters: coloured(state.emitters, recent.emitters),
    first_s: Math.min(recent.first_s, rows[0]?.start_s ?? Infinity),
    heard_s,
    now_s,
    relative: state.health.center_frequency_hz === null && !state.health.sweep,
  };
}

function decodedRow([radio, start_s, end_s, low_hz, high_hz, text]) {
  const characters = atob(text);
  const levels = new Uint8Array(characters.length).map((_, index) => characters.charCodeAt(index));
  return { radio, start_s, end_s, low_hz, high_hz, levels, floor: levels.toSorted()[levels.length >> 2] };
}

// Sorts the gravest first. An emitter keeps its colour, and a new one takes the least used.
function coloured(emitters, before) {
  const palette = ({ grade }) => PALETTES[grade === "named" ? "unknown" : grade] ?? [PLAIN[grade]];
  const earlier = new Map(before.map((each) => [each.id, each.colour]));
  const sorted = emitters.toSorted((a, b) => ORDER.indexOf(a.grade) - ORDER.indexOf(b.grade) || a.id - b.id);
  const uses = (colour) => sorted.filter((each) => each.colour === colour).length;
  for (const each of sorted) each.colour = palette(each).find((colour) => colour === earlier.get(each.id));
  for (const each of sorted) each.colour ??= palette(each).toSorted((a, b) => uses(a) - uses(b))[0];
  return sorted;
}
