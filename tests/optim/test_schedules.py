"""Schedules give PyTorch's rates, which crosscheck/ compares live, and step inside a replay."""

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor, nn, optim
from pygrad.optim import lr_scheduler as schedules
from tests.helpers import T
from tests.jit_helpers import Trainer, agree, batch, jit_error_of


class WarmUp(schedules.LRScheduler):
    def __init__(self, optimizer, steps=10, last_epoch=-1):
        self.steps = steps
        super().__init__(optimizer, last_epoch)

    def get_lr(self):
        return [lr * min(1, (self.last_epoch + 1) / self.steps) for lr in self.base_lrs]


class LateWarmUp(WarmUp):
    def __init__(self, optimizer):
        schedules.LRScheduler.__init__(self, optimizer)
        self.steps = 10


class OwnStep(schedules.LRScheduler):
    def step(self):
        self.last_epoch += 1
        self.optimizer.param_groups[0].update(lr=0.1 / (1 + self.last_epoch), weight_decay=0.1)


def sgd(lr=1.0):
    return optim.SGD([T(1.0)], lr=lr)


def rates(schedule, steps, group=0):
    seen = []
    for _ in range(steps):
        seen.append(schedule.optimizer.param_groups[group]["lr"])
        schedule.step()
    return pytest.approx(seen, abs=1e-9)


@pytest.mark.parametrize("kind", [WarmUp, LateWarmUp])
def test_a_warm_up_begins_with_its_first_rate(kind):
    assert rates(kind(sgd()), 3) == [0.1, 0.2, 0.3]


def test_a_group_that_is_added_follows_the_schedule():
    for schedule, expected in (
        (schedules.CosineAnnealingLR(sgd(), 3), [3, 1, 0, 0.75]),
        (WarmUp(sgd()), [3, 0.9, 1.2, 1.5]),
    ):
        schedule.step()
        schedule.optimizer.add_param_group({"params": [T(1.0)], "lr": 3})
        assert rates(schedule, 4, group=1) == expected


def test_a_cosine_goes_on_from_the_rate_in_force():
    first = schedules.ExponentialLR(optimizer := sgd(), 0.5)
    first.step()
    cosine = schedules.CosineAnnealingLR(optimizer, 3)
    assert rates(cosine, 5) == [0.5, 0.375, 0.125, 0, 0.25]

    cosine = schedules.CosineAnnealingLR(optimizer := sgd(), 3)
    cosine.step()
    optimizer.lr = 0.3
    assert rates(cosine, 3) == [0.3, 0.1, 0]

    both = (
        schedules.ExponentialLR(optimizer := sgd(), 0.5),
        schedules.CosineAnnealingLR(optimizer, 3),
    )
    for schedule in both * 2:
        schedule.step()
    assert optimizer.lr == pytest.approx(0.25 * 0.25)


def test_too_few_rates_are_an_error():
    schedule = schedules.ReduceLROnPlateau(sgd(), patience=0, min_lr=[0])
    schedule.optimizer.add_param_group({"params": [T(1.0)]})
    schedule.step(1)
    with pytest.raises(ValueError, match="1 rates for 2"):
        schedule.step(2)


KINDS = {
    "step": lambda x: schedules.StepLR(x, 3, 0.5),
    "exponential": lambda x: schedules.ExponentialLR(x, 0.9),
    "cosine": lambda x: schedules.CosineAnnealingLR(x, 7),
    "plateau": lambda x: schedules.ReduceLROnPlateau(x, patience=1),
    "warm-up": lambda x: WarmUp(x, 30),
    "own step": OwnStep,
    "lambda": lambda x: schedules.LambdaLR(x, lambda epoch: 0.9**epoch),
    "one cycle": lambda x: schedules.OneCycleLR(x, 0.1, 30),
    "sequence": lambda x: schedules.SequentialLR(
        x, [schedules.LinearLR(x), schedules.CosineAnnealingLR(x, 20)], [7]
    ),
}
SAVED = {
    **{name: KINDS[name] for name in ("step", "one cycle", "sequence")},
    "milestones": lambda x: schedules.MultiStepLR(x, np.array([2, 6])),
    "constant": lambda x: schedules.ConstantLR(x, total_iters=6),
    "polynomial": lambda x: schedules.PolynomialLR(x, 9, 2),
    "restarts": lambda x: schedules.CosineAnnealingWarmRestarts(x, 2, 2),
    "nested": lambda x: schedules.SequentialLR(x, [SAVED["step"](x), SAVED["sequence"](x)], [2]),
}
WITH_CODE = {
    "lambda": KINDS["lambda"],
    "lambda inside": lambda x: schedules.SequentialLR(x, [KINDS["lambda"](x)], []),
    "own inside": lambda x: schedules.SequentialLR(x, [WarmUp(x), KINDS["step"](x)], [6]),
}


