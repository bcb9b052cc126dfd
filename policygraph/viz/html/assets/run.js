// Stepping through the selected policy. `view.choices` is the start index, then each outcome index.

const NO_ENTRY = -1;
const getDecision = (entry) => data.entries.decision[entry];
const getEntryState = (entry) => data.decisions.state[getDecision(entry)];
const getEntryAction = (entry) => data.decisions.action[getDecision(entry)];

function listOutcomes(entry) {
  const { offset } = data.decisions;
  const decision = getDecision(entry);
  return Array.from({ length: offset[decision + 1] - offset[decision] }, (_, index) => {
    const row = offset[decision] + index;
    const fields = Object.entries(data.outcomes).map(([name, column]) => [name, column[row]]);
    const successor = data.entries.successor[data.entries.offset[entry] + index];
    return { ...Object.fromEntries(fields), successor };
  });
}

/** Replays `view.choices` as far as they are valid. Returns null if no start is selected. */
function replayRun() {
  const { policy, choices } = view;
  const startIndex = choices[0] ?? (policy?.starts?.length === 1 ? 0 : undefined);
  const start = policy?.starts?.[startIndex];
  if (!start) return null;
  const run = {
    choices: [startIndex],
    entry: start.entry,
    state: getEntryState(start.entry),
    episodeReturn: data.objectives.map(() => 0),
    hasMeanRewards: false,
    lapCount: 0,
  };
  let lapEntry = null;
  const countLap = () => {
    if (data.entries.kind[run.entry] !== "cycle") return;
    if (run.entry === lapEntry) run.lapCount += 1;
    lapEntry ??= run.entry;
  };
  countLap();
  for (const choice of choices.slice(1)) {
    const outcome = run.entry === NO_ENTRY ? undefined : listOutcomes(run.entry)[choice];
    if (!outcome) break;
    const discount = policy.gamma ** (run.choices.length - 1);
    run.episodeReturn = run.episodeReturn.map((sum, index) => sum + discount * outcome.reward[index]);
    run.hasMeanRewards ||= hasMeanReward(outcome);
    run.choices.push(choice);
    run.lastOutcome = outcome;
    run.entry = outcome.successor;
    run.state = outcome.state;
    countLap();
  }
  return run;
}

const hasMeanReward = (outcome) => outcome.spread === null || outcome.spread.some(Boolean);

function describeReward(outcome) {
  if (!hasMeanReward(outcome)) return `reward ${formatVector(outcome.reward)}`;
  const deviation = outcome.spread ? `, standard deviation ${formatVector(outcome.spread)}` : "";
  return `mean reward ${formatVector(outcome.reward)}${deviation}`;
}

function describeOutcome(outcome) {
  const probability = outcome.probability < 1 ? `${formatProbability(outcome.probability, outcome.margin)} ` : "";
  return `${probability}to ${getStateName(outcome.state)}`;
}

function describeRun(run) {
  if (!view.policy.starts) return "The page does not hold this policy's steps. Explore a front with fewer policies to step through it.";
  if (!run) return "Choose where the episode starts.";
  const position = `Step ${run.choices.length - 1}, at ${getStateName(run.state)}.`;
  if (run.entry === NO_ENTRY) {
    if (run.lastOutcome.terminated) return `${position} The episode ends.`;
    return `${position} The page holds no further step: the length is used up, or the state is unexplored.`;
  }
  const lap = data.entries.kind[run.entry] === "cycle" ? ` On its cycle, ${formatCount(run.lapCount, "lap")} completed.` : "";
  return `${position} Next: ${data.actions.names[getEntryAction(run.entry)]}.${lap}`;
}

function takeChoice(choice) {
  navigate({ choices: [...(replayRun()?.choices ?? []), choice] }, { replace: true });
}

