// The list of jobs, and the page as a whole.

const REFRESH_MS = 1000;

const trouble = html("section", { id: "trouble", role: "alert", hidden: "" });
const hint = "Find by model or job id";
const search = html("input", { type: "search", placeholder: hint, "aria-label": hint, input: () => turnTo([""]) });
const stateFilter = html("select", { "aria-label": "State", change: () => turnTo([""]) }, html("option", { value: "" }, "any state"),
  ["queued", "running", "completed", "failed", "cancelled"].map((state) => html("option", {}, state)));
const position = html("span.note");
// These stay focusable at either end, where `disabled` would drop the focus.
const newer = html("button.more", { click: () => pages.length > 1 && turnTo(pages.slice(0, -1)) }, "Newer");
const older = html("button.more", { click: () => nextPage && turnTo([...pages, nextPage]) }, "Older");
const rowsBody = html("tbody");
const empty = html("p.empty", { hidden: "" });
const jobsSection = html("section", { id: "jobs", tabindex: -1, "aria-label": "Jobs" },
  html("div.controls", {}, search, stateFilter, html("span.note", {}, "Tick completed jobs to set them side by side.")),
  html("div.scroll", {}, html("table", {}, html("thead", {}, html("tr", {},
    ["Compare", "Model", "State", "Verdict", "Size", "Speed-up", "Actions"].map((title) =>
      html(["Size", "Speed-up"].includes(title) ? "th.number" : "th", { scope: "col" }, title)))), rowsBody)),
  empty, html("div.controls.paging", {}, position, newer, older));
const comparison = comparisonSection(refresh);

let pages = [""]; // The token of each page, up to the one that is shown.
let nextPage = "";
let rows = new Map();
let latestRequest = 0;
let timer;

function turnTo(newPages) {
  [pages, nextPage] = [newPages, ""];
  refresh();
}

function showJobs({ jobs, searched, next }) {
  const old = rows;
  rows = new Map(jobs.map((job) => [jobKey(job), old.get(jobKey(job)) ?? jobRow(job, comparison, refresh)]));
  for (const [key, { node }] of old) {
    if (rows.has(key)) continue;
    if (node.contains(document.activeElement)) jobsSection.focus();
    node.remove();
  }
  // Moving a row would take the focus from it, and jobs keep their order.
  jobs.forEach((job, index) => {
    const row = rows.get(jobKey(job));
    row.update(job);
    if (!row.node.isConnected) rowsBody.insertBefore(row.node, rowsBody.children[index] ?? null);
  });
  nextPage = next;
  empty.hidden = jobs.length > 0;
  empty.textContent = next ? `None of these ${whole(searched)} jobs matches. There are older ones.`
    : search.value || stateFilter.value || pages.length > 1 ? "No job matches." : "There are no jobs yet.";
  position.textContent = `Page ${pages.length}, ${counted(jobs.length, "job")}`;
  newer.setAttribute("aria-disabled", pages.length === 1);
  older.setAttribute("aria-disabled", !next);
}

function showTrouble(error) {
  trouble.hidden = !error;
  jobsSection.classList.toggle("stale", Boolean(error));
  // A screen reader would repeat it at each try.
  if (!error || trouble.dataset.message === error.message) return;
  trouble.dataset.message = error.message;
  trouble.replaceChildren(html("h2.bad", {}, error.heading ?? "Error"), html("p", {}, error.message),
    note("The list below is as it was last seen. This page keeps trying."));
}

async function refresh() {
  clearTimeout(timer);
  const [request, start] = [++latestRequest, performance.now()];
  const found = await findJobs({ state: stateFilter.value, text: search.value, page: pages.at(-1) }).catch((error) => error);
  if (request !== latestRequest) return;
  const hasFailed = found instanceof Error;
  showTrouble(hasFailed && found);
  if (!hasFailed) showJobs(found);
  // A long search must not keep the server busy, nor must a page that nobody sees.
  const pause = hasFailed ? REFRESH_MS : Math.max(REFRESH_MS, 4 * (performance.now() - start));
  if (!document.hidden) timer = setTimeout(refresh, pause);
}

document.addEventListener("visibilitychange", refresh);
document.body.append(html("main", {}, trouble, jobsSection, comparison.node));
refresh();
