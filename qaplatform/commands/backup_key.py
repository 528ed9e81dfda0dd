"""Make a pair of keys for encrypted backups. Run it on another computer, or move the file there."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a new file for the private key")


def run(args: Namespace) -> int:
    from apps.operations.encryption import PrivateKey

    key = PrivateKey.generate()
    with os.fdopen(os.open(args.file, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600), "w") as file:
        file.write(f"# public key: {key.to_public()}\n{key}\n")
    print(
        f"# Without {args.file} no encrypted backup can be restored. Keep two copies, away from the platform."
    )
    print(f"QAPLATFORM_BACKUP_PUBLIC_KEY={key.to_public()}")
    return 0
