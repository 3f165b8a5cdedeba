const standMap = document.getElementById("stand-map");
const drawing = standMap.querySelector("svg");
const chooser = standMap.querySelector("select");
const { width: fullWidth, height: fullHeight } = drawing.viewBox.baseVal;
const camera = { x: fullWidth / 2, y: fullHeight / 2, level: 0, dragged: 0 };
const standUnder = (event) => stands[shapes.indexOf(event.target)];
const clamp = (value, lowest, highest) => Math.min(Math.max(value, lowest), highest);

function colourStands() {
  const chosen = chooser.selectedIndex;
  shapes.forEach((path, index) => {
    const colour = data.colours[chosen][data.classes[chosen][index]];
    if (colour) path.setAttribute("fill", colour);
    else path.removeAttribute("fill");
  });
  standMap.querySelectorAll(".legend").forEach((legend, index) => {
    legend.hidden = index !== chosen;
  });
}

function pointAt(stand) {
  const column = 2 + chooser.selectedIndex;
  const unit = headings[column].querySelector("small").textContent;
  const outline = stand ? shapes[stand.index].getAttribute("d") : "";
  drawing.querySelector(".chosen").setAttribute("d", outline);
  standMap.querySelector("output").value = stand
    ? `${stand.name}: ${stand.row.cells[column].textContent} ${unit}`
    : "";
}

function aimCamera() {
  const [width, height] = [fullWidth / 2 ** camera.level, fullHeight / 2 ** camera.level];
  camera.x = clamp(camera.x, width / 2, fullWidth - width / 2);
  camera.y = clamp(camera.y, height / 2, fullHeight - height / 2);
  const box = [camera.x - width / 2, camera.y - height / 2, width, height];
  drawing.setAttribute("viewBox", box.join(" "));
  drawing.style.setProperty("--zoom", 2 ** camera.level);
  drawing.classList.toggle("zoomed", camera.level > 0);
  const [percent, label] = data.scaleBars[camera.level];
  standMap.querySelector(".scale i").style.width = `${percent}%`;
  standMap.querySelector(".scale span").textContent = label;
}

for (const button of standMap.querySelectorAll("[data-zoom]")) {
  button.onclick = () => {
    camera.level = clamp(camera.level + Number(button.dataset.zoom), 0, data.scaleBars.length - 1);
    aimCamera();
  };
}
chooser.onchange = colourStands;
drawing.onpointerdown = () => (camera.dragged = 0);
drawing.onpointerleave = () => pointAt(null);
drawing.onpointermove = (event) => {
  if (!event.buttons) return pointAt(standUnder(event));
  const perPixel = drawing.viewBox.baseVal.width / drawing.clientWidth;
  camera.x -= event.movementX * perPixel;
  camera.y -= event.movementY * perPixel;
  camera.dragged += Math.hypot(event.movementX, event.movementY);
  aimCamera();
};
drawing.onclick = (event) => {
  const isTheEndOfADrag = camera.dragged > 5;
  if (standUnder(event) && !isTheEndOfADrag) revealStand(standUnder(event));
};
