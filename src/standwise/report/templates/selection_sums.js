// Add up the estimates and the errors of any stands. `sums` is the data of selection.py, whose
// fields estimation/selection.py explains. A `place` is a position among the mapped stands.

let loadingSums;

// Return the numbers that `pack_floats` in packing.py turned into this text.
async function unpackFloats(text) {
  const halves = await unpack(text);
  const count = halves.length / 2;
  const paired = new Int32Array(halves.length);
  for (let index = 0; index < paired.length; index++) paired[index] = halves[(index >> 1) + (index & 1) * count];
  return new Float64Array(paired.buffer);
}

// Return the data, which is only read and unpacked once a stand is selected.
function loadSums() {
  return (loadingSums ??= (async () => {
    const sums = JSON.parse(document.getElementById("selection-data").textContent);
    for (const [name, text] of Object.entries(sums.floats)) sums[name] = await unpackFloats(text);
    for (const [name, text] of Object.entries(sums.integers)) sums[name] = await unpack(text);
    sums.placeOf = new Map(sums.stands.map((stand, place) => [stand, place]));
    return sums;
  })());
}

// Return a flat array as `count` rows of equal length, which share its memory.
const rowsOf = (array, count) => Array.from({ length: count }, (_, row) => rowAt(array, count, row));
const rowAt = (array, count, row) => array.subarray((row * array.length) / count, ((row + 1) * array.length) / count);

// Return the selected stands that are mapped, with shared land counted once. Each has its `place`,
// its `weight` in the selection's land, and the `weights` of its attributes' means, which are
// `mapWeights` on the map.
// `unsureHa` is the shared land whose loss is not known exactly.
function weighStands(sums, selected) {
  const losses = new Map();
  const keepsAPiece = new Set();
  for (const [piece, [stand, within]] of sums.shared.entries()) {
    if (!selected.has(stand)) continue;
    const ofPiece = rowAt(sums.losses, sums.shared.length, piece);
    if (!within.some((smaller) => selected.has(smaller))) keepsAPiece.add(stand);
    else losses.set(stand, losses.has(stand) ? addDraws([losses.get(stand), ofPiece]) : ofPiece);
  }
  const stands = sums.stands.filter((stand) => selected.has(stand));
  const ownHa = (stand) => sums.mappedHa[sums.placeOf.get(stand)];
  const lostHa = (stand, index = 0) => ownHa(stand) * (losses.get(stand)?.[index] ?? 0);
  const mappedHa = sumOf(stands.map((stand) => ownHa(stand) - lostHa(stand)));
  const weightOf = (stand, index) => (ownHa(stand) - lostHa(stand, index)) / mappedHa;
  return {
    mappedHa,
    sharedHa: sumOf(stands.map((stand) => lostHa(stand))),
    unsureHa: sumOf([...keepsAPiece].map((stand) => lostHa(stand))),
    stands: stands.map((stand) => ({
      place: sums.placeOf.get(stand),
      weight: weightOf(stand, 0),
      weights: sums.lostLike.map((attribute) => weightOf(stand, 1 + attribute)),
      mapWeights: sums.lostLike.map((_, attribute) => weightOf(stand, 1 + attribute)),
    })),
  };
}

// Return the weighted sum of the stands' rows in a flat array. `weightOf` is given a stand and a column.
function weightedSum(sums, stands, array, weightOf, rowCount = sums.stands.length) {
  const sum = new Float64Array(array.length / rowCount);
  for (const stand of stands) {
    const first = stand.place * sum.length;
    for (let column = 0; column < sum.length; column++) sum[column] += weightOf(stand, column) * array[first + column];
  }
  return sum;
}

// Return the share of the stands' straddling cells that is left once they are joined.
function outerShare(sums, stands, selected) {
  const straddling = sumOf(stands.map(({ place }) => sums.straddlingCells[place]));
  const isInner = (_, pair) => selected.has(sums.borderStands[pair]) && selected.has(sums.borderNeighbours[pair]);
  return straddling ? clamp(1 - sumOf(sums.borderCells.filter(isInner)) / straddling, 0, 1) : 1;
}

