import os
import subprocess
import sys

import pytest


def run(tmp_path, *arguments, **environment):
    base = {
        name: value for name, value in os.environ.items() if not name.startswith(("QAPLATFORM_", "DJANGO_"))
    }
    environment = base | {"QAPLATFORM_DATA_DIR": str(tmp_path)} | environment
    command = [sys.executable, "-m", "qaplatform", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_check_deploy_is_clean_with_nothing_about_tls_silenced(tmp_path):
    done = run(tmp_path, "check", "--deploy", "--fail-level=WARNING", QAPLATFORM_HOSTS="qa.clinic.example")
    assert done.stdout == "System check identified no issues (1 silenced).\n", done.stderr


def test_check_deploy_warns_of_a_published_site_without_tls(tmp_path):
    done = run(tmp_path, "check", "--deploy", QAPLATFORM_HOSTS="qa.clinic.example", QAPLATFORM_BEHIND_TLS="0")
    assert "security.W008" in done.stderr


@pytest.mark.parametrize(
    ("environment", "words"),
    [
        ({"DATABASE_URL": "mysql://me:hush@host/qa"}, "DATABASE_URL must read like"),
        ({"QAPLATFORM_FILES": "s3://bucket"}, "QAPLATFORM_S3_ENDPOINT"),
        ({"QAPLATFORM_BACKUP_AT": "4 am"}, "QAPLATFORM_BACKUP_AT must be"),
        ({"QAPLATFORM_BACKUP_PUBLIC_KEY": "AGE-SECRET-KEY-1hush"}, "must be one public key"),
        ({"QAPLATFORM_BACKUPS_KEPT": "0"}, "QAPLATFORM_BACKUPS_KEPT must be"),
    ],
)
def test_a_bad_setting_is_one_line_without_the_password(tmp_path, environment, words):
    done = run(tmp_path, "check", **environment)
    assert done.returncode == 1 and done.stderr.count("\n") == 1
    assert words in done.stderr and "hush" not in done.stderr


def test_settings_are_read_as_people_write_them(tmp_path):
    written = {"HOSTS": "qa.example, qa", "BACKUP_AT": "Off", "BACKUP_DIR": "~/safe", "BEHIND_TLS": ""}
    environment = {f"QAPLATFORM_{name}": value for name, value in written.items()}
    said = run(tmp_path, "diffsettings", HOME=str(tmp_path), **environment).stdout
    assert "ALLOWED_HOSTS = ['qa.example', 'qa'," in said and "BACKUP_AT = None" in said
    assert f"'{tmp_path}/safe'" in said and "SESSION_COOKIE_SECURE = True" in said


@pytest.mark.parametrize("command", ["backup", "verify"])
def test_the_wrong_data_folder_is_not_taken_for_an_empty_installation(tmp_path, command):
    done = run(tmp_path, command)
    assert done.returncode == 1 and "holds no installation" in done.stderr
    assert not (tmp_path / "postgres").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_root_leaves_no_files_that_the_platforms_own_user_could_not_read(tmp_path):
    (tmp_path / "secrets").mkdir()
    os.chown(tmp_path / "secrets", 10001, 10001)
    done = run(tmp_path, "upgrade")
    assert done.returncode == 1 and "belongs to user 10001" in done.stderr
    assert not list(tmp_path.rglob("*/*"))
