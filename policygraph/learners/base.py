"""`Learner`: the base class of built-in and user-written learners."""

import contextlib
import signal
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from types import FrameType
from typing import Any, Self

lazy from tqdm import tqdm

from policygraph.engine.front import Front
from policygraph.envs.api import reject_old_api, validate_env
from policygraph.envs.fingerprint import compute_fingerprint
from policygraph.envs.spaces import Env
from policygraph.envs.vector import AnyEnv, EnvironmentCopies, wrap_vector_env
from policygraph.errors import InputError
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.graphs.serialization import dump_user_attributes
from policygraph.storage.checkpoint import Checkpoint, write_checkpoint
from policygraph.utils.files import AnyPath
from policygraph.utils.validation import (
    require_bool,
    require_integer,
    require_objective_names,
    require_path,
)
lazy from policygraph.learners.registry import describe_learner_class

_PROGRESS_INTERVAL = 2_000


class Learner(ABC):
    """Learns a Pareto front from an environment and stores its policies in `graph`.

    A subclass implements `graph`, `front`, `begin_training`, `run_steps`, `state_dict` and
    `from_state_dict`. It inherits `learn` (step budget, callbacks, checkpoints, progress bar and
    Ctrl-C) and `save`. `pg.register_learner` makes it available to `pg.load`, sweeps and the
    command line, and `policygraph.testing.check_learner` tests it.

    Args:
        env: A Gymnasium environment with vector rewards, or None.

    Attributes:
        env: The environment, or None. A vector environment is wrapped in `EnvironmentCopies`.
        environment: The fingerprint that identifies the environment in a saved file.
        steps: The number of environment steps taken and transitions observed.
        is_interrupted: Set by Ctrl-C during `learn`. `run_steps` returns when it sees this.
        seed: The seed that files and databases record. A subclass that takes one should set it.
    """

    seed: Any = None

    def __init__(self, env: AnyEnv | None) -> None:
        if env is not None:
            validate_env(env)
        self.env: Env | None = wrap_vector_env(env)
        self.environment: dict[str, Any] | None = (
            None if self.env is None else compute_fingerprint(self.env)
        )
        self.steps = 0
        self.is_interrupted = False

    @property
    @abstractmethod
    def graph(self) -> PolicyGraph:
        """The policy graph learned so far."""

    @property
    def objectives(self) -> tuple[str, ...]:
        """The name of each component of the reward."""
        return self.graph.objectives

    @abstractmethod
    def front(self) -> Front:
        """Return the Pareto front learned so far, which is empty before any learning."""

    @abstractmethod
    def begin_training(self, env: Env, steps: int) -> None:
        """Prepare for one call of `learn`. The next step must begin with `env.reset`.

        Args:
            env: The learner's environment.
            steps: The step budget of this call of `learn`.
        """

    def end_training(self) -> None:  # noqa: B027
        """Release what `begin_training` opened. It is called however `learn` stops."""

    @abstractmethod
    def run_steps(self, env: Env, steps: int) -> None:
        """Take at most `steps` environment steps, and add each one to `self.steps`.

        `learn` calls this repeatedly, so an episode may span several calls. It must return early
        once `self.is_interrupted` is set. Returning without a step ends `learn`.
        """

    @abstractmethod
    def state_dict(self) -> Checkpoint:
        """Return all that `from_state_dict` needs, as JSON documents and numeric arrays.

        This may be called between two calls of `run_steps`, and must not change what is learned.
        The document name `"learner"` is reserved.
        """

    @classmethod
    @abstractmethod
    def from_state_dict(cls, checkpoint: Checkpoint, env: Env | None, /, **arguments: Any) -> Self:
        """Rebuild a learner from its `state_dict`.

        `pg.load` validates `env` before this call, and restores `steps` after it.

        Args:
            checkpoint: What `state_dict` returned.
            env: The environment to resume learning in, or None.
            **arguments: The keyword arguments of `pg.load`.
        """

    def update_graph(self) -> None:
        """Finish deferred work before `save`, so that the file opens without solving again."""
        self.graph.get_reachable_entry_ids()

    def learn(
        self,
        steps: int,
        callback: Callable[[Self], Any] | None = None,
        *,
        every: int = 1,
        progress: bool | None = None,
        checkpoint: AnyPath | None = None,
        checkpoint_every: int = 100_000,
    ) -> Self:
        """Take at most `steps` more environment steps, beginning with a reset.

        Ctrl-C stops between two steps and raises `KeyboardInterrupt`. After that or any other
        exception, the learner keeps what it learned.

        Args:
            steps: The step budget. It counts every copy of a vector environment, and is rounded
                down to a multiple of their number.
            callback: Called with the learner. Learning stops if it returns False.
            every: The steps between calls of `callback`, which is also called after the last step.
            progress: Whether to show a progress bar. By default, only on a terminal.
            checkpoint: A file that is saved periodically and when learning stops for any reason.
            checkpoint_every: The steps between periodic saves.

        Returns:
            The learner itself.

        Raises:
            InputError: An argument is invalid, or the learner has no environment.
        """
        steps = require_integer("steps", steps, minimum=0)
        every = require_integer("every", every, minimum=1)
        checkpoint_every = require_integer("checkpoint_every", checkpoint_every, minimum=1)
        if checkpoint is not None:
            require_path("checkpoint", checkpoint)
        if progress is not None:
            progress = require_bool("progress", progress)
        if callback is not None and not callable(callback):
            raise InputError(f"callback must be a function of the learner, got {callback!r}.")
        if self.env is None:
            raise InputError(
                "This learner has no environment to step. Pass one, as in pg.load(path, env), "
                "or pass transitions to observe()."
            )
        if isinstance(self.env, EnvironmentCopies):
            steps -= steps % self.env.copy_count
        final_step = self.steps + steps
        callback_step = final_step if callback is None else self.steps + every
        checkpoint_step = final_step if checkpoint is None else self.steps + checkpoint_every
        with (
            self._explain_old_api(),
            self._defer_interrupt(),
            _open_progress_bar(steps, progress) as advance_progress,
            contextlib.ExitStack() as exit_stack,
        ):
            self.begin_training(self.env, steps)
            exit_stack.callback(self.end_training)
            if checkpoint is not None:
                exit_stack.callback(self._write_checkpoint, checkpoint)
            while self.steps < final_step:
                start_step = self.steps
                stop_step = min(callback_step, checkpoint_step, final_step)
                self.run_steps(self.env, min(stop_step - start_step, _PROGRESS_INTERVAL))
                advance_progress(self.steps - start_step)
                if self.is_interrupted or self.steps == start_step:
                    break
                if checkpoint is not None and checkpoint_step <= self.steps < final_step:
                    checkpoint_step += checkpoint_every
                    self._write_checkpoint(checkpoint)
                if callback is not None and self.steps >= min(callback_step, final_step):
                    callback_step += every
                    should_continue = callback(self)
                    if should_continue is not None and not should_continue:
                        break
        return self

    def save(self, path: AnyPath) -> None:
        """Write one SQLite file that `pg.load` opens. An existing file is replaced atomically.

        Raises:
            StorageError: The file cannot be written. An existing file is unchanged.
        """
        require_path("path", path)
        self.update_graph()
        self._write_checkpoint(path)

    def build_checkpoint(self) -> Checkpoint:
        """Return `state_dict()` with all else that `pg.load` needs. `save` writes this."""
        checkpoint = self.state_dict()
        if not isinstance(checkpoint, Checkpoint):
            raise InputError(
                f"{type(self).__name__}.state_dict must return a pg.Checkpoint, got a "
                f"{type(checkpoint).__name__}. Return pg.Checkpoint(documents=..., arrays=...)."
            )
        if "learner" in checkpoint.documents:
            raise InputError(
                f"{type(self).__name__}.state_dict returned a document named 'learner', which is "
                "reserved. Give that document another name."
            )
        checkpoint.documents["learner"] = {
            **describe_learner_class(type(self)),
            "steps": self.steps,
            "seed": int(self.seed) if isinstance(self.seed, Integral) else None,
            "environment": self.environment,
            "continuing": self.graph.task.continuing,
        }
        dump_user_attributes(self.graph, checkpoint)
        return checkpoint

    def _write_checkpoint(self, path: AnyPath) -> None:
        write_checkpoint(self.build_checkpoint(), path)

    @contextlib.contextmanager
    def _explain_old_api(self) -> Iterator[None]:
        initial_steps = self.steps
        try:
            yield
        except Exception as error:
            if self.steps <= initial_steps + 1:
                reject_old_api(self.env, error)
            raise

    @contextlib.contextmanager
    def _defer_interrupt(self) -> Iterator[None]:
        """Defer the first SIGINT until the current step is recorded. A second one raises."""

        def handle_interrupt(signal_number: int, frame: FrameType | None) -> None:
            if self.is_interrupted:
                raise KeyboardInterrupt
            self.is_interrupted = True

        can_replace_handler = (
            signal.getsignal(signal.SIGINT) is signal.default_int_handler
            and threading.current_thread() is threading.main_thread()
        )
        if can_replace_handler:
            signal.signal(signal.SIGINT, handle_interrupt)
        try:
            yield
            if self.is_interrupted:
                raise KeyboardInterrupt
        finally:
            self.is_interrupted = False
            if can_replace_handler:
                signal.signal(signal.SIGINT, signal.default_int_handler)


@contextlib.contextmanager
def _open_progress_bar(total: int, is_enabled: bool | None) -> Iterator[Callable[[int], object]]:
    # Even a disabled tqdm creates locks and a thread, which takes longer than a small task.
    if is_enabled or (is_enabled is None and sys.stderr.isatty()):
        with tqdm(total=total, unit="step", unit_scale=True, leave=False) as progress_bar:
            yield progress_bar.update
    else:
        yield lambda _: None


def resolve_objective_names(objectives: Sequence[str] | None, env: Env | None) -> tuple[str, ...]:
    """Return the validated `objectives`, or else the environment's `objective_names`, or ()."""
    if objectives is None:
        return tuple(getattr(getattr(env, "unwrapped", None), "objective_names", ()))
    return require_objective_names(objectives)
