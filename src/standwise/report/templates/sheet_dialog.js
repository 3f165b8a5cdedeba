// What all sheets share: opening by the page's address, stepping, closing and printing on one page.

const PAGE_PX = 900; // The height that both A4 and Letter hold within their margins.
const reportTitle = document.title;

// Let a dialog show the sheet that an address such as "#stand=S05" names. `kind` is that address's
// key, and a sheet is known by its position in `names`. `fill` writes a sheet into the dialog, and
// `order` returns the positions through which to step from it. `table` is the address of their list.
function connectSheet(dialog, { kind, names, fill, order, table }) {
  const article = dialog.querySelector("article");
  const stepButtons = dialog.querySelectorAll("[data-step]");
  let cameFromReport = false;

  // Open the sheet that the address names, or close it. So Back closes a sheet, and a link opens one.
  function followAddress(event) {
    const position = names.indexOf(addressedName(kind));
    if (position < 0) {
      dialog.close();
      if (!document.querySelector("dialog[open]")) document.title = reportTitle;
      return;
    }
    fill(position);
    document.title = `${dialog.querySelector("h2").textContent} · ${reportTitle}`;
    const positions = order(position);
    for (const button of stepButtons) {
      const adjacent = positions[positions.indexOf(position) + Number(button.dataset.step)];
      button.disabled = adjacent === undefined;
      button.onclick = () => location.replace(`#${kind}=${encodeURIComponent(names[adjacent])}`);
    }
    if (!dialog.open) {
      cameFromReport = Boolean(event);
      dialog.showModal();
    }
    // A closed dialog cannot be scrolled, so this comes last.
    for (const box of [dialog, ...dialog.querySelectorAll(".scroll")]) box.scrollTo(0, 0);
  }

  // Return to where the reader came from, or to the table if a link led straight to the sheet.
  dialog.oncancel = dialog.querySelector("[data-close]").onclick = (event) => {
    event.preventDefault();
    if (cameFromReport) history.back();
    else location.replace(table);
  };
  dialog.querySelector("[data-print]").onclick = () => print();
  // A long sheet is measured as it will lie on paper, and shrunk to one page.
  addEventListener("beforeprint", () => {
    if (!dialog.open) return;
    document.documentElement.classList.add("paper");
    article.style.zoom = "";
    article.style.zoom = Math.min(1, PAGE_PX / article.offsetHeight, article.offsetWidth / article.scrollWidth);
  });
  addEventListener("afterprint", () => {
    document.documentElement.classList.remove("paper");
    article.style.zoom = "";
  });
  addEventListener("hashchange", followAddress);
  followAddress();
}
