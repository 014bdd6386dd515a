// The table of all rows. Only one page of it is ever in the document.

const ROWS_A_PAGE = 25;
const COLUMNS = [
  ["workload", "workload"],
  ["case", "case"],
  ["target", "backend"],
  ["variant", "variant"],
  ["status", "status"],
  ["median_us", "time", duration],
  ["speedup", "speed-up", (ratio) => `${ratio < 0.1 ? digits(ratio) : ratio.toFixed(2)}x`],
  ["gflops", "GFLOP/s", digits],
  ["gb_per_s", "GB/s", digits],
  ["roofline_share", "of roofline", (share) => `${Math.round(100 * share)}%`],
  ["bound", "bound"],
  ["err_ratio", "error ratio", digits],
  ["warnings", "warnings"],
  ["message", "message"],
];

function showTable(rows, oneWorkload) {
  const absent = (value) => value === null || value === "";
  const columns = COLUMNS.filter(([key]) => (key !== "workload" || !oneWorkload) && rows.some((row) => !absent(row[key])));
  const [filter, previous, next, shown] = ["filter", "previous", "next", "shown"].map((id) => document.getElementById(id));
  const collator = new Intl.Collator("en", { numeric: true });
  const texts = columns.filter(([, , format]) => !format).map(([key]) => key);
  let matching = rows;
  let start = 0;

  function draw() {
    const lines = matching.slice(start, start + ROWS_A_PAGE).map((row) => {
      const line = document.createElement("tr");
      line.className = ["ok", "unsupported"].includes(row.status) ? "" : "bad";
      for (const [key, , format] of columns) {
        const textContent = absent(row[key]) ? "" : (format ?? String)(row[key]);
        Object.assign(line.insertCell(), { textContent, className: format ? "figure" : "" });
      }
      return line;
    });
    document.querySelector("#rows tbody").replaceChildren(...lines);
    shown.textContent = lines.length ? `${start + 1} to ${start + lines.length} of ${matching.length}` : "No row matches";
    previous.disabled = start === 0;
    next.disabled = start + ROWS_A_PAGE >= matching.length;
  }

  function select() {
    const words = filter.value.toLowerCase().split(/\s+/);
    matching = rows.filter((row) => {
      row.words ??= texts.map((key) => row[key]).join(" ").toLowerCase();
      return words.every((word) => row.words.includes(word));
    });
    start = 0;
    draw();
  }

  const header = document.querySelector("#rows thead tr");
  for (const [key, title, format] of columns) {
    const cell = header.appendChild(Object.assign(document.createElement("th"), { className: format ? "figure" : "" }));
    cell.appendChild(document.createElement("button")).textContent = title;
    cell.onclick = () => {
      const sign = cell.ariaSort === "ascending" ? -1 : 1;
      for (const other of header.cells) other.ariaSort = null;
      cell.ariaSort = sign > 0 ? "ascending" : "descending";
      const order = format ? (a, b) => a - b : collator.compare;
      rows.sort((a, b) => absent(a[key]) - absent(b[key]) || sign * order(a[key], b[key]));
      select();
    };
  }
  filter.oninput = select;
  for (const [button, step] of [[previous, -ROWS_A_PAGE], [next, ROWS_A_PAGE]]) {
    button.onclick = () => {
      start += step;
      draw();
    };
  }
  draw();
}
