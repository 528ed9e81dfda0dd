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
    ],
)
def test_a_bad_setting_is_one_line_without_the_password(tmp_path, environment, words):
    done = run(tmp_path, "check", **environment)
    assert done.returncode == 1 and done.stderr.count("\n") == 1
    assert words in done.stderr and "hush" not in done.stderr
