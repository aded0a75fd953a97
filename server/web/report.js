// A model's report, as a picture.
import { count, element, plural, size } from "./dom.js";
import { VERDICTS, card, code, folded, items, muted, sentence, table, times, timings, wrappable } from "./widgets.js";

const CHARTED_OPERATORS = 24;
const TIMED_OPERATORS = 10;
const HARMLESS_REASONS = ["not_profitable", "target"];
const SHOWN_OUTPUTS = 8;
const MEASURES = { relative_error: "relative error", cosine_distance: "cosine distance", kl: "KL divergence" };

const brief = (number) => Number(number.toPrecision(3));
const small = (number) => number?.toExponential(1);
const operatorName = (name) => element("span", { class: "operator", title: name }, name.replace(/^com\.microsoft\./, ""));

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
  const speedups = timings(latency).map(({ speedup }) => speedup);
  return figure("Speed-up", times(speedups, 2), "measured", latency.slower ? "inconclusive" : "");
}

// The worst output, in the measure that decided the verdict.
function fidelityFigure({ outputs = [], threshold }) {
  const measure = threshold?.measure ?? "relative_error";
  const errors = outputs.map((output) => output[measure]).filter((error) => error !== undefined);
  if (!errors.length) return figure("Largest error", "–", "not measured");
  return figure("Largest error", small(Math.max(...errors)), MEASURES[measure]);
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
  made.classList.add("chart");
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

function latencyTable(latency) {
  const rows = timings(latency).map((set) => [
    set.inputs,
    `${brief(set.before_ms)} ms`,
    `${brief(set.after_ms)} ms`,
    element("strong", { title: `Between ${times([set.speedup_low], 2)} and ${times([set.speedup_high], 2)}` },
      times([set.speedup], 2)),
  ]);
  return table(["Inputs", "Before", "After", "Speed-up"], 1, rows);
}

const latencyCard = ({ verification: { latency } }) => (latency ? card("Latency", latencyTable(latency)) : null);

function profileCard({ verification: { profile, latency } }) {
  const all = profile.map(({ op, before_ms: before, after_ms: after }) => ({ name: op, before, after }));
  const most = Math.max(all[0].before, all[0].after);
  const decimals = Math.min(Math.max(3 - Math.floor(Math.log10(most)), 0), 6);
  const timed = (operators) => chart(operators, most, (ms) => (ms ? ms.toFixed(decimals) : "–"));
  const rest = all.slice(TIMED_OPERATORS);
  return card("Time by operator",
    muted(`Milliseconds in one run on the inputs “${latency.inputs}”.`),
    timed(all.slice(0, TIMED_OPERATORS)),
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
  const draw = (entry) =>
    element("div", { class: "declined" },
      element("p", {}, element("strong", {}, entry.rule), " ", code(entry.reason)),
      element("p", {}, sentence(entry.detail)),
      entry.hint ? muted(`Hint: ${entry.hint}.`) : null,
      folded(plural(entry.count, "node"), items(entry.nodes.map(code))));
  const harmless = declined.filter(({ reason }) => HARMLESS_REASONS.includes(reason));
  return card("Declined",
    declined.filter((entry) => !harmless.includes(entry)).map(draw),
    harmless.length ? folded(`${plural(harmless.length, "rewrite")} that would gain nothing here`, harmless.map(draw)) : null,
    declined.length ? null : muted("No rewrite was declined."));
}

function assumptionsCard({ assumptions = [], min_runtime: release }) {
  return card("Assumptions",
    assumptions.length
      ? items(assumptions.map(({ rule, detail }) => element("span", {}, element("strong", {}, rule), " ", sentence(detail))))
      : muted("No extra assumptions about the inputs."),
    release ? muted(`The result needs ONNX Runtime ${release} or later.`) : null);
}

const plainOptions = (options) => (options.length ? muted("To reproduce it: ", code(options.join(" "))) : null);

function calibrationCard({ calibration }) {
  if (!calibration?.calibrated) return null; // a warning says why
  const { samples, held_back: held, equalized } = calibration;
  return card("Calibration",
    element("p", {}, `Samples that were measured: ${samples}. Held back for verification: ${held}.`),
    equalized ? muted("The channels of large images were equalized.") : null);
}

function repairCard({ repair }) {
  if (!repair) return null;
  const failure = muted(`Without repair, ${repair.failure}.`);
  if (!repair.repaired) {
    return card("Repair", element("p", { class: "failed" }, "Repair found no result that passes."), failure);
  }
  return card("Repair",
    failure,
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
    element("code", output.status === "passed" ? {} : { class: output.status }, wrappable(output.name)),
    small(output.relative_error),
    output.cosine?.toFixed(6),
    ...(hasLogits ? [small(output.kl), output.top_agreement?.toFixed(3)] : []),
  ]);
  const headings = ["Output", "Relative error", "Cosine", ...(hasLogits ? ["KL", "Same top-1"] : [])];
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

export function drawModel(report) {
  const stack = (...cards) => element("div", { class: "stack" }, cards.map((draw) => draw(report)));
  return element("article", {},
    report.path ? element("h2", {}, report.path) : null,
    figures(report),
    report.warnings.length ? card("Warnings", items(report.warnings)) : null,
    element("div", { class: "pair" },
      stack(latencyCard, report.verification.profile ? profileCard : operatorsCard, declinedCard),
      stack(verificationCard, calibrationCard, repairCard, tuningCard, fusionsCard, assumptionsCard)));
}
