// Makes a double click, a double tap or a held Enter key count once.
//
// A busy flag on the button is not enough. A change can finish between the two clicks, and the
// second one then hits the element now under the pointer: the next row, region or dialog button.

const DOUBLE_CLICK_MILLISECONDS = 500;
const DOUBLE_CLICK_PIXELS = 16;
let lastClick;

function cancelEvent(event) {
  event.preventDefault();
  event.stopImmediatePropagation();
}

// Some touch browsers report a `detail` of 1 for both taps.
function isRepeatedClick({ detail, timeStamp, clientX, clientY }) {
  if (!lastClick) return false;
  const distance = Math.hypot(clientX - lastClick.clientX, clientY - lastClick.clientY);
  const isRecent = detail > 1 || timeStamp - lastClick.timeStamp < DOUBLE_CLICK_MILLISECONDS;
  return isRecent && distance < DOUBLE_CLICK_PIXELS;
}

addEventListener("click", (event) => {
  const isFromKeyboard = event.detail === 0;
  if (isFromKeyboard) return;
  if (isRepeatedClick(event)) cancelEvent(event);
  else lastClick = event.target.closest("button") ? event : undefined;
}, { capture: true });

addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter") cancelEvent(event);
}, { capture: true });
