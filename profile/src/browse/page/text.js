// Elements and numbers. Strings only ever become text nodes or attribute values, never markup.

const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value != null) node.setAttribute(name, value);
  }
  node.append(...children.filter((child) => child != null));
  return node;
}

const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** The names whose conditions hold, for a `class` attribute. */
const classes = (conditions) => Object.keys(conditions).filter((name) => conditions[name]).join(" ");

/** Fills `container` with a button for each label. */
function showSwitch(container, labels, pressed, choose) {
  if (container.childElementCount !== labels.length) {
    container.replaceChildren(...labels.map((label, index) => html("button", { click: () => choose(index) }, label)));
  }
  labels.forEach((_, index) => container.children[index].setAttribute("aria-pressed", index === pressed));
}

/** Runs the action that has a key's name, when that is pressed in `element`. */
function bindKeys(element, actions) {
  element.addEventListener("keydown", (event) => {
    if (!Object.hasOwn(actions, event.key) || event.ctrlKey || event.metaKey || event.altKey || event.shiftKey) return;
    event.preventDefault();
    actions[event.key]();
  });
}

const grouped = new Intl.NumberFormat("en-US").format;
const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 }).format;
const brief = (number) => (number < 10000 ? grouped(number) : compact(number));
/** From nanoseconds. */
function duration(time) {
  const [unit, size] = [["s", 1e9], ["ms", 1e6], ["µs", 1e3]].find(([, size]) => time >= size) ?? ["ns", 1];
  return `${Number((time / size).toPrecision(3))} ${unit}`;
}
const counted = (number, noun, plural = `${noun}s`) => `${brief(number)} ${number === 1 ? noun : plural}`;

/** Rounding never makes a part look like all or nothing. */
function percent(part, whole) {
  if (part === 0) return "0%";
  if (part >= whole) return "100%";
  const share = (100 * part) / whole;
  return share < 0.1 ? "<0.1%" : `${Math.min(share, 99.9).toFixed(1)}%`;
}

/** Text over a bar that is `part` of `whole` long. */
const meter = (text, part, whole) =>
  html("div", { class: "meter", style: `--fill: ${(100 * part) / (whole || 1)}%` }, text);

const greatest = (items, value) => items.reduce((best, item) => (value(item) > value(best) ? item : best), items[0]);
