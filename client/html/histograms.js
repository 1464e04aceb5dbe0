// The values of activations, with the range that was chosen for each.

function drawHistogram({ histogram: counts, seen_min: first, seen_max: last, low, high }, from, to) {
  const x = (value) => (100 * (value - from)) / (to - from || 1);
  // Tails are what a range decides about, and a linear scale would hide them.
  const peak = Math.log1p(most(counts));
  const outline = (start, end) => {
    const steps = counts.map((count, bin) => {
      const edge = (index) => x(clamp(first + ((last - first) * index) / counts.length, start, end)).toFixed(2);
      return `H${edge(bin)}V${(100 - (peak > 0 ? (94 * Math.log1p(count)) / peak : 0)).toFixed(1)}H${edge(bin + 1)}`;
    });
    return start < end ? `M${x(start)} 100${steps.join("")}V100Z` : "";
  };
  return svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": "Histogram" },
    svg("rect.chosen", { x: x(low), width: x(high) - x(low), height: 100 }),
    svg("path.kept", { d: outline(low, high) }),
    svg("path.clipped", { d: outline(from, low) + outline(high, to) }),
    svg("path.grid", { d: "M0 100H100" }),
    svg("path.edge", { d: `M${x(low)} 0V100M${x(high)} 0V100` }));
}

function histogramFigure(range) {
  const from = Math.min(range.low, range.seen_min);
  const to = Math.max(range.high, range.seen_max);
  const clipped = range.clipped_share > 0 ? `${percent(range.clipped_share)} clipped` : "none clipped";
  return html("figure", {},
    html("figcaption", {}, wrappedName(range.tensor),
      note(`${rounded(range.low)} to ${rounded(range.high)} · `,
        html(range.clipped_share >= 0.01 ? "b.bad" : "span", {}, clipped),
        range.zero_share >= 0.01 && ` · ${fixed(100 * range.zero_share, 0)}% zeros`)),
    Number.isFinite(to - from) && [
      drawHistogram(range, from, to),
      html("div.ends.note", {}, html("span", {}, rounded(from)), html("span", {}, rounded(to))),
    ]);
}

function rangesSection({ ranges }) {
  if (ranges.length === 0) return null;
  const grid = html("div.histograms");
  const pages = pager(grid, 8, histogramFigure);
  const search = html("input", { type: "search", placeholder: "Find a tensor", "aria-label": "Find a tensor", input: update });
  const order = html("select", { "aria-label": "Order", change: update },
    html("option", {}, "Most clipped first"), html("option", {}, "In running order"));
  function update() {
    const found = ranges.filter((range) => range.tensor.toLowerCase().includes(search.value.toLowerCase()));
    pages.show(order.selectedIndex === 0 ? found.sort((a, b) => b.clipped_share - a.clipped_share) : found);
  }
  update();
  return section("ranges", "Ranges",
    "The float values of each activation, counted on a log scale without exact zeros. " +
    "The lines are the ends of the chosen range, and what is red is clipped.",
    html("div.controls", {}, search, order), grid, pages.button);
}
