"""A pandas table with string labels, text columns and missing values."""

import common
import numpy as np
import pandas as pd
from common import Score

import pygrad as pg
from pygrad import nn


def invented(rows: int = 300) -> pd.DataFrame:
    """Return birds of three made-up species, with holes in the table."""
    random = np.random.default_rng(0)
    kind = random.integers(3, size=rows)
    table = pd.DataFrame(
        {
            "island": random.choice(["north", "south"], rows),
            "bill_mm": random.normal(np.take([38, 48, 48], kind), 2),
            "mass_g": random.normal(np.take([3700, 3700, 5100], kind), 250),
        }
    )
    table = table.mask(random.random(table.shape) < 0.03)
    return table.assign(species=np.take(["short-billed", "long-billed", "heavy"], kind))


def as_numbers(table: pd.DataFrame, training: pd.DataFrame) -> pd.DataFrame:
    """Fill holes with the training medians, and give each text value of training a column."""
    filled = table.fillna(training.median(numeric_only=True))
    columns = pd.get_dummies(training).columns
    return pd.get_dummies(filled).reindex(columns=columns, fill_value=0).astype("float32")


def main(arguments: list[str] | None = None) -> Score:
    """Train on three quarters of the rows, and test on the rest."""
    parser = common.parser(__doc__, "a CSV file with a header", epochs=200)
    parser.add_argument("--label", default="species", help="the column to predict")
    options = parser.parse_args(arguments)
    pg.manual_seed(options.seed)

    table = (pd.read_csv(options.path) if options.path else invented()).dropna(subset=options.label)
    print("missing values:", table.isna().sum().to_dict())
    test = table.sample(frac=0.25, random_state=0)
    training = table.drop(test.index)
    y, y_test = training.pop(options.label), test.pop(options.label)
    x, x_test = as_numbers(training, training), as_numbers(test, training)

    # fit adapts the Normalization to the rows that it trains on, and learns the labels' names.
    model = pg.Model(nn.Sequential(nn.Normalization(), nn.MLP([x.shape[1], 16, y.nunique()])))
    model.compile("adam", "cross_entropy", lr=0.01)
    stop = pg.callbacks.EarlyStopping(patience=10)
    model.fit(x, y, options.epochs, validation_split=0.2, callbacks=[stop], verbose=0)

    predicted = model.predict_classes(x_test)
    print(pd.crosstab(y_test, predicted, colnames=["predicted"]))
    print(result := common.accuracy_score(predicted, y_test, y))
    if options.pictures:
        ax = pg.plot.confusion_matrix(y_test, predicted, ax=common.panels()[0])
        common.save_picture(ax, options.pictures, "penguins")
    return result


if __name__ == "__main__":
    main()
