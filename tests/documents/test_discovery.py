import json
from pathlib import Path

import pytest

from fanfuse import InputError
from fanfuse.documents import list_files, read_passages
from tests.documents.support import write_file

PRIVATE_KEY = f"-----BEGIN PRIVATE KEY-----\n{'QUJD' * 16}\n-----END PRIVATE KEY-----\n"


@pytest.fixture(autouse=True)
def readable_file():
    write_file("docs/good.txt", "Lamps glow.")


def list_labels(paths):
    return [file.label for file in list_files(paths)]


@pytest.mark.parametrize("paths", [["north", "south"], ["north/prices.txt", "south/prices.txt"]])
def test_files_with_equal_names_get_different_labels(paths):
    for shop in ("north", "south"):
        Path(shop).mkdir()
        Path(shop, "prices.txt").write_text("5 euros")
    labels = [passage.metadata["file_label"] for passage in read_passages(paths)]
    assert labels == ["north/prices", "south/prices"]


def test_hidden_files_are_read_only_when_named():
    Path("docs/.private").mkdir()
    Path("docs/.private/a.txt").write_text("secret")
    assert len(read_passages("docs")) == 1
    assert read_passages("docs/.private")[0].text == "secret"


def test_file_reached_by_several_paths_is_read_once():
    Path("link").symlink_to("docs")
    assert len(read_passages(["docs", "docs/good.txt", "link", Path("docs").resolve()])) == 1


def test_no_readable_file_raises_with_the_causes():
    Path("docs/good.txt").write_text(" \n")
    with pytest.raises(InputError, match=r"No readable file in docs\. docs/good.txt: no text"):
        read_passages("docs")


@pytest.mark.parametrize("paths", ["", ["docs", ""]])
def test_empty_path_is_not_the_current_directory(paths):
    with pytest.raises(InputError, match="A path is empty"):
        read_passages(paths)


def test_missing_path_raises_even_beside_a_valid_one():
    with pytest.raises(InputError, match="dosc: no such file"):
        read_passages(["docs", "dosc"])


def test_gitignore_applies_with_nesting_and_negation():
    write_file("docs/.gitignore", "build/\n*.txt\n!good.txt\n/top.md\n!\nbroken\\\n")
    write_file("docs/sub/.gitignore", "!kept.txt\nlocal.md")
    for name in ("build/a.md", "a.txt", "top.md", "local.md", "sub/top.md", "sub/kept.txt", "sub/local.md"):
        write_file(f"docs/{name}", "text")
    skipped = []
    labels = [file.label for file in list_files("docs", on_skip=skipped.append)]
    assert labels == ["good", "local", "sub/kept", "sub/top"]
    assert [".gitignore" in reason for reason in skipped] == [True] * 4


def test_parent_gitignore_applies_only_inside_a_repository():
    write_file(".gitignore", "docs/draft.md")
    write_file("docs/draft.md", "text")
    assert list_labels("docs") == ["draft", "good"]
    Path(".git").mkdir()
    assert list_labels("docs") == ["good"]


def test_ignored_path_is_read_when_named():
    Path(".git").mkdir()
    write_file(".gitignore", "docs/")
    assert (list_labels("."), list_labels("docs"), list_labels("docs/good.txt")) == ([], ["good"], ["good"])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *(
            (name, "hunter2")
            for name in ["id_ed25519", "server.key", "prod.env", "credentials", "passwords.txt"]
        ),
        *(
            (name, "a: hunter2")
            for name in ["secrets.yaml", "secrets.prod.yml", "API keys.txt", "kubeconfig"]
        ),
        ("client_secret_12.apps.json", '{"a": "hunter2"}'),
        ("admin_accessKeys.csv", "id,key\nadmin,hunter2"),
        ("deploy", PRIVATE_KEY),
        ("deploy.txt", PRIVATE_KEY.encode("utf-16")),
        ("putty", f"PuTTY-User-Key-File-3: ssh-rsa\nPrivate-Lines: 1\n{'QUJD' * 16}"),
        ("credentials (2).json", '{"a": "hunter2"}'),
        ("Passwords 2026.csv", "site,password\nshop,hunter2"),
        ("secrets-prod.yaml", "a: hunter2"),
        ("secrets/database.txt", "hunter2"),
        ("github_token.txt", "hunter2\n"),
        ("env", "A=hunter2"),
        ("database.json", '{\n  "kind": "Secret",\n  "data": {"a": "aHVudGVyMg=="}\n}'),
        ("project-1234.json", json.dumps({"private_key": PRIVATE_KEY})),
        ("database.yaml", "apiVersion: v1\nkind: Secret\ndata:\n  a: aHVudGVyMg=="),
    ],
)
def test_credential_file_is_read_only_when_named(name, content):
    path, skipped = write_file(f"docs/{name}", content), []
    assert [passage.text for passage in read_passages("docs", on_skip=skipped.append)] == ["Lamps glow."]
    assert skipped == [f"{path}: a key or credential file, which is read only if you name it."]
    assert len(read_passages(["docs", path], on_skip=pytest.fail)) == 2


@pytest.mark.parametrize(
    "name",
    [
        "secrets.md",
        "reset-password.txt",
        "tokens.py",
        "secretary.txt",
        "secrets/guide.md",
        "secrets_manager.py",
    ],
)
def test_page_about_credentials_is_read(name):
    write_file(f"docs/{name}", "A key starts with -----BEGIN PRIVATE KEY----- and is never shared.")
    assert len(read_passages("docs")) == 2


def test_installed_code_and_office_lock_files_are_left_out():
    for name in ("node_modules/a/index.js", "env/pyvenv.cfg", "env/a.py", "package-lock.json", "~$a.docx"):
        write_file(f"docs/{name}", "{}")
    assert list_labels("docs") == ["good"]
