"""Back up, then bring the database to this release. On a new database, create the tables."""

from argparse import ArgumentParser, Namespace

from qaplatform import RELEASE


def add_arguments(parser: ArgumentParser) -> None:
    pass


def run(args: Namespace) -> int:
    import django

    from qaplatform.launcher.installation import opened

    django.setup()
    with opened():  # as for every command, which is why no upgrade can be forgotten
        print(f"The database is ready for release {RELEASE}.")
    return 0
