// What the model was judged as: the task's metrics, and the samples that changed the most.

// server/summary.cc has the same words.
const MEANINGS = new Map([
  ["top1_agreement", "the share of answers that stayed the same"],
  ["top1_drop", "the points of accuracy lost"],
  ["kl", "KL divergence: how far the probabilities moved; 0 is best"],
  ["box_map", "how well the detections match the original's; 1 is best"],
  ["score_error", "how far a detection's score moved; 0 is best"],
  ["mask_iou", "how well the masks overlap the original's; 1 is best"],
  ["cosine", "how well the vectors kept their direction; 1 is best"],
  ["neighbour_recall", "the share of nearest neighbours that stayed"],
  ["rank_correlation", "how well the order was kept; 1 is best"],
  ["same_token", "the share of next tokens that stayed the same"],
  ["perplexity_ratio", "perplexity over the original's; 1 is no loss"],
  ["mel_distance", "how far the sound's spectrum moved; 0 is best"],
  ["duration_error", "by what share the sound's length changed"],
  ["sqnr_db", "signal-to-quantization-noise ratio; 6 dB more halves the error"],
  ["size_ratio", "size over the original's"],
  ["latency_ratio", "time over the original's"],
]);

const isOfTask = ({ name }) => !["sqnr_db", "size_ratio", "latency_ratio"].includes(name);

const boundsOf = ({ requirements }) =>
  requirements.map((text) => ({ isLeast: text.includes(">="), limit: Number(text.split("=")[1]) }));

const hasMissed = (metric, { verdict }) => !verdict?.passed &&
  boundsOf(metric).some(({ isLeast, limit }) => !(isLeast ? metric.value >= limit : metric.value <= limit));

function metricNumber({ name }, value) {
  if (name === "sqnr_db") return decibels(value);
  // A cosine says all in its last digits.
  return value > 0.99 && value < 1.01 ? String(Number(value.toPrecision(5))) : rounded(value);
}

function metricsSection(report) {
  const state = new Set(report.outputs.filter((output) => output.is_state).map((output) => output.name));
  const metrics = report.metrics.filter((metric) => metric.requirements.length > 0 || !state.has(metric.output));
  if (metrics.length === 0) return null;
  const table = sortableTable([
    { title: "#", numeric: true, value: (metric) => metric.number },
    { title: "Metric", value: (metric) => metric.name },
    { title: "Output", value: ({ output, part }) => (part ? `${output} [${part}]` : output || null), cell: wrappedName },
    {
      title: "Value",
      numeric: true,
      value: (metric) => metric.value,
      cell: (value, metric) => html(hasMissed(metric, report) ? "b.bad" : "b", {}, metricNumber(metric, value)),
    },
    {
      title: "95% interval",
      help: "Where the value is likely to lie on more samples of the same kind",
      numeric: true,
      value: (metric) => metric.low < metric.high && metric.low,
      cell: (low, metric) => `${metricNumber(metric, low)} to ${metricNumber(metric, metric.high)}`,
    },
    { title: "Required", value: ({ name, requirements }) => requirements.map((text) => text.replace(name, "")).join(", ") || null },
    { title: "Meaning", value: (metric) => MEANINGS.get(metric.name), cell: (words) => html("span.note", {}, words) },
  ], numbered(metrics));
  return section("metrics", `Task: ${report.task}`,
    [report.task_reason && `Why: ${report.task_reason}. `, "Each metric compares with the original model."], table.node);
}

// The golden angle keeps the hues of classes with near numbers apart.
const classColour = (label) => ({ color: `hsl(${(215 + 137.5 * label) % 360} 65% 50%)` });

const finiteBoxes = (drawing) =>
  (drawing?.boxes ?? []).filter((box) => [box.left, box.top, box.right, box.bottom].every(Number.isFinite));

// The report has no image, so one frame holds the origin and the boxes, be they in pixels or from 0 to 1.
function frameOf(samples) {
  const size = (box) => most([box.left, box.top, box.right, box.bottom].map(Math.abs));
  const originals = samples.flatMap((sample) => finiteBoxes(sample.original));
  // A ruined box far outside would shrink all the others to dots.
  const reach = originals.length > 0 ? 3 * most(originals.map(size)) : Infinity;
  const boxes = originals.concat(samples.flatMap((sample) => finiteBoxes(sample.quantized)).filter((box) => size(box) <= reach));
  const span = (ends) => [least([0, ...ends]), most([1, ...ends])];
  const [left, right] = span(boxes.flatMap((box) => [box.left, box.right]));
  const [top, bottom] = span(boxes.flatMap((box) => [box.top, box.bottom]));
  const scale = 100 / Math.max(right - left, bottom - top);
  return { x: (value) => (value - left) * scale, y: (value) => (value - top) * scale, right, bottom };
}

