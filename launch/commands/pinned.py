"""The __main__.py of a run's copy of launch: python RUN/state/code/launch.zip -m MODULE ARGUMENTS"""

import runpy
import sys
from pathlib import Path

from worker.common import pinned

if __name__ == "__main__":
    # Python has put the archive first on the import path, which served for the import above.
    pinned.activate(pinned.PinnedCode(Path(sys.path.pop(0)).parent))
    del sys.argv[:2]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
