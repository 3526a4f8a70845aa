/** Every row, to sort and filter. Only the rows in sight exist, so its length costs nothing. */
function drawTable({ onChoose, onReveal }) {
  const ROW_HEIGHT = 28;
  const ROWS_DRAWN = 36;
  const ROWS_ABOVE = 8;
  const columns = tableColumns();
  const viewport = byId("viewport");
  const [head, body] = byId("layers").children;
  let shown = rows;
  let order = { column: columns[0], reversed: false };
  let chosen = null;
  let drawnFrom = null;

  const searched = (row) =>
    (row.searched ??= [
      row.name,
      row.reference,
      row.candidate,
      row.op,
      row.status,
      row.dtype,
      showPrecision(row),
      showReason(row),
    ]
      .concat(isBroken(row) ? showTotal(row) : "", row.source?.module, row.nodes)
      .join("\n")
      .toLowerCase());

  function drawRow(row) {
    const cells = columns.map(({ className, show }) => element("td", { className }, show(row)));
    for (const cell of cells)
      if (cell.className && cell.className !== "number") cell.title = (cell.querySelector("bdi") ?? cell).textContent;
    const made = element(
      "tr",
      { className: row.status, ariaSelected: row === chosen, onclick: () => onReveal(row.index) },
      ...cells,
    );
    made.dataset.index = row.index;
    return made;
  }

  function draw({ onlyIfMoved = false } = {}) {
    const wanted = Math.floor(viewport.scrollTop / ROW_HEIGHT / 8) * 8 - ROWS_ABOVE;
    const first = Math.max(0, Math.min(wanted, shown.length - ROWS_DRAWN));
    if (onlyIfMoved && first === drawnFrom) return;
    drawnFrom = first;
    const inSight = shown.slice(first, first + ROWS_DRAWN);
    const gap = (count) => (count ? [element("tr", { style: `height: ${count * ROW_HEIGHT}px` })] : []);
    body.replaceChildren(...gap(first), ...inSight.map(drawRow), ...gap(shown.length - first - inSight.length));
  }

  /** Rows without a value come last either way. */
  function compare(a, b) {
    const { read, sign, brokenFirst } = order.column;
    const direction = order.reversed ? -1 : 1;
    const [ours, theirs] = [read(a), read(b)];
    const byDamage = brokenFirst ? direction * (isBroken(b) - isBroken(a)) : 0;
    if (byDamage || (brokenFirst && isBroken(a))) return byDamage;
    return (ours === null) - (theirs === null) || direction * sign * ((ours > theirs) - (ours < theirs));
  }

  function arrange() {
    const [typed, status] = [byId("filter").value, byId("status").value];
    const matches = matcher(typed);
    shown = rows
      .filter((row) => (!status || row.status === status) && (!typed || matches(searched(row))))
      .sort(compare);
    columns.forEach((column, at) => {
      const ascending = column.sign > 0 !== order.reversed;
      head.rows[0].cells[at].ariaSort = column !== order.column ? null : ascending ? "ascending" : "descending";
    });
    byId("count").textContent = `${shown.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")}`;
    byId("no-rows").hidden = shown.length > 0;
    viewport.scrollTop = 0;
    draw();
  }

  function rearrange() {
    arrange();
    const sort = order.column === columns[0] ? "" : order.column.title;
    address.set({
      filter: byId("filter").value,
      status: byId("status").value,
      sort,
      reversed: order.reversed ? "1" : "",
    });
  }

  function header(column) {
    const onclick = () => {
      order = { column, reversed: order.column === column && !order.reversed };
      rearrange();
    };
    return element(
      "th",
      { className: column.className },
      element("button", { onclick, title: column.meaning ?? "" }, column.title),
    );
  }

  const move = (count) => () => {
    const next = shown[Math.max(0, Math.min(shown.length - 1, shown.indexOf(chosen) + count))];
    if (next) onChoose(next.index);
    viewport.scrollIntoView({ block: "nearest" });
  };
  onKeys(viewport, {
    ArrowDown: move(1),
    ArrowUp: move(-1),
    PageDown: move(10),
    PageUp: move(-10),
    Home: move(-Infinity),
    End: move(Infinity),
    Enter: () => onReveal(chosen.index),
  });

  const present = Object.keys(comparison.statuses).filter((status) => rows.some((row) => row.status === status));
  byId("status").append(...present.map((status) => element("option", { value: status }, status)));
  byId("filter").oninput = byId("status").onchange = rearrange;
  viewport.onscroll = () => draw({ onlyIfMoved: true });
  head.append(element("tr", {}, ...columns.map(header)));
  explainTable(columns);

  return {
    /** From the address's values. */
    restore({ filter = "", status, sort, reversed }) {
      byId("filter").value = filter;
      byId("status").value = present.includes(status) ? status : "";
      order = { column: columns.find((column) => column.title === sort) ?? columns[0], reversed: Boolean(reversed) };
      arrange();
    },
    mark(index) {
      chosen = rows[index];
      const top = shown.indexOf(chosen) * ROW_HEIGHT;
      const inSight = top >= viewport.scrollTop && top + 2 * ROW_HEIGHT <= viewport.scrollTop + viewport.clientHeight;
      if (top >= 0 && !inSight) viewport.scrollTop = top - viewport.clientHeight / 2 + ROW_HEIGHT;
      draw();
    },
  };
}
