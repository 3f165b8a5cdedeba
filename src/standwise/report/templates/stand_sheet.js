// A stand's sheet: one dialog, which is filled for whichever stand the page's address names.

const FIRST_SPECIES_COLUMN = 3;
const LOCATOR_PX = 240;
const sheet = document.getElementById("sheet");

// Draw a path of the map among its neighbours. If that is a close-up, add an inset of the whole map.
function drawLocator(figure, path, label) {
  const d = path.getAttribute("d");
  figure.hidden = !d;
  if (!d) return;
  const box = path.getBBox();
  // The closest zoom at which the view is still 1.3 times as wide as the path.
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
  closeUp.ariaLabel = label;
  writeNames(closeUp, LOCATOR_PX);
  const inset = map("map inset", `0 0 ${fullWidth} ${fullHeight}`, svgElement("circle", { cx: x, cy: y, r: 1100 }));
  inset.ariaLabel = "Its place in the forest";
  figure.firstChild.replaceChildren(closeUp, ...(level ? [inset] : []));
  showScale(figure, level);
}

// Hide the columns of species that the stand lacks, which would push the others off a narrow screen.
// A line below the table gives their upper limits instead.
function hideAbsentSpecies() {
  const line = document.getElementById("absent-species");
  if (!line) return;
  const [heads, ...rows] = sheet.querySelectorAll(".stock tr:not(.part)");
  const limits = [];
  for (let column = FIRST_SPECIES_COLUMN; column < heads.cells.length; column++) {
    const texts = rows.map((row) => row.cells[column].textContent);
    const isAbsent = texts.every((text) => isUpperLimit(text) || !/[1-9]/.test(text));
    for (const row of [heads, ...rows]) row.cells[column].hidden = isAbsent;
    const limit = texts[line.dataset.row];
    if (isAbsent && isUpperLimit(limit)) limits.push(`${heads.cells[column].textContent} ${limit}`);
  }
  line.hidden = !limits.length;
  line.firstElementChild.textContent = limits.join("; ");
}

// Fill in a stand's change since the earlier flight, and say if not all of it was compared.
function fillChange(stand) {
  const place = document.getElementById("sheet-change");
  const [remark, ...cells] = data.sheets.changes[stand].split("|");
  Object.assign(place.querySelector(".warning"), { textContent: remark, hidden: !remark });
  place.querySelector(".scroll").hidden = !cells.length;
  place.querySelectorAll("tbody td:not(.text)").forEach((cell, index) => {
    cell.replaceChildren(...estimateNodes(cells[index] ?? ""));
  });
}

// Fill the sheet with a stand's figures, cautions, stock table, chart and locator map.
function fillSheet(stand) {
  document.getElementById("sheet-name").textContent = `Stand ${data.names[stand]}`;
  for (const place of sheet.querySelectorAll("[data-column]")) {
    const column = data.columns[place.dataset.column];
    const text = textOf(column, stand);
    place.replaceChildren(...(column.names ? [text] : estimateNodes(text)));
  }
  const cautions = document.getElementById("own-cautions");
  cautions.hidden = !data.sheets.cautions[stand].length;
  cautions.firstChild.replaceChildren(...data.sheets.cautions[stand].map((text) => element("li", {}, text)));
  const cells = data.sheets.stocks[stand].split("|");
  sheet.querySelectorAll(".stock tbody td").forEach((cell, index) => {
    cell.replaceChildren(...estimateNodes(cells[index]));
  });
  hideAbsentSpecies();
  if (data.sheets.changes) fillChange(stand);
  document.getElementById("sheet-figures").hidden = isUnmapped(stand);
  document.getElementById("sheet-diameters").replaceChildren(...diameterFigure(stand));
  drawLocator(document.getElementById("locator"), standPaths[stand], "The stand among its neighbours");
}

connectSheet(sheet, {
  kind: "stand",
  names: data.names,
  fill: fillSheet,
  // Previous and Next follow the sorted and filtered table, if the open stand is in it.
  order: (stand) => [matchingStands(), view.order].find((stands) => stands.includes(stand)),
  table: "#stands",
});
