// Put an estimate and its 90% limits into one short text, by the rule of intervals.py.

// Return a number with thousands separators and a true minus sign.
function numberText(value, decimals) {
  const digits = { minimumFractionDigits: decimals, maximumFractionDigits: decimals };
  return value.toLocaleString("en", digits).replace(/^-(?=[0.]*$)/, "").replace("-", "−");
}

// Return a text such as "320±11", "7 (0–72)" or "up to 4".
function intervalText(value, low, high, decimals, maxLopsidedness) {
  const margin = (high - low) / 2;
  const [valueText, lowText, highText, marginText] = [value, low, high, margin].map((figure) => numberText(figure, decimals));
  const isNearlySymmetric = Math.abs(high + low - 2 * value) <= maxLopsidedness * margin;
  // From here on, the figures are counted in units of the last digit that is shown.
  const [middle, least, most, reach] = [value, low, high, margin].map((figure) => Math.round(figure * 10 ** decimals));
  if (least === most) return valueText;
  if (middle === 0 && least === 0) return `up to ${highText}`;
  const givesTheLimits = middle - reach === least && middle + reach === most;
  const crossesZeroFalsely = reach > middle && least >= 0;
  if ((isNearlySymmetric || givesTheLimits) && reach > 0 && !crossesZeroFalsely) return `${valueText}±${marginText}`;
  return `${valueText} (${lowText}${low < 0 ? " to " : "–"}${highText})`;
}

// Return a total's decimals: enough for three digits, but no more than its mean has.
const totalDecimals = (total, meanDecimals) => clamp(2 - Math.floor(Math.log10(Math.abs(total))), 0, meanDecimals);
