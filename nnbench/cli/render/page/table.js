// A table that can be filtered and sorted. Only one page of it is ever in the document.

const ROWS_A_PAGE = 25;
const collator = new Intl.Collator("en", { numeric: true });
const absent = (value) => (value ?? "") === "";

// A word matches neither the tail of a longer one, as float16 is of bfloat16, nor its head. One that is nowhere whole is
// still being typed, and then a head will do.
function wordPattern(word, rows) {
  const kindOf = (character) => ["\\p{L}", "\\d"].find((kind) => new RegExp(kind, "u").test(character));
  const [first, last] = [word[0], word.at(-1)].map(kindOf);
  const head = (first ? `(?<!${first})` : "") + word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const whole = new RegExp(head + (last ? `(?!${last})` : ""), "u");
  return rows.some((row) => whole.test(row.words)) ? whole : new RegExp(head, "u");
}

// A column has a `key` and a `title`. A figure has a `format`, long text is `prose`, and `cell` makes an element.
// `tone` gives a row's class.
function showTable(id, rows, offered, { example = "", tone = () => "" } = {}) {
  const columns = offered.filter(({ key }) => rows.some((row) => !absent(row[key])));
  const texts = columns.filter(({ format }) => !format).map(({ key }) => key);
  const view = { filter: "", key: "", sign: 1, start: 0, ...state[id] };
  const placeholder = `Filter by words${example && `, such as: ${example}`}`;
  const filter = element("input", { type: "search", placeholder, ariaLabel: "filter", autocomplete: "off", value: view.filter });
  const [previous, next] = ["Previous", "Next"].map((textContent) => element("button", { textContent }));
  const [shown, table] = [element("span", { className: "quiet shown" }), element("table")];
  const [controls, scrolls] = ["controls", "scrolls"].map((className) => element("div", { className }));
  const [header, body] = [table.createTHead().insertRow(), table.createTBody()];
  const classOf = ({ format, prose }) => (format ? "figure" : prose ? "prose" : "");
  let matching = rows;

  function line(row) {
    const made = element("tr", { className: tone(row) });
    for (const column of columns) {
      const cell = Object.assign(made.insertCell(), { className: classOf(column) });
      if (!absent(row[column.key])) cell.append(column.cell?.(row) ?? (column.format ?? String)(row[column.key]));
    }
    return made;
  }

  function draw() {
    const page = matching.slice(view.start, view.start + ROWS_A_PAGE);
    body.replaceChildren(...page.map(line));
    shown.textContent = page.length ? `${view.start + 1} to ${view.start + page.length} of ${matching.length}` : "No row matches";
    previous.disabled = view.start === 0;
    next.disabled = view.start + ROWS_A_PAGE >= matching.length;
    previous.hidden = next.hidden = rows.length <= ROWS_A_PAGE;
  }

  function select() {
    const { key, sign } = view;
    const words = view.filter.toLowerCase().match(/\S+/g) ?? [];
    if (words.length) for (const row of rows) row.words ??= texts.map((each) => row[each] ?? "").join(" ").toLowerCase();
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

function plainTable(titles, rows, figuresFrom) {
  const table = element("table");
  const fill = (line, tag, cells) =>
    cells.forEach((cell, at) => {
      const properties = typeof cell === "string" ? { textContent: cell } : cell;
      line.append(element(tag, { className: at >= figuresFrom ? "figure" : "", ...properties }));
    });
  fill(table.createTHead().insertRow(), "th", titles);
  const body = table.createTBody();
  for (const cells of rows) fill(body.insertRow(), "td", cells);
  return table;
}

const link = (textContent, onclick) => element("button", { textContent, onclick });
