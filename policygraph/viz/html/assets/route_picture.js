// A picture of the most likely path of a policy for which Graphviz drew none.

const ROUTE_COLUMN_COUNT = 5;
const ROUTE_MAX_STATE_COUNT = 400;
const ROUTE_LINE_LENGTH = 24;
const ROUTE_MAX_LINE_COUNT = 5;
const ROUTE_LINE_HEIGHT = 13;
const ROUTE_CHARACTER_WIDTH = 7;
const ROUTE_ROW_GAP = 44;

const findMostProbable = (options) =>
  options.reduce((best, option) => (option.probability > best.probability ? option : best));

/** Follows the most probable outcomes until the episode ends or a state repeats. */
function listLikelySteps(policy) {
  let { entry } = findMostProbable(policy.starts);
  const states = new Set([getEntryState(entry)]);
  const steps = [];
  while (entry !== NO_ENTRY && states.size < ROUTE_MAX_STATE_COUNT) {
    const outcome = findMostProbable(listOutcomes(entry));
    if (states.has(outcome.state)) break;
    states.add(outcome.state);
    const probability = outcome.probability < 1 ? ` (${formatProbability(outcome.probability, outcome.margin)})` : "";
    const action = getEntryAction(entry);
    const label = data.actions.names[action].slice(0, ROUTE_LINE_LENGTH) + probability;
    steps.push({ source: getEntryState(entry), action, target: outcome.state, policies: [policy.index], label });
    entry = outcome.successor;
  }
  return { states: [...states], steps, isWhole: entry === NO_ENTRY };
}

function appendRouteArrow(svg, index, start, end, label, displayColor) {
  const isVertical = start.x === end.x;
  const length = Math.hypot(end.x - start.x, end.y - start.y);
  const angle = (Math.atan2(end.y - start.y, end.x - start.x) * 180) / Math.PI;
  const group = appendElement(svg, "g", "", { id: `e${index}`, class: "edge" });
  appendElement(group, "path", "", {
    d: `M0 0 H${length - 2} m-6 -4 l6 4 l-6 4`,
    transform: `translate(${start.x} ${start.y}) rotate(${angle})`,
    fill: "none",
    stroke: displayColor,
    "stroke-width": 2.2,
  });
  appendElement(group, "text", label, {
    x: (start.x + end.x) / 2 + (isVertical ? 9 : 0),
    y: (start.y + end.y) / 2 + (isVertical ? 4 : -9),
    "text-anchor": isVertical ? "start" : "middle",
    fill: "#5b6470",
  });
}

/** Adds a template with the path in rows that alternate in direction, and returns its record. */
function createRoutePicture(policy) {
  const { states, steps, isWhole } = listLikelySteps(policy);
  const linePattern = new RegExp(`.{1,${ROUTE_LINE_LENGTH}}(?=\\s|$)|.{1,${ROUTE_LINE_LENGTH}}`, "gu");
  const labels = states.map((state) => (getStateName(state).match(linePattern) ?? [""]).slice(0, ROUTE_MAX_LINE_COUNT));
  const measureWidth = (texts) => ROUTE_CHARACTER_WIDTH * Math.max(2, ...texts.map((text) => text.length)) + 16;
  const width = measureWidth(labels.flat());
  const height = ROUTE_LINE_HEIGHT * Math.max(...labels.map((lines) => lines.length)) + 16;
  const gap = measureWidth(steps.map((step) => step.label));
  const centers = states.map((_, index) => {
    const row = Math.floor(index / ROUTE_COLUMN_COUNT);
    const offset = index % ROUTE_COLUMN_COUNT;
    const column = row % 2 ? ROUTE_COLUMN_COUNT - 1 - offset : offset;
    return { x: (column + 0.5) * (width + gap), y: (row + 0.5) * (height + ROUTE_ROW_GAP) };
  });
  const template = appendElement(document.body, "template", "", { id: `route-${policy.index}` });
  const svg = template.content.appendChild(document.createElementNS("http://www.w3.org/2000/svg", "svg"));
  svg.setAttribute("viewBox", `0 0 ${ROUTE_COLUMN_COUNT * (width + gap) + gap} ${centers.at(-1).y + height}`);
  svg.setAttribute("font-size", 11);
  centers.forEach(({ x, y }, index) => {
    const group = appendElement(svg, "g", "", { id: `s${index}`, class: "node" });
    const outline = `M${x - width / 2} ${y - height / 2} h${width} v${height} h${-width}z`;
    appendElement(group, "path", "", { d: outline, fill: "white", stroke: "#22262b", "stroke-width": index ? 1 : 2.6 });
    labels[index].forEach((line, row) => {
      const baseline = y + 4 + ROUTE_LINE_HEIGHT * (row - (labels[index].length - 1) / 2);
      appendElement(group, "text", line, { x, y: baseline, "text-anchor": "middle" });
    });
  });
  steps.forEach(({ label }, index) => {
    const [from, to] = centers.slice(index, index + 2);
    const insetX = (Math.sign(to.x - from.x) * width) / 2;
    const insetY = (Math.sign(to.y - from.y) * height) / 2;
    const start = { x: from.x + insetX, y: from.y + insetY };
    appendRouteArrow(svg, index, start, { x: to.x - insetX, y: to.y - insetY }, label, policy.displayColor);
  });
  return {
    template: template.id,
    nodes: Object.fromEntries(states.map((state, index) => [state, `s${index}`])),
    stateOrder: states,
    arrows: steps,
    labels: [],
    notes: [
      `#${policy.index} is not in the picture of the front, so this is its ${policy.isStochastic ? "most likely " : ""}path alone.`,
      ...(isWhole ? [] : ["It goes on from the last box: see the heat map or the table."]),
    ],
  };
}
