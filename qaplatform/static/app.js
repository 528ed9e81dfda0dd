// Draws every {% chart %}, also those that htmx brings in later.
const CONFIG = { responsive: true, displaylogo: false, showSendToCloud: false };
const AXIS = { automargin: true, gridcolor: "#e6e8eb", zeroline: false, title: { font: { size: 12 } } };
const TEMPLATE = {
  layout: {
    font: { family: "system-ui, sans-serif", size: 12, color: "#1f2937" },
    colorway: ["#1b5fa8", "#c2570c", "#1f7a3f", "#7b3fa0", "#5b6472", "#b3261e"],
    margin: { l: 10, r: 10, t: 28, b: 10 },
    legend: { orientation: "h", y: 1, yanchor: "bottom" },
    hovermode: "closest",
    xaxis: AXIS,
    yaxis: AXIS,
  },
};

let plotlyLoaded;
function loadPlotly() {
  // Several megabytes, so only pages with a chart fetch it.
  plotlyLoaded ??= new Promise((resolve) => {
    const script = Object.assign(document.createElement("script"), { src: document.body.dataset.plotly, onload: resolve });
    document.head.append(script);
  });
  return plotlyLoaded;
}

// Limits can lie close together. Their labels then move apart: down the margin, or leftwards above the plot.
function spreadLimitLabels(element) {
  const shifts = {};
  const labels = [...element.querySelectorAll(".annotation")]
    .map((node) => ({ index: node.dataset.index, box: node.getBoundingClientRect(), ...element.layout.annotations[node.dataset.index] }))
    .filter((label) => label.name === "limit" && label.box.width);
  for (const [shift, isBeside, start, size] of [["yshift", true, "top", "height"], ["xshift", false, "right", "width"]]) {
    const sign = isBeside ? 1 : -1;
    const unshifted = (label) => sign * label.box[start] + (label[shift] ?? 0);
    let free = -Infinity;
    for (const label of labels.filter((one) => (one.xref === "paper") === isBeside).sort((a, b) => unshifted(a) - unshifted(b))) {
      const by = Math.round(Math.max(free - unshifted(label), 0));
      if (Math.abs(by + (label[shift] ?? 0)) > 1) shifts[`annotations[${label.index}].${shift}`] = -by;
      free = unshifted(label) + by + label.box[size];
    }
  }
  if (Object.keys(shifts).length) Plotly.relayout(element, shifts);
}

async function drawChart(element, figure) {
  await loadPlotly();
  await Plotly.react(element, figure.data, { template: TEMPLATE, ...figure.layout }, CONFIG);
  for (const event of ["plotly_click", "plotly_relayout"]) element.removeAllListeners(event);
  element.on("plotly_relayout", () => spreadLimitLabels(element));
  spreadLimitLabels(element);
  element.on("plotly_click", ({ points: [point] }) => {
    const link = point.data.meta?.links?.[point.pointIndex];
    if (link) location.assign(link);
  });
}

function drawCharts() {
  for (const data of document.querySelectorAll(".qa-chart > script")) {
    const element = data.parentElement;
    data.remove();
    drawChart(element, JSON.parse(data.textContent));
  }
}

document.addEventListener("DOMContentLoaded", drawCharts);
document.addEventListener("htmx:afterSettle", drawCharts);
// A chart that was drawn while it was folded away had no width to go by.
document.addEventListener("toggle", ({ target }) => {
  if (target.open) for (const chart of target.querySelectorAll(".js-plotly-plot")) Plotly.Plots.resize(chart);
}, true);
// The server does a repeat once anyway; this spares sending it.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("form[method=post] button:not([type=button])")) event.preventDefault();
});
document.addEventListener("change", ({ target }) => {
  if (!target.dataset.checkAll) return;
  for (const box of document.getElementsByName(target.dataset.checkAll)) box.checked = target.checked;
});
// In English, a number box drops a comma, so 14,5 would become 145. It becomes a point instead.
const hadComma = new WeakSet();
document.addEventListener("beforeinput", (event) => {
  const { target, data } = event;
  if (target.type !== "number" || !/[.,]/.test(data ?? "")) return;
  hadComma.delete(target);
  if (!data.includes(",")) return;
  event.preventDefault();
  document.execCommand("insertText", false, data.replaceAll(",", "."));
  hadComma.add(target);
  refuseThousands(target);
});
document.addEventListener("input", ({ target }) => target.type === "number" && refuseThousands(target));

// Where a comma usually parts thousands, 1,000 may be either.
function refuseThousands(box) {
  const isDoubtful = hadComma.has(box) && (1000).toLocaleString() === "1,000" && /^-?[1-9]\d{0,2}\.\d{3}$/.test(box.value);
  const advice = `A comma may mark decimals or thousands. Type it again as ${box.value} or ${box.value.replace(".", "")}.`;
  box.setCustomValidity(isDoubtful ? advice : "");
}
