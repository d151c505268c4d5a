// Users' text only ever goes into the page as text nodes.
function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function searchable(text) {
  return text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().trim();
}

// A table that can be searched by its first column, sorted and paged. `cellsOf` gives a row's cells: each has a
// `text`, and perhaps a `value` to sort by, and an `href` or something to `open`.
function sortableTable(section, { titles, rows, cellsOf, sortBy = 0, pageSize = 15, missing = "" }) {
  const [search, table, status] = ["input", "table", "[role=status]"].map((part) => section.querySelector(part));
  const [previous, next] = section.querySelectorAll(".pager button");
  const collator = new Intl.Collator(undefined, { numeric: true });
  const all = rows.map(cellsOf).map((cells) => ({ cells, key: searchable(cells[0].text) }));
  let [descending, first] = [false, 0];

  function compare(one, other) {
    const [a, b] = [one.cells[sortBy], other.cells[sortBy]];
    if (!("value" in a)) return collator.compare(a.text, b.text) * (descending ? -1 : 1);
    if (a.value === null || b.value === null) return (a.value === null) - (b.value === null);
    return descending ? b.value - a.value : a.value - b.value;
  }

  function cellOf({ text, href, open, forecast }) {
    const link = href ? make("a", { href }, text) : open && make("button", { className: "node", onclick: open }, text);
    return make("td", { className: forecast ? "forecast" : "" }, link || text);
  }

  function headerOf(title, column) {
    const header = make("th", {}, make("button", { onclick: () => sort(column) }, title));
    if (column === sortBy) header.ariaSort = descending ? "descending" : "ascending";
    return header;
  }

  function show() {
    const wanted = searchable(search.value);
    const found = all.filter((row) => row.key.includes(wanted)).sort((a, b) => (b.key === wanted) - (a.key === wanted));
    const page = found.slice(first, first + pageSize);
    table.replaceChildren(
      make("thead", {}, make("tr", {}, ...titles.map(headerOf))),
      make("tbody", {}, ...page.map((row) => make("tr", {}, ...row.cells.map(cellOf)))),
    );
    const [from, to, total] = [first + 1, first + page.length, found.length].map((count) => count.toLocaleString("en"));
    const isExact = !wanted || found[0]?.key === wanted;
    status.textContent = (found.length ? `${from} to ${to} of ${total}. ` : "No match. ") + (isExact ? "" : missing);
    [previous.disabled, next.disabled] = [first === 0, first + pageSize >= found.length];
  }

  function sort(column) {
    [descending, sortBy, first] = [column === sortBy && !descending, column, 0];
    all.sort(compare);
    show();
    table.querySelector("[aria-sort] button").focus();
  }

  function turnTo(row) {
    first = row;
    show();
  }

  search.oninput = () => turnTo(0);
  search.onkeyup = (event) => event.key === "Enter" && table.querySelector("td :is(a, button)")?.click();
  previous.onclick = () => turnTo(first - pageSize);
  next.onclick = () => turnTo(first + pageSize);
  all.sort(compare);
  show();
}
