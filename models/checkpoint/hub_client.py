"""What we ask of the Hugging Face hub, and its failures in our words."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from beamchat.models.errors import ModelError, first_line


def list_files(repo: str, revision: str = "main", timeout: float = 30) -> list[str]:
    """A busy hub is asked again, but no network is an answer at once. Of the library's own calls,
    `model_info` does only the second and `list_repo_files` only the first."""
    from huggingface_hub import constants
    from huggingface_hub.utils import (  # type: ignore[attr-defined]
        build_hf_headers,
        hf_raise_for_status,
        http_backoff,
        validate_repo_id,
    )

    with _explaining(repo):
        validate_repo_id(repo)
        at_revision = "" if revision == "main" else f"/revision/{revision}"
        response = http_backoff(
            "GET",
            f"{constants.ENDPOINT}/api/models/{repo}{at_revision}",
            headers=build_hf_headers(),
            timeout=timeout,
            max_retries=3,
            retry_on_exceptions=(),
        )
        hf_raise_for_status(response)
        return [file["rfilename"] for file in response.json().get("siblings") or ()]


def fetch(repo: str, file: str, revision: str = "main") -> Path | None:
    """None if the repository has no such file, which the hub's cache then remembers."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    with _explaining(repo):
        try:
            return Path(hf_hub_download(repo, file, revision=revision))
        except RemoteEntryNotFoundError:
            return None


def beginnings(repo: str, file: str, limit: int) -> Generator[bytes, None, None]:
    """Ever more of a file's first `limit` bytes, for as long as they are wanted. None is kept."""
    from huggingface_hub import hf_hub_url
    from huggingface_hub.utils import (  # type: ignore[attr-defined]
        build_hf_headers,
        hf_raise_for_status,
        http_stream_backoff,
    )

    headers, content = build_hf_headers() | {"Range": f"bytes=0-{limit - 1}"}, b""
    with (
        _explaining(repo),
        http_stream_backoff("GET", hf_hub_url(repo, file), headers=headers, timeout=30) as response,
    ):
        hf_raise_for_status(response)
        for chunk in response.iter_bytes(4 << 20):
            yield (content := content + chunk)
            if len(content) >= limit:  # a mirror may ignore the range
                return


def fetch_quietly(repo: str, files: Iterable[str], revision: str = "main") -> list[Path]:
    """The weights get a progress bar; one for each small file would be noise."""
    with without_progress_bars():
        return [path for file in files if (path := fetch(repo, file, revision))]


@contextmanager
def without_progress_bars() -> Iterator[None]:
    from huggingface_hub.utils.tqdm import (
        are_progress_bars_disabled,
        disable_progress_bars,
        enable_progress_bars,
    )

    was_quiet = are_progress_bars_disabled()
    disable_progress_bars()
    try:
        yield
    finally:
        if not was_quiet:
            enable_progress_bars()


@contextmanager
def _explaining(repo: str) -> Iterator[None]:
    """Turn the hub client's failures into ours."""
    try:
        yield
    except ModelError:
        raise
    except Exception as error:  # its HTTP library, and so its error types, change between releases
        raise ModelError(_explanation(repo, error)) from error


def _explanation(repo: str, error: BaseException) -> str:
    from huggingface_hub.errors import GatedRepoError, HFValidationError, RepositoryNotFoundError

    sign_in = "sign in with `hf auth login` or set HF_TOKEN"
    cause = error if hasattr(error, "response") else error.__cause__ or error
    status = getattr(getattr(cause, "response", None), "status_code", None)
    if isinstance(cause, GatedRepoError):
        return (
            f"{repo} is gated. Accept its terms at https://huggingface.co/{repo}, then {sign_in}."
        )
    if isinstance(cause, RepositoryNotFoundError | HFValidationError):
        return f"{repo} is neither a folder nor a model on the hub. If it is private, {sign_in}."
    if status in (401, 403):
        return f"The hub refused access to {repo} (HTTP {status}). If you have access, {sign_in}."
    reason = first_line(error)
    return f"Can't download {repo}: {reason}\nCheck the network and disk space, or give a folder."
