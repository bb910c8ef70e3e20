// The inbox: groups of unknown crops that can be registered as classes.

import { runAction, getJson, getBlob, postJson, completeRegistration } from "./api.js";
import { $, openDialog, createElement, createNote, formatCount, setText, reconcileList } from "./dom.js";

const PAGE_SIZE = 6;
let groups = [];
let maxVisibleGroups = PAGE_SIZE;
let renderedVersion;
// Stored outside the checkboxes, which are recreated when a crop moves to another group.
const excludedCrops = new Set();

// Crops load lazily through fetch, because an <img> request cannot carry the Authorization header.
const lazyImageObserver = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    lazyImageObserver.unobserve(target);
    target.onload = () => URL.revokeObjectURL(target.src);
    getBlob(`inbox/${target.dataset.crop}.jpg`).then(
      (blob) => (target.src = URL.createObjectURL(blob)),
      () => {},
    );
  }
}, { rootMargin: "1000px" });

export async function refreshInbox(status, force = false) {
  const version = `${status.revision} ${status.inbox_kept}`;
  // Do not reorder the groups while the user edits one.
  if (!force && (version === renderedVersion || isGroupBeingEdited())) return;
  groups = await getJson("inbox");
  renderedVersion = version;
  const emptyHint = status.inbox_kept === null
    ? "No frames are being kept. Start with --inbox to collect unknown items here."
    : "Unknown items will gather here, grouped by how they look.";
  const cropCountText = formatCount(groups.flat().length, "crop");
  setText($("inbox-hint"), groups.length ? "Name a group to teach it. Tap a crop to leave it out, or to discard only that one." : emptyHint);
  setText($("inbox-count"), groups.length ? `${cropCountText} in ${formatCount(groups.length, "group")}` : "");
  renderGroups();
}

function isGroupBeingEdited() {
  const hasName = [...$("groups").querySelectorAll("form input")].some((input) => input.value);
  return hasName || $("groups").contains(document.activeElement);
}

function renderGroups() {
  const visibleGroups = groups.slice(0, maxVisibleGroups);
  reconcileList($("groups"), visibleGroups, (crops) => String(crops[0]), createGroup).forEach((card, index) => {
    reconcileList(card.firstChild, visibleGroups[index], String, createCrop);
    setText(card.querySelector(".note"), formatCount(visibleGroups[index].length, "crop"));
    updateDiscardButton(card);
  });
  $("more-groups").hidden = groups.length <= maxVisibleGroups;
}

function createCropImage(crop) {
  const image = createElement("img", { alt: "" });
  image.dataset.crop = crop;
  lazyImageObserver.observe(image);
  return image;
}

function createCrop(crop) {
  const checked = !excludedCrops.has(crop);
  const checkbox = createElement("input", { type: "checkbox", checked, value: crop, ariaLabel: `Use crop ${crop}` });
  checkbox.onchange = () => (checkbox.checked ? excludedCrops.delete(crop) : excludedCrops.add(crop));
  return createElement("label", {}, checkbox, createCropImage(crop));
}

const getCrops = (card, selector) => [...card.querySelectorAll(`.crops ${selector}`)].map((checkbox) => Number(checkbox.value));

// Returns the unchecked crops, or the whole group if all are checked.
function getCropsToDiscard(card) {
  const uncheckedCrops = getCrops(card, "input:not(:checked)");
  return uncheckedCrops.length ? uncheckedCrops : getCrops(card, "input");
}

function updateDiscardButton(card) {
  const count = getCropsToDiscard(card).length;
  setText(card.querySelector(".discard"), count < getCrops(card, "input").length ? `Discard ${count}` : "Discard all");
}

function createGroup() {
  const cropList = createElement("div", { className: "crops" });
  const nameInput = createElement("input", {
    placeholder: "Name", ariaLabel: "Name of this group", required: true, maxLength: 200, autocomplete: "off",
  });
  nameInput.setAttribute("list", "class-names");
  const teachButton = createElement("button", { className: "primary" }, "Teach");
  const discardButton = createElement("button", { type: "button", className: "secondary discard" });
  const form = createElement("form", { className: "toolbar" }, createNote(""), nameInput, teachButton, discardButton);
  const card = createElement("li", {}, cropList, form);
  cropList.onchange = () => updateDiscardButton(card);
  const getCheckedCrops = () => {
    const crops = getCrops(card, "input:checked");
    if (!crops.length) throw { detail: "Every crop of this group is left out. Tap one to use it." };
    return crops;
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    runAction(teachButton, async () => {
      if (await completeRegistration(postJson("inbox/register", { name: nameInput.value, crops: getCheckedCrops() }))) nameInput.value = "";
    });
  };
  discardButton.onclick = () =>
    runAction(discardButton, async () => {
      const crops = getCropsToDiscard(card);
      const title = `Delete ${crops.length} of ${formatCount(cropList.children.length, "crop")}?`;
      const images = crops.map(createCropImage);
      if (!(await openDialog({ title, text: "This cannot be undone.", action: "Delete", images }))) return;
      await postJson("inbox/discard", { crops });
      return `Deleted ${formatCount(crops.length, "crop")}.`;
    });
  return card;
}

$("more-groups").addEventListener("click", () => {
  maxVisibleGroups += 2 * PAGE_SIZE;
  renderGroups();
});
