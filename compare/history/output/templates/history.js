// The page is whole without this: it adds the filter, sorting, the values under the pointer, and opening a link's target.
const runs = JSON.parse(document.getElementById("runs").textContent);
const filter = document.getElementById("filter");
const tip = document.getElementById("tip");

function applyFilter() {
  const patterns = patternsOf(filter.value);
  for (const item of document.querySelectorAll("[data-name]")) {
    item.hidden = !patterns.every((pattern) => pattern.test(item.dataset.name));
  }
  for (const part of document.querySelectorAll(".filtered")) part.hidden = !part.querySelector("[data-name]:not([hidden])");
  const count = document.querySelectorAll(".series:not([hidden])").length;
  document.getElementById("matches").textContent =
    !patterns.length ? "" : count ? `${count} of ${document.querySelectorAll(".series").length} series` : "No series matches.";
}
filter.hidden = false;
filter.addEventListener("input", applyFilter);
addEventListener("pageshow", () => setTimeout(applyFilter));  // after Back, the browser fills the box in again

function sortBy(heading) {
  const { numeric, descending } = markSorted(heading);
  const body = heading.closest("table").tBodies[0];
  const collator = new Intl.Collator(undefined, { numeric: true });
  const order = (a, b) => (numeric ? a.dataset.value - b.dataset.value : collator.compare(a.textContent, b.textContent));
  const cell = (row) => row.cells[heading.cellIndex];
  body.append(...[...body.rows].sort((a, b) => (descending ? -1 : 1) * order(cell(a), cell(b))));
}
for (const heading of document.querySelectorAll(".changes th")) heading.addEventListener("click", () => sortBy(heading));

function openChange(hash) {
  const change = document.getElementById(hash.slice(1));
  if (change?.matches("details")) change.open = true;
}
openChange(location.hash);
document.addEventListener("click", (event) => openChange(event.target.closest("a")?.getAttribute("href") ?? ""));

document.addEventListener("pointermove", (event) => {
  const chart = event.target.closest?.(".chart");
  const places = chart?.dataset.runs ? chart.dataset.runs.split(" ") : [];
  tip.hidden = !places.length;
  if (tip.hidden) return;
  const [first, last] = chart.dataset.period.split(" ").map(Number);
  const box = chart.getBoundingClientRect();
  const time = first + ((event.clientX - box.left) / box.width) * (last - first);
  const distance = (at) => Math.abs(runs[places[at]][0] - time);
  const nearest = places.reduce((best, _, at) => (distance(at) < distance(best) ? at : best), 0);
  tip.textContent = `${chart.dataset.values.split(" ")[nearest]} ${chart.dataset.unit}\n${runs[places[nearest]][1]}`;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${event.clientY + 14}px`;
});
