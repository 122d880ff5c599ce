"use strict";
const FIRST_ROWS = 15;

function enhance(box) {
  const table = box.querySelector("table");
  const filter = box.querySelector("input");
  const more = box.querySelector(".more");
  const entries = [...table.tBodies].map((body) => ({ body, text: searchText(body) }));
  let limit = FIRST_ROWS;

  function show() {
    const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    let matches = 0;
    for (const { body, text } of entries) {
      body.hidden = !words.every((word) => text.includes(word)) || ++matches > limit;
    }
    box.querySelector("[role=status]").textContent = `${Math.min(matches, limit)} of ${entries.length} shown`;
    more.hidden = matches <= limit;
    more.textContent = `Show all ${matches}`;
  }

  function sort(heading) {
    const numeric = heading.classList.contains("number");
    const was = heading.getAttribute("aria-sort");
    const descending = was ? was === "ascending" : numeric;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
    const collator = new Intl.Collator(undefined, { numeric: true });
    for (const entry of entries) {
      const cell = entry.body.rows[0].cells[heading.cellIndex];
      entry.key = numeric ? cell.dataset.value : cell.textContent;
    }
    entries.sort((a, b) => {
      // What was not measured goes last, whichever the direction.
      if (a.key === undefined || b.key === undefined) return (a.key === undefined) - (b.key === undefined);
      return (descending ? -1 : 1) * (numeric ? a.key - b.key : collator.compare(a.key, b.key));
    });
    for (const { body } of entries) table.insertBefore(body, table.tFoot);
    show();
  }

  table.tHead.addEventListener("click", (event) => {
    const heading = event.target.closest("th");
    if (heading) sort(heading);
  });
  filter.addEventListener("input", show);
  more.addEventListener("click", () => { limit = Infinity; show(); });
  box.querySelector(".controls").hidden = entries.length < 2;
  show();
}

// Cell by cell, so that no word is made of the end of one and the start of the next.
function searchText(body) {
  return [...body.querySelectorAll("tr:not(.inner) > td, .member > .name, dd")]
    .map((cell) => cell.textContent).join(" ").toLowerCase();
}

function expand(button) {
  const open = button.getAttribute("aria-expanded") !== "true";
  button.setAttribute("aria-expanded", open);
  for (const row of button.closest("tbody").querySelectorAll(".inner")) row.hidden = !open;
}

document.querySelectorAll(".sortable").forEach(enhance);
document.addEventListener("click", (event) => {
  if (event.target.matches("figure img")) event.target.classList.toggle("zoomed");
  const target = event.target.closest(".expand, a[href^='#case-']");
  if (target?.hash) document.querySelector(target.hash).open = true;
  else if (target) expand(target);
});
