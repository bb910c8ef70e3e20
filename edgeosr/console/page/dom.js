// DOM utilities. Strings are inserted only as text nodes, so a name is never parsed as markup.

export const $ = (id) => document.getElementById(id);

export function createElement(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export const createNote = (text) => createElement("span", { className: "note" }, text);

export function formatCount(count, noun) {
  const suffix = count === 1 ? "" : noun.endsWith("s") ? "es" : "s";
  return `${count.toLocaleString("en")} ${noun}${suffix}`;
}

// Screen readers announce every write to a live region, even of the same text.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// Renders one child of `parent` per item. Children are reused by key, so they keep focus and input.
export function reconcileList(parent, items, getKey, createNode) {
  const keys = items.map(getKey);
  const nodesByKey = new Map([...parent.children].map((node) => [node.dataset.key, node]));
  for (const [key, node] of nodesByKey) if (!keys.includes(key)) node.remove();
  return items.map((item, index) => {
    const node = nodesByKey.get(keys[index]) ?? createNode(item);
    node.dataset.key = keys[index];
    if (parent.children[index] !== node) parent.insertBefore(node, parent.children[index] ?? null);
    return node;
  });
}

export function setOptions(select, names) {
  reconcileList(select, names, String, (name) => new Option(name, name));
}

let toastTimer;

export function showToast(text, kind = "") {
  Object.assign($("toast"), { textContent: text, className: kind });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("toast").textContent = ""), kind ? 12000 : 5000);
}

export const createThumbnails = (urls) => urls.map((src) => createElement("img", { src, alt: "" }));

let dialogQueue = Promise.resolve();

// Resolves to null on cancel; otherwise to the input's text, or to true if `options.value` is unset.
// Dialogs are queued, so that each gets its own result and none takes the focus from another.
export function openDialog(options) {
  dialogQueue = dialogQueue.then(() => showDialog(options));
  return dialogQueue;
}

async function showDialog({ title, text = "", action, value, type = "text", images = [], list = "" }) {
  const [dialog, input] = [$("dialog"), $("dialog-input")];
  const hasNoInput = value === undefined;
  $("dialog-title").textContent = title;
  $("dialog-text").textContent = text;
  $("dialog-crops").replaceChildren(...images);
  $("dialog-confirm").textContent = action;
  Object.assign(input, { type, value: value ?? "", hidden: hasNoInput, disabled: hasNoInput });
  input.setAttribute("list", list);
  dialog.returnValue = "no";
  dialog.showModal();
  if (hasNoInput) $("dialog-cancel").focus();
  else input.select();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  const result = dialog.returnValue === "yes" ? hasNoInput || input.value : null;
  input.value = "";
  return result;
}
