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
  search: "",
  matches: (routine) => state.search.split(" ").every((word) => routine.words.includes(word)),
};

const findingTable = findings && new FindingTable(state, update);
const routineTable = new RoutineTable(state, update);
const pathTable = new PathTable(state, update);
const graphPane = new GraphPane(state, update);
const panes = [findingTable, routineTable, pathTable, graphPane, new CodePane(state, update), new FlamePane(state, update)];

/** Applies a choice, and completes it: a routine comes with its hottest path, and a block with the hottest through it. */
function update(choice) {
  const kept = "routine" in choice ? { path: null, block: null } : {};
  Object.assign(state, kept, choice);
  const passes = (path) => state.block == null || path.blocks.includes(state.block);
  if (!state.path || !passes(state.path)) {
    const candidates = state.routine?.paths.filter(passes) ?? [];
    const fresh = candidates.filter((path) => sideOf(path) === "only-b");
    state.path = greatest(fresh.length > 0 ? fresh : candidates, state.metric.ofPath) ?? null;
  }
  showSwitch(byId("metrics"), metrics.map(({ name }) => name), state.metric.column, (column) => update({ metric: metrics[column] }));
  panes.forEach((pane) => pane?.show());
  const fields = { routine: state.routine?.key, path: state.path?.id, block: state.block, metric: state.metric.name };
  const link = Object.entries(fields).filter(([, value]) => value != null).map((field) => field.join("="));
  history.replaceState(null, "", `#${link.join("&")}`);
}

/** Shows what the address links to, or else the first difference or the hottest path. */
function followLink() {
  const link = new URLSearchParams(location.hash.slice(1));
  const metric = metrics.find(({ name }) => name === link.get("metric")) ?? metrics[0];
  const routine = routines.find(({ key }) => key === link.get("routine"));
  if (routine) {
    const path = routine.paths.find(({ id }) => id === link.get("path"));
    const block = listingOf(routine)?.blocks.find(({ number }) => String(number) === link.get("block"))?.number;
    update({ metric, routine, path, block });
  } else if (findings?.length > 0) {
    update({ metric, routine: findings[0].routine, block: findings[0].block, allPaths: false });
  } else {
    const path = greatest(paths, metric.ofPath);
    update({ metric, routine: path?.routine ?? routines[0], path });
  }
}

function toggleTheme() {
  const root = document.documentElement;
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
}

const keys = {
  j: () => pathTable.list.step(1),
  k: () => pathTable.list.step(-1),
  J: () => routineTable.list.step(1),
  K: () => routineTable.list.step(-1),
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

addEventListener("keydown", (event) => {
  if (event.target === byId("search")) {
    const first = routineTable.list.items[0];
    if (event.key === "Enter" && first) routineTable.list.choose(first);
    if (event.key === "Enter" || event.key === "Escape") event.target.blur();
  } else if (Object.hasOwn(keys, event.key) && !event.ctrlKey && !event.metaKey && !event.altKey) {
    event.preventDefault();
    keys[event.key]();
  }
});
addEventListener("hashchange", followLink);
byId("search").addEventListener("input", (event) => update({ search: event.target.value.toLowerCase() }));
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
followLink();
