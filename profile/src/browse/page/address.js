// The page's address, which has all that is chosen, so that a link, a reload and Back bring that back.

function linkTo(state) {
  const fields = {
    routine: state.routine?.key,
    path: state.path?.id,
    block: state.block,
    list: state.list,
    part: state.part?.number,
    context: state.context?.number,
    zoom: state.zoom.number,
    paths: state.allPaths ? null : "routine",
    code: state.assembly ? "assembly" : null,
    graph: { true: "routine", false: "path" }[state.wholeGraph],
    search: state.search || null,
    theme: state.theme,
    metric: state.metric.name,
  };
  const spelled = ([name, value]) => `${name}=${encodeURIComponent(value).replaceAll("%3A", ":")}`;
  return `#${Object.entries(fields).filter(([, value]) => value != null).map(spelled).join("&")}`;
}

/** What the address links to, or else the first difference or the hottest path. */
function linkedChoice() {
  const link = new URLSearchParams(location.hash.slice(1));
  const numbered = (items, name) => items?.find(({ number }) => String(number) === link.get(name));
  const metric = metrics.find(({ name }) => name === link.get("metric")) ?? metrics[0];
  const list = lists.find((name) => name === link.get("list")) ?? firstList;
  const view = {
    metric,
    list,
    part: numbered(parts[list], "part"),
    context: numbered(contexts, "context"),
    zoom: numbered(contexts, "zoom") ?? rootContext,
    allPaths: link.get("paths") !== "routine",
    assembly: link.get("code") === "assembly",
    wholeGraph: link.has("graph") ? link.get("graph") === "routine" : null,
    search: link.get("search") ?? "",
    theme: ["light", "dark"].find((theme) => theme === link.get("theme")),
  };
  const routine = routines.find(({ key }) => key === link.get("routine"));
  if (routine) {
    const path = routine.paths.find(({ id }) => id === link.get("path"));
    return { ...view, routine, path, block: numbered(listingOf(routine)?.blocks, "block")?.number };
  }
  if (findings?.length > 0) return { ...view, routine: findings[0].routine, block: findings[0].block, allPaths: false };
  const path = greatest(paths, metric.ofPath);
  return { ...view, routine: path?.routine ?? routines[0], path };
}

/** A choice that `isStep` is one that Back undoes. */
function showInAddress(state, isStep) {
  const link = linkTo(state);
  if (link === location.hash) return;
  if (isStep) history.pushState(null, "", link);
  else history.replaceState(null, "", link);
}
