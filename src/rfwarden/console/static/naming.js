// The dialog that names an unknown track.

import { nameTrack, Refusal } from "./api.js";
import { byId } from "./dom.js";

const dialog = byId("naming");
const form = dialog.querySelector("form");
let track = null;
let saving = false;

export function askName(id) {
  if (!saving) {
    track = id;
    form.reset();
    byId("naming-title").textContent = `Name track ${id}`;
    report("");
  }
  dialog.showModal();
}

function report(text, failed = false) {
  byId("outcome").textContent = text;
  byId("outcome").classList.toggle("failed", failed);
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (saving) return;
  byId("save").ariaDisabled = saving = true;
  report("Enrolling. This takes a few seconds.");
  try {
    await nameTrack(track, byId("label").value, byId("is-drone").checked);
    dialog.close();
  } catch (error) {
    report(error instanceof Refusal ? error.message : "The sensor did not answer. The name may not be saved.", true);
    if (!dialog.open) dialog.showModal();
  } finally {
    byId("save").ariaDisabled = saving = false;
  }
});
byId("close").addEventListener("click", () => dialog.close());
