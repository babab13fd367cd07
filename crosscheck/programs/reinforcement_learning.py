"""Balance a pole on a cart, by actor-critic or by deep Q-learning."""

import copy
import math
from collections import deque

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
import torch.optim as optim

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
algorithm = "actor-critic"  # or "dqn"
hidden, horizon, batch_size, gamma = 128, 200, 128, 0.99
steps, test_moves = 300, 500


class CartPole:
    def __init__(self):
        self.state = np.random.uniform(-0.05, 0.05, 4)

    def step(self, action):
        """Push left or right. Return whether the pole fell, in which case start again."""
        x, speed, angle, spin = self.state.tolist()
        sin, cos = math.sin(angle), math.cos(angle)
        push = (20 * action - 10 + 0.05 * spin**2 * sin) / 1.1
        torque = (9.8 * sin - cos * push) / (2 / 3 - cos**2 / 22)
        self.state = self.state + 0.02 * np.array([speed, push - torque * cos / 22, spin, torque])
        if fell := abs(x) > 2.4 or abs(angle) > 0.21:
            self.__init__()
        return fell


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(4, hidden)
        self.actor = nn.Linear(hidden, 2)
        self.critic = nn.Linear(hidden, 1)

    def forward(self, x):
        x = F.relu(self.body(x))
        return F.softmax(self.actor(x), dim=-1), self.critic(x)


def build():
    if algorithm == "actor-critic":
        return Agent().to(device)
    layers = [nn.Linear(4, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(hidden, 2)).to(device)


def play(model, env, moves):
    for _ in range(moves):
        probs, value = model(torch.from_numpy(env.state).float().unsqueeze(0).to(device))
        action = torch.multinomial(probs, 1).item()
        yield torch.log(probs[0, action]), value.squeeze(), env.step(action)


def actor_critic(model, env):
    optimizer = optim.Adam(model.parameters(), lr=1e-2)
    for _ in range(steps):
        log_probs, values, falls = zip(*play(model, env, horizon))
        returns = [values[-1].item()]
        for fell in reversed(falls):
            returns.insert(0, -1.0 if fell else gamma * returns[0])
        returns = torch.tensor(returns[:-1], device=device)
        terms = [-lp * (ret - v.item()) for lp, v, ret in zip(log_probs, values, returns)]
        loss = torch.stack(terms).sum() + F.smooth_l1_loss(torch.stack(values), returns) * horizon
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def dqn(model, env):
    target, memory = copy.deepcopy(model).requires_grad_(False), deque(maxlen=10_000)
    optimizer = optim.AdamW(model.parameters(), lr=1e-3, amsgrad=True)
    for step in range(batch_size + steps):
        state = torch.tensor(env.state, dtype=torch.float32, device=device).unsqueeze(0)
        with torch.no_grad():
            action = model(state).max(dim=1).indices.view(1, 1)
        if np.random.rand() < 0.2:
            action = torch.tensor([[np.random.randint(2)]], device=device, dtype=torch.long)
        fell = env.step(action.item())
        memory.append((state, action, torch.FloatTensor(env.state).to(device), fell))
        if step < batch_size:
            continue
        batch = [memory[i] for i in np.random.randint(len(memory), size=batch_size)]
        states, actions, successors, falls = zip(*batch)
        alive = ~torch.tensor(falls, dtype=torch.bool, device=device)
        future = torch.zeros(batch_size, device=device)
        future[alive] = target(torch.stack(successors)[alive]).max(dim=1)[0].detach()
        q = model(torch.cat(states)).gather(1, torch.cat(actions))
        loss = nn.SmoothL1Loss()(q, (1 + gamma * future).unsqueeze(1))
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_value_(model.parameters(), 100)
        optimizer.step()
        for old, new in zip(target.parameters(), model.parameters()):
            old.data.copy_(0.95 * old.data + 0.05 * new.data)
        yield loss.item()


def train(model):
    return (dqn if algorithm == "dqn" else actor_critic)(model, CartPole())


@torch.no_grad()
def sample(model):
    """Return how often the pole falls."""
    env = CartPole()
    if algorithm == "actor-critic":
        return sum(fell for _, _, fell in play(model, env, test_moves))
    return sum(env.step(model(torch.Tensor(env.state)).argmax().item()) for _ in range(test_moves))


if __name__ == "__main__":
    model = build()
    for step, loss in enumerate(train(model)):
        print(f"step {step}: loss {loss:.3f}, {sample(model)} falls in {test_moves} moves")
