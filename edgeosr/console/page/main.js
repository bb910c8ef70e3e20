// Entry point: polls the API and renders each section.

import { getJson, pollWhileVisible } from "./api.js";
import { renderUnknownRate } from "./unknown-rate.js";
import { refreshClasses } from "./classes.js";
import { $, setText, setOptions } from "./dom.js";
import { renderEvents } from "./events.js";
import { refreshInbox } from "./inbox.js";
import { refreshView, applyStatus } from "./live.js";
import { renderTotals } from "./totals.js";
import "./repeat-guard.js";

const CONDITION_LABELS = { live: "Live", starting: "Starting", ended: "Ended", fault: "Camera fault" };
let status;
let renderedRevision;

function renderCondition(condition, text) {
  $("condition").className = `pill ${condition}`;
  setText($("condition"), text);
  document.body.classList.toggle("offline", condition === "offline");
}

async function refreshStatus() {
  try {
    status = await getJson("status");
  } catch {
    return renderCondition("offline", "No connection");
  }
  const reportedSource = status.sources.find((source) => source.condition !== "live") ?? status.sources[0];
  const sourceSuffix = status.sources.length > 1 && reportedSource.condition !== "live" ? `: ${reportedSource.name}` : "";
  renderCondition(reportedSource.condition, CONDITION_LABELS[reportedSource.condition] + sourceSuffix);
  setText($("bundle"), status.bundle);
  setOptions($("source"), status.sources.map((source) => source.name));
  $("source").hidden = status.sources.length < 2;
  applyStatus(status);
  renderUnknownRate(status);
  renderTotals(status);
  renderEvents(status);
  if (status.revision !== renderedRevision) {
    const { revision } = status;
    await refreshClasses();
    renderedRevision = revision;
  }
}

addEventListener("mutationend", () => refreshStatus().then(() => refreshInbox(status, true)).catch(() => {}));
await refreshStatus().catch(() => {});
pollWhileVisible(refreshStatus, 1000);
pollWhileVisible(refreshView, 80);
pollWhileVisible(async () => refreshInbox(status), 3000);