@pytest.mark.parametrize("name", SAVED | WITH_CODE)
def test_a_saved_model_goes_on_with_its_schedule(name, tmp_path):
    def parts():
        net = nn.Linear(1, 1)
        adam = optim.Adam(net.parameters(), lr=0.1)
        return net, adam, (SAVED | WITH_CODE)[name](adam)

    net, adam, schedule = parts()
    model, data, path = pg.Model(net), ([[1.0], [2.0]], [[0.0], [1.0]]), tmp_path / "a.safetensors"
    model.compile(adam, "mse", schedule=schedule)
    model.fit(*data, epochs=4, verbose=0)
    model.save(path)
    loaded = pg.load_model(path)
    if name in WITH_CODE:
        with pytest.raises(RuntimeError, match="your own schedule"):
            loaded.fit(*data, verbose=0)
        net, adam, schedule = parts()
        loaded = pg.load_model(path, net, optimizer=adam, schedule=schedule)
    histories = [x.fit(*data, epochs=7, verbose=0).history for x in (model, loaded)]
    assert histories[0] == histories[1]
    assert len(set(histories[0]["learning_rate"])) > 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: schedules.LambdaLR(x, 0.5), "function of the epoch"),
        (lambda x: schedules.LambdaLR(x, [abs, abs]), "need 1 lr_lambda"),
        (lambda x: schedules.LinearLR(x, 0), "start_factor"),
        (lambda x: schedules.ConstantLR(x, 2), "factor"),
        (lambda x: schedules.OneCycleLR(x, 1, epochs=3), "steps_per_epoch"),
        (lambda x: schedules.OneCycleLR(x, 1, None, 3, 0), "steps_per_epoch must be"),
        (lambda x: schedules.CosineAnnealingWarmRestarts(x, 1, 1.5), "T_mult"),
        (lambda x: schedules.OneCycleLR(x, 1, 9, pct_start=30), "pct_start"),
        (lambda x: schedules.OneCycleLR(x, 1, 9, anneal_strategy="sin"), "'cos'"),
        (lambda x: schedules.OneCycleLR(optim.Adagrad([T(1.0)]), 1, 9), "cycle_momentum"),
        (lambda x: rates(schedules.OneCycleLR(sgd(), 1, 9), 10), "already taken its 9"),
        (lambda x: schedules.SequentialLR(x, [schedules.StepLR(sgd(), 1)], []), "own optimizer"),
        (lambda x: schedules.SequentialLR(x, [schedules.StepLR(x, 1)], [3]), "one milestone fewer"),
        (lambda x: schedules.SequentialLR(x, [schedules.ReduceLROnPlateau(x)], []), "no metric"),
    ],
)
def test_bad_arguments_are_named_and_leave_the_rate(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make(optimizer := sgd())
    assert optimizer.lr == 1


def test_a_part_of_a_sequence_may_not_be_read_after_its_step(native):
    schedule = KINDS["sequence"](sgd())
    part = schedule.schedulers[0]
    assert "has stepped" in jit_error_of(lambda: (schedule.step(), part.last_epoch // 10))
    assert part.last_epoch == schedule.last_epoch == 1  # the refused call is undone


@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("steps_first", [False, True])
def test_a_schedule_steps_inside_a_replay(native, make, steps_first):
    def scenario(wrap):
        trainer = Trainer(wrap)
        schedule = make(trainer.optimizer)
        wants_loss = isinstance(schedule, schedules.ReduceLROnPlateau)

        def step(x, y):
            for group in trainer.optimizer.param_groups:
                nn.utils.parameters_to_vector(group["params"])
            loss = x.sum() if steps_first else trainer._step(x, y)
            schedule.step(loss) if wants_loss else schedule.step()
            return trainer._step(x, y) if steps_first else loss

        function = wrap(step)
        for i in range(20):
            yield function(*batch(i)), trainer.optimizer.lr, schedule.state_dict()
        assert trainer.optimizer.lr != 0.05

    assert agree(scenario) == 17


def test_a_hundred_jitted_steps_halve_the_rate_ten_times(backend):
    optimizer, runs = optim.SGD([w := T(1.0)], lr=0.1), []
    schedule = schedules.StepLR(optimizer, 10, 0.5)

    @pg.jit
    def step():
        runs.append(1)
        optimizer.zero_grad()
        w.backward()
        optimizer.step()
        schedule.step()

    for _ in range(100):
        step()
    assert optimizer.lr == pytest.approx(9.765625e-5)
    assert w.item() == pytest.approx(1 - 2 * (1 - 0.5**10))
    assert len(runs) == (3 if backend == "native" else 100)


@pytest.mark.parametrize(
    "read",
    [
        lambda schedule: schedule.get_last_lr()[0],
        lambda schedule: schedule.optimizer.lr,
        lambda schedule: dict(schedule.optimizer.param_groups[0])["lr"],
        lambda schedule: schedule.last_epoch // 10,
    ],
)
def test_what_the_step_changes_may_not_be_read_after_it(native, read):
    schedule = schedules.StepLR(sgd(), 10)
    assert "has stepped" in jit_error_of(lambda: (schedule.step(), read(schedule)))
    assert schedule.last_epoch == 1  # the refused call is undone


def test_a_rate_that_is_read_before_the_step_is_guarded(native):
    def scenario(wrap):
        schedule = schedules.StepLR(sgd(), 6)
        function = wrap(lambda: (schedule.get_last_lr(), schedule.step()))
        yield [function() for _ in range(20)]

    agree(scenario)


def test_a_rate_in_a_tensor_may_not_change_before_the_step_that_uses_it(native):
    optimizer, count = sgd(lr := Tensor(1.0)), pg.zeros(())

    def step():
        count.copy_(count + 1)
        lr.copy_(pg.where(count > 10, 0.1, 1))
        optimizer.step()

    assert "an optimizer's settings" in jit_error_of(step)


@pytest.mark.parametrize("in_group", [False, True])
def test_decoupled_weight_decay_makes_adam_adamw(backend, in_group):
    w, options = T([2.0]), {"decoupled_weight_decay": True}
    params = [{"params": [w], **options}] if in_group else [w]
    optimizer = optim.Adam(params, lr=0.1, weight_decay=0.5, **({} if in_group else options))
    w.grad = [1]
    optimizer.step()
    assert w.item() == pytest.approx(2 * 0.95 - 0.1)


def test_a_group_is_refused_if_it_would_silently_do_something_else():
    parameters = nn.Linear(1, 1).parameters()
    with pytest.raises(ValueError, match="'lr'"):
        optim.SGD([{"params": list(parameters), "learning_rate": 1}])
    with pytest.raises(ValueError, match="iterator of tensors is empty"):
        optim.SGD([{"params": parameters}])


def test_saved_state_acts_as_numpy_arrays():
    optimizer = optim.Adam([w := T([[1.0, 2.0]])])
    w.grad = [[10, 20]]
    optimizer.step()
    state = optimizer.state_dict()["state"][0]
    assert type(state["exp_avg"] * 2) is np.ndarray
    assert [list(row) for row in state["exp_avg"]] == [pytest.approx([1, 2])]
    assert state["step"] + 1 == 2
