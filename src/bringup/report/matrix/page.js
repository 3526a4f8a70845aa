const timedRows = await pageData("chart-data");
const DEVICE_COLOURS = { cpu: "#475467", gpu: colours.warn, npu: colours.accent };
const inMilliseconds = (microseconds) => `${showNumber(microseconds / 1e3, 4)} ms`; // as in the table

if (timedRows.length) {
  const devices = [...new Set(timedRows.flatMap((row) => Object.keys(row.times)))];
  const points = (device) =>
    timedRows.flatMap((row, y) => {
      const x = row.times[device];
      return device in row.times ? [{ x, y, span: row.intervals[device] ?? [x, x], item: row }] : [];
    });
  // Dots, since a bar's length means nothing on a logarithmic axis.
  new Chart(byId("times"), {
    label: "Each model's time on each device",
    x: { title: "median time, log scale; left is faster", log: true, format: inMilliseconds },
    y: { rows: timedRows.map((row) => row.name) },
    series: devices.map((device) => ({
      name: device.toUpperCase(),
      colour: DEVICE_COLOURS[device] ?? colours.time,
      mark: "intervals",
      points: points(device),
    })),
    tip: ({ item }) => [
      item.name,
      ...Object.entries(item.times).map(([device, time]) => `${device.toUpperCase()}: ${inMilliseconds(time)}`),
    ],
    onChoose: (row) => reveal(row.name),
  });
}

const reveal = linkedDetails("model");
