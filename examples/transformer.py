"""A small causal transformer that predicts each character of a text from those before it."""

from typing import Any

import characters
import common
import numpy as np
from characters import STEPS
from common import Rows, Score

import pygrad as pg
from pygrad import Tensor, nn, optim

WIDTH, HEADS, BLOCKS = 64, 4, 2


class Block(nn.Module):
    """Attention moves information between steps, and then an MLP works on each step alone."""

    def __init__(self) -> None:
        self.attention_norm, self.mlp_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
        self.mlp = nn.MLP([WIDTH, 4 * WIDTH, WIDTH])

    def forward(self, x: Tensor) -> Tensor:
        h = self.attention_norm(x)
        # Without is_causal, a step could read its answer from the next one.
        x = x + self.attention(h, h, h, need_weights=False, is_causal=True)[0]
        return x + self.mlp(self.mlp_norm(x))


class Transformer(nn.Module):
    """From (batch, steps) characters to (batch, steps, size) scores for each one's successor."""

    def __init__(self, size: int) -> None:
        self.embedding = nn.Embedding(size, WIDTH)
        self.positions = nn.Parameter(pg.randn(STEPS, WIDTH))  # attention alone ignores order
        self.blocks = nn.Sequential(*(Block() for _ in range(BLOCKS)))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, size))

    def forward(self, x: Any) -> Tensor:
        return self.head(self.blocks(self.embedding(x) + self.positions[: x.shape[1]]))


def shifted(rows: Rows) -> Rows:
    """Return the pieces of characters.py, with an x at each step: the character before its y."""
    return {"x": np.column_stack([rows["x"], rows["y"][:, :-1]]), "y": rows["y"]}


def compiled(network: Transformer, epochs: int) -> pg.Model:
    """Return a Model whose forward pass, backward pass and update replay in C."""
    adam = optim.Adam(network.parameters(), lr=0.005)
    schedule = optim.lr_scheduler.CosineAnnealingLR(adam, epochs)
    model = pg.Model(network)
    # By default only pygrad's own layers replay. True vouches for the two classes above.
    model.compile(adam, "cross_entropy", clip_norm=1.0, jit=True, schedule=schedule)
    return model


@pg.no_grad()
def sample(network: Transformer, first: int, steps: int, temperature: float) -> list[int]:
    """Return `first` and more characters, each drawn given the STEPS or fewer before it."""
    text = [first]
    for _ in range(steps):
        scores = network(np.array([text[-STEPS:]]))[0, -1]
        text.append(pg.multinomial((scores / temperature).softmax(), 1).item())
    return text


def main(arguments: list[str] | None = None) -> Score:
    """Train, and print a sample and the score."""
    options = common.parser(__doc__, "a text file in UTF-8", epochs=4).parse_args(arguments)
    pg.manual_seed(options.seed)
    data = characters.prepare(options.path)
    training, validation, test = map(shifted, data[:3])
    model = compiled(network := Transformer(len(data.vocabulary)), options.epochs)
    history = model.fit(
        **training,
        epochs=options.epochs,
        validation_data=validation,
        callbacks=[pg.callbacks.EarlyStopping(patience=3)],
        verbose=2,
    )

    drawn = sample(network, training["x"][0, 0], 200, temperature=0.7)
    print(f"\n{''.join(data.vocabulary.decode(drawn))}\n")
    print(result := characters.score(data, model.predict(test["x"])))
    if options.pictures:
        common.save_curves(history, options.pictures, "transformer")
    return result


if __name__ == "__main__":
    main()
