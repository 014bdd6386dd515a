// Each chart takes a workload and returns what `plot` draws, or null if it has no data.

const LAYERS_A_PAGE = 15;
const MOST_POINTS = 1000;
const DASHES = ["solid", "dash", "dot"];

function aboveRoofline(row) {
  if (/winograd|fft/.test(row.variant)) return "over 100%, since this algorithm does less arithmetic than the op counts";
  return row.bound === "memory"
    ? "over 100%, since reading can be faster than the copy that measured the limit"
    : "over 100%, since the limit is only the best that nnbench peak reached";
}

function timeOf(row, weight = 1) {
  if (!row.median_us) return row.status;
  const once = duration(row.median_us) + (row.ci_low_us ? ` (${duration(row.ci_low_us)} to ${duration(row.ci_high_us)})` : "");
  const time = weight === 1 ? once : `${duration(weight * row.median_us)} = ${weight} × ${once}`;
  return row.status === "ok" ? time : `${row.status}: ${time}`;
}

const described = (row) => [row.op, row.shape, row.dtype].filter(Boolean).join(" ");
const heading = (row) => [`${row.case} on ${row.target}`, described(row)];
const hover = (row, ...more) => lines(...heading(row), timeOf(row), row.variant, ...more);

function series(target, rows, more) {
  return { key: target, hoverinfo: "text", hovertext: rows.map((row) => hover(row)), marker: { color: colours.get(target) }, ...more };
}

function intervals(rows, weight = () => 1) {
  return {
    array: rows.map((row) => ((row.ci_high_us ?? row.median_us) - row.median_us) * weight(row)),
    arrayminus: rows.map((row) => (row.median_us - (row.ci_low_us ?? row.median_us)) * weight(row)),
    thickness: 1,
    width: 2,
    color: themed("quiet"),
  };
}

const chosenSetting = (workload) => workload.settings[control("setting").selectedIndex];
const whyUntimed = (row) => (!row ? "not run" : row.status === "ok" ? "not timed" : row.status);

// Says why a chart lacks the bars or points that it lacks. `name` takes a case's number.
function gaps(targets, numbers, name) {
  return targets.flatMap(([target, byCase]) => {
    const untimed = numbers.filter((number) => !byCase.get(number)?.median_us);
    const why = (number) => whyUntimed(byCase.get(number));
    const parts = [...new Set(untimed.map(why))].map((reason) => {
      const own = untimed.filter((number) => why(number) === reason);
      return `${own.length === numbers.length ? "any of these" : listing(own.map(name))} (${reason})`;
    });
    return parts.length ? [`${target} has no time for ${parts.join(" or ")}.`] : [];
  });
}

// The layers of the chosen setting and page, the costliest on the chosen backend first.
function layerPage(workload) {
  const setting = chosenSetting(workload);
  const [target, byCase] = [...workload.byTarget][control("order").selectedIndex];
  const weight = (row) => (control("measure").selectedIndex ? 1 : row.count);
  const cost = (number) => (byCase.get(number)?.median_us ?? 0) * weight(workload.cases[number]);
  const start = LAYERS_A_PAGE * control("layer-page").selectedIndex;
  const numbers = [...setting.numbers].sort((a, b) => cost(b) - cost(a)).slice(start, start + LAYERS_A_PAGE);
  const said = new Set(setting.name.split(" "));
  const name = (number) => workload.cases[number].case.split(" ").filter((word) => !said.has(word)).join(" ");
  return { numbers, name, weight, target };
}

