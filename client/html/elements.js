// Building the page. Strings only ever become text nodes or attribute values,
// and the page's policy makes the browser refuse to parse any as HTML.

const isShown = (value) => value !== undefined && value !== null && value !== false;

// Shows characters that are invisible or would reorder the text around them.
const printable = (text) =>
  String(text).replace(/[\p{Cc}\p{Cf}]/gu, (c) => `\\u${c.codePointAt(0).toString(16).padStart(4, "0")}`);

function fill(node, classes, attributes, children) {
  node.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (name === "style") Object.assign(node.style, value);
    else if (isShown(value)) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity).filter(isShown)) {
    node.append(child instanceof Node ? child : printable(child));
  }
  return node;
}

// html("td.name.cut", {title, click() {}}, ...children)
function html(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), classes, attributes, children);
}

function svg(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, attributes, children);
}

const note = (...children) => html("p.note", {}, children);

// Layers often differ only in the middle or at the end of a long path, so a name wraps instead of being cut.
function wrappedName(name) {
  const shown = name.length > 200 ? `${name.slice(0, 100)}…${name.slice(-100)}` : name;
  return html("span.name.wrapped", { title: printable(name) }, shown.split(/(?<=[/.])/).map((part) => [part, html("wbr")]));
}

const section = (id, title, explanation, ...children) =>
  html("section", { id }, html("h2", {}, title), note(explanation), children);
const definitions = (pairs) =>
  html("dl", {}, pairs.filter(([, value]) => value).map(([term, value]) => [html("dt", {}, term), html("dd", {}, value)]));

// Fills `parent` a part at a time, so that a list of any length opens at once.
function pager(parent, firstCount, render) {
  let items = [];
  let shown = 0;
  const nextCount = () => Math.min(items.length - shown, 8 * firstCount);
  const button = html("button.more", { click: () => extend(nextCount()) });
  function extend(count) {
    parent.append(...items.slice(shown, shown + count).map(render));
    shown = Math.min(shown + count, items.length);
    button.hidden = shown === items.length;
    button.textContent = `Show ${whole(nextCount())} more (${whole(shown)} of ${whole(items.length)} shown)`;
  }
  function show(newItems) {
    [items, shown] = [newItems, 0];
    parent.replaceChildren();
    extend(firstCount);
  }
  return { button, show };
}

// A column has a title, a row's value (undefined if it has none) and optionally
// `cell`, `help`, `numeric` and `worstIsLargest`. Empty columns are left out.
// `details` makes what a click on a row opens.
function sortableTable(allColumns, allRows, details) {
  const columns = allColumns.filter((column) => allRows.some((row) => isShown(column.value(row))));
  const body = html("tbody");
  const pages = pager(body, 15, renderRow);
  const collator = new Intl.Collator("en", { numeric: true });
  let rows = allRows;
  let order = { column: columns[0], descending: false };
  const headers = columns.map((column) =>
    html(column.numeric ? "th.number" : "th", { scope: "col", title: column.help, click: () => sortBy(column) },
      html("button", {}, column.title)));

  function renderRow(row) {
    const cells = columns.map((column) => {
      const value = column.value(row);
      return html(column.numeric ? "td.number" : "td", {}, isShown(value) && (column.cell?.(value, row) ?? value));
    });
    if (!details) return html("tr", {}, cells);
    const line = html("tr.opens", { tabindex: 0, click: toggle, keydown: (event) => event.key === "Enter" && toggle() }, cells);
    function toggle() {
      if (!line.classList.toggle("opened")) return line.nextSibling.remove();
      line.after(html("tr.details", {}, html("td", { colspan: columns.length }, details(row))));
    }
    return line;
  }

  function sortBy(column) {
    order = { column, descending: order.column === column ? !order.descending : Boolean(column.worstIsLargest) };
    show(rows);
  }

  function show(newRows) {
    rows = newRows;
    const { column, descending } = order;
    const compare = column.numeric ? (a, b) => a - b : collator.compare;
    const valued = rows.filter((row) => isShown(column.value(row)));
    valued.sort((a, b) => (descending ? -1 : 1) * compare(column.value(a), column.value(b)));
    pages.show(valued.concat(rows.filter((row) => !isShown(column.value(row)))));
    for (const header of headers) header.removeAttribute("aria-sort");
    headers[columns.indexOf(column)].setAttribute("aria-sort", descending ? "descending" : "ascending");
  }

  show(rows);
  const table = html("table", {}, html("thead", {}, html("tr", {}, headers)), body);
  return { node: html("div", {}, html("div.scroll", {}, table), pages.button), show, body };
}
