"""What must hold before the platform first runs."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from django.core.management import call_command
from packaging.requirements import Requirement

import manage
from qaplatform import home
from qaplatform.launcher import postgres

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_every_change_to_a_model_has_its_migration(db):
    call_command("makemigrations", "--check", "--dry-run")  # exits with status 1 if one is missing


def test_every_dependency_is_pinned_within_its_range():
    pins = dict(re.findall(r"^([\w-]+)==(\S+)", (ROOT / "requirements.txt").read_text(), re.MULTILINE))
    wanted = [Requirement(line) for line in PROJECT["dependencies"]]
    assert "tzdata" in {one.name for one in wanted}  # a slim system has no time zones of its own
    assert [one.name for one in wanted if pins.get(one.name, "0") not in one.specifier] == []


def python_that_reports(folder, name, version):
    (path := folder / name).write_text(f"#!/bin/sh\necho Python {version}\n")
    path.chmod(0o755)
    return str(path)


@pytest.mark.parametrize("version", ["3.10.12", "3.14.1", "3.15.0"])
def test_a_python_that_the_pins_do_not_fit_is_passed_over_before_pip_runs(tmp_path, monkeypatch, version):
    assert version not in Requirement(f"python{PROJECT['requires-python']}").specifier
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "executable", python_that_reports(tmp_path, "python3", version))
    with pytest.raises(SystemExit, match=r"needs Python 3\.11 to 3\.14"):
        manage.usable_python()
    other = python_that_reports(tmp_path, "python3.13", "3.13.2")
    assert manage.usable_python() == other


def test_containers_can_read_their_mounted_files_under_a_strict_umask(tmp_path):
    shutil.copytree(ROOT / "docker", docker := tmp_path / "docker", ignore=shutil.ignore_patterns("secrets"))
    for path in docker.iterdir():
        path.chmod(path.stat().st_mode & 0o750)
    set_up = [docker / "setup", "localhost", tmp_path]
    subprocess.run(set_up, check=True, capture_output=True, umask=0o027)
    (password := docker / "secrets/ldap/password").touch(0o600)
    subprocess.run(set_up, check=True, capture_output=True, umask=0o027)

    compose = yaml.safe_load((docker / "compose.yaml").read_text())
    assert "./secrets/ldap:/ldap:ro" in compose["services"]["site"]["volumes"]
    volumes = [volume for service in compose["services"].values() for volume in service.get("volumes", [])]
    mounted = [docker / volume.partition(":")[0] for volume in volumes if volume.startswith("./")]
    assert len(mounted) == 3
    for path in [*mounted, password, *(docker / secret["file"] for secret in compose["secrets"].values())]:
        assert path.stat().st_mode & 0o007 == (0o005 if path.is_dir() else 0o004), path
    assert (docker / "secrets").stat().st_mode & 0o077 == 0


def test_the_databases_log_is_rotated_while_it_runs(db, monkeypatch):
    monkeypatch.setattr(postgres, "MAX_LOG_BYTES", 10_000, raising=False)
    log = home.data_dir() / "postgres/server.log"
    with log.open("a") as file:
        file.write("old line\n" * 2000 + "the last line\n")
    postgres.revive()
    assert log.stat().st_size < 1000
    earlier = log.with_name("server.log.1").read_text()
    assert len(earlier) == 10_000 and "the last line" in earlier
