// The chart on a stand's sheet: stems by diameter class, stacked by species.
// `distributions` is the Distributions of stand_sheets.py.

const { distributions, units } = data.sheets;
const POOLED_COLOUR = "#b4bab5";
const GREYS = ["#7d857f", "#d5d9d5", "#565e58", "#99a09a"];

// Return a stand's species, each with its name, colour, share of the basal area, first diameter
// class, and stems in each class from there on.
function speciesOf(stand) {
  let greysUsed = 0;
  // Species beyond the palette take the greys in turn. The pooled minor species are numbered -1.
  return (distributions?.stands[stand] ?? []).map(([species, share, first, counts]) => ({
    share,
    first,
    counts,
    name: distributions.species[species] ?? "Other species",
    colour: distributions.colours[species] ?? (species < 0 ? POOLED_COLOUR : GREYS[greysUsed++ % GREYS.length]),
  }));
}

// Return a path of bars for each species, the height of the tallest stack, and the number of classes
// up to the last with stems. A class is 1 wide, and y is minus the stems, as SVG counts downwards.
function stackedBars(species) {
  const tops = new Array(distributions.classes).fill(0);
  const paths = species.map(({ first, counts, colour }) => {
    const bars = counts.map((count, offset) => {
      const top = (tops[first + offset] += count);
      // A bar fills 0.88 of its class, which leaves a gap of 0.06 on each side.
      return count ? `M${first + offset + 0.06} ${-top.toFixed(1)}h.88v${count}h-.88z` : "";
    });
    return svgElement("path", { d: bars.join(""), fill: colour });
  });
  const usedClasses = tops.findLastIndex((top) => top > 0) + 1;
  return { paths, tallest: Math.max(...tops, 0.1), usedClasses };
}

// Return the SVG chart of these species, with its axes.
function diameterChart(species) {
  const [left, top, width, height] = [44, 24, 370, 160];
  const { paths, tallest, usedClasses } = stackedBars(species);
  const maxDiameter = distributions.start + (usedClasses + 1) * distributions.class_width;
  const [xScale, yScale] = [width / maxDiameter, height / tallest];
  const origin = left + distributions.start * xScale;
  const base = top + height;
  return svgElement(
    "svg",
    { class: "chart", viewBox: "0 0 430 222", role: "img", "aria-label": "Stems by diameter" },
    ...ticks(tallest, 5).flatMap((stems) => [
      svgElement("path", { class: "rule", d: `M${left} ${base - stems * yScale}h${width}` }),
      chartText(stems.toLocaleString("en"), left - 6, base - stems * yScale + 4, "end"),
    ]),
    svgElement(
      "g",
      { transform: `translate(${origin} ${base}) scale(${xScale * distributions.class_width} ${yScale})` },
      ...paths,
    ),
    ...ticks(maxDiameter, 9).map((dbh) => chartText(dbh, left + dbh * xScale, base + 15, "middle")),
    chartText(`Stems ${units.stems}`, 0, 11, "start"),
    chartText(`Diameter (${units.dbh})`, left + width / 2, base + 33, "middle"),
  );
}

// Return a stand's chart and its key, or nothing if the stand has no trees.
function diameterFigure(stand) {
  const species = speciesOf(stand);
  if (!species.length) return [];
  const keys = species.map(({ name, colour, share }) => keyEntry(colour, `${name} ${share}`));
  const title = element("span", { className: "key" }, "Share of basal area:");
  return [diameterChart(species), element("figcaption", { className: "keys" }, title, ...keys)];
}
