// The pictures on a plot's sheet: its returns and trees from the side and from above, its diameters,
// and its place among all plots. `pictures` is the PlotPictures of plot_pictures.py.

const plotData = JSON.parse(document.getElementById("plot-data").textContent);
const { pictures } = plotData;
const RETURN_SHADES = ["#dfe3e6", "#c3cad0", "#a3adb6", "#828e9a", "#606d7a", "#3d4955"];
const DEAD_COLOUR = "#1f2a24";
const [VIEW_TOP, VIEW_BASE, VIEW_HEIGHT] = [20, 264, 300]; // Both views have these, so they line up.
const isPlaced = (tree) => tree.east !== null && tree.north !== null;
const colourOf = (tree) => (tree.isLive ? pictures.colours[tree.species] : DEAD_COLOUR);

// Return a picture's trees as records.
const treesOf = (picture) =>
  picture.trees.map(([species, dbh, height, east, north, isLive, isMeasured]) => ({ species, dbh, height, east, north, isLive, isMeasured }));

// Return a picture's returns as records, from the lowest up.
async function returnsOf({ returns, reach }) {
  if (!returns) return [];
  const steps = await unpack(returns.packed);
  const count = steps.length / 3;
  return Array.from({ length: count }, (_, index) => ({
    east: steps[index] * returns.position_step - reach,
    north: steps[count + index] * returns.position_step - reach,
    height: steps[2 * count + index] * returns.height_step,
  }));
}

// Return one path with a dot at each of these positions.
const dots = (positions, attributes) =>
  svgElement("path", { class: "dots", d: positions.map(([x, y]) => `M${x} ${y}h0`).join(""), ...attributes });

// Return a tree's mark: a circle, or a cross if it is dead. Pointing at it tells its measurements.
function treeMark(tree, x, y, radius, isHollow = false) {
  const { dbh, height } = pictures.units;
  const tall = tree.height === null ? "" : `, ${tree.height} ${height}${tree.isMeasured ? "" : " (modelled)"}`;
  const title = svgElement("title", {}, `${pictures.species[tree.species]}${tree.isLive ? "" : " (dead)"}: ${tree.dbh} ${dbh}${tall}`);
  if (!tree.isLive) return svgElement("path", { class: "tree", d: `M${x - 3} ${y - 3}l6 6m0-6l-6 6`, stroke: DEAD_COLOUR }, title);
  const [fill, stroke] = isHollow ? ["#fff", colourOf(tree)] : [colourOf(tree), "#fff"];
  return svgElement("circle", { class: "tree", cx: x, cy: y, r: radius.toFixed(1), fill, stroke }, title);
}

// Return the view from the south, or null if nothing has a height. Trees that were not mapped stand
// in a panel of their own, by their diameter and on the same scale of height.
function sideView({ reach }, returns, trees) {
  const standing = trees.filter((tree) => tree.height !== null);
  const [placed, unplaced] = [standing.filter(isPlaced), standing.filter((tree) => !isPlaced(tree))];
  if (!returns.length && !standing.length) return null;
  const [left, right, gap] = [32, 428, 24];
  const hasPlaces = returns.length > 0 || placed.length > 0;
  const divide = !unplaced.length ? right : hasPlaces ? 280 : left - gap;
  const heights = [...returns, ...standing].map(({ height }) => height);
  const y = axis([Math.min(0, ...heights), 1.05 * Math.max(1, ...heights)], [VIEW_BASE, VIEW_TOP], 7);
  const top = (tree, x) => treeMark(tree, x, y.at(tree.height), 3.2, !tree.isMeasured);
  const marks = verticalAxis(y, left, right, `Height (${pictures.units.height})`);
  if (hasPlaces) {
    const x = axis([-reach, reach], [left + 4, divide], 7);
    const stem = (tree) =>
      svgElement("path", { class: "stem", d: `M${x.at(tree.east)} ${y.at(0)}V${y.at(tree.height)}`, stroke: colourOf(tree) });
    marks.push(
      ...horizontalAxis(x, VIEW_BASE, `East of the centre (${pictures.units.height})`),
      dots(returns.map(({ east, height }) => [x.at(east), y.at(height)]), { stroke: RETURN_SHADES[3], "stroke-width": 2 }),
      ...placed.map(stem),
      ...placed.map((tree) => top(tree, x.at(tree.east))),
    );
  }
  if (unplaced.length) {
    const x = axis([0, 1.1 * unplaced.at(-1).dbh || 1], [divide + gap, right], hasPlaces ? 4 : 8);
    if (hasPlaces) marks.push(svgElement("path", { d: `M${divide + gap / 2} ${VIEW_TOP}V${VIEW_BASE + 1}`, stroke: "#fff", "stroke-width": gap - 8 }));
    marks.push(...horizontalAxis(x, VIEW_BASE, `Diameter (${pictures.units.dbh})`), ...unplaced.map((tree) => top(tree, x.at(tree.dbh))));
  }
  return chartOf(440, VIEW_HEIGHT, "The plot from the side", ...marks);
}

