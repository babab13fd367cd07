"""A language model of words: an LSTM with tied weights, or a Transformer."""

import math

import torch
import torch.nn as nn
import torch.nn.functional as F

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
architecture = "lstm"  # or "transformer"
vocab_size, width, layers, heads, dropout = 10_000, 200, 2, 2, 0.2
corpus_size, batch_size, bptt, learning_rate = 100_000, 20, 35, 5.0
epochs, words, temperature = 2, 100, 0.9


def make_corpus():
    """Each word of even position is drawn with a long tail, and decides the next."""
    first = (torch.rand(corpus_size // 2) ** 4 * vocab_size).long()
    return torch.stack([first, (first * 7 + 3) % vocab_size], dim=1).flatten()


class RecurrentModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(vocab_size, width)
        self.drop = nn.Dropout(dropout)
        self.lstm = nn.LSTM(width, width, num_layers=layers, dropout=dropout, batch_first=False)
        self.head = nn.Linear(width, vocab_size)
        self.head.weight = self.embed.weight
        nn.init.uniform_(self.embed.weight, -0.1, 0.1)
        self.head.bias.data.zero_()

    def initial_state(self, n):
        zeros = next(self.parameters()).new_zeros(layers, n, width)
        return zeros, zeros.clone()

    def forward(self, tokens, state):
        x, state = self.lstm(self.drop(self.embed(tokens)), state)
        return F.log_softmax(self.head(self.drop(x)), dim=-1), state


class TransformerModel(nn.Module):
    def __init__(self):
        super().__init__()
        angles = torch.arange(1000).float()[:, None] / 10000 ** (torch.arange(0, width, 2) / width)
        positions = torch.zeros(1000, width)
        positions[:, 0::2], positions[:, 1::2] = torch.sin(angles), torch.cos(angles)
        self.register_buffer("positions", positions.unsqueeze(1))
        self.embed = nn.Embedding(vocab_size, width)
        self.embed.weight.data.uniform_(-0.1, 0.1)
        self.drop = nn.Dropout(p=dropout)
        layer = nn.TransformerEncoderLayer(width, heads, width, dropout, batch_first=False)
        self.encoder = nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)
        self.head = nn.Linear(width, vocab_size)

    def initial_state(self, n):
        return ()

    def forward(self, tokens, state):
        mask = nn.Transformer.generate_square_subsequent_mask(len(tokens)).to(tokens.device)
        x = self.embed(tokens) * math.sqrt(width) + self.positions[: tokens.size(0)]
        return F.log_softmax(self.head(self.encoder(self.drop(x), mask=mask)), dim=-1), state


def build():
    return (RecurrentModel() if architecture == "lstm" else TransformerModel()).to(device)


def train(model):
    corpus = make_corpus()
    corpus = corpus.narrow(0, 0, corpus.size(0) // batch_size * batch_size)
    columns = corpus.view(batch_size, -1).t().contiguous().to(device)
    criterion = nn.NLLLoss()
    model.train()
    for _ in range(epochs):
        state = model.initial_state(batch_size)
        for start in range(0, columns.size(0) - 1, bptt):
            chunk = columns[start : start + bptt + 1]
            model.zero_grad()
            log_probs, state = model(chunk[:-1], tuple(s.detach() for s in state))
            loss = criterion(log_probs.view(-1, vocab_size), chunk[1:].view(-1))
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.25)
            for p in model.parameters():
                p.data.add_(p.grad, alpha=-learning_rate)
            yield loss.item()


def sample(model):
    model.eval()
    state, text = model.initial_state(1), []
    tokens = torch.randint(vocab_size, (1, 1), dtype=torch.long).to(device)
    with torch.no_grad():
        for _ in range(words):
            log_probs, state = model(tokens, state)
            word = torch.multinomial(log_probs[-1].squeeze().div(temperature).exp().cpu(), 1)[0]
            if architecture == "lstm":
                tokens.fill_(word)
            else:
                tokens = torch.cat([tokens, torch.LongTensor([[word]]).to(device)], 0)
            text.append(int(word))
    return text


if __name__ == "__main__":
    model = build()
    for step, loss in enumerate(train(model)):
        print(f"step {step}: loss {loss:.2f}, perplexity {math.exp(loss):.0f}")
    print(*sample(model))
