"""A model server that asks for one edit and one command, in the dialect of whoever calls."""

import json
import ssl
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Call = tuple[str, Json]


@dataclass
class Task:
    """What the model asks for, and all that it was sent."""

    file: Path
    text: str
    command: str
    heard: list[str] = field(default_factory=list)

    def next_call(self, tools: list[str], done: int) -> Call | None:
        """The call after `done` others, from the `tools` that the agent offers."""
        path, text, command = str(self.file), self.text, self.command
        patch = f"*** Begin Patch\n*** Add File: {path}\n+{text}\n*** End Patch"
        edits: dict[str, Json] = {
            "Write": {"file_path": path, "content": text},
            "write_file": {"file_path": path, "content": text},
            "write": {"filePath": path, "content": text},
            "create": {"path": path, "file_text": text},
            "exec_command": {"cmd": f"apply_patch <<'END'\n{patch}\nEND"},
        }
        shell = {"command": command, "description": "Run a check"}
        commands: dict[str, Json] = {
            "Bash": shell,
            "bash": shell,
            "run_shell_command": shell,
            "exec_command": {"cmd": command},
        }
        choices = [edits, commands, {}][min(done, 2)]
        return next(((name, choices[name]) for name in choices if name in tools), None)


def anthropic(task: Task, request: Json) -> list[Json]:
    done = json.dumps(request["messages"]).count('"type": "tool_result"')
    call = task.next_call([tool["name"] for tool in request.get("tools", [])], done)
    block: Json = {"type": "text", "text": ""}
    delta = {"type": "text_delta", "text": "Done."}
    if call:
        block = {"type": "tool_use", "id": f"toolu_{done}", "name": call[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{done}", "type": "message", "role": "assistant", "content": []}
    stop = {"stop_reason": "tool_use" if call else "end_turn"}
    return [
        {"type": "message_start", "message": message | {"model": request["model"], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


def responses(task: Task, request: Json) -> list[Json]:
    done = sum(item.get("type") == "function_call_output" for item in request["input"])
    call = task.next_call([tool.get("name") for tool in request.get("tools", [])], done)
    text = {"type": "output_text", "text": "Done."}
    item: Json = {"type": "message", "role": "assistant", "content": [text]}
    if call:
        item = {"type": "function_call", "call_id": f"call_{done}", "name": call[0]}
        item["arguments"] = json.dumps(call[1])
    return [
        {"type": "response.created", "response": {"id": f"resp_{done}"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"resp_{done}"}},
    ]


def chat(task: Task, request: Json) -> list[Json]:
    done = sum(message["role"] == "tool" for message in request["messages"])
    call = task.next_call([tool["function"]["name"] for tool in request.get("tools", [])], done)
    delta: Json = {"role": "assistant", "content": "Done."}
    if call:
        function = {"name": call[0], "arguments": json.dumps(call[1])}
        entry = {"index": 0, "id": f"call_{done}", "type": "function", "function": function}
        delta = {"role": "assistant", "tool_calls": [entry]}
    elif "SEARCH/REPLACE" in json.dumps(request):
        # Aider has no tools, and takes both from the text.
        edit = f"<<<<<<< SEARCH\n=======\n{task.text}\n>>>>>>> REPLACE"
        delta["content"] = f"{task.file.name}\n```\n{edit}\n```\n\n```bash\n{task.command}\n```\n"
    chunk = {"id": "chat", "object": "chat.completion.chunk", "model": request["model"]}
    end = {"index": 0, "delta": {}, "finish_reason": "tool_calls" if call else "stop"}
    return [chunk | {"choices": [{"index": 0, "delta": delta}]}, chunk | {"choices": [end]}]


def gemini(task: Task, request: Json) -> list[Json]:
    done = json.dumps(request["contents"]).count('"functionResponse"')
    groups = [tool.get("functionDeclarations", []) for tool in request.get("tools", [])]
    call = task.next_call([tool["name"] for group in groups for tool in group], done)
    part = {"functionCall": {"name": call[0], "args": call[1]}} if call else {"text": "Done."}
    return [
        {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}
    ]


DIALECTS: dict[str, Callable[[Task, Json], list[Json]]] = {
    "/messages": anthropic,
    "/responses": responses,
    "/chat/completions": chat,
    ":streamGenerateContent": gemini,
}


def serve(task: Task, certificate: Path) -> None:
    """Answers on port 443 of loopback, until the process ends."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            # Makes a client that tried a WebSocket fall back at once.
            self.send_error(426 if "Upgrade" in self.headers else 404)

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            task.heard.append(body.decode(errors="replace"))
            path = self.path.partition("?")[0]
            dialect = next((DIALECTS[end] for end in DIALECTS if path.endswith(end)), None)
            if dialect is None:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            events = [
                (f"event: {event['type']}\n" if "type" in event else "")
                + f"data: {json.dumps(event)}\n\n"
                for event in dialect(task, json.loads(body))
            ]
            answer = "".join(events).encode()
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

        def log_message(self, format: str, *args: Any) -> None:
            pass

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    server = ThreadingHTTPServer(("127.0.0.1", 443), Handler)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