/** Samples the start state or the next outcome. */
function takeRandomStep() {
  const run = replayRun();
  if (!view.policy.starts || run?.entry === NO_ENTRY) return;
  const options = run ? listOutcomes(run.entry) : view.policy.starts;
  let remainder = Math.random();
  takeChoice(Math.max(options.findIndex((option) => (remainder -= option.probability) < 0), 0));
}

function undoStep() {
  navigate({ choices: (replayRun()?.choices ?? []).slice(0, -1) }, { replace: true });
}

function listChoices(run) {
  if (!run) {
    return (view.policy.starts ?? []).map(({ entry, probability, margin }) => ({
      probability,
      text: `${formatProbability(probability, margin)} start at ${getStateName(getEntryState(entry))}`,
    }));
  }
  const outcomes = run.entry === NO_ENTRY ? [] : listOutcomes(run.entry);
  if (outcomes.length < 2) return [];
  return outcomes.map((outcome) => ({
    probability: outcome.probability,
    text: `${describeOutcome(outcome)}, ${describeReward(outcome)}${outcome.terminated ? ", the episode ends" : ""}`,
  }));
}

function renderChoices(run) {
  const container = getElement("outcomes");
  const hadFocus = container.contains(document.activeElement);
  container.replaceChildren();
  const choices = listChoices(run).map((choice, index) => ({ ...choice, index }));
  const choicesByText = Map.groupBy(choices, (choice) => choice.text);
  choices.sort((first, second) => second.probability - first.probability);
  appendPaged(container, choices, ({ text, index }) => {
    const suffix = choicesByText.get(text).length > 1 ? ` (outcome ${index + 1})` : "";
    return appendButton(container, text + suffix, () => takeChoice(index));
  });
  if (hadFocus) (container.querySelector("button") ?? getElement("step")).focus();
}

/** One row per objective, so that any number of objectives fits the sidebar. */
function renderReturns(run) {
  const { policy, other } = view;
  const stepCount = run ? run.choices.length - 1 : 0;
  const unit = policy.isPerStep ? " per step" : "";
  const columns = [[other ? `#${policy.index}${unit}` : `promised${unit}`, [...policy.valueTexts, policy.lengthText]]];
  if (other) columns.push([`#${other.index}${unit}`, [...other.valueTexts, other.lengthText]]);
  if (run) {
    const prefix = run.hasMeanRewards ? "≈ " : "";
    const formatTotals = (divisor) => run.episodeReturn.map((sum) => prefix + formatNumber(sum / divisor));
    if (!policy.isPerStep || !other) columns.push(["so far", [...formatTotals(1), stepCount]]);
    if (policy.isPerStep && stepCount) columns.push(["so far per step", [...formatTotals(stepCount), ""]]);
  }
  const table = getElement("return");
  const columnClasses = ["text", ...columns.map(() => "number")];
  table.replaceChildren();
  appendRow(table, ["", ...columns.map(([header]) => header)], ["", ...columns.map(() => "")], "th");
  [...data.objectives, "length"].forEach((name, row) => {
    appendRow(table, [name, ...columns.map(([, cells]) => cells[row])], columnClasses);
  });
  const notes = [
    run?.lastOutcome && `Last step: ${describeReward(run.lastOutcome)}.`,
    run?.hasMeanRewards && "≈ adds up mean rewards; those of a real episode vary.",
    policy.valueTexts.some((text) => text.includes("±")) && "± is a 95% interval.",
    policy.remark && `This value is ${policy.remark}.`,
  ];
  getElement("return-note").textContent = notes.filter(Boolean).join(" ");
}

function renderRun(run) {
  getElement("run").hidden = !view.policy;
  if (!view.policy) return;
  getElement("status").textContent = describeRun(run);
  // The `disabled` attribute would take the keyboard focus away from the button.
  getElement("step").ariaDisabled = !view.policy.starts || run?.entry === NO_ENTRY;
  getElement("back").ariaDisabled = !run || (run.choices.length < 2 && view.policy.starts.length < 2);
  renderChoices(run);
  renderReturns(run);
}
