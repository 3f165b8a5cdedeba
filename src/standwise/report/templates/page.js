// What every report needs: builders of elements, searches, the tabs, and a cue on tables that scroll.
// The page joins its scripts into one, so each can use the names of those before it.

// Return a new HTML element. Children that are strings stay text, and are never read as markup.
function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// Return a new SVG element.
function svgElement(tag, attributes = {}, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const formatCount = (count) => count.toLocaleString("en");
const clamp = (value, lowest, highest) => Math.min(Math.max(value, lowest), highest);
// The steps right and down that each arrow key takes on a map.
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const isUpperLimit = (text) => text.startsWith("up to");

// Return the nodes for a text of intervals.py, such as "320±11" or "7 (0–72)", with its limits in
// smaller type.
function estimateNodes(text) {
  if (isUpperLimit(text)) return [element("small", {}, text)];
  const [value, limits] = text.split(/(?=±| \()/);
  return limits ? [value, element("small", {}, limits.replace("±", " ±\u00a0"))] : [value];
}

// Return the whole numbers that `pack` in packing.py turned into this text.
async function unpack(text) {
  const characters = atob(text);
  const packed = new Uint8Array(characters.length);
  for (let index = 0; index < packed.length; index++) packed[index] = characters.charCodeAt(index);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const count = bytes.length / 4;
  return new Int32Array(count).map(
    (_, index) => bytes[index] | (bytes[count + index] << 8) | (bytes[2 * count + index] << 16) | (bytes[3 * count + index] << 24),
  );
}

// Return the name in an address that ends like "#stand=S05", or null if it has none of this kind.
const addressedName = (kind) => new URLSearchParams(location.hash.slice(1)).get(kind);

// Return a name without case, accents, separators and leading zeros, so that "s5" finds S05 and
// S-05, and "foret" finds Forêt.
const searchKey = (name) =>
  name.normalize("NFD").toLowerCase().replace(/(^|\D)0+(?=\d)/g, "$1").replace(/[\p{M}\s_-]/gu, "");
const searchKeysOf = new Map();

// Return the search key of a typed text, and tests of whether the name at a position matches it.
function nameQuery(text, names) {
  const typed = text.trim().toLowerCase();
  const key = searchKey(typed) || typed;
  if (key && !searchKeysOf.has(names)) searchKeysOf.set(names, names.map(searchKey));
  const keys = searchKeysOf.get(names);
  return {
    key,
    isLiteral: (position) => names[position].toLowerCase() === typed,
    isExact: (position) => keys[position] === key,
    matches: (position) => keys[position].includes(key) || names[position].toLowerCase().includes(typed),
  };
}

// Let Enter in a search box open its only match, or the only one that has just the typed name.
function openWithEnter(box, names, findMatches, addressOf) {
  box.onkeydown = (event) => {
    const query = nameQuery(box.value, names);
    if (event.key !== "Enter" || event.isComposing || !query.key) return;
    event.preventDefault();
    const matches = findMatches();
    const only = [matches, matches.filter(query.isExact), matches.filter(query.isLiteral)].find(({ length }) => length === 1);
    if (only) location.hash = addressOf(only[0]);
  };
}

// Show the tab at position `chosen` in a section, and hide its other tabs.
function showTab(section, chosen) {
  section.querySelectorAll(".tabs button").forEach((button, index) => {
    button.setAttribute("aria-pressed", index === chosen);
    button.onclick = () => showTab(section, index);
  });
  section.querySelectorAll(".tab").forEach((tab, index) => {
    tab.classList.toggle("away", index !== chosen);
  });
}
for (const tabs of document.querySelectorAll(".tabs")) showTab(tabs.closest("section"), 0);

// The annex's button prints it without the rest of the report.
document.getElementById("print-annex")?.addEventListener("click", () => {
  document.body.classList.add("only-annex");
  print();
});
addEventListener("afterprint", () => document.body.classList.remove("only-annex"));

// A table that is wider than its place says so, and can be scrolled by keyboard.
for (const box of document.querySelectorAll(".scroll")) {
  const cue = element("p", { className: "note cue scripted", hidden: true }, "Scroll sideways for more columns →");
  box.before(cue);
  const watcher = new ResizeObserver(() => {
    cue.hidden = box.scrollWidth <= box.clientWidth + 1;
    box.tabIndex = cue.hidden ? -1 : 0;
  });
  for (const node of [box, box.firstElementChild]) watcher.observe(node);
}
