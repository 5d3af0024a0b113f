// Requests to the sensor. The token is the URL's fragment, which browsers never send by themselves.

const POLL_TIMEOUT_MS = 3000;

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function request(path, options) {
  const headers = { Authorization: `Bearer ${location.hash.slice(1)}`, "Content-Type": "application/json" };
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response.json();
  const body = await response.json().catch(() => ({}));
  throw new Refusal(response.status, body.error ?? `The sensor failed to answer (HTTP ${response.status}).`);
}

export const fetchState = (seen) =>
  request(`api/state?${new URLSearchParams(seen)}`, { signal: AbortSignal.timeout(POLL_TIMEOUT_MS) });

export const nameTrack = (naming) => request("api/name", { method: "POST", body: JSON.stringify(naming) });
