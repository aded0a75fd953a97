// A job's report, as a picture.
import { count, element, plural, size } from "./dom.js";

const CHARTED_OPERATORS = 24;
const VERDICTS = { passed: "Passed", failed: "Failed", inconclusive: "Inconclusive", skipped: "Skipped" };

const code = (text) => element("code", {}, text);
const muted = (...children) => element("p", { class: "muted" }, ...children);
const sentence = (text) => `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;
const brief = (number) => Number(number.toPrecision(3));
const operatorName = (name) => element("span", { title: name }, name.replace(/^com\.microsoft\./, ""));
const items = (list) => element("ul", {}, list.map((item) => element("li", {}, item)));

const card = (name, ...children) =>
  element("section", { class: `card ${name.toLowerCase()}-card` }, element("h3", {}, name), ...children);

const folded = (label, ...children) => element("details", {}, element("summary", {}, label), ...children);

// The columns from `firstNumber` on are aligned right.
function table(headings, firstNumber, rows) {
  const row = (tag, cells) =>
    element("tr", {}, cells.map((cell, i) => element(tag, i < firstNumber ? {} : { class: "number" }, cell)));
  return element("table", {},
    element("thead", {}, row("th", headings)),
    element("tbody", {}, rows.map((cells) => row("td", cells))));
}

function figure(label, value, note, tone = "") {
  return element("div", { class: "card" },
    element("dt", {}, label),
    element("dd", { class: `figure ${tone}` }, value),
    element("dd", { class: "muted" }, note));
}

function change(before, after) {
  const percent = before ? Math.round((100 * (after - before)) / before) : 0;
  return percent ? `${percent < 0 ? "−" : "+"}${Math.abs(percent)}%` : "about the same";
}

function figures({ before, after, verification }) {
  const { status, latency, inputs } = verification;
  return element("dl", { class: "figures" },
    figure("Nodes", `${count(before.nodes)} → ${count(after.nodes)}`, change(before.nodes, after.nodes)),
    figure("Size", size(after.bytes), `from ${size(before.bytes)}`),
    figure("Verification", VERDICTS[status], inputs ? `on ${plural(inputs.length, "set")} of inputs` : "not run", status),
    latency
      ? figure("Measured speed-up", `${latency.speedup.toFixed(2)}×`,
          `${brief(latency.before_ms)} ms → ${brief(latency.after_ms)} ms`)
      : figure("Measured speed-up", "–", "not measured"));
}

// A table with bars, so that a screen reader gets the numbers.
function chart(operators, most) {
  const key = (when, label) => element("span", { class: `key ${when}` }, label);
  const meter = (when, number) => {
    const bar = element("div", { class: `meter ${when}` });
    bar.style.width = number ? `max(2px, ${(100 * number) / most}%)` : "0";
    return bar;
  };
  const made = table(["Operator", key("before", "Before"), key("after", "After"), ""], 1,
    operators.map(({ name, before, after }) => [
      operatorName(name),
      count(before),
      count(after),
      [meter("before", before), meter("after", after)],
    ]));
  made.className = "chart";
  return made;
}

// What fusion made is charted however few there are.
function operatorsCard(report) {
  const [before, after] = [report.before, report.after].map(({ ops }) => new Map(Object.entries(ops)));
  const all = [...new Set([...before.keys(), ...after.keys()])]
    .map((name) => ({ name, before: before.get(name) ?? 0, after: after.get(name) ?? 0 }))
    .sort((a, b) => b.before - a.before || b.after - a.after);
  const most = all.reduce((largest, { before, after }) => Math.max(largest, before, after), 0);
  const room = CHARTED_OPERATORS - all.filter(({ before }) => !before).length;
  const isCharted = ({ before }, rank) => !before || rank < room;
  const rest = all.filter((operator, rank) => !isCharted(operator, rank));
  return card("Operators",
    chart(all.filter(isCharted), most),
    rest.length ? folded(`${rest.length} more`, chart(rest, most)) : null);
}

function site({ node, ...notes }) {
  const described = Object.entries(notes).map(([name, value]) => `${name.replaceAll("_", " ")} ${value}`);
  return [code(node), described.length ? ` (${described.join(", ")})` : ""];
}

function fusionsCard({ fusions, cleanups = [] }) {
  const rows = fusions.map((fusion) => [
    folded(fusion.rule, items(fusion.sites.map(site))),
    operatorName(fusion.op ?? ""),
    count(fusion.count),
  ]);
  const cleaned = cleanups.map((cleanup) => `${count(cleanup.count)} ${cleanup.rule}`).join(", ");
  return card("Fusions",
    rows.length ? table(["Rule", "Into", "Count"], 2, rows) : muted("Nothing was fused."),
    cleaned ? muted(`Cleanups: ${cleaned}.`) : null);
}

function declinedCard({ declined }) {
  const entries = declined.map((entry) =>
    element("div", { class: "declined" },
      element("p", {}, element("strong", {}, entry.rule), " ", code(entry.reason)),
      element("p", {}, sentence(entry.detail)),
      entry.hint ? muted(`Hint: ${entry.hint}.`) : null,
      folded(plural(entry.count, "site"), items(entry.nodes.map(code)))));
  return card("Declined", entries.length ? entries : muted("No site was declined."));
}

function describeThreshold({ rounding, max_relative_error: error, min_cosine: cosine }) {
  return `The ${rounding} threshold is ${cosine ? `a cosine of ${cosine}` : `a relative error of ${error}`}.`;
}

function inputSets({ inputs = [], refused_inputs: refused = {}, latency }) {
  const shapes = (set) => Object.entries(set.shapes).map(([name, dims]) => `${name} [${dims.join(", ")}]`).join(", ");
  const sets = [
    ...inputs.map((set) => [`${set.label}${set.label === latency?.inputs ? " (timed)" : ""}: `, code(shapes(set))]),
    ...Object.entries(refused).map(([label, cause]) => `${label}: refused: ${cause}`),
  ];
  return sets.length ? folded("Inputs and their shapes", items(sets)) : null;
}

function verificationCard({ verification }) {
  const { detail, outputs, runtime, provider, threshold } = verification;
  const rows = outputs?.map((output) => [
    element("code", output.status === "passed" ? {} : { class: output.status }, output.name),
    output.max_error?.toExponential(1),
    output.relative_error?.toExponential(1),
    output.cosine?.toFixed(6),
  ]);
  return card("Verification",
    element("p", {}, sentence(detail)),
    rows ? table(["Output", "Largest error", "Relative", "Cosine"], 1, rows) : null,
    runtime ? muted(`ONNX Runtime ${runtime}, ${provider}. `, threshold && describeThreshold(threshold)) : null,
    inputSets(verification));
}

function modelReport(report) {
  return element("article", {},
    report.path ? element("h2", {}, report.path) : null,
    figures(report),
    report.warnings.length ? card("Warnings", items(report.warnings)) : null,
    element("div", { class: "pair" },
      operatorsCard(report),
      element("div", { class: "stack" }, fusionsCard(report), declinedCard(report), verificationCard(report))));
}

export const drawReport = (report) => (report.models ?? [report]).map(modelReport);
