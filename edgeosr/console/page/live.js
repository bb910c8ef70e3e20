// The live view, registration from it, and background learning.

import { runAction, getJson, postJson, completeRegistration } from "./api.js";
import { $, openDialog, createThumbnails, createElement, formatCount, setText, reconcileList, setOptions } from "./dom.js";
import { isViewPaused, renderItems } from "./items.js";
import { positionBox, renderRegionControls } from "./regions.js";

const REGISTRATION_SECONDS = 5;
const BACKGROUND_SECONDS = 2;
let status;
let activityHint;

export function applyStatus(latestStatus) {
  status = latestStatus;
  $("forget-background").hidden = !status.has_empty_state;
  setText($("rate-unit"), status.has_locator ? "of items" : "of frames with an item");
  renderHint();
}

function renderHint() {
  const drawingHint = !$("region-form").hidden && "Drag on the picture, or use the arrow keys with + and −.";
  const itemHint = status?.has_locator && "Tap an item to teach it, or select it with Tab and Enter.";
  const defaultHint = status?.has_empty_state
    ? `Teaching watches for ${REGISTRATION_SECONDS} seconds. A name that exists gets more photos.`
    : "Clear the view and learn the empty scene, so that it does not count as an unknown item.";
  setText($("hint"), activityHint || drawingHint || itemHint || defaultHint);
}

export async function refreshView() {
  const view = isViewPaused() ? null : await getJson(`view?${new URLSearchParams({ source: $("source").value })}`);
  if (!view || isViewPaused()) return setText($("frame-rate"), "Paused. Escape resumes.");
  if (view.picture) $("frame").src = view.picture;
  $("no-frame").hidden = Boolean(view.picture);
  $("stage").classList.toggle("no-signal", !view.picture);
  setText($("frame-rate"), view.picture ? `${view.fps.toFixed(0)} frames a second` : "");
  const boxes = reconcileList($("boxes"), view.regions, (region) => region.name, createBox);
  view.regions.forEach((region, index) => renderBox(boxes[index], region, view));
  renderItems(view);
  setOptions($("teach-region"), view.regions.map((region) => region.name));
  $("teach-region").hidden = view.regions.length < 2;
  renderRegionControls(view);
  renderBackgroundNotice(view);
  renderHint();
}

function renderBackgroundNotice({ regions }) {
  const names = regions.filter((region) => region.needs_background).map(({ name }) => `“${name}”`);
  const text = `Unknown items in ${names.join(", ")} give no events yet. Clear the view and learn the empty scene.`;
  setText($("background-notice"), names.length ? text : "");
}

$("frame").addEventListener("load", ({ target }) =>
  $("stage").style.setProperty("--aspect", target.naturalWidth / target.naturalHeight),
);

function createBox() {
  const tag = createElement("span", { className: "tag" }, createElement("b"), createElement("small"));
  return createElement("div", {}, tag, createElement("span", { className: "region-label" }));
}

function renderBox(box, { name, seen: inputBox, answer: prediction, is_stored, is_pending }, view) {
  const [label, score] = box.firstChild.children;
  const isItem = !view.has_locator && (prediction.state === "known" || prediction.state === "unknown");
  const isNamed = is_stored || view.regions_are_fixed;
  const isOutline = view.has_locator && prediction.state !== "fault";
  box.className = `box ${isOutline ? "outline" : is_pending ? "pending" : prediction.state}`;
  box.hidden = isOutline && !isNamed;
  positionBox(box, inputBox);
  setText(label, `${prediction.label ?? prediction.state}${is_pending ? "?" : ""}`);
  setText(score, isItem ? `${prediction.unknown_score.toFixed(2)} / ${status.threshold.toFixed(2)}` : "");
  score.title = "The unknown score, and the limit above which an item is unknown";
  setText(box.lastChild, isNamed ? name : "");
}

async function awaitWithProgress(text, seconds, pendingRequest) {
  const [progressBar, startTime] = [$("progress"), performance.now()];
  const timerId = setInterval(() => {
    const fraction = (performance.now() - startTime) / 1000 / seconds;
    if (fraction < 1) progressBar.value = fraction;
    else progressBar.removeAttribute("value");
    activityHint = fraction < 1 ? text : "Learning…";
  }, 50);
  Object.assign(progressBar, { value: 0, hidden: false });
  try {
    return await pendingRequest;
  } finally {
    clearInterval(timerId);
    progressBar.hidden = true;
    activityHint = undefined;
  }
}

function renderRegistrationResult({ name, crops, excluded_frames }) {
  const exclusionText = ` Left out ${formatCount(excluded_frames, "frame")} in which the item was not in view.`;
  setText($("teach-summary"), `Stored for “${name}”: ${formatCount(crops.length, "crop")}.${excluded_frames ? exclusionText : ""}`);
  $("teach-crops").replaceChildren(...createThumbnails(crops));
  $("teach-result").hidden = false;
}

addEventListener("itemtaught", ({ detail }) => renderRegistrationResult(detail));

// Any later change may remove or rename what the result shows.
addEventListener("mutationstart", () => ($("teach-result").hidden = true));

$("teach-form").addEventListener("submit", (event) => {
  event.preventDefault();
  runAction($("teach-form").querySelector("button"), async () => {
    const sourceAndRegion = { source: $("source").value, region: $("teach-region").value };
    const pendingRequest = postJson("teach", { name: $("teach-name").value, seconds: REGISTRATION_SECONDS, ...sourceAndRegion });
    const text = status.has_locator ? "Keep the item in view, and hands out of it." : "Keep the item in the marked area, and turn it slowly.";
    const result = await completeRegistration(awaitWithProgress(text, REGISTRATION_SECONDS, pendingRequest));
    if (!result) return;
    $("teach-name").value = "";
    renderRegistrationResult(result);
  });
});

$("learn-background").addEventListener("click", () =>
  runAction($("learn-background"), async () => {
    const text = `What ${status.has_locator ? "the camera shows" : "the marked areas show"} for most of the next two seconds will count as empty.`;
    if (!(await openDialog({ title: "Is the view clear?", text, action: "Learn it" }))) return;
    const pendingRequest = postJson("empty/learn", { source: $("source").value, seconds: BACKGROUND_SECONDS, return_counts: true });
    const { view_count, outlier_count } = await awaitWithProgress("Keep the view clear.", BACKGROUND_SECONDS, pendingRequest);
    const exclusionText = ` Left out ${formatCount(outlier_count, "frame")} that showed something else.`;
    return `Learned the empty scene from ${formatCount(view_count, "view")}.${outlier_count ? exclusionText : ""}`;
  }),
);

$("forget-background").addEventListener("click", () =>
  runAction($("forget-background"), async () => {
    await postJson("empty/forget");
    $("learn-background").focus();
    return "Forgot the empty scene.";
  }),
);
