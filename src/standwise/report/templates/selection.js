// Selecting stands on the map and in the table, and the bars that say what is selected.

const selected = new Set();
let changeCount = 0;
const selectionBars = [...document.querySelectorAll(".selection-bar")];
const selectedPath = mapSvg.querySelector(".selected");
const selectMode = document.getElementById("select-on-map");
const matchButton = document.getElementById("select-matching");
const standsText = (count) => `${formatCount(count)} ${count === 1 ? "stand" : "stands"}`;
const areaText = ({ area }, hectares) => `${numberText(hectares * area.factor, area.decimals)} ${area.unit}`;

// Return the `mean` and the `total` of a figure as they are shown: the estimate, its standard error and its limits.
function inShownUnits(row, { mean, se, low, high }, hectares) {
  const means = [mean, se, low, high].map((figure) => figure * row.factor);
  return { mean: means, total: means.map((figure) => figure * hectares * row.areasPerHa) };
}

// Return the texts of one row of the selection's table: its mean, its total, and that of each species.
function rowTexts(sums, row, { figures, mappedHa }) {
  const text = ([value, , low, high], decimals) => intervalText(value, low, high, decimals, sums.maxLopsidedness);
  const bySpecies = figures[row.amount].map((figure) => inShownUnits(row, figure, mappedHa));
  const { mean, total } = bySpecies.at(-1);
  const decimals = totalDecimals(total[0], row.decimals);
  const species = sums.species.map((position) => (row.isDivided ? text(bySpecies[position].total, decimals) : ""));
  return [text(mean, row.decimals), text(total, decimals), ...species];
}

// Put a line of text into both bars.
function showStatus(...nodes) {
  const line = element("span", {}, ...nodes);
  for (const bar of selectionBars) bar.querySelector("[role=status]").replaceChildren(line.cloneNode(true));
}

// Say in the bars how many stands are selected, and what they hold of the leading amount.
async function describeSelection() {
  if (!selected.size) return showStatus("No stand is selected.");
  const count = element("b", {}, `${standsText(selected.size)} selected`);
  if (!loadingSums) showStatus(count);
  const change = changeCount;
  const sums = await loadSums();
  if (change !== changeCount) return; // The selection has changed again while the data was unpacked.
  const [total, [row]] = [totalOfStands(sums, selected), sums.rows];
  if (!total.figures) return showStatus(count, ", not mapped");
  const figure = estimateNodes(rowTexts(sums, row, total)[1]);
  showStatus(count, `, ${areaText(sums, total.mappedHa)}. ${row.label} `, ...figure, ` ${row.totalUnit}`);
}

// Let the button of the table offer to select the stands that match, or else to deselect them.
function offerMatchingStands() {
  const stands = matchingStands();
  const isDone = stands.length > 0 && stands.every((stand) => selected.has(stand));
  const which = stands.length === data.names.length ? "all" : `the ${formatCount(stands.length)} found`;
  matchButton.textContent = `${isDone ? "Deselect" : "Select"} ${which}`;
  matchButton.disabled = !stands.length;
  matchButton.onclick = () => select(stands, !isDone);
}

// Add some stands to the selection or take them out, and show it everywhere.
function select(stands, isSelected) {
  for (const stand of stands) selected[isSelected ? "add" : "delete"](stand);
  for (const box of standTable.querySelectorAll(".pick input")) box.checked = selected.has(Number(box.value));
  selectedPath.setAttribute("d", [...selected].map((stand) => standPaths[stand].getAttribute("d")).join(""));
  // Unlike a disabled button, these keep the keyboard's focus.
  for (const button of document.querySelectorAll("[data-totals], [data-clear]")) button.ariaDisabled = !selected.size;
  offerMatchingStands();
  changeCount++;
  describeSelection();
}

const toggleStand = (stand) => select([stand], !selected.has(stand));

// Give each row of the table a box that selects its stand.
standTable.addEventListener("rows", ({ detail: stands }) => {
  stands.forEach((stand, index) => {
    const properties = { type: "checkbox", value: stand, checked: selected.has(stand), ariaLabel: `Select ${data.names[stand]}` };
    const box = element("input", { ...properties, onchange: () => toggleStand(stand) });
    const label = element("label", { className: "pick", onclick: (event) => event.stopPropagation() }, box);
    standTable.tBodies[0].rows[index].cells[0].append(label);
  });
  offerMatchingStands();
});

// While its button is pressed, or with Shift, Ctrl or ⌘, the map selects a stand and does not open it.
mapSvg.addEventListener("stand", (event) => {
  const { stand, cause } = event.detail;
  if (selectMode.ariaPressed !== "true" && !(cause.shiftKey || cause.ctrlKey || cause.metaKey)) return;
  event.preventDefault();
  toggleStand(stand);
});
mapSvg.addEventListener("keydown", (event) => {
  if (event.key !== " " || camera.stand < 0) return;
  event.preventDefault();
  toggleStand(camera.stand);
});
selectMode.onclick = () => (selectMode.ariaPressed = selectMode.ariaPressed !== "true");
for (const bar of selectionBars) {
  bar.querySelector("[data-clear]").onclick = () => select([...selected], false);
  bar.querySelector("[data-totals]").onclick = () => {
    const names = [...selected].sort((a, b) => a - b).map((stand) => ["id", data.names[stand]]);
    if (names.length) location.hash = new URLSearchParams([["selection", "totals"], ...names]);
  };
}
showPage(view.page);
