"""The calls, when all goes well or fails in an ordinary way."""

import gc
import math
import pickle
import weakref
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
from harness.reference import assert_same, descend, pattern
from prelude import fails, full, when_blocked

import gradwire


def test_trainers_descend_from_plain_registered_and_allocated_arrays(job, script):
    trainer = script(f"""
        sys.path.append({str(Path(__file__).parents[1] / "system" / "harness")!r})
        from reference import pattern
        with gradwire.connect() as job:
            assert (job.rank, job.trainers) == (RANK, 3)
            values = job.alloc((7, 10001)) if RANK == 0 else full(RANK, (7, 10001))
            if RANK == 1:
                job.register(values)
            w = job.declare("w", values, rule="sgd", lr=1)
            for step in range(5):
                w.exchange(pattern("vary", values.size, RANK, step), out=values)
            assert w.step == 5
            assert job.all_reduce(GRAD) == 9
        np.save(f"rank{{RANK}}", values)
    """)
    job.train(trainer)
    for rank in range(3):
        assert_same(np.load(job.directory / f"rank{rank}.npy").ravel(), descend(70007, steps=5))


@pytest.mark.smoke
def test_memory_that_is_freed_and_allocated_again_sends_its_new_contents(solo):
    values, expected = full(0, 70007), full(0, 70007)
    solo.register(values)
    w = solo.declare("w", values, lr=1)
    for step in range(4):
        grad = solo.alloc(values.size)
        grad[:] = pattern("vary", values.size, step=step)
        expected -= grad
        assert_same(w.exchange(grad, values if step % 2 else None), expected)
        del grad
    kept = w.pull(solo.alloc(values.size))
    solo.close()
    assert_same(kept, expected)


def test_a_tensor_describes_itself_and_makes_its_own_destinations(solo):
    w = solo.declare("wé", full(5, (2, 3), np.float16), lr=1)
    assert (w.name, w.shape, w.dtype, w.step) == ("wé", (2, 3), "float16", 0)
    assert w.push(full(1, 6, np.float16)) is None
    for values in (w.pull(), w.exchange(None), w.pull(wait=False).wait()):
        assert (values.shape, values.dtype) == ((2, 3), np.float16)
        assert_same(values, 4)


def test_weights_and_absent_gradients(pair):
    _, _, mine, theirs = pair
    theirs.push(None, weight=3, wait=False)
    grad = full(8)
    assert mine.exchange(grad, grad) is grad
    assert_same(grad, -2)


def test_a_request_can_time_out_and_be_waited_for_again(pair):
    _, _, mine, theirs = pair
    out = full(7)
    request = mine.exchange(full(1), out, wait=False)
    for timeout in (0, 0.01):
        with pytest.raises(TimeoutError):
            request.wait(timeout)
    assert not request.done()
    theirs.push(full(3))
    assert request.wait() is out
    assert request.done() and request.wait(timeout=0) is out
    assert_same(out, -2)


def test_a_dropped_request_keeps_its_arrays_until_it_ends(pair):
    first, second, mine, theirs = pair
    mine.push(full(1), wait=False)
    grad = full(3)
    alive = weakref.ref(grad)
    mine.push(grad, wait=False)
    del grad
    mine.pull(wait=False)
    gc.collect()
    assert alive() is not None
    theirs.push(full(1))
    assert_same(theirs.exchange(full(3)), -4)
    second.close()
    first.barrier()
    assert alive() is None


def test_dropped_requests_do_not_pile_up(solo):
    w, grads = solo.declare("w", full(0)), []
    for _ in range(200):
        grad = full(1)
        grads.append(weakref.ref(grad))
        w.push(grad, wait=False)
        w.pull()
    assert sum(ref() is not None for ref in grads) < 5


def test_the_failure_of_a_dropped_request_is_a_warning(solo):
    w = solo.declare("w", full(0))
    with pytest.warns(RuntimeWarning, match="nobody waited for failed.*'w'"):
        w.push(full(np.nan), wait=False)
        solo.barrier()


def test_a_request_keeps_its_outcome_after_close(solo):
    w = solo.declare("w", full(0), lr=1)
    bad, good = w.push(full(np.inf), wait=False), w.exchange(full(2), wait=False)
    solo.close()
    assert_same(good.wait(), -2)
    with fails("NONFINITE", "'w'"):
        bad.wait()


