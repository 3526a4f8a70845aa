const details = { histograms: null, channels: null };
const PAIRED_BY = {
  name: "the two tensors' names",
  interface: "their place among the models' inputs and outputs",
  weights: "the weights that both layers have",
  structure: "their operator and their neighbours in the graphs",
  position: "their position alone",
};

/** The chosen row: why it has its status, its neighbours, both histograms, its error by channel, and its facts. */
function drawLayer(layer, onChoose) {
  const isPaired = layer.status !== "unpaired";
  byId("layer-title").replaceChildren(
    isPaired ? `Layer ${layer.index}: ` : "",
    element("code", {}, layer.name),
    " ",
    statusTag(layer),
  );
  byId("layer-reason").replaceChildren(...explanation(layer, onChoose));
  byId("layer-figures").hidden = !isPaired;
  if (!isPaired) return;
  drawNeighbours(layer, onChoose);
  drawHistograms(layer.histograms);
  drawChannels(layer);
  const facts = Object.entries(factsOf(layer)).filter(([, fact]) => fact);
  byId("layer-facts").replaceChildren(
    ...facts.flatMap(([title, fact]) => [element("dt", {}, title), element("dd", {}, fact)]),
  );
}

function explanation(layer, onChoose) {
  if (layer.status !== "inherited" || !layer.origins.length)
    return [
      layer.evidence?.join(" ") ||
        layer.reason?.replace(/^./, (first) => first.toUpperCase()) ||
        comparison.statuses[layer.status],
    ];
  const link = ({ index, name }) =>
    element("button", { className: "link", onclick: () => onChoose(index) }, `${name} (layer ${index})`);
  return ["Nothing was found wrong with this layer itself. It inherits its error from", ...layer.origins.map(link)];
}

function drawNeighbours(chosen, onChoose) {
  const SHOWN = 4;
  const box = (layer) =>
    element(
      "button",
      {
        className: comparison.tones[layer.status],
        disabled: layer === chosen,
        title: layer.name,
        onclick: () => onChoose(layer.index),
      },
      element("code", {}, layer.name),
      element(
        "span",
        { className: "quiet" },
        [showOp(layer), layer.status, `total SQNR ${withUnit(showTotal(layer))}`].filter(Boolean).join(", "),
      ),
    );
  const column = (indices, none) => {
    const remark = indices.length > SHOWN ? `and ${indices.length - SHOWN} more` : indices.length ? "" : none;
    const boxes = indices.slice(0, SHOWN).map((index) => box(layers[index]));
    return element("div", {}, ...boxes, remark && element("p", { className: "quiet small" }, remark));
  };
  const arrow = () => element("span", { className: "quiet" }, "→");
  byId("neighbours").replaceChildren(
    column(chosen.upstream, "no compared layer feeds it"),
    arrow(),
    column([chosen.index]),
    arrow(),
    column(chosen.downstream, "it feeds no compared layer"),
  );
}

function drawDetail(id, note, content) {
  byId(id).hidden = !content;
  byId(`${id}-note`).textContent = note;
  if (content) (details[id] ??= new Chart(byId(id))).show({ height: 200, ...content });
}

function drawHistograms(histograms) {
  if (!histograms) return drawDetail("histograms", "No values were sampled for this layer.");
  const { low, high, outliers, reference, candidate } = histograms;
  const width = (high - low) / reference.length;
  const [least, most] = extent([low, high, ...(outliers ?? [])]);
  const edge = (bin) => (bin === 0 ? least : bin === reference.length ? most : low + bin * width);
  const columns = (name, colour, side) => ({
    name,
    colour,
    mark: "columns",
    width: 0.42 * width,
    shift: 0.21 * side * width,
    points: histograms[name].map((count, bin) => ({ x: low + (bin + 0.5) * width, y: count || null, item: bin })),
  });
  const absent = ["reference", "candidate"].map(
    (side) => !histograms[side].some(Boolean) && `The ${side} has no finite value to draw.`,
  );
  const ends = [
    least < low && `The first bin also holds outliers down to ${showNumber(least)}.`,
    most > high && `The last bin also holds outliers up to ${showNumber(most)}.`,
  ];
  drawDetail(
    "histograms",
    ["The layer's output on the first sample, thinned out evenly.", ...absent, ...ends].filter(Boolean).join(" "),
    {
      label: "How the values of both sides are spread",
      x: { title: "value", range: [low, high] },
      y: { title: "count, log scale", log: true, range: [0.7, 1.2 * Math.max(5, ...reference, ...candidate)] },
      series: [columns("reference", colours.quiet, -1), columns("candidate", colours.accent, 1)],
      tip: ({ item: bin }) => [
        `${showNumber(edge(bin))} to ${showNumber(edge(bin + 1))}`,
        `reference: ${reference[bin]}`,
        `candidate: ${candidate[bin]}`,
      ],
    },
  );
}

