// A word that ends in a digit is a whole value, and one that starts with a name a whole name: k=1 is not topk=1024.
function patternsOf(text) {
  return text.split(/\s+/).filter(Boolean).map((word) => {
    const before = /^(\d|\w+=)/.test(word) ? "(?<![\\d_]|[a-z](?!\\d))" : "";
    return new RegExp(before + word.replace(/\W/g, "\\$&") + (/\d$/.test(word) ? "(?!\\d)" : ""), "i");
  });
}

// A first click puts numbers largest first and text in order; each later one reverses that.
function markSorted(heading) {
  const numeric = heading.classList.contains("number");
  const was = heading.getAttribute("aria-sort");
  const descending = was ? was === "ascending" : numeric;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  return { numeric, descending };
}
