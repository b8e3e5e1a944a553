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

function report(scenario) {
  let result;
  try {
    result = scenario();
  } catch (error) {
    result = { error: error.stack };
  }
  document.documentElement.textContent = `RESULT ${encodeURIComponent(JSON.stringify(result))} END`;
}
