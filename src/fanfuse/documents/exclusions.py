"""Decides which files of a directory are left out: ignored, generated and credential files."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from fanfuse.documents.file_io import read_bytes
from fanfuse.documents.formats import get_reader_name
from fanfuse.errors import InputError, require_extra

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

CREDENTIALS_REASON = "a key or credential file, which is read only if you name it."

_KEY_FILE_NAME = re.compile(
    r".*\.(?:pem|key|p8|p12|pfx|ppk|jks|keystore|kdbx|env|tfvars|tfstate)(?:\.(?:json|txt|ya?ml))?"
    r"|id_(?:rsa|dsa|ecdsa|ed25519).*|ssh_host_.*key|wp-config\.php|auth\.json|env(?:\.\w+)?\.txt|env"
)
# Matched against a name's words without its suffix, and without the number of a copy or a year.
_CREDENTIALS_WORDS = re.compile(
    r"(?:.* )?(?:secrets?|credentials?|creds|passwords|kubeconfig|service ?account(?: ?key)?"
    r"|(?:api|access|private|secret|root) ?(?:key|token)s?|(?:recovery|backup) codes)"
    r"|client secret .*|password|token|(?:ht)?passwd|pgpass|netrc"
)
_CREDENTIALS_PREFIX = re.compile(r"(?:secrets?|credentials)\..*\.|(?:secrets|credentials|passwords)\b")
# A file such as github_token.txt holds one value, whereas reset-password.txt holds sentences.
_SINGLE_SECRET_WORDS = re.compile(r"(?:.* )?(?:key|token|password)")
_SINGLE_VALUE = re.compile(rb"\s*[!-~]+\s*")
_WORD = re.compile(r"[^\W\d_]+")
_CREDENTIALS_DIRECTORIES = ("secrets", "credentials")
_PROSE_READERS = ("markdown", "html", "pdf", "docx", "pptx")  # "secrets.md" is a page about secrets
_DATA_READERS = ("text", "json", "yaml", "rows")
_BINARY_READERS = ("pdf", "docx", "pptx", "xlsx")
_PRIVATE_KEY = re.compile(
    rb"PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn]|[\w-]{1,20}: [^\n]{,80}+){,60}+[A-Za-z0-9+/]{40}"
    rb"|\nPrivate-Lines: \d+\s+[A-Za-z0-9+/]{40}"  # PuTTY
)
_KUBERNETES_SECRET = re.compile(rb"""^(?:kind|\{? {0,4}"kind"): ?["']?Secret["']?\s*(?:,|$)""", re.MULTILINE)
_GENERATED_NAME = re.compile(
    r"node_modules|__pycache__|(?:package|pnpm)-lock\.(?:json|yaml)|.*\.min\.(?:js|css)"
)


def has_credentials_name(path: Path) -> bool:
    name, reader = path.name.lower(), get_reader_name(path)
    if _KEY_FILE_NAME.fullmatch(name):
        return True
    if path.parent.name.lower() in _CREDENTIALS_DIRECTORIES and reader in _DATA_READERS:
        return True
    is_match = _CREDENTIALS_WORDS.fullmatch(_join_words(path)) or _CREDENTIALS_PREFIX.match(name)
    return bool(is_match) and reader not in _PROSE_READERS


def check_no_credentials(path: Path) -> None:
    """Raise an InputError if a text file holds a private key, a Kubernetes secret or only a named secret."""
    if (reader := get_reader_name(path)) in _BINARY_READERS:
        return
    data = read_bytes(path).replace(b"\0", b"")  # without its zero bytes, UTF-16 matches the ASCII patterns
    if (
        _PRIVATE_KEY.search(data)
        or (reader in ("yaml", "json") and _KUBERNETES_SECRET.search(data))
        or (_SINGLE_SECRET_WORDS.fullmatch(_join_words(path)) and _SINGLE_VALUE.fullmatch(data))
    ):
        raise InputError(CREDENTIALS_REASON)


def _join_words(path: Path) -> str:
    return " ".join(_WORD.findall(path.stem.lower()))


def is_generated(entry: os.DirEntry[str]) -> bool:
    """Whether this is installed or generated code, such as a virtual environment or a lock file."""
    return bool(_GENERATED_NAME.fullmatch(entry.name)) or (
        entry.is_dir() and os.path.exists(os.path.join(entry.path, "pyvenv.cfg"))
    )


@dataclass(frozen=True, slots=True)
class IgnoreRules:
    """The `.gitignore` files that apply in a directory, each with its own directory, innermost first."""

    specs: tuple[tuple[Path, GitIgnoreSpec], ...] = ()

    @classmethod
    def load_inherited(cls, directory: Path) -> Self:
        """Load the rules above `directory` in its repository. None applies if they ignore it as a whole."""
        ancestors = [directory, *directory.parents]
        depth = next((depth for depth, path in enumerate(ancestors) if os.path.exists(path / ".git")), 0)
        rules = cls()
        for child in reversed(ancestors[:depth]):
            rules = rules.add_directory(child.parent)
            if rules.is_ignored(child, is_directory=True):
                rules = cls()
        return rules

    def add_directory(self, directory: Path) -> Self:
        if not os.path.isfile(path := directory / ".gitignore"):
            return self
        with require_extra("cli"):
            from pathspec import GitIgnoreSpec

        lines = path.read_text("utf-8-sig", errors="surrogateescape").splitlines()
        valid_lines = [line for line in lines if _is_valid_pattern(line)]
        return type(self)(((directory, GitIgnoreSpec.from_lines(valid_lines)), *self.specs))

    def is_ignored(self, path: Path, *, is_directory: bool) -> bool:
        for directory, spec in self.specs:
            relative_path = path.relative_to(directory).as_posix() + ("/" if is_directory else "")
            if (is_ignored := spec.check_file(relative_path).include) is not None:
                return is_ignored
        return False


def _is_valid_pattern(line: str) -> bool:
    """Git skips a malformed pattern, where pathspec rejects the whole file."""
    from pathspec import GitIgnoreSpec

    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError, re.error:
        return False
    return True
