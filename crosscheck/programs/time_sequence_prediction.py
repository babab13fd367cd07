"""Two LSTM cells learn to continue sine waves, in float64, with L-BFGS."""

import numpy as np
import torch
import torch.nn as nn
import torch.optim as optim

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
hidden, waves, length, period = 51, 100, 1000, 20.0
steps, max_iter = 10, 20
test_waves, future = 3, 1000


def make_waves(n):
    phases = np.random.uniform(0, 2 * np.pi, (n, 1))
    return torch.from_numpy(np.sin(np.arange(length) / period + phases)).to(device)


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.lower = nn.LSTMCell(1, hidden)
        self.upper = nn.LSTMCell(hidden, hidden)
        self.head = nn.Linear(hidden, 1)

    def advance(self, value, state):
        h1, c1 = self.lower(value, state[:2])
        h2, c2 = self.upper(h1, state[2:])
        return self.head(h2), (h1, c1, h2, c2)

    def forward(self, x, future=0):
        state = tuple(
            torch.zeros(x.size(0), hidden, dtype=torch.double, device=x.device) for _ in range(4)
        )
        predictions = []
        for value in x.split(1, dim=1):
            prediction, state = self.advance(value, state)
            predictions.append(prediction)
        for _ in range(future):
            prediction, state = self.advance(prediction, state)
            predictions.append(prediction)
        return torch.cat(predictions, dim=1)


def build():
    return Forecaster().double().to(device)


def train(model):
    data = make_waves(waves)
    inputs, targets = data[:, :-1], data[:, 1:]
    criterion = nn.MSELoss()
    optimizer = optim.LBFGS(model.parameters(), lr=0.8, max_iter=max_iter)

    def closure():
        optimizer.zero_grad()
        loss = criterion(model(inputs), targets)
        loss.backward()
        return loss

    for _ in range(steps):
        yield optimizer.step(closure).item()


def sample(model):
    """Follow new waves, and then go on from the model's own predictions."""
    with torch.no_grad():
        return model(make_waves(test_waves), future=future).detach().cpu().numpy()


if __name__ == "__main__":
    model = build()
    for step, loss in enumerate(train(model)):
        print(f"step {step}: loss {loss:.3g}")
    print("the furthest predictions:", sample(model)[:, -1])