// Return the view from above, or null if nothing has a position. Higher returns are darker.
function viewFromAbove({ reach, outline }, returns, trees) {
  const placed = trees.filter(isPlaced);
  if (!returns.length && !placed.length) return null;
  const [left, side] = [32, VIEW_BASE - VIEW_TOP];
  const [x, y] = [axis([-reach, reach], [left, left + side], 7), axis([-reach, reach], [VIEW_BASE, VIEW_TOP], 7)];
  const shadeOf = (height) => clamp(Math.floor((RETURN_SHADES.length * height) / Math.max(returns.at(-1).height, 1)), 0, RETURN_SHADES.length - 1);
  // The dots are wide enough to close the canopy, unless the returns are very few.
  const width = clamp((1.7 * side) / Math.sqrt(returns.length), 4, 12).toFixed(1);
  const shades = RETURN_SHADES.map((stroke, shade) => {
    const positions = returns.filter(({ height }) => shadeOf(height) === shade).map(({ east, north }) => [x.at(east), y.at(north)]);
    return dots(positions, { stroke, "stroke-width": width });
  });
  const scale = side / 2 / reach;
  const thickest = placed.at(-1)?.dbh || 1;
  return chartOf(
    290,
    VIEW_HEIGHT,
    "The plot from above",
    ...verticalAxis(y, left, left + side, `North of the centre (${pictures.units.height})`),
    ...horizontalAxis(x, VIEW_BASE, `East of the centre (${pictures.units.height})`),
    ...shades,
    svgElement("path", { class: "edge", d: outline, transform: `translate(${x.at(0)} ${y.at(0)}) scale(${scale} ${-scale})` }),
    ...placed.toReversed().map((tree) => treeMark(tree, x.at(tree.east), y.at(tree.north), Math.max((7 * tree.dbh) / thickest, 2))),
  );
}

// Return the key to a picture's trees.
function treeKeys(trees) {
  const drawn = trees.filter((tree) => tree.height !== null || isPlaced(tree));
  const live = drawn.filter((tree) => tree.isLive);
  const species = [...new Set(live.map((tree) => tree.species))].sort((a, b) => a - b);
  const keys = species.map((index) => keyEntry(pictures.colours[index], pictures.species[index], "round"));
  if (live.some((tree) => tree.height !== null && !tree.isMeasured)) keys.push(keyEntry("#5f6b64", "Height modelled", "round hollow"));
  if (live.length < drawn.length) keys.push(element("span", { className: "key" }, "× Dead"));
  return keys;
}

// Return sentences on what a picture shows, and on what it cannot.
function pictureNote(picture, returns, trees) {
  const sentences = [];
  if (picture.returns) {
    const [drawn, all] = [returns.length, picture.returns.count].map(formatCount);
    const which = drawn === all ? `the plot's ${all} lidar returns` : `a sample of ${drawn} of the plot's ${all} lidar returns, which includes the highest`;
    sentences.push(`The grey dots are ${which}. From above, higher ones are darker.`);
  } else sentences.push("No single lidar returns were at hand for this plot.");
  if (!trees.length) return [...sentences, pictures.species.length ? "It has no trees to draw." : "The field data have no single trees."];
  const unplaced = trees.filter((tree) => !isPlaced(tree));
  const heightless = trees.filter((tree) => tree.height === null);
  const some = ({ length }) => (length === trees.length ? "The trees have" : length === 1 ? "One tree has" : `${formatCount(length)} trees have`);
  if (unplaced.length < trees.length) sentences.push("Thicker stems have larger circles.");
  if (unplaced.length) {
    const isCharted = unplaced.some((tree) => tree.height !== null);
    sentences.push(`${some(unplaced)} no mapped position${isCharted ? ", so heights are drawn against diameters" : ""}.`);
  }
  if (heightless.length) sentences.push(`${some(heightless)} no height to draw.`);
  return sentences;
}

// Return the chart of a plot's observed and predicted diameter distributions.
function plotDiameterChart([centres, observed, predicted]) {
  const half = (centres[1] - centres[0]) / 2 || 0.5;
  const x = axis([0, centres.at(-1) + half], [32, 278], 7);
  const y = axis([0, Math.max(1, ...observed, ...predicted)], [166, 22], 5);
  const bars = centres.map((dbh, bin) => `M${x.at(dbh - half)} ${y.from}V${y.at(observed[bin])}H${x.at(dbh + half)}V${y.from}z`);
  const line = centres.map((dbh, bin) => `${x.at(dbh)} ${y.at(predicted[bin])}`);
  return chartOf(
    290,
    202,
    "Observed and predicted diameters",
    ...verticalAxis(y, x.from, x.to, "Share of stems (%)"),
    ...horizontalAxis(x, y.from, `Diameter (${pictures.units.dbh})`),
    svgElement("path", { d: bars.join(""), fill: "#c9d2ca" }),
    svgElement("path", { class: "curve", d: `M${line.join(" ")}` }),
  );
}

// Return the chart of all plots' observed against predicted values, with one plot marked. `pairs`
// has each plot's predicted and observed value, either of which may be NaN.
function scatterChart(pairs, plot, unit) {
  const isWhole = (pair) => pair.every(Number.isFinite);
  const values = pairs.filter(isWhole).flat();
  const range = [values.reduce((a, b) => Math.min(a, b), 0), 1.05 * values.reduce((a, b) => Math.max(a, b), 0) || 1];
  const left = Math.max(32, 10 + 7 * formatCount(Math.round(range[1])).length);
  const [x, y] = [axis(range, [left, 270], 5), axis(range, [166, 22], 5)];
  const place = ([predicted, observed]) => [x.at(predicted), y.at(observed)];
  const inUnit = unit ? ` (${unit})` : "";
  return chartOf(
    290,
    202,
    "Observed against predicted, with this plot marked",
    ...verticalAxis(y, x.from, x.to, `Observed${inUnit}`),
    ...horizontalAxis(x, y.from, `Predicted${inUnit}`),
    svgElement("path", { d: `M${x.from} ${y.from}L${x.to} ${y.to}`, stroke: "#9aa39d" }),
    dots(pairs.filter(isWhole).map(place), { stroke: "#a9bcae", "stroke-width": 4 }),
    dots([pairs[plot]].filter(isWhole).map(place), { stroke: "#c8702a", "stroke-width": 10 }),
  );
}
