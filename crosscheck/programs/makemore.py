"""Make up names, a letter at a time, with an MLP or a recurrent cell written by hand."""

import numpy as np
import torch
import torch.nn as nn
from torch.nn import functional as F
from torch.utils.data import Dataset
from torch.utils.data.dataloader import DataLoader

device = "cuda" if torch.cuda.is_available() else "cpu"
architecture = "mlp"  # or "rnn" or "gru"
block_size, context, n_embd, n_hidden = 16, 3, 64, 64
names, batch_size, shuffle, learning_rate = 3200, 32, True, 5e-3
epochs, sample_size = 5, 10
LETTERS = ".abcdefghijklmnopqrstuvwxyz"


class Names(Dataset):
    """Consonants and vowels in turn. The dot starts and ends a name."""

    def __init__(self):
        syllables = [c + v for c in "bdklmnrst" for v in "aeiou"]
        sizes = np.random.randint(2, block_size // 2, size=names)
        self.words = ["".join(np.random.choice(syllables, size)) for size in sizes]

    def __len__(self):
        return len(self.words)

    def __getitem__(self, i):
        codes = torch.tensor([LETTERS.index(c) for c in self.words[i]], dtype=torch.long)
        x = torch.zeros(block_size, dtype=torch.long)
        y = torch.full((block_size,), -1, dtype=torch.long)
        x[1 : len(codes) + 1] = codes
        y[: len(codes)] = codes
        y[len(codes)] = 0
        return x, y


class MLP(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(len(LETTERS), n_embd)
        self.net = nn.Sequential(
            nn.Linear(context * n_embd, n_hidden), nn.Tanh(), nn.Linear(n_hidden, len(LETTERS))
        )

    def forward(self, idx):
        embeddings = []
        for _ in range(context):
            embeddings.append(self.embed(idx))
            idx = torch.roll(idx, 1, 1)
            idx[:, 0] = 0
        return self.net(torch.cat(embeddings, -1))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(len(LETTERS), n_embd)
        self.h0 = nn.Parameter(torch.zeros(1, n_hidden))
        self.candidate = nn.Linear(n_embd + n_hidden, n_hidden)
        self.gates = nn.Linear(n_embd + n_hidden, 2 * n_hidden) if architecture == "gru" else None
        self.head = nn.Linear(n_hidden, len(LETTERS))

    def cell(self, x, h):
        if self.gates is None:
            return torch.tanh(self.candidate(torch.cat([x, h], dim=1)))
        reset, update = torch.sigmoid(self.gates(torch.cat([x, h], dim=1))).chunk(2, dim=1)
        new = torch.tanh(self.candidate(torch.cat([x, reset * h], dim=1)))
        return (1 - update) * h + update * new

    def forward(self, idx):
        B, T = idx.size()
        x, h, states = self.embed(idx), self.h0.expand(B, -1), []
        for t in range(T):
            h = self.cell(x[:, t, :], h)
            states.append(h)
        return self.head(torch.stack(states, 1))


def build():
    return (MLP() if architecture == "mlp" else Recurrent()).to(device)


def train(model):
    loader = DataLoader(Names(), batch_size, shuffle=shuffle, drop_last=True, pin_memory=False)
    optimizer = torch.optim.AdamW(model.parameters(), learning_rate, betas=(0.9, 0.99), eps=1e-8)
    for _ in range(epochs):
        for batch in loader:
            x, y = (t.to(device) for t in batch)
            logits = model(x)
            loss = F.cross_entropy(logits.view(-1, logits.size(-1)), y.view(-1), ignore_index=-1)
            model.zero_grad(set_to_none=True)
            loss.backward()
            optimizer.step()
            yield loss.item()


@torch.no_grad()
def sample(model):
    idx = torch.zeros(sample_size, 1, dtype=torch.long).to(device)
    for _ in range(block_size - 1):
        probs = F.softmax(model(idx)[:, -1, :], dim=-1)
        idx = torch.cat((idx, torch.multinomial(probs, num_samples=1)), dim=1)
    return ["".join(LETTERS[i] for i in row).split(".")[0] for row in idx[:, 1:].tolist()]


if __name__ == "__main__":
    model = build()
    print(f"last loss {list(train(model))[-1]:.4f}:", *sample(model))
