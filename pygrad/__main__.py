"""The command line: `python -m pygrad demo` and `python -m pygrad config`."""

import argparse
import os
import time

from . import nn, plot
from .config import show_config
from .datasets import load_digits
from .sampling import manual_seed
from .train import Model, load_model


def demo(folder: str = "demo") -> None:
    """Train three networks on the digits, print their accuracy, and save and draw the MLP."""
    show_config()
    manual_seed(0)
    (images, y), (test_images, y_test) = load_digits()
    x, x_test = (pixels.reshape(-1, 8, 8) / 16 for pixels in (images, test_images))
    print(f"{len(x)} training and {len(x_test)} test images of handwritten digits\n")

    perceptrons = Model(nn.Sequential(nn.Flatten(), nn.Perceptron(64, 10)))  # one for each digit
    perceptrons.compile("sgd", "perceptron", ["accuracy"], lr=1)
    mlp = Model(nn.Sequential(nn.Flatten(), nn.MLP([64, 128, 128, 10], output="softmax")))
    rnn = Model(nn.ManyToOne(8, 64, 10))  # reads an image as a sequence of 8 rows
    for model in (mlp, rnn):
        model.compile("adam", "cross_entropy", ["accuracy"], lr=2e-3)

    histories = {}
    for name, model in (
        ("Perceptron 64-10", perceptrons),
        ("MLP 64-128-128-10", mlp),
        ("Elman RNN 8-64-10, by row", rnn),
    ):
        start = time.perf_counter()
        histories[model] = model.fit(x, y, epochs=50, validation_split=0.1, verbose=0)
        seconds, accuracy = time.perf_counter() - start, model.evaluate(x_test, y_test)["accuracy"]
        print(f"{name:<26} test accuracy {accuracy:6.1%}   trained in {seconds:.2f} s")

    os.makedirs(folder, exist_ok=True)
    mlp.save(path := os.path.join(folder, "digits.safetensors"))
    predicted = load_model(path).predict_classes(x_test)
    print(f"\nSaved the MLP as {path}. Reloaded, it gets {sum(predicted == y_test)} images right.")
    try:
        pictures = {
            "history": histories[mlp].plot(),
            "confusion_matrix": plot.confusion_matrix(y_test, predicted),
            "samples": plot.samples(x_test, y_test, predicted),
        }
    except ImportError as error:
        print(f"No pictures: {error}")
        return
    for name, ax in pictures.items():
        ax.figure.savefig(path := os.path.join(folder, f"{name}.png"))
        print(f"Drew {path}")


def main() -> None:
    """Run the command that the arguments name."""
    commands = {"demo": demo, "config": show_config}
    parser = argparse.ArgumentParser(prog="python -m pygrad")
    parser.add_argument(
        "command", choices=commands, help="train three networks on digits, or show the backend"
    )
    commands[parser.parse_args().command]()


if __name__ == "__main__":
    main()
