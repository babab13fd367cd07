"""Forecast a monthly series one month ahead, from the two years before."""

import common
import numpy as np
import pandas as pd
from common import Score

import pygrad as pg
from pygrad import nn

SETTINGS = common.Settings(epochs=60, batch_size=32, lr=0.002, patience=10)
STEPS = 24


def invented(months: int = 1500) -> np.ndarray:
    """Return an eleven-year cycle with noise."""
    cycle = 60 + 50 * np.sin(2 * np.pi * np.arange(months) / 132)
    return np.random.default_rng(0).normal(cycle, 10)


def main(arguments: list[str] | None = None) -> Score:
    """Train on the past, and test on the last tenth of the series."""
    about = "a CSV file with a header, whose last column is the series"
    options = common.parser(__doc__, about, SETTINGS.epochs).parse_args(arguments)
    pg.manual_seed(options.seed)
    series = pd.read_csv(options.path).iloc[:, -1].to_numpy(float) if options.path else invented()

    # A random split would train on the months around each test month.
    x, y = (common.split(part, shuffle=False) for part in pg.datasets.windows(series, STEPS))
    mean, spread = y[0].mean(), y[0].std()
    training, validation, test = (
        {"x": (past - mean) / spread, "y": (following - mean) / spread}
        for past, following in zip(x, y)
    )
    settings = SETTINGS._replace(epochs=options.epochs)
    model = common.train(nn.ManyToOne(1, 16, 1), "mse", training, validation, settings)

    truth, last_month = y[2], x[2][:, -1]
    forecast = model.predict(test["x"]) * spread + mean
    error, baseline = (np.sqrt(np.mean((guess - truth) ** 2)) for guess in (forecast, last_month))
    print(result := Score("RMSE", error, "same as last month", baseline))
    if options.pictures:
        (ax,) = common.panels(size=(8, 3.2))
        ax.plot(truth, color="0.6", label="observed")
        ax.plot(forecast, label="forecast")
        ax.set(xlabel="month of the test period", ylabel="value")
        ax.legend()
        common.save_picture(ax, options.pictures, "sunspots")
    return result


if __name__ == "__main__":
    main()
