"""The whole workflow on images: load, look, build, compile, fit, evaluate, save, load, predict."""

import tempfile
from pathlib import Path

import common
import numpy as np
from common import Score

import pygrad as pg
from pygrad import nn

FOLDER = "a folder with the four IDX files of MNIST or Fashion-MNIST"


def load(path: Path | None) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the training and the test images, from 0 to 1, each with their labels."""
    if path:
        return [(x / np.float32(255), y) for x, y in pg.datasets.load_mnist(path)]
    return [(x.reshape(-1, 8, 8) / 16, y) for x, y in pg.datasets.load_digits()]


def main(arguments: list[str] | None = None) -> Score:
    """Go through the steps in turn."""
    options = common.parser(__doc__, FOLDER, epochs=20).parse_args(arguments)
    pg.manual_seed(options.seed)

    (x, y), (x_test, y_test) = load(options.path)
    print(f"{len(x)} images of {x.shape[1:]} pixels; of each class: {np.bincount(y)}")

    layers = nn.MLP([x[0].size, 128, 128, 10], output="softmax", dropout=0.2)
    model = pg.Model(nn.Sequential(nn.Flatten(), layers))
    model.compile("adam", "cross_entropy", metrics=["accuracy"])
    model.summary(x.shape[1:])

    # Validation rows choose the epoch, so that the test rows decide nothing.
    stop = pg.callbacks.EarlyStopping("val_accuracy", patience=5)
    history = model.fit(x, y, options.epochs, 128, validation_split=0.1, callbacks=[stop])
    print(model.evaluate(x_test, y_test))

    with tempfile.TemporaryDirectory() as folder:
        model.save(file := Path(folder, "model.safetensors"))
        loaded = pg.load_model(file)
    print("probabilities for the first test image:", loaded.predict(x_test[:1])[0].round(2))
    predicted = loaded.predict_classes(x_test)
    print(pg.metrics.confusion_matrix(y_test, predicted))
    print(result := common.accuracy_score(predicted, y_test, y))

    if options.pictures:
        images, curves, matrix = common.panels(3, size=(5, 4.6))
        pg.plot.samples(x_test, y_test, predicted, ax=images)
        history.plot("accuracy", ax=curves)
        pg.plot.confusion_matrix(y_test, predicted, ax=matrix)
        common.save_picture(matrix, options.pictures, "mnist")
    return result


if __name__ == "__main__":
    main()
