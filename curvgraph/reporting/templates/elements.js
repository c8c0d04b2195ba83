// Tokens and names are users' text: they reach the page only as text nodes, and charts only as data.
const byId = (id) => document.getElementById(id);

// Attributes such as `onclick` are listeners, and those that are undefined are left out.
function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== undefined) node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}
