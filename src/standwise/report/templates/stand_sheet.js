const FIRST_SPECIES = 3;
const LOCATOR_PX = 240;
const PAGE_PX = 900; // What both A4 and Letter hold within their margins.
const sheet = document.getElementById("sheet");
const article = sheet.querySelector("article");
const reading = { stand: -1, cameFromReport: false, title: document.title };

// The stand among its neighbours and, if those are not all, its place on the whole map.
function drawLocator(stand) {
  const figure = document.getElementById("locator");
  const d = shapes[stand].getAttribute("d");
  figure.hidden = !d;
  if (!d) return;
  const box = shapes[stand].getBBox();
  const fitting = Math.floor(Math.log2(fullWidth / (1.3 * Math.max(box.width, box.height, 1))));
  const level = clamp(fitting, 0, scaleBars.length - 1);
  const side = fullWidth / 2 ** level;
  const [x, y] = [box.x + box.width / 2, box.y + box.height / 2];
  const map = (className, viewBox, ...marks) =>
    shape("svg", { class: className, viewBox, role: "img" }, shape("use", { href: "#stand-shapes" }), ...marks);
  const near = map(
    "map",
    [x - side / 2, y - side / 2, side, side].join(" "),
    shape("path", { class: "own", d }),
    shape("g", { class: "names" }),
  );
  near.ariaLabel = "The stand among its neighbours";
  writeNames(near, LOCATOR_PX);
  const inset = map("map inset", `0 0 ${fullWidth} ${fullHeight}`, shape("circle", { cx: x, cy: y, r: 1100 }));
  inset.ariaLabel = "Its place in the forest";
  figure.firstChild.replaceChildren(near, ...(level ? [inset] : []));
  showScale(figure, level);
}

// Species that the stand lacks would push those that it has off a narrow screen.
function hideAbsentSpecies() {
  const [heads, ...rows] = sheet.querySelectorAll(".stock tr:not(.part)");
  for (let column = FIRST_SPECIES; column < heads?.cells.length; column++) {
    const isAbsent = rows.every((row) => !/\d/.test(row.cells[column].textContent));
    for (const row of [heads, ...rows]) row.cells[column].hidden = isAbsent;
  }
}

function fillSheet(stand) {
  const name = `Stand ${data.names[stand]}`;
  document.title = `${name} · ${reading.title}`;
  document.getElementById("sheet-name").textContent = name;
  for (const place of sheet.querySelectorAll("[data-column]")) {
    const column = data.columns[place.dataset.column];
    const text = textOf(column, stand);
    place.replaceChildren(...(column.names ? [text] : estimate(text)));
  }
  const cautions = document.getElementById("own-cautions");
  cautions.hidden = !data.sheets.cautions[stand].length;
  cautions.firstChild.replaceChildren(...data.sheets.cautions[stand].map((it) => element("li", {}, it)));
  const cells = data.sheets.stocks[stand].split("|");
  sheet.querySelectorAll("tbody td").forEach((cell, index) => {
    cell.replaceChildren(...estimate(cells[index]));
  });
  hideAbsentSpecies();
  document.getElementById("sheet-figures").hidden = isUnmapped(stand);
  document.getElementById("sheet-diameters").replaceChildren(...diameterFigure(stand));
  drawLocator(stand);
}

// In the order of the table, as it is sorted and filtered.
function neighbour(steps) {
  const found = matching();
  const order = found.includes(reading.stand) ? found : view.order;
  return order[order.indexOf(reading.stand) + steps];
}

// The address says which sheet is open, so that Back closes it and a link opens it.
function followAddress(event) {
  reading.stand = data.names.indexOf(addressedName());
  if (reading.stand < 0) {
    document.title = reading.title;
    return sheet.close();
  }
  fillSheet(reading.stand);
  for (const button of sheet.querySelectorAll("[data-step]")) {
    button.disabled = neighbour(Number(button.dataset.step)) === undefined;
  }
  if (!sheet.open) {
    reading.cameFromReport = Boolean(event);
    sheet.showModal();
  }
  sheet.scrollTop = 0;
}

function leaveSheet(event) {
  event.preventDefault();
  if (reading.cameFromReport) history.back();
  else location.replace("#stands");
}

sheet.oncancel = sheet.querySelector("[data-close]").onclick = leaveSheet;
sheet.querySelector("[data-print]").onclick = () => print();
for (const button of sheet.querySelectorAll("[data-step]")) {
  button.onclick = () => location.replace(addressOf(neighbour(Number(button.dataset.step))));
}
// A long sheet is measured as it will lie on paper, and shrunk to one page.
addEventListener("beforeprint", () => {
  if (!sheet.open) return;
  document.documentElement.classList.add("paper");
  article.style.zoom = "";
  article.style.zoom = Math.min(1, PAGE_PX / article.offsetHeight, article.offsetWidth / article.scrollWidth);
});
addEventListener("afterprint", () => {
  document.documentElement.classList.remove("paper");
  article.style.zoom = "";
});
addEventListener("hashchange", followAddress);
followAddress();
