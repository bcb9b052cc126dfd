// The heat map of the selected policy's actions, or of its differences from the compared policy.

const MAX_FILTER_COUNT = 8;
const MAX_CELL_SIZE = 56;
const MIN_CELL_OPACITY = 0.2;
const MIN_SECONDARY_FRACTION = 0.02;
const CHARACTER_WIDTH = 0.62;

/** Each dimension has an id, a name, its levels, and a function from a row to a level index. */
function listDimensions(rows) {
  const dimensions = data.dimensions.map((dimension, index) =>
    ({ ...dimension, id: String(index), getLevel: (row) => dimension.codes[row.state] }));
  if (isStepRelevant()) {
    const length = rows.reduce((max, row) => Math.max(max, row.step), 0) + 1;
    const levels = Array.from({ length }, (_, step) => String(step));
    dimensions.push({ id: "step", name: "step", levels, getLevel: (row) => row.step });
  }
  const labels = [...new Set(rows.map((row) => row.label))].sort(new Intl.Collator("en", { numeric: true }).compare);
  const levelByLabel = new Map(labels.map((label, level) => [label, level]));
  const getLevel = (row) => levelByLabel.get(row.label);
  return [...dimensions, { id: "action", name: "action", levels: labels, isDownward: true, getLevel }];
}

/** Adds the text, color and legend entry of its cell to each row of the selected policies. */
function listColoredRows() {
  const { names, displayColors } = data.actions;
  if (!view.other) {
    return listVisits(view.policy, isStepRelevant()).map((row) =>
      ({ ...row, label: names[row.action], legend: names[row.action], fill: displayColors[row.action] }));
  }
  const [first, second] = listSelectedPolicies().map((policy) => `#${policy.index}`);
  const colors = data.comparisonColors;
  return compareSelectedPolicies().map((row) => {
    const [action, otherAction] = row.actions.map((index) => names[index]);
    if (row.differs) {
      return { ...row, label: `${action}→${otherAction}`, legend: `differs: ${first} → ${second}`, fill: colors.different };
    }
    if (otherAction === undefined) return { ...row, label: action, legend: `only ${first} is here`, fill: colors.first };
    if (action === undefined) return { ...row, label: otherAction, legend: `only ${second} is here`, fill: colors.second };
    return { ...row, label: action, legend: "same action", fill: colors.same };
  });
}

function selectHeatAxes(dimensions) {
  const findDimension = (id) => dimensions.find((dimension) => dimension.id === id);
  const defaults = data.heatAxes.map((index) => findDimension(String(index)));
  if (defaults.length < 2 && findDimension("step")) defaults.unshift(findDimension("step"));
  return [findDimension(view.heatX) ?? defaults[0], findDimension(view.heatY) ?? defaults[1] ?? findDimension("action")];
}

function renderHeatControls(dimensions, axes, filters) {
  const container = getElement("heat-controls");
  const focusedId = container.contains(document.activeElement) ? document.activeElement.id : null;
  container.replaceChildren();
  const appendSelect = (id, label, options, value, onChange) => {
    const select = appendElement(appendElement(container, "label", `${label} `), "select", "", { id });
    appendOptions(select, options);
    select.value = value;
    select.addEventListener("change", () => onChange(select.value));
  };
  const axisOptions = dimensions.map(({ id, name }) => [id, name]);
  appendSelect("heat-x", "across", axisOptions, axes[0].id, (heatX) => navigate({ heatX }));
  appendSelect("heat-y", "up", axisOptions, axes[1].id, (heatY) => navigate({ heatY }));
  for (const { id, name, levels } of filters) {
    const options = [["", "all"], ...levels.entries()];
    appendSelect(`heat-filter-${id}`, name, options, view.filters[id] ?? "",
      (level) => navigate({ filters: { ...view.filters, [id]: level } }));
  }
  if (focusedId) getElement(focusedId)?.focus();
}

function renderHeatAxes(svg, [x, y], area) {
  const labelWidth = (Math.max(...x.levels.map((level) => level.length)) + 1) * 11 * CHARACTER_WIDTH;
  const xStride = Math.ceil(labelWidth / area.cellWidth);
  const yStride = Math.ceil(14 / area.cellHeight);
  const appendText = (text, attributes) => appendElement(svg, "text", text, { class: "axis", "text-anchor": "middle", ...attributes });
  x.levels.forEach((level, index) => {
    if (index % xStride === 0) appendText(level, { x: area.getLeft(index) + area.cellWidth / 2, y: area.height + 14 });
  });
  y.levels.forEach((level, index) => {
    const position = { x: area.left - 4, y: area.getTop(index) + area.cellHeight / 2 + 4, "text-anchor": "end" };
    if (index % yStride === 0) appendText(level, position);
  });
  appendText(x.name, { x: area.left + area.width / 2, y: area.height + 30 });
  appendText(y.name, { transform: `translate(11 ${area.height / 2}) rotate(-90)` });
  appendElement(svg, "rect", "", { x: area.left, y: 0.5, width: area.width, height: area.height, fill: "none", stroke: "#c9ced6" });
}

