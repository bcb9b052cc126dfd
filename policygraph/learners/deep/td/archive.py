"""The frozen policies of a TD learner, which race for a place on its front."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from policygraph.engine.evaluation.candidate import Candidate, RaceContext, RacingConfig
from policygraph.engine.evaluation.racing import (
    Ranking,
    plan_episodes,
    rank_candidates,
    select_front,
)
from policygraph.learners.deep.common.serialization import State, TableReader, TableWriter
from policygraph.learners.deep.td.actor import Actor
from policygraph.learners.deep.td.traces import Trace
from policygraph.pareto.crowding import select_by_crowding_distance
from policygraph.utils.arrays import FloatArray

# Empirical. Episodes of control tasks are long, so few of them admit a policy; with so few, no
# difference is significant, and every non-dominated mean leads.
RACING_CONFIG = RacingConfig(significance=0.0, min_episode_count=4)
# Empirical. The part of its admission episodes in which a candidate's mean is taken optimistically.
_SCREENING_FRACTION = 0.6


class ActorCandidate(Candidate[Actor]):
    """A frozen actor under one condition.

    Attributes:
        condition: The actor's memory at the first step.
        trace: The episode whose value was nearest to the mean when it ran.
        colors: The graph's color of each segment of `trace`. The list only grows.
    """

    def __init__(
        self, actor: Actor, condition: FloatArray, objective_count: int, context: RaceContext
    ) -> None:
        super().__init__(actor, objective_count, context)
        self.condition = condition
        self.trace: Trace | None = None
        self.colors: list[int] = []

    def is_more_typical(self, value: FloatArray) -> bool:
        """Return whether an episode with `value` is nearer to the mean than `trace` is."""
        if self.trace is None:
            return True
        mean = self.selection.merge(self.validation).mean
        return bool(abs(value - mean).sum() < abs(self.trace.value - mean).sum())


class ActorArchive:
    """The candidates, and the queue of their next episodes.

    Attributes:
        context: What the candidates share.
        candidates: Those that have not been eliminated.
        queue: One candidate for each planned episode, to be run from the end.
        is_stochastic: Whether equal actions have been seen to have different outcomes.
        next_color: The lowest color that no segment has had.
    """

    def __init__(self) -> None:
        self.context = RaceContext(RACING_CONFIG)
        self.candidates: list[ActorCandidate] = []
        self.queue: list[ActorCandidate] = []
        self.is_stochastic = False
        self.next_color = 0

    @property
    def is_first_promise_due(self) -> bool:
        """Whether the front is empty, and the next episode would give it a policy."""
        if not self.queue or not self.queue[-1].is_validation_due:
            return False
        return not any(
            c.validation.episode_count and not c.is_nonterminating for c in self.candidates
        )

    def add_candidates(
        self, actor: Actor, conditions: Sequence[FloatArray], objective_count: int
    ) -> None:
        """Enter a policy for each condition, and run one episode of each next, in order."""
        new_candidates = [
            ActorCandidate(actor, np.array(condition, float), objective_count, self.context)
            for condition in conditions
        ]
        self.candidates += new_candidates
        self.queue += new_candidates[::-1]

    def set_trace(self, candidate: ActorCandidate, trace: Trace) -> None:
        """Represent `candidate` by `trace`, whose segments keep the colors of the earlier one."""
        candidate.trace = trace
        missing_count = max(int(trace.segments[-1]) + 1 - len(candidate.colors), 0)
        candidate.colors += range(self.next_color, self.next_color + missing_count)
        self.next_color += missing_count

    def select_front(self, max_count: int) -> list[ActorCandidate]:
        """Return at most `max_count` validated candidates that no other dominates."""
        front = select_front(self.candidates, self._get_ranker(), is_stochastic=self.is_stochastic)
        return _limit_count(front, max_count)

    def requeue(self, candidate: ActorCandidate) -> None:
        """Run `candidate` again next if it leads and still lacks episodes for its promise.

        Finishing one candidate before the next loses little when learning stops.
        """
        is_stochastic = self.is_stochastic
        is_unfinished = candidate.count_missing_validations(
            is_stochastic=is_stochastic
        ) or candidate.episode_count < candidate.count_admission_episodes(
            is_stochastic=is_stochastic
        )
        if is_unfinished and not self._is_dominated(candidate):
            candidate.is_leading = True
            self.queue.append(candidate)

    def plan_episodes(
        self,
        step_count: int,
        max_count: int,
        rng: np.random.Generator,
        running: Sequence[ActorCandidate],
    ) -> None:
        """Queue about `step_count` steps, and eliminate dominated candidates not in `running`."""
        ranking = self._get_ranker()(self.candidates)
        leaders = _limit_count(ranking.front, max_count)
        # With so few episodes, nearly every candidate could overtake a leader within its margin.
        challengers = [c for c in ranking.challengers if not self._is_dominated(c)][:max_count]
        survivors = {*leaders, *challengers, *running, *self.select_front(max_count)}
        self.candidates = [candidate for candidate in self.candidates if candidate in survivors]
        self.queue = plan_episodes(
            Ranking(leaders, challengers, contenders=[]),
            step_count,
            rng,
            RACING_CONFIG,
            is_stochastic=self.is_stochastic,
        )

    def state_dict(self, writer: TableWriter) -> State:
        """Return the candidates. Their actors go to the table `actors`."""
        return {
            "context": self.context.state_dict(),
            "candidates": [_dump_candidate(candidate, writer) for candidate in self.candidates],
            "queue": [self.candidates.index(candidate) for candidate in self.queue],
            "is_stochastic": self.is_stochastic,
            "next_color": self.next_color,
        }

    def load_state_dict(self, state: State, reader: TableReader, objective_count: int) -> None:
        """Restore what `state_dict` returned."""
        self.context.load_state_dict(state["context"])
        for item in state["candidates"]:
            actor = reader.get("actors", item["actor"])
            candidate = ActorCandidate(actor, item["condition"], objective_count, self.context)
            candidate.load_state_dict(item["statistics"])
            candidate.colors = item["colors"]
            if item["trace"] is not None:
                candidate.trace = Trace(
                    episode=reader.get("episodes", item["trace"]["episode"]),
                    value=item["trace"]["value"],
                    segments=item["trace"]["segments"],
                    cycle_start=item["trace"]["cycle_start"],
                )
            self.candidates.append(candidate)
        self.queue = [self.candidates[index] for index in state["queue"]]
        self.is_stochastic = state["is_stochastic"]
        self.next_color = state["next_color"]

    def _get_ranker(self) -> Callable[[Sequence[ActorCandidate]], Ranking[ActorCandidate]]:
        return partial(rank_candidates, config=RACING_CONFIG, is_stochastic=self.is_stochastic)

    def _is_dominated(self, candidate: ActorCandidate) -> bool:
        """Return whether another's selection mean exceeds its own, or an earlier one equals it.

        At first it is allowed one standard error, by the rival's variance. All candidates get the
        same reset seeds, so one unlucky seed would otherwise eliminate a policy in every proposal.
        """
        rivals = [
            c for c in self.candidates if c.selection.episode_count and not c.is_nonterminating
        ]
        if candidate not in rivals:
            return True
        means = np.array([rival.selection_value for rival in rivals])
        index = rivals.index(candidate)
        bounds = means[index]
        count = candidate.selection.episode_count
        admission_count = candidate.count_admission_episodes(is_stochastic=self.is_stochastic)
        if count + 1 <= _SCREENING_FRACTION * admission_count:
            variances = [c.selection.squared_deviations / c.selection.episode_count for c in rivals]
            bounds = bounds + np.sqrt(np.array(variances) / count)
        is_preferred = (np.arange(len(rivals)) < index) | (means > bounds).any(axis=1)
        return bool((is_preferred & (means >= bounds).all(axis=1)).any())


def _limit_count(candidates: list[ActorCandidate], max_count: int) -> list[ActorCandidate]:
    if len(candidates) <= max_count:
        return candidates
    values = np.array([candidate.selection_value for candidate in candidates])
    return [candidates[index] for index in select_by_crowding_distance(values, max_count)]


def _dump_candidate(candidate: ActorCandidate, writer: TableWriter) -> State:
    trace = candidate.trace
    trace_state = trace and {
        "episode": writer.add("episodes", trace.episode),
        "value": trace.value,
        "segments": trace.segments,
        "cycle_start": trace.cycle_start,
    }
    return {
        "actor": writer.add("actors", candidate.policy),
        "condition": candidate.condition,
        "statistics": candidate.state_dict(),
        "colors": candidate.colors,
        "trace": trace_state,
    }
