// A stand's sheet: one dialog, which is filled for whichever stand the page's address names.

const FIRST_SPECIES_COLUMN = 3;
const LOCATOR_PX = 240;
const PAGE_PX = 900; // The height that both A4 and Letter hold within their margins.
const sheet = document.getElementById("sheet");
const article = sheet.querySelector("article");
const sheetState = { stand: -1, cameFromReport: false, title: document.title };

// Draw the stand among its neighbours. If that is a close-up, add an inset of the whole map.
function drawLocator(stand) {
  const figure = document.getElementById("locator");
  const d = standPaths[stand].getAttribute("d");
  figure.hidden = !d;
  if (!d) return;
  const box = standPaths[stand].getBBox();
  // The closest zoom at which the view is still 1.3 times as wide as the stand.
  const closestLevel = Math.floor(Math.log2(fullWidth / (1.3 * Math.max(box.width, box.height, 1))));
  const level = clamp(closestLevel, 0, scaleBars.length - 1);
  const side = fullWidth / 2 ** level;
  const [x, y] = [box.x + box.width / 2, box.y + box.height / 2];
  const map = (className, viewBox, ...marks) =>
    svgElement("svg", { class: className, viewBox, role: "img" }, svgElement("use", { href: "#stand-shapes" }), ...marks);
  const closeUp = map(
    "map",
    [x - side / 2, y - side / 2, side, side].join(" "),
    svgElement("path", { class: "own", d }),
    svgElement("g", { class: "names" }),
  );
  closeUp.ariaLabel = "The stand among its neighbours";
  writeNames(closeUp, LOCATOR_PX);
  const inset = map("map inset", `0 0 ${fullWidth} ${fullHeight}`, svgElement("circle", { cx: x, cy: y, r: 1100 }));
  inset.ariaLabel = "Its place in the forest";
  figure.firstChild.replaceChildren(closeUp, ...(level ? [inset] : []));
  showScale(figure, level);
}

// Hide the columns of species that the stand lacks, which would push the others off a narrow screen.
function hideAbsentSpecies() {
  const [heads, ...rows] = sheet.querySelectorAll(".stock tr:not(.part)");
  for (let column = FIRST_SPECIES_COLUMN; column < heads?.cells.length; column++) {
    const isAbsent = rows.every((row) => !/\d/.test(row.cells[column].textContent));
    for (const row of [heads, ...rows]) row.cells[column].hidden = isAbsent;
  }
}

// Fill the sheet with a stand's figures, cautions, stock table, chart and locator map.
function fillSheet(stand) {
  const name = `Stand ${data.names[stand]}`;
  document.title = `${name} · ${sheetState.title}`;
  document.getElementById("sheet-name").textContent = name;
  for (const place of sheet.querySelectorAll("[data-column]")) {
    const column = data.columns[place.dataset.column];
    const text = textOf(column, stand);
    place.replaceChildren(...(column.names ? [text] : estimateNodes(text)));
  }
  const cautions = document.getElementById("own-cautions");
  cautions.hidden = !data.sheets.cautions[stand].length;
  cautions.firstChild.replaceChildren(...data.sheets.cautions[stand].map((text) => element("li", {}, text)));
  const cells = data.sheets.stocks[stand].split("|");
  sheet.querySelectorAll("tbody td").forEach((cell, index) => {
    cell.replaceChildren(...estimateNodes(cells[index]));
  });
  hideAbsentSpecies();
  document.getElementById("sheet-figures").hidden = isUnmapped(stand);
  document.getElementById("sheet-diameters").replaceChildren(...diameterFigure(stand));
  drawLocator(stand);
}

// Return the stand some steps after the open one in the sorted and filtered table, or undefined.
function adjacentStand(steps) {
  const matches = matchingStands();
  const order = matches.includes(sheetState.stand) ? matches : view.order;
  return order[order.indexOf(sheetState.stand) + steps];
}

// Open the sheet that the address names, or close it. So Back closes a sheet, and a link opens one.
function followAddress(event) {
  sheetState.stand = data.names.indexOf(addressedName());
  if (sheetState.stand < 0) {
    document.title = sheetState.title;
    return sheet.close();
  }
  fillSheet(sheetState.stand);
  for (const button of sheet.querySelectorAll("[data-step]")) {
    button.disabled = adjacentStand(Number(button.dataset.step)) === undefined;
  }
  if (!sheet.open) {
    sheetState.cameFromReport = Boolean(event);
    sheet.showModal();
  }
  sheet.scrollTop = 0;
}

// Return to where the reader came from, or to the table if a link led straight to the sheet.
function leaveSheet(event) {
  event.preventDefault();
  if (sheetState.cameFromReport) history.back();
  else location.replace("#stands");
}

sheet.oncancel = sheet.querySelector("[data-close]").onclick = leaveSheet;
sheet.querySelector("[data-print]").onclick = () => print();
for (const button of sheet.querySelectorAll("[data-step]")) {
  button.onclick = () => location.replace(addressOf(adjacentStand(Number(button.dataset.step))));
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
