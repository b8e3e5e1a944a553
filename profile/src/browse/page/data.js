// The page's data, with names for what `index.rs` and `listing.rs` wrote as arrays.

const embedded = (id) => JSON.parse(byId(id)?.textContent ?? "null");
const index = embedded("index");

const routines = index.routines.map(([name, hint, object, address, values], number) => {
  const label = index.objects.length > 1 ? `${index.objects[object]}\`${name}` : name;
  const words = `${label} ${hint ?? ""} ${address}`.toLowerCase();
  return { number, name, label, hint, key: `${object}:${address}`, words, values, paths: [] };
});

const paths = index.paths.map(([routine, id, count, before, length, start, end, blocks, next, values]) => {
  const path = { routine: routines[routine], id, count, before, length, start, end, blocks, next, values };
  path.routine.paths.push(path);
  return path;
});

/** What is a call to a routine is an execution to a path. */
const metrics = index.metrics.map(([name, total, isTime, isEstimate], column) => ({
  name,
  total,
  column,
  isEstimate,
  show: isTime ? duration : brief,
  ofPath: (path) => path.values[column] ?? path.count * (name === "calls" ? 1 : path.length),
  pathTotal: name === "calls" ? index.all_runs : total,
}));

const rootContext = { label: "all", children: [], depth: 0, values: metrics.map(() => 0) };
const contexts = [];
for (const [parent, what, place, calls, values] of index.contexts) {
  const [above, routine] = [contexts[parent] ?? rootContext, typeof what === "number" ? routines[what] : null];
  const label = routine?.label ?? what;
  const context = { number: contexts.length, parent: above, routine, label, place, calls, values, children: [], depth: above.depth + 1 };
  above.children.push(context);
  contexts.push(context);
  if (above === rootContext) values.forEach((value, column) => (rootContext.values[column] += value));
}

/** Inlined functions and lines. Each leads to the block that has most of it. */
const { shows_inlined: showsInlined, ...partRows } = embedded("parts");
const namePart = ([label, hint, executed, routine, block], number) => {
  const words = `${label} ${hint}`.toLowerCase();
  return { number, label, hint, words, executed, routine: routines[routine], block };
};
const parts = { inlined: partRows.inlined.map(namePart), lines: partRows.lines.map(namePart) };
const lists = ["routines", ...Object.keys(parts).filter((name) => parts[name].length > 0)];
const firstList = showsInlined && lists.includes("inlined") ? "inlined" : "routines";

const findings = index.findings?.map((row, number) => ({ ...row, number, routine: routines[row.routine] }));

/** `only-a` or `only-b` for what only one side of a comparison ran. */
function sideOf({ count, before }) {
  if (before == null || (before > 0) === (count > 0)) return "";
  return count > 0 ? "only-b" : "only-a";
}

/** A routine's blocks, edges and files, or `null` if the page has none. */
function listingOf(routine) {
  if (routine.listing === undefined) {
    const rows = embedded(`listing-${routine.number}`);
    routine.listing = rows && nameListing(rows);
  }
  return routine.listing;
}

function nameListing(rows) {
  const files = rows.files.map(([path, lines]) => ({ path, name: path.split("/").pop(), lines }));
  const blocks = rows.blocks.map(([start, count, before, code], number) => {
    const address = BigInt(start);
    const instructions = code.map(([offset, text, file, line]) => ({ offset, text, file: files[file], line }));
    return { number, address, count, before, instructions, edges: [] };
  });
  const edges = rows.edges.map(([from, to, count, before]) => ({ from: blocks[from], to: blocks[to], count, before }));
  for (const edge of edges) new Set([edge.from, edge.to]).forEach((block) => block.edges.push(edge));
  const hottest = greatest(blocks, (block) => block.count).count;
  return { blocks, edges, files, hottest, hasSource: files.some((file) => file.lines.length > 0) };
}

const hexadecimal = (address) => `0x${address.toString(16)}`;
