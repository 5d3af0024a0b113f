// The dialog that names an unknown track.

import { nameTrack, Refusal } from "./api.js";
import { byId } from "./dom.js";

const KIND_CONFLICT = 409;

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
    askToConfirm(false);
  }
  dialog.showModal();
}

function report(text, failed = false) {
  byId("outcome").textContent = text;
  byId("outcome").classList.toggle("failed", failed);
}

function askToConfirm(asking) {
  byId("confirmation").hidden = !asking;
  byId("change-kind").checked = false;
}

// A confirmation holds only for the label and the kind that it was asked for.
form.addEventListener("input", ({ target }) => target.id === "change-kind" || askToConfirm(false));
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (saving) return;
  byId("save").ariaDisabled = saving = true;
  report("Enrolling. This takes a few seconds.");
  try {
    const [label, kind] = [byId("label").value, form.elements.kind.value];
    await nameTrack({ track, label, kind, change_kind: byId("change-kind").checked });
    dialog.close();
  } catch (error) {
    report(error instanceof Refusal ? error.message : "The sensor did not answer. The name may not be saved.", true);
    askToConfirm(error.status === KIND_CONFLICT);
    if (!dialog.open) dialog.showModal();
  } finally {
    byId("save").ariaDisabled = saving = false;
  }
});
byId("close").addEventListener("click", () => dialog.close());
