// The calling contexts as a flame graph, with callees below their callers.

const FRAME_HEIGHT = 19;
const FLAME_PADDING = 6;
/** In pixels: narrower frames are not drawn, or not named. */
const NARROWEST_FRAME = 1.5;
const NARROWEST_LABEL = 24;

class FlamePane {
  constructor(state, update) {
    Object.assign(this, { state, update, pane: byId("flame"), frames: [] });
    showSwitch(byId("unzoom"), ["zoom out"], -1, () => update({ zoom: rootContext }));
    new ResizeObserver(() => this.width !== this.pane.clientWidth && this.show()).observe(this.pane);
    const sibling = (context, distance) => {
      const row = context.parent ? this.children(context.parent) : [];
      return row[row.indexOf(context) + distance];
    };
    bindKeys(this.pane, {
      ArrowDown: () => this.move((context) => this.children(context)[0]),
      ArrowUp: () => this.move((context) => context.parent),
      ArrowRight: () => this.move((context) => sibling(context, 1)),
      ArrowLeft: () => this.move((context) => sibling(context, -1)),
      Enter: () => update({ zoom: state.context ?? rootContext }),
      Escape: () => update({ zoom: rootContext }),
    });
  }

  /** From left to right. */
  children(context) {
    const value = (child) => child.values[this.state.metric.column];
    return context.children.toSorted((a, b) => value(b) - value(a));
  }

  /** Chooses the context that is `next` to the chosen one, and zooms if that is not drawn. */
  move(next) {
    const context = next(this.state.context ?? this.state.zoom);
    if (!context || context === rootContext) return;
    const isDrawn = this.frames.some((frame) => frame.context === context);
    this.choose(context, isDrawn ? {} : { zoom: context });
  }

  choose(context, more) {
    this.clicked = true;
    this.update({ ...(context.routine && { routine: context.routine, allPaths: false }), context, ...more });
  }

  show() {
    if (contexts.length === 0) {
      byId("unzoom").hidden = true;
      return this.pane.replaceChildren(html("div", { class: "empty" }, "Calling contexts need --mode context."));
    }
    if (this.metric !== this.state.metric || this.focus !== this.state.zoom || this.width !== this.pane.clientWidth) this.draw();
    const chosen = this.frames.filter(({ context }) => context.routine && context.routine === this.state.routine);
    const pointed = this.frames.find(({ context }) => context === this.state.context);
    for (const frame of this.frames) {
      frame.element.classList.toggle("chosen", chosen.includes(frame));
      frame.element.classList.toggle("focused", frame === pointed);
    }
    const wanted = pointed ? [pointed] : chosen;
    const top = greatest(wanted, (frame) => frame.width)?.element.offsetTop;
    const { scrollTop, clientHeight } = this.pane;
    const isInSight = ({ element }) => element.offsetTop >= scrollTop && element.offsetTop + FRAME_HEIGHT <= scrollTop + clientHeight;
    if (top != null && !(this.clicked && wanted.some(isInSight))) this.pane.scrollTop = top - clientHeight * 0.6;
    this.clicked = false;
  }

  draw() {
    const { name, column, isEstimate } = (this.metric = this.state.metric);
    const value = (context) => context.values[column];
    [this.width, this.focus] = [this.pane.clientWidth, this.state.zoom];
    const full = this.width - 2 * FLAME_PADDING;
    const scale = full / (value(this.focus) || 1);
    this.frames = [];
    for (let above = this.focus.parent; above; above = above.parent) this.add(above, 0, full);
    for (const pending = [[this.focus, 0]]; pending.length > 0; ) {
      let [context, left] = pending.pop();
      this.add(context, left, value(context) * scale);
      for (const child of this.children(context)) {
        if (value(child) * scale >= NARROWEST_FRAME) pending.push([child, left]);
        left += value(child) * scale;
      }
    }
    const all = document.createDocumentFragment();
    this.frames.forEach(({ element }) => all.append(element));
    this.pane.replaceChildren(all);
    byId("flame-note").textContent = isEstimate ? `by ${name}, estimated from the calls` : `by ${name}`;
    byId("unzoom").hidden = this.focus === rootContext;
  }

  add(context, left, width) {
    const { name, column, total } = this.metric;
    const tip = [context.label, context.routine?.hint, `${percent(context.values[column], total)} of the ${name}, with its callees`];
    if (context.calls > 0) tip.push(counted(context.calls, "call") + (context.place ? ` from ${context.place}` : ""));
    const hue = 8 + ([...context.label].reduce((hash, letter) => (hash * 31 + letter.codePointAt(0)) % 997, 0) % 40);
    const attributes = {
      class: classes({ frame: true, narrow: width < NARROWEST_LABEL }),
      style: `left: ${FLAME_PADDING + left}px; top: ${FLAME_PADDING + context.depth * FRAME_HEIGHT}px; width: ${width}px; --hue: ${hue}`,
      title: tip.filter(Boolean).join("\n"),
      click: () => this.choose(context),
      dblclick: () => this.update({ zoom: context }),
    };
    this.frames.push({ context, width, element: html("div", attributes, width < NARROWEST_LABEL ? "" : context.label) });
  }
}
