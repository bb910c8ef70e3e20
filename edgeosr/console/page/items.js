// The located items in the live view, and teaching one of them by a tap.

import { runAction, postJson, completeRegistration } from "./api.js";
import { $, openDialog, createThumbnails, createElement, setText, reconcileList } from "./dom.js";
import { positionBox } from "./regions.js";

const CAPTURE_SECONDS = 1;
let isPointerDown = false;

// A moving button cannot be selected, so the view is held during a tap or keyboard focus.
export const isViewPaused = () => isPointerDown || Boolean($("items").querySelector(":focus-visible"));

export function renderItems({ items, frame_size: [width, height] }) {
  const sortedItems = items.toSorted((first, second) => first.track_id - second.track_id);
  const source = $("source").value;
  const getKey = (item) => `${item.track_id} ${source}`;
  const buttons = reconcileList($("items"), sortedItems, getKey, (item) => createItemButton(item, source));
  sortedItems.forEach(({ track_id, box, state, label, is_pending }, index) => {
    const [button, name] = [buttons[index], is_pending ? "…" : (label ?? state)];
    const fractions = box.map((edge, edgeIndex) => edge / (edgeIndex % 2 ? height : width));
    button.className = `item ${is_pending ? "pending" : state}`;
    button.classList.toggle("at-top", fractions[1] < 0.08);
    button.classList.toggle("at-right", fractions[0] > 0.8);
    button.ariaLabel = `Teach item ${track_id}, now ${is_pending ? "pending" : name}`;
    positionBox(button, fractions);
    setText(button.querySelector("b"), name);
  });
}

function createItemButton({ track_id }, source) {
  const tag = createElement("span", { className: "tag" }, createElement("b"), createElement("small", {}, `#${track_id}`));
  const button = createElement("button", {}, tag);
  button.onclick = () => runAction($("items"), () => teachItem(source, track_id));
  return button;
}

// The views are captured before the name is asked for, because the belt carries the item away.
async function teachItem(source, track_id) {
  $("items").focus();
  const { capture_id, crops } = await postJson("items/capture", { source, track_id, seconds: CAPTURE_SECONDS });
  const text = "Enter a new name, or an existing one to add these views to it.";
  const images = createThumbnails(crops);
  const name = await openDialog({ title: `Name item #${track_id}`, text, action: "Teach", value: "", images, list: "class-names" });
  if (name === null) return;
  const result = await completeRegistration(postJson("teach", { name, capture_id }));
  if (result) dispatchEvent(new CustomEvent("itemtaught", { detail: result }));
}

$("items").addEventListener("pointerdown", () => (isPointerDown = true));
for (const type of ["pointerup", "pointercancel", "blur", "contextmenu"]) addEventListener(type, () => (isPointerDown = false));
$("items").addEventListener("keydown", ({ key }) => key === "Escape" && $("items").focus());
