// Makes and updates elements. Whatever came from a request is only ever added as text.

const svgTags = new Set(["svg", "path"]);

export function el(tag, attributes, ...children) {
  const node = svgTags.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(node.style, value);
    else node.setAttribute(name, value);
  }
  node.append(...children.flat(2).filter(Boolean));
  return node;
}

export function hasSelection(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
}

// update makes the children of parent look like the fresh ones. It keeps the old nodes, so that a swipe,
// a click or an open list survives. A section in which the reader has selected text stays as it is.
export function update(parent, fresh) {
  const nodes = fresh.filter(Boolean);
  while (parent.childNodes.length > nodes.length) parent.lastChild.remove();
  nodes.forEach((node, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (old instanceof Text) old.data === node.data || (old.data = node.data);
    else if (!(old.matches("section, p, .notice, summary > *, .version") && hasSelection(old))) {
      for (const name of old.getAttributeNames()) if (name !== "open" && !node.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of node.attributes) {
        if (name === "style") old.style.cssText = value; // the page's security policy forbids the attribute
        else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      }
      update(old, [...node.childNodes]);
    }
  });
}

export const count = (n) => n.toLocaleString("en", { maximumFractionDigits: n < 10 ? 1 : 0 });

export function size(n) {
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), 5);
  return `${count(n / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

export function time(seconds) {
  const [unit, name] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([unit]) => seconds >= 2 * unit) ?? [1, "s"];
  return `${Math.round(seconds / unit)} ${name}`;
}
