// Submitting a job, following the one that the address names (#ID), and listing the recent ones.
import * as api from "./api.js";
import { element, size } from "./dom.js";
import { drawChain } from "./folder.js";
import * as form from "./form.js";
import { drawNextSteps } from "./next.js";
import { drawModel } from "./report.js";

const RECENT_JOBS = 12;
const LIST_MILLISECONDS = 3000;
const RETRY_MILLISECONDS = 2000;

const part = (id) => document.getElementById(id);
const shownId = () => /^#([0-9a-f]{24})$/.exec(location.hash)?.[1];
const isFinished = (job) => job.state !== "queued" && job.state !== "running";
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// Aborts the upload or the polling behind what is on show.
let view = new AbortController();
let uploading = false;
let listed = "";

function showProblem(error) {
  if (error?.name === "AbortError") return;
  part("problem").hidden = !error;
  part("problem").textContent = error?.message ?? "";
}

function clearView() {
  view.abort();
  view = new AbortController();
  showProblem(null);
  part("job").hidden = true;
  part("welcome").hidden = false;
  part("report").replaceChildren();
  return view.signal;
}

function showStatus({ title, state, tone = "", progress, outcome, action, hasModel = false, hasReport = false }) {
  const arriving = part("job").hidden;
  part("job").hidden = false;
  part("welcome").hidden = true;
  part("title").textContent = title;
  if (part("state").textContent !== state) part("state").textContent = state; // it is read aloud
  part("state").className = tone;
  part("progress").hidden = progress === undefined;
  part("progress").value = progress ?? 0;
  part("outcome").textContent = outcome;
  part("outcome").className = tone === "failed" ? tone : "muted";
  part("model").hidden = !hasModel;
  part("json").hidden = !hasReport;
  part("remove").textContent = action;
  if (arriving) part("title").focus();
}

function showJob(job) {
  part("model").href = `jobs/${job.id}/model`;
  part("json").href = `jobs/${job.id}/report`;
  showStatus({
    title: `Job ${job.id.slice(0, 8)}`,
    state: job.state === "running" ? `running: ${job.stage}` : job.state,
    tone: job.state,
    progress: isFinished(job) ? undefined : job.progress,
    outcome: job.error ? `${job.error.title}: ${job.error.detail}` : job.options.join(", ") || "Default options",
    action: isFinished(job) ? "Delete" : "Cancel",
    hasModel: job.state === "succeeded",
    hasReport: Boolean(job.report),
  });
  if (!job.report) return;
  part("report").replaceChildren(
    ...drawNextSteps(job, guarded((options) => runAgain(job, options))),
    ...drawChain(job.report),
    ...(job.report.models ?? [job.report]).map(drawModel));
}

// A job outlives a restart of the daemon, so a lost connection is waited out.
async function readJob(path, signal) {
  for (;;) {
    try {
      const job = await api.get(path, signal);
      showProblem(null);
      return job;
    } catch (error) {
      if (!error.unreachable) throw error;
      showProblem(error);
      await pause(RETRY_MILLISECONDS);
    }
  }
}

async function follow() {
  const signal = clearView();
  const id = shownId();
  for (let job, wait = 0; id && !(job && isFinished(job)); wait = 1) {
    job = await readJob(`jobs/${id}?wait=${wait}`, signal);
    showJob(job);
    if (!wait || isFinished(job)) listJobs().catch(showProblem);
  }
}

function jobLink(job) {
  const when = new Date(job.created_at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const current = job.id === shownId() ? { "aria-current": "page" } : {};
  return element("li", {},
    element("a", { href: `#${job.id}`, id: `link-${job.id}`, ...current },
      element("div", { class: "bar" }, when, element("span", { class: job.state }, job.state)),
      element("p", { class: "muted" }, job.summary ?? job.error?.title ?? job.options.join(", "))));
}

// Redrawn only on a change, and with the keyboard's place kept.
async function listJobs() {
  const { jobs } = await api.get(`jobs?limit=${RECENT_JOBS}`);
  const now = JSON.stringify([shownId(), jobs.map((job) => [job.id, job.state])]);
  if (now === listed) return;
  listed = now;
  const focused = document.activeElement.id;
  part("jobs").replaceChildren(...(jobs.length ? jobs.map(jobLink) : [element("li", { class: "muted" }, "None yet.")]));
  if (focused.startsWith("link-")) part(focused)?.focus();
}

async function upload() {
  if (!form.chosenFiles().size) throw new Error("Drop or choose a model first.");
  history.pushState(null, "", location.pathname);
  const signal = clearView();
  const showUpload = ({ loaded, total }) =>
    showStatus({
      title: "New job",
      state: "uploading",
      progress: total ? loaded / total : 0,
      outcome: total ? `${size(loaded)} of ${size(total)}` : "",
      action: "Cancel",
    });
  showUpload({});
  uploading = part("start").disabled = true;
  try {
    const choice = form.currentChoice();
    const { id } = await api.submit(form.chosenFiles(), form.chosenOptions(), signal, showUpload);
    form.rememberChoice(id, choice);
    location.replace(`#${id}`);
  } catch (error) {
    if (!signal.aborted) clearView();
    throw error;
  } finally {
    uploading = part("start").disabled = false;
  }
}

async function runAgain(job, options) {
  await offered;
  if (await form.refill(job, options)) await upload();
}

async function remove() {
  const id = uploading ? null : shownId();
  clearView();
  history.replaceState(null, "", location.pathname);
  part("files").focus();
  if (id) await api.remove(id);
  await listJobs();
}

async function download(event) {
  if (api.linksWork()) return;
  event.preventDefault();
  const bar = part("progress");
  bar.hidden = false;
  await api.download(event.target, ({ loaded, total }) => (bar.value = total ? loaded / total : 0))
    .finally(() => (bar.hidden = true));
}

async function offerForm() {
  form.offerOptions((await api.get("options")).options);
  form.offerRules((await api.get("rules")).rules);
}

// Only the first look reports a fault: the later ones are nothing that the user asked for.
async function start() {
  await offered;
  await listJobs();
  setInterval(() => document.hidden || listJobs().catch(() => {}), LIST_MILLISECONDS);
}

const guarded = (action) => (event) => action(event).catch(showProblem);

part("submit").addEventListener("submit", (event) => {
  event.preventDefault();
  guarded(upload)();
});
part("remove").addEventListener("click", guarded(remove));
part("model").addEventListener("click", guarded(download));
part("json").addEventListener("click", guarded(download));
addEventListener("hashchange", guarded(follow));
addEventListener("beforeunload", (event) => uploading && event.preventDefault());
form.watchForFiles(showProblem);
const offered = offerForm();
guarded(follow)();
guarded(start)();
