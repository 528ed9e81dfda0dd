// The gantry dial. The text box is the truth: the dial draws it, and writes to it.
const RADIUS = 88;
const STEP_DEG = 5; // with Shift held, 1°

function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// As seen from the foot of the couch: 0° is above, and 90° to the right.
function at(deg, radius) {
  return { x: radius * Math.sin((deg * Math.PI) / 180), y: -radius * Math.cos((deg * Math.PI) / 180) };
}

function start(form) {
  const { configurations, maxBeams } = JSON.parse(form.querySelector("script").textContent);
  const [svg, input, beams] = [form.querySelector("svg"), form.elements.gantry, shape("g", {})];
  let held = null;

  function read() {
    const typed = input.value.split(/[\s,;°]+/).filter(Boolean).map(Number).filter(Number.isFinite);
    return configurations[input.value.trim().toUpperCase()] ?? typed.map((deg) => ((deg % 360) + 360) % 360);
  }

  function write(angles) {
    input.value = [...new Set(angles)].sort((a, b) => a - b).join(", ");
    draw();
  }

  function draw() {
    beams.replaceChildren(
      ...read().map((deg) => {
        const { x, y } = at(deg, RADIUS);
        return shape(
          "g",
          { class: "beam", "data-deg": deg },
          shape("path", { d: `M0,${-RADIUS} L-13,18 L13,18 Z`, transform: `rotate(${deg})` }),
          shape("circle", { cx: x, cy: y, r: 12 }),
          shape("text", { x, y }, String(Math.round(deg))),
        );
      }),
    );
  }

  function pointed(event) {
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
    const step = event.shiftKey ? 1 : STEP_DEG;
    return (Math.round((Math.atan2(x, -y) * 180) / Math.PI / step) * step + 360) % 360;
  }

  svg.append(shape("circle", { class: "ring", r: RADIUS }));
  for (let deg = 0; deg < 360; deg += 30) {
    svg.append(shape("path", { class: "tick", d: "M0,-99 v-4", transform: `rotate(${deg})` }));
    svg.append(shape("text", at(deg, 114), `${deg}°`));
  }
  svg.append(shape("ellipse", { class: "patient", rx: 36, ry: 24 }));
  svg.append(shape("rect", { class: "couch", x: -42, y: 25, width: 84, height: 4 }), beams);

  svg.addEventListener("pointerdown", (event) => {
    const grabbed = event.target.closest(".beam");
    const others = read().filter((deg) => deg !== Number(grabbed?.dataset.deg));
    if (others.length >= maxBeams && !grabbed) return;
    held = { others, from: pointed(event), removes: Boolean(grabbed) };
    svg.setPointerCapture(event.pointerId);
    if (!grabbed) write([...others, held.from]);
  });
  svg.addEventListener("pointermove", (event) => {
    if (!held || (held.removes && pointed(event) === held.from)) return;
    held.removes = false;
    write([...held.others, pointed(event)]);
  });
  svg.addEventListener("pointerup", () => {
    if (held?.removes) write(held.others);
    held = null;
  });
  svg.addEventListener("pointercancel", () => (held = null));
  for (const button of form.querySelectorAll("button[type=button]")) {
    button.addEventListener("click", () => write(configurations[button.value] ?? []));
  }
  input.addEventListener("input", draw);
  draw();
}

const form = document.getElementById("dose-dial");
if (form) start(form);
