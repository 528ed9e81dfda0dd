// Three planes through one point, in a row for each dose. The patient is shown as they lie on the couch.
import { ISODOSES, differenceLayer, doseLayer, gammaLayer, spreadLayer } from "./layers.js";
import { PLANES, fetchAnatomy, fetchVolume, slice, trace } from "./volumes.js";

const SIDES = [["F", "H"], ["A", "P"], ["R", "L"]]; // where each patient coordinate falls, and rises

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const swatch = (colour) => element("span", { className: "dose-swatch", style: `background:${colour}` });
const rounded = (value) => String(Number(value.toFixed(1)));

class Viewer {
  constructor(root, settings, anatomy, layers) {
    Object.assign(this, { root, anatomy, layers, canvases: [] });
    this.regions = anatomy.regions.map((region) => {
      const structure = settings.structures.find(({ name }) => name === region.name);
      const box = element("input", { type: "checkbox", checked: Boolean(structure.role) });
      root.querySelector(".dose-structures").append(element("label", {}, box, swatch(structure.colour), region.name));
      return { ...region, ...structure, box };
    });
    const { corner = [0, 0, 0], shape } = this.regions.find(({ role }) => role === "target") ?? anatomy;
    this.sliders = PLANES.map((_, axis) => {
      const value = settings.isocentre ? this.index(settings.isocentre, axis) : corner[axis] + shape[axis] / 2;
      return Object.assign(this.control(axis), { max: anatomy.shape[axis] - 1, value: Math.round(value) });
    });
    for (const layer of layers) this.addRow(layer);
    root.addEventListener("input", () => this.redraw());
    new ResizeObserver(() => this.redraw()).observe(root);
  }

  control(name) {
    return this.root.querySelector(`[name="${name}"]`);
  }

  index(point, axis) {
    return (point[axis] - this.anatomy.origin[axis]) / this.anatomy.spacing[axis];
  }

  addRow(layer) {
    const caption = element("div", { className: "dose-caption" }, element("strong", {}, layer.name));
    if (layer.prescription) {
      const lines = ISODOSES.map(([percent, colour]) => element("span", {}, swatch(colour), `${percent}% `));
      caption.append(element("span", { className: "qa-note" }, ...lines, `of ${layer.prescription} Gy`));
    }
    if (layer.paint) {
      const scale = element("span", { className: "dose-scale", style: `background:${layer.gradient}` });
      caption.append(element("span", { className: "qa-note" }, rounded(layer.low), scale, rounded(layer.high) + layer.unit));
    }
    const canvases = PLANES.map(({ name, down, across }, axis) => {
      const canvas = element("canvas", { role: "img", ariaLabel: `${layer.name}, ${name.toLowerCase()} slice` });
      const point = (event) => {
        if (!(event.buttons & 1)) return;
        const { x, y } = new DOMPoint(event.offsetX, event.offsetY).matrixTransform(this.placing(canvas, axis).inverse());
        [this.sliders[across].value, this.sliders[down].value] = [Math.round(x), Math.round(y)];
        this.redraw();
      };
      canvas.addEventListener("pointerdown", point);
      canvas.addEventListener("pointermove", point);
      canvas.tabIndex = -1;
      canvas.addEventListener("wheel", (event) => {
        if (document.activeElement !== canvas) return; // until it is clicked, the wheel scrolls the page
        event.preventDefault();
        this.sliders[axis].valueAsNumber -= Math.sign(event.deltaY);
        this.redraw();
      });
      this.canvases.push({ canvas, layer, axis });
      return canvas;
    });
    this.root.querySelector(".dose-panels").append(caption, element("div", { className: "dose-planes" }, ...canvases));
  }

  // From (column, row) to the canvas's CSS pixels. The gantry's end of the couch is at the top.
  placing(canvas, axis) {
    const [{ shape, spacing }, { down, across }] = [this.anatomy, PLANES[axis]];
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    const zoom = Math.min(width / (shape[across] * spacing[across]), height / (shape[down] * spacing[down]));
    return new DOMMatrix()
      .translate(width / 2, height / 2)
      .scale(zoom * spacing[across], zoom * spacing[down] * (down === 0 ? -1 : 1))
      .translate((1 - shape[across]) / 2, (1 - shape[down]) / 2);
  }

