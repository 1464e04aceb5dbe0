// Error along the network. Each series is one path, however many layers there are.

const CHART = { height: 300, left: 44, right: 56, top: 8, bottom: 24 };

const isUnrounded = (layer) => ["PRECISION_FLOAT", "PRECISION_FLOAT16", "PRECISION_WEIGHTS_ONLY"].includes(layer.precision);

// Figures beyond the axis, such as those of exact or ruined layers, lie on its ends.
function decibelAxis(layers, output) {
  const values = layers.flatMap((layer) => [layer.sqnr_db, layer.own_sqnr_db]).concat(output.reached, output.required)
    .filter((value) => isShown(value) && value < 100);
  const low = clamp(Math.floor(least(values) / 10) * 10, -40, 0);
  const high = clamp(Math.ceil(most(values) / 10) * 10, 20, 100);
  const step = high - low > 80 ? 20 : 10;
  const ticks = [];
  for (let tick = Math.ceil(low / step) * step; tick <= high; tick += step) ticks.push(tick);
  return { low, high, ticks };
}

function layerTicks(count, width) {
  const wanted = Math.max(1, count / (width / 80));
  const power = 10 ** Math.floor(Math.log10(wanted));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= wanted);
  const ticks = [1];
  for (let tick = Math.max(step, 2); tick <= count; tick += step) ticks.push(tick);
  return ticks;
}

function drawErrors(layers, output, ranked, width) {
  const { height, left, right, top, bottom } = CHART;
  const axis = decibelAxis(layers, output);
  const pitch = (width - left - right) / layers.length;
  const x = (number) => left + (number - 0.5) * pitch;
  const y = (value) =>
    top + ((axis.high - clamp(value, axis.low, axis.high)) / (axis.high - axis.low)) * (height - top - bottom);
  const points = (key) => layers.filter((layer) => isShown(layer[key]))
    .map((layer) => `${x(layer.number).toFixed(1)} ${y(layer[key]).toFixed(1)}`);
  const level = (selector, value, x1, x2) => svg(selector, { x1, x2, y1: y(value), y2: y(value) });
  const bands = layers.filter(isUnrounded).map((layer) => `M${x(layer.number)} ${top}V${height - bottom}`);
  const soFar = points("sqnr_db");
  const marked = ranked.slice(0, 3);
  const isCrowded = (layer) => marked.some((other) => other.number > layer.number &&
    Math.hypot(x(other.number) - x(layer.number), y(other.own_sqnr_db) - y(layer.own_sqnr_db)) < 24);

  return svg("svg", { width: "100%", height, role: "img", "aria-label": "SQNR of each layer; the table has the figures" },
    svg("path.floats", { d: bands.join(""), "stroke-width": Math.max(pitch, 1) }),
    axis.ticks.map((tick) => [
      level("line.grid", tick, left, width),
      svg("text", { x: left - 8, y: y(tick) + 4, "text-anchor": "end" },
        fixed(tick, 0), tick === axis.ticks.at(-1) && " dB"),
    ]),
    layerTicks(layers.length, width).map((tick) =>
      svg("text", { x: x(tick), y: height - 6, "text-anchor": "middle" }, whole(tick))),
    // The requirement holds only here: inner layers are often noisier than the output.
    isShown(output.required) && level("line.required", output.required, width - 40, width),
    isShown(output.reached) && [
      svg(output.reached < output.required ? "circle.reached.bad" : "circle.reached", { cx: width - 20, cy: y(output.reached), r: 5 }),
      svg("text", { x: width - 20, y: height - 6, "text-anchor": "middle" }, "output"),
    ],
    svg("path.own", { d: points("own_sqnr_db").map((point) => `M${point}h0`).join(""), "stroke-width": clamp(pitch, 2.5, 6) }),
    soFar.length > 0 && svg("path.so-far", { d: `M${soFar.join("L")}h0` }),
    marked.map((layer, place) => isShown(layer.own_sqnr_db) && [
      svg("circle.ring", { cx: x(layer.number), cy: y(layer.own_sqnr_db), r: 6 }),
      svg("text.rank", { x: x(layer.number) + (isCrowded(layer) ? -16 : 9), y: y(layer.own_sqnr_db) + 4 }, place + 1),
    ]));
}

