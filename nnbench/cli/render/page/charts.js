// Each chart takes a workload and returns Plotly's traces and layout, and perhaps a caption; or null with no data.

const data = JSON.parse(document.getElementById("data").textContent);
const colours = new Map(data.colours);
const LAYERS_A_PAGE = 25;
const MOST_CURVES = 6;
const MOST_POINTS = 1000;
const DASHES = ["solid", "dash", "dot", "dashdot", "longdash", "longdashdot"];
const GRID = { gridcolor: "#edf1f5", zeroline: false, automargin: true };
const LOG = { ...GRID, type: "log", exponentformat: "none", minorloglabels: "complete" };

// Plotly reads tags and entities in any text that it draws.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const short = (text) => plain(text.length > 34 ? `${text.slice(0, 14)}…${text.slice(-19)}` : text);
const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;

function duration(us) {
  const [unit, size] = us >= 999500 ? ["s", 1e6] : us >= 999.5 ? ["ms", 1e3] : ["us", 1];
  return `${digits(us / size)} ${unit}`;
}

function hover(row, ...more) {
  const interval = row.ci_low_us && row.ci_high_us ? ` (${duration(row.ci_low_us)} to ${duration(row.ci_high_us)})` : "";
  const outcome = row.median_us ? duration(row.median_us) + interval : row.status;
  return [`${row.case} on ${row.target}`, outcome, row.variant, ...more].filter(Boolean).map(plain).join("<br>");
}

function series(target, rows, more) {
  const color = colours.get(target);
  return { name: plain(target), hoverinfo: "text", hovertext: rows.map((row) => hover(row)), marker: { color }, ...more };
}

function intervals(rows, weight = () => 1) {
  return {
    array: rows.map((row) => ((row.ci_high_us ?? row.median_us) - row.median_us) * weight(row)),
    arrayminus: rows.map((row) => (row.median_us - (row.ci_low_us ?? row.median_us)) * weight(row)),
    thickness: 1,
    width: 2,
    color: "#334155",
  };
}

function layerPage(workload) {
  const start = LAYERS_A_PAGE * document.getElementById("layer-page").selectedIndex;
  const numbers = workload.costliest.slice(start, start + LAYERS_A_PAGE);
  const ticktext = numbers.map((number) => short(workload.cases[number]));
  const axis = { tickvals: numbers.map((_, place) => place), ticktext, tickangle: -40, automargin: true, showgrid: false };
  const room = 4.5 * Math.max(...ticktext.map((text) => text.length));
  return { numbers, room, axis: { ...axis, zeroline: false, range: [-0.5, numbers.length - 0.5] } };
}

function layers(workload) {
  const { numbers, room, axis } = layerPage(workload);
  const weighted = document.getElementById("measure").value === "weighted";
  const weight = (row) => (weighted ? workload.counts[row.number] : 1);
  let tallest = 0;
  const traces = [...workload.byTarget].map(([target, byCase]) => {
    const rows = numbers.map((number) => byCase.get(number)).filter((row) => row?.median_us);
    const y = rows.map((row) => row.median_us * weight(row));
    tallest = Math.max(tallest, ...y);
    const x = rows.map((row) => numbers.indexOf(row.number));
    return series(target, rows, { type: "bar", x, y, error_y: intervals(rows, weight) });
  });
  // Two rounds give intervals that would dwarf the bars.
  const yaxis = { ...GRID, title: { text: weighted ? "time (us) × count" : "time (us)" }, range: [0, 1.15 * tallest] };
  return { traces, layout: { height: 308 + room, xaxis: axis, yaxis } };
}

function speedups(workload) {
  if (workload.byTarget.size < 2) return null;
  const { numbers, room, axis } = layerPage(workload);
  const cells = [...workload.byTarget.values()].map((byCase) => numbers.map((number) => byCase.get(number)));
  const each = (value) => cells.map((rows) => rows.map((row) => (row ? value(row) : null)));
  const marks = { ok: "", unsupported: "–" };
  const label = (row) => row.speedup?.toFixed(row.speedup < 10 ? 2 : 0) ?? marks[row.status] ?? "✗";
  const trace = {
    type: "heatmap",
    z: each((row) => (row.speedup ? Math.log2(row.speedup) : 0)),
    text: each(label).map((texts) => texts.map((text) => text ?? "")),
    texttemplate: "%{text}",
    textfont: { size: 11, color: "#0f172a" },
    hovertext: each((row) => hover(row)),
    hoverinfo: "text",
    hoverongaps: false,
    zmin: -2,
    zmax: 2,
    colorscale: [[0, "#f0935f"], [0.5, "#f8fafc"], [1, "#6ba0f2"]],
    showscale: false,
    xgap: 2,
    ygap: 2,
  };
  const ticktext = [...workload.byTarget.keys()].map(short);
  const yaxis = { ...GRID, showgrid: false, autorange: "reversed", tickvals: ticktext.map((_, place) => place), ticktext };
  const caption = `The same layers, over ${workload.baseline}. Blue is faster; ✗ failed, – unsupported.`;
  return { traces: [trace], layout: { height: 78 + room + 34 * cells.length, xaxis: axis, yaxis }, caption };
}

