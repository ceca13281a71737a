"""A loopback server that speaks the providers' documented streaming formats."""

import json
import struct
import threading
import zlib
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Received:
    path: str
    headers: dict
    body: dict


class Server:
    """An HTTP server that records each POST, and answers it with `respond(received)`.

    That returns a status, JSON, bytes or a list of events, and optionally headers; or `None`, to
    drop the connection. A GET is answered with the JSON that `pages` has for its path.
    """

    def __init__(self, respond):
        self.received = received = []
        self.pages = pages = {}

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                headers = {name.lower(): value for name, value in self.headers.items()}
                received.append(Received(self.path, headers, body))
                if (response := respond(received[-1])) is None:
                    return
                status, content, *more = response
                streams = isinstance(content, list)
                self.send_response(status)
                self.send_header(
                    "Content-Type", "text/event-stream" if streams else "application/json"
                )
                for name, value in (more[0] if more else {"retry-after-ms": "1"}).items():
                    self.send_header(name, value)
                self.end_headers()
                if not isinstance(content, bytes):
                    content = ("".join(content) if streams else json.dumps(content)).encode()
                self.wfile.write(content)

            def do_GET(self):
                page = pages.get(self.path.partition("?")[0])
                self.send_response(404 if page is None else 200)
                self.end_headers()
                self.wfile.write(json.dumps(page).encode())

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


def error(status, message, **more):
    return status, {"error": {"message": message, "type": "invalid_request_error", **more}}


def in_turn(*responses):
    """Respond with each in order, and then repeat the last."""
    waiting = list(responses)
    return lambda _: waiting.pop(0) if waiting[1:] else waiting[0]


def chat_stream(*pieces, finish="stop", prompt_tokens=11, field="content", model="m", **counts):
    def chunk(choices, **more):
        head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": model}
        return f"data: {json.dumps({**head, 'choices': choices, **more})}\n\n"

    events = [chunk([{"index": 0, "delta": {field: piece}}]) for piece in pieces]
    if finish:
        usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 5, "total_tokens": 16}
        usage |= counts
        events.append(chunk([{"index": 0, "delta": {}, "finish_reason": finish}]))
        events += [chunk([], usage=usage), "data: [DONE]\n\n"]
    return 200, events


def anthropic_stream(*pieces, stop_reason="end_turn", **counts):
    def event(kind, **more):
        return f"event: {kind}\ndata: {json.dumps({'type': kind, **more})}\n\n"

    message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": []}
    usage = {"input_tokens": 11, "output_tokens": 1, **counts}
    deltas = [{"type": "text_delta", "text": piece} for piece in pieces]
    return 200, [
        event("message_start", message={**message, "usage": usage}),
        event("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        event("ping"),
        *(event("content_block_delta", index=0, delta=delta) for delta in deltas),
        event("content_block_stop", index=0),
        event("message_delta", delta={"stop_reason": stop_reason}, usage={"output_tokens": 5}),
        event("message_stop"),
    ]


def responses_stream(*pieces, stop="completed"):
    """Stream as OpenAI's Responses API does. With no `stop`, the stream breaks off."""

    def event(kind, **more):
        return (
            f"event: {kind}\ndata: {json.dumps({'type': kind, 'sequence_number': 0, **more})}\n\n"
        )

    response = {"id": "r", "object": "response", "created_at": 1, "model": "m", "output": []}
    place = {"item_id": "i", "output_index": 0, "content_index": 0}
    events = [event("response.created", response={**response, "status": "in_progress"})]
    events += [event("response.output_text.delta", delta=piece, **place) for piece in pieces]
    status = "completed" if stop == "completed" else "incomplete"
    response |= {"status": status, "usage": {"input_tokens": 11, "output_tokens": 5}}
    if stop != "completed":
        response["incomplete_details"] = {"reason": stop}
    return 200, events + [event(f"response.{status}", response=response)] * bool(stop)


def gemini_stream(*pieces, stop="STOP", **counts):
    chunks = [{"content": {"role": "model", "parts": [{"text": piece}]}} for piece in pieces]
    chunks[-1] |= {"finishReason": stop} if stop else {}
    usage = {"promptTokenCount": 11, "candidatesTokenCount": 5, **counts}
    bodies = ({"candidates": [c], "modelVersion": "m", "usageMetadata": usage} for c in chunks)
    return 200, [f"data: {json.dumps(body)}\r\n\r\n" for body in bodies]


def bedrock_stream(*pieces, stop="end_turn", **counts):
    """Stream as Bedrock's ConverseStream does, in AWS's binary framing."""

    def frame(kind, **body):
        fields = {b":message-type": b"event", b":event-type": kind.encode()}
        headers = b"".join(
            struct.pack(f">B{len(name)}sBH", len(name), name, 7, len(value)) + value
            for name, value in fields.items()
        )
        payload = json.dumps(body).encode()
        prelude = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
        message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
        return message + struct.pack(">I", zlib.crc32(message))

    frames = [frame("messageStart", role="assistant")]
    frames += [frame("contentBlockDelta", contentBlockIndex=0, delta={"text": p}) for p in pieces]
    if stop:
        usage = {"inputTokens": 11, "outputTokens": 5, "totalTokens": 16, **counts}
        frames += [frame("messageStop", stopReason=stop), frame("metadata", usage=usage)]
    return 200, b"".join(frames)


def llamacpp(*parts, stop_type="eos"):
    """Respond as llama.cpp does, to each completion request with the next part."""
    waiting = list(parts)

    def respond(received):
        if received.path == "/apply-template":
            return 200, {"prompt": received.body["messages"][-1]["content"] + "\n>"}
        end = {"stop_type": stop_type, "tokens_evaluated": 11, "tokens_predicted": 5}
        chunks = [{"content": waiting.pop(0), "stop": False}, {"content": "", "stop": True, **end}]
        return 200, [f"data: {json.dumps(chunk, ensure_ascii=False)}\n\n" for chunk in chunks]

    return respond
