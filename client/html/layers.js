// The table of layers.

function decibelColumn(title, key, help, meter) {
  const bar = (value) => html(`span.meter.${meter}`, {}, html("span", { style: { width: `${clamp(value / 0.6, 0, 100)}%` } }));
  return { title, help, numeric: true, value: (layer) => layer[key], cell: (value) => [decibels(value), meter && bar(value)] };
}

const LAYER_COLUMNS = [
  { title: "#", help: "Running order", numeric: true, value: (layer) => layer.number },
  { title: "Layer", value: (layer) => layer.name, cell: wrappedName },
  { title: "Operator", value: (layer) => layer.op_type, cell: (name) => html("span.cut", {}, name) },
  {
    title: "Precision",
    value: (layer) => layer.precision !== "PRECISION_UNSPECIFIED" && precisionWords(layer),
    cell: (words, layer) => html(`span.tag.${enumWord(layer.precision, "precision")}`, { title: printable(layer.reason) }, words),
  },
  { title: "Block", help: "The weights that share one scale", numeric: true, value: (layer) => layer.weight_block_size || null },
  {
    title: "Error share",
    help: "Its share of the error at the model's outputs, as the search predicts it",
    numeric: true,
    worstIsLargest: true,
    value: (layer) => layer.error_share,
    cell: percent,
  },
  decibelColumn("Own SQNR", "own_sqnr_db", "SQNR of this layer alone, on float inputs", "own"),
  decibelColumn("SQNR so far", "sqnr_db", "SQNR of this layer's output, with all the error before it", "so-far"),
  {
    title: "Clipped",
    help: "The largest share of values outside the range, among the tensors that it rounds",
    numeric: true,
    worstIsLargest: true,
    value: (layer) => layer.clipped_share,
    cell: (share) => html(share >= 0.01 ? "b.bad" : "span", {}, percent(share)),
  },
  decibelColumn("If alone", "sqnr_db_if_alone", "SQNR of the worst output when only this layer is quantized"),
  {
    ...decibelColumn("If in float", "sqnr_db_if_float", "SQNR of the worst output when only this layer is not quantized"),
    worstIsLargest: true,
  },
  {
    title: "Fused",
    help: "Whether ONNX Runtime made an integer kernel of it",
    value: (layer) => "runtime_fused" in layer && (layer.runtime_fused ? "yes" : "no"),
    cell: (word) => html(word === "no" ? "b.bad" : "span", {}, word),
  },
];

function layerDetails(layer, rangeOf) {
  const ranges = layer.rounded_tensors.map((name) => rangeOf.get(name)).filter(isShown);
  return [
    definitions([
      ["Name", html("span.name", {}, layer.name)],
      ["Why not integer", layer.reason],
      ["Also holds", layer.fused_nodes.length > 0 && html("span.name", {}, layer.fused_nodes.join(", "))],
      ["Composite", layer.composite],
      ["Kernel", layer.kernel],
    ]),
    ranges.length > 0 && html("div.histograms", {}, ranges.map(histogramFigure)),
  ];
}

// Gives the section, and a function that shows one layer in it.
function layersSection(layers, { ranges }) {
  if (layers.length === 0) return {};
  const rangeOf = new Map(ranges.map((range) => [range.tensor, range]));
  const table = sortableTable(LAYER_COLUMNS, layers, (layer) => layerDetails(layer, rangeOf));
  const count = html("span.note", { "aria-live": "polite" });
  const hint = "Find by name, operator, precision or reason";
  const search = html("input", { type: "search", placeholder: hint, "aria-label": hint, input: update });

  function show(found) {
    table.show(found);
    count.textContent = (found.length < layers.length ? `${whole(found.length)} of ` : "") + counted(layers.length, "layer");
  }
  function update() {
    const wanted = search.value.toLowerCase();
    show(layers.filter((layer) => [layer.name, layer.op_type, precisionWords(layer), layer.reason, ...layer.fused_nodes]
      .some((text) => text.toLowerCase().includes(wanted))));
  }
  function open(layer) {
    search.value = layer.name;
    show([layer]);
    table.body.firstChild.click();
    node.scrollIntoView({ behavior: "smooth", block: "nearest" });
  }

  const node = section("layers", "Layers", "Click a heading to sort, and a row for its details.",
    html("div.controls", {}, search, count), table.node);
  show(layers);
  return { node, open };
}
