// The scatter plot of the front.

const PLOT_AREA = { left: 62, right: 346, top: 10, bottom: 208 };
const MIN_TICK_COUNT = 5;

/** Returns at least five ticks at a round spacing between `low` and `high`. */
function computeTicks(low, high) {
  const maxSpacing = (high - low) / MIN_TICK_COUNT;
  const magnitude = 10 ** Math.floor(Math.log10(maxSpacing));
  const spacing = magnitude * [5, 2.5, 2, 1].find((factor) => factor * magnitude <= maxSpacing * 1.000001);
  const first = Math.ceil(low / spacing);
  const length = Math.floor(high / spacing) - first + 1;
  return Array.from({ length }, (_, index) => Number(((first + index) * spacing).toPrecision(12)));
}

function createScale(objective, firstPixel, lastPixel) {
  const min = Math.min(...data.policies.map((policy) => policy.low[objective] ?? policy.value[objective]));
  const max = Math.max(...data.policies.map((policy) => policy.high[objective] ?? policy.value[objective]));
  const hasRange = max - min > 1e-6 * Math.abs(max);
  const padding = hasRange ? 0.07 * (max - min) : Math.abs(max) / 10 || 1;
  const low = min - padding;
  const high = max + padding;
  const toPixel = (value) => firstPixel + ((lastPixel - firstPixel) * (value - low)) / (high - low);
  return { toPixel, ticks: computeTicks(low, high) };
}

function renderFrontPlot() {
  const plot = getElement("front");
  plot.replaceChildren();
  if (!data.policies.length) return;
  const { left, right, top, bottom } = PLOT_AREA;
  const xScale = createScale(view.x, left, right);
  const yScale = createScale(view.y, bottom, top);
  const maxLabelLength = Math.max(...xScale.ticks.map((tick) => String(tick).length));
  const labelStride = Math.ceil((7 * (maxLabelLength + 1) * xScale.ticks.length) / (right - left));
  xScale.ticks.forEach((tick, index) => {
    const x = xScale.toPixel(tick);
    appendElement(plot, "line", "", { x1: x, x2: x, y1: top, y2: bottom, class: "grid" });
    if (index % labelStride) return;
    appendElement(plot, "text", tick, { x, y: bottom + 14, "text-anchor": "middle", class: "x-tick" });
  });
  for (const tick of yScale.ticks) {
    const y = yScale.toPixel(tick);
    appendElement(plot, "line", "", { y1: y, y2: y, x1: left, x2: right, class: "grid" });
    appendElement(plot, "text", tick, { x: left - 4, y: y + 4, "text-anchor": "end", class: "y-tick" });
  }
  const centered = { "text-anchor": "middle" };
  appendElement(plot, "text", data.objectives[view.x], { x: (left + right) / 2, y: 242, ...centered });
  appendElement(plot, "text", data.objectives[view.y], { transform: "translate(13 110) rotate(-90)", ...centered });
  for (const { value, low, high, displayColor } of data.policies) {
    const x = xScale.toPixel(value[view.x]);
    const y = yScale.toPixel(value[view.y]);
    const style = { stroke: displayColor, class: "interval" };
    if (low[view.x] !== null && low[view.x] < high[view.x]) {
      const [x1, x2] = [low[view.x], high[view.x]].map(xScale.toPixel);
      appendElement(plot, "line", "", { x1, x2, y1: y, y2: y, ...style });
    }
    if (low[view.y] !== null && low[view.y] < high[view.y]) {
      const [y1, y2] = [low[view.y], high[view.y]].map(yScale.toPixel);
      appendElement(plot, "line", "", { x1: x, x2: x, y1, y2, ...style });
    }
  }
  const points = data.policies.map((policy) => {
    const label = `#${policy.index} ${policy.summary}`;
    const point = appendElement(plot, "circle", "", {
      cx: xScale.toPixel(policy.value[view.x]),
      cy: yScale.toPixel(policy.value[view.y]),
      r: !policy.visits ? 3 : data.policies.length > 40 ? 5 : 7,
      fill: policy.visits ? policy.displayColor : "#b6bdc8",
      "aria-label": label,
      "data-policy": policy.index,
    });
    appendElement(point, "title", label);
    point.addEventListener("click", (event) => togglePolicy(policy, event.shiftKey));
    return point;
  });
  enableKeyboard(points, (index) => togglePolicy(data.policies[index], false));
}

function togglePolicy(policy, isComparison) {
  if (isComparison && view.policy) navigate({ other: policy === view.other ? null : policy });
  else selectPolicy(policy === view.policy ? null : policy);
}

function markFrontPoints() {
  const plot = getElement("front");
  const findPoint = (policy) => plot.querySelector(`[data-policy="${policy?.index}"]`);
  setClassOn(plot, "selected", [findPoint(view.policy)]);
  setClassOn(plot, "compared", [findPoint(view.other)]);
}
