// What every report needs: builders of elements, the tabs, and a cue on tables that scroll.
// The page joins its scripts into one, so each can use the names of those before it.

// Return a new HTML element. Children that are strings stay text, and are never read as markup.
function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// Return a new SVG element.
function svgElement(tag, attributes = {}, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// Show the tab at position `chosen` in a section, and hide its other tabs.
function showTab(section, chosen) {
  section.querySelectorAll(".tabs button").forEach((button, index) => {
    button.setAttribute("aria-pressed", index === chosen);
    button.onclick = () => showTab(section, index);
  });
  section.querySelectorAll(".tab").forEach((tab, index) => {
    tab.classList.toggle("away", index !== chosen);
  });
}
for (const tabs of document.querySelectorAll(".tabs")) showTab(tabs.closest("section"), 0);

// A table that is wider than its place says so, and can be scrolled by keyboard.
for (const box of document.querySelectorAll(".scroll")) {
  const cue = element("p", { className: "note cue scripted", hidden: true }, "Scroll sideways for more columns →");
  box.before(cue);
  const watcher = new ResizeObserver(() => {
    cue.hidden = box.scrollWidth <= box.clientWidth + 1;
    box.tabIndex = cue.hidden ? -1 : 0;
  });
  for (const node of [box, box.firstElementChild]) watcher.observe(node);
}