def test_close_does_not_wait_for_the_rest_of_a_group(solo):
    first, _ = (solo.declare(name, full(0), clip_norm=1, group="g") for name in "ab")
    request = first.push(full(1), wait=False)
    solo.close()
    with fails("INVALID", "'b'", "not pushed"):
        request.wait()


def test_an_error_survives_pickling(solo):
    with pytest.raises(gradwire.Error) as caught:
        solo.declare("w", full(0)).push(full(np.nan))
    copy = pickle.loads(pickle.dumps(caught.value))
    assert type(copy) is gradwire.Error
    assert (copy.status, str(copy)) == ("GW_ERR_NONFINITE", str(caught.value))


def test_a_step_in_two_phases(solo):
    w = solo.declare("w", full(0, 4), lr=1)
    w.stage(full(3, 4))
    assert w.grad_norm == 6
    w.discard()
    w.stage(full(4, 4), wait=False)
    assert_same(w.apply(0.5, out=full(0, 4)), -2)
    w.stage(full(1, 4))
    assert w.apply() is None
    assert_same(w.pull(), -3)


def test_a_staged_mean_is_read_and_replaced_and_the_values_are_written(solo):
    w = solo.declare("w", full(0, 4, np.float16), lr=1)
    w.stage(None)
    assert not w.has_mean
    w.discard()
    w.stage(full(3, 4, np.float16), wait=False)
    mean = w.pull_mean(wait=False).wait()
    assert w.has_mean
    assert mean.dtype == np.float16
    assert_same(mean, 3)
    w.replace_mean(full(4, 4, np.float16), wait=False)
    w.write(full(10, 4, np.float16), wait=False)
    assert_same(w.apply(0.5, out=mean), 8)
    with fails("INVALID", "call stage() first"):
        w.pull_mean()
    with fails("INVALID", "values for 'w' holds float32"):
        w.write(full(1, 4))
    with fails("INVALID", "write", "needs a buffer"):
        w.write(None)


def test_optimizer_state_is_read_and_written(solo):
    w = solo.declare("w", full(0, (2, 2), np.float16), lr=1, momentum=0.5)
    w.push(full(2, 4, np.float16))
    state = w.read_state("momentum_buffer")
    assert (state.shape, state.dtype, w.read_state("step")) == ((2, 2), np.float32, 1)
    assert_same(state, 2)
    w.write_state("momentum_buffer", full(8, 4))
    w.write_state("step", 7)
    assert_same(w.exchange(full(1, 4, np.float16)), -7)
    assert w.read_state("step") == 8


def test_a_dropped_name_can_be_declared_anew(solo):
    w = solo.declare("w", full(1))
    w.drop()
    for call in (w.pull, w.drop, lambda: w.step):
        with fails("INVALID", "'w' has been dropped"):
            call()
    assert_same(solo.declare("w", full(2, 3)).pull(), 2)


def test_a_busy_tensor_cannot_be_dropped_and_stays_usable(pair):
    _, _, mine, theirs = pair
    request = mine.exchange(full(1), wait=False)
    with fails("BUSY", "'w'"):
        mine.drop()
    theirs.push(full(1))
    assert_same(request.wait(), -1)
    assert mine.step == 1


@pytest.mark.parametrize("wait", [True, False])
def test_a_checkpoint_restores_values_and_attached_state(connect, tmp_path, wait):
    (first,) = connect(1)
    assert first.attached == b""
    first.declare("w", full(0), lr=1).push(full(4))
    first.attach(bytearray(b"epoch\0 1"))
    request = first.checkpoint(tmp_path / "it's saved", wait=wait)
    assert request is None if wait else request.wait() is None
    first.close()
    (second,) = connect(1, restore=tmp_path / "it's saved")
    values = full(9)
    assert second.declare("w", values, lr=1).step == 1
    assert second.attached == b"epoch\0 1"
    assert_same(values, -4)


# ---- all_reduce


