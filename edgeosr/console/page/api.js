// HTTP client for the console API.

import { openDialog, createThumbnails, formatCount, showToast } from "./dom.js";

const READ_TIMEOUT_MILLISECONDS = 15000;
let pendingTokenPrompt;

async function promptForToken(wasRejected) {
  const text = wasRejected ? "That token was wrong. Try again." : "It was set when this device was started.";
  const token = await openDialog({ title: "Token", text, action: "Open", value: "", type: "password" });
  if (token) sessionStorage.setItem("token", token.trim().replace(/[^ -~]/g, "?"));
  pendingTokenPrompt = undefined;
}

async function sendRequest(path, options) {
  for (;;) {
    const token = sessionStorage.getItem("token");
    const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
    const signal = options.method ? undefined : AbortSignal.timeout(READ_TIMEOUT_MILLISECONDS);
    const response = await fetch(`api/${path}`, { ...options, headers, signal });
    if (response.ok) return response;
    if (response.status !== 401) {
      const errorBody = await response.json().catch(() => ({ detail: "The device ran into an error." }));
      throw Object.assign(new Error(errorBody.detail), errorBody);
    }
    if (token === sessionStorage.getItem("token")) await (pendingTokenPrompt ??= promptForToken(Boolean(token)));
  }
}

export const getJson = async (path) => (await sendRequest(path, {})).json();

export const getBlob = async (path) => (await sendRequest(path, {})).blob();

export async function postJson(path, body = {}) {
  dispatchEvent(new Event("mutationstart"));
  const headers = { "Content-Type": "application/json" };
  const response = await sendRequest(path, { method: "POST", headers, body: JSON.stringify(body) });
  return response.status === 204 ? null : response.json();
}

// Runs `action` with `button` marked busy, and shows the returned message or the error in a toast.
export async function runAction(button, action) {
  if (button.ariaBusy) return;
  button.ariaBusy = "true";
  showToast("");
  try {
    const message = await action();
    if (message) showToast(message);
  } catch (error) {
    showToast(error.detail ?? "The device does not answer. Check that it is running.", "error");
  } finally {
    button.ariaBusy = null;
    dispatchEvent(new Event("mutationend"));
  }
}

// Awaits a registration request, and prompts for confirmation on a 409. Resolves to the result, or
// to null if the user cancels.
export async function completeRegistration(pendingRequest) {
  const promptForConfirmation = async (error) => {
    if (!error.ticket) throw error;
    const images = createThumbnails(error.crops);
    const isConfirmed = await openDialog({ title: "Teach it anyway?", text: error.detail, action: "Teach anyway", images });
    return isConfirmed && postJson("confirm", { ticket: error.ticket }).catch(promptForConfirmation);
  };
  const result = await pendingRequest.catch(promptForConfirmation);
  if (!result) return null;
  const imageCountText = formatCount(result.photos, "photo");
  const message = result.is_new ? `Learned “${result.name}” from ${imageCountText}.` : `Added ${imageCountText} to “${result.name}”.`;
  showToast(result.advice ? `${message} ${result.advice}` : message, result.advice ? "warning" : "");
  return result;
}

// Runs `task` repeatedly while the page is visible, waiting `intervalMilliseconds` after each run.
export async function pollWhileVisible(task, intervalMilliseconds) {
  for (;;) {
    if (!document.hidden) await task().catch(() => {});
    await new Promise((resolve) => setTimeout(resolve, intervalMilliseconds));
  }
}
