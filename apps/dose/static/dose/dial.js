// The gantry dial. The text box is the truth: the server reads it, and the dial draws that and writes to it.
const RADIUS = 88;
const SLICE_RADIUS = 74;
const MOST_REACH_MM = 200; // half of the largest field; what lies further from the isocentre is cut off
const STEP_DEG = 5; // with Shift held, 1°
const TYPING_MS = 200;

function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const turn = (deg) => ((deg % 360) + 360) % 360;

// As seen from the foot of the couch: 0° is above, and 90° to the right.
function at(deg, radius) {
  return { x: radius * Math.sin((deg * Math.PI) / 180), y: -radius * Math.cos((deg * Math.PI) / 180) };
}

function made(field) {
  const stop = field.arc ? `:${turn(field.gantry + field.arc)}` : "";
  return { ...field, text: `${field.gantry}${stop}${field.couch ? `@${field.couch}` : ""}${field.energy ? `/${field.energy}` : ""}` };
}

// The fields of each isocentre together. Those of the case's own come last, where no "at" follows them.
function written(fields) {
  const places = [...new Set(fields.map((field) => field.at))].sort().reverse();
  const ordered = [...fields].sort((a, b) => a.couch - b.couch || a.gantry - b.gantry);
  const texts = (place) => [...new Set(ordered.filter((field) => field.at === place).map(({ text }) => text))];
  return places.map((place) => texts(place).join(" ") + (place && ` at (${place})`)).join(" ");
}

// Gives the answer to the latest question only, so that a slow one cannot overwrite it.
function asker(url) {
  let asked = 0;
  const ask = async (query) => {
    const number = ++asked;
    const answer = await fetch(`${url}?${new URLSearchParams(query)}`, { redirect: "error" })
      .then((response) => response.json())
      .catch(() => ({ fields: [], error: "The dial could not reach the server." }));
    return number === asked ? answer : null;
  };
  return Object.assign(ask, { forget: () => asked++ });
}

function slicePicture({ shape: [height, width], grey, x, y, targets, sides }) {
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  const pixels = new ImageData(width, height);
  [...atob(grey)].forEach((byte, n) => pixels.data.set([...Array(3).fill(byte.charCodeAt(0)), 255], 4 * n));
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  const [halfX, halfY] = [(x[1] - x[0]) / (2 * width - 2), (y[1] - y[0]) / (2 * height - 2)];
  const box = { x: x[0] - halfX, y: y[0] - halfY, width: 2 * halfX * width, height: 2 * halfY * height };
  const zoom = SLICE_RADIUS / Math.min(Math.max(...[...x, ...y].map(Math.abs)), MOST_REACH_MM);
  const image = shape("image", { href: canvas.toDataURL(), preserveAspectRatio: "none", ...box });
  const outlines = targets.map((line) => shape("polygon", { class: "target", points: line.join(" ") }));
  const labels = [0, 180, 270, 90].map((deg, n) => shape("text", { class: "side", ...at(deg, SLICE_RADIUS - 7) }, sides[n]));
  return [shape("g", { transform: `scale(${zoom})` }, image, ...outlines), ...labels];
}

function fieldMark(field, lane) {
  if (!field.arc) {
    const { x, y } = at(field.gantry, RADIUS);
    const cone = shape("path", { class: "cone", d: `M0,${-RADIUS} L-9,12 L9,12 Z`, transform: `rotate(${field.gantry})` });
    return [cone, shape("circle", { cx: x, cy: y, r: 11 }), shape("text", { x, y }, String(Math.round(field.gantry)))];
  }
  const radius = RADIUS + [0, -8, 8][lane % 3];
  const points = Array.from({ length: 91 }, (_, n) => Object.values(at(field.gantry + (field.arc * n) / 90, radius)));
  return [shape("polyline", { points: points.join(" ") })];
}

