// A job's report, as a picture.
import { count, element, plural, size } from "./dom.js";

const CHARTED_OPERATORS = 24;
const SHOWN_OUTPUTS = 8;
const MEASURES = { relative_error: "relative error", cosine_distance: "cosine distance", kl: "KL divergence" };
const VERDICTS = { passed: "Passed", failed: "Failed", inconclusive: "Inconclusive", skipped: "Skipped" };

const code = (text) => element("code", {}, text);
const muted = (...children) => element("p", { class: "muted" }, ...children);
const sentence = (text) => `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;
const brief = (number) => Number(number.toPrecision(3));
const small = (number) => number?.toExponential(1);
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

function speedFigure({ latency }) {
  if (!latency) return figure("Speed-up", "–", "not measured");
  return figure("Speed-up", `${latency.speedup.toFixed(2)}×`,
    `${brief(latency.before_ms)} ms → ${brief(latency.after_ms)} ms`, latency.slower ? "inconclusive" : "");
}

// The worst output, in the measure that decided the verdict.
function fidelityFigure({ outputs = [], threshold }) {
  const measure = threshold?.measure ?? "relative_error";
  const errors = outputs.map((output) => output[measure]).filter((error) => error !== undefined);
  if (!errors.length) return figure("Fidelity", "–", "not measured");
  return figure("Fidelity", small(Math.max(...errors)), MEASURES[measure]);
}

function figures({ before, after, verification }) {
  const { status, inputs } = verification;
  return element("dl", { class: "figures" },
    speedFigure(verification),
    figure("Size", size(after.bytes), `from ${size(before.bytes)}`),
    fidelityFigure(verification),
    figure("Verification", VERDICTS[status], inputs ? `on ${plural(inputs.length, "set")} of inputs` : "not run", status),
    figure("Nodes", `${count(before.nodes)} → ${count(after.nodes)}`, change(before.nodes, after.nodes)));
}

// A table with bars, so that a screen reader gets the numbers.
function chart(operators, most, format = count) {
  const key = (when, label) => element("span", { class: `key ${when}` }, label);
  const meter = (when, number) => {
    const bar = element("div", { class: `meter ${when}` });
    bar.style.width = number ? `max(2px, ${(100 * number) / most}%)` : "0";
    return bar;
  };
  const made = table(["Operator", key("before", "Before"), key("after", "After"), ""], 1,
    operators.map(({ name, before, after }) => [
      operatorName(name),
      format(before),
      format(after),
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

function profileCard({ verification: { profile, latency } }) {
  const all = profile.map(({ op, before_ms: before, after_ms: after }) => ({ name: op, before, after }));
  const most = Math.max(all[0].before, all[0].after);
  const decimals = Math.min(Math.max(3 - Math.floor(Math.log10(most)), 0), 6);
  const timed = (operators) => chart(operators, most, (ms) => (ms ? ms.toFixed(decimals) : "–"));
  const rest = all.slice(CHARTED_OPERATORS);
  return card("Time",
    muted(`Milliseconds by operator, in one run on the inputs “${latency.inputs}”.`),
    timed(all.slice(0, CHARTED_OPERATORS)),
    rest.length ? folded(`${rest.length} more`, timed(rest)) : null);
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

function assumptionsCard({ assumptions = [], min_runtime: release }) {
  return card("Assumptions",
    assumptions.length
      ? items(assumptions.map(({ rule, detail }) => element("span", {}, element("strong", {}, rule), " ", sentence(detail))))
      : muted("None beyond the promise."),
    release ? muted(`It needs ONNX Runtime ${release} or later.`) : null);
}

const plainOptions = (options) => (options.length ? muted("The same again: ", code(options.join(" "))) : null);

function hintsCard({ hints = [] }) {
  if (!hints.length) return null;
  return card("Hints", items(hints.map(({ option, detail }) => element("span", {}, code(option), " ", sentence(detail)))));
}

function calibrationCard({ calibration }) {
  if (!calibration?.calibrated) return null;
  const { samples, held_back: held, equalized } = calibration;
  return card("Calibration",
    element("p", {}, `Samples that were measured: ${samples}. Held back for verification: ${held}.`),
    equalized ? muted("The channels of large images were equalized.") : null);
}

function repairCard({ repair }) {
  if (!repair?.repaired) return null;
  return card("Repair",
    element("p", {}, `Kept in higher precision, for ${size(repair.added_bytes)} more:`),
    items(repair.kept.map(({ name }) => code(name))),
    plainOptions(repair.options));
}

function tuningCard({ tuning }) {
  if (!tuning) return null;
  const rows = tuning.candidates.map(({ name, speedup, kept }) => [name, kept ? "kept" : "", `${speedup.toFixed(2)}×`]);
  return card("Tuning",
    element("p", {}, sentence(tuning.detail)),
    rows.length ? table(["Candidate", "", "Speed"], 2, rows) : null,
    plainOptions(tuning.options));
}

function describeThreshold({ rounding, measure, limit }) {
  return measure ? `The ${rounding} threshold is a ${MEASURES[measure]} of ${brief(limit)}.` : null;
}

function inputSets({ inputs = [], refused_inputs: refused = {}, latency }) {
  const shapes = (set) => Object.entries(set.shapes).map(([name, dims]) => `${name} [${dims.join(", ")}]`).join(", ");
  const sets = [
    ...inputs.map((set) => [`${set.label}${set.label === latency?.inputs ? " (timed)" : ""}: `, code(shapes(set))]),
    ...Object.entries(refused).map(([label, cause]) => `${label}: refused: ${cause}`),
  ];
  return sets.length ? folded("Inputs and their shapes", items(sets)) : null;
}

function unreachedBranches({ unreached = [] }) {
  const branches = unreached.map(({ node, branch, changed, weights }) => [
    `The ${branch} branch of `, code(node), changed ? ", which was changed" : ", which is unchanged",
    weights.length ? folded(`${plural(weights.length, "weight")} that only it reads`, items(weights.map(code))) : null,
  ]);
  return branches.length ? [element("p", {}, "No input reached:"), items(branches)] : null;
}

function verificationCard({ verification }) {
  const { detail, hint, outputs = [], runtime, provider, threshold } = verification;
  const hasLogits = outputs.some((output) => "kl" in output);
  const rows = outputs.map((output) => [
    element("code", output.status === "passed" ? {} : { class: output.status }, output.name),
    small(output.relative_error),
    output.cosine?.toFixed(6),
    ...(hasLogits ? [small(output.kl), output.top_agreement?.toFixed(3)] : []),
  ]);
  const headings = ["Output", "Relative error", "Cosine", ...(hasLogits ? ["KL", "Same top"] : [])];
  return card("Verification",
    element("p", {}, sentence(detail)),
    hint ? muted(`Hint: ${hint}.`) : null,
    unreachedBranches(verification),
    rows.length ? table(headings, 1, rows.slice(0, SHOWN_OUTPUTS)) : null,
    rows.length > SHOWN_OUTPUTS
      ? folded(`${rows.length - SHOWN_OUTPUTS} more`, table(headings, 1, rows.slice(SHOWN_OUTPUTS)))
      : null,
    runtime ? muted(`ONNX Runtime ${runtime}, ${provider}. `, threshold && describeThreshold(threshold)) : null,
    inputSets(verification));
}

function modelReport(report) {
  return element("article", {},
    report.path ? element("h2", {}, report.path) : null,
    figures(report),
    report.warnings.length ? card("Warnings", items(report.warnings)) : null,
    element("div", { class: "pair" },
      report.verification.profile ? profileCard(report) : operatorsCard(report),
      element("div", { class: "stack" },
        [verificationCard, assumptionsCard, hintsCard, calibrationCard, repairCard, tuningCard, fusionsCard, declinedCard].map((draw) => draw(report)))));
}

function linksCard({ links }) {
  const pair = ({ output, input }) => [code(output), " → ", code(input)];
  return card("Links", table(["From", "To", "Kind"], 3,
    links.map(({ from, to, kind, pairs }) => [from, to, folded(`${kind}, ${plural(pairs.length, "value")}`, items(pairs.map(pair)))])));
}

function chainsCard({ chains }) {
  const entries = chains.flatMap(({ models, verification: { status, detail } }) => [
    element("p", {}, element("strong", { class: status }, VERDICTS[status]), ` ${models.join(" → ")}`),
    muted(sentence(detail)),
  ]);
  return card("Chains", entries.length ? entries : muted("The models were not run one after another."));
}

const folderReport = (report) => element("article", {}, element("div", { class: "pair" }, linksCard(report), chainsCard(report)));

export const drawReport = (report) => [
  ...(report.links?.length ? [folderReport(report)] : []),
  ...(report.models ?? [report]).map(modelReport),
];
