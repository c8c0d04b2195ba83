"""Reading from the Hugging Face hub, and saying why that failed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from huggingface_hub import errors, hf_hub_download, is_offline_mode, try_to_load_from_cache
from transformers.utils.hub import cached_file

from curvgraph.errors import CurvgraphError


def optional_file(name: str, file: str, revision: str | None) -> Path | None:
    """Return the local path of a file in a folder or a hub repository.

    Returns None if there is no such file, or if it is not cached and cannot be downloaded.
    """
    if os.path.exists(name):
        path = Path(name, file)
        return path if path.is_file() else None
    with hub_errors(name, revision):
        cached_path = cached_file(
            name,
            file,
            revision=revision,
            _raise_exceptions_for_missing_entries=False,
            _raise_exceptions_for_gated_repo=False,  # The files that are needed may be cached.
            _raise_exceptions_for_connection_errors=False,
        )
    return None if cached_path is None else Path(cached_path)


@contextmanager
def hub_errors(name: str, revision: str | None, file: str = "") -> Iterator[None]:
    """Turn a failed download inside a block into an error that says why it failed.

    transformers raises OSError for every such failure, with the hub's own error among its causes.
    `file` is the file that the block most likely needs.
    """
    try:
        yield
    except CurvgraphError:
        raise
    except Exception as error:
        message = _explanation(list(_causes(error)), name, revision)
        if message is not None:
            raise CurvgraphError(message) from error
        if file and "does not appear to have a file" in str(error):
            raise_if_withheld(name, file, revision)
        raise


def require_config(name: str, revision: str | None) -> None:
    """Raise if the hub has said that the repository lacks a config. The cache remembers that."""
    if os.path.exists(name):
        return
    with suppress(errors.HFValidationError):
        cached = try_to_load_from_cache(name, "config.json", revision=revision)
        if not isinstance(cached, str | None):  # The cache's marker for a file known to be absent.
            raise CurvgraphError(
                f"{name} has no config.json, so it holds no transformers model (perhaps GGUF or "
                "ONNX files): give the repository of the model that it was made from."
            )


def raise_if_withheld(name: str, file: str, revision: str | None) -> None:
    """Request a file that seems absent again, and raise if the hub refuses to send it.

    transformers reports a failed download as a missing file.
    """
    if not os.path.exists(name) and try_to_load_from_cache(name, file, revision=revision) is None:
        with suppress(errors.RemoteEntryNotFoundError), hub_errors(name, revision):
            hf_hub_download(name, file, revision=revision)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _explanation(causes: list[BaseException], name: str, revision: str | None) -> str | None:
    """Explain a chain of errors in one line. Returns None if the hub is not the cause."""

    def caused_by(error_class: type) -> bool:
        return any(isinstance(cause, error_class) for cause in causes)

    responses = (cause.response for cause in causes if isinstance(cause, errors.HfHubHTTPError))
    status = next((response.status_code for response in responses), 0)
    if caused_by(errors.GatedRepoError):
        return f"{name} is gated: ask for access on its hub page, and run `hf auth login`."
    if caused_by(errors.RevisionNotFoundError):
        return f"{name} has no revision {revision}: name one of its branches, tags or commits."
    if caused_by(errors.RepositoryNotFoundError) or caused_by(errors.HFValidationError):
        return (
            f"{name} is not a folder, and the Hugging Face hub has no such model: "
            "check the spelling, and run `hf auth login` if it is private."
        )
    # A mirror of the hub may answer 404 without saying what is missing.
    if status == 404 and not caused_by(errors.RemoteEntryNotFoundError):
        return (
            f"The Hugging Face hub has no model {name}, or a file of it such as config.json is "
            "missing: check the spelling, and that it is a model for transformers."
        )
    if status == 429:
        return (
            f"The Hugging Face hub limits your requests (429), so {name} cannot be downloaded: "
            "wait a few minutes, or run `hf auth login` for a higher limit."
        )
    if status in (401, 403):
        return (
            f"The Hugging Face hub denies access to {name} ({status}): "
            "run `hf auth login` with a token that may read it."
        )
    if status >= 500:
        return f"The Hugging Face hub failed on {name} ({status}): try again later."
    if not caused_by(errors.LocalEntryNotFoundError):
        return None
    at_revision = f" at revision {revision}" if revision else ""
    absent = f"{name}{at_revision} is not a folder or cached"
    if is_offline_mode():
        return f"{absent}, and offline mode is on: check the spelling, or unset HF_HUB_OFFLINE."
    return f"{absent}, and the Hugging Face hub cannot be reached: check the connection."
