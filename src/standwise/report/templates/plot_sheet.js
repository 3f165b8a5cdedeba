// The list of plots, worst first, and a plot's sheet.
// `plotData` is the PlotSheets of plot_sheets.py, and a `plot` is a position in its lists.

const plotList = document.getElementById("plot-list");
const plotSearch = plotList.querySelector("[type=search]");
const errorChooser = plotList.querySelector("select");
const showAllPlots = plotList.querySelector("[type=checkbox]");
const plotSheet = document.getElementById("plot-sheet");
const plotAddressOf = (plot) => `#plot=${encodeURIComponent(plotData.names[plot])}`;
const chosenErrors = () => plotData.attributes[errorChooser.selectedIndex];
// Return the number that begins a text such as "−1,234.5±16", or NaN if it is missing.
const numberIn = (text) => parseFloat(text.replaceAll(",", "").replace("−", "-"));

// Return the texts of an attribute's observed values, predictions and errors, as three lists.
const errorTexts = (attribute) =>
  (attribute.texts ??= [attribute.observed, attribute.predicted, attribute.errors].map((texts) => texts.split("|")));

// Return the table cells of a plot's observed value, prediction and error.
const errorCells = (attribute, plot) => errorTexts(attribute).map((texts) => element("td", {}, ...estimateNodes(texts[plot])));

// Return the plots that match the search, from the largest error down.
function matchingPlots() {
  const query = nameQuery(plotSearch.value, plotData.names);
  const { order } = chosenErrors();
  return query.key ? order.filter(query.matches).sort((a, b) => query.isExact(b) - query.isExact(a)) : order;
}

// Fill the list with the first of the matching plots, or with all of them.
function listPlots() {
  const [plots, attribute] = [matchingPlots(), chosenErrors()];
  const shown = showAllPlots?.checked ? plots : plots.slice(0, Number(plotList.dataset.rows));
  const rows = shown.map((plot) => {
    const link = element("a", { href: plotAddressOf(plot) }, plotData.names[plot]);
    const remark = plotData.remarks[plot];
    const marks = remark ? [element("span", { className: "mark", title: remark }, "!")] : [];
    const row = element("tr", {}, element("th", { scope: "row" }, link, ...marks), ...errorCells(attribute, plot));
    row.onclick = (event) => event.target.href || link.click();
    return row;
  });
  plotList.querySelector("tbody").replaceChildren(...rows);
  const unit = attribute.unit ? ` (${attribute.unit})` : "";
  plotList.querySelector("output").value = plots.length
    ? `${attribute.label}${unit} on ${formatCount(shown.length)} of ${formatCount(plotData.names.length)} plots`
    : "No plot matches";
}

// Draw a plot from the side and from above, unless another plot is opened in the meantime.
async function drawPlot(plot) {
  const [figure, picture] = [document.getElementById("plot-views"), pictures.plots[plot]];
  figure.hidden = true;
  document.getElementById("no-picture").hidden = Boolean(picture);
  if (!picture) return;
  const [returns, trees] = [await returnsOf(picture), treesOf(picture)];
  if (addressedName("plot") !== plotData.names[plot]) return;
  const [views, keys, note] = figure.children;
  views.replaceChildren(...[sideView, viewFromAbove].map((draw) => draw(picture, returns, trees)).filter(Boolean));
  keys.replaceChildren(...treeKeys(trees));
  note.textContent = pictureNote(picture, returns, trees).join(" ");
  figure.hidden = false;
}

// Fill the sheet with a plot's facts, remark, pictures, and observed and predicted values.
function fillPlotSheet(plot) {
  document.getElementById("plot-name").textContent = `Plot ${plotData.names[plot]}`;
  const facts = plotData.facts[plot].split("\t").map((text, index) => [plotData.fact_headings[index], text]);
  plotSheet.querySelector(".facts").replaceChildren(
    ...facts.filter(([, text]) => text).map(([heading, text]) => element("li", {}, `${heading} `, element("b", {}, text))),
  );
  Object.assign(plotSheet.querySelector(".cautions"), { textContent: plotData.remarks[plot], hidden: !plotData.remarks[plot] });
  [...plotSheet.querySelector("tbody").rows].forEach((row, index) => {
    row.replaceChildren(row.cells[0], ...errorCells(plotData.attributes[index], plot));
  });
  const attribute = chosenErrors();
  const [observed, predicted] = errorTexts(attribute);
  const pairs = predicted.map((text, index) => [numberIn(text), numberIn(observed[index])]);
  const scatter = document.getElementById("plot-scatter");
  scatter.hidden = !pairs[plot].every(Number.isFinite);
  scatter.querySelector("b").textContent = attribute.label;
  scatter.lastElementChild.replaceChildren(scatterChart(pairs, plot, attribute.unit));
  const [figure, diameters] = [document.getElementById("plot-diameters"), pictures.plots[plot]?.diameters];
  figure.hidden = !diameters?.length;
  if (!figure.hidden) figure.lastElementChild.replaceChildren(plotDiameterChart(diameters));
  drawPlot(plot);
}

for (const control of plotList.querySelectorAll("input, select")) control.oninput = listPlots;
openWithEnter(plotSearch, plotData.names, matchingPlots, plotAddressOf);
listPlots();
connectSheet(plotSheet, {
  kind: "plot",
  names: plotData.names,
  fill: fillPlotSheet,
  order: (plot) => [matchingPlots(), chosenErrors().order].find((plots) => plots.includes(plot)),
  table: "#plot-list",
});
