"""The policy table and every picture work for every learner."""

import pygraphviz
from matplotlib.figure import Figure

import policygraph as pg
from tests.support.environments import ChainEnv


def test_frame_lists_steps_of_run(shared_learner):
    env = ChainEnv()
    for policy in shared_learner.front():
        observation, _ = env.reset()
        controller = policy.start_episode()
        steps = []
        reward = None
        terminated = False
        while not terminated:
            steps.append((observation, controller.act(observation, reward)))
            observation, reward, terminated, _, _ = env.step(steps[-1][1])
        frame = policy.to_frame()
        assert list(zip(frame.state, frame.action, strict=True)) == steps
        assert list(frame.visits) == [1] * len(steps)


def test_forest_and_heat_map_show_policy(shared_learner, tmp_path):
    policy = shared_learner.front()[-1]
    path = pg.viz.draw_segment_forest(policy, tmp_path / "forest.dot")
    assert len(pygraphviz.AGraph(str(path)).nodes()) == len(policy.segments())
    ax = pg.viz.plot_policy(policy, Figure().subplots())
    assert len(ax.collections[0].get_paths()) == len(policy.to_frame())
