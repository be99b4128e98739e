"""Fits a small network, takes exact higher derivatives, and shows what was compiled."""

import numpy as np

import samediff
from samediff import SameDiff


def spirals(count, numbers):
    """Points on three interleaved spiral arms, and the arm of each."""
    arms, radius = numbers.integers(0, 3, count), numbers.uniform(0.1, 1, count)
    angle = arms * 2 * np.pi / 3 + 4 * radius + numbers.normal(0, 0.15, count)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1), arms


def fit_classifier():
    numbers = np.random.default_rng(0)
    sd = SameDiff()
    points = sd.placeholder("points", "float32", ("batch", 2))
    labels = sd.placeholder("labels", "int64", ("batch",))
    w1 = sd.var("w1", numbers.normal(0, 2, (2, 64)), "float32")
    b1 = sd.var("b1", numbers.normal(0, 1, 64), "float32")
    w2 = sd.var("w2", np.zeros((64, 3)), "float32")
    logits = (sd.nn.gelu(points @ w1 + b1) @ w2).rename("logits")
    loss = sd.loss.sparse_softmax_cross_entropy(logits, labels).mean(name="loss")
    print(sd.summary(), end="\n\n")

    weights = [w1, b1, w2]
    step = sd.function([points, labels], [loss, *sd.grad(loss, weights)])
    for number in range(2001):
        value, *gradients = step(*spirals(256, numbers))
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.value = weight.value - 0.25 * gradient
        if number % 500 == 0:
            print(f"step {number:4}: loss {value:.4f}")

    predict = sd.function([points], [logits.argmax(axis=1)])
    new_points, arms = spirals(10_000, numbers)
    print(f"accuracy on new points: {np.mean(predict(new_points)[0] == arms):.1%}\n")
    print(predict.explain(), end="\n\n")


def differentiate_zeta():
    sd = SameDiff()
    x = sd.var("x", 2.0)
    derivative = samediff.math.zeta(x, 1.0)
    for order in range(4):
        print(f"derivative {order} of the Riemann zeta function at 2: {derivative.eval():+.15f}")
        derivative = sd.grad(derivative, x)


if __name__ == "__main__":
    fit_classifier()
    differentiate_zeta()
