"""A policy's Markov chain unrolled in time, its values, and its entries in a policy graph."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from policygraph.graphs.operations import NO_NODE, ChainLayer, add_layered_chain
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.learners.deep.common.episodes import Episode
from policygraph.mdp.indexing import KeyIndex
from policygraph.mdp.tabular_mdp import TabularMDP
from policygraph.mdp.transition_counts import TransitionCounts
from policygraph.utils.arrays import BoolArray, FloatArray, IntArray, sum_by_group


class NodeValues(NamedTuple):
    """The values of a chain's nodes. An extra last row of zeros serves `NO_NODE`.

    Attributes:
        returns: Shape (nodes + 1, objectives). The expected return.
        lengths: Shape (nodes + 1,). The expected number of steps.
        goal_probabilities: Shape (nodes + 1,). The probability of reaching the goal.
    """

    returns: FloatArray
    lengths: FloatArray
    goal_probabilities: FloatArray


@dataclass(eq=False)
class LayeredChain:
    """An acyclic Markov chain. A *node* is a state at one time step, with the action taken there.

    Attributes:
        mdp: Has one state-action pair for each node, in the order of time.
        state_keys: The key of each state of `mdp`.
        encoded_actions: The encoded action behind each action of `mdp`.
        successors: Shape (outcomes,). The node that follows each outcome, or `NO_NODE`.
        is_goal: Shape (outcomes,). Whether each outcome reaches the goal.
        layer_offsets: The first node of each time step, and then the number of nodes.
    """

    mdp: TabularMDP
    state_keys: list[Hashable]
    encoded_actions: list[Any]
    successors: IntArray
    is_goal: BoolArray
    layer_offsets: IntArray

    def list_layers(self) -> list[IntArray]:
        """Return the nodes of each time step."""
        return [np.arange(start, stop) for start, stop in pairwise(self.layer_offsets.tolist())]

    def compute_values(self, gamma: float = 1.0) -> NodeValues:
        """Evaluate every node by backward induction, with discount `gamma`."""
        mdp = self.mdp
        rewards = np.column_stack([mdp.reward, np.ones(len(self.is_goal)), gamma * self.is_goal])
        values = np.zeros((mdp.state_action_count + 1, rewards.shape[1]))
        for nodes in reversed(self.list_layers()):
            outcomes, groups = mdp.get_outcomes(nodes)
            backups = rewards[outcomes] + gamma * values[self.successors[outcomes]]
            weighted_backups = mdp.probability[outcomes, None] * backups
            values[nodes] = sum_by_group(groups, weighted_backups, len(nodes))
        return NodeValues(values[:, :-2], values[:, -2], values[:, -1])

    def compute_policy_values(self, gamma: float) -> NodeValues:
        """Return discounted returns, with undiscounted lengths and goal probabilities."""
        values = self.compute_values()
        if gamma == 1:
            return values
        return values._replace(returns=self.compute_values(gamma).returns)

    def add_to_graph(
        self,
        graph: PolicyGraph,
        model: TransitionCounts,
        start_nodes: IntArray,
        decode_action: Callable[[Any], Any],
    ) -> IntArray:
        """Add an entry for each node that is reachable from `start_nodes`.

        Args:
            graph: The graph to extend.
            model: The graph's model, which gets the states and actions.
            start_nodes: Nodes of the first layer.
            decode_action: Converts an encoded action to the environment's.

        Returns:
            The entry id of each of `start_nodes`.
        """
        mdp = self.mdp
        is_reachable = np.zeros(mdp.state_action_count + 1, bool)
        is_reachable[start_nodes] = True
        reachable_layers = []
        for layer in self.list_layers():
            nodes = layer[is_reachable[layer]]
            if len(nodes):
                outcomes, _ = mdp.get_outcomes(nodes)
                is_reachable[self.successors[outcomes]] = True
                reachable_layers.append(nodes)

        next_states = mdp.next_state[is_reachable[mdp.state_action]]
        states = np.union1d(mdp.state[is_reachable[:-1]], next_states)
        state_map = np.zeros(len(self.state_keys), np.intp)
        state_map[states] = [model.add_state(self.state_keys[state]) for state in states.tolist()]
        actions = map(decode_action, self.encoded_actions)
        action_map = np.array([model.state_action_index.add_action(action) for action in actions])
        mdp = replace(
            mdp,
            state=state_map[mdp.state],
            action=action_map[mdp.action],
            next_state=state_map[mdp.next_state],
        )

        layers = []
        for nodes in reachable_layers:
            outcomes, groups = mdp.get_outcomes(nodes)
            successor_nodes = np.full((len(nodes), mdp.outcome_count[nodes].max()), NO_NODE)
            columns = outcomes - mdp.outcome_offset[nodes][groups]
            successor_nodes[groups, columns] = self.successors[outcomes]
            layers.append(ChainLayer(mdp, nodes, nodes, successor_nodes))
        first_entries = add_layered_chain(graph, layers, mdp.state_action_count)[0]
        return first_entries[np.searchsorted(reachable_layers[0], start_nodes)]


@dataclass(frozen=True, eq=False)
class ChainEstimate:
    """The value of one policy in a chain.

    Attributes:
        start_nodes: The nodes that it may begin in, with `start_probabilities`.
        value: Shape (objectives,). Its expected return.
        length: Its expected number of steps.
        goal_probability: The probability that it reaches the goal.
    """

    chain: LayeredChain
    start_nodes: IntArray
    start_probabilities: FloatArray
    value: FloatArray
    length: float
    goal_probability: float

    @classmethod
    def from_node_values(
        cls,
        chain: LayeredChain,
        node_values: NodeValues,
        start_nodes: IntArray,
        start_probabilities: FloatArray,
    ) -> Self:
        """Average the values of `start_nodes`."""
        goal_probabilities = node_values.goal_probabilities[start_nodes]
        return cls(
            chain=chain,
            start_nodes=start_nodes,
            start_probabilities=start_probabilities,
            value=start_probabilities @ node_values.returns[start_nodes],
            length=float(start_probabilities @ node_values.lengths[start_nodes]),
            goal_probability=float(start_probabilities @ goal_probabilities),
        )


def build_node_mdp(
    *,
    states: IntArray,
    actions: IntArray,
    source_nodes: IntArray,
    next_states: IntArray,
    terminated: BoolArray,
    probabilities: FloatArray,
    rewards: FloatArray,
) -> TabularMDP:
    """Build a chain's `mdp`.

    `states` and `actions` have a row for each node. The other arguments have a row for each
    outcome, sorted by `source_nodes`.
    """
    return TabularMDP(
        state_count=int(max(states.max(), next_states.max())) + 1,
        state=states,
        action=actions,
        outcome_count=np.bincount(source_nodes, minlength=len(states)),
        visit_count=np.full(len(states), np.inf),
        next_state=next_states,
        terminated=terminated,
        ambiguous_termination=np.zeros_like(terminated),
        probability=probabilities,
        reward=rewards,
        variance=np.zeros_like(rewards),
    )


class _Node(NamedTuple):
    step: int
    state: int
    action: int


class _Outcome(NamedTuple):
    source: _Node
    next_state: int
    terminated: bool
    successor: _Node | None


def build_empirical_chain(
    counted_episodes: Sequence[tuple[Episode, int]],
    make_state_keys: Callable[[Episode], Sequence[Hashable]],
    gamma: float = 1.0,
) -> ChainEstimate:
    """Build the chain of empirical frequencies, whose value is exactly the episodes' mean return.

    Args:
        counted_episodes: Each distinct episode, and how often it occurred.
        make_state_keys: Returns the state of each observation of an episode.
        gamma: The discount factor of the return.
    """
    states = KeyIndex()
    actions = KeyIndex()
    first_actions: dict[tuple[int, Hashable], Hashable] = {}
    start_counts: Counter[_Node] = Counter()
    outcome_counts: Counter[_Outcome] = Counter()
    reward_sums: dict[_Outcome, FloatArray] = {}
    max_length = max(len(episode) for episode, _ in counted_episodes)
    for episode, count in counted_episodes:
        state_keys = make_state_keys(episode)
        nodes = []
        for step, encoded_action in enumerate(episode.actions.tolist()):
            action = tuple(encoded_action) if isinstance(encoded_action, list) else encoded_action
            state_key = state_keys[step]
            # An entry has one action, so a state in which episodes act differently is duplicated.
            if first_actions.setdefault((step, state_key), action) != action:
                state_key = (state_key, f"action {actions.add(action)}")
            nodes.append(_Node(step, states.add(state_key), actions.add(action)))
        start_counts[nodes[0]] += count
        path = [_Outcome(node, after.state, False, after) for node, after in pairwise(nodes)]
        terminated = episode.terminated or len(episode) < max_length
        path.append(_Outcome(nodes[-1], states.add(state_keys[-1]), terminated, None))
        for outcome, reward in zip(path, episode.rewards, strict=True):
            outcome_counts[outcome] += count
            reward_sums[outcome] = reward_sums.get(outcome, 0) + count * reward

    outcomes = sorted(outcome_counts, key=lambda o: (o.source, o.next_state, o.terminated))
    nodes = list(dict.fromkeys(outcome.source for outcome in outcomes))
    index_by_node: dict[_Node | None, int] = {node: index for index, node in enumerate(nodes)}
    source_nodes = np.array([index_by_node[outcome.source] for outcome in outcomes])
    counts = np.array([outcome_counts[outcome] for outcome in outcomes], float)
    mdp = build_node_mdp(
        states=np.array([node.state for node in nodes]),
        actions=np.array([node.action for node in nodes]),
        source_nodes=source_nodes,
        next_states=np.array([outcome.next_state for outcome in outcomes]),
        terminated=np.array([outcome.terminated for outcome in outcomes], bool),
        probabilities=counts / np.bincount(source_nodes, counts)[source_nodes],
        rewards=np.array([reward_sums[outcome] for outcome in outcomes]) / counts[:, None],
    )
    layer_sizes = np.bincount([node.step for node in nodes])
    chain = LayeredChain(
        mdp=mdp,
        state_keys=states.keys,
        encoded_actions=actions.keys,
        successors=np.array([index_by_node.get(o.successor, NO_NODE) for o in outcomes]),
        is_goal=np.zeros(len(outcomes), bool),
        layer_offsets=np.append(0, layer_sizes.cumsum()),
    )
    return ChainEstimate.from_node_values(
        chain,
        chain.compute_policy_values(gamma),
        start_nodes=np.array([index_by_node[node] for node in start_counts]),
        start_probabilities=np.array(list(start_counts.values())) / start_counts.total(),
    )
