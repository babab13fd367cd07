"""A table with every kind of column."""

import numpy as np
import pandas as pd

import pygrad as pg


def table(rows=400):
    random = np.random.default_rng(0)
    size, color = random.normal(50, 10, rows), random.choice(["red", "green", "blue"], rows)
    frame = pd.DataFrame(
        {
            "size": size,
            "count": random.integers(5, size=rows),
            "color": color,
            "is_new": random.random(rows) < 0.5,
            "grade": pd.Categorical(random.choice([10, 20, 30], rows)),
            "shop": [f"shop {i % 40}" for i in range(rows)],
            "sold": pd.Timestamp("2023-01-01")
            + pd.to_timedelta(random.integers(10**8, size=rows), "s"),
            "id": [f"id{i}" for i in range(rows)],
        }
    )
    for name in ("size", "color", "grade", "sold"):
        frame[name] = frame[name].mask(random.random(rows) < 0.05)
    return frame.assign(price=3000 + 40 * size + 900 * (color == "red"))


def fitted(frame, target="price", epochs=2, **options):
    model = pg.Model.for_table(frame, target, hidden=(16, 8))
    model.fit(frame, epochs=epochs, verbose=0, **options)
    return model
