// Every element is made here, and text is only ever appended as text, so no label becomes markup.

const $ = (selector) => document.querySelector(selector);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS($("#canvas").namespaceURI, tag), attributes, children);

function refill(element, ...children) {
  element.replaceChildren();
  filled(element, {}, children);
}

const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const spoken = (word) => word.replaceAll("_", " ").replace(/([a-z])([A-Z])/g, "$1 $2").toLowerCase();
const joined = (...parts) => parts.filter(Boolean).join(" · ");
const typeName = (type) => type?.replace(/ies$/, "y").replace(/s$/, "").replaceAll("-", " ");

const ruler = document.createElement("canvas").getContext("2d");

// Cuts the middle, because related names tend to differ at their ends.
function shortened(text, room, font) {
  ruler.font = `${font} ${getComputedStyle(document.documentElement).fontFamily}`;
  const letters = [...text];
  let shown = text;
  for (let kept = Math.min(letters.length >> 1, 40); kept > 0 && ruler.measureText(shown).width > room; kept--) {
    shown = `${letters.slice(0, kept).join("")}…${letters.slice(-kept).join("")}`;
  }
  return shown;
}

// One line, or two that part at the separator nearest the middle.
function inLines(text, room, font) {
  if (shortened(text, room, font) === text) return [text];
  const letters = [...text];
  const middle = letters.length >> 1;
  const cuts = letters.flatMap((letter, at) => ("_.".includes(letter) && Math.abs(at + 1 - middle) <= 4 ? [at + 1] : []));
  const [cut = middle] = cuts.sort((a, b) => Math.abs(a - middle) - Math.abs(b - middle));
  return [letters.slice(0, cut), letters.slice(cut)].map((part) => shortened(part.join(""), room, font));
}
