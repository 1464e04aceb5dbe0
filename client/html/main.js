// The remaining sections, and the page as a whole.

function outputsSection(report) {
  const { outputs, tolerance, task, options = {} } = report;
  if (outputs.length === 0) return null;
  const number = (title, key, cell, worstIsLargest) => ({ title, numeric: true, value: (row) => row[key], cell, worstIsLargest });
  const table = sortableTable([
    number("#", "number"),
    { title: "Output", value: (output) => output.name, cell: wrappedName },
    number("SQNR", "sqnr_db", decibels),
    number("Cosine", "cosine", (value) => fixed(value, 5)),
    number("Largest error", "max_abs_error", rounded, true),
    ...(showsAgreement(report) ? [number("Top-1 agreement", "top1_agreement", percent)] : []),
    { title: "Role", value: (output) => output.is_state && "state for the next run, not judged" },
  ], numbered(outputs));
  const isAsked = ["atol", "rtol", "err_rate"].some((key) => key in options);
  const isRequired = isAsked && !(options.err_rate < 0);
  const within = tolerance?.tensors > 0 && (isAsked || !task) &&
    ` ${whole(tolerance.passed_tensors)} of ${counted(tolerance.tensors, "tensor")} came within ` +
    `atol ${rounded(tolerance.atol)} and rtol ${rounded(tolerance.rtol)}${isRequired ? "" : ", which was not required"}.`;
  return section("outputs", "Outputs", ["Against the original model, in ONNX Runtime.", within], table.node);
}

function timeSection({ stages }) {
  if (stages.length === 0) return null;
  const total = stages.reduce((sum, stage) => sum + stage.seconds, 0);
  const longest = most(stages.map((stage) => stage.seconds)) || 1;
  return section("time", "Time", `${fixed(total, 2)} s on the server.`, html("div.times", {}, stages.map((stage) => [
    html("span", {}, enumWord(stage.stage, "stage")),
    html("span.bar", { style: { width: `${(100 * stage.seconds) / longest}%` } }),
    html("span.number", {}, `${fixed(stage.seconds, 2)} s`),
  ])));
}

function optionsSection({ options = {} }) {
  const pairs = Object.entries(options).filter(([, value]) => value.length !== 0)
    .map(([key, value]) => [key, html("span.name", {}, optionText(key, value))]).sort(([a], [b]) => a.localeCompare(b));
  return pairs.length > 0 &&
    html("section", { id: "options" }, html("details", {}, html("summary", {}, html("h2", {}, "Options in force")), definitions(pairs)));
}

function pageFooter({ environment = {} }) {
  const parts = [
    ["quantd ", environment.quantd_version],
    ["ONNX Runtime ", environment.onnxruntime_version],
    ["oneDNN ", environment.onednn_version],
    ["", environment.cpu_name],
    ["", environment.cpu_isa],
  ];
  return html("footer.note", {}, parts.filter(([, value]) => value).map((part) => part.join("")).join(" · "));
}

const numbered = (rows) => rows.map((row, index) => ({ ...row, number: index + 1 }));

function renderPage(report) {
  const layers = numbered(report.layers);
  const table = layersSection(layers, report);
  document.title = `${printable(headingOf(report))}: ${printable(report.model_name) || "quantd report"}`;
  document.body.append(html("main", {},
    pageHeader(report), verdictSection(report), figuresSection(report), metricsSection(report),
    worstSamplesSection(report), continuationsSection(report),
    errorSection(layers, report, table.open), table.node, rangesSection(report),
    outputsSection(report), timeSection(report), optionsSection(report), pageFooter(report)));
}

// An older release's report lacks these lists.
renderPage({ metrics: [], worst_samples: [], continuations: [], ...JSON.parse(document.getElementById("report").textContent) });
