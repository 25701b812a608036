"""`python -m sandbox.drill.auditor FOLDER`, with the addresses of the drill's servers in the environment."""

import gc
import os
import sys
from pathlib import Path

from sandbox.drill.auditor.evidence import gather
from sandbox.drill.auditor.report import report

if __name__ == "__main__":
    # Millions of rows are read and none is let go, so a collection would only take time.
    gc.disable()
    sys.exit(0 if report(gather(Path(sys.argv[1]), os.environ)) else 1)
