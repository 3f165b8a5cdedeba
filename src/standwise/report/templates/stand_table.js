// The table of stands, with its sorting, filters, search and pages.
// `data` is the stand_data of page.py, and a `stand` is a position in its lists.

const PAGE_ROWS = 50;
const MAX_PRINTED_ROWS = 5000;
const data = JSON.parse(document.getElementById("data").textContent);
const columns = data.keys.map((key) => data.columns[key]);
const section = document.getElementById("stands");
const standTable = document.getElementById("stand-table");
const headings = [...standTable.tHead.rows[0].cells];
const search = section.querySelector("[type=search]");
const filters = [...section.querySelectorAll("[data-filter]")];
const doubtful = new Set(data.doubtful);
const mappedTexts = data.columns.mapped_pct.figures.split("|");
const isUnmapped = (stand) => mappedTexts[stand] === "0%";
// The table's state: all stands in their sorted order, at first with the unmapped last, and the page.
const view = { order: [...data.names.keys()].sort((a, b) => isUnmapped(a) - isUnmapped(b)), page: 0 };

const formatCount = (count) => count.toLocaleString("en");
const addressOf = (stand) => `#stand=${encodeURIComponent(data.names[stand])}`;

// Return the text that a column shows for a stand.
function textOf(column, stand) {
  if (column.names) return column.names[column.ranks[stand]] ?? "–";
  column.texts ??= column.figures.split("|");
  return column.texts[stand];
}

// Return the nodes for a text such as "320±11", with the margin in smaller type.
function estimateNodes(text) {
  const [value, margin] = text.split("±");
  return margin ? [value, element("small", {}, ` ±\u00a0${margin}`)] : [value];
}

// Sort by the heading at this position; 0 is the stands' names. Numbers start with the largest and
// words with A, and a second click reverses the order. Stands without a value always come last.
function sortBy(position) {
  const column = columns[position - 1];
  const before = headings[position].getAttribute("aria-sort");
  const ascending = before ? before === "descending" : !column?.figures;
  const sign = ascending ? 1 : -1;
  headings.forEach((heading) => heading.removeAttribute("aria-sort"));
  headings[position].setAttribute("aria-sort", ascending ? "ascending" : "descending");
  if (column) {
    const { ranks } = column;
    // A rank of -1 is a missing value. The ranks decide only if both stands have one, or neither.
    view.order.sort((a, b) => (ranks[a] < 0) - (ranks[b] < 0) || sign * (ranks[a] - ranks[b]));
  } else {
    const { compare } = new Intl.Collator("en", { numeric: true });
    view.order.sort((a, b) => sign * compare(data.names[a], data.names[b]));
  }
  showPage(0);
}

// Return a name without case, accents, separators and leading zeros, so that "s5" finds S05 and
// S-05, and "foret" finds Forêt.
const searchKey = (name) =>
  name.normalize("NFD").toLowerCase().replace(/(^|\D)0+(?=\d)/g, "$1").replace(/[\p{M}\s_-]/gu, "");

// Return the stands that pass the filters and the search, in sorted order with exact matches first.
function matchingStands() {
  let stands = view.order;
  for (const { selectedIndex, dataset } of filters) {
    const { ranks } = data.columns[dataset.filter];
    // A filter's first option lets every stand pass. The others are in the order of the ranks.
    if (selectedIndex) stands = stands.filter((stand) => ranks[stand] === selectedIndex - 1);
  }
  const typed = search.value.trim().toLowerCase();
  if (!typed) return stands;
  const typedKey = searchKey(typed) || typed;
  view.searchKeys ??= data.names.map(searchKey);
  const isExact = (stand) => view.searchKeys[stand] === typedKey;
  return stands
    .filter((stand) => view.searchKeys[stand].includes(typedKey) || data.names[stand].toLowerCase().includes(typed))
    .sort((a, b) => isExact(b) - isExact(a));
}

// Return a stand's table row. If the stand has a sheet, a click anywhere on the row opens it.
function rowOf(stand) {
  const name = data.names[stand];
  const label = [data.sheets ? element("a", { href: addressOf(stand) }, name) : name];
  if (doubtful.has(stand)) label.push(element("span", { className: "mark", title: "Has cautions" }, "!"));
  const cells = columns.map((column, position) => {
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

// Return the name in an address that ends like "#stand=S05", or null if there is none.
const addressedName = () => new URLSearchParams(location.hash.slice(1)).get("stand");

// If the address names a stand that has no sheet, show its row.
function followAddressToTable() {
  const name = addressedName();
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
