// Tokens and names are users' text, so they enter the page only as text nodes or a chart's data.
const byId = (id) => document.getElementById(id);

// Attributes such as `onclick` become listeners, and those that are undefined are left out.
function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice("on".length), value);
    else if (value !== undefined) node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

const bytesOfBase64 = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
