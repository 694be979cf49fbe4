// The filter keeps each [data-filter] with a line that has every word typed, and each [data-holder] around one.
const filterBox = document.querySelector(".filter input");
const openedByFilter = new Set();

function filter() {
  const words = filterBox.value.toLowerCase().split(/\s+/).filter(Boolean);
  const entries = [...document.querySelectorAll("[data-filter]")];
  const matches = (line) => words.every((word) => line.includes(word));
  for (const entry of entries) entry.hidden = !entry.dataset.filter.toLowerCase().split("\n").some(matches);
  for (const holder of openedByFilter) holder.open = false;
  openedByFilter.clear();
  for (const holder of document.querySelectorAll("[data-holder]")) {
    holder.hidden = words.length > 0 && !holder.querySelector("[data-filter]:not([hidden])");
    if (words.length && holder.open === false) openedByFilter.add(Object.assign(holder, { open: true }));
  }
  document.querySelector(".filter output").textContent = words.length && entries.every((entry) => entry.hidden) ? "Nothing matches." : "";
}
filterBox?.addEventListener("input", filter);

// A link to an entry that is folded or filtered away brings it back.
function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (target?.closest("[hidden]")) {
    filterBox.value = "";
    filter();
  }
  for (let fold = target?.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  target?.scrollIntoView();
}
window.addEventListener("hashchange", () => reveal(location.hash));
reveal(location.hash);

document.addEventListener("click", ({ target }) => {
  if (target.closest("a")?.hash) reveal(target.closest("a").hash);
  if (target.matches(".copy")) {
    // Where the clipboard is refused, the text is at least selected.
    const text = target.previousElementSibling;
    getSelection().selectAllChildren(text);
    navigator.clipboard?.writeText(text.textContent).then(() => (target.textContent = "copied"), () => {});
    target.onblur = () => (target.textContent = "copy");
  }
});
