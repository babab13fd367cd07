"""Fit a polynomial, with the update written by hand."""

import torch
import torch.nn.functional as F
from torch import nn

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
degree, batch_size, learning_rate = 4, 32, 0.1
steps = 2000


def powers(x):
    """Return the columns x, x², and so on."""
    return torch.cat([x.unsqueeze(1) ** k for k in range(1, degree + 1)], 1)


def get_batch():
    features = powers(torch.rand(batch_size) * 3 - 1.5)
    targets = features.mm(true_weight) + true_bias.item()
    return features.to(device), targets.to(device)


def describe(weight, bias):
    terms = [f"{w:+.2f} x^{k}" for k, w in enumerate(weight.view(-1), start=1)]
    return f"y = {bias[0]:.2f} {' '.join(terms)}"


def build():
    global true_weight, true_bias
    true_weight = torch.randn(degree, 1) * 2
    true_bias = torch.randn(1) * 2
    return nn.Linear(true_weight.size(0), 1).to(device)


def train(model):
    for step in range(steps):
        features, targets = get_batch()
        model.zero_grad()
        loss = F.smooth_l1_loss(model(features), targets)
        loss.backward()
        # Both of the usual ways to write an update.
        if step % 2:
            for p in model.parameters():
                p.data.add_(p.grad, alpha=-learning_rate)
        else:
            with torch.no_grad():
                for p in model.parameters():
                    p -= learning_rate * p.grad
        yield loss.item()


@torch.no_grad()
def evaluate(model):
    """Return the largest error on a grid."""
    features = powers(torch.linspace(-1, 1, steps=101, device=device))
    errors = model(features) - (features @ true_weight.to(device) + true_bias.to(device))
    return errors.abs().max().item()


if __name__ == "__main__":
    model = build()
    print(f"last loss {list(train(model))[-1]:.5f}, largest error {evaluate(model):.4f}")
    print("found:", describe(model.weight, model.bias))
    print("true: ", describe(true_weight, true_bias))
