"""Graphs, Variables and functions in other processes."""

import copy
import multiprocessing
import os
import pickle

import numpy as np
import pytest
from processes import forked, status_in_fork

import samediff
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


@pytest.mark.parametrize("seed", [None, 0, 2**40])
def test_copies_in_other_processes_draw_alike_only_if_seeded(seed):
    sd = SameDiff(backend="reference")
    sd.random.seed(seed)
    data = pickle.dumps(sd.function([], [sd.random.normal(shape=(3,))]))
    draws = {pickle.loads(data)()[0].tobytes() for _ in range(3)}
    assert len(draws) == (3 if seed is None else 1)


@pytest.mark.parametrize("seed", [None, 0])
@forked
def test_forked_children_draw_alike_only_if_seeded(seed, tmp_path, monkeypatch):
    monkeypatch.setattr("samediff.graph.random_state.os", os)
    sd = SameDiff(backend="reference")
    noise = sd.random.normal(shape=())
    sd.random.seed(seed), samediff.random.seed(seed)

    def draw():
        with (tmp_path / "draws").open("a") as file:
            print(noise.eval(), samediff.random.uniform(backend="reference"), file=file)

    assert [status_in_fork(draw) for _ in range(3)] == [0, 0, 0]
    for column in np.loadtxt(tmp_path / "draws").T:
        assert len(set(column)) == (3 if seed is None else 1)