function roofline(workload) {
  const points = workload.all.filter((row) => row.gflops > 0 && row.gb_per_s > 0);
  if (!points.length) return null;
  const intensity = (row) => row.gflops / row.gb_per_s;
  const roofed = points.filter((row) => row.peak_gflops > 0 && row.peak_gb_per_s > 0);
  // A row's bandwidth is that of the cache it fits in. Of a target's rows the last counts, which is then the slowest.
  roofed.sort((a, b) => b.peak_gb_per_s - a.peak_gb_per_s);
  const roofs = [...new Map(roofed.map((row) => [JSON.stringify([row.target, row.dtype]), row])).values()];
  const ridge = (row) => row.peak_gflops / row.peak_gb_per_s;
  const across = [...points.map(intensity), ...roofs.map(ridge)].sort((a, b) => a - b);
  const [left, right] = [across[0] / 2, across.at(-1) * 2];
  // Thousands of points are slow to draw, so of those that would hide each other one stands for all.
  const cell = (row) => [row.target, ...[intensity(row), row.gflops].map((value) => Math.round(6 * Math.log(value)))].join();
  const drawn = points.length > MOST_POINTS ? [...new Map(points.map((row) => [cell(row), row])).values()] : points;
  const explained = (row) => [
    `${digits(row.gflops)} GFLOP/s, ${digits(row.gb_per_s)} GB/s`,
    row.roofline_share !== null && `${Math.round(100 * row.roofline_share)}% of the roofline`,
    row.bound && `${row.bound} bound`,
    row.launch_floor_us && `launch floor ${duration(row.launch_floor_us)}`,
  ];
  const traces = [...workload.byTarget.keys()].map((target) => {
    const rows = drawn.filter((row) => row.target === target);
    const symbol = rows.map((row) => (row.bound === "launch" ? "circle-open" : "circle"));
    return series(target, [], {
      mode: "markers",
      legendgroup: target,
      x: rows.map(intensity),
      y: rows.map((row) => row.gflops),
      hovertext: rows.map((row) => hover(row, ...explained(row))),
      marker: { color: colours.get(target), size: 8, opacity: 0.75, symbol },
    });
  });
  const types = [...new Set(roofs.map((row) => row.dtype))];
  const ceilings = roofs.map((row) => ({
    mode: "lines",
    legendgroup: row.target,
    showlegend: types.length > 1,
    name: plain(`${row.target} ${row.dtype}`),
    x: [left, ridge(row), right],
    y: [left * row.peak_gb_per_s, row.peak_gflops, row.peak_gflops],
    line: { color: colours.get(row.target), width: 1.5, dash: DASHES[types.indexOf(row.dtype) % DASHES.length] },
    hoverinfo: "text",
    hovertext: plain(`${row.target} ${row.dtype}: ${digits(row.peak_gflops)} GFLOP/s, ${digits(row.peak_gb_per_s)} GB/s`),
  }));
  const caption = roofs.length
    ? "Lines are the measured ceilings. Data that stays in a cache can rise above the slope. Open points are bound by their launch."
    : "These results hold no ceilings, so only the points are drawn. Run nnbench peak first to get them.";
  const merged = drawn.length < points.length ? " Points that nearly coincide are drawn as one." : "";
  const axes = { xaxis: { ...LOG, title: { text: "FLOP a byte" } }, yaxis: { ...LOG, title: { text: "GFLOP/s" } } };
  return { traces: [...traces, ...ceilings], layout: { height: 440, ...axes }, caption: caption + merged };
}

function sweeps(workload) {
  const sweep = workload.sweeps[document.getElementById("sweep").selectedIndex];
  if (!sweep) return null;
  const measure = document.getElementById("sweep-measure");
  const traces = sweep.curves.slice(0, MOST_CURVES).flatMap(([curve, points], index) =>
    [...workload.byTarget].map(([target, byCase]) => {
      const timed = points.filter(([, number]) => byCase.get(number)?.median_us);
      const rows = timed.map(([, number]) => byCase.get(number));
      return series(target, rows, {
        name: plain(`${target} ${curve}`),
        mode: points.length > 200 ? "lines" : "lines+markers",
        x: timed.map(([place]) => (sweep.numeric ? place : plain(place))),
        y: rows.map((row) => row[measure.value]),
        line: { dash: DASHES[index] },
        error_y: measure.value === "median_us" && points.length <= 200 ? intervals(rows) : undefined,
      });
    }),
  );
  const places = [...new Set(sweep.curves.flatMap(([, points]) => points.map(([place]) => place)))].sort((a, b) => a - b);
  const type = !sweep.numeric ? "category" : places[0] > 0 && places.at(-1) >= 8 * places[0] ? "log" : "linear";
  const title = { text: sweep.axis + (sweep.along.length ? ` (with ${sweep.along.join(", ")})` : "") };
  const xaxis = { ...GRID, type, title, tickvals: sweep.numeric && places.length <= 16 ? places : undefined };
  const values = traces.flatMap((trace) => trace.y).filter(Boolean).sort((a, b) => a - b);
  const range = values.length ? [Math.log10(values[0] / 1.5), Math.log10(values.at(-1) * 1.5)] : undefined;
  const yaxis = { ...LOG, range, title: { text: measure.selectedOptions[0].text } };
  const hidden = sweep.curves.length > MOST_CURVES;
  const caption = hidden ? `The first ${MOST_CURVES} of ${sweep.curves.length} settings of the other axes.` : "";
  return { traces, layout: { height: 400, xaxis, yaxis }, caption };
}

function phases(workload) {
  const traces = workload.phases.map(([target, y]) => {
    const text = y.map((us) => (us ? duration(us) : ""));
    const hovertext = text.map((time) => plain(`${target}: ${time}`));
    return series(target, [], { type: "bar", x: data.phases, y, text, hovertext, textposition: "outside", cliponaxis: false });
  });
  return { traces, layout: { height: 320, xaxis: { automargin: true }, yaxis: { ...LOG, title: { text: "time (us)" } } } };
}
