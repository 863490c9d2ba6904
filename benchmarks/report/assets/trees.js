// A speedrun's search: the tree of scripts, and what one node tried.

const NODE = { width: 76, height: 26, column: 98, row: 34, margin: 16 };

/** A first child stays on its parent's row, and each later one starts a new row. */
function placesOf(nodes) {
  const children = nodes.map(() => []);
  nodes.forEach(({ parent }, index) => children[parent]?.push(index));
  const places = [];
  const waiting = [0];
  let row = 0;
  while (waiting.length) {
    const index = waiting.pop();
    const x = index ? places[nodes[index].parent].x + NODE.column : NODE.margin;
    places[index] = { x, y: NODE.margin + row * NODE.row };
    if (!children[index].length) row++;
    waiting.push(...children[index].reverse());
  }
  return places;
}

const verdictOf = (node) => (node.parent === null ? "start" : node.works ? node.fsr.toFixed(2) : "failed");
const kindOf = (node) => (!node.works ? "bad" : node.fsr > 0 ? "good" : "");

function diffView(diff) {
  const kinds = { "+": "added", "-": "removed", "@": "hunk" };
  return html("pre", {}, diff.split("\n").map((line) => html("span", { class: `line ${kinds[line[0]] ?? ""}` }, `${line}\n`)));
}

function nodeView(node, index, { reply, feedback, diff, script }) {
  const isRoot = node.parent === null;
  const folded = (title, text) => html("details", isRoot ? { open: "" } : {}, html("summary", {}, title), textBlock(text));
  return [
    html(
      "div",
      { class: "title" },
      html("h3", {}, `Node ${index}`),
      node.best && html("span", { class: "tag" }, "best"),
      html("small", {}, isRoot ? "the starting script" : `from node ${node.parent} · cost ${number(node.cost)}`),
      html("span", { class: `reward ${kindOf(node)}` }, node.works ? `FSR ${node.fsr.toFixed(2)}` : "failed"),
    ),
    !isRoot && [
      message("action", "Change to the script", diff ? diffView(diff) : textBlock("")),
      message("observation", "Result", textBlock(feedback)),
      folded("The model's reply", reply),
    ],
    folded("The whole script", script),
  ];
}

function drawTree(nodes) {
  const places = placesOf(nodes);

  async function open(index) {
    buttons.forEach((button, place) => button.setAttribute("aria-current", place === index));
    const texts = await entryAt(nodes[index].entry);
    const isStillWanted = buttons[index].isConnected && buttons[index].getAttribute("aria-current") === "true";
    if (isStillWanted) show(byId("node"), nodeView(nodes[index], index, texts));
  }

  const toBest = new Set();
  const best = nodes.findIndex((node) => node.best);
  for (let index = best; index !== null; index = nodes[index].parent) toBest.add(index);
  const edges = nodes.slice(1).map(({ parent }, place) => {
    const [from, to] = [places[parent], places[place + 1]];
    const bend = (from.x + NODE.width + to.x) / 2;
    const d = `M${from.x + NODE.width} ${from.y + NODE.height / 2}H${bend}V${to.y + NODE.height / 2}H${to.x}`;
    return svg("path", { class: toBest.has(place + 1) ? "edge best" : "edge", d });
  });
  const buttons = nodes.map((node, index) =>
    svg(
      "g",
      {
        class: `node ${kindOf(node)}`,
        transform: `translate(${places[index].x} ${places[index].y})`,
        role: "button",
        tabindex: 0,
        "aria-label": `Node ${index}: ${verdictOf(node)}`,
        click: () => open(index),
        keydown: (event) => event.key === "Enter" && open(index),
      },
      svg("rect", { width: NODE.width, height: NODE.height, rx: 6 }),
      svg("text", { class: "index", x: 7, y: 17 }, String(index)),
      svg("text", { x: NODE.width - 7, y: 17, "text-anchor": "end" }, verdictOf(node)),
    ),
  );
  const extent = (axis) => places.reduce((most, place) => Math.max(most, place[axis]), 0) + NODE.margin;
  const onTop = (edge) => edge.classList.contains("best");
  const size = { width: extent("x") + NODE.width, height: extent("y") + NODE.height };
  show(byId("tree"), svg("svg", size, edges.sort((a, b) => onTop(a) - onTop(b)), buttons));
  const pane = byId("tree");
  pane.scrollTo(places[best].x - pane.clientWidth / 2, places[best].y - pane.clientHeight / 2);
  return open(best);
}

function startTrees() {
  const menu = byId("tree-run");
  offer(menu, data.runs.flatMap(({ name, tree }, run) => (tree ? [[run, name]] : [])));
  const draw = () => drawTree(data.runs[menu.value].tree);
  menu.addEventListener("change", draw);
  return draw();
}
