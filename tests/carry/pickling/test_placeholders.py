"""What is alive and cannot move leaves a placeholder, unless work would be lost with it."""

import socket
import types

import numpy as np
import pytest


def test_a_socket_is_named_by_its_path_however_deep_it_sits(switch):
    learner = types.SimpleNamespace(weights=[1, 2], links={"a": (1, socket.socket())})
    summary = switch()
    assert summary.count("learner.links['a'][1] (socket)") == 1
    assert learner.weights == [1, 2]
    with pytest.raises(Exception, match="left behind by the switch to cpu"):
        learner.links["a"][1].send(b"")


def test_two_names_of_a_generator_get_one_placeholder(switch):
    numbers = same = (n for n in [1])
    summary = switch()
    assert "same (generator)" in summary
    assert numbers is same


def test_a_placeholder_explains_itself_however_it_is_used(switch):
    gone = (n for n in [1])
    summary = switch()
    assert "gone (generator)" in summary
    assert "(generator)" in repr(gone)
    with pytest.raises(Exception, match="left behind"):
        next(gone)
    with pytest.raises(Exception, match="left behind"):
        gone + 1
    with pytest.raises(Exception, match="left behind"), gone:
        pass


def test_a_generator_over_arrays_that_follow_anyway_is_only_named(switch):
    table = np.ones((3, 2))
    rows = (row for row in list(table))
    summary = switch()
    assert "rows (generator)" in summary
    assert "left behind" in repr(rows)


def test_an_array_that_no_longer_shares_a_bytearray_is_named(switch):
    raw = bytearray(8)
    over, alone = np.frombuffer(raw, "u1"), np.frombuffer(bytearray(8), "u1")
    summary = switch()
    assert "No longer sharing memory with its bytearray: over." in summary
    assert over.tolist() == alone.tolist() == list(raw)
