// What the buttons of a job's row open.

// The browser keeps the focus inside, and gives it back at the end.
function showDialog(title, content, ...buttons) {
  const close = html("button.more", { autofocus: "", click: () => dialog.close() }, "Close");
  const dialog = html("dialog", { "aria-label": title, close: () => dialog.remove() },
    html("h2", {}, title), content, html("div.controls.paging", {}, buttons, close));
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

const showError = (error) => showDialog(error.heading ?? "Error", html("p.bad", {}, error.message));

async function showFiles(job) {
  const files = await call(`${jobPath(job)}/files`);
  const link = ({ name, size }, index) => html("li", {},
    html("a.name", { href: `${jobPath(job)}/files/${index}`, download: printable(name) }, name), html("span.note", {}, bytes(size)));
  showDialog("Files", [
    !job.verdict.passed && html("p", {}, "The job missed a requirement, so it has no model."),
    html("ul", {}, files.map(link)),
    job.verdict.passed && note("To get a model with all its files, or a whole folder: ",
      html("span.name", {}, `quantctl jobs fetch ${job.id} -o OUTPUT`)),
  ]);
}

// Gives whether the user agreed.
function confirmAction(verb, job, consequence) {
  return new Promise((resolve) => {
    const agree = html("button.more.bad", { click: () => dialog.close("yes") }, `${verb} the job`);
    const dialog = showDialog(`${verb} this job?`, [wrappedName(modelName(job)), html("p", {}, consequence)], agree);
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"));
  });
}
