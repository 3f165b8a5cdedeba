const { distributions, units } = data.sheets;
const POOLED = "#b4bab5";
const GREYS = ["#7d857f", "#d5d9d5", "#565e58", "#99a09a"];

function speciesOf(stand) {
  let greys = 0;
  return (distributions?.stands[stand] ?? []).map(([species, share, first, counts]) => ({
    share,
    first,
    counts,
    name: distributions.species[species] ?? "Other species",
    colour: distributions.colours[species] ?? (species < 0 ? POOLED : GREYS[greys++ % GREYS.length]),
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
    label(`Stems ${units.stems}`, 0, 11, "start"),
    label(`Diameter (${units.dbh})`, left + width / 2, base + 33, "middle"),
  );
}

function diameterFigure(stand) {
  const species = speciesOf(stand);
  if (!species.length) return [];
  const keys = species.map(({ name, colour, share }) => {
    const swatch = element("i", { style: `--colour:${colour}` });
    return element("span", { className: "key" }, swatch, `${name} ${share}`);
  });
  const title = element("span", { className: "key" }, "Share of basal area:");
  return [diameterChart(species), element("figcaption", { className: "keys" }, title, ...keys)];
}
