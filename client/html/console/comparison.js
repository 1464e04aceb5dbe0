// Chosen jobs side by side.

const LOWER_IS_BETTER = new Set(["top1_drop", "kl", "score_error", "perplexity_ratio", "mel_distance", "duration_error"]);

// A, B, … Z, A2, B2, …
const letterAt = (index) => String.fromCharCode(65 + (index % 26)) + (index < 26 ? "" : Math.floor(index / 26) + 1);

// Each metric of accuracy by its name, from the output where it is worst.
function worstMetrics(report) {
  const state = new Set(report.outputs.filter((output) => output.is_state).map((output) => output.name));
  const worst = new Map();
  for (const metric of report.metrics.filter((each) => isOfTask(each) && !state.has(each.output))) {
    const gain = metric.value - worst.get(metric.name)?.value;
    if (!(LOWER_IS_BETTER.has(metric.name) ? gain <= 0 : gain >= 0)) worst.set(metric.name, metric);
  }
  // An older release's report has its SQNR only among the outputs.
  const { reached } = worstSqnr(report);
  const sqnr = report.metrics.find((metric) => metric.name === "sqnr_db" && metric.value === reached);
  if (isShown(reached)) worst.set("sqnr_db", sqnr ?? { name: "sqnr_db", value: reached, low: reached, high: reached, requirements: [] });
  return worst;
}

function comparisonPlots(columns, name) {
  const yTitle = `${name} (${LOWER_IS_BETTER.has(name) ? "lower" : "higher"} is better)`;
  const points = (xOf) => columns.flatMap(({ letter, job, report, metrics }) => {
    const [x, metric] = [xOf(report), metrics.get(name)];
    if (!(x > 0) || !Number.isFinite(metric?.value)) return [];
    const [low, high] = [metric.low, metric.high].map((end) => (Number.isFinite(end) ? end : metric.value));
    const description = `${letter}: ${modelName(job)}, ${name} ${metricNumber(metric, metric.value)}`;
    return [{ x, y: metric.value, low, high, letter, description, passed: report.verdict?.passed }];
  });
  return [
    scatterPlot("Error against size", "size, MB", yTitle, points(({ sizes }) => sizes?.quantized_bytes / 1e6)),
    scatterPlot("Error against latency", "time for one sample, ms", yTitle, points(({ latency }) => latency?.quantized_ms)),
  ];
}

function comparisonTable(columns, metricNames, remove) {
  const row = (title, cell, help) => html("tr", {}, html("th", { scope: "row", title: help }, title), columns.map((column) => html("td", {}, cell(column))));
  const metricRow = (name) => row(name, ({ metrics, report }) => {
    const metric = metrics.get(name);
    return metric && [html(hasMissed(metric, report) ? "b.bad" : "b", {}, metricNumber(metric, metric.value)),
      metric.low < metric.high && html("span.note", {}, ` ${metricNumber(metric, metric.low)} to ${metricNumber(metric, metric.high)}`)];
  }, MEANINGS.get(name));
  const optionOf = ({ report: { options = {} } }, key) => (isShown(options[key]) ? optionText(key, options[key]) : "");
  const differing = [...new Set(columns.flatMap(({ report }) => Object.keys(report.options ?? {})))].sort()
    .filter((key) => new Set(columns.map((column) => optionOf(column, key))).size > 1);
  return html("div.scroll", {}, html("table", {},
    html("thead", {}, html("tr", {}, html("td"), columns.map(({ letter, job }) => html("th.actions", { scope: "col" },
      html("span.letter", {}, letter), html("button", { "aria-label": `Remove ${letter}`, click: () => remove(job) }, "Remove"))))),
    html("tbody", {},
      row("Model", ({ job }) => wrappedName(modelName(job))),
      row("Verdict", ({ job }) => verdictTag(job)),
      metricNames.map(metricRow),
      row("Size", ({ report }) => sizeWords(report)),
      row("Latency", ({ report }) => report.latency?.quantized_ms > 0 && `${rounded(report.latency.quantized_ms)} ms (${speedUpWords(report)})`),
      row("Measured on", ({ report: { samples, environment } }) =>
        [samples && counted(samples.evaluation, "sample"), environment?.cpu_name].filter(Boolean).join(", ")),
      differing.map((key) => row(html("span.name", {}, key), (column) => wrappedName(optionOf(column, key)))))));
}

// `onChange` is called when the section itself has dropped a job.
function comparisonSection(onChange) {
  const chosen = new Map();
  const [plots, table] = [html("div.plots"), html("div")];
  const metric = html("select", { change: draw });
  const node = section("comparison", "Side by side",
    "A line through a point is its 95% interval, and a hollow point missed a requirement. The table lists the options that differ.",
    html("label.controls", {}, "Measure the error by", metric), plots, table);

  function draw() {
    node.hidden = chosen.size === 0;
    const columns = [...chosen.values()].map((each, index) => ({ ...each, letter: letterAt(index) }));
    const names = [...new Set(columns.flatMap(({ metrics }) => [...metrics.keys()]))];
    const isShared = (name) => columns.every(({ metrics }) => metrics.has(name));
    // What a job was held to says more than a share that is often exactly 1.
    const isRequired = (name) => columns.some(({ metrics }) => metrics.get(name)?.requirements.length > 0);
    const name = [metric.value, ...names.filter(isRequired), ...names].find(isShared) ?? names[0] ?? "sqnr_db";
    metric.replaceChildren(...names.map((each) => html("option", { selected: each === name && "" }, each)));
    plots.replaceChildren(...comparisonPlots(columns, name));
    table.replaceChildren(comparisonTable(columns, names, (job) => {
      drop(job);
      onChange();
      (node.hidden ? document.getElementById("jobs") : metric).focus();
    }));
  }

  function add(job, report) {
    chosen.set(jobKey(job), { job, report, metrics: worstMetrics(report) });
    draw();
  }

  function drop(job) {
    if (chosen.delete(jobKey(job))) draw();
  }

  node.hidden = true;
  return { node, add, drop, has: (job) => chosen.has(jobKey(job)) };
}
