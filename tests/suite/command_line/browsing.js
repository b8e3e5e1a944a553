// Uses the page as a person would. A test appends this to it, with a scenario, and reads what that reports.

const all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((element) => element.textContent);
const click = (element) => element.dispatchEvent(new MouseEvent("click", { bubbles: true }));
const clickOn = (selector, text) => click(all(selector).find((element) => element.textContent.includes(text)));
const press = (key) => document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));

function type(text) {
  press("/");
  document.activeElement.value = text;
  document.activeElement.dispatchEvent(new Event("input"));
}

function blocksOverlap() {
  const boxes = all(".block rect").map((block) => block.getBoundingClientRect());
  const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  return boxes.some((a, position) => boxes.slice(0, position).some((b) => overlap(a, b)));
}

/** What each pane shows as chosen. */
const seen = () => ({
  routine: texts("#routines .chosen .cell")[1],
  count: texts("#paths .chosen .cell")[3],
  graph: texts("#graph-title")[0],
  blocks: all(".block.on-path").length,
  overlap: blocksOverlap(),
  code: texts("#code .on-path .cell:last-child").map((text) => text.trim()),
  frames: texts(".frame.chosen"),
  link: location.hash,
});

/** All that a link has to bring back. */
const everything = () => ({
  graph: texts("#graph-title")[0],
  path: texts("#paths .chosen .cell")[2],
  part: texts("#parts-table:not([hidden]) .chosen .cell")[1],
  block: texts(".block.focused text")[0],
  context: texts(".frame.focused")[0],
  isZoomed: !all("#unzoom")[0].hidden,
  pressed: texts("[aria-pressed=true]"),
  link: location.hash,
});

function back() {
  history.back();
  return new Promise((done) => addEventListener("hashchange", () => done(everything()), { once: true }));
}

/** The panes and controls that are not wholly within the window and their own pane. */
function clipped() {
  const whole = { left: 0, top: 0, right: innerWidth, bottom: innerHeight };
  const isWithin = (a, b) => a.left >= b.left - 1 && a.right <= b.right + 1 && a.top >= b.top - 1 && a.bottom <= b.bottom + 1;
  const isClipped = (element) => {
    const [box, pane] = [element, element.closest("section") ?? element].map((it) => it.getBoundingClientRect());
    return !isWithin(box, whole) || !isWithin(box, pane);
  };
  return all("section, header > *, .bar button, footer").filter((it) => it.checkVisibility() && isClipped(it)).map((it) => it.id || it.textContent);
}

/** As WCAG defines it. */
function luminance(colour) {
  const [red, green, blue] = colour.match(/[\d.]+/g).map((part) => ((part / 255 + 0.055) / 1.055) ** 2.4);
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
}

function background(element) {
  const colour = getComputedStyle(element).backgroundColor;
  return colour.startsWith("rgba") ? background(element.parentElement) : luminance(colour);
}

const isDark = () => background(document.body) < 0.1;

function leastContrast() {
  const contrast = (element) => {
    const [low, high] = [luminance(getComputedStyle(element).color), background(element)].sort((a, b) => a - b);
    return (high + 0.05) / (low + 0.05);
  };
  return Math.min(...all("h1, h2, button, .cell, .faint, .frame").map(contrast));
}

async function report(scenario) {
  let result;
  try {
    result = await scenario();
  } catch (error) {
    result = { error: error.stack };
  }
  document.documentElement.textContent = `RESULT ${encodeURIComponent(JSON.stringify(result))} END`;
}
