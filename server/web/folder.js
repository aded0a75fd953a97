// How a folder's models feed each other, as a tree that grows from the first of them.
import { element, plural } from "./dom.js";
import { VERDICTS, card, code, folded, items, muted, sentence, table, times, timings, wrappable } from "./widgets.js";

const KINDS = { state: "hidden states", cache: "KV cache" };

const carried = (links) => links.map(({ kind }) => KINDS[kind]).join(", ");

// Each model hangs under the last of those that feed it. Models that feed each other keep their order.
function arrange({ models, links }) {
  const waiting = new Map(models.map((model) =>
    [model.path, { model, incoming: links.filter(({ to }) => to === model.path), children: [] }]));
  const isReady = ({ incoming }) => incoming.every(({ from, to }) => from === to || !waiting.has(from));
  const placed = [];
  const roots = [];
  while (waiting.size) {
    const node = [...waiting.values()].find(isReady) ?? waiting.values().next().value;
    const parent = placed.findLast(({ model }) => node.incoming.some(({ from }) => from === model.path));
    node.parent = parent?.model.path;
    (parent?.children ?? roots).push(node);
    placed.push(node);
    waiting.delete(node.model.path);
  }
  return roots;
}

// The links that the tree has no arrow for are told in words.
function box({ model: { path, verification: { latency } }, incoming, parent }) {
  const others = incoming.filter(({ from }) => from !== parent);
  return element("div", { class: "model" },
    element("strong", {}, wrappable(path)),
    latency ? element("p", {}, `${times(timings(latency).map(({ speedup }) => speedup), 2)} measured`) : null,
    others.map(({ from, kind }) => muted(from === path ? `↺ its own ${KINDS[kind]}` : `+ ${KINDS[kind]} from ${from}`)));
}

function tree(nodes) {
  const branch = (node) =>
    element("li", {},
      node.parent && element("span", { class: "arrow" }, carried(node.incoming.filter(({ from }) => from === node.parent))),
      box(node),
      node.children.length ? tree(node.children) : null);
  return element("ul", {}, nodes.map(branch));
}

function verdict({ status, detail }, subject) {
  return element("p", { class: "verdict" },
    element("strong", { class: status }, VERDICTS[status]), ` ${subject}. `,
    element("span", { class: "muted" }, sentence(detail)));
}

function linkTable(links) {
  const pair = ({ output, input }) => [code(output), " → ", code(input)];
  const row = ({ from, to, kind, pairs }) =>
    [wrappable(from), wrappable(to), folded(`${KINDS[kind]}, ${plural(pairs.length, "tensor")}`, items(pairs.map(pair)))];
  return folded("Which output feeds which input", table(["From", "To", "Kind"], 3, links.map(row)));
}

export function drawChain(report) {
  const { links = [], chains = [], search } = report;
  if (!links.length) return [];
  return [card("Chain of models",
    element("div", { class: "tree" }, tree(arrange(report))),
    chains.map(({ models, verification }) => verdict(verification, models.join(" → "))),
    chains.length ? null : muted("The models were not run one after another."),
    search?.verification ? verdict(search.verification, search.path) : null,
    linkTable(links))];
}
