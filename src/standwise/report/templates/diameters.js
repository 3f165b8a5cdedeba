const data = JSON.parse(document.getElementById("data").textContent);
const distributions = data.distributions;
const POOLED = "#b4bab5";
const GREYS = ["#7d857f", "#d5d9d5", "#565e58", "#99a09a"];

function figure(value, decimals = 0) {
  return value.toLocaleString("en", {
    minimumFractionDigits: decimals,
    maximumFractionDigits: decimals,
  });
}

// A stand's species, from the most basal area to the least, with the pooled ones last.
function speciesOf(stand) {
  let greys = 0;
  return distributions.stands[stand]
    .map(([species, stems, basalArea, first, counts]) => ({ species, stems, basalArea, first, counts }))
    .sort((a, b) => (a.species < 0) - (b.species < 0) || b.basalArea - a.basalArea)
    .map((series) => ({
      ...series,
      name: distributions.species[series.species] ?? "Other species",
      colour:
        distributions.colours[series.species] ??
        (series.species < 0 ? POOLED : GREYS[greys++ % GREYS.length]),
    }));
}

// Stacked bars in data units: a class is 1 wide, and y counts stems downwards from zero.
function stackedBars(species) {
  const tops = new Array(distributions.classes).fill(0);
  const paths = species.map(({ first, counts, colour }) => {
    const bars = counts.map((count, offset) => {
      const top = (tops[first + offset] += count);
      return count ? `M${first + offset + 0.06} ${-top.toFixed(1)}h.88v${count}h-.88z` : "";
    });
    return shape("path", { d: bars.join(""), fill: colour });
  });
  const used = tops.findLastIndex((top) => top > 0) + 1;
  return { paths, tallest: Math.max(...tops, 0.1), used };
}

function sparkline(stand) {
  const { paths, tallest } = stackedBars(speciesOf(stand));
  const viewBox = `0 ${-tallest} ${distributions.classes} ${tallest}`;
  return shape("svg", { class: "spark", viewBox, preserveAspectRatio: "none" }, ...paths);
}

function ticks(highest, about) {
  const power = 10 ** Math.floor(Math.log10(highest / about));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= highest / about);
  const count = Math.floor(highest / step) + 1;
  return Array.from({ length: count }, (_, index) => Number((index * step).toPrecision(6)));
}

function diameterChart(species) {
  const [left, top, width, height] = [44, 24, 370, 160];
  const { paths, tallest, used } = stackedBars(species);
  const thickest = distributions.start + (used + 1) * distributions.class_width;
  const [x, y] = [width / thickest, height / tallest];
  const origin = left + distributions.start * x;
  const base = top + height;
  const label = (text, x, y, anchor) => shape("text", { x, y, "text-anchor": anchor }, text);
  return shape(
    "svg",
    { class: "chart", viewBox: "0 0 430 222", role: "img", "aria-label": "Stems by diameter" },
    ...ticks(tallest, 5).flatMap((stems) => [
      shape("path", { class: "rule", d: `M${left} ${base - stems * y}h${width}` }),
      label(stems.toLocaleString("en"), left - 6, base - stems * y + 4, "end"),
    ]),
    shape(
      "g",
      { transform: `translate(${origin} ${base}) scale(${x * distributions.class_width} ${y})` },
      ...paths,
    ),
    ...ticks(thickest, 9).map((dbh) => label(dbh, left + dbh * x, base + 15, "middle")),
    label(`Stems ${data.units.stems}`, 0, 11, "start"),
    label(`Diameter (${data.units.dbh})`, left + width / 2, base + 33, "middle"),
  );
}

function speciesTable(species) {
  const whole = species.reduce((sum, series) => sum + series.basalArea, 0) || 1;
  const row = (tag, first, ...rest) =>
    element(
      "tr",
      {},
      element(tag, { className: "text" }, first),
      ...rest.map((text) => element(tag, {}, text)),
    );
  const header = [`Stems ${data.units.stems}`, `Basal area ${data.units.basal_area}`, "Share"];
  const rows = species.map(({ name, colour, stems, basalArea }) => {
    const swatch = element("i", { style: `--colour:${colour}` });
    const key = element("span", { className: "key" }, swatch, name);
    return row("td", key, figure(stems), figure(basalArea, 1), `${figure((100 * basalArea) / whole)}%`);
  });
  return element("table", {}, element("thead", {}, row("th", "Species", ...header)), ...rows);
}
