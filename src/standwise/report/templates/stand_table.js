const PAGE_ROWS = 50;
const section = document.getElementById("stands");
const standTable = document.getElementById("stand-table");
const headings = [...standTable.tHead.rows[0].cells];
const search = section.querySelector("input");
const shapes = [...document.getElementById("stand-shapes").children];
const stands = [...standTable.tBodies[0].rows].map((row, index) => ({
  index,
  row,
  name: row.cells[0].textContent,
  detail: null,
}));
const isUnmapped = (stand) => data.classes.every((classes) => classes[stand.index] < 0);
const view = { order: [...stands].sort((a, b) => isUnmapped(a) - isUnmapped(b)), page: 0 };

// What a cell sorts by: the number that it shows, or NaN for a dash.
function valueOf(stand, column) {
  const text = stand.row.cells[column].firstChild.data;
  const nudge = { "<": -0.5, ">": 0.5 }[text[0]] ?? 0;
  return parseFloat(text.replace(/[,<>]/g, "").replace("−", "-")) + nudge;
}

function sortBy(column) {
  const before = headings[column].getAttribute("aria-sort");
  const ascending = before ? before === "descending" : column === 0;
  const sign = ascending ? 1 : -1;
  headings.forEach((heading) => heading.removeAttribute("aria-sort"));
  headings[column].setAttribute("aria-sort", ascending ? "ascending" : "descending");
  if (column === 0) {
    const names = new Intl.Collator("en", { numeric: true });
    view.order.sort((a, b) => sign * names.compare(a.name, b.name));
  } else {
    const values = stands.map((stand) => valueOf(stand, column));
    const compare = (a, b) => isNaN(a) - isNaN(b) || sign * (a - b) || 0;
    view.order.sort((a, b) => compare(values[a.index], values[b.index]));
  }
  showPage(0);
}

function matching() {
  const wanted = search.value.trim().toLowerCase();
  return view.order.filter((stand) => stand.name.toLowerCase().includes(wanted));
}

function showRows(shown) {
  for (const { row, index } of shown) {
    if (distributions && !row.lastChild.firstChild) row.lastChild.append(sparkline(index));
  }
  const rows = shown.flatMap(({ row, detail }) => (detail ? [row, detail] : [row]));
  standTable.tBodies[0].replaceChildren(...rows);
}

function showPage(page) {
  const found = matching();
  const first = page * PAGE_ROWS;
  const last = Math.min(first + PAGE_ROWS, found.length);
  view.page = page;
  showRows(found.slice(first, last));
  section.querySelector("output").value = found.length
    ? `Stands ${figure(first + 1)} to ${figure(last)} of ${figure(found.length)}`
    : "No stand matches";
  const [previous, next] = section.querySelectorAll("[data-turn]");
  previous.disabled = page === 0;
  next.disabled = last === found.length;
  previous.hidden = next.hidden = found.length <= PAGE_ROWS;
}

// The stand among its neighbours.
function locator(stand) {
  const box = shapes[stand.index].getBBox();
  const side = 2.5 * Math.max(box.width, box.height);
  const corner = [box.x + (box.width - side) / 2, box.y + (box.height - side) / 2];
  return shape(
    "svg",
    { class: "map locator", viewBox: [...corner, side, side].join(" "), "aria-hidden": true },
    shape("use", { href: "#stand-shapes" }),
    shape("path", { class: "chosen", d: shapes[stand.index].getAttribute("d") }),
  );
}

function detailOf(stand) {
  const species = distributions ? speciesOf(stand.index) : [];
  const parts = species.length
    ? [diameterChart(species), speciesTable(species)]
    : [element("p", { className: "note" }, "This stand has no tree list.")];
  if (shapes[stand.index].getAttribute("d")) parts.unshift(locator(stand));
  const cell = element("td", { colSpan: headings.length }, element("div", {}, ...parts));
  return element("tr", { className: "detail" }, cell);
}

function setOpen(stand, open) {
  stand.detail?.remove();
  stand.detail = open ? detailOf(stand) : null;
  stand.row.querySelector("button").setAttribute("aria-expanded", open);
  if (open) stand.row.after(stand.detail);
}

function revealStand(stand) {
  search.value = "";
  showPage(Math.floor(view.order.indexOf(stand) / PAGE_ROWS));
  setOpen(stand, true);
  stand.row.scrollIntoView({ block: "center" });
}

headings.forEach((heading, column) => {
  if (heading.querySelector("button")) heading.onclick = () => sortBy(column);
});
for (const stand of stands) stand.row.onclick = () => setOpen(stand, !stand.detail);
for (const button of section.querySelectorAll("[data-turn]")) {
  button.onclick = () => showPage(view.page + Number(button.dataset.turn));
}
search.oninput = () => showPage(0);
// Paper gets every stand, whatever the page or the search on the screen.
addEventListener("beforeprint", () => showRows(view.order));
addEventListener("afterprint", () => showPage(view.page));
showPage(0);
standTable.classList.add("paged");
