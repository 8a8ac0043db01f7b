"""The parts of the conversion that need no download."""

import numpy as np

from tools.make_gguf import pair_rotary_rows, vocabulary


def test_rows_half_a_head_apart_become_neighbours():
    weights = np.arange(24).reshape(12, 2)
    paired = pair_rotary_rows(weights, heads=2)
    assert paired.tolist() == weights[[0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11]].tolist()


def test_tokens_are_in_the_order_of_their_ids_and_only_special_ones_are_control():
    tokenizer = {
        "model": {"vocab": {"a": 2, "<end>": 0, "b": 1}},
        "added_tokens": [{"content": "<end>", "special": True}, {"content": "b", "special": False}],
    }
    assert vocabulary(tokenizer) == [("<end>", True), ("b", False), ("a", False)]
