// A picture from layers of numbers, which report/layers.py describes.

const REACH = 24; // pixels from the pointer, within which a group is picked

const isOfGroups = layer => typeof layer.y === "string";
const isShownPoint = layer => ["dots", "rings"].includes(layer.mark) && layer.tone !== "chosen";
const joinedUp = points => points.map(point => point.join(",")).join("L");

function circle([x, y], radius) {
  const arc = `a${radius},${radius} 0 1 0 `;
  return `M${x - radius},${y}${arc}${2 * radius},0${arc}${-2 * radius},0`;
}

function area(points) {
  const back = points.map(([x, , y2]) => [x, y2]).reverse();
  return `M${joinedUp([...points.map(([x, y]) => [x, y]), ...back])}Z`;
}

const strokes = points => points.map(([x, y, y2, x2 = x]) => `M${x},${y}L${x2},${y2}`).join("");

/** Each mark's outline, from points that are [x, y], and perhaps [x, y, y2, x2]. */
const OUTLINES = {
  dots: (points, radius) => points.map(point => circle(point, radius)).join(""),
  rings: (points, radius) => points.map(point => circle(point, radius)).join(""),
  spans: strokes,
  segments: strokes,
  dashes: strokes,
  line: points => `M${joinedUp(points)}`,
  band: area,
  limits: area,
};

function legend(layers) {
  const entries = layers.filter(layer => layer.label).map(({ mark, tone, label }) =>
    html("li", {}, html("i", { class: `${mark} ${tone}` }), label));
  if (layers.some(layer => layer.tone === "side")) {
    for (const side of ["above", "below"]) {
      entries.push(html("li", {}, html("i", { class: `dots ${side}` }), `Clearly ${side}`));
    }
  }
  return html("ul", { class: "legend", "aria-hidden": true }, ...entries);
}

class Chart {
  constructor(view, spec) {
    Object.assign(this, { view, spec, width: 0 });
    this.plot = html("div", { class: "plot", role: "img", "aria-label": spec.title });
    this.figure = figure(spec.title, spec.caption, legend(spec.layers),
      html("p", { class: "upward" }, spec.y), this.plot, html("p", { class: "across" }, spec.x));
    new ResizeObserver(() => this.plot.clientWidth !== this.width && this.draw()).observe(this.plot);
    if (spec.layers.some(isOfGroups)) this.listen();
  }

  numbers(place) {
    return typeof place === "string" ? this.view.values[place] : (place ?? []);
  }

  /** Limits need show only where they are narrowest, and what is chosen only for that group. */
  setScales() {
    const { layers, log } = this.spec;
    const heights = layers.flatMap(layer => {
      if (layer.mark === "limits") return [[extent([layer.y])[1], extent([layer.y2])[0]]];
      const lists = [layer.y, layer.y2].filter(Boolean).map(at => this.numbers(at));
      if (layer.tone !== "chosen") return lists;
      return lists.map(list => this.view.chosenPath.map(row => list[row]));
    });
    this.across = scale(extent(layers.flatMap(({ x, x2 }) => [x, x2].map(at => this.numbers(at)))), log);
    this.upward = scale(extent(heights));
  }

  x(value) {
    return Math.round(10 * (this.left + this.across.at(value) * (this.right - this.left))) / 10;
  }

  y(value) {
    return Math.round(10 * (1 - this.upward.at(value)) * this.bottom) / 10;
  }

  /** A layer's points in pixels: all of a curve's, or those of some groups. */
  points(layer, groups) {
    const axes = ["x", "y", "y2", "x2"].filter(axis => layer[axis]);
    const lists = axes.map(axis => this.numbers(layer[axis]));
    const place = (axis, value) => (axis.startsWith("x") ? this.x(value) : this.y(value));
    return (isOfGroups(layer) ? groups : [...lists[0].keys()])
      .filter(i => lists.every(list => list[i] !== null))
      .map(i => axes.map((axis, a) => place(axis, lists[a][i])));
  }

  path(layer, tone, groups, radius) {
    const d = OUTLINES[layer.mark](this.points(layer, groups), radius);
    return svg("path", { class: `${layer.mark} ${tone}`, d });
  }

  marks(layer) {
    const { groups } = this.spec;
    const radius = groups.length > 150 ? 1.9 : this.width < 500 ? 2.4 : 3.2;
    if (layer.tone === "chosen") return [];
    if (layer.tone !== "side") return [this.path(layer, layer.tone, groups, radius)];
    return ["unclear", "above", "below"].map(tone =>
      this.path(layer, tone, groups.filter(group => this.view.tone(group) === tone), radius));
  }

  ticksAcross(width) {
    const { ticks } = this.spec;
    if (!ticks) return this.across.ticks(Math.max(4, width / 100));
    const room = 20 + 7 * Math.max(...ticks.map(tick => tick.text.length));
    return ticks.filter((_, i) => i % Math.ceil((ticks.length * room) / width) === 0);
  }

