// What the charts that the page draws itself share: ticks, axes and keys.

const chartText = (text, x, y, anchor) => svgElement("text", { x, y, "text-anchor": anchor }, text);

// Return an entry of a key: a patch of colour and its label.
const keyEntry = (colour, label, className = "") =>
  element("span", { className: "key" }, element("i", { className, style: `--colour:${colour}` }), label);

// Return roughly `roughCount` round numbers from zero to `highest`, for an axis.
function ticks(highest, roughCount) {
  const power = 10 ** Math.floor(Math.log10(highest / roughCount));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= highest / roughCount);
  const count = Math.floor(highest / step) + 1;
  return Array.from({ length: count }, (_, index) => Number((index * step).toPrecision(6)));
}

// Return an axis on which the values from `low` to `high` lie between the positions `from` and `to`.
// It has a function from a value to its position, and roughly `roughCount` ticks with their labels.
function axis([low, high], [from, to], roughCount) {
  const reach = Math.max(-low, high);
  const positive = ticks(reach, (roughCount * reach) / (high - low));
  const values = [...positive.slice(1).map((value) => -value), ...positive].filter((value) => value >= low && value <= high);
  const at = (value) => Number((from + ((value - low) / (high - low)) * (to - from)).toFixed(1));
  return { from, to, at, marks: values.map((value) => [at(value), value.toLocaleString("en").replace("-", "−")]) };
}

// Return the labels and title of a horizontal axis that lies at the position `base`.
const horizontalAxis = (x, base, title) => [
  ...x.marks.map(([position, text]) => chartText(text, position, base + 15, "middle")),
  chartText(title, (x.from + x.to) / 2, base + 32, "middle"),
];

// Return the rules, labels and title of a vertical axis, for a chart between `left` and `right`.
const verticalAxis = (y, left, right, title) => [
  ...y.marks.flatMap(([position, text]) => [
    svgElement("path", { class: "rule", d: `M${left} ${position}H${right}` }),
    chartText(text, left - 5, position + 4, "end"),
  ]),
  chartText(title, 0, 11, "start"),
];

// Return a chart of this size, with a description for those who cannot see it.
const chartOf = (width, height, description, ...marks) =>
  svgElement("svg", { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": description }, ...marks);