function layers(workload) {
  const { numbers, name, weight, target: first } = layerPage(workload);
  let longest = 0;
  const traces = [...workload.byTarget].map(([target, byCase]) => {
    const rows = numbers.map((number) => byCase.get(number)).filter((row) => row?.median_us);
    const x = rows.map((row) => row.median_us * weight(row));
    longest = Math.max(longest, ...x);
    const y = rows.map((row) => numbers.indexOf(row.number));
    const hovertext = rows.map((row) => lines(...heading(row), timeOf(row, weight(row)), row.variant));
    const text = rows.map((row) => mark(row.status));
    return series(target, [], { type: "bar", orientation: "h", x, y, text, textposition: "outside", hovertext, error_x: intervals(rows, weight) });
  });
  const most = narrow() ? 22 : 48;
  const ticktext = numbers.map((number) => {
    const { op, shape, count } = workload.cases[number];
    // Half a shape would read as another shape.
    const fitting = [[op, shape].filter(Boolean).join(" "), shape, op].find((text) => text && text.length <= most + 6);
    return lines(short(name(number), most) + (count > 1 ? ` ×${count}` : ""), fitting);
  });
  const tickfont = { size: narrow() ? 10 : 12 };
  const yaxis = { tickvals: numbers.map((_, place) => place), ticktext, tickfont, ticklabelstandoff: 6, showgrid: false };
  // Two rounds give intervals that would dwarf the bars.
  const xaxis = { title: { text: control("measure").selectedIndex ? "time (us)" : "time × count (us)" }, range: [0, 1.15 * longest] };
  const height = 80 + numbers.length * Math.max(38, 10 + 7 * traces.length);
  const caption = [`The costliest on ${first} first, with 95% intervals.`, ...gaps([...workload.byTarget], numbers, name)].join(" ");
  return { traces, caption, layout: { height, xaxis, yaxis: { ...yaxis, range: [numbers.length - 0.5, -0.5] } } };
}

function speedups(workload) {
  if (workload.byTarget.size < 2) return null;
  const { numbers, name } = layerPage(workload);
  function cell(row) {
    if (!row?.median_us) return { textContent: whyUntimed(row), title: row?.message ?? "", className: `figure ${failed(row) ? "bad" : "quiet"}` };
    if (!row.speedup) return mark(row.status) + duration(row.median_us);
    const strength = Math.min(Math.abs(Math.log2(row.speedup)) / 4, 0.5);
    const style = `background: rgb(var(--${row.speedup > 1 ? "gain" : "loss"}) / ${strength})`;
    return { textContent: mark(row.status) + times(row.speedup), title: timeOf(row), style };
  }
  const { winner } = chosenSetting(workload);
  const targets = [...workload.byTarget.keys()].sort((a, b) => (b === winner) - (a === winner));
  const rows = numbers.map((number) => [name(number), ...targets.map((target) => cell(workload.byTarget.get(target).get(number)))]);
  const shown = workload.all.filter((row) => row.median_us && numbers.includes(row.number));
  const caption = [
    `The speed of the same layers over ${workload.baseline}. Blue is faster.`,
    shown.some((row) => !row.speedup) && `Where ${workload.baseline} has no time, the others show their own.`,
    shown.some((row) => mark(row.status)) && "? marks an unchecked time.",
  ];
  return { table: plainTable(["layer", ...targets], rows), caption: caption.filter(Boolean).join(" ") };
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
    row.roofline_share !== null && `${percent(row.roofline_share)} of the roofline, whose limit here is ${row.bound}`,
    row.roofline_share >= 1.005 && aboveRoofline(row),
    row.launch_floor_us && `launch floor ${duration(row.launch_floor_us)}`,
  ];
  const traces = [...workload.byTarget.keys()].map((target) => {
    const rows = drawn.filter((row) => row.target === target);
    const symbol = rows.map((row) => (row.bound === "launch" ? "circle-open" : "circle"));
    return series(target, [], {
      mode: "markers",
      x: rows.map(intensity),
      y: rows.map((row) => row.gflops),
      hovertext: rows.map((row) => hover(row, ...explained(row))),
      marker: { color: colours.get(target), size: 8, opacity: 0.75, symbol },
    });
  });
  const types = [...new Set(roofs.map((row) => row.dtype))];
  const ceilings = roofs.map((row) => ({
    mode: "lines",
    key: types.length > 1 && `${row.target} ${row.dtype}`,
    marker: { color: colours.get(row.target) },
    x: [left, ridge(row), right],
    y: [left * row.peak_gb_per_s, row.peak_gflops, row.peak_gflops],
    line: { color: colours.get(row.target), width: 1.5, dash: DASHES[types.indexOf(row.dtype) % DASHES.length] },
    hoverinfo: "text",
    hovertext: plain(`${row.target} ${row.dtype}: ${digits(row.peak_gflops)} GFLOP/s, ${digits(row.peak_gb_per_s)} GB/s`),
  }));
  const caption = roofs.length
    ? "Lines are the measured ceilings. A point above its line does less arithmetic than the op counts, as Winograd does, or reads from a cache. Open points are bound by their launch."
    : "These results hold no ceilings, so only the points are drawn. Run nnbench peak first to get them.";
  const merged = drawn.length < points.length ? " Points that nearly coincide are drawn as one." : "";
  const speeds = [...traces, ...ceilings].flatMap((trace) => trace.y);
  const axes = { xaxis: logAxis("FLOP a byte", across, narrow() ? 0.5 : 1.5), yaxis: logAxis("GFLOP/s", speeds) };
  return { traces: [...traces, ...ceilings], layout: { height: 440, ...axes }, caption: caption + merged };
}

