// A table that can be sorted, shows a page of rows at a time, and turns to the chosen row.
// A column has a `name`, a `label`, and a function that returns a row's `value`. It may also have a
// function for a row's `text`, and be `unlisted` (only in the CSV file) or `unsaved` (only shown).
function csvRows(tableColumns, rows) {
  const savedColumns = tableColumns.filter((column) => !column.unsaved);
  return [
    savedColumns.map((column) => column.name),
    ...rows.map((row) => savedColumns.map((column) => column.value(row))),
  ];
}

function cellText(column, row) {
  const value = column.value(row);
  return column.text?.(row) ?? (isKnown(value) ? formatNumber(value) : "");
}

// `sort` is a column's name, with - in front for descending order. Rows without a value go last.
function sortedRows(tableColumns, rows, sort) {
  const column = tableColumns.find(({ name }) => name === sortColumnName(sort));
  if (!column) return rows;
  const withValue = rows.filter((row) => isKnown(column.value(row)));
  const withoutValue = rows.filter((row) => !isKnown(column.value(row)));
  const sign = sort.startsWith("-") ? -1 : 1;
  withValue.sort((a, b) => sign * (column.value(a) - column.value(b)));
  return [...withValue, ...withoutValue];
}

class Table {
  // `changesFor` returns the changes to the state that choose a row. `onSort` gets a new order.
  constructor(container, description, { rowsPerPage, changesFor, onSort }) {
    Object.assign(this, { rowsPerPage, changesFor, onSort, page: 0 });
    const walkRows = onKeys({ ArrowUp: () => this.step(-1), ArrowDown: () => this.step(1) });
    const onkeydown = (event) => {
      if (event.target.closest("td")) walkRows(event);
    };
    this.table = element("table", { "aria-label": capitalized(description), onkeydown });
    const pageButton = (offset, text) =>
      element("button", { onclick: () => this.showPage(this.page + offset) }, text);
    this.previousButton = pageButton(-1, "Previous");
    this.nextButton = pageButton(1, "Next");
    this.rowRange = element("span");
    const getTable = () => ({ name: this.fileName, rows: csvRows(this.columns, this.rows) });
    const controls = [
      this.previousButton,
      this.nextButton,
      this.rowRange,
      "· Save all as",
      tableButton(description, getTable),
    ];
    container.append(
      element("div", { class: "scrolls" }, this.table),
      element("div", { class: "saving" }, ...controls),
    );
  }

  // Returns the changes that choose the row at this offset from the chosen one, if there is one.
  step(offset) {
    const nextRow = this.rows[this.rows.findIndex((row) => row.id === this.chosenId) + offset];
    return nextRow ? this.changesFor(nextRow) : undefined;
  }

  // The table opens on the page of the chosen row, or on the first page if it was just sorted.
  show(fileName, tableColumns, rows, sort, chosenId) {
    const hasNewOrder = this.sort !== undefined && this.sort !== sort && this.chosenId === chosenId;
    Object.assign(this, { fileName, columns: tableColumns, sort, chosenId });
    this.rows = sortedRows(tableColumns, rows, sort);
    const position = hasNewOrder ? 0 : this.rows.findIndex((row) => row.id === chosenId);
    this.showPage(Math.floor(Math.max(position, 0) / this.rowsPerPage));
  }

  showPage(page) {
    const listedColumns = this.columns.filter((column) => !column.unlisted);
    const start = page * this.rowsPerPage;
    const rows = this.rows.slice(start, start + this.rowsPerPage);
    const focusedCell = this.table.contains(document.activeElement)
      ? document.activeElement.parentNode
      : null;
    const focusedColumn = focusedCell?.tagName === "TH" ? focusedCell.cellIndex : null;
    this.page = page;
    const headingRow = element("tr", {}, ...listedColumns.map((column) => this.heading(column)));
    this.table.replaceChildren(
      headingRow,
      ...rows.map((row) => this.rowElement(listedColumns, row)),
    );
    // The focused button was replaced, so the focus goes to the same heading, or to the chosen row.
    if (focusedCell) {
      const holder =
        headingRow.cells[focusedColumn] ?? this.table.querySelector("[aria-current=true]");
      holder?.querySelector("button").focus();
    }
    const first = rows.length > 0 ? start + 1 : 0;
    const last = start + rows.length;
    this.rowRange.textContent = `${first} to ${last} of ${this.rows.length}`;
    this.previousButton.disabled = page === 0;
    this.nextButton.disabled = last >= this.rows.length;
  }

  heading({ name, label }) {
    const order = { [name]: "ascending", [`-${name}`]: "descending" }[this.sort];
    const onclick = () => this.onSort(order === "ascending" ? `-${name}` : name);
    return element(
      "th",
      { scope: "col", "aria-sort": order },
      element("button", { onclick }, label),
    );
  }

  rowElement(listedColumns, row) {
    const [firstText, ...otherTexts] = listedColumns.map((column) => cellText(column, row));
    const contents = [element("button", {}, firstText), ...otherTexts];
    const cells = contents.map((content) => element("td", {}, content));
    const onclick = () => choose(this.changesFor(row));
    return element("tr", { "aria-current": row.id === this.chosenId, onclick }, ...cells);
  }
}
