// The sheet of the selected stands, and its CSV file. The page's address names the stands, as in
// "#selection=totals&id=S05&id=S06", so that a link or a bookmark leads to the same sheet.

const MAX_NAMES_ON_SHEET = 150;
const MAX_NAMES_IN_CAUTION = 12;
const NOTABLE_SHARE = 0.001; // Less of the selection's land than this is a sliver.
const selectionSheet = document.getElementById("selection-sheet");
const selectionPart = (name) => selectionSheet.querySelector(`[data-part=${name}]`);

// Return some names as a list, cut short after `limit` of them.
function nameList(names, limit = MAX_NAMES_IN_CAUTION) {
  const rest = names.length - limit;
  return names.slice(0, limit).join(", ") + (rest > 0 ? ` and ${formatCount(rest)} more` : "");
}

// Return the sentences that a reader of the selection's figures must know.
function selectionCautions(sums, stands, total, unknownNames) {
  const namesWhere = (test) => stands.filter(test).map((stand) => data.names[stand]);
  const isMapped = (stand) => sums.placeOf.has(stand);
  const isPartlyMapped = (stand) => isMapped(stand) && !mappedTexts[stand].match(/^(100|>99)%/);
  const lists = [
    ["Not in this report, and left out", unknownNames],
    ["Not mapped, and so not in these figures", namesWhere((stand) => !isMapped(stand))],
    ["Only the mapped part is in these figures", namesWhere(isPartlyMapped)],
    ["With cautions on their own sheets", namesWhere((stand) => isMapped(stand) && doubtful.has(stand))],
  ];
  const cautions = lists.filter(([, names]) => names.length).map(([words, names]) => `${words}: ${nameList(names)}.`);
  if (total.sharedHa > NOTABLE_SHARE * total.mappedHa) {
    cautions.push(`These stands overlap. The land that they share counts once, which leaves ${areaText(sums, total.sharedHa)} less than their sum.`);
  }
  if (total.unsureHa > NOTABLE_SHARE * total.mappedHa) {
    cautions.push("What grows on the shared land is worked out from the stands' means. The analyst can give exact figures with “standwise estimate”.");
  }
  return cautions;
}

// Return the selection's figures and those of each of its stands, as the text of a CSV file.
// Users' texts come from selection.py in a form that a spreadsheet does not run.
function selectionCsv(sums, stands, total) {
  const endings = ["", "_se", "_low", "_high"];
  const header = ["area", "level", `mapped_${sums.area.unit}`, "species", "attribute", "unit", "total_unit"];
  const lines = [[...header, ...["mean", "total"].flatMap((name) => endings.map((ending) => name + ending))]];
  const addArea = (name, level, { figures, mappedHa }, bySpecies) => {
    for (const row of sums.rows) {
      for (const species of [-1, ...(bySpecies && row.isDivided ? sums.species : [])]) {
        const shown = figures && inShownUnits(row, figures[row.amount].at(species), mappedHa);
        const numbers = shown ? [...shown.mean, ...shown.total] : Array(2 * endings.length).fill(null);
        lines.push([name, level, mappedHa * sums.area.factor, sums.csvSpecies.at(species), row.csvName, ...row.csvUnits, ...numbers]);
      }
    }
  };
  addArea("selection", "selection", total, true);
  for (const stand of stands) {
    const place = sums.placeOf.get(stand);
    const own = place === undefined ? { mappedHa: 0 } : { figures: publishedFigures(sums, place), mappedHa: sums.mappedHa[place] };
    addArea(sums.csvStands[stand], "stand", own, false);
  }
  const field = (value) => {
    if (typeof value === "string") return `"${value.replaceAll('"', '""')}"`;
    return value === null ? "" : Math.abs(value) < 1e6 ? Number(value.toPrecision(6)) : Math.round(value);
  };
  // Without the byte order mark, Excel would not read the file as UTF-8.
  return `\ufeff${lines.map((line) => line.map(field).join(",")).join("\r\n")}\r\n`;
}

// Select the stands that the address names, and fill the sheet with their totals.
async function fillSelectionSheet() {
  const names = new Set(new URLSearchParams(location.hash.slice(1)).getAll("id"));
  const stands = [...data.names.keys()].filter((stand) => names.has(data.names[stand]));
  for (const stand of stands) names.delete(data.names[stand]);
  selected.clear();
  select(stands, true);
  selectionSheet.querySelector("h2").textContent = `Selection of ${standsText(stands.length)}`;
  selectionSheet.ariaBusy = true;

  const sums = await loadSums();
  const total = totalOfStands(sums, new Set(stands));
  selectionPart("area").textContent = areaText(sums, total.mappedHa);
  selectionPart("names").textContent = nameList(stands.map((stand) => data.names[stand]), MAX_NAMES_ON_SHEET);
  const cautions = selectionCautions(sums, stands, total, [...names]);
  selectionPart("cautions").hidden = !cautions.length;
  selectionPart("cautions").firstChild.replaceChildren(...cautions.map((text) => element("li", {}, text)));
  selectionPart("figures").hidden = !total.figures;
  const texts = total.figures ? sums.rows.flatMap((row) => rowTexts(sums, row, total)) : [];
  selectionSheet.querySelectorAll("tbody td").forEach((cell, index) => cell.replaceChildren(...estimateNodes(texts[index] ?? "")));
  drawLocator(selectionPart("map"), selectedPath, "The selected stands");
  selectionPart("save").onclick = () => {
    const href = URL.createObjectURL(new Blob([selectionCsv(sums, stands, total)], { type: "text/csv" }));
    element("a", { href, download: "selection.csv" }).click();
  };
  selectionSheet.ariaBusy = false;
}

connectSheet(selectionSheet, { kind: "selection", names: ["totals"], fill: fillSelectionSheet, order: () => [], table: "#stands" });
