// Sorts the tables of trials. All else on the page works without scripts.
"use strict";

const collator = new Intl.Collator("en", { numeric: true });

/** A number, a text, or null for a cell with nothing to sort by. */
function keyOf(cell) {
  const text = cell.dataset.key ?? cell.textContent.trim();
  if (text === "") return null;
  return Number.isNaN(Number(text)) ? text : Number(text);
}

function sortBy(heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");

  const body = heading.closest("table").tBodies[0];
  const rows = Array.from(body.rows, (row) => [keyOf(row.cells[heading.cellIndex]), row]);
  rows.sort(([a], [b]) => {
    // Empty cells come last in either direction.
    if (a === null || b === null) return (a === null) - (b === null);
    const areNumbers = typeof a === "number" && typeof b === "number";
    return sign * (areNumbers ? a - b : collator.compare(a, b));
  });
  // Taking rows one by one out of a table that is on the page is many times slower.
  body.replaceChildren();
  for (const [, row] of rows) body.append(row);
  heading.closest(".scroll").scrollTop = 0;
}

for (const heading of document.querySelectorAll(".sortable th")) {
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  button.addEventListener("click", () => sortBy(heading));
  heading.append(button);
}
