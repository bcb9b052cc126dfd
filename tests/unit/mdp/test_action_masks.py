"""The store of action masks."""

from policygraph.mdp.action_masks import ActionMaskStore


def test_state_without_mask_allows_actions_that_are_added_later():
    actions = ["a", "b"]
    masks = ActionMaskStore(actions)
    masks.record_mask(1, [1])
    masks.record_mask(2, [])
    actions.append("c")
    assert [list(masks.get_allowed_actions(state)) for state in range(3)] == [[0, 1, 2], [1], []]
    assert [state in masks for state in range(3)] == [False, True, True]
