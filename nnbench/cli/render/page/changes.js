// The verdicts of two runs, and the timelines of more.

const TONES = { slower: "bad", broken: "bad", removed: "bad", faster: "good", fixed: "good" };
const RATIO_COLUMNS = [
  { key: "verdict" },
  { key: "ratio", format: thousandths },
  timeColumn("before_us", "before", "before_status"),
  timeColumn("after_us", "after", "after_status"),
];

function showVerdicts() {
  const rows = records(data.verdicts);
  const interval = (row) => (row.ratio_high < 100 ? `${thousandths(row.ratio_low)} to ${thousandths(row.ratio_high)}` : "very wide");
  const columns = [
    { key: "case" },
    ...workloadColumn(rows),
    BACKEND_COLUMN,
    ...RATIO_COLUMNS,
    { key: "ratio_low", title: "interval", format: thousandths, cell: interval },
    { key: "op" },
    { key: "shape" },
    { key: "dtype", title: "type" },
    { key: "note", note: true },
  ];
  showTable("verdict-table", rows, columns, { example: "conv slower", tone: (row) => TONES[row.verdict] ?? "" });
}

// The rows with the latest changes and failures come first.
function unpackHistory() {
  const runs = records(data.history.runs);
  const series = records(data.history.series).map((each) => ({ ...each, changes: [], failures: [], lastEvent: -1 }));
  function events(kind) {
    const found = records(data.history[kind]).map((event) => {
      const row = series[event.series];
      row[kind].push(event);
      row.lastEvent = Math.max(row.lastEvent, event.run);
      const { workload, case: name, op, target } = row;
      return Object.assign(event, { workload, case: name, op, target, first: runs[event.run].source, row });
    });
    return found.sort((a, b) => b.run - a.run);
  }
  const [changes, failures] = ["changes", "failures"].map(events);
  for (const change of changes) if (!change.stands) change.verdict += ", since undone";
  for (const failure of failures) failure.length = failure.runs.length;
  return { runs, series: series.sort((a, b) => b.lastEvent - a.lastEvent), changes, failures };
}

function spark(row) {
  const make = (tag, attributes) => {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    return made;
  };
  const logs = row.times.flatMap((time, run) => (time ? [[run, Math.log(time)]] : []));
  const [low, high] = [Math.min, Math.max].map((extreme) => extreme(...logs.map(([, log]) => log)));
  // Noise that filled the whole height would look like news.
  const span = 1.1 * Math.max(high - low, 0.2);
  const svg = make("svg", { class: "spark", viewBox: `-0.5 0 ${row.times.length} 1`, preserveAspectRatio: "none" });
  const upright = (run, tone) => make("line", { x1: run, x2: run, y1: 0, y2: 1, class: tone });
  svg.append(make("polyline", { points: logs.map(([run, log]) => `${run},${0.5 - (log - (low + high) / 2) / span}`).join(" ") }));
  svg.append(...row.changes.map((change) => upright(change.run - 0.5, TONES[change.verdict] ?? "quiet")));
  svg.append(...row.failures.flatMap(({ runs }) => runs.map((run) => upright(run, "bad"))));
  return svg;
}

function showHistory(past, choose) {
  const named = (seriesOf) => [
    { key: "case", cell: (row) => link(row.case, () => choose(past.series.indexOf(seriesOf(row)))) },
    ...workloadColumn(past.series),
    BACKEND_COLUMN,
  ];
  const [event, first] = [named(({ row }) => row), { key: "first", title: "first in" }];
  const [verdict, ...figures] = RATIO_COLUMNS;
  const notes = [{ key: "note", note: true }, { key: "differences", title: "what changed then", note: true }];
  if (past.changes.length) {
    showTable("change-table", past.changes, [...event, verdict, first, ...figures, ...notes], { tone: (row) => TONES[row.verdict] ?? "" });
  }
  if (past.failures.length) {
    const columns = [{ key: "status" }, first, { key: "length", title: "runs", format: String }, { key: "message", note: true }];
    showTable("failure-table", past.failures, [...event, ...columns]);
  }
  for (const row of past.series) row.events = row.changes.length + row.failures.length;
  const columns = [
    ...named((row) => row),
    { ...timeColumn("latest_us", "latest"), otherwise: "untimed" },
    { key: "events", title: "timeline", format: String, cell: spark },
    { key: "op" },
    { key: "noise", title: "noise between runs", format: (share) => `${(100 * share).toFixed(1)}%` },
  ];
  showTable("series-table", past.series, columns, { tone: (row) => (row.failures.at(-1)?.runs.includes(row.run) ? "bad" : "") });
  const several = workloadColumn(past.series).length;
  offer("series", past.series.map((row) => `${several ? `${row.workload}: ` : ""}${row.case} on ${row.target}`));
}

function timeline(past) {
  const row = past.series[control("series").selectedIndex];
  const about = (run) => [past.runs[run].source, past.runs[run].started, past.runs[run].label];
  const told = (run) => row.changes.filter((each) => each.run === run).flatMap((each) => [each.verdict, ...each.differences.split("; ")]);
  const x = [...row.times.keys()].filter((run) => row.times[run]);
  const y = x.map((run) => row.times[run]);
  const hovertext = x.map((run) => lines(duration(row.times[run]), ...about(run), ...told(run)));
  const marker = { color: colours.get(row.target) ?? data.palette[0], size: x.length > 100 ? 4 : 7 };
  const traces = [{ x, y, hovertext, hoverinfo: "text", mode: "lines+markers", marker, line: { width: 1 } }];
  const failures = row.failures.flatMap(({ runs, status }) => runs.map((run) => [run, status]));
  if (failures.length) {
    traces.push({
      key: "failed",
      x: failures.map(([run]) => run),
      y: failures.map(() => Math.min(...y, y[0] ?? 0)),
      hovertext: failures.map(([run, status]) => lines(status, ...about(run), ...told(run))),
      hoverinfo: "text",
      mode: "markers",
      marker: { color: themed("bad"), symbol: "x", size: 9 },
    });
  }
  const shapes = row.changes.map(({ run, verdict }) => {
    const line = { color: themed(TONES[verdict] ?? "quiet"), width: 1.5, dash: "dash" };
    return { type: "line", x0: run - 0.5, x1: run - 0.5, yref: "paper", y0: 0, y1: 1, line };
  });
  const every = Math.ceil(past.runs.length / (narrow() ? 3 : 8));
  const tickvals = [...past.runs.keys()].filter((run) => run % every === 0);
  const days = tickvals.map((run) => past.runs[run].started.slice(0, 10));
  const names = new Set(days).size === days.length && days.every(Boolean) ? days : tickvals.map((run) => past.runs[run].source);
  const xaxis = { tickvals, ticktext: names.map((name) => plain(short(name, 14))), range: [-1, past.runs.length] };
  const sentence = (each) => `From ${each.first}: ${each.verdict}${each.differences && ` (${each.differences})`}.`;
  const spell = ({ status, first, length }) => `${status} in ${length > 1 ? `${length} runs from ` : ""}${first}`;
  const spells = failures.length ? ` Failures: ${listing(row.failures.map(spell).reverse())}.` : "";
  const caption = (row.changes.map(sentence).join(" ") || "This row has no lasting change.") + spells;
  return { traces, caption, layout: { height: 320, shapes, xaxis, yaxis: { title: { text: "time (us)" } } } };
}
