"use strict";

// The levels and the packing are those of finding.py.
const SAME = 0, WITHIN_LIMIT = 1, OTHER_BITS = 2, FIRST_SHADE = 3;
const SMALLEST_MARK = 3, TALLEST_PLANE = 340, LARGEST_CELL = 44;

const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);
const product = (numbers) => numbers.reduce((a, b) => a * b, 1);
const unravel = (offset, shape) => shape.map((side, axis) => Math.floor(offset / product(shape.slice(axis + 1))) % side);

function shades(count) {
  const ramp = [0, 1, 2, 3].map((stop) => themed(`--ramp-${stop}`).match(/\d+/g).map(Number));
  return Array.from({ length: count }, (_, step) => {
    const place = (step / (count - 1)) * (ramp.length - 1), stop = Math.min(Math.floor(place), ramp.length - 2);
    return `rgb(${ramp[stop].map((low, part) => Math.round(low + (ramp[stop + 1][part] - low) * (place - stop)))})`;
  });
}

function float64(value) {
  if (Number.isFinite(value)) return Object.is(value, -0) ? "-0" : `${value}`;
  return Number.isNaN(value) ? "nan" : value > 0 ? "inf" : "-inf";
}

// With the fewest digits that tell it from its neighbours.
function float32(value) {
  const shorter = [1, 2, 3, 4, 5, 6, 7, 8, 9].map((digits) => Number(value.toPrecision(digits)));
  return float64(shorter.find((short) => Object.is(Math.fround(short), value)) ?? value);
}

const complex = (real, imaginary) => `${real}${imaginary.startsWith("-") ? "" : "+"}${imaginary}j`;

// By numpy's name for a type: its size, and how to read one element.
const TYPES = {
  uint8: [1, (view) => view.getUint8(0)],
  uint32: [4, (view) => view.getUint32(0, true)],
  int64: [8, (view) => view.getBigInt64(0, true)],
  uint64: [8, (view) => view.getBigUint64(0, true)],
  float32: [4, (view) => float32(view.getFloat32(0, true))],
  float64: [8, (view) => float64(view.getFloat64(0, true))],
  complex64: [8, (view) => complex(...[0, 4].map((at) => float32(view.getFloat32(at, true))))],
  complex128: [16, (view) => complex(...[0, 8].map((at) => float64(view.getFloat64(at, true))))],
};

