// The page's data, and how elements are made. Text only ever enters the page as text nodes.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const LONG_TEXT = 1500;

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function show(element, ...children) {
  element.replaceChildren();
  filled(element, {}, children);
}

/** A menu with nothing to choose between is hidden. */
function offer(select, options) {
  for (const [value, label] of options) select.append(html("option", { value }, label));
  select.hidden = options.length < 2;
}

const colourOf = (run) => `run-${run % 8}`;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const distinct = (values) => [...new Set(values)];

function number(value) {
  const size = Math.abs(value);
  if (size >= 1e9 || (size && size < 1e-3)) return Number(value.toPrecision(3)).toExponential();
  return value.toLocaleString("en", size >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });
}

/** Text with the matches of `pattern` marked. A long one is folded, unless that would hide a match. */
function textBlock(text, pattern) {
  if (!text) return html("pre", { class: "empty" }, "(empty)");
  // Splitting on a pattern with one group leaves the matches at the odd places.
  const marked = (part) =>
    pattern ? part.split(pattern).map((piece, place) => (place % 2 ? html("mark", {}, piece) : piece)) : part;
  if (text.length < 2 * LONG_TEXT || pattern?.test(text)) return html("pre", {}, marked(text));
  const unfold = html(
    "button",
    { class: "unfold", click: () => show(filled(block, { class: "opened" }, []), text) },
    `Show ${counted(text.length - LONG_TEXT, "more character")}`,
  );
  const block = html("pre", {}, text.slice(0, LONG_TEXT / 2), unfold, text.slice(-LONG_TEXT / 2));
  return block;
}

function message(kind, title, ...content) {
  return html("div", { class: `message ${kind}` }, html("div", { class: "label" }, title), content);
}
