"""The ``qaplatform`` command."""

import importlib
import sys
from argparse import ArgumentParser

from ml_engine.errors import InputError


def main() -> int:
    name, *arguments = sys.argv[1:]
    module = importlib.import_module(f"qaplatform.commands.{name}")
    parser = ArgumentParser(prog=f"qaplatform {name}", description=module.__doc__)
    module.add_arguments(parser)
    try:
        return module.run(parser.parse_args(arguments))
    except InputError as error:
        print(error, file=sys.stderr)
        return 1