  redraw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      const at = this.sliders.map((slider) => slider.valueAsNumber);
      const { shape, origin, spacing, signs } = this.anatomy;
      const cts = at.map((index, axis) => slice(this.anatomy, shape, axis, index));
      const place = at.map((index, axis) => `${"zyx"[axis]} ${(signs[axis] * (origin[axis] + index * spacing[axis])).toFixed(1)}`);
      const readings = [`${place.reverse().join(", ")} mm`, `${cts[0].data[at[1] * shape[2] + at[2]]} HU`];
      for (const { canvas, layer, axis } of this.canvases) {
        const plane = layer.cut?.(axis, at[axis]);
        this.draw(canvas, layer, axis, at, cts[axis], plane);
        const value = axis === 0 ? plane?.data[at[1] * shape[2] + at[2]] : undefined;
        if (value !== undefined) readings.push(`${layer.name}: ${Number.isNaN(value) ? "none" : value.toFixed(2) + layer.unit}`);
      }
      this.root.querySelector("output").value = readings.join(" · ");
      this.root.ariaBusy = "false";
    });
  }

  picture(ct, layer, plane) {
    const [level, range] = this.control("window").value.split(",").map(Number);
    const opacity = this.control("wash")?.valueAsNumber;
    const image = new ImageData(ct.width, ct.height);
    for (let at = 0; at < ct.data.length; at++) {
      const grey = 255 * Math.min(Math.max((ct.data[at] - level) / range + 0.5, 0), 1);
      const colour = plane && layer.paint(plane.data[at]);
      const share = colour ? Math.min(colour[3] * opacity, 1) : 0;
      for (let channel = 0; channel < 3; channel++) {
        image.data[4 * at + channel] = share ? grey + (colour[channel] - grey) * share : grey;
      }
      image.data[4 * at + 3] = 255;
    }
    const picture = new OffscreenCanvas(ct.width, ct.height);
    picture.getContext("2d").putImageData(image, 0, 0);
    return picture;
  }

  draw(canvas, layer, axis, at, ct, plane) {
    const [width, height, { down, across }] = [canvas.clientWidth, canvas.clientHeight, PLANES[axis]];
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const [context, placing] = [canvas.getContext("2d"), this.placing(canvas, axis)];
    context.setTransform(new DOMMatrix().scale(devicePixelRatio).multiply(placing));
    context.drawImage(this.picture(ct, layer, plane), -0.5, -0.5);
    context.setTransform(new DOMMatrix().scale(devicePixelRatio));

    function stroke(colour, lineWidth, build, shift = [0, 0]) {
      const [lines, placed] = [new Path2D(), new Path2D()];
      build((x0, y0, x1, y1) => (lines.moveTo(x0, y0), lines.lineTo(x1, y1)));
      placed.addPath(lines, placing.translate(...shift));
      Object.assign(context, { strokeStyle: colour, lineWidth, lineCap: "round" }).stroke(placed);
    }

    stroke("#ffffff50", 1, (line) => (line(at[across], 0, at[across], ct.height), line(0, at[down], ct.width, at[down])));
    for (const [percent, colour] of layer.prescription && this.control("isodoses").checked ? ISODOSES : []) {
      stroke(colour, 1, (line) => trace(plane, (percent / 100) * layer.prescription, line));
    }
    for (const region of this.regions) {
      const index = at[axis] - region.corner[axis];
      if (!region.box.checked || index < 0 || index >= region.shape[axis]) continue;
      const outline = (line) => trace(slice(region, region.shape, axis, index, 1), 0.5, line);
      const shift = [region.corner[across] - 1, region.corner[down] - 1];
      stroke("#000000a0", 3, outline, shift); // so that it shows on a wash of its own colour
      stroke(region.colour, 1.6, outline, shift);
    }

    Object.assign(context, { font: "11px system-ui", textAlign: "center", textBaseline: "middle", fillStyle: "#fff" });
    Object.assign(context, { shadowColor: "#000", shadowBlur: 3 });
    for (const field of axis === 0 ? (layer.fields ?? []) : []) this.drawField(context, placing, field, width, height);
    context.setTransform(new DOMMatrix().scale(devicePixelRatio));
    const ends = (along) => (this.anatomy.signs[along] > 0 ? SIDES[along] : [...SIDES[along]].reverse());
    const [[left, right], rows] = [ends(across), ends(down)];
    const [top, bottom] = down === 0 ? [...rows].reverse() : rows;
    context.fillText(left, 8, height / 2);
    context.fillText(right, width - 8, height / 2);
    context.fillText(top, width / 2, 9);
    context.fillText(bottom, width / 2, height - 8);
  }

  // An arrow for a fixed beam and a curve for an arc, where the source falls on the axial plane.
  drawField(context, placing, { gantry, arc, couch, isocentre }, width, height) {
    const centre = placing.transformPoint({ x: this.index(isocentre, 2), y: this.index(isocentre, 1) });
    const radians = (deg) => (deg * Math.PI) / 180;
    const towards = (deg) => [Math.sin(radians(deg)) * Math.cos(radians(couch)), -Math.cos(radians(deg))];
    context.setTransform(new DOMMatrix().scale(devicePixelRatio).translate(centre.x, centre.y));
    if (arc) {
      const [path, radius] = [new Path2D(), 0.5 * Math.min(width, height) - 20];
      for (let step = 0; step <= 90; step++) path.lineTo(...towards(gantry + (arc * step) / 90).map((part) => part * radius));
      Object.assign(context, { strokeStyle: "#ffffffc0", lineWidth: 2 }).stroke(path);
      return;
    }
    const [x, y] = towards(gantry);
    const room = (from, along, size) => (along > 0 ? size - 20 - from : from - 20) / Math.abs(along);
    const reach = Math.min(room(centre.x, x, width), room(centre.y, y, height)) * (x * x + y * y);
    context.rotate(Math.atan2(x, -y));
    context.fill(new Path2D(`M0,${10 - reach} l-4,-12 h8 Z`));
  }
}

async function start(root) {
  const settings = JSON.parse(root.querySelector("script").textContent);
  const [anatomy, gamma, spread, ...doses] = await Promise.all([
    fetchAnatomy(settings.anatomy),
    settings.gamma && fetchVolume(settings.gamma),
    settings.spread && fetchVolume(settings.spread),
    ...settings.doses.map(({ url }) => fetchVolume(url)),
  ]);
  const layers = doses.map((volume, n) => doseLayer(settings.doses[n], volume, anatomy.shape, settings.prescription));
  if (settings.difference) layers.push(differenceLayer(layers[1], layers[0], settings.difference));
  else if (layers.length === 2) layers.push(differenceLayer(...layers, "Difference, first less second"));
  if (gamma) layers.push(gammaLayer(gamma, anatomy.shape));
  if (spread) layers.push(spreadLayer(spread, anatomy.shape, settings.prescription));
  new Viewer(root, settings, anatomy, layers.length ? layers : [{ name: "CT and contours" }]);
}

const root = document.getElementById("dose-viewer");
start(root).catch((error) => {
  Object.assign(root.querySelector("output"), { className: "qa-error", value: `The slices could not be shown: ${error.message}` });
});
