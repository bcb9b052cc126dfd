// What the selected policies do in each state, and the table of it.

const ANY_STEP = -1;
const FREQUENCY_TOLERANCE = 0.01;

/** Returns the rows of `policy.visits` as objects. Their step is ANY_STEP unless `byStep`. */
function listVisits(policy, byStep) {
  const { state, action, step, count } = policy.visits;
  return state.map((_, row) => ({
    state: state[row],
    action: action[row],
    step: byStep ? step[row] : ANY_STEP,
    count: count[row],
  }));
}

/** Returns the total count of each distinct key of `rows` as [key, count], the largest first. */
function sumByKey(rows, getKey) {
  const totals = new Map();
  for (const row of rows) totals.set(getKey(row), (totals.get(getKey(row)) ?? 0) + row.count);
  return [...totals].sort((first, second) => second[1] - first[1]);
}

const sumCounts = (rows) => rows.reduce((sum, row) => sum + row.count, 0);

function isStepRelevant() {
  const policies = listSelectedPolicies();
  return policies.every(({ visits }) => visits.step) && policies.some(({ visits }) => visits.dependsOnStep);
}

/** Returns, for each state and step, the most frequent action of each policy and if they differ. */
function compareSelectedPolicies() {
  const byStep = isStepRelevant();
  const rows = listSelectedPolicies().flatMap((policy, side) =>
    listVisits(policy, byStep).map((row) => ({ ...row, side })));
  return [...Map.groupBy(rows, ({ state, step }) => `${state} ${step}`).values()].map((group) => {
    const sides = [0, 1].map((side) => group.filter((row) => row.side === side));
    const counts = sides.map(sumCounts);
    const actions = sides.map((sideRows) => sumByKey(sideRows, (row) => row.action)[0]?.[0]);
    const signedFrequencies = group.map(({ action, count, side }) =>
      ({ action, count: (side ? -1 : 1) * (counts[side] ? count / counts[side] : 1) }));
    const gaps = sumByKey(signedFrequencies, (row) => row.action).map(([, gap]) => Math.abs(gap));
    const differs = !actions.includes(undefined) && gaps.reduce((sum, gap) => sum + gap) / 2 > FREQUENCY_TOLERANCE;
    return { state: group[0].state, step: group[0].step, actions, counts, differs, count: Math.max(...counts) };
  });
}

function formatVisits(count) {
  return view.policy.visits.isFraction ? `${formatNumber(100 * count, 3)}%` : formatNumber(count, 3);
}

/** Formats [0, 1, 2, 5] as "0–2, 5". */
function formatStepRanges(steps) {
  const ranges = [];
  for (const step of [...new Set(steps)].sort((first, second) => first - second)) {
    if (ranges.at(-1)?.last === step - 1) ranges.at(-1).last = step;
    else ranges.push({ first: step, last: step });
  }
  return ranges.map(({ first, last }) => (first === last ? first : `${first}–${last}`)).join(", ");
}

function renderPolicyTable() {
  const { policy, other } = view;
  const byStep = isStepRelevant();
  const formatAction = (action) => data.actions.names[action] ?? "–";
  const rows = other
    ? compareSelectedPolicies()
    : listVisits(policy, byStep).map((row) => ({ ...row, actions: [row.action], counts: [row.count] }));
  const groups = [...Map.groupBy(rows, (row) => `${row.state} ${row.actions} ${row.differs}`).values()];
  groups.sort((first, second) => Boolean(second[0].differs) - Boolean(first[0].differs)
    || (policy.isStochastic ? sumCounts(second) - sumCounts(first) : 0));
  const names = other ? [`#${policy.index} `, `#${other.index} `] : [""];
  const visitsHeader = policy.visits.isFraction ? "share of steps" : "visits";
  const headers = ["state", ...names.map((name) => `${name}action`), ...names.map((name) => name + visitsHeader)];
  const columnClasses = ["text", ...names.map(() => "text"), ...names.map(() => "number"), ""];
  const table = getElement("policy-table");
  table.replaceChildren();
  appendRow(table, byStep ? [...headers, "at steps"] : headers, columnClasses.map(() => ""), "th");
  appendPaged(table, groups, (group) => {
    const { state, actions, differs } = group[0];
    const counts = actions.map((_, side) => group.reduce((sum, row) => sum + row.counts[side], 0));
    const cells = ["", ...actions.map(formatAction), ...counts.map(formatVisits)];
    if (byStep) cells.push(formatStepRanges(group.map((row) => row.step)));
    const row = appendRow(table, cells, columnClasses);
    row.classList.toggle("differs", Boolean(differs));
    appendButton(row.firstChild, getStateName(state), () => openState(state));
    return row;
  });
  table.querySelectorAll("th").forEach((cell, column) => {
    cell.style.textAlign = columnClasses[column] === "number" ? "right" : "left";
  });
  if (!other) return [`${formatCount(groups.length, "row")}. The numbers are ${policy.visits.unit}.`];
  const differingCount = new Set(rows.filter((row) => row.differs).map((row) => row.state)).size;
  return [`They act differently in ${formatCount(differingCount, "state")}, which are marked. – is never there.`];
}
