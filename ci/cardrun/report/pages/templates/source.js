// cardrun's additions to coverage.py's pages.

// The report rounds down, to two decimals, and these pages must not seem to disagree with it.
const percent = (covered, total) => `${total ? Math.floor((10000 * covered) / total) / 100 : 100}%`;
const showRatio = (cell) => (cell.textContent = percent(...cell.dataset.ratio.split(" ").map(Number)));
document.querySelectorAll("td[data-ratio]").forEach(showRatio);
// The filter works the totals out again.
new MutationObserver((changes) => changes.forEach((change) => showRatio(change.target)))
  .observe(document.body, { subtree: true, attributeFilter: ["data-ratio"] });
const ownPercent = document.currentScript.dataset.percent;
if (ownPercent) document.querySelector("h1 .pc_cov").textContent = ownPercent;

// The header changes its height once the page has scrolled, so this scrolls again after that.
function show(line) {
  const scroll = () => line.scrollIntoView({ block: "center" });
  scroll();
  setTimeout(scroll, 100);
}

let current = location.hash.startsWith("#t") && document.getElementById(location.hash.slice(1))?.closest("p");
if (current) addEventListener("load", () => show(current));

document.getElementById("next-change")?.addEventListener("click", () => {
  const changed = [...document.querySelectorAll("#source p[data-changed]")];
  const starts = changed.filter((line) => !line.previousElementSibling?.hasAttribute("data-changed"));
  const follows = (line) => !current || current.compareDocumentPosition(line) & Node.DOCUMENT_POSITION_FOLLOWING;
  current = starts.find(follows) ?? starts[0];

  document.querySelector(".n.highlight")?.classList.remove("highlight");
  current.querySelector(".n").classList.add("highlight");
  history.replaceState(null, "", current.querySelector(".n a").hash);
  show(current);
});
