"""PyTorch's optimizers and the schedules, in double precision."""

import math

import numpy as np


def rate(step, lr, schedule="constant", warmup=0, steps=None, lr_end=0, **shape):
    if step < warmup:
        return lr * step / warmup
    if schedule == "constant":
        return lr
    if schedule == "step":
        return lr * shape.get("gamma", 0.1) ** ((step - warmup) // shape["step_size"])
    done = min(1, (step - warmup) / (steps - warmup))
    left = {
        "linear": 1 - done,
        "poly": (1 - done) ** shape.get("power", 1),
        "cosine": (1 + math.cos(math.pi * done)) / 2,
    }
    return lr_end + (lr - lr_end) * left[schedule]


class Optimizer:
    """`settings` are a tensor's, as a dictionary. `state` has PyTorch's names."""

    def __init__(self, values, **settings):
        self.values = np.array(values, np.float64)
        self.settings, self.state, self.steps = settings, {}, 0

    def step(self, grad):
        get, rule = self.settings.get, self.settings["rule"]
        grad = np.array(grad, np.float64)
        if rule == "average":
            self.values = grad
            return
        lr = rate(self.steps, **self.settings)
        self.steps += 1
        grad *= -1 if get("maximize") else 1
        if rule in ("adamw", "lion"):
            self.values *= 1 - lr * get("weight_decay", 0.01 if rule == "adamw" else 0)
        else:
            grad += get("weight_decay", 0) * self.values
        self.values -= lr * getattr(self, rule)(grad, get)

    def sgd(self, grad, get):
        if not get("momentum"):
            return grad
        buffer = grad
        if self.steps > 1:
            buffer = get("momentum") * self.state["momentum_buffer"]
            buffer += (1 - get("dampening", 0)) * grad
        self.state["momentum_buffer"] = buffer
        return grad + get("momentum") * buffer if get("nesterov") else buffer

    def adam(self, grad, get):
        (beta1, beta2), state = get("betas", (0.9, 0.999)), self.state
        state["exp_avg"] = beta1 * state.get("exp_avg", 0) + (1 - beta1) * grad
        square = state["exp_avg_sq"] = beta2 * state.get("exp_avg_sq", 0) + (1 - beta2) * grad**2
        if get("amsgrad"):
            square = state["max_exp_avg_sq"] = np.maximum(state.get("max_exp_avg_sq", 0), square)
        spread = np.sqrt(square / (1 - beta2**self.steps)) + get("eps", 1e-8)
        return state["exp_avg"] / (1 - beta1**self.steps) / spread

    adamw = adam

    def adagrad(self, grad, get):
        self.state["sum"] = self.state.get("sum", get("initial_accumulator_value", 0)) + grad**2
        decay = 1 + (self.steps - 1) * get("lr_decay", 0)
        return grad / decay / (np.sqrt(self.state["sum"]) + get("eps", 1e-10))

    def rmsprop(self, grad, get):
        alpha, state = get("alpha", 0.99), self.state
        variance = state["square_avg"] = alpha * state.get("square_avg", 0) + (1 - alpha) * grad**2
        if get("centered"):
            state["grad_avg"] = alpha * state.get("grad_avg", 0) + (1 - alpha) * grad
            variance = variance - state["grad_avg"] ** 2
        move = grad / (np.sqrt(variance) + get("eps", 1e-8))
        if get("momentum"):
            move = state["momentum_buffer"] = (
                get("momentum") * state.get("momentum_buffer", 0) + move
            )
        return move

    def lion(self, grad, get):
        (beta1, beta2), average = get("betas", (0.9, 0.99)), self.state.get("exp_avg", 0)
        self.state["exp_avg"] = beta2 * average + (1 - beta2) * grad
        return np.sign(beta1 * average + (1 - beta1) * grad)

    def __str__(self):
        """The settings, as gw_declare() takes them."""
        return " ".join(f"{name}={value}" for name, value in self.settings.items())
