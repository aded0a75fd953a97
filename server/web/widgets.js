// The pieces that a report is drawn from.
import { element } from "./dom.js";

export const VERDICTS = { passed: "Passed", failed: "Failed", inconclusive: "Inconclusive", skipped: "Skipped" };

// A long name may wrap between its words.
export const wrappable = (name) => name.split(/(?<=[_./=,])/).flatMap((word) => [word, element("wbr", {})]);

export const code = (text) => element("code", {}, wrappable(text));
export const muted = (...children) => element("p", { class: "muted" }, ...children);
export const sentence = (text) => `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;
export const items = (list) => element("ul", {}, list.map((item) => element("li", {}, item)));
export const folded = (label, ...children) => element("details", {}, element("summary", {}, label), ...children);

export const card = (name, ...children) =>
  element("section", { class: `card ${name.toLowerCase().replaceAll(" ", "-")}-card` },
    element("h3", {}, name), ...children);

// The columns from `firstNumber` on are aligned right. A table that is too wide scrolls.
export function table(headings, firstNumber, rows) {
  const row = (tag, cells) =>
    element("tr", {}, cells.map((cell, i) => element(tag, i < firstNumber ? {} : { class: "number" }, cell)));
  return element("div", { class: "table" },
    element("table", {},
      element("thead", {}, row("th", headings)),
      element("tbody", {}, rows.map((cells) => row("td", cells)))));
}

// One speed-up, or the range of several.
export function times(speedups, decimals) {
  const [least, most] = [Math.min(...speedups), Math.max(...speedups)].map((speedup) => speedup.toFixed(decimals));
  return least === most ? `${least}×` : `${least}–${most}×`;
}

// One for each set of inputs that was timed.
export const timings = (latency) => latency.sets ?? [latency];
