"use strict";

// The levels are those of heatmap.py.
const SAME = 0, OTHER_BITS = 1, FIRST_SHADE = 2;
const RAMP = [[250, 204, 110], [238, 124, 58], [190, 40, 50], [88, 14, 60]];
const SMALLEST_MARK = 3, TALLEST_PLANE = 380, LARGEST_CELL = 44;

const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);

function shade(fraction) {
  const place = fraction * (RAMP.length - 1), stop = Math.min(Math.floor(place), RAMP.length - 2);
  const mix = (low, part) => Math.round(low + (RAMP[stop + 1][part] - low) * (place - stop));
  return `rgb(${RAMP[stop].map(mix)})`;
}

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

class Heatmap {
  constructor(figure, data, levels) {
    Object.assign(this, data, { figure, levels, area: data.grid[1] * data.grid[2] });
    const shades = Array.from({ length: this.shades }, (_, step) => shade(step / (this.shades - 1)));
    this.colours = [themed("--same"), themed("--other-bits"), ...shades, themed("--non-finite")];
    this.peaks = Array.from({ length: this.grid[0] }, (_, at) => this.plane(at).reduce((a, b) => Math.max(a, b)));
    this.differing = [...this.peaks.keys()].filter((channel) => this.peaks[channel] !== SAME);
    this.channel = this.worstChannel = Math.floor(this.worst / this.area);
    this.label();
    this.listen();
    new ResizeObserver(() => this.width !== figure.clientWidth && this.show(this.channel)).observe(figure);
  }

  part(selector) { return this.figure.querySelector(selector); }

  plane(channel) { return this.levels.subarray(channel * this.area, (channel + 1) * this.area); }

  // The elements that a cell covers along the channels (0), rows (1) or columns (2).
  covered(axis, cell) {
    const first = cell * this.steps[axis], last = Math.min(first + this.steps[axis], this.extent[axis]) - 1;
    return first === last ? `${first}` : `${first}..${last}`;
  }

  label() {
    const directions = this.axes.length === 2 ? ["down", "across"] : ["across"];
    const words = this.axes.map((axis, which) => `axis ${axis} ${directions[which]}`);
    if (this.steps[1] * this.steps[2] > 1) words.push(`a cell is the worst of ${this.steps[1]} × ${this.steps[2]}`);
    this.part(".axes").textContent = words.join(", ");
    for (const [name, axis] of [["rows", 1], ["columns", 2]]) {
      const [first, last] = this.figure.querySelectorAll(`.${name} span`);
      if (this.extent[axis] > 1) [first.textContent, last.textContent] = [0, this.extent[axis] - 1];
    }
    this.part(".ramp")?.style.setProperty("background", `linear-gradient(90deg, ${RAMP.map((c) => `rgb(${c})`)})`);
    this.part(".other-bits").hidden = !this.levels.includes(OTHER_BITS);
    this.part(".non-finite").hidden = !this.levels.includes(FIRST_SHADE + this.shades);
  }

  listen() {
    const canvas = this.part(".plane");
    canvas.onpointerleave = () => (this.part(".pointer").textContent = "");
    canvas.onpointermove = (event) => {
      const cell = (offset, length, count) => Math.max(0, Math.min(count - 1, Math.floor((offset / length) * count)));
      const row = cell(event.offsetY, canvas.clientHeight, this.grid[1]);
      const column = cell(event.offsetX, canvas.clientWidth, this.grid[2]);
      const level = this.plane(this.channel)[row * this.grid[2] + column];
      this.part(".pointer").textContent = `${this.covered(1, row)}, ${this.covered(2, column)}: ${this.meaning(level)}`;
    };
    this.part("input")?.addEventListener("input", (event) => this.show(Number(event.target.value)));
    for (const button of this.figure.querySelectorAll("button")) button.onclick = () => this.jump(button.dataset.key);
  }

