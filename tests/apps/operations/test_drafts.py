import errno
import os
import signal
import subprocess
import sys

from apps.operations import drafts

KILLED = """
import os, pathlib, signal, sys
from apps.operations import archive

with archive.writing(pathlib.Path(sys.argv[1]), archive.Manifest("0", "", 15, "", [], {})) as backup:
    backup.add("secrets/secret_key", b"hush" * 10_000)
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_killed_backup_leaves_nothing(tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path / "qa.tar"]).returncode == -signal.SIGKILL
    assert list(tmp_path.iterdir()) == []


def test_on_a_share_the_next_backup_removes_a_dead_writers_draft_but_not_a_live_ones(tmp_path, monkeypatch):
    def as_a_share(path, flags, *mode, real=os.open):
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            raise OSError(errno.EOPNOTSUPP, "Operation not supported")
        return real(path, flags, *mode)

    monkeypatch.setattr(os, "open", as_a_share)
    dead = drafts.Draft(tmp_path)
    dead.file.close()
    assert dead.hidden.stat().st_mode & 0o777 == 0o600
    with drafts.draft_in(tmp_path) as live, drafts.draft_in(tmp_path):
        live.file.write(b"whole")
        live.publish(tmp_path / "qa.tar")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("qa.tar", b"whole")]
