// Drawing and removing regions. A new region is square, like the model's input.

import { runAction, postJson } from "./api.js";
import { $, createElement, reconcileList } from "./dom.js";

const MIN_SIDE = 0.1;
const KEYBOARD_STEP = 0.02;
const DELTAS_BY_KEY = {
  ArrowLeft: [-1, 0, 0], ArrowRight: [1, 0, 0], ArrowUp: [0, -1, 0], ArrowDown: [0, 1, 0],
  "+": [-1, -1, 2], "=": [-1, -1, 2], "-": [1, 1, -2],
};
// `x`, `y` and `side` in units of the frame's height, so that one side length serves both axes.
let draft;
let dragOrigin;

const clamp = (value, min, max) => Math.min(Math.max(value, min), max);
const getAspectRatio = () => $("stage").clientWidth / $("stage").clientHeight;

export function positionBox(node, [left, top, right, bottom]) {
  const fractions = { left, top, width: right - left, height: bottom - top };
  for (const [side, fraction] of Object.entries(fractions)) node.style[side] = `${100 * fraction}%`;
}

function getDraftBox() {
  const { x, y, side } = draft;
  return [x / getAspectRatio(), y, (x + side) / getAspectRatio(), y + side].map((fraction) => +clamp(fraction, 0, 1).toFixed(4));
}

function moveDraft(x, y, requestedSide) {
  const side = clamp(requestedSide, MIN_SIDE, Math.min(1, getAspectRatio()));
  draft = { x: clamp(x, 0, getAspectRatio() - side), y: clamp(y, 0, 1 - side), side };
  positionBox($("draft"), getDraftBox());
}

function setDrawing(isDrawing) {
  $("draft").hidden = $("region-form").hidden = !isDrawing;
  $("teach-form").hidden = $("tools").hidden = isDrawing;
  $("stage").classList.toggle("drawing", isDrawing);
  if (isDrawing) moveDraft(getAspectRatio() / 2 - 0.25, 0.25, 0.5);
  $(isDrawing ? "draft" : "draw-region").focus();
}

function getPointerPosition(event) {
  const { left, top, height } = $("stage").getBoundingClientRect();
  return { x: (event.clientX - left) / height, y: (event.clientY - top) / height };
}

function createChip({ name }) {
  const chip = createElement("button", { className: "chip", ariaLabel: `Remove the region ${name}` }, name);
  chip.onclick = () =>
    runAction(chip, async () => {
      await postJson("regions/remove", { source: $("source").value, name });
      $("draw-region").focus();
      return `Removed the region “${name}”.`;
    });
  return chip;
}

export function renderRegionControls(view) {
  reconcileList($("chips"), view.regions.filter((region) => region.is_stored), (region) => region.name, createChip);
  $("draw-region").disabled = view.regions_are_fixed || !view.picture;
  $("draw-region").title = view.regions_are_fixed ? "The regions are set in the command or its TOML file" : "";
}

$("draw-region").addEventListener("click", () => setDrawing(true));
$("region-cancel").addEventListener("click", () => setDrawing(false));
$("live").addEventListener("keydown", ({ key }) => key === "Escape" && !$("draft").hidden && setDrawing(false));

$("draft").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" && !(event.key in DELTAS_BY_KEY)) return;
  event.preventDefault();
  if (event.key === "Enter") return $("region-name").focus();
  const [x, y, side] = DELTAS_BY_KEY[event.key].map((delta) => delta * KEYBOARD_STEP);
  moveDraft(draft.x + x, draft.y + y, draft.side + side);
});

$("stage").addEventListener("pointerdown", (event) => {
  if ($("draft").hidden) return;
  dragOrigin = getPointerPosition(event);
  $("stage").setPointerCapture(event.pointerId);
});
$("stage").addEventListener("lostpointercapture", () => (dragOrigin = undefined));
$("stage").addEventListener("pointermove", (event) => {
  if (!dragOrigin) return;
  const { x, y } = getPointerPosition(event);
  const side = Math.max(Math.abs(x - dragOrigin.x), Math.abs(y - dragOrigin.y));
  moveDraft(dragOrigin.x - side * (x < dragOrigin.x), dragOrigin.y - side * (y < dragOrigin.y), side);
});

$("region-form").addEventListener("submit", (event) => {
  event.preventDefault();
  runAction($("region-form").querySelector("button"), async () => {
    const name = $("region-name").value;
    await postJson("regions/set", { source: $("source").value, name, box: getDraftBox() });
    $("region-name").value = "";
    setDrawing(false);
    return `Saved the region “${name}”.`;
  });
});
