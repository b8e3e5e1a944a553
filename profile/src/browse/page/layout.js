// Lays out a graph in layers, after Sugiyama: rank, order within the ranks, then place. Heavy edges get straightest.

const BLOCK_HEIGHT = 34;
const RANK_GAP = 30;
const MARGIN = 28;
const BLOCK_GAP = 22;
const WIRE_GAP = 10;
const ORDERING_SWEEPS = 8;
const PLACING_SWEEPS = 24;

/**
 * `nodes` have a `width`, and come in an order in which only back edges lead to an earlier one. `links` have `from`,
 * `to` and a `weight`. Gives each node its centre `x` and `y`, and each link its `points` from top to bottom.
 */
function layOut(nodes, links) {
  const ranks = rank(nodes, links);
  order(ranks);
  place(ranks);
  const all = ranks.flat();
  const left = Math.min(...ranks.map(([first]) => first.x - first.width / 2));
  for (const node of all) {
    node.x += MARGIN - left;
    node.y = MARGIN + BLOCK_HEIGHT / 2 + node.rank * (BLOCK_HEIGHT + RANK_GAP);
  }
  route(nodes, links);
  const right = Math.max(...ranks.map((row) => row.at(-1).x + row.at(-1).width / 2));
  return { width: right + MARGIN, height: all.at(-1).y + BLOCK_HEIGHT / 2 + MARGIN };
}

/** Puts each node below all that lead to it, and a wire into each rank that a link crosses. */
function rank(nodes, links) {
  nodes.forEach((node, position) => Object.assign(node, { position, rank: 0, above: [], below: [] }));
  for (const link of links) {
    link.isBack = link.to.position <= link.from.position;
    [link.top, link.bottom] = link.isBack ? [link.to, link.from] : [link.from, link.to];
  }
  const spanning = links.filter((link) => link.top !== link.bottom).sort((a, b) => a.top.position - b.top.position);
  for (const { top, bottom } of spanning) bottom.rank = Math.max(bottom.rank, top.rank + 1);
  for (const node of nodes.filter((node) => node.rank === 0)) {
    const below = spanning.filter((link) => link.top === node).map((link) => link.bottom.rank);
    if (below.length > 0) node.rank = Math.min(...below) - 1;
  }
  const ranks = [];
  const add = (node) => ((ranks[node.rank] ??= []).push(node), node);
  nodes.forEach(add);
  for (const link of spanning) {
    link.chain = [link.top];
    for (let rank = link.top.rank + 1; rank < link.bottom.rank; rank++) {
      link.chain.push(add({ rank, width: 0, above: [], below: [] }));
    }
    link.chain.push(link.bottom);
    link.chain.slice(1).forEach((lower, step) => {
      const upper = link.chain[step];
      const weight = upper.width + lower.width === 0 ? link.weight + 2 : link.weight / (link.isBack ? 8 : 1);
      upper.below.push({ node: lower, weight });
      lower.above.push({ node: upper, weight });
    });
  }
  return ranks;
}

function weightedMean(neighbours, value, otherwise) {
  const total = neighbours.reduce((sum, { weight }) => sum + weight, 0);
  return total > 0 ? neighbours.reduce((sum, { node, weight }) => sum + weight * value(node), 0) / total : otherwise;
}

/** Sorts each rank by where its neighbours are, downwards and upwards in turn, and keeps the best. */
function order(ranks) {
  const number = (row) => row.forEach((node, position) => (node.position = position));
  ranks.forEach(number);
  let best = { crossings: Infinity };
  for (let sweep = 0; sweep < ORDERING_SWEEPS; sweep++) {
    const [rows, side] = sweep % 2 === 0 ? [ranks, "above"] : [ranks.toReversed(), "below"];
    for (const row of rows) {
      for (const node of row) {
        const evenly = node[side].map(({ node }) => ({ node, weight: 1 }));
        node.centre = weightedMean(evenly, (other) => other.position, node.position);
      }
      number(row.sort((a, b) => a.centre - b.centre));
    }
    const crossings = ranks.reduce((sum, row) => sum + crossingsBelow(row), 0);
    if (crossings < best.crossings) best = { crossings, ranks: ranks.map((row) => [...row]) };
  }
  best.ranks.forEach((row, rank) => (ranks[rank] = row));
}

function crossingsBelow(row) {
  const ends = row.flatMap((node) => node.below.map((link) => link.node.position).sort((a, b) => a - b));
  return ends.reduce((sum, end, position) => sum + ends.slice(position).filter((later) => later < end).length, 0);
}

/** Moves each rank as near to its neighbours as its order allows. */
function place(ranks) {
  ranks.forEach((row) => spread(row, () => ({ wish: 0, weight: 1 })));
  for (let sweep = 0; sweep < PLACING_SWEEPS; sweep++) {
    const [rows, side] = sweep % 2 === 0 ? [ranks, "above"] : [ranks.toReversed(), "below"];
    const wishOf = (node) => {
      const neighbours = sweep < PLACING_SWEEPS / 3 ? node[side] : [...node.above, ...node.below];
      const weight = neighbours.reduce((sum, link) => sum + link.weight, 0.01);
      return { wish: weightedMean(neighbours, (other) => other.x, node.x), weight };
    };
    rows.forEach((row) => spread(row, wishOf));
  }
}

/** The places nearest to the wishes that keep the order and the gaps: neighbours that would overlap move as one. */
function spread(row, wishOf) {
  const [groups, offsets] = [[], []];
  row.forEach((node, position) => {
    const previous = row[position - 1];
    const gap = previous?.width && node.width ? BLOCK_GAP : WIRE_GAP;
    offsets.push(previous ? offsets.at(-1) + (previous.width + node.width) / 2 + gap : 0);
    const { wish, weight } = wishOf(node);
    let group = { first: position, at: wish - offsets[position], weight };
    while (groups.length > 0 && groups.at(-1).at > group.at) {
      const left = groups.pop();
      const weight = left.weight + group.weight;
      group = { first: left.first, at: (left.at * left.weight + group.at * group.weight) / weight, weight };
    }
    groups.push(group);
  });
  groups.forEach(({ first, at }, position) => {
    for (let member = first; member < (groups[position + 1]?.first ?? row.length); member++) {
      row[member].x = at + offsets[member];
    }
  });
}

/** Links share a node's side in the order of where they come from, and run straight through each rank. */
function route(nodes, links) {
  const chains = links.filter((link) => link.chain);
  for (const node of nodes) {
    for (const [end, neighbour] of [["top", 1], ["bottom", -2]]) {
      const sharing = chains.filter((link) => link[end] === node);
      sharing.sort((a, b) => a.chain.at(neighbour).x - b.chain.at(neighbour).x);
      const gap = Math.min(18, (node.width - 16) / sharing.length);
      sharing.forEach((link, port) => (link[`${end}X`] = node.x + gap * (port - (sharing.length - 1) / 2)));
    }
  }
  const half = BLOCK_HEIGHT / 2;
  for (const link of chains) {
    const wires = link.chain.slice(1, -1).flatMap(({ x, y }) => [[x, y - half], [x, y + half]]);
    link.points = [[link.topX, link.top.y + half], ...wires, [link.bottomX, link.bottom.y - half]];
  }
}
