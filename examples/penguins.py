"""A pandas table with string labels, text columns and missing values."""

import common
import numpy as np
import pandas as pd
from common import Score

import pygrad as pg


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


def main(arguments: list[str] | None = None) -> Score:
    """Train on three quarters of the rows, and test on the rest."""
    parser = common.parser(__doc__, "a CSV file with a header", epochs=50)
    parser.add_argument("--label", default="species", help="the column to predict")
    options = parser.parse_args(arguments)
    pg.manual_seed(options.seed)

    table = (pd.read_csv(options.path) if options.path else invented()).dropna(subset=options.label)
    print("missing values:", table.isna().sum().to_dict())
    test = table.sample(frac=0.25, random_state=0)
    training = table.drop(test.index)

    model = pg.Model.for_table(training, options.label, task="classification")
    model.fit(training, epochs=options.epochs, verbose=0)
    model.summary()  # it shows what became of each column

    predicted, y, y_test = model.predict(test), training[options.label], test[options.label]
    print(pd.crosstab(y_test, predicted, colnames=["predicted"]))
    print(result := common.accuracy_score(predicted, y_test, y))
    if options.pictures:
        ax = pg.plot.confusion_matrix(y_test, predicted, ax=common.panels()[0])
        common.save_picture(ax, options.pictures, "penguins")
    return result


if __name__ == "__main__":
    main()
