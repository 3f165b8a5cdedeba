const PAGE_ROWS = 50;
const MOST_PRINTED = 5000;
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
const view = { order: [...data.names.keys()].sort((a, b) => isUnmapped(a) - isUnmapped(b)), page: 0 };

const whole = (count) => count.toLocaleString("en");
const addressOf = (stand) => `#stand=${encodeURIComponent(data.names[stand])}`;

function textOf(column, stand) {
  if (column.names) return column.names[column.ranks[stand]] ?? "–";
  column.texts ??= column.figures.split("|");
  return column.texts[stand];
}

function estimate(text) {
  const [value, margin] = text.split("±");
  return margin ? [value, element("small", {}, ` ±\u00a0${margin}`)] : [value];
}

function sortBy(position) {
  const column = columns[position - 1];
  const before = headings[position].getAttribute("aria-sort");
  const ascending = before ? before === "descending" : !column?.figures;
  const sign = ascending ? 1 : -1;
  headings.forEach((heading) => heading.removeAttribute("aria-sort"));
  headings[position].setAttribute("aria-sort", ascending ? "ascending" : "descending");
  if (column) {
    const { ranks } = column;
    view.order.sort((a, b) => (ranks[a] < 0) - (ranks[b] < 0) || sign * (ranks[a] - ranks[b]));
  } else {
    const { compare } = new Intl.Collator("en", { numeric: true });
    view.order.sort((a, b) => sign * compare(data.names[a], data.names[b]));
  }
  showPage(0);
}

// So that "s5" finds S05 and S-05, and "foret" finds Forêt.
const bare = (name) =>
  name.normalize("NFD").toLowerCase().replace(/(^|\D)0+(?=\d)/g, "$1").replace(/[\p{M}\s_-]/gu, "");

function matching() {
  let found = view.order;
  for (const { selectedIndex, dataset } of filters) {
    const { ranks } = data.columns[dataset.filter];
    if (selectedIndex) found = found.filter((stand) => ranks[stand] === selectedIndex - 1);
  }
  const typed = search.value.trim().toLowerCase();
  if (!typed) return found;
  const wanted = bare(typed) || typed;
  view.bareNames ??= data.names.map(bare);
  const isExact = (stand) => view.bareNames[stand] === wanted;
  return found
    .filter((it) => view.bareNames[it].includes(wanted) || data.names[it].toLowerCase().includes(typed))
    .sort((a, b) => isExact(b) - isExact(a));
}

function rowOf(stand) {
  const name = data.names[stand];
  const label = [data.sheets ? element("a", { href: addressOf(stand) }, name) : name];
  if (doubtful.has(stand)) label.push(element("span", { className: "mark", title: "Has cautions" }, "!"));
  const cells = columns.map((column, position) => {
    const text = textOf(column, stand);
    const { className } = headings[position + 1];
    return element("td", { className }, ...(column.names ? [text] : estimate(text)));
  });
  const row = element("tr", {}, element("th", { scope: "row" }, ...label), ...cells);
  if (data.sheets) row.onclick = (event) => event.target.href || label[0].click();
  return row;
}

function showRows(found, first, count) {
  const shown = found.slice(first, first + count);
  standTable.tBodies[0].replaceChildren(...shown.map(rowOf));
  const chosen = filters.filter((it) => it.selectedIndex).map((it) => it.value);
  const terms = [...chosen, search.value.trim()].filter(Boolean).map((term) => `“${term}”`);
  section.querySelector("output").value = found.length
    ? `Stands ${whole(first + 1)} to ${whole(first + shown.length)} of ${whole(found.length)}` +
      (terms.length ? ` that match ${terms.join(" and ")}` : "")
    : "No stand matches";
}

function showPage(page) {
  const found = matching();
  view.page = page;
  showRows(found, page * PAGE_ROWS, PAGE_ROWS);
  const [previous, next] = section.querySelectorAll("[data-turn]");
  previous.disabled = page === 0;
  next.disabled = (page + 1) * PAGE_ROWS >= found.length;
  previous.hidden = next.hidden = found.length <= PAGE_ROWS;
}

// An address that names a stand without a sheet leads to its row.
function findInTable(name) {
  search.value = name;
  for (const filter of filters) filter.selectedIndex = 0;
  showPage(0);
  section.scrollIntoView();
}

const addressedName = () => new URLSearchParams(location.hash.slice(1)).get("stand");
function followToTable() {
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
  if (!document.querySelector("dialog[open]")) showRows(matching(), 0, MOST_PRINTED);
});
addEventListener("afterprint", () => showPage(view.page));
addEventListener("hashchange", followToTable);
showPage(0);
followToTable();