function drawChannels({ channels, status, expected_sqnr_db: expected }) {
  const LOWEST_STORED = -60;
  if (!channels) return drawDetail("channels", "This layer has no figures by channel.");
  const { sqnr_db: stored, group, own, count, axis } = channels;
  if (stored.every((level) => level === null)) return drawDetail("channels", "No channel has any error.");
  const levels = stored.map((level) => (level === null ? Infinity : level <= LOWEST_STORED ? -Infinity : level));
  const points = levels.map((y, at) => ({ x: at * group + (group - 1) / 2, y, first: at * group }));
  const judged = own && expected !== null;
  const isPoor = ({ y }) => judged && status === "suspect" && y < expected;
  const kind = own ? "layer SQNR" : "total SQNR";
  const columns = (name, colour, chosen) => ({
    name,
    colour,
    mark: "columns",
    width: 0.85 * group,
    points: points.filter(chosen),
  });
  const named = (first) =>
    group > 1 ? `worst of channels ${first} to ${Math.min(count, first + group) - 1}` : `channel ${first}`;
  // Bars rise from the foot of the chart and not from 0, so that a worse channel has a shorter bar below 0 dB too.
  drawDetail(
    "channels",
    `The shorter the bar, the worse the channel.${group > 1 ? ` Each bar is the worst of ${group} neighbours.` : ""}`,
    {
      label: "The SQNR of each channel",
      x: { title: `channel (index along axis ${axis})`, integer: true, range: [-0.5, levels.length * group - 0.5] },
      y: {
        title: "SQNR, dB",
        range: levelRange([levels, judged ? [expected] : []]),
        above: levels.includes(Infinity) && "exact",
        below: levels.includes(-Infinity) && `≤ ${LOWEST_STORED}`,
      },
      series: [
        columns(kind, own ? colours.accent : colours.warn, (point) => point.y < Infinity && !isPoor(point)),
        columns("under the expected", colours.bad, isPoor),
        { name: "no error", colour: colours.good, mark: "dots", points: points.filter(({ y }) => y === Infinity) },
      ],
      rules: judged ? [{ name: `expected, ${showLevel(expected)} dB`, y: expected }] : [],
      tip: ({ y, first }) => [
        named(first),
        `${kind} ${y === -Infinity ? `${LOWEST_STORED} dB or less` : withUnit(showLevel(y))}`,
      ],
    },
  );
}

function factsOf(layer) {
  const shape = (sizes) => (sizes ? `[${sizes.join(", ")}]` : "");
  const names = (nodes) => nodes.slice(0, 40).join(", ") + (nodes.length > 40 ? ` and ${nodes.length - 40} more` : "");
  const tensor = (parts, nodes) =>
    parts.filter(Boolean).join(" ") + (nodes.length ? `, computed by ${names(nodes)}` : "");
  const [worstSample, worstLevel] = (comparison.samples > 1 && layer.outcome !== "identical" && layer.worst) || [
    null,
    null,
  ];
  return {
    [comparison.samples > 1 ? "Over all samples" : "Accuracy"]: showLevels(layer).join(" · "),
    "Other metrics": comparison.metrics
      .filter((name) => name !== "sqnr_db" && layer.metrics[name] !== null)
      .map((name) => `${comparison.metricTexts[name][0]} ${showMetric(layer, name)}`.replaceAll(" ", "\u00a0"))
      .join(" · "),
    "Not finite":
      layer.nan_count + layer.inf_count > 0 &&
      `${layer.nan_count} NaN and ${layer.inf_count} Inf in the candidate alone`,
    "Worst sample":
      worstSample !== null &&
      (comparison.sampleNames[worstSample] ?? `sample ${worstSample}`) +
        (worstLevel === null ? "" : `, with a total SQNR of ${showLevel(worstLevel)} dB`),
    Source: layer.source?.file && `${layer.source.file}:${layer.source.line}`,
    Reference: tensor([layer.reference, shape(layer.shape)], layer.nodes),
    Candidate: tensor([layer.candidate, layer.dtype, shape(layer.candidate_shape)], layer.candidate_nodes),
    "Paired by":
      (PAIRED_BY[layer.paired_by] ?? layer.paired_by) +
      (layer.pair_confidence < 1 ? ` (confidence ${layer.pair_confidence.toFixed(2)})` : ""),
    "Not blamed": layer.excused_by && `It looked faulty, and the rule "${layer.excused_by}" cleared it`,
    Time:
      layer.candidate_time_us !== null &&
      showTime(layer.candidate_time_us) +
        (layer.reference_time_us === null ? "" : `, against ${showTime(layer.reference_time_us)} in the reference`),
  };
}
