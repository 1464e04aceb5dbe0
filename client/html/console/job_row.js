// One row of the list. Its controls stay while its text changes, so that the keyboard keeps its place.

const modelName = (job) => job.model_name || "(no name)";
const stateOf = (job) => enumWord(job.state, "job_state");

function verdictTag({ verdict }) {
  if (!verdict) return null;
  const tone = !verdict.passed ? "failed" : verdict.heading === "Unverified" ? "unverified" : "passed";
  return html(`span.tag.${tone}`, { title: printable(verdict.summary) }, tone === "failed" ? "missed a requirement" : tone);
}

const sizeWords = ({ sizes }) =>
  sizes?.float_bytes > 0 && `${bytes(sizes.quantized_bytes)} (${fixed((100 * sizes.quantized_bytes) / sizes.float_bytes, 0)}%)`;

const speedUpWords = ({ latency }) => latency?.quantized_ms > 0 && `${fixed(latency.float_ms / latency.quantized_ms, 2)}×`;

function stateWords(job) {
  const state = stateOf(job);
  const { stage, step, done, total, seconds_left: left } = job.progress ?? {};
  const isUnderWay = state === "running" && stage && stage !== "STAGE_UNSPECIFIED";
  const detail = isUnderWay
    ? [enumWord(stage, "stage"), step, left > 0 && (left < 90 ? `${Math.ceil(left)} s left` : `${Math.round(left / 60)} min left`)]
    : [state === "failed" && job.error?.message.replace(/(?<=^.{200}).+/s, "…"), job.cached && "from the cache"];
  return [
    html(`span.tag.${state}`, {}, state),
    isUnderWay && total > 0 && html("progress", { value: done, max: total, "aria-label": "Progress of this step" }),
    html("span.note.detail", {}, detail.filter(Boolean).join(", ")),
  ];
}

// `refresh` reads the list again.
function jobRow(firstSeen, comparison, refresh) {
  let job = firstSeen;
  let report;
  let isLoading = false;
  let lastShown;
  const cells = { state: html("td"), verdict: html("td"), size: html("td.number"), speedUp: html("td.number") };
  const show = (cell, content) => {
    cell.replaceChildren();
    fill(cell, [], {}, [content]);
  };
  const about = (verb) => printable(`${verb}: ${modelName(job)}, job ${job.id.slice(0, 8)}`);
  const action = (verb, run) => html("button", { "aria-label": about(verb), click: () => run().catch(showError) }, verb);

  const choice = html("input", { type: "checkbox", "aria-label": about("Compare"), change: () => (choice.checked ? comparison.add(job, report) : comparison.drop(job)) });
  const open = html("a", { href: `${jobPath(job)}/report`, target: "_blank", "aria-label": about("Report") }, "Report");
  const files = action("Files", () => showFiles(job));
  const why = action("Error", async () => showDialog("Why the job failed", html("p", {}, job.error.message)));
  const cancel = action("Cancel", async () => {
    if (!await confirmAction("Cancel", job, "Its work so far is lost.")) return;
    await call(`${jobPath(job)}/cancel`, "POST");
    await refresh();
  });
  const remove = action("Delete", async () => {
    if (!await confirmAction("Delete", job, "The server forgets it, with its report and its model.")) return;
    await call(jobPath(job), "DELETE");
    comparison.drop(job);
    await refresh();
  });

  async function loadReport() {
    isLoading = true;
    try {
      report = await call(`${jobPath(job)}/figures`);
      show(cells.size, sizeWords(report));
      show(cells.speedUp, speedUpWords(report));
      choice.hidden = false;
    } catch (error) {
      show(cells.size, html("span.note", { title: printable(error.message) }, "not available"));
    }
    isLoading = false;
  }

  function update(now) {
    job = now;
    const state = stateOf(job);
    // Or text could not be selected.
    if (JSON.stringify(job) !== lastShown) {
      show(cells.state, stateWords(job));
      show(cells.verdict, verdictTag(job));
      lastShown = JSON.stringify(job);
    }
    why.hidden = state !== "failed";
    choice.hidden = !report;
    choice.checked = comparison.has(job);
    open.hidden = files.hidden = state !== "completed";
    remove.hidden = state === "queued" || state === "running";
    if (!remove.hidden && document.activeElement === cancel) (open.hidden ? remove : open).focus();
    cancel.hidden = !remove.hidden;
    if (state === "completed" && !report && !isLoading) loadReport();
  }

  const created = new Date(job.create_time).toLocaleString("en", { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" });
  const node = html("tr", { "data-job": job.id }, html("td", {}, choice),
    html("td", {}, wrappedName(modelName(job)), html("span.note", { title: job.id }, `${job.id.slice(0, 8)} · ${created}`)),
    Object.values(cells), html("td.actions", {}, open, files, why, cancel, remove));
  return { node, update };
}
