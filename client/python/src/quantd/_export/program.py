"""The program that runs an exporter: `python -m quantd._export.program OWNER_PID MODULE FOLDER [ARGUMENT...]`.

It calls the module's `convert(folder, *arguments)`. The package's warnings go to FOLDER/notes, and the message of its
error to FOLDER/error, apart from all that the frameworks print.
"""

import importlib
import logging
import os
import shutil
import sys
import threading
import time
from pathlib import Path

from quantd._errors import QuantdError

_POLL_SECONDS = 0.2


def _end_with(owner: int, folder: Path) -> None:
    """An owner that is killed cannot remove its copy of the model."""
    while os.getppid() == owner:
        time.sleep(_POLL_SECONDS)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def main(owner: int, module: str, folder: Path, arguments: list[str]) -> None:
    logging.getLogger("quantd").addHandler(logging.FileHandler(folder / "notes", encoding="utf-8"))
    # Only now, or the notes could be created in a folder that is being removed.
    threading.Thread(target=_end_with, args=(owner, folder), daemon=True).start()
    try:
        importlib.import_module(module).convert(folder, *arguments)
    except QuantdError as error:
        (folder / "error").write_text(str(error), "utf-8")
        raise


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], Path(sys.argv[3]), sys.argv[4:])