function drawBoxes(drawing, { x, y, right, bottom }) {
  return svg("svg", { viewBox: `-2 -2 ${x(right) + 4} ${y(bottom) + 4}`, role: "img", "aria-label": "Boxes" },
    finiteBoxes(drawing).map((box) => {
      const [x1, x2] = [x(box.left), x(box.right)].sort((a, b) => a - b);
      const [y1, y2] = [y(box.top), y(box.bottom)].sort((a, b) => a - b);
      return svg("g", { style: classColour(box.label) },
        svg("rect", { x: x1, y: y1, width: x2 - x1, height: y2 - y1 }),
        svg("text", { x: x1 + 1, y: y1 + 4.5 }, `${box.label}: ${fixed(box.score, 2)}`));
    }));
}

function drawMask({ mask_runs: runs, mask_width: width }) {
  const outlines = new Map();
  let pixel = 0;
  for (let index = 0; index + 1 < runs.length; index += 2) {
    // A run may go on in the next row.
    for (const end = pixel + runs[index + 1]; pixel < end;) {
      const length = Math.min(end - pixel, width - (pixel % width));
      const strip = `M${pixel % width} ${Math.floor(pixel / width)}h${length}v1h${-length}z`;
      outlines.set(runs[index], (outlines.get(runs[index]) ?? "") + strip);
      pixel += length;
    }
  }
  return svg("svg", { viewBox: `0 0 ${width} ${Math.ceil(pixel / width)}`, role: "img", "aria-label": "Mask" },
    [...outlines].filter(([label]) => label > 0)
      .map(([label, d]) => svg("path", { d, style: classColour(label) }, svg("title", {}, `class ${label}`))));
}

// Token ids stand in for the text of a folder without a tokenizer.
const passageText = (passage) => passage?.text || (passage?.tokens ?? []).join(" ");

// The page shows control characters as escapes, but a passage's line breaks are meant.
const withBreaks = (text) => text.split("\n").flatMap((line, index) => (index > 0 ? [html("br"), line] : [line]));

function continuationsSection({ continuations }) {
  if (continuations.length === 0) return null;
  const side = (title, passage, other) => {
    const [own, theirs] = [passage, other].map((each) => [...passageText(each)]);
    const parting = own.findIndex((character, index) => character !== theirs[index]);
    const shared = parting < 0 ? own.length : parting;
    return html("div", {}, html("h3", {}, title), html("p.passage", {},
      withBreaks(own.slice(0, shared).join("")), parting >= 0 && html("mark", {}, withBreaks(own.slice(shared).join("")))));
  };
  return section("continuations", "Continuations",
    "Each model takes its likeliest token. They are marked from where they part, as even close models do at a near tie.",
    html("div.samples", {}, continuations.map(({ prompt, original, quantized }) => html("figure", {},
      html("figcaption.passage.note", {}, withBreaks(passageText(prompt))),
      html("div.pair", {}, side("Original", original, quantized), side("Quantized", quantized, original))))));
}

function worstSamplesSection({ worst_samples: samples }) {
  if (samples.length === 0) return null;
  const hasMasks = samples.some((sample) => sample.original?.mask_width > 0);
  const frame = frameOf(samples);
  const side = (title, drawing) =>
    html("div", {}, html("h3", {}, title), drawing?.mask_width > 0 ? drawMask(drawing) : drawBoxes(drawing, frame));
  return section("worst", "The samples that changed the most",
    hasMasks ? "Each class has a colour, and class 0 is blank." : "Each box has its class and its score. All are drawn to one scale.",
    html("div.samples", {}, samples.map((sample) => html("figure", {},
      html("figcaption", {}, wrappedName(sample.name), note(`${hasMasks ? "mask_iou" : "box_map"} ${rounded(sample.value)}`)),
      html("div.pair", {}, side("Original", sample.original), side("Quantized", sample.quantized))))));
}
