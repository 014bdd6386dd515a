// Draws a chart into its section, at the section's width and in the reader's theme.

const narrow = (width = document.body.clientWidth) => width < 640;
// A finger on a chart must scroll the page.
const touched = () => narrow() || matchMedia("(pointer: coarse)").matches;
const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

// Left to itself, Plotly labels every digit of a decade, and the labels collide.
function logAxis(text, values, room = 1) {
  const decades = Math.log10(values.reduce((a, b) => Math.max(a, b), 0) / values.reduce((a, b) => Math.min(a, b), Infinity));
  const ticks = decades < 0.7 ? { nticks: 5 } : { dtick: decades < 3.5 * room ? "D2" : 1 };
  return { type: "log", exponentformat: "none", minorloglabels: "complete", title: { text }, ...ticks };
}

// Plotly takes longer to start than all the rest, so the answer and the tables do not wait for it.
const plotlyStarted = new Promise((resume) => addEventListener("load", () => setTimeout(resume))).then(() => {
  control("plotly").replaceWith(element("script", { text: control("plotly").text }));
});

// A chart is Plotly's traces and layout, and perhaps a caption. One with no traces is a `table`.
async function plot(section, chart) {
  section.hidden = !chart;
  if (!chart) return;
  if (chart.caption !== undefined) section.querySelector(".caption").textContent = chart.caption;
  if (chart.table) return section.querySelector(".scrolls").replaceChildren(chart.table);
  const holder = section.querySelector(".chart");
  const axis = { gridcolor: themed("line"), zeroline: false, automargin: true, fixedrange: touched() };
  const layout = {
    margin: { t: touched() ? 8 : 28, r: 14, b: 40, l: 10 },
    font: { family: "system-ui, sans-serif", color: themed("text") },
    paper_bgcolor: themed("card"),
    plot_bgcolor: themed("card"),
    hoverlabel: { align: "left" },
    showlegend: false,
    dragmode: touched() ? false : "zoom",
    width: holder.clientWidth,
    ...chart.layout,
    xaxis: { ...axis, ...chart.layout.xaxis },
    yaxis: { ...axis, ...chart.layout.yaxis },
  };
  const buttons = [["toImage", "zoom2d", "pan2d", "autoScale2d"]];
  await Plotly.react(holder, chart.traces, layout, { displaylogo: false, displayModeBar: !touched() && "hover", modeBarButtons: buttons });
  section.querySelector(".legend").replaceChildren(...chart.traces.flatMap((trace, at) => (trace.key ? [legendKey(holder, trace, at)] : [])));
}

// Plotly's own legend takes its room from the chart, which on a phone leaves none.
function legendKey(holder, trace, at) {
  const key = element("button", { ariaPressed: "true" });
  const style = { dot: "dotted", dash: "dashed" }[trace.line?.dash] ?? "solid";
  key.append(element("i", { style: `color: ${trace.marker.color}; border-top-style: ${style}` }), trace.key);
  key.onclick = () => {
    key.ariaPressed = String(key.ariaPressed !== "true");
    Plotly.restyle(holder, { visible: key.ariaPressed === "true" }, at);
  };
  return key;
}
