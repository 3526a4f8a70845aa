const runs = (await pageData("chart-data")).map((run, at) => ({ ...run, colour: PALETTE[at % PALETTE.length] }));
const timed = runs.filter((run) => run.samples.length);
const median = (times) => times.toSorted((a, b) => a - b)[times.length >> 1];
const [quickest] = extent(timed.map((run) => median(run.samples)));
const [, slowest] = extent(timed.flatMap((run) => usualExtent(run.samples))); // a long tail counts, an outlier does not
const log = quickest > 0 && slowest > 10 * quickest;
const timeAxis = { title: `time per inference${log ? ", log scale" : ""}`, format: showTime, log };

/** All runs share the bins, which leave out the few slowest inferences if those would squeeze the rest into one. */
function drawSpread() {
  const [forward, back] = log ? [Math.log10, (power) => 10 ** power] : [Number, Number];
  const scaled = timed.map((run) => run.samples.map(forward).filter(Number.isFinite));
  const [low, high] = extent(scaled.flatMap((values) => usualExtent(values)));
  const bins = timed.length > 1 ? 80 : 40;
  const width = (high - low || Math.abs(high) / 10 || 1) / bins;
  const series = timed.map((run, at) => {
    const counts = Array(bins).fill(0);
    for (const value of scaled[at].filter((value) => value >= low && value <= high))
      counts[Math.min(bins - 1, Math.floor((value - low) / width))] += 1;
    const edge = (bin) => back(low + bin * width);
    const points = counts.map((count, bin) => ({
      x: edge(bin + 0.5),
      y: count || null,
      span: [edge(bin), edge(bin + 1)],
    }));
    return { name: run.title, colour: run.colour, mark: "columns", points };
  });
  new Chart(byId("histogram"), {
    label: "How many inferences took how long",
    x: timeAxis,
    y: { title: "inferences", zero: true, integer: true },
    series,
    tip: ({ y, span }, { name }) => [name, `${counted(y, "inference")} of ${span.map(showTime).join(" to ")}`],
  });
  const outside = scaled.flat().filter((value) => value < low || value > high);
  const range = [...new Set(extent(outside).map((value) => showTime(back(value))))].join(" to ");
  if (outside.length) byId("histogram-note").append(` Left out: ${counted(outside.length, "outlier")}, of ${range}.`);
}

function drawInOrder() {
  const points = ({ warmup, samples, step }) => [
    ...warmup.map((y, at) => ({ x: at - warmup.length, y })),
    ...samples.map((y, at) => ({ x: at * step, y })),
  ];
  new Chart(byId("timeline"), {
    label: "The time of each inference in turn",
    x: { title: "inference", integer: true },
    y: { ...timeAxis, title: "", zero: !log, trim: true },
    series: timed.map((run) => ({ name: run.title, colour: run.colour, mark: "dots", points: points(run) })),
    rules: timed.some((run) => run.warmup.length) ? [{ name: "end of the warm-up", x: -0.5 }] : [],
    tip: ({ x, y }, { name }) => [name, `${x < 0 ? "warm-up" : `inference ${x}`}: ${showTime(y)}`],
  });
}

function drawOverTime() {
  const quantities = [...new Set(runs.flatMap((run) => Object.keys(run.overTime)))];
  const boxes = quantities.map(() => element("div"));
  byId("sustained").append(...boxes);
  quantities.forEach((quantity, at) => {
    const lines = (run) =>
      Object.entries(run.overTime[quantity] ?? {}).map(([name, points]) => ({
        name: `${run.title} ${name}`.trim(),
        mark: "line",
        points: points.map(([x, y]) => ({ x, y })),
        ...(!name && { colour: run.colour }),
      }));
    new Chart(boxes[at], {
      label: `${quantity}, over time`,
      x: { title: "seconds" },
      y: { title: quantity, zero: true, trim: true },
      series: runs.flatMap(lines),
      tip: ({ x, y }, { name }) => [name, `${quantity}: ${showNumber(y, 4)}`, `after ${showNumber(x)} s`],
    });
  });
}

function drawPhases() {
  const started = runs.filter((run) => Object.keys(run.startUp).length);
  const totals = started.map(() => 0);
  const stacked = (name) =>
    started.flatMap(({ startUp }, y) => {
      if (!(name in startUp)) return [];
      const span = [totals[y], (totals[y] += startUp[name])];
      return [{ x: span[1], y, span }];
    });
  const names = [...new Set(started.flatMap((run) => Object.keys(run.startUp)))];
  const inOrder = names.toSorted((a, b) => (a === "first_inference") - (b === "first_inference"));
  if (!started.length) return;
  new Chart(byId("phases"), {
    label: "The time to the first answer, by phase",
    x: { title: "time to the first answer", format: showTime, zero: true },
    y: { rows: started.map((run) => run.title) },
    series: inOrder.map((name) => ({ name, mark: "bars", points: stacked(name) })),
    tip: ({ y }, { name }) => [started[y].title, `${name}: ${showTime(started[y].startUp[name])}`],
  });
}

function drawRanking(box, shares, inCycles) {
  const points = shares.map(([, x, fraction], y) => ({ x, y, span: [0, x], label: `${(100 * fraction).toFixed(1)}%` }));
  new Chart(box, {
    label: "Where the time goes",
    x: { title: inCycles ? "cycles" : "mean time", zero: true, ...(!inCycles && { format: showTime }) },
    y: { rows: shares.map(([name]) => name) },
    series: [{ mark: "bars", points }],
    tip: ({ x, y, label }) => [
      shares[y][0],
      `${inCycles ? counted(Math.round(x), "cycle") : showTime(x)}, ${label} of the total`,
    ],
  });
}

if (timed.length) {
  drawSpread();
  drawInOrder();
}
if (byId("sustained")) drawOverTime();
if (byId("phases")) drawPhases();
runs.forEach((run, at) => {
  for (const kind of ["layers", "operators"])
    run[kind].forEach(
      (shares, unit) => shares.length && drawRanking(byId(`${kind}-${at}-${unit}`), shares, unit === 1),
    );
});