@pytest.mark.parametrize(
    ("op", "mine", "theirs", "expected"),
    [
        ("sum", 0.5, 2, 2.5),
        ("sum", 1, 2, 3),
        ("mean", 1, 3, 2.0),
        ("min", [1, 5.0], (2, 4), [1, 4.0]),
        ("max", (1.0, -math.inf), [2, -1], (2.0, -1.0)),
        ("sum", [], [], []),
        ("sum", np.float32(1), 2, np.float32(3)),
        ("sum", np.int8([[100, 1]]), [100, 1], np.int64([[200, 2]])),
        ("mean", np.int32([1]), [2], np.float64([1.5])),
        ("sum", np.float16([[1, 2], [3, 4]]).T, [0, 0, 0, 1], np.float16([[1, 3], [2, 5]])),
    ],
)
def test_all_reduce_returns_the_kind_that_it_was_given(connect, op, mine, theirs, expected):
    first, second = connect(2)
    other = when_blocked(lambda: second.all_reduce(theirs, op))
    assert repr(first.all_reduce(mine, op=op)) == repr(expected)
    other.result()


def test_all_reduce_refuses_what_it_cannot_combine(solo):
    with fails("INVALID", "'mean'", "'average'"):
        solo.all_reduce(1, "average")
    for value in ("1", None, [[1]], 1j, np.complex64([1])):
        with fails("INVALID", "real number"):
            solo.all_reduce(value)
    with pytest.raises(gradwire.Error, match="4096"):
        solo.all_reduce([0] * 4097)


# ---- Settings


def test_settings_keep_their_values(solo):
    w = solo.declare("w", full(0), rule="adam", betas=(0.1 + 0.2, 0.5), amsgrad=np.True_, eps=None)
    assert tuple(map(float, w.get("betas").split(","))) == (0.1 + 0.2, 0.5)
    assert (w.get("amsgrad"), w.get("maximize"), float(w.get("eps"))) == ("true", "false", 1e-8)
    for lr in (1 / 3, np.float32(0.1), np.float64(1e-30), 2):
        w.set(lr=lr, maximize=True, warmup=np.int64(3))
        assert float(w.get("lr")) == float(lr)
    assert (w.get("maximize"), w.get("warmup")) == ("true", "3")


@pytest.mark.parametrize(
    "settings",
    [
        {"schedule": "constant lr=5"},
        {"schedule": 'constant" lr="5'},
        {"schedule": "constant' lr='5"},
        {"schedule": "'constant' lr=\"5\""},
        {"schedule": "constant\nlr=5"},
        {"schedule": "constant\0"},
        {"schedule": ""},
        {"lr=5 schedule": "constant"},
        {"lr": ("5 warmup=1",)},
        {"lr": object()},
        {"lr": math.nan},
    ],
)
def test_a_value_cannot_become_another_setting(solo, settings):
    w = solo.declare("w", full(0), lr=1)
    with fails("INVALID"):
        w.set(**settings)
    assert w.get("lr") == "1"


@pytest.mark.parametrize(
    "name", ["a b", "it's here", 'a "quoted" one', "(open", "both'\"", "\udcff"]
)
def test_connect_takes_text_paths_and_durations(job, name, monkeypatch):
    address = job.coordinator(1, 1, role="server").address
    path = Path(name)
    monkeypatch.chdir(job.directory)
    path.write_text(job.token)
    settings = {"token_file": path, "join_timeout": timedelta(minutes=1), "transport": "tcp"}
    with gradwire.connect(f"coordinator={address} rank=0", **settings) as member:
        assert repr(member) == "<gradwire.Job rank 0 of 1>"


def test_an_unknown_setting_is_named(solo):
    with fails("INVALID", "momentun", "momentum"):
        solo.declare("w", full(0), momentun=0.9)
    with fails("INVALID", "rnak"):
        gradwire.connect(rnak=0)


def test_errors_name_pythons_calls_and_leave_a_tensors_name_alone(solo):
    w = solo.declare("gw_stage", full(0))
    with fails("INVALID", "'gw_stage'", "call stage() first"):
        w.apply()
    with fails("INVALID", "or drop() it"):
        solo.declare("gw_stage", full(0))


def test_what_is_no_number_is_an_invalid_argument(solo):
    w = solo.declare("w", full(0))
    for word, call in {
        "weight": lambda: w.push(full(1), weight="a"),
        "scale": lambda: w.apply(None),
        "timeout": lambda: w.pull(wait=False).wait("a"),
        "shape": lambda: solo.alloc(2.5),
    }.items():
        with fails("INVALID", word):
            call()
