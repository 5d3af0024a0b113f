// A waterfall for each band. Frequency runs to the right, and the newest time is on top.
// Power is drawn in muted blue, so that the only bright colours are those of the emitters that matter.

import { byId, element, setText, showList } from "./dom.js";
import { dbfs, duration, joined, megahertz, title, trimmed } from "./format.js";
import { STALLED_S } from "./recent.js";

const MARGIN = { left: 38, right: 2, top: 7, bottom: 22 };
const RANGE_DB = 45;
const [DARKEST, BRIGHTEST] = [[9, 13, 22], [104, 130, 166]];
const SMALLEST_BOX = { width: 6, height: 3 };
// Only the middle of a box is solid, so that the power under a wide one still shows and emitters do not merge.
const WIDEST_SOLID = 18;
// A box this many times its emitter's width is a collision with other traffic.
const WIDEST_OWN = 1.8;
// In a narrow picture a tag is only its card's number.
const TAG = { namedFrom: 450, letters: 32, height: 20, gap: 7, pitch: 44, lowest: 0.85 };
const REACH = 12;
const UNHEARD = -1;
const FONT = '12px system-ui, "Segoe UI", "Liberation Sans", sans-serif';
const HINT = "Newest at the top. Colours mark the transmitters that have an alert. Point or tap to read out a spot.";
const picture = document.createElement("canvas");

// The canvas under the pointer, with the pointer's place on it.
let pointer = null;
let drawn = null;

export function showWaterfalls(recent, span_s, selected, select) {
  drawn = [recent, span_s, selected, select];
  const emitters = new Map(recent.emitters.map((each) => [each.id, each]));
  let readout = HINT;
  showList(byId("bands"), panels(recent, span_s), (panel) => panel.key, figure, (node, panel) => {
    const canvas = node.querySelector("canvas");
    setText(node.querySelector("figcaption"), panel.caption);
    node.style.flexGrow = Math.sqrt((panel.high_hz - panel.low_hz) / 1e3) || 1;
    const plot = prepared(canvas, panel, recent, span_s);
    if (!plot) return;
    const inView = (each) => each.radio === panel.radio && each.high_hz > panel.low_hz && each.low_hz < panel.high_hz
      && plot.y(each.end_s) < plot.height;
    const boxes = recent.boxes.filter((box) => inView(box) && emitters.has(box.track));
    const levels = drawPower(plot, recent.rows.filter(inView), panel.hold_s);
    const marked = recent.emitters.filter((each) => each.alert || each.id === selected);
    drawEmitters(plot, marked, boxes, selected, (node.anchors ??= new Map()));
    if (panel.silent_s > STALLED_S) drawNotice(plot, `No samples for ${duration(Math.floor(panel.silent_s))}`);
    if (pointer?.canvas === canvas) readout = readOut(plot, levels, boxes, emitters, recent.lowest_db) ?? HINT;
  });
  setText(byId("readout"), readout);
}

// A swept radio has a panel for each band. Any other has one, for all that it was tuned to.
function panels({ radios, rows, now_s, relative }, span_s) {
  return radios.flatMap(({ name, bands, revisit_s, silent_s }, radio) => {
    const own = rows.filter((row, index) => row.radio === radio && (row.end_s > now_s - span_s || index === rows.length - 1));
    const low_hz = own.reduce((hz, row) => Math.min(hz, row.low_hz), Infinity);
    const high_hz = own.reduce((hz, row) => Math.max(hz, row.high_hz), -Infinity);
    return (bands.length ? bands : [{ low_hz, high_hz }]).map((band) => {
      const heading = band.name ? band.name.replace(/^([\d.]+)([GM])$/, "$1 $2Hz band") : "";
      const caption = joined([heading, radios.length > 1 && name, relative && !radio && "Offsets from the radio's centre"]);
      return { ...band, radio, key: `${radio} ${band.name}`, caption, silent_s, hold_s: 1.5 * revisit_s };
    });
  });
}

