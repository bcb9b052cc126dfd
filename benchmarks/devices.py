"""The wall-clock time of the deep learners on the CPU and on a CUDA device."""

import time

import gymnasium as gym
import numpy as np
import torch

import policygraph as pg
from benchmarks.reporting import print_table, run_sections
from policygraph.learners.deep import DeepSettings, TDSettings

SEED_COUNT = 3


class ImageEnv(gym.Env):
    """Episodes of 20 random 64x64 images, whose steps cost little."""

    observation_space = gym.spaces.Box(0, 255, (64, 64, 3), np.uint8)
    action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.draw_image(), {}

    def step(self, action):
        self.step_count += 1
        reward = np.array([action, -(action**2)], float)
        return self.draw_image(), reward, self.step_count == 20, False, {}

    def draw_image(self):
        return self.np_random.integers(256, size=(64, 64, 3), dtype=np.uint8)


def create_pcn_arguments(hidden, copies):
    defaults = DeepSettings()
    learning_rate = defaults.learning_rate * defaults.hidden / hidden
    return {"copies": copies, "settings": DeepSettings(hidden=hidden, learning_rate=learning_rate)}


# The learner, the task, its steps, what differs from the defaults, and the arguments for that.
CASES = [
    (pg.WAEPCN, "policygraph/Whirlpool-v0", 3_000, "", {}),
    (pg.PCN, "minecart-deterministic-v0", 5_000, "", {}),
    (pg.PCN, "minecart-deterministic-v0", 5_000, "hidden 256", create_pcn_arguments(256, 16)),
    (pg.PCN, "minecart-deterministic-v0", 5_000, "hidden 1,024", create_pcn_arguments(1_024, 16)),
    (pg.ReturnActorCritic, "deep-sea-treasure-concave-v0", 1_500, "", {}),
    (pg.ColorActorCritic, "mo-hopper-2obj-v5", 600, "", {}),
    (pg.ColorActorCritic, "mo-hopper-2obj-v5", 600, "hidden 256", {"settings": TDSettings(256)}),
    (pg.ColorActorCritic, "mo-hopper-2obj-v5", 600, "hidden 512", {"settings": TDSettings(512)}),
    (pg.ColorActorCritic, "images", 200, "", {}),
]


def measure_wall_time(learner_class, task_name, steps, **arguments):
    """Return the wall-clock seconds of `learn`. CPU time would omit the GPU's work."""
    env = ImageEnv() if task_name == "images" else pg.envs.make(task_name)
    learner = learner_class(env, **arguments)
    start_time = time.perf_counter()
    learner.learn(steps)
    torch.cuda.synchronize()
    return time.perf_counter() - start_time


def benchmark_devices():
    if not torch.cuda.is_available():
        print("\nCUDA is not available, so devices are not compared.")
        return
    rows = []
    for learner_class, task_name, steps, label, arguments in CASES:
        row = {"learner": learner_class.__name__, "task": task_name, "steps": steps, "size": label}
        for device in ["cpu", "cuda"]:
            # The median leaves out the first run's loading of kernels.
            times = [
                measure_wall_time(
                    learner_class, task_name, steps, seed=seed, device=device, **arguments
                )
                for seed in range(SEED_COUNT)
            ]
            row[f"{device} s"] = np.median(times)
        rows.append(row | {"speedup": row["cpu s"] / row["cuda s"]})
    print_table(f"Learning on the CPU and on {torch.cuda.get_device_name()}", rows)


SECTIONS = [benchmark_devices]

if __name__ == "__main__":
    run_sections(SECTIONS)
