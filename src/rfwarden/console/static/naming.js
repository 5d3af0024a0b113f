// Giving, changing and removing a name, and the message that shows the result and can undo it.

import { post, reason, Refusal } from "./api.js";
import { button, byId, element, setText, showList } from "./dom.js";

const KIND_CONFLICT = 409;
const TOAST_MS = 20000;

const dialog = byId("naming");
const form = dialog.querySelector("form");
// The dialog is about a track's number, or else about an existing name.
let subject = {};
let saving = false;
let run = null;
let toastTimer = null;

export const askName = (track) => ask({ track }, `Name transmitter ${track}`, "", "unstated");
export const askChange = (label, kind) => ask({ label }, "Change this name", label, kind);

export function showNames({ names, undo, seen }) {
  // A restarted sensor gives the same numbers to other emitters.
  if (seen.run !== run && "track" in subject) dialog.close();
  run = seen.run;
  showList(byId("names"), names, JSON.stringify, ([label, kind, effect]) => element(
    "li", "", element("span", "", element("b", "", label), ` ${effect}`), button("", "Change", () => askChange(label, kind))));
  byId("last-change").hidden = !undo;
  setText(byId("last-change").firstChild, undo ?? "");
}

export function tell(text, undoable = false) {
  const toast = byId("toast");
  toast.hidden = false;
  toast.querySelector(".undo").hidden = !undoable;
  setText(toast.querySelector("p"), text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.hidden = true), TOAST_MS);
}

function ask(about, heading, label, kind) {
  if (!saving) {
    subject = about;
    byId("label").value = label;
    form.elements.kind.value = kind;
    byId("remove").hidden = "track" in about;
    setText(byId("naming-title"), heading);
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

async function save(path, body) {
  if (saving) return;
  byId("save").ariaDisabled = saving = true;
  report("Saving. This takes a few seconds.");
  try {
    tell((await post(path, body)).done ?? "Saved.", true);
    dialog.close();
  } catch (error) {
    report(error instanceof Refusal ? error.message : "The sensor did not answer. The change may not be saved.", true);
    askToConfirm(error.status === KIND_CONFLICT);
    if (!dialog.open) dialog.showModal();
  } finally {
    byId("save").ariaDisabled = saving = false;
  }
}

// A confirmation holds only for the name and the kind that it was asked for.
form.addEventListener("input", ({ target }) => target.id === "change-kind" || askToConfirm(false));
form.addEventListener("submit", (event) => {
  event.preventDefault();
  const [name, kind] = [byId("label").value, form.elements.kind.value];
  if ("track" in subject) save("name", { ...subject, label: name, kind, change_kind: byId("change-kind").checked });
  else save("change", { ...subject, new: name, kind });
});
byId("remove").addEventListener("click", () => save("remove", subject));
byId("close").addEventListener("click", () => dialog.close());
byId("dismiss").addEventListener("click", () => (byId("toast").hidden = true));
for (const undo of document.querySelectorAll(".undo")) {
  undo.addEventListener("click", () => post("undo").then(() => tell("The change is undone."), (error) => tell(reason(error))));
}
