"""A Hub on the loopback interface, with the endpoints of its HTTP API and of Git LFS.

It keeps repositories in memory, enforces tokens' permissions, and fails or hangs on request.
"""

import base64
import contextlib
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import yaml

_REPOSITORY = r"([^/]+/[^/]+)"


def _is_large(path):
    return not path.endswith((".json", ".md", ".py"))


def token_named(word):
    return "hf_" + (word * 34)[:34]


@dataclass(frozen=True)
class Account:
    name: str
    role: str = "write"
    orgs: dict = field(default_factory=dict)  # the user's role in each
    writes: tuple = ()  # the owners whose repositories the token may write


WRITER = token_named("writer")
ACCOUNTS = {
    WRITER: Account("someone", writes=("someone",)),
    token_named("reader"): Account("someone", "read"),
    token_named("narrow"): Account("someone", "fineGrained"),
    token_named("personal"): Account("someone", "fineGrained", {"lab": "write"}, ("someone",)),
    token_named("guest"): Account("someone", "write", {"lab": "read"}, ("someone",)),
}


@dataclass
class Stored:
    private: bool = False
    files: dict = field(default_factory=dict)
    commits: list = field(default_factory=list)  # the paths that each one added

    @property
    def revision(self):
        return hashlib.sha1(repr(sorted(self.files.items())).encode()).hexdigest()


class Refusal(Exception):
    def __init__(self, status, message, code=None):
        self.answer = status, {"error": message}, {"X-Error-Message": message}
        if code:
            self.answer[2]["X-Error-Code"] = code


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories, self.blobs, self.requests = {}, {}, []
        self.commit_statuses = []  # what the next commits fail with
        self.limits = {}  # by a pattern of paths, the waits that the next requests are told
        self.hangs = None  # a pattern of the paths that get no answer
        self.hanging, self.released = threading.Event(), threading.Event()

    def count(self, pattern):
        return sum(bool(re.search(pattern, path)) for path in self.requests)


