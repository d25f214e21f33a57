"""Installs the package as users do, into fresh environments outside the checkout. It needs the network."""

import os
import shutil
import subprocess
import sys
import tomllib
from contextlib import nullcontext
from pathlib import Path

import pytest

from tests.support.endpoint import Endpoint
from tests.support.opensearch_server import opensearch_server
from tests.support.programs import require_program
from tests.support.samples import ROOT

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"].keys()


def run_command(*command, **arguments):
    process = subprocess.run(command, capture_output=True, text=True, timeout=1800, **arguments)
    assert process.returncode == 0, process.stdout[-3000:] + process.stderr[-3000:]
    return process.stdout


def run_uv(*arguments):
    # --no-config, so that the checkout's dependency override does not apply.
    environment = os.environ | {"UV_LINK_MODE": "copy"}  # nltk refuses hard-linked data
    return run_command(sys.executable, "-m", "uv", "--no-config", *arguments, env=environment)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    run_uv("build", "--out-dir", directory, ROOT)
    return next(directory.glob("*.whl"))


@pytest.fixture
def python(tmp_path, python_version):
    run_uv("venv", "--python", python_version, tmp_path / "venv")
    yield tmp_path / "venv" / "bin" / "python"
    shutil.rmtree(tmp_path / "venv")


def run_main_job(python, extra, directory):
    def reply(messages):
        return "L12-B7 price" if "search queries" in messages[0]["content"] else "It costs 4.50 euros [1]."

    with (
        Endpoint(reply) as endpoint,
        opensearch_server() if extra == "opensearch" else nullcontext("") as server,
    ):
        job = Path(__file__).with_name("main_job.py")
        run_command(
            python,
            "-I",
            job,
            extra,
            endpoint.url,
            ROOT / "examples" / "shop",
            cwd=directory,
            env=os.environ | {"FANFUSE_CACHE_DIR": str(directory)},
            input=server,
        )


def list_lowest_versions(extra):
    """Return pins for the lower bounds that the base install and the extra declare."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = project["optional-dependencies"].get(extra, []) + project["dependencies"]
    return [
        pin
        for line in declared
        for pin in (
            list_lowest_versions(line[8:-1]) if line.startswith("fanfuse[") else [line.replace(">=", "==")]
        )
    ]


@pytest.mark.parametrize(("python_version", "versions"), [("3.14", "lowest"), ("3.15", "newest")])
@pytest.mark.parametrize("extra", ["", *sorted(EXTRAS)], ids=lambda extra: extra or "base")
def test_wheel_works_with_one_extra(extra, versions, wheel, python, tmp_path):
    pins = list_lowest_versions(extra) if versions == "lowest" else []
    run_uv("pip", "install", "--python", python, f"{wheel}[{extra}]" if extra else wheel, *pins)
    run_main_job(python, extra, tmp_path)


@pytest.mark.parametrize("python_version", ["3.15"])
def test_install_from_a_git_url(python, tmp_path):
    require_program("git")
    run_uv("pip", "install", "--python", python, f"fanfuse[cli] @ git+{ROOT.as_uri()}")
    assert "ask" in run_command(python.with_name("fanfuse"), "--help", cwd=tmp_path)
    run_main_job(python, "cli", tmp_path)
