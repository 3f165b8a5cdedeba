// Reading a cell's value from a map, by pointer, finger or arrow keys.
// `readings` is the CellReadings of cell_readings.py, which explains squares.

const LONG_STEP = 10; // With Shift, an arrow key moves by this many squares.
const readings = JSON.parse(document.getElementById("readings").textContent);
const squareSide = readings.size[0] / readings.columns;
const markSide = Math.max(squareSide, readings.size[0] / 60); // A smaller mark would be hard to see.
const readingPrompt = `Point at the map, or use the arrow keys, to read ${readings.cells_across > 1 ? "its values" : "a cell"}.`;
// The column and row of the square that is pointed at. It stays when another attribute is chosen.
let pointedSquare = null;

// Return a map from the number of each square that has cells to its position in the readings.
async function squarePositions() {
  let square = 0;
  return new Map(Array.from(await unpack(readings.gaps), (gap, position) => [(square += gap), position]));
}

// Return the nodes that tell an attribute's value and margin in the square that is pointed at.
async function readingNodes(attribute) {
  // The figures are unpacked only when they are first needed, so that the page opens quickly.
  readings.positions ??= squarePositions();
  attribute.figures ??= Promise.all([attribute.values, attribute.margins].map(unpack));
  const [positions, figures] = await Promise.all([readings.positions, attribute.figures]);
  const position = positions.get(pointedSquare[1] * readings.columns + pointedSquare[0]);
  const digits = { minimumFractionDigits: attribute.decimals, maximumFractionDigits: attribute.decimals };
  const [value, margin] = figures.map((counts) =>
    position === undefined || counts[position] === readings.no_value
      ? null
      : (counts[position] * attribute.step).toLocaleString("en", digits).replace("-", "−"),
  );
  if (value === null) return ["No estimate here."];
  const across = readings.cells_across;
  if (across === 1) return ["This cell: ", element("b", {}, `${value}${margin ? ` ± ${margin}` : ""} ${attribute.unit}`)];
  const ofOneCell = margin ? `, each ± ${margin}` : "";
  return [`These ${across} by ${across} cells: about `, element("b", {}, `${value} ${attribute.unit}`), ofOneCell];
}

// Mark the square that is pointed at on the maps of one attribute, and write its reading.
async function showReading(group) {
  if (!pointedSquare) return;
  const nodes = await readingNodes(readings.attributes[group.dataset.readings]);
  for (const output of group.querySelectorAll(".reading")) {
    output.replaceChildren(...nodes.map((node) => node.cloneNode?.(true) ?? node));
  }
  const [x, y] = pointedSquare.map((index) => (index + 0.5) * squareSide - markSide / 2);
  for (const mark of group.querySelectorAll(".pointed")) {
    mark.setAttribute("d", `M${x} ${y}h${markSide}v${markSide}h${-markSide}z`);
  }
}

// Point at the square in this column and row, or at the nearest one on the map.
function pointAtSquare(group, column, row) {
  pointedSquare = [clamp(column, 0, readings.columns - 1), clamp(row, 0, readings.rows - 1)];
  showReading(group);
}

for (const group of document.querySelectorAll("[data-readings]")) {
  group.querySelectorAll(".reading").forEach((output, index) => {
    // Both maps of a pair show the reading, but a screen reader should say it once.
    if (index) output.ariaLive = "off";
    else output.append(readingPrompt);
  });
  for (const map of group.querySelectorAll(".map")) {
    map.append(svgElement("path", { class: "pointed" }));
    map.setAttribute("tabindex", 0);
    map.setAttribute("role", "application");
    map.onpointerdown = map.onpointermove = (event) => {
      const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(map.getScreenCTM().inverse());
      pointAtSquare(group, Math.floor(x / squareSide), Math.floor(y / squareSide));
    };
    map.onkeydown = (event) => {
      if (!(event.key in ARROWS) || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      // The first key points at the middle of the map.
      if (!pointedSquare) return pointAtSquare(group, readings.columns >> 1, readings.rows >> 1);
      const [right, down] = ARROWS[event.key].map((step) => step * (event.shiftKey ? LONG_STEP : 1));
      pointAtSquare(group, pointedSquare[0] + right, pointedSquare[1] + down);
    };
  }
}
document.querySelector("#maps .tabs").addEventListener("click", () => {
  showReading(document.querySelector("#maps .tab:not(.away)"));
});
