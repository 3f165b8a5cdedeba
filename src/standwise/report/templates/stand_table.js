// The table of stands, with its sorting, filters, search and pages.
// `data` is the stand_data of page.py, and a `stand` is a position in its lists.

const PAGE_ROWS = 50;
const MAX_PRINTED_ROWS = 5000;
const MIN_SPECIES_LETTERS = 3; // Fewer letters are more likely the start of a stand's name.
const data = JSON.parse(document.getElementById("data").textContent);
const section = document.getElementById("stands");
const standTable = document.getElementById("stand-table");
const headings = [...standTable.tHead.rows[0].cells];
const search = section.querySelector("[type=search]");
const filters = [...section.querySelectorAll("[data-filter]")];
const basisChooser = document.getElementById("stand-basis");
const doubtful = new Set(data.doubtful);
const mappedTexts = data.columns.mapped_pct.figures.split("|");
const isUnmapped = (stand) => mappedTexts[stand] === "0%";
// The table's state: its columns, all stands in their sorted order (at first with the unmapped
// last), the position of the heading that they are sorted by, and the page.
const view = {
  columns: data.keys.map((key) => data.columns[key]),
  order: [...data.names.keys()].sort((a, b) => isUnmapped(a) - isUnmapped(b)),
  sortedBy: -1,
  page: 0,
};

const addressOf = (stand) => `#stand=${encodeURIComponent(data.names[stand])}`;

// Return the text that a column shows for a stand.
function textOf(column, stand) {
  if (column.names) return column.names[column.ranks[stand]] ?? "–";
  column.texts ??= column.figures.split("|");
  return column.texts[stand];
}

// Sort by the heading at this position; 0 is the stands' names. Numbers start with the largest and
// words with A, and a second click reverses the order.
function sortBy(position) {
  const before = headings[position].getAttribute("aria-sort");
  const ascending = before ? before === "descending" : !view.columns[position - 1]?.figures;
  headings.forEach((heading) => heading.removeAttribute("aria-sort"));
  headings[position].setAttribute("aria-sort", ascending ? "ascending" : "descending");
  view.sortedBy = position;
  sortStands();
  showPage(0);
}

// Put the stands in the order that the marked heading shows. Those without a value come last.
function sortStands() {
  const column = view.columns[view.sortedBy - 1];
  const sign = headings[view.sortedBy].getAttribute("aria-sort") === "ascending" ? 1 : -1;
  if (column) {
    const { ranks } = column;
    // A rank of -1 is a missing value. The ranks decide only if both stands have one, or neither.
    view.order.sort((a, b) => (ranks[a] < 0) - (ranks[b] < 0) || sign * (ranks[a] - ranks[b]));
  } else {
    const { compare } = new Intl.Collator("en", { numeric: true });
    view.order.sort((a, b) => sign * compare(data.names[a], data.names[b]));
  }
}

// Show the amounts per area or as totals, as the reader has chosen, and sort by what is shown.
function changeBasis() {
  view.columns = data.keys.map((key, position) => {
    const column = data.columns[key];
    if (!column.total) return column;
    const shown = basisChooser.selectedIndex ? column.total : column;
    headings[position + 1].querySelector("small").textContent = shown.unit;
    return shown;
  });
  if (view.sortedBy >= 0) sortStands();
  showPage(0);
}

// Return whether a search key begins at any word of a species' label, such as "Red spruce (PIRU)".
// A short key or a number must be a whole word.
function namesSpecies(typedKey, { label }) {
  const words = label.split(/[\s_()-]+/).map(searchKey);
  if (typedKey.length < MIN_SPECIES_LETTERS || /^\d+$/.test(typedKey)) return words.includes(typedKey);
  return words.some((_, first) => words.slice(first).join("").startsWith(typedKey));
}

// Return a map from each stand that has a searched species to its share of them, and their names.
function standsOfSpecies(typedKey) {
  const found = new Map();
  for (const species of data.species.filter((species) => namesSpecies(typedKey, species))) {
    species.stands.forEach((stand, index) => {
      const { share, texts } = found.get(stand) ?? { share: 0, texts: [] };
      const percent = species.percents[index];
      found.set(stand, { share: share + percent, texts: [...texts, `${species.label} ${percent}%`] });
    });
  }
  return found;
}