function computeHeatArea([x, y]) {
  const panel = getElement("heat-map");
  const left = 24 + Math.max(...y.levels.map((level) => level.length)) * 11 * CHARACTER_WIDTH;
  const maxHeight = Math.max(panel.clientHeight - getElement("heat-controls").offsetHeight - 110, 160);
  const cellHeight = Math.min(maxHeight / y.levels.length, MAX_CELL_SIZE);
  const maxCellWidth = y.levels.length > 40 ? cellHeight : 1.4 * MAX_CELL_SIZE;
  const cellWidth = Math.min((panel.clientWidth - left - 40) / x.levels.length, maxCellWidth);
  return {
    left,
    cellWidth,
    cellHeight,
    width: cellWidth * x.levels.length,
    height: cellHeight * y.levels.length,
    getLeft: (level) => left + level * cellWidth,
    getTop: (level) => cellHeight * (y.isDownward ? level : y.levels.length - 1 - level),
  };
}

function computeLuma(hexColor) {
  const [red, green, blue] = hexColor.match(/\w\w/g).map((pair) => Number.parseInt(pair, 16) / 255);
  return 0.299 * red + 0.587 * green + 0.114 * blue;
}

function renderHeatCell(svg, rows, axes, area, maxCount, run) {
  const x = area.getLeft(axes[0].getLevel(rows[0]));
  const y = area.getTop(axes[1].getLevel(rows[0]));
  const { cellWidth: width, cellHeight: height } = area;
  const count = sumCounts(rows);
  const totals = sumByKey(rows, (row) => `${row.fill} ${row.label}`);
  const [top, second] = totals.map(([key]) => rows.find((row) => `${row.fill} ${row.label}` === key));
  const opacity = MIN_CELL_OPACITY + (1 - MIN_CELL_OPACITY) * Math.sqrt(count / maxCount);
  const getFill = (row) => `color-mix(in srgb, ${row.fill} ${100 * opacity}%, white)`;
  const gap = Math.min(width, height) > 9 ? 1 : 0;
  const isCurrent = rows.some((row) => row.state === run?.state
    && (!axes.some(({ id }) => id === "step") || row.step === run.choices.length - 1));
  const cell = appendElement(svg, "rect", "", {
    x, y, width: width - gap, height: height - gap, style: `fill: ${getFill(top)}`, class: isCurrent ? "cell current" : "cell",
  });
  const [[heaviestState]] = sumByKey(rows, (row) => row.state);
  const shares = sumByKey(rows, (row) => row.label).map(([label, total]) => `${label}: ${formatVisits(total)}`);
  appendElement(cell, "title", `${getStateName(heaviestState)}\n${shares.join("\n")}`);
  cell.addEventListener("click", () => openState(heaviestState));
  if (second && totals[1][1] > MIN_SECONDARY_FRACTION * count) {
    const path = `M${x + width - gap} ${y + height - gap} h${-0.4 * width} l${0.4 * width} ${-0.4 * height}z`;
    appendElement(svg, "path", "", { d: path, style: `fill: ${getFill(second)}`, stroke: "white", "pointer-events": "none" });
  }
  const text = axes[1].id === "action" ? formatVisits(count) : top.label;
  const fontSize = Math.min(13, 0.7 * height, (0.9 * width) / (CHARACTER_WIDTH * (text.length + text.includes("→"))));
  if (fontSize < 7) return;
  appendElement(svg, "text", text, {
    x: x + width / 2, y: y + height / 2 + fontSize / 3, "font-size": fontSize, "text-anchor": "middle", fill: 1 - opacity * (1 - computeLuma(top.fill)) < 0.5 ? "white" : "#22262b",
  });
}

function renderHeatMap(run) {
  const allRows = listColoredRows();
  const dimensions = listDimensions(allRows);
  const axes = selectHeatAxes(dimensions);
  const filters = dimensions
    .filter((dimension) => !axes.includes(dimension) && dimension.id !== "action" && dimension.levels.length > 1)
    .slice(-MAX_FILTER_COUNT);
  const rows = allRows.filter((row) =>
    filters.every(({ id, getLevel }) => !view.filters[id] || getLevel(row) === Number(view.filters[id])));
  renderHeatControls(dimensions, axes, filters);
  const svg = getElement("heat-cells");
  const area = computeHeatArea(axes);
  svg.replaceChildren();
  svg.setAttribute("width", area.left + area.width + 10);
  svg.setAttribute("height", area.height + 36);
  renderHeatAxes(svg, axes, area);
  const cells = [...Map.groupBy(rows, (row) => axes.map((axis) => axis.getLevel(row)).join()).values()];
  const maxCount = cells.reduce((max, cellRows) => Math.max(max, sumCounts(cellRows)), 0) || 1;
  for (const cellRows of cells) renderHeatCell(svg, cellRows, axes, area, maxCount, run);
  const legend = getElement("heat-legend");
  legend.replaceChildren();
  const legendRows = [...new Map(rows.map((row) => [row.legend, row.fill]))];
  if (!view.other) appendElement(legend, "span", "action");
  legendRows.sort(([first], [second]) => first.localeCompare(second, "en", { numeric: true }));
  for (const [text, fill] of legendRows.slice(0, PAGE_SIZE)) {
    const item = appendElement(legend, "span");
    appendElement(item, "span", "", { class: "swatch", style: `background: ${fill}` });
    item.append(text);
  }
  return [
    `Each cell shows its most frequent action, and a corner the next. Darker is visited more, up to ${formatVisits(maxCount)} (${view.policy.visits.unit}). Blank cells have no known visits.`,
    ...(filters.some(({ id }) => !view.filters[id]) ? ['Cells are summed over each control that is set to "all".'] : []),
  ];
}
