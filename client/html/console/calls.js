// Requests to quantctl, which passes them on to the server.

const PATIENCE_MS = 10_000;

class CallError extends Error {
  constructor(heading, message) {
    super(message);
    this.heading = heading;
  }
}

async function call(path, method = "GET") {
  let response;
  let text;
  try {
    response = await fetch(path, { method, signal: AbortSignal.timeout(PATIENCE_MS) });
    text = await response.text();
  } catch (error) {
    if (error.name === "TimeoutError") throw new CallError("The server is away", "It has not answered for ten seconds");
  }
  // Another console on the same port has another secret.
  if (text === undefined || response.status === 403) {
    throw new CallError("The console has stopped", "Run quantctl console again, and open the address that it prints");
  }
  if (!response.ok) throw new CallError(response.status === 503 ? "The server is away" : "The server refused", text);
  return text && JSON.parse(text);
}

const jobPath = (job) => `jobs/${encodeURIComponent(job.id)}`;

// A job with a request id keeps its id when it is deleted and sent again.
const jobKey = (job) => `${job.id} ${job.create_time}`;

// The server cannot search, so this reads its pages until one page's worth has matched.
async function findJobs({ state, text, page }) {
  const MOST_SEARCHED = 1000;
  const wanted = text.trim().toLowerCase();
  const found = { jobs: [], searched: 0, next: page };
  let pageSize;
  do {
    const { jobs, next_page_token: next } = await call(`jobs?${new URLSearchParams({ state, page: found.next })}`);
    found.jobs.push(...jobs.filter((job) => [job.model_name, job.id, job.request_id].some((each) => each.toLowerCase().includes(wanted))));
    found.searched += jobs.length;
    found.next = next;
    pageSize = jobs.length;
  } while (found.next && found.jobs.length < pageSize && found.searched < MOST_SEARCHED);
  return found;
}
