"""The interface between a TD learner's networks and the episodes that they act in."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from policygraph.learners.deep.common.networks import Network
from policygraph.utils.arrays import BoolArray, FloatArray


class ActorInput(NamedTuple):
    """What an actor knows at one step.

    Attributes:
        observation: The encoded observation, with shape (size,).
        memory: The policy's condition at step 0, and afterwards the last `Decision.memory`.
        step: The number of steps taken in this episode.
        reward: The previous step's reward; None at step 0, or if a user did not pass it.
        mask: The discrete actions that are allowed, or None if all are.
    """

    observation: NDArray[Any]
    memory: FloatArray
    step: int = 0
    reward: FloatArray | None = None
    mask: BoolArray | None = None


class Decision(NamedTuple):
    """An actor's output at one step.

    Attributes:
        action: The encoded action.
        memory: The memory for the next step, with the same shape as before.
        color: A label of the behavior that chose `action`. In the policy graph, a new segment
            begins where it changes.
    """

    action: Any
    memory: FloatArray
    color: int = 0


class Actor(Network):
    """The networks that choose actions. A frozen actor and a condition make one policy."""

    def decide(self, inputs: ActorInput) -> Decision:
        """Return the greedy decision. It is deterministic, and modifies no argument or attribute.

        The caller disables gradients.
        """
        raise NotImplementedError
