import torch

from beamchat.models.custom import CustomCache


def test_reordering_is_in_place_and_survives_a_swap():
    keys, state = torch.arange(8.0).view(4, 2), torch.arange(4)
    cache = CustomCache({"layers": [(keys,)], "state": state}, rows=4)
    cache.lengths = [5, 6, 7, 8]
    cache.reorder([1, 0, 2, 0])
    assert keys.tolist() == [[2, 3], [0, 1], [4, 5], [0, 1]]
    assert state.tolist() == [1, 0, 2, 0]
    assert cache.lengths == [6, 5, 7, 5]
    assert cache.nbytes == 8 * 4 + 4 * 8


def test_rows_that_keep_their_parent_are_not_written():
    keys = torch.zeros(3, 2)
    cache = CustomCache(keys, rows=3)
    cache.lengths = [5, 5, 5]
    cache.reorder([0, 1])
    assert keys._version == 0