  meaning(level) {
    if (level < FIRST_SHADE) return level === SAME ? "same" : "other bits, no error";
    if (level === FIRST_SHADE + this.shades) return "NaN or inf";
    const error = this.high * (this.low / this.high) ** (1 - (level - FIRST_SHADE) / (this.shades - 1));
    return `error ${level === FIRST_SHADE ? "up to " : ""}about ${Number(error.toPrecision(1))}`;
  }

  jump(key) {
    const { differing, channel } = this;
    const target = {
      n: differing.find((other) => other > channel) ?? differing[0],
      p: differing.findLast((other) => other < channel) ?? differing.at(-1),
      w: this.worstChannel,
    }[key];
    if (target !== undefined) this.show(target);
  }

  show(channel) {
    this.channel = channel;
    this.width = this.figure.clientWidth;
    const room = this.width - this.part(".rows").offsetWidth, [, rows, columns] = this.grid;
    if (room <= 0) return;
    const width = Math.min(room, columns * LARGEST_CELL);
    const height = Math.round(Math.min(TALLEST_PLANE, Math.max((rows * width) / columns, rows > 1 ? 160 : LARGEST_CELL)));
    const pen = paint(this.part(".plane"), this.plane(channel), columns, width, height, this.colours);
    this.part(".columns").style.minWidth = this.part(".columns").style.width = `${width}px`;
    if (channel === this.worstChannel && this.differing.length) {
      const cell = this.worst % this.area;
      pen.arc((((cell % columns) + 0.5) * width) / columns, ((Math.floor(cell / columns) + 0.5) * height) / rows, 9, 0, 7);
      for (const [strokeStyle, lineWidth] of [["white", 4], [themed("--ink"), 1.5]]) {
        Object.assign(pen, { strokeStyle, lineWidth }).stroke();
      }
    }
    if (this.grid[0] > 1) {
      paint(this.part(".strip"), this.peaks, this.grid[0], room - 16, 10, this.colours);
      this.part("input").value = channel;
      this.part(".channel").textContent = this.describe(channel);
    }
    this.figure.dataset.channel = channel;
  }

  describe(channel) {
    const state = this.peaks[channel] === SAME ? "same" : "differs";
    if (this.steps[0] > 1) return `Channels ${this.covered(0, channel)}: ${state}`;
    const index = [];
    for (let axis = this.shape.length - 1, rest = channel; axis >= 0; axis--) {
      if (this.axes.includes(axis)) {
        index.unshift(":");
      } else {
        index.unshift(rest % this.shape[axis]);
        rest = Math.floor(rest / this.shape[axis]);
      }
    }
    return `Channel [${index.join(", ")}] ${state === "same" ? "is the same" : state}; ${this.differing.length} of ${this.grid[0]} differ`;
  }
}

// A page may hold hundreds of heatmaps, so each is unpacked when it nears the screen.
const heatmaps = new Map();
const nearScreen = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    nearScreen.unobserve(target);
    const data = JSON.parse(target.dataset.heatmap);
    inflate(data.levels).then((levels) => heatmaps.set(target, new Heatmap(target, data, levels)));
  }
}, { rootMargin: "1500px" });
document.querySelectorAll(".heatmap").forEach((figure) => nearScreen.observe(figure));

// Keys go to a heatmap on the screen: the focused one, or else the one under the pointer, or else the first.
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const visible = [...document.querySelectorAll(".heatmap")].filter((figure) => {
    const box = figure.getBoundingClientRect();
    return heatmaps.get(figure)?.grid[0] > 1 && box.bottom > 0 && box.top < window.innerHeight;
  });
  const first = (state) => visible.find((figure) => figure.matches(state));
  heatmaps.get(first(":focus-within") ?? first(":hover") ?? visible[0])?.jump(event.key.toLowerCase());
});

// A link to a folded entry unfolds it.
window.addEventListener("hashchange", () => document.querySelector(":target")?.closest("details")?.setAttribute("open", ""));
