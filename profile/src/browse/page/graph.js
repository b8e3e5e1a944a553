// The routine's control-flow graph, with the chosen path lit.

/** A larger routine shows only the chosen path and the hottest code around it. */
const MOST_BLOCKS = 64;
const SMALL_ROUTINE = 16;
/** Beside a path, this many of the ways that each of its blocks could have gone are shown. */
const MOST_TURNINGS = 2;
const ARROW = 7;
const ZOOM_STEP = 1.25;

const traffic = ({ count, before }) => count + (before ?? 0);

class GraphPane {
  constructor(state, update) {
    Object.assign(this, { state, update, pane: byId("graph"), scale: 1 });
    showSwitch(byId("zoom"), ["−", "+"], -1, (side) => this.zoom(side === 0 ? -1 : 1));
    const hottest = (block, here, there) => greatest(block.edges.filter((edge) => edge[here] === block && edge[there] !== block), traffic)?.[there];
    bindKeys(this.pane, {
      ArrowDown: () => this.move((block) => hottest(block, "from", "to")),
      ArrowUp: () => this.move((block) => hottest(block, "to", "from")),
      ArrowRight: () => this.move((block, blocks) => blocks[block.number + 1]),
      ArrowLeft: () => this.move((block, blocks) => blocks[block.number - 1]),
    });
    this.pane.addEventListener("pointermove", (event) => {
      if (event.buttons === 1 && event.target !== this.pane) this.pane.scrollBy(-event.movementX, -event.movementY);
    });
  }

  /** Chooses the block that is `next` to the chosen one, or at first the start of the path. */
  move(next) {
    const [blocks, { block, path }] = [this.drawn?.listing.blocks, this.state];
    const target = blocks && (block == null ? blocks[path?.blocks[0] ?? 0] : next(blocks[block], blocks));
    if (target) this.update({ block: target.number });
  }

  show() {
    const { routine, path, block } = this.state;
    const listing = routine && listingOf(routine);
    byId("graph-title").textContent = routine?.label ?? "Graph";
    if (!listing) {
      [this.drawn, this.picture, byId("graph-note").textContent] = [null, null, ""];
      return this.pane.replaceChildren(html("div", { class: "empty" }, whyNoListing()));
    }
    const wanted = [...(path?.blocks ?? []), path?.next, block].filter((number) => number != null);
    const blocks = wanted.map((number) => listing.blocks[number]);
    const isWhole = blocks.length === 0 || (this.state.wholeGraph ?? listing.blocks.length <= SMALL_ROUTINE);
    const isStillGood = this.drawn?.listing === listing && this.drawn.isWhole && blocks.every((block) => this.drawn.nodes.has(block));
    showSwitch(byId("extent"), ["path", "routine"], Number(isWhole), (side) => this.update({ wholeGraph: side === 1 }));
    if (!isWhole || !isStillGood) {
      this.drawn = { isWhole, ...arrange(listing, isWhole ? neighbourhood(listing, blocks) : withTurnings(blocks)) };
      this.scale = Math.max(0.8, Math.min(1.1, (this.pane.clientWidth - 16) / this.drawn.width, this.pane.clientHeight / this.drawn.height));
    }
    const [shown, all] = [this.drawn.nodes.size, counted(listing.blocks.length, "block")];
    byId("graph-note").textContent = shown < listing.blocks.length ? `${shown} of ${all}` : all;
    this.draw();
    this.reveal((block == null ? blocks : [listing.blocks[block]]).map((block) => this.drawn.nodes.get(block)));
  }

  draw() {
    const [{ listing, nodes, links, width, height }, { path, block }] = [this.drawn, this.state];
    const steps = path?.blocks ?? [];
    const next = new Map(steps.map((number, step) => [number, steps[step + 1] ?? path.next]));
    const isLit = ({ edge }) => next.get(edge.from.number) === edge.to.number;
    const edges = links.toSorted((a, b) => isLit(a) - isLit(b)).map((link) => drawEdge(link, isLit(link), listing));
    const boxes = [...nodes.values()].map((node) => {
      const number = node.block.number;
      const marks = classes({ "on-path": next.has(number), focused: number === block });
      return drawBlock(node, marks, listing, () => this.update({ block: number }));
    });
    this.picture = svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img" }, ...edges, ...boxes);
    this.resize();
    this.pane.replaceChildren(this.picture);
  }

  resize() {
    fill(this.picture, { width: this.drawn.width * this.scale, height: this.drawn.height * this.scale }, []);
  }

  /** Centres some nodes, or their start if they do not fit. */
  reveal(nodes) {
    if (nodes.length === 0) return;
    const { clientWidth, clientHeight } = this.pane;
    const top = Math.min(...nodes.map((node) => node.y * this.scale));
    const inSight = nodes.filter((node) => node.y * this.scale < top + clientHeight - 2 * BLOCK_HEIGHT);
    const middle = (values) => ((Math.min(...values) + Math.max(...values)) / 2) * this.scale;
    const [x, y] = [middle(inSight.map((node) => node.x)), middle(inSight.map((node) => node.y))];
    this.pane.scrollTo(x - clientWidth / 2, y - clientHeight / 2);
  }

  zoom(direction) {
    if (!this.picture) return;
    const { scrollLeft, scrollTop, clientWidth, clientHeight } = this.pane;
    const factor = Math.max(0.1, Math.min(3, this.scale * ZOOM_STEP ** direction)) / this.scale;
    const around = (offset, size) => (offset + size / 2) * factor - size / 2;
    this.scale *= factor;
    this.resize();
    this.pane.scrollTo(around(scrollLeft, clientWidth), around(scrollTop, clientHeight));
  }
}

