"""A server for the tests: origin.py ROOT ADDRESS PORT. It speaks HTTP and HTTPS on one port,
plays an upstream proxy that leads only to itself, and logs all it is sent to ROOT/log.PORT."""

import base64
import gzip
import hashlib
import http.server
import json
import os
import socket
import ssl
import subprocess
import sys
import time

import github

root, address, port = sys.argv[1:]
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(f"{root}/server.pem")


def log(text):
    with open(f"{root}/log.{server.server_port}", "a") as file:
        file.write(f"{text}\n")


class Handler(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def setup(self):
        log("connection")
        if self.request.recv(1, socket.MSG_PEEK) == b"\x16":
            self.request = tls.wrap_socket(self.request, server_side=True)
        super().setup()

    def parse_request(self):
        parsed = super().parse_request()
        log(f"{self.requestline}\n{self.headers}" if parsed else "garbage")
        if parsed and self.path.startswith("http://"):
            self.path = "/" + self.path.split("/", 3)[3]
        return parsed

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        if body is not None:
            headers["Content-Length"] = len(body)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body or b"")

    def do_CONNECT(self):
        self.answer(200, None)
        Handler(self.request, self.client_address, self.server, directory=self.directory)
        self.close_connection = True

    def do_GET(self):
        path, _, query = self.path.partition("?")
        if path.endswith("/hello"):
            self.body()
            self.answer(200, b"hello\n")
        elif path.endswith("/refuse"):
            self.answer(401)
        elif path == "/unframed":
            self.answer(200, None)
            self.wfile.write(b"hello\n")
            self.close_connection = True
        elif path == "/mirror":
            self.mirror(query)
        elif path == "/graphql":
            log(body := self.body().decode())
            answer = github.answer(json.loads(body)["query"])
            self.answer(200, json.dumps(answer).encode(), Content_Type="application/json")
        elif path.rstrip("/") == "/repos/acme/app":
            parent = {"temp_clone_token": None, "name": "upstream"}
            answer = {"temp_clone_token": "CLONES", "parent": parent}
            self.answer(200, json.dumps(answer).encode(), Content_Type="application/json")
        elif path.endswith("/redirect"):
            self.answer(307, Location=query)
        elif path.endswith("/socket"):
            self.websocket()
        elif path.endswith("/echo"):
            self.echo_chunks()
        elif ".git/" in path or path.endswith(("/info/refs", "-pack")):
            self.git(path, query)
        else:
            super().do_GET()

    do_POST = do_TRACE = do_GET

    def body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while not chunks or chunks[-1]:
            chunks.append(self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2])
        return b"".join(chunks)

    def mirror(self, way):
        """Sends the request's headers back."""
        text = str(self.headers).encode()
        if way == "whole":
            self.send_response(200, self.headers["Key"])
            self.send_header(self.headers["Key"], "named")
            self.send_header("Seen", self.headers["Key"])
            self.send_header("Content-Length", len(text))
            self.end_headers()
            self.wfile.write(text)
        elif way == "compressed":
            self.answer(200, gzip.compress(text), Content_Encoding="gzip")
        elif way == "upgraded":
            self.answer(101, None, Connection="Upgrade", Upgrade="websocket")
            self.wfile.write(text)
            self.close_connection = True
        else:
            self.answer(200, None, Transfer_Encoding="chunked", Trailer="Seen")
            for byte in text:
                self.wfile.write(b"1\r\n%c\r\n" % byte)
                time.sleep(0.0005)
            self.wfile.write(f"0\r\nSeen: {self.headers['Key']}\r\n\r\n".encode())

    def websocket(self):
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        self.answer(
            101, None, Connection="Upgrade", Upgrade="websocket", Sec_WebSocket_Accept=accept
        )
        length = self.rfile.read(2)[1] & 127
        mask = self.rfile.read(4)
        text = bytes(byte ^ mask[i % 4] for i, byte in enumerate(self.rfile.read(length)))
        self.wfile.write(bytes([0x81, length]) + text.upper())
        self.close_connection = True

    def echo_chunks(self):
        self.answer(200, None, Transfer_Encoding="chunked")
        size = None
        while size != 0:
            line = self.rfile.readline()
            size = int(line, 16)
            self.wfile.write(line + self.rfile.read(size + 2))

    def git(self, path, query):
        variables = {
            "GIT_PROJECT_ROOT": self.directory,
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        body = self.body()
        if os.path.exists(token := f"{self.directory}/token"):
            login = base64.b64decode(self.headers.get("Authorization", " ").split(" ")[1])
            with open(token, "rb") as file:
                if login.partition(b":")[2] != file.read():
                    return self.answer(401, WWW_Authenticate='Basic realm="git"')
            variables["REMOTE_USER"] = "tester"
        output = subprocess.check_output(
            ["git", "http-backend"], input=body, env=os.environ | variables
        )
        head, _, body = output.partition(b"\r\n\r\n")
        self.answer(200, body, **dict(line.split(": ", 1) for line in head.decode().splitlines()))


class Server(http.server.ThreadingHTTPServer):
    address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
    request_queue_size = 128

    def server_bind(self):
        # The inherited one looks up its own name.
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def handle_error(self, *_):
        pass


server = Server((address, int(port)), lambda *given: Handler(*given, directory=f"{root}/www"))
open(f"{root}/log.{server.server_port}", "w").close()
print(server.server_port, flush=True)
server.serve_forever()