async function inflate(base64) {
  const bytes = Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

// Worse cells go on top and none is drawn smaller than SMALLEST_MARK, so scaling cannot hide one.
function paint(canvas, levels, columns, width, height, colours) {
  const scale = window.devicePixelRatio, pen = canvas.getContext("2d");
  canvas.width = Math.round(width * scale);
  canvas.height = Math.round(height * scale);
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const span = (cell, count, pixels) => {
    const start = Math.floor((cell * pixels) / count);
    const length = Math.max(Math.floor(((cell + 1) * pixels) / count) - start, Math.ceil(SMALLEST_MARK * scale));
    return [Math.min(start, pixels - length), length];
  };
  const byLevel = colours.map(() => []);
  levels.forEach((level, cell) => level !== SAME && byLevel[level].push(cell));
  pen.fillStyle = colours[SAME];
  pen.fillRect(0, 0, canvas.width, canvas.height);
  byLevel.forEach((cells, level) => {
    pen.fillStyle = colours[level];
    for (const cell of cells) {
      const [x, wide] = span(cell % columns, columns, canvas.width);
      const [y, tall] = span(Math.floor(cell / columns), levels.length / columns, canvas.height);
      pen.fillRect(x, y, wide, tall);
    }
  });
  pen.scale(scale, scale);
  return pen;
}

// A cell is a row-major place in `grid`, which has the tensor's own axes. Two of them, `axes`, are drawn.
class Heatmap {
  constructor(figure, data, bytes) {
    Object.assign(this, data, { figure, bytes, levels: bytes.subarray(0, product(data.grid)) });
    [this.rows, this.columns] = [1, ...this.axes.map((axis) => this.grid[axis])].slice(-2);
    // The cell at the corner of each slice, and how far each cell of a picture is from its corner.
    this.corners = this.cellsAlong([...this.grid.keys()].filter((axis) => !this.axes.includes(axis)));
    this.picture = this.cellsAlong(this.axes);
    this.peaks = this.corners.map((_, slice) => this.plane(slice).reduce((a, b) => Math.max(a, b)));
    this.wrong = [...this.peaks.keys()].filter((slice) => this.peaks[slice] > WITHIN_LIMIT);
    const corner = unravel(this.worst, this.grid).reduce(
      (sum, at, axis) => sum + (this.axes.includes(axis) ? 0 : at * this.stride(axis)), 0);
    this.slice = this.worstSlice = this.corners.indexOf(corner);
    this.label();
    this.listen();
  }

  part(selector) { return this.figure.querySelector(selector); }

  stride(axis) { return product(this.grid.slice(axis + 1)); }

  cellsAlong(axes) {
    const along = (axis) => Array.from({ length: this.grid[axis] }, (_, at) => at * this.stride(axis));
    return axes.map(along).reduce((cells, steps) => cells.flatMap((cell) => steps.map((step) => cell + step)), [0]);
  }

  plane(slice) { return this.picture.map((cell) => this.levels[this.corners[slice] + cell]); }

  // The element that a cell stands for.
  element(cell) {
    let start = 0;
    const [level, place, got, expected] = this.types.map((type) => {
      const [size, read] = TYPES[type], first = start + cell;
      start += size * this.levels.length;
      return read(new DataView(Uint8Array.from({ length: size }, (_, byte) => this.bytes[first + byte * this.levels.length]).buffer));
    });
    const inCell = unravel(place, this.steps);
    const index = unravel(cell, this.grid).map((at, axis) => at * this.steps[axis] + inCell[axis]);
    return `[${index.join(", ")}] got ${got}, expected ${expected} (${this.meaning(level)})`;
  }

  meaning(level) {
    if (level <= WITHIN_LIMIT) return level === SAME ? "the same" : "within the limit";
    return this.limited ? "beyond the limit" : "different";
  }

  label() {
    const directions = this.axes.length === 2 ? ["down", "across"] : ["across"];
    const words = this.axes.map((axis, which) => `axis ${axis} ${directions[which]}`);
    if (product(this.steps) > 1) words.push(`a cell is the worst of ${this.steps.join(" × ")}`);
    this.part(".axes").textContent = words.join(", ");
    this.axes.forEach((axis, which) => {
      const [first, last] = this.part(directions[which] === "down" ? ".rows" : ".columns").children;
      if (this.shape[axis] > 1) [first.textContent, last.textContent] = [0, this.shape[axis] - 1];
    });
    const rare = { ".within": WITHIN_LIMIT, ".other-bits": OTHER_BITS, ".non-finite": FIRST_SHADE + this.shades };
    for (const [key, level] of Object.entries(rare)) this.part(key).hidden = !this.levels.includes(level);
  }

  listen() {
    const canvas = this.part(".plane");
    // A tap sends no move, and its reading must stay once the finger has lifted.
    canvas.onpointerdown = canvas.onpointermove = (event) => {
      const cell = (offset, length, count) => Math.max(0, Math.min(count - 1, Math.floor((offset / length) * count)));
      const row = cell(event.offsetY, canvas.clientHeight, this.rows);
      this.read(row * this.columns + cell(event.offsetX, canvas.clientWidth, this.columns));
    };
    this.part("input")?.addEventListener("input", (event) => this.show(Number(event.target.value)));
    for (const button of this.figure.querySelectorAll("button")) button.onclick = () => this.jump(button.dataset.key);
    new ResizeObserver(() => this.width !== this.figure.clientWidth && this.show(this.slice)).observe(this.figure);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.show(this.slice));
  }

  read(place) { this.part(".pointer").textContent = this.element(this.corners[this.slice] + this.picture[place]); }

  jump(key) {
    const { wrong, slice } = this;
    const target = {
      n: wrong.find((other) => other > slice) ?? wrong[0],
      p: wrong.findLast((other) => other < slice) ?? wrong.at(-1),
      w: this.worstSlice,
    }[key];
    if (target !== undefined) this.show(target);
  }

  show(slice) {
    Object.assign(this, { slice, width: this.figure.clientWidth });
    const { rows, columns } = this, room = this.width - this.part(".rows").offsetWidth;
    if (room <= 0) return;
    const colours = [...["--same", "--within", "--other-bits"].map(themed), ...shades(this.shades), themed("--non-finite")];
    const width = Math.min(room, columns * LARGEST_CELL), plane = this.plane(slice);
    const height = Math.round(Math.min(TALLEST_PLANE, Math.max((rows * width) / columns, rows > 1 ? 160 : LARGEST_CELL)));
    const pen = paint(this.part(".plane"), plane, columns, width, height, colours);
    this.part(".columns").style.width = `${width}px`;
    const isWorst = slice === this.worstSlice && this.wrong.length;
    const place = isWorst ? this.picture.indexOf(this.worst - this.corners[slice]) : plane.indexOf(this.peaks[slice]);
    this.read(place);
    if (isWorst) {
      pen.arc((((place % columns) + 0.5) * width) / columns, ((Math.floor(place / columns) + 0.5) * height) / rows, 9, 0, 7);
      for (const [strokeStyle, lineWidth] of [[themed("--card"), 4], [themed("--ink"), 1.5]]) {
        Object.assign(pen, { strokeStyle, lineWidth }).stroke();
      }
    }
    if (this.corners.length > 1) {
      paint(this.part(".strip"), this.peaks, this.corners.length, room - 16, 10, colours);
      this.part("input").value = slice;
      this.part(".channel").textContent = this.describe(slice);
    }
    this.figure.dataset.channel = slice;
  }

  describe(slice) {
    const index = unravel(this.corners[slice], this.grid).map((at, axis) => {
      const first = at * this.steps[axis], last = Math.min(first + this.steps[axis], this.shape[axis]) - 1;
      return this.axes.includes(axis) ? ":" : first === last ? first : `${first}..${last}`;
    });
    const count = `${this.wrong.length} of ${this.corners.length} slices ${this.wrong.length === 1 ? "is" : "are"}`;
    return `Slice [${index.join(", ")}] is ${this.meaning(this.peaks[slice])}; ${count} ${this.meaning(FIRST_SHADE)}`;
  }
}

// A page may hold hundreds of heatmaps, so each is unpacked when it nears the screen.
const heatmaps = new Map();
const nearScreen = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    nearScreen.unobserve(target);
    const data = JSON.parse(target.dataset.heatmap);
    inflate(data.levels).then((bytes) => heatmaps.set(target, new Heatmap(target, data, bytes)));
  }
}, { rootMargin: "1500px" });
document.querySelectorAll(".heatmap").forEach((figure) => nearScreen.observe(figure));

// Keys go to a heatmap on the screen: the focused one, or else the one under the pointer, or else the first.
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.type === "search") return;
  const visible = [...heatmaps.keys()].filter((figure) => {
    const box = figure.getBoundingClientRect(), shown = !figure.closest("details:not([open])");
    return shown && heatmaps.get(figure).corners.length > 1 && box.bottom > 0 && box.top < window.innerHeight;
  }).sort((a, b) => a.getBoundingClientRect().top - b.getBoundingClientRect().top);
  const first = (state) => visible.find((figure) => figure.matches(state));
  heatmaps.get(first(":focus-within") ?? first(":hover") ?? visible[0])?.jump(event.key.toLowerCase());
});
