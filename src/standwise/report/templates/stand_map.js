// The map of stands, with its colours, names, zooming, dragging and keyboard control.
// Positions are in the SVG's drawing units, in which y grows southwards.

const NAME_PX = 12;
const MAX_CLICK_PX = 5; // A pointer that has moved further was dragging the map.
const PRINTED_MAP_PX = 330;
const standMap = document.getElementById("stand-map");
const mapSvg = standMap.querySelector("svg");
const attributeChooser = standMap.querySelector("select");
const standPaths = [...document.getElementById("stand-shapes").children];
const { circles, scaleBars } = data.map;
const { width: fullWidth, height: fullHeight } = mapSvg.viewBox.baseVal;
// The map's state: the centre of the view, the zoom level (each doubles the scale), the stand that
// is pointed at (-1 for none), and the progress of a drag.
const camera = { x: fullWidth / 2, y: fullHeight / 2, level: 0, stand: -1, lastPointer: null, draggedPx: 0 };

// Colour the stands by the chosen attribute, and show its legend.
function colourStands() {
  const chosen = attributeChooser.selectedIndex;
  standPaths.forEach((path, stand) => {
    const colour = data.map.colours[chosen][data.map.classes[chosen][stand]];
    if (colour) path.setAttribute("color", colour);
    else path.removeAttribute("color");
  });
  standMap.querySelectorAll(".legend").forEach((legend, index) => {
    legend.hidden = index !== chosen;
  });
  pointAt(camera.stand);
}

// Outline a stand and show its value. A stand of -1 clears both.
function pointAt(stand) {
  camera.stand = stand;
  const column = data.columns[attributeChooser.selectedIndex];
  mapSvg.querySelector(".chosen").setAttribute("d", standPaths[stand]?.getAttribute("d") ?? "");
  standMap.querySelector("output").value =
    stand < 0 ? "" : `${data.names[stand]}: ${textOf(column, stand).replace("±", " ± ")} ${column.unit}`;
}

// Write the names that fit inside their stands. `pixels` is the map's width on the screen, so
// that the names have one size at any zoom.
function writeNames(map, pixels) {
  const { x: left, y: top, width, height } = map.viewBox.baseVal;
  const size = (NAME_PX * width) / pixels;
  const names = circles.flatMap(([x, y, radius], stand) => {
    // A letter is about 0.6 of the font size wide.
    const halfWidth = 0.3 * size * Math.max(data.names[stand].length, 2);
    const isInView =
      x > left + halfWidth && x < left + width - halfWidth && y > top + size && y < top + height - size;
    return isInView && halfWidth < 1.1 * radius ? [svgElement("text", { x, y }, data.names[stand])] : [];
  });
  const group = map.querySelector(".names");
  group.setAttribute("font-size", size);
  group.replaceChildren(...names);
}

// Set a figure's scale bar to that of a zoom level.
function showScale(figure, level) {
  const [percent, label] = scaleBars[level];
  figure.querySelector(".scale i").style.width = `${percent}%`;
  figure.querySelector(".scale span").textContent = label;
}

// Keep the camera within the map, and show what it sees.
function applyCamera() {
  const [width, height] = [fullWidth / 2 ** camera.level, fullHeight / 2 ** camera.level];
  camera.x = clamp(camera.x, width / 2, fullWidth - width / 2);
  camera.y = clamp(camera.y, height / 2, fullHeight - height / 2);
  const box = [camera.x - width / 2, camera.y - height / 2, width, height];
  mapSvg.setAttribute("viewBox", box.join(" "));
  mapSvg.classList.toggle("zoomed", camera.level > 0);
  showScale(standMap, camera.level);
  writeNames(mapSvg, mapSvg.clientWidth || PRINTED_MAP_PX);
}

// Zoom in by some levels, or out if they are negative, and centre on the stand that is pointed at.
function zoom(levels) {
  camera.level = clamp(camera.level + levels, 0, scaleBars.length - 1);
  if (circles[camera.stand]?.length) [camera.x, camera.y] = circles[camera.stand];
  applyCamera();
}

// Point at the nearest stand in a direction, and let the map follow. Stands off to the side count
// as further away. If no stand is pointed at yet, take the one nearest the middle of the view.
function moveToNeighbour([east, south]) {
  const from = circles[camera.stand]?.length ? circles[camera.stand] : null;
  const costs = circles.map(([x, y]) => {
    if (x === undefined) return Infinity;
    if (!from) return Math.hypot(x - camera.x, y - camera.y);
    const [dx, dy] = [x - from[0], y - from[1]];
    const ahead = dx * east + dy * south;
    return ahead > 0 ? (dx * dx + dy * dy) / ahead : Infinity;
  });
  const least = Math.min(...costs);
  if (least === Infinity) return;
  pointAt(costs.indexOf(least));
  zoom(0);
}

// Open a stand's sheet, unless the selection takes this click or key for its own.
function chooseOnMap(stand, cause) {
  const event = new CustomEvent("stand", { detail: { stand, cause }, cancelable: true });
  if (mapSvg.dispatchEvent(event)) location.hash = addressOf(stand);
}

for (const button of standMap.querySelectorAll("[data-zoom]")) {
  button.onclick = () => zoom(Number(button.dataset.zoom));
}
attributeChooser.onchange = colourStands;
mapSvg.onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key in ARROWS) moveToNeighbour(ARROWS[event.key]);
  else if (["+", "=", "-"].includes(event.key)) zoom(event.key === "-" ? -1 : 1);
  else if (event.key === "Enter" && camera.stand >= 0) chooseOnMap(camera.stand, event);
  else return;
  event.preventDefault();
};
mapSvg.onpointerdown = (event) => Object.assign(camera, { draggedPx: 0, lastPointer: event });
mapSvg.onpointerleave = () => pointAt(-1);
mapSvg.onpointermove = (event) => {
  if (!event.buttons || !camera.lastPointer) return pointAt(standPaths.indexOf(event.target));
  const [right, down] = [event.clientX - camera.lastPointer.clientX, event.clientY - camera.lastPointer.clientY];
  const perPixel = mapSvg.viewBox.baseVal.width / mapSvg.clientWidth;
  camera.x -= right * perPixel;
  camera.y -= down * perPixel;
  camera.draggedPx += Math.hypot(right, down);
  camera.lastPointer = event;
  applyCamera();
};
mapSvg.onclick = (event) => {
  const [stand, isTheEndOfADrag] = [standPaths.indexOf(event.target), camera.draggedPx > MAX_CLICK_PX];
  if (stand >= 0 && !isTheEndOfADrag) chooseOnMap(stand, event);
};
new ResizeObserver(applyCamera).observe(standMap);
addEventListener("beforeprint", () => writeNames(mapSvg, PRINTED_MAP_PX));
addEventListener("afterprint", applyCamera);
applyCamera();
