// A word that ends in a digit is a whole value, and one that starts with a name a whole name: k=1 is not topk=1024.
function patternsOf(text) {
  return text.split(/\s+/).filter(Boolean).map((word) => {
    const before = /^(\d|\w+=)/.test(word) ? "(?<![\\d_]|[a-z](?!\\d))" : "";
    return new RegExp(before + word.replace(/\W/g, "\\$&") + (/\d$/.test(word) ? "(?!\\d)" : ""), "i");
  });
}
