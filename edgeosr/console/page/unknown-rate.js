// Bar chart of the unknown rate over time.

import { $, setText } from "./dom.js";

const [LEFT, RIGHT, TOP, BOTTOM] = [40, 360, 6, 94];
const BAR_COUNT = 30;
const BUCKET_SECONDS = 10;

const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;
const fractionToY = (fraction) => BOTTOM - fraction * (BOTTOM - TOP);

function createSvgElement(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// Returns NaN if `counts` holds no known or unknown frame.
function computeUnknownFraction(counts) {
  const sumFrames = (state) => counts.reduce((total, bucket) => total + bucket[state], 0);
  return sumFrames("unknown") / (sumFrames("unknown") + sumFrames("known"));
}

function createGridLine(fraction) {
  const y = fractionToY(fraction);
  return [
    createSvgElement("line", { x1: LEFT, x2: RIGHT, y1: y, y2: y }),
    createSvgElement("text", { x: LEFT - 6, y: y + 3.5, "text-anchor": "end" }, formatPercent(fraction)),
  ];
}

function createBar(fraction, barsFromRight) {
  const width = (RIGHT - LEFT) / BAR_COUNT;
  const y = Math.min(fractionToY(fraction), BOTTOM - 1.5);
  const box = { x: RIGHT - (barsFromRight + 1) * width + 1, y, width: width - 2, height: BOTTOM - y, rx: 1.5 };
  return createSvgElement("rect", box, createSvgElement("title", {}, formatPercent(fraction)));
}

export function renderUnknownRate({ counts }) {
  const latestTime = counts.at(-1)?.time ?? 0;
  const spanSeconds = latestTime - (counts[0]?.time ?? 0) + BUCKET_SECONDS;
  const secondsPerBar = BUCKET_SECONDS * Math.ceil(spanSeconds / BUCKET_SECONDS / BAR_COUNT);
  const bars = Array.from({ length: BAR_COUNT }, (_, barsFromRight) => {
    const fraction = computeUnknownFraction(counts.filter((bucket) => Math.floor((latestTime - bucket.time) / secondsPerBar) === barsFromRight));
    return Number.isNaN(fraction) ? [] : createBar(fraction, barsFromRight);
  });
  const [minutes, fraction] = [(BAR_COUNT * secondsPerBar) / 60, computeUnknownFraction(counts)];
  setText($("rate-value"), Number.isNaN(fraction) ? "–" : formatPercent(fraction));
  setText($("rate-span"), `last ${minutes} minutes`);
  $("chart").replaceChildren(
    ...[0, 0.5, 1].flatMap(createGridLine),
    ...bars.flat(),
    createSvgElement("text", { x: LEFT, y: BOTTOM + 15 }, `${minutes} min ago`),
    createSvgElement("text", { x: RIGHT, y: BOTTOM + 15, "text-anchor": "end" }, "now"),
  );
}