  draw() {
    const width = this.plot.clientWidth;
    if (!width) return;
    this.setScales();
    const height = Math.round(Math.min(300, Math.max(200, 0.45 * width)));
    const levels = this.spec.bare ? [] : this.upward.ticks(5);
    const left = 10 + 7 * Math.max(0, ...levels.map(tick => tick.text.length));
    Object.assign(this, { width, height, left, right: width - 12, bottom: height - 22 });
    const grid = levels.flatMap(({ value, text }) => [
      svg("path", { class: "grid", d: `M${left},${this.y(value)}H${this.right}` }),
      svg("text", { x: left - 6, y: this.y(value) + 4, "text-anchor": "end" }, text),
    ]);
    const ticks = this.ticksAcross(width).flatMap(({ value, text }) => [
      svg("path", { class: "edge", d: `M${this.x(value)},${this.bottom}v4` }),
      svg("text", { x: this.x(value), y: height - 4, "text-anchor": "middle" }, text),
    ]);
    const edge = svg("path", { class: "edge", d: `M${left},${this.bottom}H${this.right}` });
    // An inner picture cuts off the curves that run beyond the axes.
    const marks = svg("svg", { width, height: this.bottom },
      ...this.spec.layers.flatMap(layer => this.marks(layer)));
    this.highlight = svg("g", { class: "highlight" });
    this.names = html("div", { "aria-hidden": true });
    const viewBox = `0 0 ${width} ${height}`;
    this.plot.replaceChildren(
      svg("svg", { viewBox, "aria-hidden": true }, ...grid, marks, edge, ...ticks, this.highlight),
      this.names);
    this.mark();
  }

  /** The chosen group and the one under the pointer, and the names that there is room for. */
  mark(pointed = null) {
    if (!this.width) return;
    const marked = [...new Set([pointed, this.view.chosen])].filter(group => group !== null);
    const layers = this.spec.layers.filter(isOfGroups);
    const rows = this.spec.paths ? this.view.chosenPath : marked.filter(row => row === this.view.chosen);
    const radius = rows.length > 40 ? 1.5 : rows.length > 3 ? 3.5 : 5;
    this.highlight.replaceChildren(...layers.map(layer => {
      const isPointed = pointed !== null && layer === layers.at(-1);
      return this.path(layer, "", isPointed ? [...rows, pointed] : rows, radius);
    }));
    this.names.replaceChildren();
    const taken = [];
    for (const group of new Set([...marked, ...(this.spec.named ?? [])])) {
      const [point] = layers.length ? this.points(layers.at(-1), [group]) : [];
      if (!point) continue;
      const name = this.name(group, point, marked.includes(group));
      const box = name.getBoundingClientRect();
      const overlaps = other => box.left < other.right && other.left < box.right
        && box.top < other.bottom && other.top < box.bottom;
      if (taken.some(overlaps)) name.remove();
      else taken.push(box);
    }
  }

  name(group, [x, y], isMarked) {
    const across = x / this.width;
    const side = across < 0.5 ? `left: ${percent(across)}` : `right: ${percent(1 - across)}`;
    const style = `${side}; top: ${percent(y / this.height)}`;
    const attributes = { class: isMarked ? "name marked" : "name", style };
    return this.names.appendChild(html("bdi", attributes, this.view.name(group)));
  }

  nearest(event) {
    const box = this.plot.getBoundingClientRect();
    const [x, y] = [event.clientX - box.left, event.clientY - box.top];
    let [found, least] = [null, REACH];
    const layers = this.spec.layers.filter(isOfGroups);
    for (const layer of layers.filter(one => one === layers.at(-1) || isShownPoint(one))) {
      for (const group of this.spec.groups) {
        const [point] = this.points(layer, [group]);
        const distance = point ? Math.hypot(point[0] - x, point[1] - y) : Infinity;
        if (distance < least) [found, least] = [group, distance];
      }
    }
    return found;
  }

  listen() {
    const { plot, view, spec } = this;
    const xs = this.numbers(spec.layers.find(isOfGroups).x);
    const series = (spec.ticks && view.values.series) ?? []; // a path is followed to its end
    const inOrder = [...spec.groups].sort((a, b) => series[a] - series[b] || xs[a] - xs[b]);
    const label = `${spec.title}. The left and right arrow keys choose a group.`;
    filled(plot, { tabindex: 0, role: "application", "aria-label": label }, []);
    const rescales = spec.layers.some(layer => layer.tone === "chosen");
    view.onChoice(() => (rescales ? this.draw() : this.mark()));
    plot.onpointermove = event => this.mark(this.nearest(event));
    plot.onpointerleave = () => this.mark();
    plot.onclick = event => view.choose(this.nearest(event) ?? view.chosen);
    plot.onkeydown = event => {
      const now = inOrder.indexOf(view.chosen);
      const last = inOrder.length - 1;
      const next = { ArrowLeft: now - 1, ArrowRight: now + 1, Home: 0, End: last }[event.key];
      if (next === undefined) return;
      event.preventDefault();
      view.choose(inOrder[Math.max(0, Math.min(next, last))]);
    };
  }
}
