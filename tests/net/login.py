"""A program that logs in as agents do: `login.py ADDRESS PORT`. It prints what its server is sent."""

import http.server
import socket
import socketserver
import sys
import webbrowser

ADDRESS, PORT = sys.argv[1], int(sys.argv[2])


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        print(self.path, self.headers["Host"], self.headers["Cookie"], flush=True)
        self.send_response(302)
        first = self.path.startswith("/back")
        self.send_header("Location", "/done" if first else "https://other.test/")
        self.send_header("Set-Cookie", "planted=1")
        self.end_headers()
        self.wfile.write(b"<script>planted()</script>")

    def log_message(self, format: str, *args: object) -> None:
        pass


class Server(socketserver.TCPServer):
    address_family = socket.AF_INET6 if ":" in ADDRESS else socket.AF_INET
    allow_reuse_address = True


with Server((ADDRESS, PORT), Handler) as server:
    back = f"http%3A%2F%2Flocalhost%3A{PORT}%2Fback"
    if not webbrowser.open(f"https://login.test/oauth/authorize?redirect_uri={back}"):
        sys.exit("not opened")
    server.handle_request()
    server.handle_request()
