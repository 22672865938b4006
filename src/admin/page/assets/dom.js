// Builds elements and brings the page up to date. Text only ever becomes text nodes.

/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */

const SVG = new Set(["svg", "g", "path", "rect", "line", "circle"]);

/**
 * @param {string} name a tag, and then any classes, as in `div.card.wide`
 * @param {Attributes} attributes
 * @param {Child[]} children
 * @returns {Element}
 */
export function h(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length > 0) element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (value !== false && value != null)
      element.setAttribute(key, value === true ? "" : `${value}`);
  }
  element.append(...nodes(children));
  return element;
}

/**
 * @param {Child} child
 * @returns {Node[]}
 */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (child === false || child == null) return [];
  return [child instanceof Node ? child : document.createTextNode(`${child}`)];
}

/**
 * Gives `parent` copies of these children. It changes only what differs, so that the focus, a
 * selection and what has been typed all stay. An element with another `data-key` is replaced.
 * @param {Node} parent
 * @param {Child} children
 */
export function update(parent, children) {
  const wanted = nodes(children);
  wanted.forEach((next, index) => {
    const old = parent.childNodes[index];
    if (!old) {
      parent.appendChild(next.cloneNode(true));
    } else if (old.nodeName !== next.nodeName || keyOf(old) !== keyOf(next)) {
      old.replaceWith(next.cloneNode(true));
    } else if (old instanceof Element && next instanceof Element) {
      copyAttributes(next, old);
      update(old, [...next.childNodes]);
    } else if (old.nodeValue !== next.nodeValue) {
      old.nodeValue = next.nodeValue;
    }
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @param {Node} node */
function keyOf(node) {
  return node instanceof Element ? node.getAttribute("data-key") : null;
}

/**
 * @param {Element} from
 * @param {Element} to
 */
function copyAttributes(from, to) {
  for (const name of to.getAttributeNames()) {
    if (!from.hasAttribute(name)) to.removeAttribute(name);
  }
  for (const { name, value } of from.attributes) {
    if (to.getAttribute(name) !== value) to.setAttribute(name, value);
  }
}