function figure() {
  const canvas = element("canvas", "");
  canvas.role = "img";
  canvas.ariaLabel = "Power by frequency and time. The cards list what it shows.";
  const point = (event) => {
    pointer = event && { canvas, x: event.offsetX - MARGIN.left, y: event.offsetY - MARGIN.top };
    showWaterfalls(...drawn);
  };
  canvas.addEventListener("pointermove", point);
  canvas.addEventListener("pointerleave", ({ pointerType }) => pointerType === "touch" || point(null));
  canvas.addEventListener("click", (event) => {
    point(event);
    drawn[3](pointer.track ?? null);
  });
  return element("figure", "", element("figcaption", ""), canvas);
}

// Clears the canvas and draws its axes. Returns the plot's pen, size and scales.
function prepared(canvas, { low_hz, high_hz }, { now_s, first_s }, span_s) {
  const width = canvas.clientWidth - MARGIN.left - MARGIN.right;
  const height = canvas.clientHeight - MARGIN.top - MARGIN.bottom;
  if (width < 1) return null;
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.translate(MARGIN.left, MARGIN.top);
  const hertzAPixel = (high_hz - low_hz) / width;
  const x = (hz) => (hz - low_hz) / hertzAPixel;
  const y = (time_s) => ((now_s - time_s) / span_s) * height;
  Object.assign(pen, { font: FONT, fillStyle: "#9dabbb", textBaseline: "middle", textAlign: "right" });
  for (const ago_s of ticks(0, span_s, 5)) pen.fillText(ago_s ? `${trimmed(ago_s, 1)} s` : "now", -6, y(now_s - ago_s));
  pen.fillText("MHz", -6, height + 14);
  pen.textAlign = "center";
  for (const hz of high_hz > low_hz ? ticks(low_hz, high_hz, Math.max(2, width / 55)) : []) {
    const text = trimmed(hz / 1e6, 4);
    const half = pen.measureText(text).width / 2;
    pen.fillRect(Math.round(x(hz)), height, 1, 4);
    pen.fillText(text, Math.max(half, Math.min(x(hz), width - half)), height + 14);
  }
  pen.beginPath();
  pen.rect(0, 0, width, height);
  pen.clip();
  return { pen, width, height, x, y, low_hz, hertzAPixel, span_s, first_s };
}

