/** The layers inside the model's own hierarchy. Only the rows that are open exist. Returns what marks a layer. */
function drawModules(onChoose) {
  const ROWS_AT_ONCE = 200;
  if (!comparison.modules.length) return () => {};

  // An item is a module with its `children`, or a layer. `figures` has its shares.
  const modules = comparison.modules.map((module) => ({ label: module.name, figures: module, children: [] }));
  const items = [];
  for (const item of modules) {
    modules[item.figures.parent]?.children.push(item);
    for (const index of item.figures.layers)
      item.children.push((items[index] = { label: "", layer: layers[index], figures: layers[index], first: index }));
  }

  /** In running order, and with a module that holds one thing in the same row as that thing. */
  function fold(item, parent) {
    while (parent && item.children?.length === 1) {
      const [only] = item.children;
      only.label = [item.label, only.label].filter(Boolean).join(".");
      item = only;
    }
    Object.assign(item, { parent, level: parent ? parent.level + 1 : 0, shown: ROWS_AT_ONCE });
    if (item.children) {
      item.children = item.children.map((child) => fold(child, item)).sort((a, b) => a.first - b.first);
      item.first = item.children[0].first;
    }
    return item;
  }

  const root = fold(modules[0], null);
  const shares = [
    ["own error", "error_share"],
    ["time", "time_share"],
  ].filter(([, field]) => anyLayerHas((layer) => layer[field]));
  const [head, body] = byId("tree").children;
  let visible = [],
    current = root.children[0],
    chosen = null;

  function shareCell(share) {
    if (share === null) return element("td", { className: "number quiet", title: "Not measured" }, "-");
    const text = share > 0 && share < 0.001 ? "< 0.1%" : `${(100 * share).toFixed(1)}%`;
    return element("td", { className: "number share", style: `--share: ${100 * share}%` }, text);
  }

  /** The rows above already show the path that leads to a node. */
  function nameWithin(parent, { name }) {
    const path = name.slice(0, name.lastIndexOf("/") + 1);
    return (parent !== root && path.split(/[/.]/).includes(parent.figures.name) && name.slice(path.length)) || name;
  }

  function cells({ label, layer, figures, level, rest, parent }) {
    const name = (...parts) => element("td", { className: "name", style: `--level: ${level - 1}` }, ...parts);
    const quiet = (text) => element("span", { className: "quiet" }, text);
    if (rest) return [name(quiet(`show more of the other ${rest.toLocaleString("en")}`))];
    const measured = shares.map(([, field]) => shareCell(figures[field]));
    if (layer) {
      const title = name(element("code", {}, label || nameWithin(parent, layer)), " ", quiet(showOp(layer)));
      return [title, element("td", {}, statusTag(layer)), ...measured];
    }
    const suspects = figures.suspect_count;
    return [
      name(element("b", {}, label), " ", quiet(counted(figures.layer_count, "layer"))),
      element("td", {}, suspects ? element("span", { className: "tag bad" }, counted(suspects, "suspect")) : ""),
      ...measured,
    ];
  }

  function row(item) {
    const made = element("tr", { tabIndex: item === current ? 0 : -1, onclick: () => press(item) }, ...cells(item));
    made.setAttribute("aria-level", item.level);
    if (item.children) made.setAttribute("aria-expanded", Boolean(item.open));
    if (item.layer) made.setAttribute("aria-selected", item.layer.index === chosen);
    return (item.row = made);
  }

  function below(parent) {
    const rest = parent.children.length - parent.shown;
    return [
      ...parent.children.slice(0, parent.shown).flatMap((item) => (item.open ? [item, ...below(item)] : [item])),
      ...(rest > 0 ? [{ rest, parent, level: parent.level + 1 }] : []),
    ];
  }

  function draw() {
    const hadFocus = body.contains(document.activeElement);
    visible = below(root);
    body.replaceChildren(...visible.map(row));
    if (hadFocus) current.row.focus({ preventScroll: true });
  }

  function press(item) {
    if (item.layer) return onChoose(item.layer.index);
    current = item.rest ? item.parent.children[item.parent.shown] : item;
    if (item.rest) item.parent.shown += ROWS_AT_ONCE;
    else item.open = !item.open;
    draw();
  }

  function focus(item) {
    if (!item?.row) return;
    current.row.tabIndex = -1;
    current = item;
    item.row.tabIndex = 0;
    item.row.focus();
  }

  body.onkeydown = (event) => {
    const at = visible.indexOf(current);
    const action = {
      ArrowDown: () => focus(visible[at + 1]),
      ArrowUp: () => focus(visible[at - 1]),
      ArrowRight: () => current.children && (current.open ? focus(current.children[0]) : press(current)),
      ArrowLeft: () => (current.open ? press(current) : focus(current.parent)),
      Home: () => focus(visible[0]),
      End: () => focus(visible.at(-1)),
      Enter: () => press(current),
      " ": () => press(current),
    }[event.key];
    if (!action || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    action();
  };

  const header = (title, className = "") => element("th", { className }, title);
  head.append(element("tr", {}, header("module"), header("status"), ...shares.map(([title]) => header(title, "number"))));

  return (index) => {
    chosen = index;
    current = items[index] ?? current; // an unpaired node is in no module
    for (let item = current; item.parent; item = item.parent) {
      item.parent.open = true;
      item.parent.shown = Math.max(item.parent.shown, item.parent.children.indexOf(item) + 1);
    }
    draw();
    const pane = byId("tree").parentElement,
      top = current.row.offsetTop;
    if (top < pane.scrollTop + head.offsetHeight || top + current.row.offsetHeight > pane.scrollTop + pane.clientHeight)
      pane.scrollTop = top - pane.clientHeight / 2;
  };
}
