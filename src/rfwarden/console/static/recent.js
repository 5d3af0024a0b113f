// The rows and marks of the last few seconds.

const KEPT_S = 21;
// Rows trail the stream's clock a little. Only a longer lag is blindness.
const LAG_S = 1;

export const NOTHING = { rows: [], marks: [], now_s: 0, first_s: Infinity };

export function extended(recent, state) {
  const { bins, times, levels } = state.rows;
  const bytes = Uint8Array.from(atob(levels), (character) => character.charCodeAt(0));
  const newRows = times.map(([start_s, duration_s], index) => {
    const row = bytes.subarray(index * bins, (index + 1) * bins);
    return { start_s, end_s: start_s + duration_s, levels: row, floor: row.toSorted()[bins >> 2] };
  });
  const newMarks = state.marks.map(([start_s, duration_s, low_hz, high_hz, track, kind]) => (
    { start_s, end_s: start_s + duration_s, low_hz, high_hz, track, kind }));
  const rows = recent.rows.concat(newRows);
  const now_s = Math.max(rows.at(-1)?.end_s ?? 0, state.health.stream_s - LAG_S);
  const kept = (item) => item.end_s > now_s - KEPT_S;
  return {
    rows: rows.filter(kept),
    marks: recent.marks.concat(newMarks).filter(kept),
    now_s,
    first_s: Math.min(recent.first_s, rows[0]?.start_s ?? Infinity),
    health: state.health,
    tracks: state.tracks,
  };
}
