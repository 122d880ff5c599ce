// The page is whole without this: it adds the filter, the values under the pointer, and opening a linked change.
const runs = JSON.parse(document.getElementById("runs").textContent);
const filter = document.getElementById("filter");
const tip = document.getElementById("tip");

filter.hidden = false;
filter.addEventListener("input", () => {
  const words = filter.value.toLowerCase().split(/\s+/);
  for (const item of document.querySelectorAll("[data-name]")) {
    item.hidden = !words.every((word) => item.dataset.name.toLowerCase().includes(word));
  }
});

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
  const [left, right, first, last] = chart.dataset.axis.split(" ").map(Number);
  const x = new DOMPoint(event.clientX, event.clientY).matrixTransform(chart.getScreenCTM().inverse()).x;
  const time = first + ((x - left) / (right - left)) * (last - first);
  const distance = (at) => Math.abs(runs[places[at]][0] - time);
  const nearest = places.reduce((best, _, at) => (distance(at) < distance(best) ? at : best), 0);
  tip.textContent = `${chart.dataset.times.split(" ")[nearest]} ms\n${runs[places[nearest]][1]}`;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${event.clientY + 14}px`;
});