// Return the draws of the selection's error in each attribute, as compact_draws.py describes them.
function summedErrors(sums, stands, selected) {
  const { drawCount, drawsPerWord, levels, words } = sums;
  const [count, outer] = [sums.canBeNegative.length, outerShare(sums, stands, selected)];
  const [noise, boundary, rounding] = [sums.noiseVariance, sums.boundaryVariance, sums.roundingVariance].map(
    (variances) => weightedSum(sums, stands, variances, ({ weight }) => weight ** 2),
  );
  // Where stands overlap, the map of what is left of one differs from its share of the tree list.
  const gaps = weightedSum(sums, stands, sums.means, ({ weights, mapWeights }, attribute) => mapWeights[attribute] - weights[attribute]);
  const wordCount = Math.ceil(drawCount / drawsPerWord);
  return rowsOf(sums.components, count).map((ofAttribute, attribute) => {
    const components = rowsOf(ofAttribute, ofAttribute.length / drawCount);
    const [loadings, digitSums] = [components.map(() => 0), new Float64Array(wordCount * drawsPerWord)];
    for (const { place, weight } of stands) {
      const cell = place * count + attribute;
      for (let index = 0; index < loadings.length; index++) {
        loadings[index] += weight * sums.loadingUnit[cell] * (sums.loadings[cell * loadings.length + index] - sums.loadingOffset);
      }
      const [step, middle] = [weight * sums.step[cell], (levels - 1) / 2];
      for (let index = 0, draw = 0; index < wordCount; index++) {
        let word = words[cell * wordCount + index];
        for (let digit = 0; digit < drawsPerWord; digit++, word = (word / levels) | 0) digitSums[draw++] += step * ((word % levels) - middle);
      }
    }
    const residuals = digitSums.subarray(0, drawCount);
    const withoutRounding = Math.sqrt(Math.max(1 - rounding[attribute] / (rmsAbout(residuals) ** 2 + TINY), 0));
    const localSd = Math.sqrt(noise[attribute] + outer * boundary[attribute]);
    const parts = [...components, residuals, rowAt(sums.localDraws, count, attribute), sums.isAboutMap];
    const factors = [...loadings, withoutRounding, localSd, gaps[attribute]];
    return addDraws(parts.map((draws, index) => draws.map((value) => value * factors[index])));
  });
}

// Return the draws of each amount, as a list for its species and then for all species together.
function drawsOfAmounts(sums, stands, selected) {
  const { stock } = sums;
  const means = weightedSum(sums, stands, sums.means, ({ weights }, attribute) => weights[attribute]);
  const values = trueValues(sums, means, summedErrors(sums, stands, selected));
  let tables = new Map();
  if (stock) {
    const bySpecies = (array) => rowsOf(array, stock.species.length);
    const entries = weightedSum(sums, stands, sums.entries, ({ weights }) => weights[stock.basalArea]);
    const entriesOf = ({ column }) => bySpecies(rowAt(entries, stock.amounts.length, column)).map((row) => [...row]);
    const scatters = [sums.entryScatter, sums.ratioScatter].map((draws) => bySpecies(draws).map((row) => rowsOf(row, stock.sizes.length)));
    tables = stockDraws(stock, entriesOf, values, ...scatters);
  }
  for (const [attribute, table] of tables) values[attribute] = table.at(-1).at(-1);
  for (const [whole, parts] of sums.partitions) {
    for (const part of parts) values[part] = leastDraws(values[part], values[whole]);
  }
  return sums.amounts.map((attribute) => tables.get(attribute)?.map((cells) => cells.at(-1)) ?? [values[attribute]]);
}

// Return the figures in one row of `published`, as amounts by species, with all species last.
function figuresOfRow(sums, row) {
  return rowsOf(row, sums.amounts.length).map((ofAmount) =>
    rowsOf(ofAmount, ofAmount.length / 4).map(([mean, se, below, above]) => ({ mean, se, low: mean - below, high: mean + above })),
  );
}

// Return the figures of a mapped stand or, from the last of those on, of a group.
const publishedFigures = (sums, place) => figuresOfRow(sums, rowAt(sums.published, sums.stands.length + sums.groups.length, place));

// Return the land of a set of stands, and the `figures` of its means unless none of it is mapped.
function totalOfStands(sums, selected) {
  const { stands, ...land } = weighStands(sums, selected);
  if (!stands.length) return land;
  if (stands.length === 1) return { ...land, figures: publishedFigures(sums, stands[0].place) };
  const group = sums.groups.findIndex((members) => members.length === stands.length && members.every((stand) => selected.has(stand)));
  if (group >= 0) {
    const mappedHa = sums.groupHa[group];
    const sharedHa = land.sharedHa + land.mappedHa - mappedHa;
    return { mappedHa, sharedHa, unsureHa: 0, figures: publishedFigures(sums, sums.stands.length + group) };
  }
  const rowCount = sums.stands.length + sums.groups.length;
  const perAmount = sums.published.length / rowCount / sums.amounts.length;
  const weightOf = ({ weights }, column) => weights[sums.amounts[Math.floor(column / perAmount)]];
  const summed = figuresOfRow(sums, weightedSum(sums, stands, sums.published, weightOf, rowCount));
  const tail = (sums.drawCount + 1) / 20;
  // Only the means of that sum hold. An amount that is not known by species has no draws of them.
  const figures = drawsOfAmounts(sums, stands, selected).map((bySpecies, amount) =>
    bySpecies.map((draws, species) => {
      const [{ mean }, sorted] = [summed[amount].at(species - bySpecies.length), draws.slice().sort()];
      return { mean, se: rmsAbout(draws, mean), low: Math.min(sorted[tail - 1], mean), high: Math.max(sorted.at(-tail), mean) };
    }),
  );
  return { ...land, figures };
}
