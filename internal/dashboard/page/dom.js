// Makes and updates elements. A string always becomes a text node, so nothing from the cluster is read as markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith('on')) element.addEventListener(name.slice(2), value);
    else if (name.startsWith('--')) element.style.setProperty(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(2).filter(child => child || child === 0));
  return element;
}

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) => fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);

// show changes only what differs, so that selection, focus and scrolling outlast a refresh.
// An element that stays keeps its old listeners. One with another data-key is replaced whole.
export function show(parent, ...children) {
  patch(parent, fill(document.createElement('div'), {}, children));
}

function patch(parent, model) {
  const wanted = [...model.childNodes];
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
  wanted.forEach((next, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(next);
    else if (old.isEqualNode(next)) return;
    else if (old.nodeName !== next.nodeName || old.namespaceURI !== next.namespaceURI || !old.attributes || old.dataset.key !== next.dataset.key) old.replaceWith(next);
    else {
      for (const name of old.getAttributeNames()) if (!next.hasAttribute(name) && name !== 'open') old.removeAttribute(name);
      for (const { name, value } of next.attributes) {
        if (name === 'style') old.style.cssText = next.style.cssText;
        else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      }
      patch(old, next);
    }
  });
}

// redraw asks for the page to be drawn again from what is known.
export const redraw = () => dispatchEvent(new Event('redraw'));
