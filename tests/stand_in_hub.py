"""As much of the Hub as pushing and loading need, on loopback."""

import base64
import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

TOKEN = "hf_made_up"
REPO = r"([^/]+/[^/]+)"


class StandInHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.repos = f"http://127.0.0.1:{self.server_port}", {}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, content, status=200, **headers):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))

    def do_POST(self):
        path, body, repos = (
            urlparse(self.path).path,
            self.rfile.read(int(self.headers["Content-Length"])),
            self.server.repos,
        )
        if self.headers.get("Authorization") != f"Bearer {TOKEN}" and path != "/api/validate-yaml":
            return self.reply({"error": "Invalid credentials"}, 401)
        if path == "/api/repos/create":
            request = json.loads(body)
            name = f"{request['organization']}/{request['name']}"
            repos.setdefault(
                name,
                {
                    "private": request.get("visibility") == "private" or bool(request.get("private")),
                    "commits": {"0" * 40: {}},
                },
            )
            return self.reply({"url": f"{self.server.url}/{'datasets/' * (request.get('type') == 'dataset')}{name}"})
        if "/preupload/" in path:
            return self.reply(
                {
                    "files": [
                        {"path": file["path"], "uploadMode": "regular", "shouldIgnore": False}
                        for file in json.loads(body)["files"]
                    ]
                }
            )
        if match := re.match(rf"/api/\w+/{REPO}/commit/", path):
            if match[1].endswith("failing"):
                return self.reply({"error": "Out of order"}, 500)
            lines = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
            commits, sha = repos[match[1]]["commits"], hashlib.sha1(body).hexdigest()
            commits[sha] = [*commits.values()][-1] | {line["path"]: base64.b64decode(line["content"]) for line in lines}
            return self.reply({"commitUrl": f"{self.server.url}/{match[1]}/commit/{sha}", "commitOid": sha})
        return self.reply({})

    def do_GET(self):
        path = unquote(urlparse(self.path).path)
        match = re.match(rf"/(?:api/\w+/|datasets/)?{REPO}(?:/(revision|tree|resolve)/([^/]+)/?(.*))?$", path)
        if not match or match[1] not in self.server.repos:
            return self.reply({"error": "Repository not found"}, 404, X_Error_Code="RepoNotFound")
        name, action, revision, file = match.groups()
        repo = self.server.repos[name]
        sha = revision if revision in repo["commits"] else [*repo["commits"]][-1]
        files = repo["commits"][sha]
        if action in (None, "revision"):
            return self.reply(
                {"id": name, "sha": sha, "private": repo["private"], "siblings": [{"rfilename": key} for key in files]}
            )
        listed = [
            {"type": "file", "path": key, "size": len(value), "oid": hashlib.sha1(value).hexdigest()}
            for key, value in files.items()
            if key.startswith(file)
        ]
        if action == "tree" and (listed or not file):
            return self.reply(listed)
        if file in files:
            return self.reply(files[file], ETag=hashlib.sha1(files[file]).hexdigest(), X_Repo_Commit=sha)
        return self.reply({"error": "Entry not found"}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=sha)

    do_HEAD = do_GET
