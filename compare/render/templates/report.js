"use strict";
const FIRST_ROWS = 15;

function enhance(box) {
  const table = box.querySelector("table");
  const filter = box.querySelector("input");
  const more = box.querySelector(".more");
  const entries = [...table.tBodies].map((body) => ({ body, text: searchText(body) }));
  let limit = FIRST_ROWS;

  function show() {
    const patterns = patternsOf(filter.value);
    let matches = 0;
    for (const { body, text } of entries) {
      body.hidden = !patterns.every((pattern) => pattern.test(text)) || ++matches > limit;
    }
    box.querySelector("[role=status]").textContent =
      matches ? `${Math.min(matches, limit)} of ${entries.length} shown` : "Nothing matches.";
    more.hidden = matches <= limit;
    more.textContent = `Show all ${matches}`;
  }

  function sort(heading) {
    const { numeric, descending } = markSorted(heading);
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
  addEventListener("pageshow", () => setTimeout(show));  // after Back, the browser fills the box in again
  more.addEventListener("click", () => { limit = Infinity; show(); });
  box.querySelector(".controls").hidden = entries.length < 2;
  show();
}

// Cell by cell, so that no word is made of the end of one and the start of the next.
function searchText(body) {
  return [...body.querySelectorAll("tr:not(.inner) > td, .member > .name, dd")]
    .map((cell) => cell.textContent).join(" ");
}

function expand(button) {
  const open = button.getAttribute("aria-expanded") !== "true";
  button.setAttribute("aria-expanded", open);
  for (const row of button.closest("tbody").querySelectorAll(".inner")) row.hidden = !open;
}

function groupBy(choice) {
  for (const table of choice.closest(".groupings").querySelectorAll("[data-grouping]")) {
    table.hidden = table.dataset.grouping !== choice.value;
  }
}

function openCase(hash) {
  const found = document.getElementById(hash.slice(1));
  if (!found?.matches("details")) return;
  found.open = true;
  found.scrollIntoView();
}

document.querySelectorAll(".sortable").forEach(enhance);
for (const choice of document.querySelectorAll(".groupings select")) {
  choice.parentElement.hidden = false;
  choice.addEventListener("change", () => groupBy(choice));
  addEventListener("pageshow", () => setTimeout(groupBy, 0, choice));
  groupBy(choice);
}
openCase(location.hash);
addEventListener("hashchange", () => openCase(location.hash));
document.addEventListener("click", (event) => {
  if (event.target.matches("figure img")) event.target.classList.toggle("zoomed");
  const target = event.target.closest(".expand, a[href^='#case-']");
  if (target?.hash) openCase(target.hash);
  else if (target) expand(target);
});
