// The top of the page: the verdict, what to do about it, and the main figures.

function pageHeader({ model_name: name, options = {} }) {
  const settings = [["target", "target"], ["format", "format"], ["calibrate_mode", "ranges by"]]
    .filter(([key]) => options[key])
    .map(([key, words]) => `${words} ${enumWord(options[key], key)}`);
  const title = html("h1", { title: printable(name) }, name.split("/").pop() || "Model");
  return html("header", {}, title, note(["quantd report", ...settings].join(" · ")));
}

// An older release's report has no heading.
function headingOf({ verdict = {}, samples }) {
  if (verdict.heading) return verdict.heading;
  if (!verdict.passed) return "FAILED";
  return samples?.evaluation_source === "EVALUATION_SOURCE_RANDOM" ? "Unverified" : "Passed";
}

function verdictSection(report) {
  const { verdict = {}, warnings, exact_evaluation: exact, runtime, cpu_fallbacks: fallbacks = [] } = report;
  const heading = headingOf(report);
  const tone = verdict.passed ? (heading === "Passed" ? "passed" : "unverified") : "";
  const list = (tag, title, items = []) =>
    items.length > 0 && html("div", {}, html("h3", {}, title), html(tag, {}, items.map((item) => html("li", {}, item))));
  return html(`section.${tone}`, { id: "verdict" },
    html("div.headline", {}, html("h2", {}, heading), html("p", {}, verdict.summary)),
    list("ol", "What to try next", verdict.advice),
    list("ul", "Worth knowing", [runtime && `The model ran in ${runtime}.`, exact, ...warnings].filter(Boolean)),
    list("ul", "Left to the CPU", fallbacks.map(({ node, op_type: op, reason }) => `${node} (${op}): ${reason}`)));
}

const figure = (title, value, detail, tone = "") =>
  html("div", {}, html("h3", {}, title), html(`strong.${tone}`, {}, value), note(detail));

// The SQNR of the worst output that is judged, and what it had to reach.
function worstSqnr({ outputs, metrics, options = {} }) {
  const [worst] = outputs.filter((output) => !output.is_state).sort((a, b) => a.sqnr_db - b.sqnr_db);
  const floors = metrics.filter((metric) => metric.name === "sqnr_db" && metric.output === worst?.name)
    .flatMap(boundsOf).filter((bound) => bound.isLeast).map((bound) => bound.limit);
  return { reached: worst?.sqnr_db, required: floors.length > 0 ? most(floors) : options.min_sqnr };
}

function taskFigure(report) {
  const own = report.metrics.filter(isOfTask);
  const metric = own.find((each) => hasMissed(each, report)) ?? own.find((each) => each.requirements.length > 0) ?? own[0];
  return metric && figure(metric.name, metricNumber(metric, metric.value), MEANINGS.get(metric.name),
    hasMissed(metric, report) ? "bad" : "");
}

function sqnrFigure(report) {
  const { reached, required } = worstSqnr(report);
  if (!isShown(reached)) return null;
  return figure(report.outputs.length > 1 ? "SQNR of the worst output" : "SQNR of the output", decibels(reached),
    isShown(required) ? `${rounded(required)} dB required` : "none required", reached < required ? "bad" : "");
}

// A task has it among its metrics where it means something.
const showsAgreement = ({ task, accuracy, options = {} }) =>
  !task || (task === "tensor" && ("max_drop" in options || isShown(accuracy)));

function top1Figure(report) {
  const { accuracy, outputs } = report;
  if (accuracy) {
    const change = 100 * (accuracy.quantized_top1 - accuracy.float_top1);
    return figure("Top-1 accuracy", percent(accuracy.quantized_top1),
      `from ${percent(accuracy.float_top1)} (${change < 0 ? "" : "+"}${fixed(change, 1)} points), ` +
      `on ${counted(accuracy.labelled_samples, "sample")}`);
  }
  const shares = outputs.map((output) => output.top1_agreement).filter(isShown);
  return shares.length > 0 && showsAgreement(report) &&
    figure("Top-1 agreement", percent(least(shares)), shares.length > 1 ? "in the worst output" : "with the original");
}

function sizeFigure({ sizes }) {
  if (!sizes?.float_bytes) return null;
  return figure("Size", bytes(sizes.quantized_bytes),
    `${fixed((100 * sizes.quantized_bytes) / sizes.float_bytes, 0)}% of ${bytes(sizes.float_bytes)}`);
}

function speedFigure({ latency, environment }) {
  if (!(latency?.float_ms > 0 && latency.quantized_ms > 0)) return null;
  const gain = latency.float_ms / latency.quantized_ms;
  return figure("Speed", gain < 1 ? `${fixed(1 / gain, 2)}× slower` : `${fixed(gain, 2)}× faster`,
    `${rounded(latency.float_ms)} → ${rounded(latency.quantized_ms)} ms on one thread of ` +
    (environment?.cpu_name || "the server's CPU"), gain < 1 ? "bad" : "");
}

function layersFigure({ layers }) {
  if (!layers.some((layer) => layer.precision !== "PRECISION_UNSPECIFIED")) return null;
  const count = (precision) => layers.filter((layer) => layer.precision === `PRECISION_${precision}`).length;
  const rest = [
    [count("WEIGHTS_ONLY"), "weights only"],
    [count("FLOAT16"), "in float16"],
    [count("FLOAT"), "in float"],
    [layers.filter((layer) => layer.runtime_fused === false).length, "not fused by ONNX Runtime"],
  ].filter(([number]) => number).map(([number, words]) => `${whole(number)} ${words}`);
  return figure(layers.some((layer) => layer.float8) ? "Float8 layers" : "Integer layers", `${whole(count("INTEGER") + count("PREQUANTIZED"))} of ${whole(layers.length)}`,
    rest.join(", ") || "none left in float");
}

function samplesFigure({ samples }) {
  if (!samples) return null;
  const source = enumWord(samples.evaluation_source, "evaluation_source");
  const detail = {
    held_out: `held out; ${whole(samples.calibration)} more to calibrate`,
    calibration: "the calibration samples themselves",
    generated: "text that the original model wrote",
    random: "random numbers: they show that the model runs, not how well",
  }[source] ?? "given for evaluation";
  return figure("Measured on", counted(samples.evaluation, "sample"), detail, source === "random" ? "bad" : "");
}

function figuresSection(report) {
  const figures = [taskFigure, sqnrFigure, top1Figure, sizeFigure, speedFigure, layersFigure, samplesFigure]
    .map((make) => make(report)).filter(isShown);
  return figures.length > 0 && html("section", { id: "figures" }, figures);
}
