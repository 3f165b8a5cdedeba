// Draws of the true values of a selection of stands. These are the steps of true_values.py and
// stock_draws.py, which explain them, and a change to either must be made here too.
// Draws are typed arrays. A table is a list of species' rows, each with a cell for each size class.

const TINY = 1e-30;
const sumOf = (values) => values.reduce((sum, value) => sum + value, 0);
const meanOf = (values) => sumOf(values) / values.length;
const rmsAbout = (draws, centre = 0) => Math.sqrt(meanOf(draws.map((value) => (value - centre) ** 2)));
const addDraws = (parts) => parts.reduce((sum, part) => sum.map((value, draw) => value + part[draw]));
const leastDraws = (first, ...others) =>
  others.reduce((least, other) => least.map((value, draw) => Math.min(value, other[draw])), first);
const mapCells = (table, change) => table.map((cells, row) => cells.map((cell, size) => change(cell, row, size)));
const transposed = (table) => table[0].map((_, size) => table.map((cells) => cells[size]));

// Return the entries with a last row and a last column, which `add` totals.
function withSubtotals(entries, add) {
  const rows = entries.map((cells) => [...cells, add(cells)]);
  return [...rows, transposed(rows).map(add)];
}

// Return draws of a quantity that cannot be negative, from its estimate and its errors.
function skewed(estimate, errors) {
  const se = rmsAbout(errors);
  const uncut = errors.map((error) => estimate + error + (error ** 2 - se ** 2) / (4 * (estimate + se) + TINY));
  const cut = uncut.map((value) => Math.max(value, 0));
  const excess = (meanOf(cut) - Math.max(meanOf(uncut), 0)) / (meanOf(cut.map(Math.sign)) + TINY);
  return cut.map((value) => Math.max(value - excess, 0));
}

// Return the draws of some parts, fitted into those of their whole.
function divided(whole, parts, estimates) {
  const held = addDraws(parts.map((part, index) => part.map((value) => value * (estimates[index] > 0))));
  return parts.map((part, index) => {
    if (!(estimates[index] > 0)) return leastDraws(part, whole);
    const estimatedShare = estimates[index] / sumOf(estimates);
    return part.map((value, draw) => whole[draw] * (held[draw] ? value / held[draw] : estimatedShare));
  });
}

// Return the errors of some parts, changed to add up to their whole's.
function addingUp(errors, whole, rounds) {
  const [centres, wholeCentre] = [errors.map(meanOf), meanOf(whole)];
  let parts = errors.map((part, index) => part.map((error) => error - centres[index]));
  const sds = parts.map((part) => rmsAbout(part));
  const shares = sds.map((sd) => sd ** 2 / (sumOf(sds.map((other) => other ** 2)) + TINY));
  for (let round = 0; round < rounds; round++) {
    const factors = parts.map((part, index) => sds[index] / (rmsAbout(part) + TINY));
    parts = parts.map((part, index) => part.map((error) => error * factors[index]));
    const gaps = addDraws(parts).map((sum, draw) => whole[draw] - wholeCentre - sum);
    parts = parts.map((part, index) => part.map((error, draw) => error + shares[index] * gaps[draw]));
  }
  return parts.map((part, index) => part.map((error) => error + centres[index]));
}

// Return the draws of each attribute, from its mean and its errors.
function trueValues({ partitions, canBeNegative, fittingRounds }, means, linearErrors) {
  const errors = [...linearErrors];
  const pick = (list, positions) => positions.map((position) => list[position]);
  const put = (list, positions, items) => positions.forEach((position, index) => (list[position] = items[index]));
  for (const [whole, parts] of partitions) {
    if (parts.length > 1) put(errors, parts, addingUp(pick(errors, parts), errors[whole], fittingRounds));
  }
  const values = errors.map((draws, attribute) =>
    canBeNegative[attribute] ? draws.map((error) => means[attribute] + error) : skewed(means[attribute], draws),
  );
  for (const [whole, parts] of partitions) {
    const isAll = means[whole] > 0 && Math.abs(means[parts[0]] / means[whole] - 1) < 1e-5;
    if (parts.length > 1) put(values, parts, divided(values[whole], pick(values, parts), pick(means, parts)));
    else values[parts[0]] = isAll ? values[whole] : leastDraws(values[parts[0]], values[whole]);
  }
  return values;
}

// Return a table of draws with each subtotal limited to the whole, and each entry to its subtotals.
const withinSubtotals = (table) =>
  mapCells(table, (draws, row, size) => leastDraws(draws, table[row].at(-1), table.at(-1)[size], table.at(-1).at(-1)));

