// Ties the controls to the charts. They are drawn one after another, so that the page shows before they are done.

const past = data.history && unpackHistory();
const chosen = () => data.workloads[control("workload").selectedIndex];
const ofWorkload = (chart) => () => chosen().timed && chart(chosen());
const CHARTS = Object.fromEntries([layers, speedups, roofline, sweeps, phases].map((chart) => [chart.name, ofWorkload(chart)]));
if (past) CHARTS.timeline = () => timeline(past);

function unpack(workload) {
  workload.cases = records(workload.cases);
  workload.byTarget = new Map();
  workload.all = records(workload.rows).map((own) => {
    const row = Object.assign(own, workload.cases[own.number], { workload: workload.name, baseline: workload.baseline });
    if (!workload.byTarget.has(row.target)) workload.byTarget.set(row.target, new Map());
    workload.byTarget.get(row.target).set(row.number, row);
    return row;
  });
  workload.timed = workload.all.some((row) => row.median_us);
}

let drawing = plotlyStarted;

function drawCharts(...ids) {
  document.body.ariaBusy = "true";
  const mine = (drawing = drawing.then(async () => {
    for (const id of ids) {
      await new Promise((resume) => setTimeout(resume));
      await plot(control(id), CHARTS[id]());
    }
    document.body.ariaBusy = String(drawing !== mine);
  }));
}

function pick(id, index) {
  control(id).selectedIndex = index;
  control(id).onchange();
  control(id).scrollIntoView({ block: "center" });
}

function offerSetting() {
  const { byTarget } = chosen();
  const { numbers, winner } = chosenSetting(chosen());
  const starts = [...numbers.keys()].filter((index) => index % LAYERS_A_PAGE === 0);
  offer("layer-page", starts.map((start) => `${start + 1} to ${Math.min(start + LAYERS_A_PAGE, numbers.length)} of ${numbers.length}`));
  for (const id of ["order", "sweep-target"]) offer(id, [...byTarget.keys()], [...byTarget.keys()].indexOf(winner));
}

function showWorkload() {
  offer("setting", chosen().settings.map((setting) => setting.name));
  offerSetting();
  offer("sweep", chosen().sweeps.map((sweep) => sweep.name));
  showTable("best-table", bestSettings(chosen()), [
    { key: "layer", cell: (row) => link(row.layer, () => pick("sweep", row.index)) },
    { key: "setting", title: "best setting", wraps: true },
    BACKEND_COLUMN,
    { key: "median_us", title: "time", format: duration },
    { key: "gflops", title: "GFLOP/s", format: digits },
  ]);
  drawCharts(...Object.keys(CHARTS));
}

function showRows() {
  const rows = data.workloads.flatMap((workload) => workload.all);
  const baselines = [...new Set(data.workloads.map((workload) => workload.baseline))];
  const share = (row) =>
    row.roofline_share >= 1.005 ? element("abbr", { textContent: `${percent(row.roofline_share)} †`, title: aboveRoofline(row) }) : null;
  const columns = [
    { key: "case" },
    ...workloadColumn(rows),
    BACKEND_COLUMN,
    { key: "status" },
    timeColumn("median_us", "time"),
    noteOnPhone("warnings"),
    { key: "speedup", title: baselines.length > 1 ? "speed-up" : `speed-up over ${baselines[0]}`, format: times },
    ...(baselines.length > 1 ? [{ key: "baseline", title: "over" }] : []),
    { key: "op" },
    { key: "shape" },
    { key: "dtype", title: "type" },
    { key: "layout" },
    { key: "batch", format: String },
    { key: "count", format: String },
    { key: "variant" },
    { key: "gflops", title: "GFLOP/s", format: digits },
    { key: "gb_per_s", title: "GB/s", format: digits },
    { key: "roofline_share", title: "of roofline", format: percent, cell: share },
    { key: "bound", title: "its limit" },
    { key: "err_ratio", title: "error ratio", format: digits },
    { key: "command", title: "to repeat it", searched: false, cell: (row) => element("code", { textContent: row.command }) },
    { key: "message", note: true },
  ];
  const { op, target, status } = rows.find(failed) ?? rows[0];
  showTable("row-table", rows, columns, { example: `${op || target} ${status}`, tone: (row) => (failed(row) ? "bad" : "") });
}

function showTables() {
  if (data.verdicts) showVerdicts();
  if (past) showHistory(past, (index) => pick("series", index));
  showRows();
}

data.workloads.forEach(unpack);
offer("workload", data.workloads.map((workload) => workload.name));
for (const id of ["measure", "sweep-measure"]) control(id).value = state[id] ?? control(id).options[0].value;
whenChosen("workload", ["setting", "order", "layer-page", "sweep", "sweep-target", "best-table"], showWorkload);
whenChosen("setting", ["layer-page"], () => {
  offerSetting();
  drawCharts("layers", "speedups", "sweeps");
});
for (const id of ["measure", "order", "layer-page"]) whenChosen(id, [], () => drawCharts("layers", "speedups"));
for (const id of ["sweep", "sweep-measure", "sweep-target"]) whenChosen(id, [], () => drawCharts("sweeps"));
if (past) whenChosen("series", [], () => drawCharts("timeline"));
showTables();
showWorkload();

// Showing a phone's address bar changes only the height, and must not redraw the chart under the finger.
let drawnWidth = document.body.clientWidth;
let resizing;
new ResizeObserver(() => {
  if (document.body.clientWidth === drawnWidth) return;
  const wasNarrow = narrow(drawnWidth);
  drawnWidth = document.body.clientWidth;
  if (narrow() !== wasNarrow) requestAnimationFrame(showTables);
  document.body.ariaBusy = "true";
  clearTimeout(resizing);
  resizing = setTimeout(drawCharts, 100, ...Object.keys(CHARTS));
}).observe(document.body);
matchMedia("(prefers-color-scheme: dark)").onchange = () => drawCharts(...Object.keys(CHARTS));
