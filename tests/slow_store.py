"""A server with the part of S3 that streampca uses, and with S3's delays. It binds to 127.0.0.1.

moto is too slow itself to show whether a client keeps many requests going.
"""

import asyncio
import json
import re
import socket
import subprocess
import sys
import time
import urllib.request
import uuid
from contextlib import contextmanager
from html import escape, unescape
from pathlib import Path
from urllib.parse import unquote

from aiohttp import web

_DATE = "Thu, 01 Jan 2026 00:00:00 GMT"


def _xml(name, content, status=200):
    return web.Response(text=f"<{name}>{content}</{name}>", status=status, content_type="text/xml")


def _error(code, status):
    return _xml("Error", f"<Code>{code}</Code><Message>{code}</Message>", status)


class Store:
    def __init__(self):
        self.objects, self.log, self.open, self.failed = {}, [], 0, set()
        self.settings = {"latency": 0, "rate": 1e15, "failing": None}

    async def control(self, request):
        """Changes the settings, and gives the log of requests since it was last called."""
        self.settings |= await request.json()
        log, self.log = self.log, []
        return web.json_response(log)

    async def answer(self, request):
        began, key = time.monotonic(), request.path.lstrip("/")
        self.open += 1
        self.log.append([request.method, request.path_qs, self.open, began])
        try:
            body = await request.read()
            response = self._failure(request.method, key) or self._answer(request, key, body)
            moved = len(body) + (response.content_length or 0) * (request.method != "HEAD")
            due = began + self.settings["latency"] + moved / self.settings["rate"]
            await asyncio.sleep(due - time.monotonic())
            return response
        finally:
            self.open -= 1

    def _failure(self, method, key):
        """The first request of each kind for each key that matches `failing` is turned away."""
        pattern = self.settings["failing"]
        if pattern and re.search(pattern, key) and (method, key) not in self.failed:
            self.failed.add((method, key))
            return _error("ServiceUnavailable", 503)
        return None

    def _answer(self, request, key, body):
        if "list-type" in request.query:
            return self._listing(key.rstrip("/"), request.query)
        if "delete" in request.query:
            names = re.findall("<Key>(.*?)</Key>", body.decode())
            for name in names:
                self.objects.pop(f"{key.rstrip('/')}/{unescape(name)}", None)
            return _xml(
                "DeleteResult", "".join(f"<Deleted><Key>{x}</Key></Deleted>" for x in names)
            )
        if "/" not in key.rstrip("/"):  # Every bucket exists.
            return web.Response()
        if request.method == "DELETE":
            self.objects.pop(key, None)
            return web.Response(status=204)
        return self._put(request, key, body) if request.method == "PUT" else self._get(request, key)

    def _put(self, request, key, body):
        headers, tag = request.headers, self.objects.get(key, (None, None))[1]
        if ("If-None-Match" in headers and tag) or headers.get("If-Match", tag) != tag:
            return _error("PreconditionFailed", 412)
        if source := unquote(headers.get("x-amz-copy-source", "")).lstrip("/"):
            if source not in self.objects:
                return _error("NoSuchKey", 404)
            self.objects[key] = self.objects[source]
            return _xml("CopyObjectResult", f"<ETag>{self.objects[key][1]}</ETag>")
        self.objects[key] = body, f'"{uuid.uuid4().hex}"'
        return web.Response(headers={"ETag": self.objects[key][1]})

    def _get(self, request, key):
        if key not in self.objects:
            return _error("NoSuchKey", 404)
        content, tag = self.objects[key]
        status, headers = 200, {"ETag": tag, "Last-Modified": _DATE}
        if "Range" in request.headers:
            start, stop, _ = request.http_range.indices(len(content))
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(content)}"
            status, content = 206, content[start:stop]
        return web.Response(body=content, status=status, headers=headers)

    def _listing(self, bucket, query):
        prefix, entries = query.get("prefix", ""), {}
        for key in sorted(x for x in self.objects if x.startswith(f"{bucket}/{prefix}")):
            name, (content, tag) = key[len(bucket) + 1 :], self.objects[key]
            if query.get("delimiter") and "/" in name[len(prefix) :]:
                folder = escape(name[: name.index("/", len(prefix)) + 1])
                entries[folder] = f"<CommonPrefixes><Prefix>{folder}</Prefix></CommonPrefixes>"
            else:
                facts = f"<Key>{escape(name)}</Key><Size>{len(content)}</Size><ETag>{tag}</ETag>"
                entries[name] = f"<Contents>{facts}</Contents>"
        head = f"<IsTruncated>false</IsTruncated><KeyCount>{len(entries)}</KeyCount>"
        return _xml("ListBucketResult", head + "".join(entries.values()))


class Running:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"
        self.options = {"endpoint_url": self.url, "key": "testing", "secret": "testing"}

    def set(self, **settings):
        """Gives each request since the last call: method, path, how many were open, and when."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{self.url}/_control", json.dumps(settings).encode()) as response:
            return json.load(response)


@contextmanager
def running():
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        number = listener.fileno()
        server = subprocess.Popen(
            [sys.executable, "-P", Path(__file__), str(number)], pass_fds=[number]
        )
        try:
            yield Running(listener.getsockname()[1])
        finally:
            server.kill()
            server.wait()


if __name__ == "__main__":
    store, app = Store(), web.Application(client_max_size=2**30)
    app.router.add_post("/_control", store.control)
    app.router.add_route("*", "/{path:.*}", store.answer)
    web.run_app(app, sock=socket.socket(fileno=int(sys.argv[1])), print=None, access_log=None)
