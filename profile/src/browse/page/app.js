// What is chosen, and how the panes, the keys and the page's address follow it.

const state = {
  metric: metrics[0],
  routine: null,
  path: null,
  /** The number of the block that was clicked, if any. */
  block: null,
  allPaths: true,
  assembly: false,
  /** The graph is of the whole routine. Unless the user says, that is so for small ones. */
  wholeGraph: null,
  /** Which of the `lists` is shown, and the inlined function or line that was chosen in it. */
  list: firstList,
  part: null,
  /** The context that was chosen, and the one that fills the flame graph. */
  context: null,
  zoom: rootContext,
  /** Unless the user says, it is the system's. */
  theme: null,
  search: "",
  matches: (item) => state.search.toLowerCase().split(" ").every((word) => item.words.includes(word)),
};

/** A key is being held down, so the choices that it makes are one step for Back. */
let isRepeating = false;

const findingTable = findings && new FindingTable(state, update);
const routineTable = new RoutineTable(state, update);
const partTable = new PartTable(state, update);
const pathTable = new PathTable(state, update);
const graphPane = new GraphPane(state, update);
const flamePane = new FlamePane(state, update);
const panes = [findingTable, routineTable, partTable, pathTable, graphPane, new CodePane(state, update), flamePane];
const shownList = () => (state.list === "routines" ? routineTable : partTable).list;

/** Applies a choice, and completes it: a routine comes with its hottest path, and a block with the hottest through it. */
function update(choice, isStep = !isRepeating) {
  const kept = "routine" in choice ? { path: null, block: null, part: null, context: null } : {};
  Object.assign(state, kept, choice);
  const passes = (path) => state.block == null || path.blocks.includes(state.block);
  if (!state.path || !passes(state.path)) {
    const candidates = state.routine?.paths.filter(passes) ?? [];
    const fresh = candidates.filter((path) => sideOf(path) === "only-b");
    state.path = greatest(fresh.length > 0 ? fresh : candidates, state.metric.ofPath) ?? null;
  }
  showSwitch(byId("metrics"), metrics.map(({ name }) => name), state.metric.column, (column) => update({ metric: metrics[column] }));
  showSwitch(byId("lists"), lists, lists.indexOf(state.list), (position) => update({ list: lists[position], part: null }));
  byId("routines").hidden = state.list !== "routines";
  byId("parts-table").hidden = state.list === "routines";
  byId("search").value = state.search;
  document.documentElement.dataset.theme = state.theme ?? "";
  panes.forEach((pane) => pane?.show());
  showInAddress(state, isStep);
}

const followLink = () => update(linkedChoice(), false);

function toggleTheme() {
  const isDark = state.theme ? state.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  update({ theme: isDark ? "light" : "dark" }, false);
}

const focusOn = (id) => (byId(id).querySelector(".table:not([hidden]) > .scroll, :scope > .scroll")).focus();

const keys = {
  j: () => pathTable.list.step(1),
  k: () => pathTable.list.step(-1),
  J: () => shownList().step(1),
  K: () => shownList().step(-1),
  l: () => update({ list: lists[(lists.indexOf(state.list) + 1) % lists.length], part: null }),
  1: () => focusOn("routines-pane"),
  2: () => focusOn("paths-pane"),
  3: () => focusOn("graph-pane"),
  4: () => focusOn("code-pane"),
  5: () => focusOn("flame-pane"),
  n: () => findingTable?.list.step(1),
  p: () => findingTable?.list.step(-1),
  a: () => update({ allPaths: !state.allPaths }),
  m: () => update({ metric: metrics[(state.metric.column + 1) % metrics.length] }),
  s: () => update({ assembly: !state.assembly }),
  g: () => update({ wholeGraph: !graphPane.drawn?.isWhole }),
  t: toggleTheme,
  "+": () => graphPane.zoom(1),
  "-": () => graphPane.zoom(-1),
  "/": () => byId("search").focus(),
  "?": () => byId("help").showModal(),
};

addEventListener("keydown", (event) => (isRepeating = event.repeat), { capture: true });
addEventListener("keyup", () => (isRepeating = false));
addEventListener("keydown", (event) => {
  if (event.target === byId("search")) {
    const first = shownList().items[0];
    if (event.key === "Enter" && first) shownList().choose(first);
    if (event.key === "Enter" || event.key === "Escape") event.target.blur();
  } else if (Object.hasOwn(keys, event.key) && !event.ctrlKey && !event.metaKey && !event.altKey) {
    event.preventDefault();
    keys[event.key]();
  }
});
addEventListener("hashchange", followLink);
byId("search").addEventListener("input", (event) => update({ search: event.target.value }, false));
byId("theme").addEventListener("click", toggleTheme);
byId("help-button").addEventListener("click", keys["?"]);
byId("help").addEventListener("click", () => byId("help").close());

byId("title").textContent = index.objects.join(", ");
document.title = `${index.objects.join(", ")} · eelrs`;
byId("totals").textContent = [
  ...metrics.map(({ name, total, show }) => `${show(total)} ${name}`),
  counted(index.processes, "process", "processes"),
].join("  ·  ");
byId("notes").textContent = index.notes.join("  ");
byId("lists").hidden = lists.length === 1;
byId("routines-title").hidden = lists.length > 1;
followLink();
