// What to try next: a report's hints and remedies, as buttons that run the job again.
import { element, size } from "./dom.js";
import { card, code, muted, sentence, times } from "./widgets.js";

const nameOf = (option) => option.split("=")[0];
const optionsOf = ({ alongside, option }) => (alongside ? [alongside, option] : [option]);

// What verification found wrong, in the form of hints.
function remedies({ options, verification: { status, culprit, latency } }) {
  if (culprit?.rule) {
    return [{ option: `disable=${culprit.rule}`, mends: true, detail: "turns off the rule that made verification fail" }];
  }
  if (status === "failed" && options.precision !== "keep") {
    return [{ option: "repair=on", mends: true, lossy: true, detail: "keeps the sensitive layers in higher precision" }];
  }
  if (!latency?.slower) return [];
  const detail = "this result was slower than the original; tuning times the alternatives and keeps the fastest";
  return [{ option: "tune=on", detail }];
}

function gain(hints) {
  const speedups = hints.map((hint) => hint.estimated_speedup).filter(Boolean);
  const saved = hints.reduce((sum, hint) => sum + (hint.estimated_bytes_saved ?? 0), 0);
  const { mends, workload } = hints[0];
  if (speedups.length) return [times(speedups, 1), `as fast, estimated${workload ? ` for ${workload}` : ""}`];
  if (saved) return [size(saved), "smaller, estimated"];
  return mends ? ["Fix", "for the failed verification"] : ["Faster", "with no estimate"];
}

// A job's own `disable` adds up with a new one. Any other option is replaced.
function amended(options, added) {
  const replaced = added.map(nameOf).filter((name) => name !== "disable");
  return [...options.filter((option) => !replaced.includes(nameOf(option))), ...added];
}

// `hints` are for one option, from one model each.
function step(hints, job, runAgain) {
  const [hint] = hints;
  const [amount, basis] = gain(hints);
  const button = element("button", { "data-option": hint.option }, "Run with ", code(optionsOf(hint).join(" ")));
  button.addEventListener("click", () => runAgain(amended(job.options, optionsOf(hint))));
  return element("li", { class: "step" },
    element("p", { class: "bar" },
      element("strong", { class: "gain" }, amount),
      hint.lossy ? element("span", { class: "tag", title: "The outputs change slightly" }, "Lossy") : null),
    muted(basis),
    element("p", { class: "detail" }, sentence(hint.detail)),
    button);
}

// A result that verification refused must be mended before it is made faster.
export function drawNextSteps(job, runAgain) {
  const hints = (job.report.models ?? [job.report])
    .flatMap((report) => [...remedies(report), ...(job.state === "succeeded" ? (report.hints ?? []) : [])])
    .filter(({ option }) => !job.options.includes(option));
  if (!hints.length) return [];
  const options = [...new Set(hints.map(({ option }) => option))];
  const groups = options.map((option) => hints.filter((hint) => hint.option === option));
  groups.sort(([a], [b]) => Boolean(a.lossy) - Boolean(b.lossy));
  return [card("What to try next", element("ul", { class: "steps" }, groups.map((group) => step(group, job, runAgain))))];
}