function whyNoListing() {
  if (!index.has_flow) return "Graphs and code need --mode paths or edges.";
  return "The page had no room for this routine. Pass --function to include it.";
}

/** `blocks`, grown along the edges that were taken most. */
function neighbourhood(listing, blocks) {
  if (listing.blocks.length <= MOST_BLOCKS) return listing.blocks;
  const chosen = new Set(blocks.length > 0 ? blocks : [greatest(listing.blocks, traffic)]);
  const isWayOut = (edge) => traffic(edge) > 0 && chosen.has(edge.from) !== chosen.has(edge.to);
  // A dispatch has a way to each of its cases, and all of them side by side would not fit.
  const widths = new Map();
  const worth = (edge) => traffic(edge) / 4 ** (widths.get(chosen.has(edge.from) ? edge.from : edge.to) ?? 0);
  while (chosen.size < Math.max(MOST_BLOCKS, blocks.length + 16)) {
    const edge = greatest([...chosen].flatMap((block) => block.edges.filter(isWayOut)), worth);
    if (!edge) break;
    const known = chosen.has(edge.from) ? edge.from : edge.to;
    widths.set(known, (widths.get(known) ?? 0) + 1);
    chosen.add(edge.from).add(edge.to);
  }
  return [...chosen].sort((a, b) => a.number - b.number);
}

function withTurnings(blocks) {
  const chosen = new Set(blocks);
  for (const block of blocks) {
    const turnings = block.edges.filter((edge) => edge.from === block && !blocks.includes(edge.to));
    turnings.sort((a, b) => (sideOf(b) !== "") - (sideOf(a) !== "") || traffic(b) - traffic(a));
    turnings.slice(0, MOST_TURNINGS).forEach((edge) => chosen.add(edge.to));
  }
  return [...chosen].sort((a, b) => a.number - b.number);
}

function arrange(listing, blocks) {
  const nodes = new Map();
  for (const block of blocks) {
    const { file, line } = block.instructions.at(-1) ?? {};
    const place = file === listing.files[0] ? `line ${line}` : `${file?.name.slice(-18)}:${line}`;
    const label = file ? place : hexadecimal(block.address);
    nodes.set(block, { block, label, width: Math.max(84, 20 + 6.7 * label.length) });
  }
  const edges = listing.edges.filter((edge) => nodes.has(edge.from) && nodes.has(edge.to));
  const most = Math.max(1, ...edges.map(traffic));
  const link = (edge) => ({ edge, from: nodes.get(edge.from), to: nodes.get(edge.to), weight: 1 + (12 * traffic(edge)) / most });
  const links = edges.map(link);
  return { listing, nodes, links, ...layOut([...nodes.values()], links) };
}

const times = ({ count, before }, format) => (before == null ? `${format(count)}×` : `A ${format(before)} · B ${format(count)}`);

function drawBlock({ block, label, x, y, width }, marks, listing, click) {
  const attributes = {
    class: `block ${marks} ${sideOf(block)} ${traffic(block) === 0 ? "idle" : ""}`,
    style: `--warmth: ${55 * Math.sqrt(block.count / (listing.hottest || 1))}%`,
    transform: `translate(${x} ${y})`,
    click,
  };
  const tip = [`${hexadecimal(block.address)}: ${times(block, grouped)}`, ...block.instructions.slice(-20).map(({ text }) => text)];
  return svg(
    "g",
    attributes,
    svg("title", {}, tip.join("\n")),
    svg("rect", { x: -width / 2, y: -BLOCK_HEIGHT / 2, width, height: BLOCK_HEIGHT }),
    svg("text", { y: -2 }, label),
    svg("text", { y: 11 }, times(block, brief)),
  );
}

function drawEdge(link, isLit, listing) {
  const { edge, isBack } = link;
  const { curve, tip, direction } = link.points ? curveThrough(link) : loopBeside(link.from);
  const thickness = (isLit ? 2 : 1) + 1.6 * Math.sqrt(edge.count / (listing.hottest || 1));
  const head = { points: `0,0 ${-ARROW - 1},-4.5 ${-ARROW - 1},4.5`, transform: `translate(${tip}) rotate(${direction})` };
  return svg(
    "g",
    { class: `edge ${sideOf(edge)} ${classes({ "on-path": isLit, back: isBack, idle: traffic(edge) === 0 })}` },
    svg("title", {}, `${times(edge, grouped)}, ${percent(edge.count, edge.from.count)} of its block`),
    svg("path", { d: curve, "stroke-width": thickness }),
    svg("polygon", head),
  );
}

function curveThrough({ points, isBack }) {
  const course = isBack ? points.toReversed() : [...points];
  const tip = course.pop();
  course.push([tip[0], tip[1] + (isBack ? ARROW : -ARROW)]);
  const bends = course.slice(1).map(([x, y], step) => {
    const [fromX, fromY] = course[step];
    return `C${fromX},${(fromY + y) / 2} ${x},${(fromY + y) / 2} ${x},${y}`;
  });
  return { curve: `M${course[0]} ${bends.join(" ")}`, tip, direction: isBack ? -90 : 90 };
}

function loopBeside({ x, y, width }) {
  const right = x + width / 2;
  return { curve: `M${right},${y + 9} c24,0 24,-18 ${ARROW},-18`, tip: [right, y - 9], direction: 180 };
}