function ticks(low, high, most) {
  const decade = 10 ** Math.floor(Math.log10((high - low) / most));
  const step = decade * [1, 2, 5, 10].find((factor) => (high - low) / (factor * decade) <= most);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

// Returns each pixel's level. Where rows or bins share a pixel the strongest wins, so that no burst is lost.
function peakLevels({ width, height, x, y, span_s }, rows, hold_s) {
  const peaks = new Int16Array(width * height).fill(UNHEARD);
  for (const { start_s, end_s, low_hz, high_hz, levels } of rows) {
    const top = Math.max(0, Math.floor(y(end_s)));
    const bottom = Math.min(height, Math.max(top + 1, Math.round(y(start_s))));
    const [left, step] = [x(low_hz), (x(high_hz) - x(low_hz)) / levels.length];
    for (let bin = 0; bin < levels.length; bin++) {
      const first = Math.floor(left + bin * step);
      const last = Math.min(width, Math.max(first + 1, Math.floor(left + (bin + 1) * step)));
      for (let column = Math.max(0, first); column < last; column++) {
        for (let at = top * width + column; at < bottom * width; at += width) if (levels[bin] > peaks[at]) peaks[at] = levels[bin];
      }
    }
  }
  // A sweep shows what it last heard at a frequency until its next visit is overdue.
  const heldLines = (hold_s / span_s) * height;
  const ages = new Float32Array(width);
  for (let at = hold_s ? peaks.length - width - 1 : -1; at >= 0; at--) {
    if (peaks[at] !== UNHEARD) ages[at % width] = 0;
    else if (++ages[at % width] <= heldLines) peaks[at] = peaks[at + width];
  }
  return peaks;
}

// Time without samples is hatched, from the run's first row on.
function drawPower(plot, rows, hold_s) {
  const { pen, width, height, first_s } = plot;
  const peaks = peakLevels(plot, rows, hold_s);
  const floor = Int16Array.from(rows, (row) => row.floor).sort()[rows.length >> 3];
  const listened = (plot.y(first_s) - (hold_s ? (hold_s / plot.span_s) * height : 0) - 1) * width;
  const image = new ImageData(width, height);
  const pixels = new Uint32Array(image.data.buffer);
  const packed = (channels) => new Uint32Array(Uint8ClampedArray.of(...channels, 255).buffer)[0];
  const colours = Uint32Array.from({ length: 256 }, (_, level) => {
    const share = Math.max(0, Math.min(1, (level - floor + 1) / RANGE_DB));
    return packed(DARKEST.map((dark, channel) => dark + share * (BRIGHTEST[channel] - dark)));
  });
  const [before, blind, stripe] = [[24, 31, 41], [42, 29, 69], [104, 76, 163]].map(packed);
  for (let at = 0; at < peaks.length; at++) {
    if (peaks[at] !== UNHEARD) pixels[at] = colours[peaks[at]];
    else pixels[at] = at > listened ? before : ((at % width) + Math.floor(at / width)) % 10 < 2 ? stripe : blind;
  }
  Object.assign(picture, { width, height });
  picture.getContext("2d").putImageData(image, 0, 0);
  pen.imageSmoothingEnabled = false;
  pen.drawImage(picture, 0, 0);
  return peaks;
}

function rectangle({ x, y }, box) {
  const width = Math.round(Math.max(SMALLEST_BOX.width, x(box.high_hz) - x(box.low_hz)));
  const height = Math.round(Math.max(SMALLEST_BOX.height, y(box.start_s) - y(box.end_s)));
  const left = Math.round(x((box.low_hz + box.high_hz) / 2) - width / 2);
  return { left, top: Math.round(y((box.start_s + box.end_s) / 2) - height / 2), width, height };
}

function solidPart(whole) {
  const width = Math.min(whole.width, WIDEST_SOLID);
  return { ...whole, left: whole.left + ((whole.width - width) >> 1), width };
}

const touches = (one, other, gap = 0) => one.left < other.left + other.width + gap && other.left < one.left + one.width + gap
  && one.top < other.top + other.height + gap && other.top < one.top + one.height + gap;

// The gravest are drawn last, and tagged first. A selection dims all the others.
function drawEmitters(plot, emitters, allBoxes, selected, anchors) {
  const { pen } = plot;
  const isOwn = (box, { id, bandwidth_hz }) => box.track === id && box.high_hz - box.low_hz < WIDEST_OWN * bandwidth_hz;
  const boxes = new Map(emitters.map((each) => [each.id, allBoxes.filter((box) => isOwn(box, each))]));
  const heard = emitters.filter((each) => boxes.get(each.id).length).sort((a, b) => (b.id === selected) - (a.id === selected));
  const isDimmed = (emitter) => selected !== null && emitter.id !== selected;
  for (const emitter of heard.toReversed()) {
    const [areas, middles] = [new Path2D(), new Path2D()];
    for (const whole of boxes.get(emitter.id).map((box) => rectangle(plot, box))) {
      const middle = solidPart(whole);
      areas.rect(whole.left, whole.top, whole.width, whole.height);
      middles.rect(middle.left, middle.top, middle.width, middle.height);
    }
    pen.fillStyle = emitter.colour;
    for (const [path, opacity] of [[areas, emitter.id === selected ? 0.55 : 0.16], [middles, 1]]) {
      pen.globalAlpha = opacity * (isDimmed(emitter) ? 0.15 : 1);
      pen.fill(path);
    }
  }
  pen.globalAlpha = 1;
  const placed = [];
  const earlier = new Map(anchors);
  anchors.clear();
  for (const emitter of heard.filter((each) => !isDimmed(each))) {
    anchors.set(emitter.id, drawTag(plot, emitter, boxes.get(emitter.id), earlier.get(emitter.id), placed));
  }
}

// A tag is tied to one of its emitter's boxes and sinks with it, then moves to a new one. Returns that box.
function drawTag(plot, emitter, boxes, anchor, placed) {
  const { pen } = plot;
  const name = plot.width < TAG.namedFrom ? [] : [...title(emitter)];
  const words = name.length > TAG.letters ? `${name.slice(0, TAG.letters - 1).join("").trim()}…` : name.join("");
  const text = joined([String(emitter.id), words], "  ");
  pen.font = `600 ${FONT}`;
  const width = Math.ceil(pen.measureText(text).width) + 10;
  const isHigh = anchor && boxes.includes(anchor) && plot.y(anchor.end_s) < TAG.lowest * plot.height;
  const offBy = (box) => Math.abs(plot.y(box.end_s) - TAG.pitch * (placed.length + 0.4));
  for (const box of [...(isHigh ? [anchor] : []), ...boxes.toSorted((a, b) => offBy(a) - offBy(b))]) {
    const own = solidPart(rectangle(plot, box));
    const middle = own.top + own.height / 2;
    const top = Math.max(0, Math.min(plot.height - TAG.height, Math.round(middle - TAG.height / 2)));
    const tag = [own.left + own.width + TAG.gap, own.left - TAG.gap - width].map((left) => ({ left, top, width, height: TAG.height }))
      .find((each) => each.left >= 0 && each.left + width <= plot.width && !placed.some((other) => touches(each, other, 3)));
    if (!tag) continue;
    placed.push(tag);
    pen.fillStyle = "#0e1319";
    pen.fillRect(tag.left - 2, top - 2, width + 4, TAG.height + 4);
    pen.fillStyle = emitter.colour;
    const [from, to] = [tag.left + width / 2, Math.max(own.left, Math.min(own.left + own.width, tag.left))];
    pen.fillRect(Math.min(from, to), middle - 1, Math.abs(from - to), 2);
    pen.fillRect(tag.left, top, width, TAG.height);
    Object.assign(pen, { fillStyle: "#10141a", textAlign: "left" });
    pen.fillText(text, tag.left + 5, top + TAG.height / 2 + 1);
    return box;
  }
  return null;
}

function drawNotice({ pen, width, height }, text) {
  pen.fillStyle = "#5f35b1";
  pen.fillRect(0, height / 2 - 20, width, 40);
  Object.assign(pen, { font: `700 ${FONT.replace("12px", "15px")}`, fillStyle: "#fff", textAlign: "center" });
  pen.fillText(text, width / 2, height / 2, width);
}

// Draws the pointer's cross, notes the emitter under it, and returns what is there in words.
function readOut(plot, levels, boxes, emitters, lowest_db) {
  const { pen, width, height, low_hz, hertzAPixel, span_s } = plot;
  const [left, top] = [Math.floor(pointer.x), Math.floor(pointer.y)];
  if (left < 0 || left >= width || top < 0 || top >= height || !(hertzAPixel > 0)) return null;
  pen.fillStyle = "rgb(255 255 255 / .5)";
  pen.fillRect(left, 0, 1, height);
  pen.fillRect(0, top, width, 1);
  const near = new Set(boxes.filter((box) => touches(rectangle(plot, box), { left, top, width: 1, height: 1 }, REACH)).map((box) => box.track));
  const emitter = [...emitters.values()].find((each) => near.has(each.id));
  const level = levels[top * width + left];
  pointer.track = emitter?.id;
  return joined([
    `${megahertz(low_hz + (left + 0.5) * hertzAPixel, 3 * hertzAPixel)} MHz`,
    level === UNHEARD ? "not heard" : dbfs(level + lowest_db),
    `${trimmed((top / height) * span_s, 1)} s ago`,
    emitter && `${emitter.id} ${title(emitter)}`,
  ]);
}
