// A scatter plot with a letter at each point.

// Round numbers that span the values.
function ticksFor(values) {
  const [low, high] = [least(values), most(values)];
  const span = high - low || Math.abs(high) || 1;
  const power = 10 ** Math.floor(Math.log10(span / 4));
  const step = power * [1, 2, 5, 10].find((factor) => span / (power * factor) <= 5);
  const first = Math.floor(low / step);
  const count = Math.max(Math.ceil(high / step) - first, 1);
  return Array.from({ length: count + 1 }, (_, index) => Number(((first + index) * step).toPrecision(12)));
}

// A point has x, y, the interval from low to high, a letter, a description, and whether it passed.
function scatterPlot(title, xTitle, yTitle, points) {
  if (points.length === 0) return html("figure", {}, html("h3", {}, title), note("No chosen job has both figures."));
  const [width, height, left, top, right, bottom] = [520, 280, 64, 12, 500, 238];
  const xTicks = ticksFor([0, ...points.map((point) => point.x)]);
  const yTicks = ticksFor(points.flatMap((point) => [point.y, point.low, point.high]));
  const scale = (ticks, from, to) => (value) => from + ((to - from) * (value - ticks[0])) / (ticks.at(-1) - ticks[0]);
  const [toX, toY] = [scale(xTicks, left, right), scale(yTicks, bottom, top)];
  const label = (x, y, anchor, text, more) => svg("text", { x, y, "text-anchor": anchor, ...more }, text);

  function mark(point, index) {
    const [x, y] = [toX(point.x), toY(point.y)];
    // The letters of points that lie together go in a row.
    const before = points.slice(0, index).filter((other) => Math.hypot(toX(other.x) - x, toY(other.y) - y) < 12).length;
    return svg(point.passed ? "g.point" : "g.point.missed", {}, svg("title", {}, point.description),
      svg("line", { x1: x, x2: x, y1: toY(point.low), y2: toY(point.high) }), svg("circle", { cx: x, cy: y, r: 4 }),
      label(x + 8 + 11 * before, y + 4, "start", point.letter));
  }

  return html("figure", {}, html("h3", {}, title),
    svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${title}. The table below has the same figures.` },
      yTicks.map((tick) => [svg("line.grid", { x1: left, x2: right, y1: toY(tick), y2: toY(tick) }),
        label(left - 8, toY(tick) + 4, "end", minus(String(tick)))]),
      xTicks.map((tick) => [svg("line.grid", { x1: toX(tick), x2: toX(tick), y1: top, y2: bottom }),
        label(toX(tick), bottom + 16, "middle", tick)]),
      label((left + right) / 2, height - 4, "middle", xTitle),
      label(0, 0, "middle", yTitle, { transform: `translate(10 ${(top + bottom) / 2}) rotate(-90)` }),
      points.map(mark)));
}
