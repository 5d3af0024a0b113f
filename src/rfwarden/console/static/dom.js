// Everything from the sensor reaches the page as text, never as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

export function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export function button(className, text, onClick) {
  const node = element("button", className, text);
  node.type = "button";
  node.addEventListener("click", onClick);
  return node;
}

// Leaves equal text alone, so that a selection lasts and a screen reader does not repeat it.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// Sets the text of the descendant that has each class.
export function setTexts(node, texts) {
  for (const [name, text] of Object.entries(texts)) setText(node.querySelector(`.${name}`), text);
}

export function showFacts(list, facts) {
  const cells = facts.filter(([, value]) => value).flatMap(([term, value]) => [["dt", term, term], ["dd", term, value]]);
  list.hidden = !cells.length;
  showList(list, cells, ([tag, term]) => tag + term, ([tag]) => element(tag, ""), (node, cell) => setText(node, cell[2]));
}

// Keeps each item's node from one poll to the next, so that it keeps the keyboard's focus.
export function showList(parent, items, keyOf, create, update = () => {}) {
  const keys = items.map((item) => String(keyOf(item)));
  const wanted = new Set(keys);
  const nodes = new Map([...parent.children].map((node) => [node.dataset.key, node]));
  for (const [key, node] of nodes) if (!wanted.has(key)) node.remove();
  items.forEach((item, index) => {
    const node = nodes.get(keys[index]) ?? create(item);
    node.dataset.key = keys[index];
    if (parent.children[index] !== node) parent.insertBefore(node, parent.children[index] ?? null);
    update(node, item);
  });
}
