// The page's data, and the ways in which it is put into words.

const data = JSON.parse(document.getElementById("data").textContent);
const colours = new Map(data.colours);
const control = (id) => document.getElementById(id);
const element = (tag, properties = {}) => Object.assign(document.createElement(tag), properties);

const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;
const percent = (share) => `${Math.round(100 * share)}%`;
const times = (ratio) => `${ratio < 0.1 ? digits(ratio) : ratio.toFixed(2)}x`;
const thousandths = (ratio) => ratio.toFixed(3);

function duration(us) {
  const [unit, size] = us >= 999500 ? ["s", 1e6] : us >= 999.5 ? ["ms", 1e3] : ["us", 1];
  return `${digits(us / size)} ${unit}`;
}

const listing = (names, most = 3) => names.slice(0, most).join(", ") + (names.length > most ? ` and ${names.length - most} more` : "");

const failed = (row) => row && !["ok", "unsupported"].includes(row.status);
const mark = (status) => (status === "unchecked" ? "?" : "");
// A table's column of times, where an unchecked one has its mark.
const timeColumn = (key, title, status = "status") => ({ key, title, format: duration, cell: (row) => mark(row[status]) + duration(row[key]) });

// Plotly reads tags and entities in any text that it draws.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const lines = (...texts) => texts.filter(Boolean).map(plain).join("<br>");

function short(text, most) {
  const head = Math.floor(most * 0.4);
  return text.length > most ? `${text.slice(0, head)}…${text.slice(head + 1 - most)}` : text;
}

// Tables come as columns, which takes a third of the room.
function records(columns) {
  const entries = Object.entries(columns);
  return entries[0][1].map((_, index) => Object.fromEntries(entries.map(([key, cells]) => [key, cells[index]])));
}

// What the reader has chosen is kept with the page's entry in the browser's history, so that Back finds it again.
// Choices go by name, since the file may have been written anew by then.
const state = { ...history.state };
const keepState = () => history.replaceState(state, "");
addEventListener("popstate", keepState);

function remember(key, value) {
  state[key] = value;
  keepState();
}

function offer(id, names, usual = 0) {
  const select = control(id);
  select.replaceChildren(...names.map((name) => new Option(name, name)));
  select.selectedIndex = names.includes(state[id]) ? names.indexOf(state[id]) : Math.max(usual, 0);
  select.closest("label").hidden = names.length < 2;
}

// A choice that depends on this one goes back to its default.
function whenChosen(id, dependents, action) {
  control(id).onchange = () => {
    for (const other of dependents) delete state[other];
    remember(id, control(id).value);
    action();
  };
}
