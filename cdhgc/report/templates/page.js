"use strict";
const each = (selector, action) => document.querySelectorAll(selector).forEach(action);
const collator = new Intl.Collator("en", { numeric: true });

// A number sorts by its data-key and text by itself. Unknown values go last either way.
function sortBy(heading) {
  const table = heading.closest("table");
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  table.querySelectorAll("th").forEach((other) => other.removeAttribute("aria-sort"));
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const rows = Array.from(table.tBodies[0].rows, (row) => {
    const cell = row.cells[heading.cellIndex];
    const key = cell.dataset.key;
    const unknown = key === "" || cell.classList.contains("absent");
    return { row, unknown, value: key === undefined ? cell.textContent : Number(key) };
  });
  const compare = (a, b) => (typeof a === "number" ? a - b : collator.compare(a, b));
  rows.sort((a, b) => a.unknown - b.unknown || sign * compare(a.value, b.value));
  table.tBodies[0].replaceChildren(...rows.map(({ row }) => row));
}
each("th button", (button) => (button.onclick = () => sortBy(button.parentElement)));

each("[data-filters]", (box) => {
  box.oninput = () => {
    const words = box.value.toLowerCase().split(/\s+/);
    for (const row of document.getElementById(box.dataset.filters).tBodies[0].rows) {
      const text = Array.from(row.cells, (cell) => cell.textContent.toLowerCase()).join(" ");
      row.hidden = !words.every((word) => text.includes(word));
    }
  };
});

each("[data-shows]", (box) => {
  box.onchange = () => (document.getElementById(box.dataset.shows).hidden = !box.checked);
});

each("[data-regions] .matrix", (image) => {
  const names = JSON.parse(image.closest("[data-regions]").dataset.regions);
  const at = (share) => names[Math.max(0, Math.min(Math.floor(share * names.length), names.length - 1))];
  image.onmousemove = ({ offsetX, offsetY }) => {
    const edge = `${at(offsetY / image.clientHeight)} – ${at(offsetX / image.clientWidth)}`;
    image.parentElement.querySelector("output").textContent = edge;
  };
});

document.onkeydown = (event) => {
  const rel = { ArrowLeft: "prev", ArrowRight: "next" }[event.key];
  if (rel && !event.altKey && !event.metaKey) document.querySelector(`a[rel=${rel}]`)?.click();
};
