"""A loopback MCP server of the 2025 protocol, with both HTTP transports and an OAuth server."""

import base64
import hashlib
import json
import queue
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

READ = {"readOnlyHint": True}
TOOLS = [
    {"name": "pay", "inputSchema": {"type": "object"}},
    {"name": "look", "inputSchema": {"type": "object"}, "annotations": READ},
]


class Site:
    """Serves streamable HTTP at /mcp, and server-sent events at /sse.

    Attributes:
        replies: How to answer the next calls: a text, an HTTP status, "hang", or "drop".
        ignored: The methods that get no answer.
        tokens: The valid access tokens, or `None` if none is needed.
        grants: The token requests that it has granted.
    """

    def __init__(self):
        self.tools, self.replies, self.calls, self.ignored = TOOLS, [], [], ()
        self.tokens, self.grants, self.sign_ins, self.registers = None, [], [], True
        self.streams, self.closed = [], threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.site = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def end_streams(self):
        for stream in self.streams:
            stream.put(None)

    def close(self):
        self.closed.set()
        self.end_streams()
        self._server.shutdown()
        self._server.server_close()

    def result_of(self, request):
        if request["method"] in self.ignored:
            return "hang"
        match request["method"]:
            case "initialize":
                about = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
                return {"result": about | {"serverInfo": {"name": "a", "version": "1"}}}
            case "tools/list":
                return {"result": {"tools": self.tools}}
            case "tools/call":
                self.calls.append(request["params"])
                reply = self.replies.pop(0) if self.replies else "done"
                if isinstance(reply, int) or reply in ("hang", "drop"):
                    return reply
                return {"result": {"content": [{"type": "text", "text": reply}]}}
        return {"error": {"code": -32601, "message": "Not so"}}

    def metadata(self):
        names = {"authorization": "authorize", "token": "token"}
        names |= {"registration": "register"} if self.registers else {}
        return {
            "issuer": self.url,
            "response_types_supported": ["code"],
            "code_challenge_methods_supported": ["S256"],
            **{f"{name}_endpoint": f"{self.url}/{path}" for name, path in names.items()},
        }

    def grant(self, form):
        if form["grant_type"] == "authorization_code":
            digest = hashlib.sha256(form["code_verifier"].encode()).digest()
            expected = base64.urlsafe_b64encode(digest).decode().rstrip("=")
            assert self.sign_ins[-1]["code_challenge"] == expected
        else:
            assert form["refresh_token"] == f"refresh-x7q{len(self.grants)}"
        self.grants.append(form)
        self.tokens.add(token := f"access-x7q{len(self.grants)}")
        refresh = f"refresh-x7q{len(self.grants)}"
        return {"access_token": token, "refresh_token": refresh, "token_type": "Bearer"}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def handle(self):
        with suppress(ConnectionError):  # a client may close its stream at any time
            super().handle()

    def reply(self, status, content=None, **headers):
        self.send_response(status)
        for name, value in ({"Content_Type": "application/json"} | headers).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(b"" if content is None else json.dumps(content).encode())

    def is_admitted(self):
        tokens, sent = self.server.site.tokens, self.headers.get("Authorization", "")
        if tokens is None or sent.removeprefix("Bearer ") in tokens:
            return True
        self.reply(401, WWW_Authenticate="Bearer")
        return False

    def do_GET(self):
        site, address = self.server.site, urlsplit(self.path)
        if address.path.startswith("/.well-known/oauth-protected-resource"):
            self.reply(200, {"resource": site.url, "authorization_servers": [site.url]})
        elif address.path == "/.well-known/oauth-authorization-server":
            self.reply(200, site.metadata())
        elif address.path == "/authorize":
            site.sign_ins.append(asked := dict(parse_qsl(address.query)))
            answer = urlencode({"code": "c", "state": asked["state"]})
            self.reply(302, Location=f"{asked['redirect_uri']}?{answer}")
        elif address.path != "/sse":
            self.reply(405)
        elif self.is_admitted():
            site.streams.append(stream := queue.Queue())
            self.reply(200, Content_Type="text/event-stream")
            stream.put(f"event: endpoint\ndata: /messages?{len(site.streams) - 1}\n\n")
            for event in iter(stream.get, None):
                self.wfile.write(event.encode())

    def do_POST(self):
        site, address = self.server.site, urlsplit(self.path)
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if address.path == "/register":
            self.reply(201, json.loads(body) | {"client_id": "registered"})
        elif address.path == "/token":
            self.reply(200, site.grant(dict(parse_qsl(body), login=self.headers["Authorization"])))
        elif address.path not in ("/mcp", "/messages"):
            self.reply(405)
        elif self.is_admitted():
            self.answer(json.loads(body), address.query and site.streams[int(address.query)])

    def answer(self, request, stream):
        site = self.server.site
        result = site.result_of(request) if "id" in request else 202
        if isinstance(result, int):
            self.reply(result, Retry_After="0")
        elif result == "hang":
            self.reply(202) if stream else site.closed.wait()
        elif result != "drop":
            message = {"jsonrpc": "2.0", "id": request["id"], **result}
            if stream:
                stream.put(f"event: message\ndata: {json.dumps(message)}\n\n")
            self.reply(202) if stream else self.reply(200, message)