@contextlib.contextmanager
def serving():
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.released.set()
            hub.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def _dispatch(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        self.account = ACCOUNTS.get(self.token)
        hub.requests.append(path)
        if hub.hangs and re.search(hub.hangs, path):
            hub.hanging.set()
            hub.released.wait()
            return None
        routes = {
            "GET /api/whoami-v2": self.whoami,
            "POST /api/repos/create": self.create,
            "POST /api/validate-yaml": self.validate,
            f"GET /api/models/{_REPOSITORY}": self.info,
            f"GET /api/models/{_REPOSITORY}/auth-check/write": self.may_write,
            f"POST /api/models/{_REPOSITORY}/preupload/main": self.preupload,
            f"POST /api/models/{_REPOSITORY}/commit/main": self.commit,
            f"POST /{_REPOSITORY}.git/info/lfs/objects/batch": self.batch,
            "PUT /lfs/([0-9a-f]{64})": self.store,
            f"(?:GET|HEAD) /{_REPOSITORY}/resolve/[^/]+/(.+)": self.resolve,
        }
        try:
            for pattern, waits in hub.limits.items():
                if waits and re.search(pattern, path):
                    refusal = Refusal(429, "We had to rate limit you")
                    refusal.answer[2]["RateLimit"] = f'"api";r=0;t={waits.pop(0)}'
                    raise refusal
            for pattern, route in routes.items():
                if match := re.fullmatch(pattern, f"{self.command} {path}"):
                    return self._answer(200, *route(*match.groups()))
            raise Refusal(404, "No such page")
        except Refusal as refusal:
            self._answer(*refusal.answer)

    do_GET = do_HEAD = do_POST = do_PUT = _dispatch

    def _answer(self, status, content, headers=None):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **(headers or {})}.items():
            self.send_header(name, value)
        if not isinstance(content, bytes):
            self.send_header("Content-Type", "application/json")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def _readable(self, name):
        stored, owner = self.server.repositories.get(name), name.split("/")[0]
        insider = self.account and owner in (self.account.name, *self.account.orgs)
        if not stored or (stored.private and not insider):
            raise Refusal(404 if self.account else 401, "Repository not found", "RepoNotFound")
        return stored

    def _check_owner(self, owner):
        if not self.account or owner not in self.account.writes:
            raise Refusal(403 if self.account else 401, f"No rights under {owner}")

    def _writable(self, name):
        self._check_owner(name.split("/")[0])
        return self._readable(name)

    def whoami(self):
        if not (account := self.account):
            raise Refusal(401, "Invalid credentials in Authorization header")
        orgs = [{"name": name, "roleInOrg": role} for name, role in account.orgs.items()]
        auth = {"type": "access_token", "accessToken": {"role": account.role}}
        return [{"type": "user", "name": account.name, "orgs": orgs, "auth": auth}]

    def create(self):
        asked = json.loads(self.body)
        self._check_owner(asked["organization"])
        name = f"{asked['organization']}/{asked['name']}"
        url = {"url": f"{self.server.url}/{name}"}
        if name in self.server.repositories:
            refusal = Refusal(409, "You already created this model repo")
            refusal.answer[1].update(url)
            raise refusal
        private = bool(asked.get("private")) or asked.get("visibility") == "private"
        self.server.repositories[name] = Stored(private)
        return [url]

    def validate(self):
        assert yaml.safe_load(json.loads(self.body)["content"].split("---\n")[1])
        return [{"errors": [], "warnings": []}]

    def info(self, name):
        stored = self._readable(name)
        files = [{"rfilename": path, "size": len(data)} for path, data in stored.files.items()]
        for file, data in zip(files, stored.files.values(), strict=True):
            if _is_large(file["rfilename"]):
                digest = hashlib.sha256(data).hexdigest()
                file["lfs"] = {"size": len(data), "sha256": digest, "pointerSize": 130}
        return [{"id": name, "sha": stored.revision, "private": stored.private, "siblings": files}]

    def may_write(self, name):
        self._writable(name)
        return [b"OK"]

    def preupload(self, name):
        self._writable(name)
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = ["lfs" if _is_large(path) else "regular" for path in paths]
        pairs = zip(paths, modes, strict=True)
        return [{"files": [{"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in pairs]}]

    def batch(self, name):
        self._writable(name)
        objects = json.loads(self.body)["objects"]
        for wanted in objects:
            if wanted["oid"] not in self.server.blobs:
                wanted["actions"] = {"upload": {"href": f"{self.server.url}/lfs/{wanted['oid']}"}}
        return [{"transfer": "basic", "objects": objects}]

    def store(self, oid):
        if hashlib.sha256(self.body).hexdigest() != oid:
            raise Refusal(400, "The checksum does not match")
        self.server.blobs[oid] = self.body
        return [b""]

    def commit(self, name):
        stored, hub = self._writable(name), self.server
        if hub.commit_statuses:  # as a careless proxy would, it quotes the request
            raise Refusal(hub.commit_statuses.pop(0), f"Trouble with Bearer {self.token}")
        files, added = dict(stored.files), []
        for line in map(json.loads, self.body.splitlines()[1:]):
            kind, value = line["key"], line["value"]
            if kind == "deletedFile":
                if files.pop(value["path"], None) is None:
                    raise Refusal(404, "A file with this name doesn't exist", "EntryNotFound")
            else:
                is_lfs = kind == "lfsFile"
                data = hub.blobs[value["oid"]] if is_lfs else base64.b64decode(value["content"])
                files[value["path"]] = data
                added.append(value["path"])
        stored.files = files
        stored.commits.append(added)
        url = f"{hub.url}/{name}/commit/{stored.revision}"
        return [{"commitOid": stored.revision, "commitUrl": url}]

    def resolve(self, name, path):
        stored = self._readable(name)
        if path not in stored.files:
            raise Refusal(404, "Entry not found", "EntryNotFound")
        data = stored.files[path]
        tag = f'"{hashlib.sha256(data).hexdigest()}"'
        return data, {"ETag": tag, "X-Repo-Commit": stored.revision}