function errorPlot(layers, output, ranked, openLayer) {
  const tip = html("div.tip", { hidden: "" });
  const pointer = svg("line.pointer", { y1: CHART.top, y2: CHART.height - CHART.bottom, hidden: "" });
  const showPointer = (shown) => [tip, pointer].forEach((node) => node.toggleAttribute("hidden", !shown));
  const plot = html("div.plot", {
    style: { height: `${CHART.height}px` },
    pointermove: describe,
    pointerleave: () => showPointer(false),
    click: (event) => openLayer(layerAt(event).layer),
  });

  // Where layers are closer than a pointer can tell apart, the worst of them.
  function layerAt(event) {
    const box = plot.getBoundingClientRect();
    const pitch = (box.width - CHART.left - CHART.right) / layers.length;
    const index = (offset) =>
      clamp(Math.floor((event.clientX + offset - box.left - CHART.left) / pitch), 0, layers.length - 1);
    const reach = pitch < 3 ? 3 : 0;
    const layer = layers.slice(index(-reach), index(reach) + 1)
      .reduce((a, b) => ((b.own_sqnr_db ?? Infinity) < (a.own_sqnr_db ?? Infinity) ? b : a));
    return { layer, x: CHART.left + (layer.number - 0.5) * pitch, width: box.width };
  }

  function describe(event) {
    const { layer, x, width } = layerAt(event);
    pointer.setAttribute("transform", `translate(${x})`);
    Object.assign(tip.style, x < width / 2 ? { left: `${x + 12}px`, right: "" } : { left: "", right: `${width - x + 12}px` });
    tip.replaceChildren(wrappedName(layer.name), note(`${layer.op_type}, ${precisionWords(layer)}`), definitions([
      ["So far", isShown(layer.sqnr_db) && decibels(layer.sqnr_db)],
      ["Its own", isShown(layer.own_sqnr_db) && decibels(layer.own_sqnr_db)],
    ]));
    showPointer(true);
  }

  new ResizeObserver(() => {
    const chart = drawErrors(layers, output, ranked, plot.clientWidth);
    chart.append(pointer);
    plot.replaceChildren(chart, tip);
  }).observe(plot);
  return plot;
}

function errorSection(layers, report, openLayer) {
  const has = (key) => layers.some((layer) => isShown(layer[key]));
  if (!has("sqnr_db") && !has("own_sqnr_db")) return null;
  const blamed = layers.filter((layer) => layer.error_share > 0).sort((a, b) => b.error_share - a.error_share);
  // A layer that fell back has the error that it would have added, but does no harm now.
  const noisy = layers.filter((layer) => layer.own_sqnr_db < 200 && !isUnrounded(layer))
    .sort((a, b) => a.own_sqnr_db - b.own_sqnr_db);
  const byShare = blamed.length > 0;
  const ranked = (byShare ? blamed : noisy).slice(0, 5);
  const output = worstSqnr(report);
  const key = (selector, d, width, words) => html("span", {},
    svg("svg", { width: 16, height: 12 }, svg(selector, { d, "stroke-width": width })), words);
  const legend = html("div.legend.note", {},
    has("sqnr_db") && key("path.so-far", "M1 6H15", 2, "All the error so far"),
    has("own_sqnr_db") && key("path.own", "M8 6h0", 6, "Each layer's own error"),
    isShown(output.required) && key("path.required", "M2 6H16", 1.5, "Required of the output"),
    layers.some(isUnrounded) && key("path.floats", "M2 6H14", 12, "Computed in float"));
  const ranking = ranked.length > 0 && html("div.ranking", {},
    html("h3", {}, byShare ? "Most of the error at the outputs" : "Most error of their own"),
    ranked.map((layer, place) => html("button", { click: () => openLayer(layer) },
      html("span.place", {}, place + 1), wrappedName(layer.name),
      html("b.number", {}, byShare ? percent(layer.error_share) : decibels(layer.own_sqnr_db)),
      html("span.note.cut", {}, `${layer.op_type} · ${precisionWords(layer)}`,
        layer.clipped_share >= 0.001 && ` · ${percent(layer.clipped_share)} clipped`))));
  return section("errors", "Error along the network",
    "Signal-to-noise ratio of each layer, in running order. Higher is better, and each 6 dB halves the error.",
    html("div.beside", {}, html("div", {}, legend, errorPlot(layers, output, ranked, openLayer)), ranking));
}
