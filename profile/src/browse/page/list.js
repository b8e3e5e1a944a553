// A table that has elements only for the rows in sight, so that its length costs nothing.

class List {
  /**
   * A column has a `width`, a `cell` function, and perhaps a `title`, a `kind` and a `key` to sort by.
   * `choose` gets the item that was clicked, and `rowClass` may style an item.
   */
  constructor(container, columns, { choose, rowClass = () => "", resort }) {
    Object.assign(this, { columns, choose, rowClass, items: [], chosen: null, sorting: null });
    this.rows = html("div", { role: "listbox" });
    this.scroller = html("div", { class: "scroll", tabindex: 0, scroll: () => this.draw() }, this.rows);
    const page = () => Math.max(1, Math.floor(this.scroller.clientHeight / this.height) - 1);
    bindKeys(this.scroller, {
      ArrowDown: () => this.step(1),
      ArrowUp: () => this.step(-1),
      PageDown: () => this.step(page()),
      PageUp: () => this.step(-page()),
      End: () => this.step(Infinity),
      Home: () => this.step(-Infinity),
    });
    this.titles = columns.map((column) => {
      const click = () => {
        if (!column.key) return;
        const ascending = this.sorting?.column === column ? !this.sorting.ascending : column.kind !== "number";
        this.sorting = { column, ascending };
        resort();
      };
      return html("button", { class: column.kind, click, tabindex: column.key ? null : -1 }, column.title ?? "");
    });
    container.style.setProperty("--columns", columns.map((column) => column.width).join(" "));
    if (columns.some((column) => column.title)) container.append(html("div", { class: "titles" }, ...this.titles));
    container.append(this.scroller);
    this.height = parseFloat(getComputedStyle(container).getPropertyValue("--row"));
    new ResizeObserver(() => this.draw()).observe(this.scroller);
  }

  /** `items` in the order that the user asked for, and otherwise with the greatest `value` first. */
  sorted(items, value) {
    const result = items.toSorted((a, b) => value(b) - value(a));
    if (!this.sorting) return result;
    const [{ key }, sign] = [this.sorting.column, this.sorting.ascending ? 1 : -1];
    return result.sort((a, b) => sign * ((key(a) > key(b)) - (key(a) < key(b))));
  }

  show(items, chosen, whenEmpty) {
    Object.assign(this, { items, chosen, whenEmpty });
    this.rows.style.height = `${items.length * this.height}px`;
    this.columns.forEach((column, position) => {
      const arrow = this.sorting?.column === column ? (this.sorting.ascending ? "↑" : "↓") : "";
      this.titles[position].textContent = arrow + (column.title ?? "");
      this.titles[position].classList.toggle("sorted", arrow !== "");
    });
    if (chosen) this.reveal(items.indexOf(chosen));
    this.draw();
  }

  reveal(position) {
    const [top, { scrollTop, clientHeight }] = [Math.max(position, 0) * this.height, this.scroller];
    if (top < scrollTop || top + this.height > scrollTop + clientHeight) this.scroller.scrollTop = top - clientHeight / 3;
  }

  step(distance) {
    const position = this.items.indexOf(this.chosen) + distance;
    const item = this.items[Math.max(0, Math.min(position, this.items.length - 1))];
    if (item) this.choose(item);
  }

  draw() {
    const first = Math.max(0, Math.floor(this.scroller.scrollTop / this.height) - 4);
    const inSight = this.items.slice(first, first + Math.ceil(this.scroller.clientHeight / this.height) + 8);
    const rows = inSight.map((item, offset) => this.row(item, first + offset));
    this.rows.replaceChildren(...(this.items.length > 0 ? rows : [html("div", { class: "empty" }, this.whenEmpty)]));
  }

  row(item, position) {
    const cells = this.columns.map((column) => {
      const cell = html("div", { class: `cell ${column.kind ?? ""}` }, ...[column.cell(item, position)].flat());
      return fill(cell, { title: column.tip?.(item) }, []);
    });
    const attributes = {
      class: `${classes({ row: true, chosen: item === this.chosen })} ${this.rowClass(item)}`,
      role: "option",
      "aria-selected": item === this.chosen,
      style: `top: ${position * this.height}px`,
      click: () => this.choose(item),
    };
    return html("div", attributes, ...cells);
  }
}
