// The list of classes, with rename, remove and undo.

import { runAction, getJson, postJson } from "./api.js";
import { $, openDialog, createElement, createNote, formatCount, setText, reconcileList, setOptions } from "./dom.js";

const MIN_CLASSES_FOR_FILTER = 9;
let classListing = { classes: [], undo: null };

export async function refreshClasses() {
  classListing = await getJson("classes");
  // List registered classes first, since those are the ones that an operator edits.
  classListing.classes.sort((a, b) => !a.registered - !b.registered || a.name.localeCompare(b.name));
  $("undo").disabled = !classListing.undo;
  setText($("undo"), classListing.undo ? `Undo: ${classListing.undo}` : "Undo");
  setText($("class-count"), formatCount(classListing.classes.length, "class"));
  $("filter").hidden = classListing.classes.length < MIN_CLASSES_FOR_FILTER && !$("filter").value;
  setOptions($("class-names"), classListing.classes.map((row) => row.name));
  renderClasses();
}

function renderClasses() {
  const query = $("filter").value.trim().toLowerCase();
  const rows = classListing.classes.filter((row) => row.name.toLowerCase().includes(query));
  reconcileList($("classes"), rows, (row) => JSON.stringify(row), createRow);
}

function createActionButton(text, name, action) {
  const node = createElement("button", { className: "secondary", ariaLabel: `${text} ${name}` }, text);
  node.onclick = () => runAction(node, () => action(name));
  return node;
}

function createRow({ name, trained, registered }) {
  const imageCounts = [trained && formatCount(trained, "training photo"), registered && formatCount(registered, "taught photo")];
  const title = createElement("span", { className: "name" }, name, createNote(imageCounts.filter(Boolean).join(", ")));
  return createElement("li", {}, title, createActionButton("Rename", name, renameClass), createActionButton("Remove", name, removeClass));
}

async function renameClass(name) {
  const new_name = await openDialog({ title: `Rename “${name}”`, action: "Rename", value: name });
  if (!new_name || new_name === name) return;
  await postJson("classes/rename", { name, new_name });
  return `Renamed “${name}” to “${new_name}”.`;
}

async function removeClass(name) {
  const text = "Its items will be unknown from now on. Undo brings it back.";
  if (!(await openDialog({ title: `Remove “${name}”?`, text, action: "Remove" }))) return;
  await postJson("classes/remove", { name });
  return `Removed “${name}”.`;
}

$("filter").addEventListener("input", renderClasses);
$("undo").addEventListener("click", () =>
  runAction($("undo"), async () => {
    const { undo: change, undo_id } = classListing;
    const text = `The last change was: ${change}. There is no redo.`;
    if (!(await openDialog({ title: "Undo the last change?", text, action: "Undo" }))) return;
    await postJson("undo", { change, undo_id });
    return `Undone: ${change}.`;
  }),
);
