// Numbers and emitters in plain words.

const COMPASS = ["north", "north-east", "east", "south-east", "south", "south-west", "west", "north-west"];
// Satellite positions are too rough to give a bearing within this range.
const BESIDE_M = 10;
const BROADCASTS = { droneid: "DJI DroneID", "remote-id-bluetooth": "Remote ID by Bluetooth", "remote-id-wifi": "Remote ID by Wi-Fi" };

export const trimmed = (value, digits) => String(Number(value.toFixed(digits)));
export const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const joined = (parts, between = " · ") => parts.filter(Boolean).join(between);
export const dbfs = (value) => `${Math.round(value)} dBFS`.replace("-", "−");

export function hertz(value) {
  const [unit, scale] = value >= 1e6 ? ["MHz", 1e6] : value >= 1e3 ? ["kHz", 1e3] : ["Hz", 1];
  return `${Number((value / scale).toPrecision(2))} ${unit}`;
}

// The last digit is a third of the width or finer, but no finer than 100 Hz.
export function megahertz(value_hz, width_hz) {
  const digits = Math.max(0, Math.min(4, Math.ceil(-Math.log10(width_hz / 3e6) - 1e-9)));
  return (value_hz / 1e6).toFixed(digits).replace("-", "−");
}

export function duration(seconds) {
  if (seconds > 0 && seconds < 1) return `${Number((seconds * 1e3).toPrecision(3))} ms`;
  if (seconds < 60) return `${trimmed(seconds, seconds < 10 ? 1 : 0)} s`;
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return joined([`${minutes} min`, minutes < 10 && `${Math.floor(seconds % 60)} s`], " ");
  const hours = Math.floor(minutes / 60);
  return hours < 48 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} days ${hours % 24} h`;
}

export function clock(unixTime, withSeconds = true) {
  const date = new Date(unixTime * 1e3);
  const time = date.toTimeString().slice(0, withSeconds ? 8 : 5);
  if (date.toDateString() === new Date().toDateString()) return time;
  return `${date.toLocaleDateString(undefined, { day: "numeric", month: "short" })} ${time}`;
}

export const distance = (metres) => (metres < 1000 ? `${Math.round(metres)} m` : `${trimmed(metres / 1e3, 1)} km`);

// A label such as "frsky-accst" means nothing to a guard, so its description comes first.
export const title = (emitter) => (emitter.label === null ? "Unknown transmitter" : emitter.details || emitter.label);

export function frequency({ range_hz, bandwidth_hz }, relative) {
  if (!range_hz) return "";
  const [low, high] = range_hz.map((hz) => megahertz(hz, bandwidth_hz));
  return `${low === high ? low : `${low} to ${high}`} MHz${relative ? " from the centre" : ""}`;
}

export function behaviour(emitter) {
  const { continuous, channels, period_s, bandwidth_hz } = emitter;
  const pace = continuous ? "without a pause" : period_s ? `every ${duration(period_s)}` : "in bursts";
  const aside = emitter.label === null ? emitter.details : emitter.details && emitter.label;
  return joined([`Sends ${pace}${channels > 1 ? ` on ${channels} channels` : ""}`, bandwidth_hz && `${hertz(bandwidth_hz)} wide`, aside]);
}

function place(polar, origin, latitude, longitude) {
  if (latitude === null) return "";
  const degrees = `${latitude.toFixed(5)}, ${longitude.toFixed(5)}`;
  if (!polar) return degrees;
  const [range_m, bearing] = polar;
  if (range_m < BESIDE_M) return `Beside the ${origin}, at ${degrees}`;
  const direction = `${COMPASS[Math.round(bearing / 45) % 8]} (${Math.round(bearing) % 360}°)`;
  return `${distance(range_m)} ${direction} of the ${origin}, at ${degrees}`;
}

// Most drone links are heard with no identity, so that is stated plainly. Any other concern is a warning.
export function concerns({ concern }) {
  return concern === "no identity heard" ? { usual: concern, warning: "" } : { usual: "", warning: capital(concern ?? "") };
}

// What a drone says of itself, as terms and values.
export function identityFacts({ identity }) {
  if (!identity) return [];
  const broadcast = BROADCASTS[identity.source] ?? identity.source;
  return [
    ["Serial", identity.serial],
    ["Model", identity.model],
    ["Drone", place(identity.drone, identity.origin, identity.latitude, identity.longitude)],
    ["Height", identity.height_m !== null && distance(identity.height_m)],
    ["Operator", place(identity.operator, identity.origin, identity.operator_latitude, identity.operator_longitude)],
    ["Source", identity.readable ? `Its own ${broadcast}, which can be faked` : `${broadcast}, which cannot be read`],
  ];
}
