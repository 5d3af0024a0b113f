// Everything from the sensor reaches the page as text, never as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

// Leaves equal text alone, so that a selection lasts and a screen reader does not repeat it.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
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
