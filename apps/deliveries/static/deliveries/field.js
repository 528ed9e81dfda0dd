// A field's page: linked maps with their profiles, one leaf's error, and the replay. It draws with app.js's drawChart.
(() => {
  const PLANNED = "#1b5fa8", DELIVERED = "#c2570c", FAULT = "#b3261e", OTHERS = "#c3c9d1";
  const FRAME_MS = 40;
  const byId = (id) => document.getElementById(id);
  const degrees = (angle) => `${(angle.toFixed(1) % 360).toFixed(1)}°`;
  const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

  function decode({ bdata, shape }) {
    const bytes = Uint8Array.from(atob(bdata), (character) => character.charCodeAt(0));
    const values = new Float32Array(bytes.buffer), count = Number(shape.split(",")[0]), size = values.length / count;
    return !shape.includes(",") ? values : Array.from({ length: count }, (_, row) => values.subarray(row * size, (row + 1) * size));
  }

  function line(x0, x1, y0, y1, more) {
    return { type: "line", x0, x1, y0, y1, line: { color: "#8a929e", width: 1, dash: "dot" }, ...more };
  }

  async function linkMaps(figures, unit) {
    const maps = [...document.querySelectorAll(".field-map")];
    const { x0, y0, dx: pixel } = figures[0].data[0];
    const [planned, delivered] = figures.slice(0, 2).map((figure) => decode(figure.data[0].z));
    const boxes = { x: byId("field-x"), y: byId("field-y") };
    await Promise.all(maps.map((map, index) => drawChart(map, figures[index])));

    function drawProfile(axis, start, pick) {
      const trace = (name, values, line) => ({ type: "scatter", mode: "lines", name, x0: start, dx: pixel, y: pick(values), line });
      const data = [trace("Planned", planned, { color: PLANNED }), trace("Delivered", delivered, { color: DELIVERED, dash: "dot" })];
      const layout = {
        height: 260,
        hovermode: "x unified",
        xaxis: { title: { text: `${axis} (mm)` }, range: [...maps[0].layout[`${axis}axis`].range] },
        yaxis: { title: { text: unit }, rangemode: "tozero" },
      };
      return drawChart(byId(`field-profile-${axis}`), { data, layout });
    }

    function drawProfiles() {
      const column = clamp(Math.round((boxes.x.value - x0) / pixel), 0, planned[0].length - 1);
      const row = clamp(Math.round((boxes.y.value - y0) / pixel), 0, planned.length - 1);
      const x = (boxes.x.value = x0 + column * pixel), y = (boxes.y.value = y0 + row * pixel);
      drawProfile("x", x0, (values) => Array.from(values[row]));
      drawProfile("y", y0, (values) => values.map((one) => one[column]));
      // Only marks at the edges, since a line across the map would cover a fault one leaf wide.
      const mark = { line: { color: "#e0218a", width: 3 } };
      return [[0, 0.04], [0.96, 1]].flatMap((ends) => [
        line(...ends, y, y, { xref: "x domain", ...mark }),
        line(x, x, ...ends, { yref: "y domain", ...mark }),
      ]);
    }

    function moveCross() {
      const shapes = drawProfiles();
      for (const map of maps) Plotly.relayout(map, { shapes });
    }

    let isFollowing = false;
    for (const map of maps) {
      map.on("plotly_click", ({ points: [point] }) => {
        [boxes.x.value, boxes.y.value] = [point.x, point.y];
        moveCross();
      });
      map.on("plotly_relayout", async (change) => {
        if (isFollowing || !Object.keys(change).some((key) => key.includes("range"))) return;
        isFollowing = true;
        const view = () => ({ "xaxis.range": [...map.layout.xaxis.range], "yaxis.range": [...map.layout.yaxis.range] });
        await Promise.all(maps.filter((other) => other !== map).map((other) => Plotly.relayout(other, view())));
        isFollowing = false;
        drawProfiles();
      });
    }
    for (const box of Object.values(boxes)) box.addEventListener("change", moveCross);
    moveCross();
  }

  // How far from the axis the aperture ever reaches, so that the picture keeps one scale.
  function reachOf(frames) {
    const pairs = frames.edges_mm.length;
    let reach = 20;
    frames.actual_mm.forEach((leaves, frame) => {
      const [x1, x2, y1, y2] = frames.jaws_mm[frame];
      frames.edges_mm.forEach(([low, high], pair) => {
        const sides = [Math.max(leaves[pair], x1), Math.min(leaves[pairs + pair], x2), Math.max(low, y1), Math.min(high, y2)];
        if (sides[1] - sides[0] > 1 && sides[3] > sides[2]) reach = Math.max(reach, ...sides.map(Math.abs));
      });
    });
    return 1.15 * reach + 5;
  }

  function drawAperture(canvas, frames, frame, { reach, chosen, tolerance, banks }) {
    const size = (canvas.width = canvas.height = Math.round(canvas.clientWidth * devicePixelRatio));
    const pen = canvas.getContext("2d"), scale = size / (2 * reach), pairs = frames.edges_mm.length, px = devicePixelRatio / scale;
    const actual = frames.actual_mm[frame], expected = frames.expected_mm[frame], errors = frames.error_mm[frame];
    const box = (left, right, low, high) => [left, low, right - left, high - low];
    const leafBox = (leaf) => box(actual[leaf], leaf < pairs ? -1000 : 1000, ...frames.edges_mm[leaf % pairs]);
    pen.fillStyle = "#fff8dc";
    pen.fillRect(0, 0, size, size);
    pen.setTransform(scale, 0, 0, -scale, size / 2, size / 2);
    pen.strokeStyle = "#fff";
    pen.lineWidth = px;
    const isOff = (leaf) => Math.abs(errors[leaf]) > tolerance;
    // The faulty leaves go on top, since a second layer would cover them.
    for (const leaf of [...actual.keys()].sort((a, b) => isOff(a) - isOff(b))) {
      pen.fillStyle = isOff(leaf) ? FAULT : "#aab2bd";
      pen.fillRect(...leafBox(leaf));
      pen.strokeRect(...leafBox(leaf));
    }
    pen.fillStyle = "#14487f";
    expected.forEach((x, leaf) => pen.fillRect(...box(x - px, x + px, ...frames.edges_mm[leaf % pairs])));
    const [x1, x2, y1, y2] = frames.jaws_mm[frame];
    pen.beginPath();
    pen.rect(...box(-reach, reach, -reach, reach));
    pen.rect(...box(x1, x2, y1, y2));
    pen.fillStyle = "rgb(31 41 55 / 55%)";
    pen.fill("evenodd");
    pen.strokeStyle = "#111";
    pen.lineWidth = 2 * px;
    pen.strokeRect(...leafBox(chosen));

    pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    const width = size / devicePixelRatio, barWidth = 10 / px;
    pen.fillStyle = "#1f2937";
    pen.fillRect(0, width - 22, width, 22);
    pen.fillStyle = "#fff";
    pen.font = "12px system-ui, sans-serif";
    pen.fillText(`Bank ${banks[0]}`, 8, width - 7);
    pen.fillRect(width / 2 - barWidth, width - 12, barWidth, 2);
    pen.fillText("10 mm", width / 2 + 6, width - 7);
    pen.textAlign = "right";
    pen.fillText(`Bank ${banks[1]}`, width - 8, width - 7);
  }

  async function followLeaves(leaves, bars) {
    const frames = Object.fromEntries(Object.entries(leaves.frames).map(([name, values]) => [name, decode(values)]));
    const [choice, slider, play, canvas] = ["leaf", "frame", "play", "aperture"].map((name) => byId(`field-${name}`));
    const charts = [[byId("field-by-time"), leaves.by_time, frames.time_s], [byId("field-by-angle"), leaves.by_angle, frames.turned_deg]]
      .filter(([, figure]) => figure);
    const reach = reachOf(frames), last = frames.time_s.length - 1;
    let timer;

    function drawFrame() {
      const frame = Number(slider.value), chosen = Number(choice.value), error = frames.error_mm[frame][chosen];
      drawAperture(canvas, frames, frame, { reach, chosen, tolerance: leaves.tolerance_mm, banks: leaves.banks });
      const given = leaves.mu === null ? `${(100 * frames.share[frame]).toFixed(0)}% given` : `${(leaves.mu * frames.share[frame]).toFixed(1)} MU`;
      const state = Number.isNaN(error) ? "is behind a jaw" : `is ${Math.abs(error).toFixed(2)} mm too ${error > 0 ? "open" : "closed"}`;
      const angles = `gantry ${degrees(frames.gantry_deg[frame])}, collimator ${degrees(frames.collimator_deg[frame])}`;
      const words = `${frames.time_s[frame].toFixed(1)} s, ${given}, ${angles}. ${leaves.names[chosen]} ${state}.`;
      byId("field-moment").textContent = words;
      slider.setAttribute("aria-valuetext", words);
    }

    function markFrame() {
      for (const [chart, figure, x] of charts) {
        const at = x[slider.value];
        Plotly.relayout(chart, { shapes: [...figure.layout.shapes, line(at, at, 0, 1, { yref: "paper" })] });
      }
    }

    function stop() {
      timer = clearInterval(timer);
      play.textContent = "Play";
      markFrame();
    }

    function goTo(frame) {
      slider.value = frame;
      drawFrame();
      stop();
    }

    async function chooseLeaf() {
      const chosen = Number(choice.value), own = frames.error_mm.map((errors) => errors[chosen]);
      const others = frames.error_mm.map((errors) => errors.filter((error, leaf) => leaf !== chosen && !Number.isNaN(error)));
      await Promise.all(charts.map(async ([chart, figure, x]) => {
        const edge = (pick) => ({ x, y: others.map((errors) => pick(...errors)), mode: "lines", line: { width: 0 }, hoverinfo: "skip" });
        const data = [
          { ...edge(Math.min), showlegend: false },
          { ...edge(Math.max), name: "All other leaves", fill: "tonexty", fillcolor: OTHERS },
          { x, y: own, name: leaves.names[chosen], mode: "lines", line: { color: PLANNED, width: 1.5 }, hovertemplate: "%{y:.2f} mm<extra></extra>" },
        ];
        await drawChart(chart, { data, layout: { ...structuredClone(figure.layout), hovermode: "x" } });
        chart.on("plotly_click", ({ points: [point] }) => goTo(point.pointIndex));
      }));
      const sizes = own.map((error) => Math.abs(error) || 0);
      goTo(sizes.indexOf(Math.max(...sizes)));
    }

    slider.max = last;
    slider.addEventListener("input", () => goTo(slider.value));
    choice.addEventListener("change", chooseLeaf);
    play.addEventListener("click", () => {
      if (timer) return stop();
      if (Number(slider.value) === last) slider.value = 0;
      play.textContent = "Pause";
      timer = setInterval(() => {
        slider.stepUp();
        drawFrame();
        if (Number(slider.value) === last) stop();
      }, FRAME_MS);
    });
    await Promise.all([...document.querySelectorAll(".field-bars")].map(async (chart, index) => {
      await drawChart(chart, bars[index]);
      chart.on("plotly_click", ({ points: [point] }) => {
        const leaf = point.curveNumber * frames.edges_mm.length + point.pointIndex;
        if (!(leaf in leaves.names)) return;
        choice.value = leaf;
        chooseLeaf();
      });
    }));
    await chooseLeaf();
    new ResizeObserver(drawFrame).observe(canvas.parentElement);
  }

  document.addEventListener("htmx:afterSettle", () => {
    const script = byId("field-data");
    if (!script) return;
    script.remove();
    const { maps, unit, bars, leaves } = JSON.parse(script.textContent);
    if (maps.length) linkMaps(maps, unit);
    if (leaves) followLeaves(leaves, bars);
  });
})();
