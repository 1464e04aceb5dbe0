import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "python"))
from package_fixtures import server, surroundings  # noqa: F401
