"""Lists the files under the user's paths."""

import logging
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from fanfuse.documents.exclusions import CREDENTIALS_REASON, IgnoreRules, has_credentials_name, is_generated
from fanfuse.documents.formats import describe_unsupported_format, get_reader_name
from fanfuse.errors import InputError

type Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
type SkipCallback = Callable[[str], object]

logger = logging.getLogger("fanfuse")

_HIDDEN_PREFIXES = (".", "~$")  # the second marks the lock file of an open Office document


@dataclass(frozen=True, slots=True)
class SourceFile:
    """A file to read. Its passages depend only on these fields, its real path and its content."""

    path: Path
    label: str
    """The `file_label` of its passages: the only value that depends on which other files are listed."""
    is_named: bool = False
    """Whether the caller gave this file's own path, not a directory that contains it."""


def log_skip(reason: str) -> None:
    logger.warning("Skipped %s", reason)


def parse_paths(paths: Paths) -> list[Path]:
    arguments = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if "" in arguments:  # the value of an unset variable; Path would make it the current directory
        raise InputError('A path is empty. For the current directory, give ".".')
    for path in arguments:
        if not os.path.exists(path):
            raise InputError(f"{path}: no such file or directory.")
    return [Path(path) for path in arguments]


def list_files(paths: Paths, *, on_skip: SkipCallback = log_skip) -> list[SourceFile]:
    """List each file under `paths` once, in name order, without opening it.

    `on_skip` receives "path: reason" for each file or directory that is left out, unless it is hidden.
    """
    roots: dict[str, Path] = {}
    for path in parse_paths(paths):
        roots.setdefault(os.path.realpath(path), path)
    files: dict[str, tuple[Path, str]] = {}  # by real path: the path as given, and the name below its root
    for real_root, root in roots.items():
        if root.is_dir():
            for name in _walk_directory(root, Path(real_root), roots, on_skip):
                files.setdefault(os.path.join(real_root, name), (root / name, name))
        else:
            files.setdefault(real_root, (root, root.name))
    real_paths_by_name: dict[str, list[str]] = {}
    for real_path, (_, name) in files.items():
        real_paths_by_name.setdefault(name, []).append(real_path)
    unique_names: dict[str, str] = {}
    for name, real_paths in real_paths_by_name.items():
        unique_names |= _find_unique_suffixes(real_paths) if len(real_paths) > 1 else {real_paths[0]: name}
    return [
        SourceFile(
            path, os.path.splitext(unique_names[real_path])[0].replace(os.sep, "/"), real_path in roots
        )
        for real_path, (path, _) in files.items()
    ]


def _find_unique_suffixes(paths: Collection[str]) -> dict[str, str]:
    """Map each of the distinct `paths` to its fewest trailing components that differ from the others'."""
    depth = 1
    while True:
        suffixes = {path: os.sep.join(path.split(os.sep)[-depth:]) for path in paths}
        if len(set(suffixes.values())) == len(paths):
            return suffixes
        depth += 1


def _walk_directory(
    root: Path, real_root: Path, named_paths: Collection[str], on_skip: SkipCallback
) -> Iterator[str]:
    """Yield the paths of the files to read, relative to `root`."""
    pending: list[tuple[str, IgnoreRules | None]] = [("", None)]
    while pending:
        directory, rules = pending.pop()
        try:
            entries = sorted(os.scandir(real_root / directory), key=lambda entry: entry.name)
            rules = (rules or IgnoreRules.load_inherited(real_root)).add_directory(real_root / directory)
        except OSError as error:
            on_skip(f"{root / directory}: {error.strerror}.")
            continue
        subdirectories = []
        for entry in entries:
            name = os.path.join(directory, entry.name)
            if entry.name.startswith(_HIDDEN_PREFIXES):
                continue
            if reason := _get_skip_reason(entry, name, rules):
                if entry.path not in named_paths:
                    on_skip(f"{root / name}: {reason}")
            elif entry.is_dir():
                subdirectories.append((name, rules))
            else:
                yield name
        pending += reversed(subdirectories)


def _get_skip_reason(entry: os.DirEntry[str], name: str, rules: IgnoreRules) -> str | None:
    """`name` is the path of `entry` below the directory that the caller gave."""
    if entry.is_symlink():  # it may form a cycle, or point to a file that the user does not mean to share
        return "a symbolic link, which is followed only if you name it."
    if rules.specs and rules.is_ignored(Path(entry.path), is_directory=entry.is_dir()):
        return "ignored by .gitignore, so it is read only if you name it."
    if is_generated(entry):
        return "installed or generated code, which is read only if you name it."
    if entry.is_dir():
        return None
    if has_credentials_name(Path(name)):
        return CREDENTIALS_REASON
    return None if get_reader_name(entry.name) else describe_unsupported_format(entry.name)
