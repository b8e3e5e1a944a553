// The calling contexts as a flame graph, with callees below their callers.

const FRAME_HEIGHT = 19;
const FLAME_PADDING = 6;
/** In pixels: narrower frames are not drawn, or not named. */
const NARROWEST_FRAME = 1.5;
const NARROWEST_LABEL = 24;

class FlamePane {
  constructor(state, update) {
    Object.assign(this, { state, update, pane: byId("flame"), focus: rootContext, frames: [] });
    showSwitch(byId("unzoom"), ["zoom out"], -1, () => this.zoom(rootContext));
    new ResizeObserver(() => this.width !== this.pane.clientWidth && this.zoom(this.focus)).observe(this.pane);
  }

  zoom(context) {
    [this.focus, this.metric] = [context, null];
    this.show();
  }

  show() {
    if (contexts.length === 0) {
      byId("unzoom").hidden = true;
      return this.pane.replaceChildren(html("div", { class: "empty" }, "Calling contexts need --mode context."));
    }
    if (this.metric !== this.state.metric) this.draw();
    const chosen = this.frames.filter(({ context }) => context.routine && context.routine === this.state.routine);
    for (const frame of this.frames) frame.element.classList.toggle("chosen", chosen.includes(frame));
    const top = greatest(chosen, (frame) => frame.width)?.element.offsetTop;
    const { scrollTop, clientHeight } = this.pane;
    const isInSight = ({ element }) => element.offsetTop >= scrollTop && element.offsetTop + FRAME_HEIGHT <= scrollTop + clientHeight;
    if (top != null && !(this.clicked && chosen.some(isInSight))) this.pane.scrollTop = top - clientHeight * 0.6;
    this.clicked = false;
  }

  draw() {
    const { name, column, isEstimate } = (this.metric = this.state.metric);
    const value = (context) => context.values[column];
    this.width = this.pane.clientWidth;
    const full = this.width - 2 * FLAME_PADDING;
    const scale = full / (value(this.focus) || 1);
    this.frames = [];
    for (let above = this.focus.parent; above; above = above.parent) this.add(above, 0, full);
    for (const pending = [[this.focus, 0]]; pending.length > 0; ) {
      let [context, left] = pending.pop();
      this.add(context, left, value(context) * scale);
      for (const child of context.children.toSorted((a, b) => value(b) - value(a))) {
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
      click: () => {
        this.clicked = context.routine != null;
        if (context.routine) this.update({ routine: context.routine, allPaths: false });
      },
      dblclick: () => this.zoom(context),
    };
    this.frames.push({ context, width, element: html("div", attributes, width < NARROWEST_LABEL ? "" : context.label) });
  }
}