// Return the draws of the basal area in every cell of the stock table, given its estimated entries.
function basalAreaTable(stock, entries, values, scatter) {
  const [species, sizes] = [stock.species, stock.sizes].map((parts) => parts.map((part) => values[part]));
  const estimate = withSubtotals(entries, sumOf);
  const spread = withSubtotals(mapCells(entries, (entry, row, size) => entry * stock.patchiness[row][size]), sumOf);
  let drawn = mapCells(entries, (entry, row, size) => {
    const ofSpecies = rmsAbout(species[row], estimate[row].at(-1)) ** 2 / (spread[row].at(-1) + TINY);
    const ofSize = rmsAbout(sizes[size], estimate.at(-1)[size]) ** 2 / (spread.at(-1)[size] + TINY);
    const se = Math.sqrt((spread[row][size] * (ofSpecies + ofSize)) / 2);
    return skewed(entry, scatter[row][size].map((z) => se * z));
  });
  for (let round = 0; round < stock.fittingRounds; round++) {
    drawn = transposed(transposed(drawn).map((parts, size) => divided(sizes[size], parts, transposed(entries)[size])));
    drawn = drawn.map((parts, row) => divided(species[row], parts, entries[row]));
  }
  const table = mapCells(withSubtotals(drawn, addDraws), (draws, row, size) => {
    if (size === sizes.length) return species[row] ?? values[stock.basalArea];
    return row === species.length && !(estimate[row][size] > 0) ? sizes[size] : draws;
  });
  return withinSubtotals(table);
}

// Return the draws of one amount in every cell. `area` has the basal area's estimated `entries`, its
// drawn `table` and the `deviations` of its entries. `limit` is the table of the amount's whole.
function amountTable(amount, entries, area, whole, limit) {
  const limited = (table) => (limit ? mapCells(table, (draws, row, size) => leastDraws(draws, limit[row][size])) : table);
  let implied = mapCells(entries, (entry, row, size) => {
    const ratio = entry / (area.entries[row][size] + TINY);
    const deviations = area.deviations[row][size];
    return area.table[row][size].map((value, draw) => ratio * Math.max(value + amount.scatter[size] * deviations[draw], 0));
  });
  if (amount.countsStems) {
    // Stems that the basal areas do not account for go mostly to the thinnest entries.
    const weights = mapCells(implied, (draws, row, size) => draws.map((value) => (value * entries[row][size]) / (area.entries[row][size] + TINY)));
    const [counted, weight] = [addDraws(implied.flat()), addDraws(weights.flat())];
    implied = mapCells(implied, (draws, row, size) =>
      draws.map((value, draw) => Math.max(value + (weights[row][size][draw] / (weight[draw] + TINY)) * (whole[draw] - counted[draw]), 0)),
    );
  }
  const [sum, estimate] = [addDraws(implied.flat()), withSubtotals(entries, sumOf)];
  const fitted = mapCells(implied, (draws, row, size) => {
    const estimatedShare = entries[row][size] / (estimate.at(-1).at(-1) + TINY);
    return draws.map((value, draw) => whole[draw] * (sum[draw] ? value / sum[draw] : estimatedShare));
  });

  // An empty cell gets its share of the whole, at the plots' amount per basal area of its sizes.
  const estimatedArea = withSubtotals(area.entries, sumOf);
  const expected = withSubtotals(mapCells(area.entries, (entry, _, size) => entry * amount.perBasalArea[size]), sumOf);
  const ratios = mapCells(expected, (cell, row, size) => cell / (estimatedArea[row][size] + TINY));
  const [wholeRatio, wholeArea] = [ratios.at(-1).at(-1), area.table.at(-1).at(-1)];
  const table = mapCells(withSubtotals(limited(fitted), addDraws), (draws, row, size) => {
    const [isAllSpecies, isAllSizes] = [row === entries.length, size === entries[0].length];
    if (estimate[row][size] > 0) return draws;
    if (isAllSpecies && isAllSizes) return whole;
    let ratio = isAllSpecies ? amount.perBasalArea[size] : ratios[row][size];
    if (isAllSizes && !(estimatedArea[row][size] > 0)) ratio = wholeRatio;
    return area.table[row][size].map(
      (value, draw) => (whole[draw] * value * ratio) / Math.max(value * ratio, wholeArea[draw] * wholeRatio + TINY),
    );
  });
  return withinSubtotals(limited(table));
}

// Return a map from the attribute of each amount to the draws of its stock table.
// `entriesOf` returns an amount's estimated entries, and the scatters are tables of normal draws.
function stockDraws(stock, entriesOf, values, entryScatter, ratioScatter) {
  const entries = entriesOf(stock.amounts.find(({ attribute }) => attribute === stock.basalArea));
  const table = basalAreaTable(stock, entries, values, entryScatter);
  const deviations = mapCells(entries, (entry, row, size) => {
    const se = rmsAbout(table[row][size], entry);
    return table[row][size].map((value, draw) => (value * se * ratioScatter[row][size][draw]) / (entry + se + TINY));
  });
  const [area, tables] = [{ entries, table, deviations }, new Map([[stock.basalArea, table]])];
  for (const amount of stock.amounts.filter(({ attribute }) => attribute !== stock.basalArea)) {
    tables.set(amount.attribute, amountTable(amount, entriesOf(amount), area, values[amount.attribute], tables.get(amount.whole)));
  }
  return tables;
}