// Return the stands that pass the filters and the search, in sorted order with exact matches first.
// Unless the reader has sorted the table, the stands of a species follow by their share of it.
function matchingStands() {
  let stands = view.order;
  for (const { selectedIndex, dataset } of filters) {
    const { ranks } = data.columns[dataset.filter];
    // A filter's first option lets every stand pass. The others are in the order of the ranks.
    if (selectedIndex) stands = stands.filter((stand) => ranks[stand] === selectedIndex - 1);
  }
  const query = nameQuery(search.value, data.names);
  view.bySpecies = query.key ? standsOfSpecies(query.key) : new Map();
  if (!query.key) return stands;
  const share = (stand) => (view.sortedBy < 0 ? (view.bySpecies.get(stand)?.share ?? Number.MAX_VALUE) : 0);
  return stands
    .filter((stand) => query.matches(stand) || view.bySpecies.has(stand))
    .sort((a, b) => query.isExact(b) - query.isExact(a) || share(b) - share(a));
}

// Return a stand's table row. If the stand has a sheet, a click anywhere on the row opens it.
function rowOf(stand) {
  const name = data.names[stand];
  const label = [data.sheets ? element("a", { href: addressOf(stand) }, name) : name];
  if (doubtful.has(stand)) label.push(element("span", { className: "mark", title: "Has cautions" }, "!"));
  const species = view.bySpecies.get(stand);
  if (species) label.push(element("small", {}, species.texts.join(", ")));
  const cells = view.columns.map((column, position) => {
    const text = textOf(column, stand);
    const { className } = headings[position + 1];
    return element("td", { className }, ...(column.names ? [text] : estimateNodes(text)));
  });
  const row = element("tr", {}, element("th", { scope: "row" }, ...label), ...cells);
  if (data.sheets) row.onclick = (event) => event.target.href || label[0].click();
  return row;
}

// Fill the table with `count` of these stands from position `first`, and say which are shown.
function showRows(stands, first, count) {
  const shown = stands.slice(first, first + count);
  standTable.tBodies[0].replaceChildren(...shown.map(rowOf));
  standTable.dispatchEvent(new CustomEvent("rows", { detail: shown }));
  const chosen = filters.filter((filter) => filter.selectedIndex).map((filter) => filter.value);
  const terms = [...chosen, search.value.trim()].filter(Boolean).map((term) => `“${term}”`);
  section.querySelector("output").value = stands.length
    ? `Stands ${formatCount(first + 1)} to ${formatCount(first + shown.length)} of ${formatCount(stands.length)}` +
      (terms.length ? ` that match ${terms.join(" and ")}` : "")
    : "No stand matches";
}

// Show one page of the matching stands, counted from 0.
function showPage(page) {
  const stands = matchingStands();
  view.page = page;
  showRows(stands, page * PAGE_ROWS, PAGE_ROWS);
  const [previous, next] = section.querySelectorAll("[data-turn]");
  previous.disabled = page === 0;
  next.disabled = (page + 1) * PAGE_ROWS >= stands.length;
  previous.hidden = next.hidden = stands.length <= PAGE_ROWS;
}

// Search the table for a name, with no filter, and scroll to the result.
function findInTable(name) {
  search.value = name;
  for (const filter of filters) filter.selectedIndex = 0;
  showPage(0);
  section.scrollIntoView();
}

// If the address names a stand that has no sheet, show its row.
function followAddressToTable() {
  const name = addressedName("stand");
  if (name !== null && !(data.sheets && data.names.includes(name))) findInTable(name);
}

headings.forEach((heading, position) => (heading.onclick = () => sortBy(position)));
for (const button of section.querySelectorAll("[data-turn]")) {
  button.onclick = () => {
    showPage(view.page + Number(button.dataset.turn));
    section.scrollIntoView();
  };
}
for (const control of [search, ...filters]) control.oninput = () => showPage(0);
if (basisChooser) basisChooser.onchange = changeBasis;
if (data.sheets) openWithEnter(search, data.names, matchingStands, addressOf);
section.querySelector("[type=checkbox]")?.addEventListener("change", (event) => {
  standTable.classList.toggle("wide", event.target.checked);
});
addEventListener("beforeprint", () => {
  if (!document.querySelector("dialog[open]")) showRows(matchingStands(), 0, MAX_PRINTED_ROWS);
});
addEventListener("afterprint", () => showPage(view.page));
addEventListener("hashchange", followAddressToTable);
showPage(0);
followAddressToTable();