function start(form) {
  const { gantry: input, drawn, couch, isocentre, preset } = form.elements;
  const [svg, said, placeSaid] = ["svg", "#gantry-read", "#isocentre-read"].map((one) => form.querySelector(one));
  const [picture, marks] = [shape("g", { "clip-path": "url(#dose-bore)" }), shape("g", {})];
  const [askFields, askSlice] = [asker(form.dataset.fields), asker(form.dataset.slice)];
  let [fields, place, held, timer, isUnread] = [[], "", null, null, false];

  function draw() {
    const arcs = fields.filter(({ arc }) => arc);
    const ordered = [...arcs, ...fields.filter(({ arc }) => !arc)];
    marks.replaceChildren(
      ...ordered.map((field) => {
        const classes = ["field", field.couch && "turned", field.at !== place && "elsewhere"].filter(Boolean);
        const title = shape("title", {}, field.text + (field.at && ` at (${field.at})`));
        return Object.assign(shape("g", { class: classes.join(" ") }, title, ...fieldMark(field, arcs.indexOf(field))), { field });
      }),
    );
  }

  async function showSlice() {
    const answer = await askSlice({ at: isocentre.value });
    if (!answer) return;
    placeSaid.textContent = answer.error ?? "";
    place = answer.error ? null : answer.at;
    picture.replaceChildren(...(answer.error ? [] : slicePicture(answer)));
    draw();
  }

  async function read({ follow = true } = {}) {
    const answer = await askFields({ gantry: input.value });
    if (!answer) return;
    [fields, isUnread] = [answer.fields, Boolean(answer.error)];
    Object.assign(said, { textContent: answer.error ?? answer.words, className: answer.error ? "qa-error" : "qa-note" });
    if (follow && fields.length && !fields.some((field) => field.at === place)) {
      isocentre.value = fields[0].at;
      showSlice();
    }
    draw();
  }

  function write(changed) {
    askFields.forget();
    [fields, input.value, preset.value] = [changed, written(changed), ""];
    draw();
  }

  function pointed(event) {
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
    const step = event.shiftKey ? 1 : STEP_DEG;
    return turn(Math.round((Math.atan2(x, -y) * 180) / Math.PI / step) * step);
  }

  // The field under the pointer as it is dragged. An arc grows from where it began, and cannot pass 180°.
  function dragged(deg) {
    if (!held.isNewArc) return made({ ...held.field, gantry: deg });
    const signed = (angle) => (angle > 180 ? angle - 360 : angle);
    const step = signed(turn(deg - held.last));
    const begun = held.from === 180 && held.swept + step > 0 ? -180 : signed(held.from);
    [held.last, held.swept] = [deg, held.swept + step];
    const ends = [begun, begun + held.swept].map((end) => Math.min(Math.max(end, -179), 179));
    return made({ ...held.field, gantry: turn(Math.min(...ends)), arc: Math.abs(ends[1] - ends[0]) });
  }

  svg.append(shape("clipPath", { id: "dose-bore" }, shape("circle", { r: SLICE_RADIUS })));
  svg.append(shape("circle", { class: "ring", r: RADIUS }), shape("circle", { r: SLICE_RADIUS }), picture);
  for (let deg = 0; deg < 360; deg += 30) {
    svg.append(shape("path", { class: "tick", d: "M0,-99 v-4", transform: `rotate(${deg})` }));
    svg.append(shape("text", at(deg, 114), `${deg}°`));
  }
  svg.append(marks, shape("path", { class: "isocentre", d: "M-4,0 h8 M0,-4 v8" }));

  svg.addEventListener("pointerdown", (event) => {
    if (event.button || isUnread || place === null || !couch.reportValidity()) return; // nothing typed is thrown away
    const [grabbed, from] = [event.target.closest(".field")?.field, pointed(event)];
    const field = grabbed ?? { gantry: from, arc: 0, couch: turn(couch.valueAsNumber || 0), energy: "", at: place };
    const others = fields.filter((each) => each !== grabbed);
    held = { others, field, from, last: from, swept: 0, removes: Boolean(grabbed), isNewArc: !grabbed && drawn.value === "arc" };
    svg.setPointerCapture(event.pointerId);
    if (!grabbed && !held.isNewArc) write([...others, made(field)]);
  });
  svg.addEventListener("pointermove", (event) => {
    if (!held || (held.removes && (held.field.arc || pointed(event) === held.from))) return;
    held.removes = false;
    const field = dragged(pointed(event));
    write(held.isNewArc && !field.arc ? held.others : [...held.others, field]);
  });
  svg.addEventListener("pointerup", () => {
    if (!held) return;
    if (held.removes) write(held.others);
    held = null;
    read({ follow: false });
  });
  svg.addEventListener("pointercancel", () => (held = null));

  function take(text) {
    [input.value, isUnread] = [text, true];
    read();
  }
  preset.addEventListener("change", () => take(preset.value));
  form.querySelector("button[name=clear]").addEventListener("click", () => take((preset.value = "")));
  input.addEventListener("input", () => {
    askFields.forget();
    [preset.value, isUnread] = ["", true];
    clearTimeout(timer);
    timer = setTimeout(read, TYPING_MS);
  });
  isocentre.addEventListener("change", showSlice);
  for (const box of [isocentre, couch]) {
    box.addEventListener("keydown", (event) => event.key === "Enter" && (event.preventDefault(), box.blur()));
  }
  document.addEventListener("click", (event) => {
    const text = event.target.closest("[data-start-from]")?.dataset.startFrom;
    if (!text) return;
    preset.value = "";
    take(text);
    input.focus();
  });
  showSlice().then(() => take(input.value));
}

const form = document.getElementById("dose-dial");
if (form) start(form);
