"""Ten hidden layers: sigmoids starve the first of gradient, and ReLU with He's weights does not."""

import common
import mnist
import numpy as np
from common import Score

import pygrad as pg
from pygrad import nn


def main(arguments: list[str] | None = None) -> dict[str, tuple[Score, list[str]]]:
    """Return each activation's score, and the layers in which its gradients vanish."""
    options = common.parser(__doc__, mnist.FOLDER, epochs=20).parse_args(arguments)
    (x, y), (x_test, y_test) = mnist.load(options.path)

    results, monitors = {}, {}
    for activation in ("sigmoid", "relu"):
        pg.manual_seed(options.seed)
        layers = nn.MLP([x[0].size, *[32] * 10, 10], activation)  # He for ReLU, or else Glorot
        model = pg.Model(nn.Sequential(nn.Flatten(), layers))
        model.compile("sgd", "cross_entropy", lr=0.02)  # Adam would scale tiny gradients up
        monitors[activation] = monitor = pg.callbacks.GradientMonitor(verbose=False)
        model.fit(x, y, options.epochs, callbacks=[monitor], verbose=0)
        score = common.accuracy_score(model.predict_classes(x_test), y_test, y)
        print(activation, monitor.report(), score, sep="\n", end="\n\n")
        results[activation] = score, monitor.vanishing

    if options.pictures:
        axes = common.panels(2, size=(5, 3.6))
        norms = np.array([list(monitor.norms.values()) for monitor in monitors.values()])
        limits = norms[norms > 0].min() / 3, norms.max() * 3  # one scale for both
        for ax, (activation, monitor) in zip(axes, monitors.items()):
            pg.plot.gradient_flow(monitor, ax=ax).set(title=activation, ylim=limits)
        common.save_picture(axes[0], options.pictures, "vanishing_gradients")
    return results


if __name__ == "__main__":
    main()
