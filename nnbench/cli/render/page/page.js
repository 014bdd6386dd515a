// Ties the controls to the charts. They are drawn one after another, so that the page shows before they are done.

const CHARTS = { layers, speedups, roofline, sweeps, phases };
const LAYOUT = {
  margin: { t: 34, r: 10, b: 40, l: 70 },
  font: { family: "system-ui, sans-serif", color: "#1e293b" },
  legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom" },
  hoverlabel: { align: "left" },
};
const CONFIG = { responsive: true, displaylogo: false, modeBarButtons: [["toImage", "zoom2d", "pan2d", "autoScale2d"]] };
const control = (id) => document.getElementById(id);
const chosen = () => data.workloads[control("workload").selectedIndex];

function unpack(workload) {
  const columns = Object.entries(workload.rows);
  const slowest = workload.cases.map(() => 0);
  workload.byTarget = new Map();
  workload.all = workload.rows.number.map((number, index) => {
    const row = { workload: workload.name, case: workload.cases[number] };
    for (const [key, cells] of columns) row[key] = cells[index];
    if (!workload.byTarget.has(row.target)) workload.byTarget.set(row.target, new Map());
    workload.byTarget.get(row.target).set(number, row);
    slowest[number] = Math.max(slowest[number], row.median_us * workload.counts[number]);
    return row;
  });
  workload.costliest = [...slowest.keys()].sort((a, b) => slowest[b] - slowest[a]);
  workload.timed = slowest.some(Boolean);
}

function offer(id, names) {
  control(id).replaceChildren(...names.map((name) => new Option(name)));
}

// Plotly takes longer to start than all the rest, so the answer and the table do not wait for it.
const plotlyStarted = new Promise((resume) => addEventListener("load", () => setTimeout(resume))).then(() => {
  const script = Object.assign(document.createElement("script"), { text: control("plotly").text });
  control("plotly").replaceWith(script);
});

async function drawCharts(...ids) {
  document.body.ariaBusy = "true";
  await plotlyStarted;
  for (const id of ids) {
    await new Promise((resume) => setTimeout(resume));
    const section = control(id);
    const chart = chosen().timed && CHARTS[id](chosen());
    section.hidden = !chart;
    if (!chart) continue;
    if (chart.caption !== undefined) section.querySelector("p").textContent = chart.caption;
    const layout = { ...structuredClone(LAYOUT), showlegend: id !== "speedups", ...chart.layout };
    await Plotly.react(section.querySelector(".chart"), chart.traces, layout, CONFIG);
  }
  document.body.ariaBusy = "false";
}

function showWorkload() {
  const { cases, sweeps } = chosen();
  const starts = [...cases.keys()].filter((index) => index % LAYERS_A_PAGE === 0);
  const range = (start) => `layers ${start + 1} to ${Math.min(start + LAYERS_A_PAGE, cases.length)} of ${cases.length}`;
  offer("layer-page", starts.map(range));
  control("layer-page").hidden = starts.length < 2;
  offer("sweep", sweeps.map((sweep) => sweep.name));
  drawCharts(...Object.keys(CHARTS));
}

data.workloads.forEach(unpack);
offer("workload", data.workloads.map((workload) => workload.name));
control("workload").onchange = showWorkload;
control("measure").onchange = control("layer-page").onchange = () => drawCharts("layers", "speedups");
control("sweep").onchange = control("sweep-measure").onchange = () => drawCharts("sweeps");
showTable(data.workloads.flatMap((workload) => workload.all), data.workloads.length === 1);
showWorkload();
