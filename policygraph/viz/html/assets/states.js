// The search for states, and the entries of the opened state.

const MAX_LISTED_OUTCOME_COUNT = 4;
const ENTRY_COLUMN_CLASSES = ["text", "number", "", "number", ""];

/** Splits text into words and numbers, so that quotes and brackets do not affect a search. */
const tokenize = (text) => text.toLowerCase().match(/-?\d+(?:\.\d+)?(?:e[-+]?\d+)?|\p{L}+/gu) ?? [];
const isWord = (token) => /^\p{L}/u.test(token);
let stateTokens = null;

function containsPhrase(tokens, phrase) {
  const matchesAt = (offset) => phrase.every((token, index) => {
    const candidate = tokens[offset + index] ?? "";
    return isWord(token) ? candidate.includes(token) : candidate === token;
  });
  return tokens.some((_, offset) => matchesAt(offset));
}

/** Splits "location 3 carrying 1" before each word that follows a number. */
function splitPhrases(tokens) {
  const phrases = [];
  tokens.forEach((token, index) => {
    if (index === 0 || (isWord(token) && !isWord(tokens[index - 1]))) phrases.push([]);
    phrases.at(-1).push(token);
  });
  return phrases;
}

/** Returns the matching states: exact matches first, then those that are drawn. */
function findStates(query) {
  const queryTokens = tokenize(query);
  const phrases = splitPhrases(queryTokens);
  stateTokens ??= data.states.names.map(tokenize);
  const matches = [...data.states.names.keys()].filter((state) => phrases.length
    ? phrases.every((phrase) => containsPhrase(stateTokens[state], phrase))
    : query && getStateName(state).includes(query));
  const computeRank = (state) => {
    const isExact = stateTokens[state].join() === queryTokens.join();
    return 4 * (getStateName(state) !== query) + 2 * !isExact + !isDrawn(state);
  };
  const rankByState = new Map(matches.map((state) => [state, computeRank(state)]));
  return matches.sort((first, second) => rankByState.get(first) - rankByState.get(second));
}

function renderMatches(matches) {
  const hiddenCount = matches.filter((state) => !isDrawn(state)).length;
  const summary = `${formatInteger(matches.length)} found${hiddenCount ? `, ${formatInteger(hiddenCount)} not drawn` : ""}.`;
  getElement("found").textContent = view.query ? `${summary} ${data.searchNote}` : "";
  const container = getElement("matches");
  container.replaceChildren();
  appendPaged(container, matches, (state) => {
    const text = `${getStateName(state)}${isDrawn(state) ? "" : " (not drawn)"}`;
    return appendButton(container, text, () => openState(state));
  });
}

function openState(state) {
  navigate({ state });
  getElement("state").scrollIntoView({ block: "nearest" });
}

/** Returns the entries of `policy`, in the order in which a run can first reach them. */
function listPolicyEntries(policy) {
  if (!policy?.starts) return [];
  if (!policy.entries) {
    const { offset, successor } = data.entries;
    const entries = new Set(policy.starts.map((start) => start.entry));
    for (const entry of entries) {
      for (const next of successor.slice(offset[entry], offset[entry + 1])) {
        if (next !== NO_ENTRY) entries.add(next);
      }
    }
    policy.entries = [...entries];
  }
  return policy.entries;
}

function describeContinuation(entry) {
  const outcomes = listOutcomes(entry).sort((first, second) => second.probability - first.probability);
  const texts = outcomes.slice(0, MAX_LISTED_OUTCOME_COUNT).map((outcome) => {
    if (outcome.successor === NO_ENTRY) return `${describeOutcome(outcome)}, where it ends`;
    const action = data.actions.names[getEntryAction(outcome.successor)];
    return `${describeOutcome(outcome)}, then ${action} (color ${data.entries.color[outcome.successor]})`;
  });
  if (outcomes.length > texts.length) texts.push(formatCount(outcomes.length - texts.length, "rarer outcome"));
  return `Leads ${texts.join("; ")}.`;
}

function appendEntryRow(table, columns, row, action, kind) {
  const cells = [
    data.actions.names[action],
    columns.color[row],
    formatVector(columns.value[row]),
    formatNumber(columns.length[row], 4),
    kind,
  ];
  return appendRow(table, cells, ENTRY_COLUMN_CLASSES);
}

function renderStateEntries(run) {
  const { state } = view;
  const table = getElement("entries");
  table.replaceChildren();
  getElement("state-name").textContent = state === null ? "" : getStateName(state);
  if (state === null) {
    getElement("state-count").textContent = "Click a point to follow its policy, or a state for its entries.";
    return;
  }
  const ownEntries = [view.policy, view.other].flatMap((policy) => listPolicyEntries(policy)
    .filter((entry) => getEntryState(entry) === state)
    .sort((first, second) => (second === run?.entry) - (first === run?.entry))
    .map((entry) => ({ policy, entry })));
  const ownColors = new Set(ownEntries.map(({ entry }) => data.entries.color[entry]));
  const sample = data.stateEntries;
  const sampledRows = Array.from({ length: sample.offset[state + 1] - sample.offset[state] },
    (_, index) => sample.offset[state] + index);
  const otherRows = sampledRows.filter((row) => !ownColors.has(sample.color[row]))
    .sort((first, second) => sample.value[first][0] - sample.value[second][0]);
  const count = data.states.entryCounts[state];
  const notes = [
    `${formatCount(count, "entry", "entries")} ${data.entryScope}.`,
    ownEntries.length && "The marked ones belong to the selected policy.",
    view.policy?.starts && !ownEntries.length && `#${view.policy.index} takes no step from here.`,
    sampledRows.length < count && `${otherRows.length} others are listed, as a sample.`,
    !isDrawn(state) && "This state is not drawn.",
  ];
  getElement("state-count").textContent = notes.filter(Boolean).join(" ");
  if (!ownEntries.length && !otherRows.length) return;
  const headers = ["action", "color", `(${data.objectives.join(", ")})`, "length", "kind"];
  appendRow(table, headers, ["", "number", "text", "number", ""], "th");
  for (const { policy, entry } of ownEntries) {
    const kind = `#${policy.index}${entry === run?.entry ? ", now" : ""}`;
    appendEntryRow(table, data.entries, entry, getEntryAction(entry), kind).className = "own";
    const detail = appendElement(table, "tr", "", { class: "detail" });
    appendElement(detail, "td", describeContinuation(entry), { colspan: headers.length, class: "text" });
  }
  for (const row of otherRows) appendEntryRow(table, sample, row, sample.action[row], sample.kind[row]);
}
