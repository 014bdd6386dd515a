// A table that can be filtered and sorted. Only one page of it is ever in the document.

const ROWS_A_PAGE = 25;
const collator = new Intl.Collator("en", { numeric: true });
const absent = (value) => (value ?? "") === "";

function wrapping(content) {
  const holder = element("div", { className: "wraps" });
  holder.append(content);
  return holder;
}

// A word matches neither the tail of a longer one, as float16 is of bfloat16, nor its head. One that is nowhere whole is
// still being typed, and then a head will do.
function wordPattern(word, rows) {
  const kindOf = (character) => ["\\p{L}", "\\d"].find((kind) => new RegExp(kind, "u").test(character));
  const [first, last] = [word[0], word.at(-1)].map(kindOf);
  const head = (first ? `(?<!${first})` : "") + word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const whole = new RegExp(head + (last ? `(?!${last})` : ""), "u");
  return rows.some((row) => whole.test(row.words)) ? whole : new RegExp(head, "u");
}

// A column has a `key` and a `title`. A figure has a `format`, `cell` makes an element, and `otherwise` names the field
// that says why a value is absent. A `note` goes under its row, where it is in sight however wide the table is.
// The first column names the row and is pinned. It wraps, as does any column that asks to. `tone` gives a row's class.
// The filter passes over a column whose `searched` is false.
function showTable(id, rows, offered, { example = "", tone = () => "" } = {}) {
  const filled = offered.filter(({ key, otherwise }) => rows.some((row) => !absent(row[key] ?? row[otherwise])));
  const [columns, notes] = [filled.filter(({ note }) => !note), filled.filter(({ note }) => note)];
  const textsOf = (some) => some.flatMap(({ key, format, otherwise }) => (format ? otherwise ?? [] : key));
  const [texts, searched] = [textsOf(filled), textsOf(filled.filter((column) => column.searched !== false))];
  const view = { filter: "", key: "", sign: 1, start: 0, ...state[id] };
  const placeholder = `Filter by words${example && `, such as: ${example}`}`;
  const filter = element("input", { type: "search", placeholder, ariaLabel: "filter", autocomplete: "off", value: view.filter });
  const [previous, next] = ["Previous", "Next"].map((textContent) => element("button", { textContent }));
  const [shown, table] = [element("span", { className: "quiet shown" }), element("table")];
  const [controls, scrolls] = ["controls", "scrolls"].map((className) => element("div", { className }));
  const [header, body] = [table.createTHead().insertRow(), table.createTBody()];
  const classOf = ({ format }) => (format ? "figure" : "");
  let matching = rows;

  function linesOf(row) {
    const line = element("tr", { className: tone(row) });
    for (const column of columns) {
      const { key, format, cell, otherwise, wraps = column === columns[0] } = column;
      const content = absent(row[key]) ? row[otherwise] ?? "" : cell?.(row) ?? (format ?? String)(row[key]);
      Object.assign(line.insertCell(), { className: classOf(column) }).append(wraps ? wrapping(content) : content);
    }
    const noted = notes.filter(({ key }) => !absent(row[key]));
    if (!noted.length) return [line];
    const under = element("tr", { className: "note" });
    const text = ({ key, title }) => element("div", { className: "message", textContent: (title ? `${title}: ` : "") + row[key] });
    Object.assign(under.insertCell(), { colSpan: columns.length }).append(...noted.map(text));
    return [line, under];
  }

  function draw() {
    const page = matching.slice(view.start, view.start + ROWS_A_PAGE);
    body.replaceChildren(...page.flatMap(linesOf));
    shown.textContent = page.length ? `${view.start + 1} to ${view.start + page.length} of ${matching.length}` : "No row matches";
    previous.disabled = view.start === 0;
    next.disabled = view.start + ROWS_A_PAGE >= matching.length;
    previous.hidden = next.hidden = rows.length <= ROWS_A_PAGE;
  }

  function select() {
    const { key, sign } = view;
    const words = view.filter.toLowerCase().match(/\S+/g) ?? [];
    if (words.length) for (const row of rows) row.words ??= searched.map((each) => row[each] ?? "").join(" ").toLowerCase();
    const patterns = words.map((word) => wordPattern(word, rows));
    matching = rows.filter((row) => patterns.every((pattern) => pattern.test(row.words)));
    // The view may have been kept from a longer report that had this address.
    if (view.start >= matching.length) view.start = 0;
    const order = texts.includes(key) ? collator.compare : (a, b) => a - b;
    if (key) matching.sort((a, b) => absent(a[key]) - absent(b[key]) || sign * order(a[key], b[key]));
    columns.forEach((column, at) => {
      header.cells[at].ariaSort = column.key !== key ? null : sign > 0 ? "ascending" : "descending";
    });
  }

  function change(changed) {
    remember(id, Object.assign(view, { start: 0 }, changed));
    select();
    draw();
  }

  for (const column of columns) {
    const cell = header.appendChild(element("th", { className: classOf(column) }));
    cell.append(element("button", { textContent: column.title ?? column.key }));
    cell.onclick = () => change({ key: column.key, sign: view.key === column.key ? -view.sign : 1 });
  }
  filter.oninput = () => change({ filter: filter.value });
  previous.onclick = () => change({ start: view.start - ROWS_A_PAGE });
  next.onclick = () => change({ start: view.start + ROWS_A_PAGE });
  controls.append(filter, previous, next, shown);
  scrolls.append(table);
  control(id).replaceChildren(controls, scrolls);
  select();
  draw();
}

// Each row is a name and its figures. A figure is text, or the properties of its cell.
function plainTable(titles, rows) {
  const table = element("table");
  const [header, body] = [table.createTHead().insertRow(), table.createTBody()];
  titles.forEach((title, at) => header.appendChild(element("th", { className: at ? "figure" : "" })).append(wrapping(title)));
  for (const [name, ...figures] of rows) {
    const line = body.insertRow();
    line.insertCell().append(wrapping(name));
    for (const cell of figures) Object.assign(line.insertCell(), { className: "figure" }, typeof cell === "string" ? { textContent: cell } : cell);
  }
  return table;
}

const link = (textContent, onclick) => element("button", { textContent, onclick });

const BACKEND_COLUMN = { key: "target", title: "backend", wraps: true };
// A phone has room for little more than a row's name and its outcome.
const noteOnPhone = (key) => ({ key, title: key, wraps: true, note: narrow() });
const workloadColumn = (rows) => (new Set(rows.map((row) => row.workload)).size > 1 ? [noteOnPhone("workload")] : []);
