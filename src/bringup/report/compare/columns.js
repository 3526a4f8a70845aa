/** The table's columns, without those that would be empty. `read` gives what a column sorts by, or null. */
function tableColumns() {
  const statuses = Object.keys(comparison.statuses);
  const words = (title, className, read, meaning) => ({
    title,
    className,
    meaning,
    read: (row) => read(row) || null,
    show: (row) => read(row) || "",
  });
  const figures = (title, read, show, meaning, more) => ({
    title,
    className: "number",
    meaning,
    read,
    show: (row) => show(read(row), row),
    ...more,
  });
  // An accuracy column sorts its worst first, and the layers that have no figure because they are broken before those.
  const accuracy = (worstIsLeast) => ({ brokenFirst: true, sign: worstIsLeast ? 1 : -1 });
  const metric = (name) => {
    const [title, meaning] = comparison.metricTexts[name];
    const read = name === "sqnr_db" ? totalLevel : (row) => row.metrics[name];
    return figures(
      title,
      read,
      (_, row) => showMetric(row, name),
      meaning,
      accuracy(["sqnr_db", "cosine"].includes(name)),
    );
  };
  const [first, ...otherMetrics] = comparison.metrics.map(metric);
  const expected =
    comparison.method === "own-error"
      ? "The layer SQNR that rounding alone would give or, where that was not measured, the least for a correct layer of its precision. A layer well under it is a suspect."
      : "The least total SQNR that its precision and its inputs' error explain. A layer under it is a suspect.";
  const name = (row) =>
    element(
      "div",
      {},
      element("span", { className: "quiet index" }, row.status === "unpaired" ? "" : row.index),
      element("span", { className: "keeps-end" }, element("bdi", {}, row.name)),
    );
  return [
    {
      title: "layer",
      className: "name",
      read: (row) => row.index,
      show: name,
      meaning: "Its place in running order, and its name. A layer is the nodes between two compared tensors.",
    },
    { title: "status", className: "", read: (row) => statuses.indexOf(row.status), show: statusTag, brokenFirst: true },
    figures(
      "layer SQNR",
      ownLevel,
      showLevel,
      "How accurate this layer is on its own, in dB; higher is better. Both models' versions of it get the same inputs, so earlier errors do not count.",
      accuracy(true),
    ),
    figures(EXPECTED, (row) => row.expected_sqnr_db, showLevel, expected),
    first,
    words("op", "op", showOp, "Its operators. BN is batch normalisation."),
    words(
      "type",
      "",
      (row) => row.dtype,
      "The type of the candidate's tensor, or of the integers that it was quantised to.",
    ),
    words(
      "precision",
      "",
      showPrecision,
      "The coarsest number format in the layer, weights included, by which it is judged. int8 stands for 8-bit integers with or without a sign.",
    ),
    words(
      "reason",
      "reason",
      showReason,
      "Why it has that status. For an inherited error, the suspect that it came from.",
    ),
    figures(
      "time",
      (row) => row.candidate_time_us,
      showTime,
      "Its time in the candidate, from the runtime's profiler.",
      { sign: -1 },
    ),
    figures("ref. time", (row) => row.reference_time_us, showTime, "Its time in the reference.", { sign: -1 }),
    ...otherMetrics,
    words(
      "tensor",
      "op",
      (row) => row.reference !== row.name && row.reference,
      "The reference's tensor that was compared.",
    ),
  ]
    .filter((column) => column && rows.some((row) => column.read(row) !== null))
    .map((column) => ({ sign: 1, ...column }));
}

/** Under the table: its statuses and main columns, and folded away, the rest. */
function explainTable(columns) {
  const entry = (term, meaning) => [element("dt", {}, term), element("dd", {}, meaning)];
  const present = Object.entries(comparison.statuses).filter(([status]) => rows.some((row) => row.status === status));
  const explained = columns.filter((column) => column.meaning);
  const entries = (main) =>
    explained
      .filter(({ title }) => title.endsWith("SQNR") === main)
      .flatMap(({ title, meaning }) => entry(title, meaning));
  byId("key").append(
    ...entries(true),
    ...present.flatMap(([status, meaning]) => entry(statusTag({ status }), meaning)),
  );
  byId("more-key").prepend(...entries(false));
}
