"""Writes files so that they appear whole or not at all."""

import os
import secrets
from collections.abc import Iterable, Mapping
from pathlib import Path

StrPath = str | os.PathLike[str]


def write_files(
    files: Mapping[Path, Iterable[bytes]], stale: Iterable[Path] = (), first_removed: Iterable[Path] = ()
) -> None:
    """Drafts every file, removes the `stale` ones that are not among them, and then renames the drafts in order.

    `first_removed` go before any draft is renamed, though they are among the files.
    """
    drafts: dict[Path, Path] = {}
    try:
        for path, chunks in files.items():
            if path.exists() and not path.is_file():
                raise OSError(f"cannot write {path}: expected the path of a regular file")
            path.parent.mkdir(parents=True, exist_ok=True)
            drafts[path] = path.parent / f".quantd-{secrets.token_hex(8)}.part"
            with drafts[path].open("xb") as draft:
                draft.writelines(chunks)
                draft.flush()
                os.fsync(draft.fileno())
        for path in stale:
            if path not in files and os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a long name.)
                path.unlink()
        for path in first_removed:
            path.unlink(missing_ok=True)
        for path, draft_path in drafts.items():
            draft_path.replace(path)
    finally:
        for draft_path in drafts.values():
            draft_path.unlink(missing_ok=True)
