"""Graphs, Variables and functions in other processes."""

import copy
import multiprocessing
import pickle

import numpy as np

from samediff import SameDiff, nn


def model():
    sd = SameDiff()
    x = sd.placeholder("x", "float64", ("n", 2))
    return sd, x, (x @ sd.var("w", [[1.0], [2.0]])).rename("y")


def test_what_is_pickled_together_shares_one_graph():
    sd, x, y = model()
    twin, twin_y, function = pickle.loads(pickle.dumps((sd, y, sd.function([x], [y]))))
    twin["w"].value = [[10.0], [20.0]]
    assert twin["y"] is twin_y
    assert function([[1, 1]])[0].tolist() == [[30]]
    assert sd["w"].value.tolist() == [[1], [2]]


def test_a_function_keeps_its_mode_and_back_end():
    sd, x, _ = model()
    function = sd.function([x], [nn.dropout(x, 1.0)], training=True, backend="reference")
    twin = pickle.loads(pickle.dumps(function))
    assert twin([[1, 1]])[0].tolist() == [[0, 0]]
    assert " on reference" in twin.explain()


def test_a_copy_is_a_graph_of_its_own():
    sd, *_ = model()
    copy.copy(sd)["w"].value = [[0.0], [0.0]]
    assert sd["w"].value.tolist() == [[1], [2]]


def test_a_pool_of_fresh_processes_runs_a_function():
    sd, x, y = model()
    function = sd.function([x], [y])
    function(np.ones((1, 2)))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        results = pool.map(function, [np.ones((1, 2)), np.eye(2)])
    assert [y.tolist() for (y,) in results] == [[[3]], [[1], [2]]]
