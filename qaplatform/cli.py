"""The ``qaplatform`` command: our standalone commands, and Django's with the database running."""

import ast
import importlib
import os
import sys
from argparse import ArgumentParser
from pathlib import Path

from ml_engine.errors import InputError
from qaplatform.console import cause

PACKAGE = Path(__file__).parent
WITHOUT_DATABASE = {"check", "diffsettings", "makemigrations", "metrics_token"}
# Under another account, as from cron, these would pass on an empty installation.
NEEDS_INSTALLATION = {"backup", "resume", "verify"}


def _modules(root: Path, pattern: str) -> dict[str, Path]:
    return {path.stem: path for path in root.glob(f"{pattern}/[a-z]*.py")}


def _usage() -> str:
    commands = _modules(PACKAGE, "commands") | _modules(PACKAGE.parent, "apps/*/management/commands")
    lines = ["usage: qaplatform COMMAND [--help]", ""]
    for name, path in sorted(commands.items()):
        summary = (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0]
        lines.append(f"  {name:22} {summary}")
    return "\n".join([*lines, "", "Django's commands work too, such as changepassword, check and shell."])


def _run_standalone(name: str, arguments: list[str]) -> int:
    module = importlib.import_module(f"qaplatform.commands.{name}")
    parser = ArgumentParser(prog=f"qaplatform {name}", description=module.__doc__)
    module.add_arguments(parser)
    return module.run(parser.parse_args(arguments))


def _run_in_django(name: str, arguments: list[str]) -> int:
    import django
    from django.core.management import get_commands, load_command_class

    from qaplatform import home
    from qaplatform.launcher.installation import opened

    django.setup()
    if name not in get_commands():
        print(f"There is no command {name!r}.\n\n{_usage()}", file=sys.stderr)
        return 2
    command = load_command_class(get_commands()[name], name)
    argv = ["qaplatform", name, *arguments]
    if name in WITHOUT_DATABASE or {"-h", "--help"} & set(arguments):
        command.run_from_argv(argv)
        return 0
    if name in NEEDS_INSTALLATION and home.is_embedded() and not (home.data_dir() / "postgres").exists():
        raise InputError(
            f"{home.data_dir()} holds no installation. Run this as the platform's user, or set QAPLATFORM_DATA_DIR."
        )
    if get_commands()[name].startswith("apps."):
        command.requires_system_checks = []  # they load every page; `up` runs them
    with opened():
        command.run_from_argv(argv)
    return 0


def main() -> int:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "qaplatform.settings")
    name, *arguments = sys.argv[1:] or ["help"]
    if name in {"help", "-h", "--help"}:
        print(_usage())
        return 0
    run = _run_standalone if name in _modules(PACKAGE, "commands") else _run_in_django
    try:
        return run(name, arguments)
    except (InputError, OSError) as error:
        file = getattr(error, "filename", None)
        print(f"{file}: {cause(error)}" if file else cause(error), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if type(error).__name__ != "OperationalError":  # Django's or psycopg's; both are slow to import
            raise
        print(f"The database failed or cannot be reached: {' '.join(str(error).split())}", file=sys.stderr)
        return 1
