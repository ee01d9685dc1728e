"""LeRobot data sets on the Hugging Face Hub: the metadata at once, and each other file when it is first read."""

import re
from dataclasses import dataclass
from pathlib import Path

from ravla.core.errors import DataError

_ID = re.compile(r"(?P<scheme>hf:/+(datasets/)?)?(?P<repo>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(@(?P<revision>[\w./-]+))?")


@dataclass(frozen=True)
class Snapshot:
    """One commit of a data set, in the Hub client's cache."""

    repo: str
    root: Path  # named after the commit
    files: frozenset[Path]  # where the Hub's files are, or will be; empty when offline

    def fetch(self, path: Path) -> None:
        import huggingface_hub

        if path in self.files and not path.is_file():
            name = path.relative_to(self.root).as_posix()
            huggingface_hub.hf_hub_download(self.repo, name, repo_type="dataset", revision=self.root.name)


def find_on_hub(source: str) -> Snapshot | None:
    """The data set that `source` names, or None if that is not a hub id or is more likely a mistyped path."""
    match = _ID.fullmatch(source)
    if match is None or (not match["scheme"] and Path(match["owner"]).exists()):
        return None
    import huggingface_hub

    repo = match["repo"]
    try:
        folder = huggingface_hub.snapshot_download(
            repo, repo_type="dataset", revision=match["revision"], allow_patterns="meta/*"
        )
    except Exception as error:  # the client's errors, and those of its HTTP library, share no base
        reason = str(error).partition("\n")[0].rstrip(". ")
        raise DataError(
            f"{source} does not exist here, and the Hugging Face Hub did not supply it ({reason}). "
            "Check the path or the id and the connection; a private data set needs `hf auth login`."
        ) from error
    root = Path(folder).resolve()
    if not (root / "meta/info.json").is_file():
        raise DataError(
            f"{repo} on the Hub has no meta/info.json; only LeRobot data sets are read by id. "
            f"Get it with `hf download {repo} --repo-type dataset --local-dir FOLDER` and give the folder."
        )
    try:
        names = huggingface_hub.list_repo_files(repo, repo_type="dataset", revision=root.name)
    except Exception:
        names = []  # offline: what the cache has is read, and the rest is reported as for any partial download
    return Snapshot(repo, root, frozenset(root / name for name in names))
