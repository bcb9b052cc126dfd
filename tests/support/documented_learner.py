"""The learner of docs/extending.md, unregistered, as a base for tests of user-written learners."""

import re

from tests.support.processes import REPOSITORY_ROOT

_PAGE = (REPOSITORY_ROOT / "docs" / "extending.md").read_text()
LEARNER_SOURCE = re.search(
    r"# weighted_learner\.py\n(.*?)^pg\.register_learner", _PAGE, re.S | re.M
)[1]

_namespace = {"__name__": __name__}
exec(LEARNER_SOURCE, _namespace)
WeightedLearner = _namespace["WeightedLearner"]
