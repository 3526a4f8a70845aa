/** The charts, the tree, the table, the details and the address all show one chosen layer. */
function explore() {
  const table = drawTable({ onChoose: choose, onReveal: reveal });
  const marks = [table.mark, drawModules(reveal), drawNetwork(reveal)];

  function show(index) {
    const hadFocus = byId("layer").contains(document.activeElement);
    for (const mark of marks) mark(index);
    drawLayer(rows[index], choose);
    if (hadFocus) byId("layer").focus({ preventScroll: true }); // the button that had it is gone
  }

  function choose(index) {
    show(index);
    address.set({ layer: index });
  }

  function reveal(index) {
    address.remember();
    choose(index);
    bringIntoView();
  }

  function bringIntoView() {
    byId("layer").scrollIntoView({ block: byId("layer").offsetHeight < innerHeight ? "nearest" : "start" });
  }

  function mostInDoubt() {
    const margin = (layer) => (ownLevel(layer) ?? totalLevel(layer) ?? Infinity) - (layer.expected_sqnr_db ?? 0);
    const tightest = layers.reduce((found, layer) => (margin(layer) < margin(found) ? layer : found));
    return layers[comparison.suspects[0]?.layer] ?? layers.find((layer) => layer.status === "error") ?? tightest;
  }

  for (const button of document.querySelectorAll("button[data-layer]"))
    button.onclick = () => {
      reveal(Number(button.dataset.layer));
      byId("layer").focus({ preventScroll: true });
    };

  address.follow((values) => {
    const linked = /^\d+$/.test(values.layer) ? rows[values.layer] : undefined;
    table.restore(values);
    show((linked ?? mostInDoubt()).index);
    if (linked) bringIntoView();
    else if (values.filter || values.status || values.sort) byId("table").scrollIntoView();
  });
  return reveal;
}

const revealLayer = explore();
