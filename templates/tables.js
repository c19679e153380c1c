const MAX_LISTED_NAMES = 5;
const compareNatural = new Intl.Collator("en", { numeric: true }).compare;
const formatCount = new Intl.NumberFormat("en").format;

function createElement(tagName, properties) {
  return Object.assign(document.createElement(tagName), properties);
}

// Return the unshortened text of the first cell of `row`.
function getRowName(row) {
  return row.cells[0].title || row.cells[0].textContent;
}

// Return the `items` whose name contains the lowercase `query`, with exact matches first.
function findMatches(items, query, getName = String) {
  const isExact = (item) => getName(item).toLowerCase() === query;
  const matches = items.filter((item) => getName(item).toLowerCase().includes(query));
  return matches.sort((a, b) => isExact(b) - isExact(a));
}

// Show the rows of `view.sortedRows` that match `view.query`, and return their count.
function renderRows(view) {
  const matches = new Set(findMatches(view.sortedRows, view.query, getRowName));
  for (const row of view.sortedRows) row.hidden = !matches.has(row);
  view.table.tBodies[0].prepend(...matches);
  view.table.parentElement.scrollTop = 0;
  return matches.size;
}

// Make each column header cycle the rows of `view` through ascending, descending and original order.
function makeSortable(view) {
  const { table, sortedRows: rows } = view;
  const headers = [...table.tHead.querySelectorAll("th[scope=col]")];
  headers.forEach((header, columnIndex) => {
    // Ranks come from the unrounded values; x parses as NaN (missing), which sorts last.
    const ranks = header.dataset.ranks?.split(" ").map(Number);
    const getCellText = (index) => rows[index].cells[columnIndex].textContent;
    header.tabIndex = 0;
    header.title = "Sort by this column";
    header.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      header.click();
    });
    header.addEventListener("click", () => {
      const order = { null: "ascending", ascending: "descending" }[header.getAttribute("aria-sort")];
      const sign = order === "ascending" ? 1 : -1;
      const compareByRank = (a, b) => isNaN(ranks[a]) - isNaN(ranks[b]) || sign * (ranks[a] - ranks[b]) || 0;
      const compareByText = (a, b) => sign * compareNatural(getCellText(a), getCellText(b));
      const rowIndices = [...rows.keys()];
      headers.forEach((other) => other.removeAttribute("aria-sort"));
      if (order) {
        header.setAttribute("aria-sort", order);
        rowIndices.sort(ranks ? compareByRank : compareByText);
      }
      table.classList.toggle("sorted", Boolean(order));
      view.sortedRows = rowIndices.map((index) => rows[index]);
      renderRows(view);
    });
  });
}

// Return a sentence on the subjects of one `OmittedRows` that match `query`; empty if none does.
function describeOmittedRows({ reason, row_count: rowCount, names }, query) {
  if (!names.length) return `The filter does not search the ${formatCount(rowCount)} subjects that are ${reason}.`;
  const matches = findMatches(names, query);
  if (!matches.length) return "";
  const unlistedCount = matches.length - MAX_LISTED_NAMES;
  const suffix = unlistedCount > 0 ? ` and ${formatCount(unlistedCount)} more` : "";
  return `${matches.slice(0, MAX_LISTED_NAMES).join(", ")}${suffix}: ${reason}.`;
}

// Add a search input that filters the rows of `view` by subject, and reports omitted matches.
function addFilter(view) {
  const { table } = view;
  // Without autocomplete="off", Back restores the text but fires no input event.
  const input = createElement("input", { type: "search", placeholder: "Filter subjects", ariaLabel: "Filter subjects", autocomplete: "off" });
  const status = createElement("p", { className: "hint", role: "status" });
  const omittedRows = JSON.parse(table.dataset.omitted ?? "[]");
  const caption = table.caption.firstElementChild;
  const originalCaption = caption.textContent;
  caption.ariaLive = "polite";
  const applyFilter = () => {
    const query = (view.query = input.value.trim().toLowerCase());
    const countText = `${formatCount(renderRows(view))} of ${formatCount(view.sortedRows.length)} rows match`;
    caption.textContent = query ? originalCaption.replace(/\([^(]*$/, `(${countText})`) : originalCaption;
    status.textContent = query && omittedRows.map((rows) => describeOmittedRows(rows, query)).join(" ").trim();
  };
  input.addEventListener("input", applyFilter);
  // Clear the filter so that the caption matches the printed rows.
  addEventListener("beforeprint", () => {
    input.value = "";
    applyFilter();
  });
  table.parentElement.before(input, status);
}

// Show a hint while `table` overflows, and set the sticky offset of its second column.
function addScrollHint(table) {
  const container = table.parentElement;
  const hint = createElement("p", { className: "hint", textContent: "Scroll horizontally for more columns →" });
  container.before(hint);
  new ResizeObserver(() => {
    hint.hidden = container.scrollWidth <= container.clientWidth + 1;
    table.style.setProperty("--second", `${table.tBodies[0].rows[0]?.cells[0].offsetWidth}px`);
  }).observe(container);
}

for (const table of document.querySelectorAll(".scroll table")) {
  const view = { table, sortedRows: [...table.tBodies[0].rows], query: "" };
  makeSortable(view);
  if (table.parentElement.classList.contains("filterable")) addFilter(view);
  addScrollHint(table);
}
