"use strict";

const PALETTE = [colours.accent, colours.warn, colours.good, colours.time, "#0891b2", "#db2777", "#475467", "#a3a300"];

function svg(tag, attributes = {}, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const circle = (x, y, radius) =>
  `M${x - radius},${y}a${radius},${radius} 0 1 0 ${2 * radius},0a${radius},${radius} 0 1 0 ${-2 * radius},0`;
const rectangle = ({ left, right, top, bottom }) => `M${left},${top}H${right}V${bottom}H${left}z`;

/** The outline of each kind of mark. A series is one path, so that thousands of points cost little. */
const MARKS = {
  dots: ({ x, y }, size) => circle(x, y, size),
  line: ({ x, y }, size) => circle(x, y, size),
  steps: ({ left, right, y }) => `M${left},${y}H${right}`,
  rings: ({ x, y }) => circle(x, y, 7),
  crosses: ({ x, y }) => `M${x - 5},${y - 5}l10,10m0,-10l-10,10`,
  intervals: ({ x, y, left, right }) => `${circle(x, y, 3.5)}m${left - x + 3.5},-5v10m0,-5H${right}m0,-5v10`,
  columns: rectangle,
  bars: rectangle,
};

/**
 * An SVG chart with a legend and tooltips, which follows its box's width and the keyboard.
 *   label           what it shows, for a screen reader
 *   x, y            axes: see `makeScale`
 *   series          { name, mark, points, colour, size, width, shift }, where `mark` is a key of MARKS
 *   a point         { x, y, span: [from, to] along x, label, item }. Where y is null there is a gap
 *   tip             the lines of a point's tooltip, from the point and its series
 *   bands, rules    { name, colour, spans } behind the marks; dotted lines at { name, x } or { name, y }
 *   onChoose        takes the `item` of a point that was clicked
 *   onZoom          lets the reader zoom along x, and takes the range to `zoom` to, or null for all
 */
class Chart {
  #hidden = new Set();
  #spots = []; // the points in view, with their pixels
  #current = null;
  #zoomed = null;
  #marked = null;

  constructor(box, content) {
    this.legend = element("div", { className: "chart-legend" });
    this.tip = element("div", { className: "chart-tip", role: "status", hidden: true });
    this.canvas = svg("svg", { "aria-hidden": true });
    this.plot = element("div", { className: "chart-plot", tabIndex: 0, role: "application" }, this.canvas, this.tip);
    box.replaceChildren(this.legend, this.plot);
    this.#listenToPointer();
    this.#listenToKeys();
    new ResizeObserver(() => this.plot.clientWidth !== this.width && this.#draw()).observe(this.plot);
    if (content) this.show(content);
  }

  show(content) {
    const series = content.series.map((one, at) => ({ colour: PALETTE[at % PALETTE.length], ...one }));
    this.content = {
      bands: [],
      rules: [],
      ...content,
      series: series.filter((one) => one.points.some((point) => point.y !== null)),
    };
    this.plot.ariaLabel = `${content.label}. The arrow keys read its points.`;
    this.#draw();
  }

  zoom(range) {
    this.#zoomed = range;
    this.#draw();
  }

  /** Shades one place along x. */
  mark(x) {
    this.#marked = x;
    if (!this.marker) return;
    const inView = x !== null && !this.xScale.beyond(x);
    this.marker.setAttribute("d", inView ? `M${this.xScale.place(x)},${this.frame.top}V${this.frame.bottom}` : "");
  }

  #draw() {
    this.width = this.plot.clientWidth;
    if (!this.width || !this.content) return;
    const shown = this.content.series.filter((series) => !this.#hidden.has(series.name));
    this.#fit(shown);
    const placed = shown.map((series) => series.points.map((point) => this.#spot(point, series)));
    this.#spots = placed.flat().filter(Boolean);
    this.marker = svg("path", { class: "marker" });
    this.cursor = svg("path", { class: "cursor" });
    this.canvas.replaceChildren(
      ...this.#bands(),
      this.marker,
      ...this.#axes(),
      ...shown.map((series, at) => this.#series(series, placed[at])),
      ...this.#rules(),
      this.cursor,
    );
    this.#drawLegend();
    this.mark(this.#marked);
    this.#point(null);
  }

  #fit(shown) {
    const { x, y, rules } = this.content;
    const height = y.rows ? 48 + 24 * y.rows.length : (this.content.height ?? 260);
    const longest = y.rows && extent(y.rows.map((name) => name.length))[1];
    const left = y.rows ? Math.min(14 + 6.8 * longest, 0.42 * this.width) : 68;
    const hasLabels = y.rows && shown.some((series) => series.points.some((point) => point.label));
    this.frame = { left, right: this.width - (hasLabels ? 46 : 16), top: 8, bottom: height - 40 };
    this.canvas.setAttribute("height", height);

    const values = (axis, read) => [
      ...shown.map((series) => series.points.filter((point) => point.y !== null).flatMap(read)),
      rules.filter((rule) => axis in rule).map((rule) => rule[axis]),
    ];
    const range = this.#zoomed ?? x.range;
    const xs = range
      ? []
      : [...values("x", (point) => point.span ?? point.x), this.content.bands.flatMap((band) => band.spans.flat())];
    this.xScale = makeScale({ ...x, range }, xs, left, this.frame.right);
    this.yScale = makeScale(y, y.range ? [] : values("y", (point) => point.y), this.frame.bottom, this.frame.top);
  }

  /** Where a point is drawn, and the box that its mark fills. */
  #spot(point, series) {
    const { xScale, yScale } = this;
    if (point.y === null || (this.#zoomed && xScale.beyond(point.x))) return null;
    const centre = point.x + (series.shift ?? 0);
    const half = (series.width ?? 0) / 2;
    const [x, y] = [xScale.place(centre), yScale.place(point.y)];
    const [left, right] = (point.span ?? [centre - half, centre + half]).map(xScale.place);
    const spot = {
      point,
      series,
      x,
      y,
      left,
      right: Math.max(right, left + 0.7),
      top: y,
      bottom: y,
      beyond: yScale.beyond(point.y),
    };
    if (series.mark === "columns") spot.bottom = this.frame.bottom;
    if (series.mark === "bars") Object.assign(spot, { top: y - 8, bottom: y + 8 });
    return spot;
  }

  #series(series, spots) {
    const group = svg("g", { class: `series ${series.mark}`, color: series.colour, "data-name": series.name ?? "" });
    const present = spots.filter(Boolean);
    let marked = present;
    if (series.mark === "line") {
      // A line joins only values that are on the scale. Among many points, only the others get a dot.
      const joins = (at) => spots[at] && Number.isFinite(spots[at].point.y) && !spots[at].beyond;
      const path = spots.map((spot, at) => (joins(at) ? `${joins(at - 1) ? "L" : "M"}${spot.x},${spot.y}` : ""));
      group.append(svg("path", { class: "joins", d: path.join("") }));
      if (present.length > this.width / 4)
        marked = spots.filter((spot, at) => spot && !(joins(at) && (joins(at - 1) || joins(at + 1))));
    }
    const size = series.size ?? (present.length > this.width / 4 ? 1.5 : 2.5);
    const arrow = ({ x, y, beyond }) => `M${x - 5},${y + 3 * beyond}h10l-5,${-9 * beyond}z`;
    const label = ({ point, x, y, right }) =>
      svg(
        "text",
        series.mark === "bars" ? { x: right + 4, y: y + 4 } : { x, y: y - 11, class: "rank" },
        point.label,
      );
    group.append(
      svg("path", { class: "marks", d: marked.map((spot) => MARKS[series.mark](spot, size)).join("") }),
      svg("path", {
        class: "outliers",
        d: present
          .filter((spot) => spot.beyond)
          .map(arrow)
          .join(""),
      }),
      ...present.filter((spot) => spot.point.label).map(label),
    );
    return group;
  }

  #axes() {
    const { left, right, top, bottom } = this.frame;
    const { x, y } = this.content;
    const room = Math.floor((left - 10) / 6.8);
    const shortened = (name) => (y.rows && name.length > room ? `…${name.slice(1 - room)}` : name);
    const grid = [
      ...this.yScale.ticks.map(({ at }) => `M${left},${at}H${right}`),
      ...this.xScale.ticks.map(({ at }) => `M${at},${y.rows ? top : bottom}V${bottom + 4}`),
    ];
    return [
      svg("path", { class: "grid-lines", d: `${grid.join("")}M${left},${bottom}H${right}` }),
      ...this.xScale.ticks.map(({ text, at }) => svg("text", { class: "x", x: at, y: bottom + 17 }, text)),
      ...this.yScale.ticks.map(({ text, at }) => svg("text", { class: "y", x: left - 6, y: at + 4 }, shortened(text))),
      svg(
        "text",
        { class: "title", x: y.rows && this.width < 600 ? this.width / 2 : (left + right) / 2, y: bottom + 35 },
        x.title,
      ),
      svg("text", { class: "title", transform: `translate(11,${(top + bottom) / 2}) rotate(-90)` }, y.title ?? ""),
    ];
  }

  #bands() {
    const across = ([from, to]) =>
      rectangle({ ...this.frame, left: this.xScale.place(from), right: this.xScale.place(to) });
    return this.content.bands.map(({ colour, spans }) => svg("path", { fill: colour, d: spans.map(across).join("") }));
  }

  #rules() {
    const { left, right, top, bottom } = this.frame;
    const line = (rule) =>
      "x" in rule ? `M${this.xScale.place(rule.x)},${top}V${bottom}` : `M${left},${this.yScale.place(rule.y)}H${right}`;
    return this.content.rules.map((rule) => svg("path", { class: "rule", d: line(rule) }));
  }

  #drawLegend() {
    const { series, bands, rules } = this.content;
    const key = (mark, colour) => element("i", { className: mark, style: `color: ${colour}` });
    const toggle = ({ name, mark, colour }) => {
      const onclick = () => {
        if (!this.#hidden.delete(name)) this.#hidden.add(name);
        this.#draw();
      };
      return element(
        "button",
        { onclick, ariaPressed: !this.#hidden.has(name), title: "Show or hide" },
        key(mark, colour),
        name,
      );
    };
    const focused = [...this.legend.children].indexOf(document.activeElement);
    const entries = [
      ...series.filter((one) => one.name).map(toggle),
      ...bands
        .filter((band) => band.spans.length)
        .map(({ name, colour }) => element("span", {}, key("bars", colour), name)),
      ...rules.map(({ name }) => element("span", {}, key("rule", "#475467"), name)),
      this.#spots.some((spot) => spot.beyond) && element("span", {}, "▲▼ off the scale: point at it for its value"),
      this.#zoomed && element("button", { className: "link", onclick: () => this.content.onZoom(null) }, "zoom out"),
    ];
    this.legend.replaceChildren(...entries.filter(Boolean));
    if (focused >= 0) (this.legend.children[focused] ?? this.plot).focus();
  }

  /** Rings a point and shows its tooltip. */
  #point(spot) {
    this.#current = spot;
    this.tip.hidden = !spot;
    this.cursor?.setAttribute("d", spot ? circle(spot.x, spot.y, 5) : "");
    if (!spot) return;
    this.tip.replaceChildren(
      ...this.content
        .tip(spot.point, spot.series)
        .filter(Boolean)
        .map((line) => element("div", {}, line)),
    );
    const { offsetWidth: width, offsetHeight: height } = this.tip;
    this.tip.style.left = `${Math.max(0, spot.x + 14 + width < this.width ? spot.x + 14 : spot.x - 14 - width)}px`;
    this.tip.style.top = `${spot.y > height + 10 ? spot.y - height - 10 : spot.y + 12}px`;
  }

  #choose() {
    if (this.#current) this.content.onChoose?.(this.#current.point.item);
  }

  #listenToPointer() {
    const NEAR = 40;
    const LEAST_DRAG = 8;
    let pressedAt = null;
    const position = ({ clientX, clientY }) => {
      const { left, top } = this.canvas.getBoundingClientRect();
      return [clientX - left, clientY - top];
    };
    const nearest = (x, y) => {
      let [found, least] = [null, NEAR];
      for (const spot of this.#spots) {
        const distance = Math.hypot(
          Math.max(spot.left - x, 0, x - spot.right),
          Math.max(spot.top - y, 0, y - spot.bottom),
        );
        if (distance <= least) [found, least] = [spot, distance];
      }
      return found;
    };
    const isDrag = (x) => this.content.onZoom && pressedAt !== null && Math.abs(x - pressedAt) > LEAST_DRAG;
    this.plot.onpointerdown = (event) => {
      [pressedAt] = position(event);
      this.plot.setPointerCapture(event.pointerId);
    };
    this.plot.onpointermove = (event) => {
      const [x, y] = position(event);
      this.#point(isDrag(x) ? null : nearest(x, y));
      if (isDrag(x)) this.cursor.setAttribute("d", rectangle({ ...this.frame, left: pressedAt, right: x }));
    };
    this.plot.onpointerup = (event) => {
      const [x, y] = position(event);
      if (isDrag(x)) this.#zoomTo(...extent([pressedAt, x].map(this.xScale.valueAt)));
      else if (event.button === 0) {
        this.#point(nearest(x, y));
        this.#choose();
      }
      pressedAt = null;
    };
    this.plot.onpointercancel = () => (pressedAt = null);
    this.plot.onpointerleave = (event) => event.pointerType === "mouse" && this.#point(null);
    this.plot.onblur = () => this.#point(null);
  }

  #zoomTo(from, to) {
    const LEAST_SPAN = 4;
    const [low, high] = this.content.x.range;
    const slack = Math.max(0, LEAST_SPAN - (to - from)) / 2;
    this.content.onZoom([Math.max(low, from - slack), Math.min(high, to + slack)]);
  }

  #listenToKeys() {
    /** In reading order, with one stop for the points of one item. */
    const stops = () => {
      const along = this.content.y.rows ? "y" : "x";
      const byItem = new Map(this.#spots.map((spot) => [spot.point.item ?? spot, spot]));
      return [...byItem.values()].sort((a, b) => a[along] - b[along]);
    };
    const move = (count) => () => {
      const all = stops();
      const item = this.#current?.point.item;
      const at = all.findIndex((spot) => (item === undefined ? spot === this.#current : spot.point.item === item));
      this.#point(all[Math.max(0, Math.min(all.length - 1, at + count))]);
    };
    const zoomIn = () => {
      if (!this.content.onZoom) return;
      const [from, to] = this.#zoomed ?? this.content.x.range;
      const centre = this.#current?.point.x ?? this.#marked ?? (from + to) / 2;
      this.#zoomTo(centre - (to - from) / 6, centre + (to - from) / 6);
    };
    onKeys(this.plot, {
      ArrowRight: move(1),
      ArrowDown: move(1),
      ArrowLeft: move(-1),
      ArrowUp: move(-1),
      PageDown: move(20),
      PageUp: move(-20),
      Home: move(-Infinity),
      End: move(Infinity),
      Enter: () => this.#choose(),
      Escape: () => this.#point(null),
      "+": zoomIn,
      "-": () => this.content.onZoom?.(null),
    });
  }
}
