"""Federated rounds from NumPy, with every site inside this process."""

import numpy as np
from prelude import fails, full

import gradwire


def exchange(tensors, arrays, weight):
    return [t.exchange(a, a, weight, wait=False) for t, a in zip(tensors, arrays, strict=True)]


def test_a_round_gives_the_weighted_mean_and_says_who_counted(connect):
    sites = connect(2, mode="rounds")
    models = [[full(0), np.zeros(3, np.int64)] for _ in sites]
    tensors = [
        [site.declare(name, array) for name, array in zip("wn", model, strict=True)]
        for site, model in zip(sites, models, strict=True)
    ]
    assert (sites[0].round, sites[0].last_round()) == (0, None)
    assert tensors[0][1].dtype == "int64"
    for model, value in zip(models, (1, 5), strict=True):
        model[0] += value
        model[1] += 2**60 + value
    for request in exchange(tensors[0], models[0], 30) + exchange(tensors[1], models[1], 10):
        request.wait()
    for site, (w, n) in zip(sites, models, strict=True):
        assert (w == 2).all() and list(n) == [2**60 + 2] * 3
        assert site.round == 1
        assert site.last_round() == gradwire.Round(0, {0: 30, 1: 10}, counted=True)
    assert tensors[1][1].pull().dtype == np.int64


def test_declaring_without_a_pull_leaves_the_array_alone(connect):
    first, second = connect(2, mode="rounds")
    arrays = full(1), full(7)
    tensors = [
        first.declare("w", arrays[0], rule="average"),
        second.declare("w", arrays[1], pull=False, rule="average"),
    ]
    assert (arrays[1] == 7).all()
    for request in exchange(tensors, arrays, 1):
        request.wait()
    assert (arrays[1] == 4).all()


def test_waiting_for_a_round_with_half_a_model_pushed_is_refused(connect):
    (site,) = connect(1, mode="rounds")
    first, _ = (site.declare(name, full(0), rule="average") for name in ("first", "second"))
    with fails("INVALID", "would never end", "'second' is not pushed"):
        first.exchange(full(1))


def test_rounds_and_integers_need_their_mode(solo):
    with fails("INVALID", "last_round()", "mode=rounds"):
        solo.last_round()
    with fails("INVALID", "rounds"):
        solo.declare("n", np.zeros(3, np.int64), rule="average")
