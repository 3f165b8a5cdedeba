const NAME_PX = 12;
const PRINTED_MAP_PX = 330;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const standMap = document.getElementById("stand-map");
const drawing = standMap.querySelector("svg");
const chooser = standMap.querySelector("select");
const shapes = [...document.getElementById("stand-shapes").children];
const { circles, scaleBars } = data.map;
const { width: fullWidth, height: fullHeight } = drawing.viewBox.baseVal;
const camera = { x: fullWidth / 2, y: fullHeight / 2, level: 0, stand: -1, grip: null, dragged: 0 };
const clamp = (value, lowest, highest) => Math.min(Math.max(value, lowest), highest);

function colourStands() {
  const chosen = chooser.selectedIndex;
  shapes.forEach((path, stand) => {
    const colour = data.map.colours[chosen][data.map.classes[chosen][stand]];
    if (colour) path.setAttribute("color", colour);
    else path.removeAttribute("color");
  });
  standMap.querySelectorAll(".legend").forEach((legend, index) => {
    legend.hidden = index !== chosen;
  });
  pointAt(camera.stand);
}

function pointAt(stand) {
  camera.stand = stand;
  const column = data.columns[chooser.selectedIndex];
  drawing.querySelector(".chosen").setAttribute("d", shapes[stand]?.getAttribute("d") ?? "");
  standMap.querySelector("output").value =
    stand < 0 ? "" : `${data.names[stand]}: ${textOf(column, stand).replace("±", " ± ")} ${column.unit}`;
}

// The names that fit their stands, at one size on the screen however wide the map is.
function writeNames(map, pixels) {
  const { x: left, y: top, width, height } = map.viewBox.baseVal;
  const size = (NAME_PX * width) / pixels;
  const names = circles.flatMap(([x, y, radius], stand) => {
    const half = 0.3 * size * Math.max(data.names[stand].length, 2);
    const isInView =
      x > left + half && x < left + width - half && y > top + size && y < top + height - size;
    return isInView && half < 1.1 * radius ? [shape("text", { x, y }, data.names[stand])] : [];
  });
  const group = map.querySelector(".names");
  group.setAttribute("font-size", size);
  group.replaceChildren(...names);
}

function showScale(figure, level) {
  const [percent, label] = scaleBars[level];
  figure.querySelector(".scale i").style.width = `${percent}%`;
  figure.querySelector(".scale span").textContent = label;
}

function aimCamera() {
  const [width, height] = [fullWidth / 2 ** camera.level, fullHeight / 2 ** camera.level];
  camera.x = clamp(camera.x, width / 2, fullWidth - width / 2);
  camera.y = clamp(camera.y, height / 2, fullHeight - height / 2);
  const box = [camera.x - width / 2, camera.y - height / 2, width, height];
  drawing.setAttribute("viewBox", box.join(" "));
  drawing.classList.toggle("zoomed", camera.level > 0);
  showScale(standMap, camera.level);
  writeNames(drawing, drawing.clientWidth || PRINTED_MAP_PX);
}

function zoom(levels) {
  camera.level = clamp(camera.level + levels, 0, scaleBars.length - 1);
  if (circles[camera.stand]?.length) [camera.x, camera.y] = circles[camera.stand];
  aimCamera();
}

// To the nearest stand that way, or at first to the one nearest the middle. The map follows.
function step([east, south]) {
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

for (const button of standMap.querySelectorAll("[data-zoom]")) {
  button.onclick = () => zoom(Number(button.dataset.zoom));
}
chooser.onchange = colourStands;
drawing.onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key in ARROWS) step(ARROWS[event.key]);
  else if (["+", "=", "-"].includes(event.key)) zoom(event.key === "-" ? -1 : 1);
  else if (event.key === "Enter" && camera.stand >= 0) location.hash = addressOf(camera.stand);
  else return;
  event.preventDefault();
};
drawing.onpointerdown = (event) => Object.assign(camera, { dragged: 0, grip: event });
drawing.onpointerleave = () => pointAt(-1);
drawing.onpointermove = (event) => {
  if (!event.buttons || !camera.grip) return pointAt(shapes.indexOf(event.target));
  const [right, down] = [event.clientX - camera.grip.clientX, event.clientY - camera.grip.clientY];
  const perPixel = drawing.viewBox.baseVal.width / drawing.clientWidth;
  camera.x -= right * perPixel;
  camera.y -= down * perPixel;
  camera.dragged += Math.hypot(right, down);
  camera.grip = event;
  aimCamera();
};
drawing.onclick = (event) => {
  const [stand, isTheEndOfADrag] = [shapes.indexOf(event.target), camera.dragged > 5];
  if (stand >= 0 && !isTheEndOfADrag) location.hash = addressOf(stand);
};
new ResizeObserver(aimCamera).observe(standMap);
addEventListener("beforeprint", () => writeNames(drawing, PRINTED_MAP_PX));
addEventListener("afterprint", aimCamera);
aimCamera();
