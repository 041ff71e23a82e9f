// Sorts the tables of trials. All else on the page works without scripts.
"use strict";

// Laying out thousands of rows takes seconds, so they come in batches as the table scrolls.
const BATCH = 200;

const collator = new Intl.Collator("en", { numeric: true });

/** A number, a text, or null for a cell with nothing to sort by. */
function keyOf(cell) {
  const text = cell.dataset.key ?? cell.textContent.trim();
  if (text === "") return null;
  return Number.isNaN(Number(text)) ? text : Number(text);
}

/** `rows` by their cells in `column`; `sign` is 1 for ascending order and -1 for descending. */
function sorted(rows, column, sign) {
  const keyed = rows.map((row) => [keyOf(row.cells[column]), row]);
  keyed.sort(([a], [b]) => {
    // Empty cells come last in either direction.
    if (a === null || b === null) return (a === null) - (b === null);
    const areNumbers = typeof a === "number" && typeof b === "number";
    return sign * (areNumbers ? a - b : collator.compare(a, b));
  });
  return keyed.map(([, row]) => row);
}

for (const box of document.querySelectorAll(".sortable")) {
  const body = box.querySelector("tbody");
  const headings = box.querySelectorAll("th");
  let rows = Array.from(body.rows);
  const showUpTo = (end) => rows.slice(body.rows.length, end).forEach((row) => body.append(row));
  const showFirst = () => body.replaceChildren(...rows.slice(0, BATCH));

  showFirst();
  box.addEventListener("scroll", () => {
    const isNearEnd = box.scrollTop + 3 * box.clientHeight > box.scrollHeight;
    if (isNearEnd) showUpTo(body.rows.length + BATCH);
  });
  addEventListener("beforeprint", () => showUpTo(rows.length));

  for (const heading of headings) {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    button.addEventListener("click", () => {
      const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      for (const other of headings) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      rows = sorted(rows, heading.cellIndex, sign);
      showFirst();
      box.scrollTop = 0;
    });
  }
}
