// The form: the files to send, and the job's options.
import { element, plural, size } from "./dom.js";

const FIRST_OPTIONS = ["target", "precision", "tokens", "verify"];
const RULE_OPTIONS = ["disable", "force"];

const form = document.getElementById("submit");

// Each choice holds pairs of a path and its File.
const choiceOf = (picker, caption, request) => ({
  picker: document.getElementById(picker),
  caption: document.getElementById(caption),
  request: document.getElementById(request),
  invitation: document.getElementById(caption).textContent,
  pairs: [],
});
const model = choiceOf("files", "chosen", "wanted");
const samples = choiceOf("samples", "chosen-samples", "wanted-samples");
const isSample = (path) => /\.npz$/i.test(path);

// From each path in the upload to its File; empty without a model. The daemon takes what is in feeds/ for inputs.
export function chosenFiles() {
  const feeds = samples.pairs.map(([path, file]) => [`feeds/${path}`, file]);
  return new Map(model.pairs.length ? [...model.pairs, ...feeds] : []);
}

function choose(choice, pairs) {
  const bytes = pairs.reduce((sum, [, file]) => sum + file.size, 0);
  const what = pairs.length === 1 ? pairs[0][0] : plural(pairs.length, "file");
  choice.pairs = pairs;
  choice.caption.textContent = pairs.length ? `${what}, ${size(bytes)}` : choice.invitation;
  if (pairs.length) choice.request.textContent = "";
}

// The daemon deletes an upload when its job ends, so the page keeps what it sent: handles, not bytes.
const sent = new Map();

export const currentChoice = () => ({ model: model.pairs, samples: samples.pairs });

export const rememberChoice = (id, choice) => sent.set(id, choice);

// A file that has changed or moved since it was chosen cannot be read.
const areReadable = (pairs) =>
  Promise.all(pairs.map(([, file]) => file.slice(0, 1).arrayBuffer())).then(() => true, () => false);

function ask(choice, text, options) {
  choice.request.textContent = `${text}, then press Optimize to run with ${options.join(", ")}.`;
  choice.picker.focus();
}

const countSamples = (job) =>
  Math.max(
    [...chosenFiles().keys()].filter(isSample).length,
    ...(job.report.models ?? [job.report]).map(({ verification: { inputs = [] } }) =>
      inputs.filter(({ label }) => isSample(label)).length));

// Fills the form with the job's files and these options. False where it has to ask for files.
export async function refill(job, options) {
  const earlier = sent.get(job.id);
  const isAtHand = earlier && (await areReadable([...earlier.model, ...earlier.samples]));
  showOptions(options);
  for (const choice of [model, samples]) choice.request.textContent = "";
  if (!isAtHand || earlier.model !== model.pairs) {
    for (const choice of [model, samples]) choice.picker.value = "";
    choose(model, isAtHand ? earlier.model : []);
    choose(samples, isAtHand ? earlier.samples : []);
  }
  const lacksSamples = options.includes("calibrate=on") && !job.options.includes("calibrate=on") && countSamples(job) < 2;
  if (lacksSamples) ask(samples, "Calibration needs sample inputs. Choose four or more .npz files", options);
  if (!isAtHand) ask(model, "The server does not keep uploads. Choose the model again", options);
  return isAtHand && !lacksSamples;
}

async function filesIn(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise(entry.file.bind(entry))]];
  const reader = entry.createReader();
  const found = [];
  // A reader gives a folder's entries in batches, and an empty one at the end.
  for (let batch; (batch = await new Promise(reader.readEntries.bind(reader))).length; ) {
    for (const child of batch) if (child.name !== ".git") found.push(...(await filesIn(child)));
  }
  return found;
}

async function takeDrop(event) {
  event.preventDefault();
  document.body.classList.remove("dragging");
  const entries = [...event.dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  if (!entries.length) return;
  const pairs = (await Promise.all(entries.map(filesIn))).flat();
  const arrays = pairs.filter(([path]) => isSample(path));
  const onlyArrays = arrays.length && pairs.every(([path]) => /\.npz$|\/\.[^/]*$/i.test(path));
  if (onlyArrays) choose(samples, arrays);
  else choose(model, pairs);
}

export function watchForFiles(onProblem) {
  for (const choice of [model, samples]) {
    const { picker } = choice;
    picker.addEventListener("change", () => choose(choice, [...picker.files].map((file) => [file.name, file])));
  }
  document.addEventListener("drop", (event) => takeDrop(event).catch(onProblem));
  document.addEventListener("dragleave", () => document.body.classList.remove("dragging"));
  document.addEventListener("dragover", (event) => {
    event.preventDefault();
    document.body.classList.add("dragging");
  });
}

function field({ name, help, choices, placeholder, default: fallback = "", repeatable }) {
  const control = choices
    ? element("select", { name }, choices.map((value) => element("option", { value }, value)))
    : element("input", { name, placeholder: fallback || placeholder, spellcheck: "false" });
  control.dataset.fallback = fallback;
  if (repeatable) control.dataset.repeatable = "";
  return element("label", {}, name.replaceAll("_", " "), control, element("small", { class: "muted" }, help));
}

// The daemon lists its options, so the form has each one that exists.
export function offerOptions(options) {
  const first = FIRST_OPTIONS.flatMap((name) => options.filter((option) => option.name === name));
  const more = options.filter((option) => !first.includes(option) && !RULE_OPTIONS.includes(option.name));
  document.getElementById("options").replaceChildren(...first.map(field));
  document.getElementById("more-options").replaceChildren(...more.map(field));
}

export function offerRules(rules) {
  const choices = { "": "Default", disable: "Off", force: "Forced" };
  const row = ({ name, summary }) =>
    element("label", { title: summary }, name,
      element("select", { "data-rule": name },
        Object.entries(choices).map(([value, label]) => element("option", { value }, label))));
  document.getElementById("rules").replaceChildren(...rules.map(row));
}

function showOptions(options) {
  const valuesOf = (name) => options.filter((text) => text.startsWith(`${name}=`)).map((text) => text.slice(name.length + 1));
  for (const control of form.querySelectorAll("[data-fallback]")) {
    const values = valuesOf(control.name);
    const unset = control.tagName === "SELECT" ? control.dataset.fallback : "";
    control.value = "repeatable" in control.dataset ? values.join(", ") : (values.at(-1) ?? unset);
  }
  for (const select of form.querySelectorAll("[data-rule]")) {
    const lists = (name) => valuesOf(name).join().split(/\s*,\s*/).includes(select.dataset.rule);
    select.value = RULE_OPTIONS.find(lists) ?? "";
  }
}

export function chosenOptions() {
  const query = new URLSearchParams();
  for (const { name, value, dataset } of form.querySelectorAll("[data-fallback]")) {
    const values = ("repeatable" in dataset ? value.split(",") : [value]).map((text) => text.trim());
    for (const text of values) if (text && text !== dataset.fallback) query.append(name, text);
  }
  for (const select of form.querySelectorAll("[data-rule]")) {
    if (select.value) query.append(select.value, select.dataset.rule);
  }
  return query;
}
