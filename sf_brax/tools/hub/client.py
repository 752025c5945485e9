"""The child process that talks to the Hub. It alone reads the token."""

import contextlib
import os
import random
import time
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, constants, get_token
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled

from sf_brax.errors import Failed
from sf_brax.tools.hub.place import without_tokens
from sf_brax.tools.hub.rate_limits import wait_asked

_REFUSALS = (401, 403, 404)  # the Hub hides what a token may not see
_CONFLICTS = (409, 412)  # another run of a sweep is committing
_CONFLICT_TRIES = 4
_TIMEOUT, _TOO_MANY = 408, 429
_TOKENS = "https://huggingface.co/settings/tokens"
_LOG_IN = "set HF_TOKEN, or run `hf auth login`"


def _status(error: Exception) -> int:
    return int(getattr(getattr(error, "response", None), "status_code", 0))


def _token_source() -> str:
    return "the token in HF_TOKEN" if os.environ.get("HF_TOKEN") else "the saved login's token"


def _token() -> str | None:
    token = get_token()
    if token and not all("!" <= character <= "~" for character in token):
        raise Failed(f"There are stray characters in {_token_source()}. Copy it again.")
    return token


def _why_unwritable(repository: str, user: dict[str, Any] | None) -> str:
    if not user:
        return f"The token may not write to it. Check the name, and the token at {_TOKENS}."
    if user.get("auth", {}).get("accessToken", {}).get("role") == "read":
        return f"The token of {user['name']} is read-only. Make a write token at {_TOKENS}."
    (owner, name), me = repository.split("/"), user["name"]
    roles = {org["name"].lower(): org.get("roleInOrg") for org in user.get("orgs", ())}
    if owner.lower() == me.lower():
        return f"The token of {me} may not write to it. Give it that permission at {_TOKENS}."
    instead = f"or pass --hf_repository={me}/{name}"
    if owner.lower() not in roles:
        return (
            f"The token belongs to {me}, who is not {owner} and is not listed as its member. Check "
            f"the name, use a token that has write access to {owner}, {instead}."
        )
    if roles[owner.lower()] == "read":
        return f"{me} may only read in {owner}. Ask its admin for the write role, {instead}."
    return (
        f"This personal token of {me} may not write to the organisation {owner}. Add write access "
        f"to that organisation's repositories at {_TOKENS}, {instead}."
    )


def _user(api: HfApi) -> dict[str, Any] | None:
    """Return the user, or `None` if the Hub will not say now: it limits this question most."""
    try:
        return dict(api.whoami())
    except HfHubHTTPError as error:
        if _status(error) != 401:
            return None
        raise Failed(
            f"The Hub does not accept {_token_source()}. Make a new one at {_TOKENS}; {_LOG_IN}."
        ) from None


def _can_write(api: HfApi, repository: str, create: bool) -> bool:
    try:
        if create:
            api.create_repo(repository, private=True, exist_ok=True)
        api.auth_check(repository, write=True)
    except HfHubHTTPError as error:
        if _status(error) not in _REFUSALS:
            raise
        return False
    return True


def check(repository: str, wants_name: bool) -> str | None:
    """Make sure that the repository exists and can be written. Return the user's name if known."""
    if not (token := _token()):
        raise Failed(f"There is no token. Make one with write access at {_TOKENS}; {_LOG_IN}.")
    api = HfApi(token=token)
    if not (_can_write(api, repository, create=False) or _can_write(api, repository, create=True)):
        raise Failed(_why_unwritable(repository, _user(api)))
    user = _user(api) if wants_name else None
    return str(user["name"]) if user else None


def look(repository: str) -> dict[str, Any]:
    token = _token()
    try:
        info = HfApi(token=token).model_info(repository, files_metadata=True)
    except HfHubHTTPError as error:
        if _status(error) not in _REFUSALS:
            raise
        fix = f"check that {_token_source()} is valid and may read it" if token else _LOG_IN
        raise Failed(f"There is no such repository, or it is private. If so, {fix}.") from None
    sizes = {file.rfilename: file.size or 0 for file in info.siblings or ()}
    digests = {file.rfilename: file.lfs.sha256 for file in info.siblings or () if file.lfs}
    about = {"revision": info.sha, "private": info.private}
    return about | {"url": f"{constants.ENDPOINT}/{repository}", "sizes": sizes, "digests": digests}


def commit(
    repository: str, files: dict[str, str], texts: dict[str, str], stale: list[str], message: str
) -> None:
    """`files` are read at once, since training deletes outdated checkpoints."""
    contents = {name: text.encode() for name, text in texts.items()}
    for name, path in files.items():
        with contextlib.suppress(FileNotFoundError):
            contents[name] = Path(path).read_bytes()
    if contents.keys() != {*files, *texts}:
        stale = []  # what was to replace them is gone, and the next upload has its successor
    for tries_left in reversed(range(_CONFLICT_TRIES)):
        operations: list[Any] = [CommitOperationAdd(name, data) for name, data in contents.items()]
        operations += map(CommitOperationDelete, stale)
        try:
            HfApi(token=_token()).create_commit(repository, operations, commit_message=message)
            return
        except HfHubHTTPError as error:
            if _status(error) not in _CONFLICTS or not tries_left:
                raise
        time.sleep(random.uniform(0.2, 1.5))


def download(repository: str, revision: str, names: list[str], folder: str) -> list[str]:
    api = HfApi(token=_token())
    return [
        str(api.hf_hub_download(repository, name, revision=revision, local_dir=folder))
        for name in names
    ]


def explain(error: Exception) -> Failed:
    if not _status(error) and isinstance(error.__cause__, HfHubHTTPError):
        error = error.__cause__  # the client wraps the errors of a large file's transfer
    if isinstance(error, Failed):
        failure = error
    elif isinstance(error, OfflineModeIsEnabled):
        failure = Failed("HF_HUB_OFFLINE is set. Unset it.", passing=True)
    elif isinstance(error, HfHubHTTPError):
        status = _status(error)
        said = getattr(error, "server_message", None) or "no reason"
        wait = wait_asked(error.response.headers, said) if status == _TOO_MANY else None
        passing = status in (_TIMEOUT, _TOO_MANY, *_CONFLICTS) or status >= 500
        failure = Failed(f"The Hub answered {status}: {said}.", passing, wait)
    else:
        cause = f"{type(error).__name__}: {error}"
        fix = "Check the network, and HTTPS_PROXY if there is a proxy."
        failure = Failed(f"No exchange with {constants.ENDPOINT} ({cause}). {fix}", passing=True)
    text = str(failure)
    with contextlib.suppress(Exception):  # reading the token may be what failed
        text = text.replace(get_token() or "\0", "***")
    text = " ".join(without_tokens(text).split())[:500]
    return Failed("".join(filter(str.isprintable, text)), failure.passing, failure.wait)
