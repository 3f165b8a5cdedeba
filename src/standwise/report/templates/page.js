function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function shape(tag, attributes = {}, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function showTab(chosen) {
  document.querySelectorAll(".tabs button").forEach((button, index) => {
    button.setAttribute("aria-pressed", index === chosen);
    button.onclick = () => showTab(index);
  });
  document.querySelectorAll(".tab").forEach((tab, index) => {
    tab.classList.toggle("away", index !== chosen);
  });
}
showTab(0);
