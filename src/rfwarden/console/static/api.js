// Requests to the sensor. The token is the URL's fragment, which browsers never send by themselves.

const POLL_TIMEOUT_MS = 4000;

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function request(path, options = {}) {
  const headers = { Authorization: `Bearer ${location.hash.slice(1)}`, "Content-Type": "application/json" };
  const response = await fetch(`api/${path}`, { ...options, headers });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new Refusal(response.status, body.error ?? `The sensor failed to answer (HTTP ${response.status}).`);
}

export const reason = (error) => (error instanceof Refusal ? error.message : "The sensor did not answer.");

export const fetchState = async (seen) =>
  (await request(`state?${new URLSearchParams(seen)}`, { signal: AbortSignal.timeout(POLL_TIMEOUT_MS) })).json();

export const fetchHistory = async (hours) => (await request(`history?hours=${hours}`)).json();

// Returns the address of a local copy, as an image or a link cannot send the token.
export const fetchFile = async (folder, alert) =>
  URL.createObjectURL(await (await request(`${folder}/${encodeURIComponent(alert)}`)).blob());

export const post = async (path, body = {}) => (await request(path, { method: "POST", body: JSON.stringify(body) })).json();
