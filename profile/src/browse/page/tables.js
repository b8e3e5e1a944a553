// The tables of routines, parts, paths and differences.

const nameCell = (routine) => [routine.label, routine.hint && html("span", { class: "faint" }, `  ${routine.hint}`)];
const nameTip = (routine) => [routine.label, routine.hint].filter(Boolean).join("\n");

/** A column of numbers, which are exact in their tips. */
const numberColumn = (title, width, key, show = brief) => ({
  title,
  width,
  key,
  kind: "number",
  cell: (item) => show(key(item)),
  tip: (item) => grouped(key(item)),
});

class RoutineTable {
  constructor(state, update) {
    const value = (routine) => routine.values[state.metric.column];
    const share = (routine) => meter(percent(value(routine), state.metric.total), value(routine), this.most);
    const columns = [
      { title: "share", width: "64px", kind: "number", key: value, cell: share },
      { title: "routine", width: "1fr", key: (routine) => routine.label, cell: nameCell, tip: nameTip },
      ...metrics.map(({ name, column, show }) =>
        numberColumn(name, `${Math.max(48, 6.2 * name.length)}px`, (routine) => routine.values[column], show),
      ),
    ];
    const choose = (routine) => update({ routine, allPaths: false });
    Object.assign(this, { state, value, list: new List(byId("routines"), columns, { choose, resort: () => this.show() }) });
  }

  show() {
    if (this.state.list !== "routines") return;
    const items = this.list.sorted(routines.filter(this.state.matches), this.value);
    this.most = items.length > 0 ? this.value(greatest(items, this.value)) : 0;
    this.list.show(items, this.state.routine, "No routine matches.");
    const all = grouped(routines.length);
    byId("routines-note").textContent = this.state.search ? `${grouped(items.length)} of ${all}` : all;
  }
}

class PartTable {
  constructor(state, update) {
    const value = (part) => part.executed;
    const total = index.executed;
    const share = (part) => meter(percent(value(part), total), value(part), parts[state.list][0].executed);
    const columns = [
      { title: "share", width: "64px", kind: "number", key: value, cell: share },
      { title: "source", width: "1fr", key: (part) => part.label, cell: nameCell, tip: nameTip },
      numberColumn("instructions", "75px", value),
    ];
    const choose = (part) => update({ routine: part.routine, block: listingOf(part.routine) && part.block, part, allPaths: false });
    Object.assign(this, { state, value, list: new List(byId("parts-table"), columns, { choose, resort: () => this.show() }) });
  }

  show() {
    const all = parts[this.state.list];
    if (!all) return;
    const items = this.list.sorted(all.filter(this.state.matches), this.value);
    this.list.show(items, this.state.part, "Nothing matches.");
    byId("routines-note").textContent = (this.state.search ? `${grouped(items.length)} of ` : "") + grouped(all.length);
  }
}

class PathTable {
  constructor(state, update) {
    const value = (path) => state.metric.ofPath(path);
    const share = (path) => meter(percent(value(path), state.metric.pathTotal), value(path), this.most);
    const total = (_, position) => percent(this.totals[position], state.metric.pathTotal);
    const ends = (path) => `${path.start} → ${path.end}`;
    const name = (path) =>
      state.allPaths
        ? [path.routine.label, html("span", { class: "faint" }, `  ${path.id}`)]
        : [ends(path), html("span", { class: "faint" }, `  ${path.id}`)];
    const tip = (path) => `${path.routine.label}\npath ${path.id}: ${ends(path)}`;
    const columns = [
      { title: "share", width: "64px", kind: "number", key: value, cell: share },
      findings ? null : { title: "so far", width: "44px", kind: "number faint", cell: total },
      { title: "path", width: "1fr", key: (path) => (state.allPaths ? path.routine.label : ends(path)), cell: name, tip },
      findings ? numberColumn("in A", "48px", (path) => path.before ?? 0) : null,
      numberColumn(findings ? "in B" : "count", "48px", (path) => path.count),
      numberColumn("length", "46px", (path) => path.length),
    ];
    const choose = (path) => update({ routine: path.routine, path });
    const list = new List(byId("paths"), columns.filter(Boolean), { choose, rowClass: sideOf, resort: () => this.show() });
    Object.assign(this, { state, update, value, list });
  }

  show() {
    const { allPaths, routine, path, list, matches } = this.state;
    const candidates = allPaths ? paths.filter((path) => list !== "routines" || matches(path.routine)) : (routine?.paths ?? []);
    const items = this.list.sorted(candidates, this.value);
    let total = 0;
    this.totals = items.map((path) => (total += this.value(path)));
    this.most = items.length > 0 ? this.value(greatest(items, this.value)) : 0;
    this.list.show(items, path, index.all_paths > 0 ? "No paths here." : "Paths need --mode paths.");
    const isPart = allPaths && items.length < index.all_paths;
    byId("paths-note").textContent = grouped(items.length) + (isPart ? ` of ${grouped(index.all_paths)}` : "");
    showSwitch(byId("scope"), ["all", "this routine"], allPaths ? 0 : 1, (side) => this.update({ allPaths: side === 0 }));
  }
}

class FindingTable {
  constructor(state, update) {
    byId("findings-pane").hidden = false;
    const place = (finding) => [finding.place, html("span", { class: "faint" }, `  ${finding.routine.label}`)];
    const only = (side, kind) => ({ ...numberColumn(`only ${"AB"[side]}`, "44px", (finding) => finding.paths[side]), kind });
    const columns = [
      { title: "", width: "24px", kind: "number faint", cell: (finding) => String(finding.number + 1) },
      { title: "branch", width: "1fr", cell: place, tip: (finding) => finding.kind },
      only(0, "number only-a"),
      only(1, "number only-b"),
    ];
    const choose = (finding) => update({ routine: finding.routine, block: finding.block, allPaths: false });
    Object.assign(this, { state, list: new List(byId("findings"), columns, { choose, resort: () => this.show() }) });
    byId("findings-note").textContent = "A is the baseline, and B this profile";
  }

  show() {
    const { routine, block } = this.state;
    const chosen = findings.find((finding) => finding.routine === routine && finding.block === block);
    const items = this.list.sorted(findings, (finding) => -finding.number);
    this.list.show(items, chosen, "No branch was decided differently.");
    const line = (kind, ...parts) => html("div", { class: `cell ${kind}`, title: parts.join("") }, ...parts);
    const outcome = ([text, [before, count], hint]) =>
      line(sideOf({ before, count }), `A ${brief(before)}, B ${brief(count)}: ${text}`, hint ? `, ${hint}` : "");
    byId("finding").hidden = !chosen;
    if (chosen) byId("finding").replaceChildren(line("", chosen.text), line("faint", chosen.kind), ...chosen.outcomes.map(outcome));
  }
}
