"""Fails if a model has changed and its migration has not. It needs no database."""

import os
import sys
import warnings
from pathlib import Path

from django.core.management import execute_from_command_line

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
warnings.filterwarnings("ignore", "Got an error checking a consistent migration history")
execute_from_command_line(["cuadre", "makemigrations", "--check", "--dry-run"])
