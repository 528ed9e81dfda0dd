import errno
import io
import random
import tarfile
from pathlib import Path

import pyrage
import pytest
from django.core.management import call_command

from apps.alerts.models import MailServer
from apps.files import services as files
from apps.operations import archive, encryption, restoring, selectors, services
from apps.operations.encryption import PrivateKey
from apps.operations.models import Chore
from ml_engine.errors import InputError
from ml_engine.progress import silent
from tests.apps.operations.helpers import MANIFEST, committed, stored


@pytest.fixture
def key(settings):
    key = PrivateKey.generate()
    settings.BACKUP_PUBLIC_KEY = str(key.to_public())
    return key


def back_up():
    chore = services.back_up(silent)
    assert not chore.problem
    return Path(chore.details["path"])


@committed
def test_nothing_in_the_backup_folder_can_be_read_without_the_private_key(settings, key):
    MailServer.objects.create(host="relay", password="the mail password")
    sha256, original = stored(b"a patient's plan")
    path = back_up()
    written = [one for one in settings.BACKUP_DIR.rglob("*") if one.is_file() and one.suffix != ".sha256"]
    assert len(written) == 1 + files.StoredFile.objects.count()
    assert all(one.suffix == ".age" and encryption.is_encrypted(one) for one in written)

    # It is standard age around the standard backup.
    with tarfile.open(fileobj=io.BytesIO(pyrage.decrypt(path.read_bytes(), [key]))) as tar:
        assert tar.extractfile("database.dump").read(5) == b"PGDMP"
    assert restoring.Backup(path, silent, key).pool.intact_copy(sha256) == original.read_bytes()
    with pytest.raises(InputError, match="--private-key"):
        restoring.Backup(path, silent)
    with pytest.raises(InputError, match="another key"):
        restoring.Backup(path, silent, PrivateKey.generate())
    assert f"encrypted to the key that ends in {str(key.to_public())[-8:]}" in Chore.objects.get().result


@committed
def test_a_backup_needs_only_the_key_of_its_own_day_and_clear_ones_are_pointed_out(settings):
    sha256, _ = stored(b"from before there was a key")
    back_up()
    assert any("Backups are not encrypted" in text for text in selectors.SystemStatus().cautions())
    for key in (PrivateKey.generate(), PrivateKey.generate()):
        settings.BACKUP_PUBLIC_KEY = str(key.to_public())
        backup = restoring.Backup(back_up(), silent, key)
        restoring.check_beside(backup, silent)
        assert sha256 in backup.manifest.beside
    assert any(
        "earlier backups that are not encrypted" in text for text in selectors.SystemStatus().cautions()
    )


@committed
def test_a_shell_without_the_variable_does_not_back_up_in_the_clear(settings, key, tmp_path):
    back_up()
    settings.BACKUP_PUBLIC_KEY = ""
    for _ in range(2):
        with pytest.raises(InputError, match="QAPLATFORM_BACKUP_PUBLIC_KEY is not set here"):
            call_command("backup", path := tmp_path / "qa.tar")
    assert not path.exists()
    settings.BACKUP_PUBLIC_KEY = "off"
    call_command("backup", path)
    assert tarfile.is_tarfile(path)


@committed
def test_the_check_mends_encrypted_copies_and_with_the_private_key_the_store(settings, key, tmp_path):
    (ours, our_path), (theirs, _) = stored(b"rots here"), stored(b"rots there")
    path = back_up()
    our_path.write_bytes(b"rot")
    (their_path,) = settings.BACKUP_DIR.rglob(f"{theirs}.zst.age")
    their_path.write_bytes(their_path.read_bytes()[:-1])
    with pytest.raises(InputError, match="1 of its originals"):
        restoring.check_beside(restoring.Backup(path, silent, key), silent)
    details = services.check(silent).details
    assert (details["damaged"], details["repaired"]) == ([ours], [theirs])
    restoring.check_beside(restoring.Backup(path, silent, key), silent)

    (key_file := tmp_path / "key.txt").write_text(f"# created: today\n{key}\n")
    call_command("verify", "--private-key", key_file)
    assert files.read(ours) == b"rots here"


def test_any_changed_or_missing_byte_is_noticed(tmp_path, key):
    content = random.Random(0).randbytes(150_000)  # three of age's chunks
    with archive.writing(path := tmp_path / "backup.tar", MANIFEST, key.to_public()) as backup:
        backup.add(archive.DUMP, content)
    assert archive.read_manifest(path, key=key) == MANIFEST
    assert [file.read() for _, file in archive.contents(path, key)] == [content]
    good = path.read_bytes()
    for at in [30, 100, len(good) - 1, *random.Random(0).sample(range(len(good)), 20)]:
        for bad in (good[:at], good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :]):
            path.write_bytes(bad)
            with pytest.raises(InputError, match="damaged"):
                archive.read_manifest(path, key=key)


@pytest.mark.parametrize("size", [10, 1_000_000])
def test_a_write_that_fails_is_never_taken_for_a_backup(key, size):
    class FullDisk(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match="No space"), encryption.encrypting(FullDisk(), key.to_public()) as file:
        file.write(bytes(size))


def test_a_closed_terminal_does_not_publish_half_a_backup(tmp_path, key):
    with pytest.raises(BrokenPipeError), archive.writing(tmp_path / "qa.tar", MANIFEST, key.to_public()):
        raise BrokenPipeError
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("text", ["", "AGE-SECRET-KEY-1HUSH", "\udcff\0"])
def test_a_file_that_holds_no_key_is_refused_without_quoting_it(tmp_path, text):
    (path := tmp_path / "key.txt").write_text(text, errors="surrogateescape")
    with pytest.raises(InputError, match="must hold one private key") as refusal:
        encryption.read_private_key(path)
    assert "HUSH" not in str(refusal.value)
