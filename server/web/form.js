// The form: the files to send, and the job's options.
import { element, plural, size } from "./dom.js";

const FIRST_OPTIONS = ["target", "precision", "tokens", "verify"];
const RULE_OPTIONS = ["disable", "force"];

const form = document.getElementById("submit");

// Each choice holds pairs of a path and its File.
const choiceOf = (picker, caption) => ({
  picker: document.getElementById(picker),
  caption: document.getElementById(caption),
  invitation: document.getElementById(caption).textContent,
  pairs: [],
});
const model = choiceOf("files", "chosen");
const samples = choiceOf("samples", "chosen-samples");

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
  const arrays = pairs.filter(([path]) => /\.npz$/i.test(path));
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
