"""The command line: `python -m pygrad demo` and `python -m pygrad config`."""

import argparse

from . import config, demo


def main() -> None:
    """Run the command that the arguments name."""
    commands = {"demo": demo.main, "config": config.show_config}
    parser = argparse.ArgumentParser(prog="python -m pygrad")
    parser.add_argument(
        "command", choices=commands, help="train three networks on digits, or show the backend"
    )
    commands[parser.parse_args().command]()


if __name__ == "__main__":
    main()
