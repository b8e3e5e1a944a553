// Zooming and searching. The boxes come depth first, and their `x` and `width` are percentages.
"use strict";
const CHARACTER_WIDTH = 7.2;
const SHORTEST_LABEL = 3;
const image = document.documentElement;
const [reset, search, details, boxes] = ["reset", "search", "details", "frames"].map((id) => document.getElementById(id));

const frameOf = new Map();
const lineage = [];
for (const group of boxes.children) {
  const [title, rect, text] = group.children;
  const [x, y, width] = ["x", "y", "width"].map((key) => parseFloat(rect.getAttribute(key)));
  while (lineage.length > 0 && lineage.at(-1).y <= y) lineage.pop();
  const name = title.textContent.slice(0, title.textContent.lastIndexOf(" ("));
  const frame = { group, rect, text, name, x, y, width, parent: lineage.at(-1), title: title.textContent };
  frameOf.set(group, frame);
  lineage.push(frame);
}
const whole = lineage[0];
let focused = whole;

function place(frame, x, width, pixels) {
  frame.rect.setAttribute("x", `${x}%`);
  frame.rect.setAttribute("width", `${width}%`);
  const room = Math.floor((width / 100) * (pixels / CHARACTER_WIDTH));
  if (!frame.text && room > SHORTEST_LABEL) {
    frame.text = frame.group.appendChild(document.createElementNS(image.namespaceURI, "text"));
    frame.text.setAttribute("dx", 3);
    frame.text.setAttribute("y", frame.y + 11);
  }
  if (frame.text) {
    frame.text.setAttribute("x", `${x}%`);
    const label = frame.name.length < room ? frame.name : `${frame.name.slice(0, room - 2)}…`;
    frame.text.textContent = room > SHORTEST_LABEL ? label : "";
  }
}

function zoom(target) {
  focused = target;
  const pixels = image.getBoundingClientRect().width;
  const callers = new Set();
  for (let caller = target.parent; caller; caller = caller.parent) callers.add(caller);
  for (const frame of frameOf.values()) {
    frame.isWithin = frame === target || Boolean(frame.parent?.isWithin);
    frame.group.style.display = frame.isWithin || callers.has(frame) ? "" : "none";
    frame.group.classList.toggle("caller", callers.has(frame));
    if (callers.has(frame)) place(frame, 0, 100, pixels);
    if (frame.isWithin) place(frame, (100 * (frame.x - target.x)) / target.width, (100 * frame.width) / target.width, pixels);
  }
  reset.textContent = target === whole ? "" : "Reset zoom";
}

function highlight(pattern) {
  let share = 0;
  for (const frame of frameOf.values()) {
    const matches = pattern !== null && frame !== whole && pattern.test(frame.name);
    if (matches && !frame.parent.isMatched) share += frame.width;
    frame.isMatched = matches || Boolean(frame.parent?.isMatched);
    frame.rect.classList.toggle("match", matches);
  }
  search.textContent = pattern === null ? "Search" : `Matched: ${share.toFixed(2)}%`;
}

function ask() {
  const text = prompt("Highlight the names that match this regular expression:");
  try {
    highlight(text ? new RegExp(text) : null);
  } catch (error) {
    details.textContent = error.message;
  }
}

boxes.addEventListener("click", (event) => zoom(frameOf.get(event.target.parentNode)));
boxes.addEventListener("mouseover", (event) => (details.textContent = frameOf.get(event.target.parentNode).title));
reset.addEventListener("click", () => zoom(whole));
search.addEventListener("click", ask);
addEventListener("resize", () => zoom(focused));
addEventListener("keydown", (event) => {
  if (event.key === "Escape") zoom(whole);
  if (event.key === "f" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    ask();
  }
});
image.setAttribute("width", "100%");
zoom(whole);
highlight(null);