const numbersOf = (sweep) => sweep.curves.flatMap(([, points]) => points.map(([, number]) => number));
const pointName = (sweep, row) => row.case.slice(sweep.name.length + 1);

// With several settings, they get the colours, and the backends are shown one at a time.
function sweeps(workload) {
  const sweep = workload.sweeps[control("sweep").selectedIndex];
  if (!sweep) return null;
  const [measure, several] = [control("sweep-measure"), sweep.curves.length > 1];
  const targets = several ? [[...workload.byTarget][control("sweep-target").selectedIndex]] : [...workload.byTarget];
  control("sweep-target").closest("label").hidden = !several || workload.byTarget.size < 2;
  const traces = sweep.curves.flatMap(([curve, points], index) =>
    targets.map(([target, byCase]) => {
      const timed = points.filter(([, number]) => byCase.get(number)?.median_us);
      const rows = timed.map(([, number]) => byCase.get(number));
      return series(target, rows, {
        ...(several && { key: curve, marker: { color: data.palette[index % data.palette.length] } }),
        mode: points.length > 200 ? "lines" : "lines+markers",
        x: timed.map(([place]) => (sweep.numeric ? place : plain(place))),
        y: rows.map((row) => row[measure.value]),
        line: { dash: DASHES[Math.floor(index / data.palette.length) % DASHES.length] },
        error_y: measure.value === "median_us" && points.length <= 200 ? intervals(rows) : undefined,
      });
    }),
  );
  const places = [...new Set(sweep.curves.flatMap(([, points]) => points.map(([place]) => place)))].sort((a, b) => a - b);
  const type = !sweep.numeric ? "category" : places[0] > 0 && places.at(-1) >= 8 * places[0] ? "log" : "linear";
  const title = { text: sweep.axis + (sweep.along.length ? ` (with ${sweep.along.join(", ")})` : "") };
  const xaxis = { type, title, tickvals: sweep.numeric && places.length <= (narrow() ? 6 : 16) ? places : undefined };
  const values = traces.flatMap((trace) => trace.y).filter(Boolean).sort((a, b) => a - b);
  const range = values.length ? [Math.log10(values[0] / 1.5), Math.log10(values.at(-1) * 1.5)] : undefined;
  const yaxis = { ...logAxis(measure.selectedOptions[0].text, values), range };
  const caption = gaps(targets, numbersOf(sweep), (number) => pointName(sweep, workload.cases[number])).join(" ");
  return { traces, caption, layout: { height: 400, xaxis, yaxis } };
}

// Settings may differ in size, so the best is the one that does the most work in a second.
function bestSettings(workload) {
  return workload.sweeps.flatMap((sweep, index) => {
    const numbers = numbersOf(sweep);
    const rows = [...workload.byTarget.values()].flatMap((byCase) => numbers.map((number) => byCase.get(number)));
    const timed = rows.filter((row) => row?.median_us && row.correct);
    const speed = timed.every((row) => row.gflops > 0) ? (row) => row.gflops : (row) => 1 / row.median_us;
    const best = timed.reduce((one, other) => (speed(other) > speed(one) ? other : one), timed[0]);
    return best ? [{ ...best, words: null, index, layer: sweep.name, setting: pointName(sweep, best) }] : [];
  });
}

function phases(workload) {
  const measured = [...data.phases.keys()].filter((at) => workload.phases.some(([, times]) => times[at]));
  const rows = workload.phases.map(([target, times]) => [target, ...measured.map((at) => (times[at] ? duration(times[at]) : ""))]);
  return { table: plainTable(["backend", ...measured.map((at) => data.phases[at])], rows) };
}
