// The routine's source or disassembly, with the chosen path marked.

class CodePane {
  constructor(state, update) {
    const stepOf = (row) => Math.min(...row.blocks.map((block) => this.steps.get(block.number) ?? Infinity));
    const isFocused = (row) => row.blocks.some((block) => block.number === state.block);
    const count = (row) => (row.count > 0 ? meter(brief(row.count), row.count, this.listing.hottest) : "");
    const columns = [
      { width: "20px", kind: "number step", cell: (row) => (stepOf(row) < Infinity ? String(stepOf(row) + 1) : "") },
      { width: "50px", kind: "number", cell: count },
      { width: "var(--place)", kind: "number faint", cell: (row) => row.place },
      { width: "1fr", cell: (row) => row.text, tip: (row) => row.text },
    ];
    const rowClass = (row) => {
      const isIdle = row.blocks.length > 0 && row.blocks.every((block) => traffic(block) === 0);
      return `${row.kind} ${sideOf(row)} ${classes({ "on-path": stepOf(row) < Infinity, focused: isFocused(row), idle: isIdle })}`;
    };
    const choose = (row) => {
      const block = row.blocks.find((block) => this.steps.has(block.number)) ?? greatest(row.blocks, traffic);
      this.clicked = row;
      update(block ? { block: block.number } : {});
    };
    Object.assign(this, { state, update, stepOf, list: new List(byId("code"), columns, { choose, rowClass }) });
  }

  show() {
    const { routine, path, block, assembly } = this.state;
    const listing = (this.listing = routine && listingOf(routine));
    const asSource = listing?.hasSource && !assembly;
    const rows = !listing ? [] : asSource ? (listing.source ??= sourceRows(listing)) : (listing.assembly ??= assemblyRows(listing));
    this.steps = new Map(path?.blocks.map((number, step) => [number, step]));
    const widest = rows.reduce((width, row) => Math.max(width, row.place.length), 1);
    byId("code").style.setProperty("--place", `${widest + 0.5}ch`);
    this.list.show(rows, null, whyNoListing());

    // The first line of a block is often a declaration far away, so it is the last that stands for it.
    const target = listing?.blocks[block ?? path?.blocks[0]];
    const last = target?.instructions.findLast((instruction) => instruction.file);
    const isTarget = (row) => (asSource && last ? row.file === last.file && row.line === last.line : row.blocks.includes(target));
    this.list.chosen = this.clicked ?? rows.find(isTarget);
    this.list.reveal(rows.indexOf(this.list.chosen));
    this.clicked = null;
    this.list.draw();

    const summary = path && `path ${path.id}: ${path.start} → ${path.end}, ${counted(path.length, "instruction")}`;
    byId("code-note").textContent = summary ?? "";
    byId("language").hidden = !listing?.hasSource;
    showSwitch(byId("language"), ["source", "assembly"], assembly ? 1 : 0, (side) => this.update({ assembly: side === 1 }));
  }
}

const caption = (text) => ({ kind: "caption", place: "", text, blocks: [] });

function assemblyRows({ blocks }) {
  return blocks.toSorted((a, b) => Number(a.address - b.address)).flatMap((block) =>
    block.instructions.map(({ offset, text }) => ({
      kind: offset === 0 ? "starts-block" : "",
      place: (block.address + BigInt(offset)).toString(16),
      text,
      blocks: [block],
      count: block.count,
      before: block.before,
    })),
  );
}

/** A line ran as often as the busiest block that has some of it. */
function sourceRows({ blocks, files }) {
  const blocksOf = new Map(files.map((file) => [file, new Map()]));
  for (const block of blocks) {
    for (const { file, line } of block.instructions.filter((instruction) => instruction.file)) {
      blocksOf.get(file).set(line, (blocksOf.get(file).get(line) ?? new Set()).add(block));
    }
  }
  return files.flatMap((file) =>
    file.lines.flatMap(([line, text], position) => {
      const blocks = [...(blocksOf.get(file).get(line) ?? [])];
      const most = (side) => greatest(blocks, (block) => block[side])?.[side];
      const row = { kind: "", place: String(line), text, blocks, file, line, count: most("count"), before: most("before") };
      if (position === 0) return [caption(file.name), row];
      return file.lines[position - 1][0] === line - 1 ? [row] : [caption("⋯"), row];
    }),
  );
}
