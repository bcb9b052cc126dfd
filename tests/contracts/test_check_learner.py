"""Every built-in learner passes the public contract suite."""

from policygraph.testing import check_learner


def test_learner_passes_every_rule(learner_class):
    check_learner(learner_class)
