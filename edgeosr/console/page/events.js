// The latest events and the delivery status of each output.

import { $, createElement, createNote, reconcileList } from "./dom.js";

const MAX_VISIBLE_EVENTS = 6;
// Event times are offsets from the start for a recording, and Unix times for a camera.
const MAX_RECORDING_SECONDS = 1e7;

function createEventRow(event, includeSource) {
  const item = event.label ?? "unknown";
  const titlesByType = { left: `${item} left`, fault: "camera fault", recovered: "the picture is back" };
  const isUnknown = !titlesByType[event.type] && !event.label;
  const details = [event.track_id && `#${event.track_id}`, isUnknown && `nearest ${event.nearest}`, includeSource && event.source];
  if (event.region !== "center") details.push(event.region);
  const timeText = event.time < MAX_RECORDING_SECONDS
    ? `${event.time.toFixed(1)} s`
    : new Date(1000 * event.time).toLocaleTimeString();
  const stateClass = event.type === "left" || event.type === "recovered" ? "empty" : event.state;
  return createElement(
    "li",
    {},
    createElement("span", { className: `dot ${stateClass}` }),
    createElement("span", { className: "name" }, titlesByType[event.type] ?? item, createNote(details.filter(Boolean).join(" · "))),
    createNote(timeText),
  );
}

function createOutputRow({ name, sent, waiting, dropped, problem }) {
  const parts = [`${sent} sent`, waiting && `${waiting} waiting`, dropped && `${dropped} dropped`, problem];
  const className = problem || dropped ? "failing" : "";
  return createElement("li", { className }, `${name}: ${parts.filter(Boolean).join(", ")}`);
}

export function renderEvents({ events, outputs, sources }) {
  reconcileList($("events"), events.slice(0, MAX_VISIBLE_EVENTS), (event) => event.id, (event) => createEventRow(event, sources.length > 1));
  $("outputs").replaceChildren(...outputs.map(createOutputRow));
}
