// The number of items of each class since the start.

import { $, createElement, formatCount, reconcileList, setText } from "./dom.js";

function createTotalRow({ label }) {
  const dot = createElement("span", { className: `dot ${label === null ? "unknown" : "known"}` });
  return createElement("li", {}, dot, createElement("span", { className: "name" }, label ?? "unknown"), createElement("b"));
}

export function renderTotals({ totals }) {
  $("total-list").hidden = !totals.length;
  const rows = reconcileList($("totals"), totals, ({ label }) => JSON.stringify(label), createTotalRow);
  totals.forEach(({ count }, index) => setText(rows[index].lastChild, count.toLocaleString("en")));
  setText($("total-count"), formatCount(totals.reduce((sum, { count }) => sum + count, 0), "item"));
}
