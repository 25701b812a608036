import os
import subprocess
import sys

import pytest

from config.launcher.service import SHARED_SETTINGS


@pytest.fixture
def home(tmp_path):
    """Deep, with spaces and a quote, and closed to the user that PostgreSQL runs as under root."""
    closed = tmp_path / "closed"
    closed.mkdir(mode=0o700)
    return closed / ("a shop's folder " * 10).strip() / ("x" * 200)


@pytest.fixture
def cuadre(home, tmp_path):
    """Starts the `cuadre` command as a user would, with nothing configured."""
    clean = {name: value for name, value in os.environ.items() if name not in SHARED_SETTINGS}
    clean |= {"CUADRE_HOME": str(home), "DJANGO_SETTINGS_MODULE": "config.settings"}
    started = []

    def start(*arguments, **environment):
        command = [sys.executable, "-m", "config.cli", *map(str, arguments)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        started.append(subprocess.Popen(command, env=clean | environment, cwd=tmp_path, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.terminate()
        process.wait()
        process.stdout.close()
