"""A convolutional network on images: the same few weights look at every place."""

import common
import mnist
from common import Score

import pygrad as pg
from pygrad import nn, optim


def block(inputs: int, outputs: int) -> list[nn.Module]:
    """Return layers that find `outputs` kinds of pattern, and halve the height and the width."""
    # The norm would cancel a bias. Pooling comes before it, which leaves a quarter of the work.
    convolution = nn.Conv2d(inputs, outputs, 5, padding="same", bias=False)
    return [convolution, nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.ReLU()]


def build(height: int, width: int) -> nn.Sequential:
    """Return a network from (batch, 1, height, width) to a score for each of ten classes."""
    head = nn.MLP([32 * (height // 4) * (width // 4), 128, 10], dropout=0.3)
    return nn.Sequential(*block(1, 16), *block(16, 32), nn.Flatten(), head)


def main(arguments: list[str] | None = None) -> Score:
    """Train, and print the score."""
    options = common.parser(__doc__, mnist.FOLDER, epochs=8).parse_args(arguments)
    pg.manual_seed(options.seed)
    # Grey images have one channel, and channels come first.
    (x, y), (x_test, y_test) = ((x[:, None], y) for x, y in mnist.load(options.path))

    network = build(*x.shape[2:])
    adam = optim.Adam(network.parameters(), lr=0.002)
    # A rate that falls towards zero lets the last epochs settle.
    schedule = optim.lr_scheduler.CosineAnnealingLR(adam, options.epochs)
    model = pg.Model(network)
    model.compile(adam, "cross_entropy", metrics=["accuracy"], schedule=schedule)
    model.summary(x.shape[1:])

    # Validation rows choose the epoch, so that the test rows decide nothing.
    stop = pg.callbacks.EarlyStopping("val_accuracy", patience=5)
    history = model.fit(x, y, options.epochs, 64, validation_split=0.1, callbacks=[stop], verbose=2)
    predicted = model.predict_classes(x_test)
    print(result := common.accuracy_score(predicted, y_test, y))

    if options.pictures:
        mistakes, curves = common.panels(2, size=(5, 4.6))
        wrong_first = (predicted == y_test).argsort(kind="stable")
        shown = (values[wrong_first] for values in (x_test[:, 0], y_test, predicted))
        pg.plot.samples(*shown, ax=mistakes)
        history.plot("accuracy", ax=curves)
        common.save_picture(curves, options.pictures, "cnn")
    return result


if __name__ == "__main__":
    main()
