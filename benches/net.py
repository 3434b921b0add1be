"""The network against a direct loopback connection: throughput, latency of events, and memory.

The same client runs outside the sandbox and inside it, and times itself. The file is also that
client (`client KIND ROUTE URL COUNT`), and the server.
"""

from __future__ import annotations

import os
import resource
import socket
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

MIB = 1 << 20
CONNECTIONS = 1000
#: The first byte of a request that is not HTTP. Such bytes are relayed unread, as TLS is.
OPAQUE = b"\0"


def answer(stream: socket.socket) -> None:
    """Serves /bytes/MIB and /events/COUNT."""
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with stream, stream.makefile("rb") as reader:
        _, kind, count = reader.readline().split()[1].split(b"/")
        while reader.readline().strip():
            pass
        if kind == b"bytes":
            stream.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (int(count) * MIB))
            block = os.urandom(MIB)
            for _ in range(int(count)):
                stream.sendall(block)
        else:
            stream.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            for _ in range(int(count)):
                time.sleep(0.002)
                stream.sendall(b"1c\r\ndata: %020d\n\n\r\n" % time.monotonic_ns())
        reader.read()


def serve(listener: socket.socket) -> None:
    while True:
        threading.Thread(target=answer, args=listener.accept()[:1], daemon=True).start()


def request(route: str, url: str, path: str) -> socket.socket:
    """Sends a request for `path`, and reads the head of the response."""
    first = target = urlsplit(os.environ["URL"] if route == "credential" else url)
    if route == "proxy":
        first, path = urlsplit(os.environ["http_proxy"]), url + path
    stream = socket.create_connection((first.hostname, first.port or 80))
    head = f"GET {path} HTTP/1.1\r\nHost: {target.netloc}\r\nKey: {os.environ['KEY']}\r\n\r\n"
    stream.sendall((OPAQUE if route == "tunnel" else b"") + head.encode())
    response = b""
    while not response.endswith(b"\r\n\r\n"):
        response += stream.recv(1) or sys.exit("the connection ended")
    if not response.startswith(b"HTTP/1.1 200"):
        sys.exit(response.decode())
    return stream


def client(kind: str, route: str, url: str, count: int) -> None:
    """Prints a download's MiB a second, or the median seconds that an event takes."""
    if kind == "bytes":
        start, left, buffer = time.perf_counter(), count * MIB, bytearray(MIB)
        stream = request(route, url, f"/bytes/{count}")
        while left:
            left -= stream.recv_into(buffer) or sys.exit("the download was cut short")
        print(count / (time.perf_counter() - start))
    elif kind == "events":
        delays: list[int] = []
        for line in request(route, url, f"/events/{count}").makefile("rb"):
            if line.startswith(b"data: "):
                delays.append(time.monotonic_ns() - int(line[6:]))
            if len(delays) == count:
                break
        print(statistics.median(delays) / 1e9)
    else:
        streams = [request(route, url, "/events/1") for _ in range(count)]
        print(sum(bool(stream.recv(100)) for stream in streams), flush=True)
        sys.stdin.read()


def main() -> None:
    from harness import QUICK, Bench, report

    source = Path(__file__).read_text()
    bench = Bench()
    Path("client.py").write_text(source)
    os.environ["KEY"] = "benchmark-key"
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    listener = socket.create_server(("127.0.0.1", 0), backlog=CONNECTIONS)
    threading.Thread(target=serve, args=[listener], daemon=True).start()
    port = listener.getsockname()[1]
    policy = bench.root / "policy.toml"
    policy.write_text(f"""[network]
        allow = ["api.test:{port}"]
        hosts = {{ "api.test" = "127.0.0.1" }}
        [[network.credentials]]
        env = "KEY"
        header = "key"
        upstream = "http://127.0.0.1:{port}"
        url_env = "URL"
    """)

    def command(kind: str, route: str, count: int) -> list[str]:
        host = "127.0.0.1" if route == "direct" else "api.test"
        words = ["python3", "client.py", "client", kind, route, f"http://{host}:{port}", str(count)]
        return (
            words if route == "direct" else [bench.sandbox, "run", "-p", str(policy), "--", *words]
        )

    routes = {"tunnel": "tunnel (TLS, SSH)", "proxy": "plain HTTP", "credential": "credential"}

    def medians(kind: str, count: int) -> dict[str, float]:
        samples: dict[str, list[float]] = {route: [] for route in ["direct", *routes]}
        for _ in range(1 if QUICK else 5):
            for route, values in samples.items():
                values.append(float(subprocess.check_output(command(kind, route, count))))
        return {route: statistics.median(values) for route, values in samples.items()}

    size = 64 if QUICK else 1024
    speeds, delays = medians("bytes", size), medians("events", 50 if QUICK else 500)
    for route, name in routes.items():
        name = f"{size} MiB download, {name} / direct"
        report(name, speeds[route], speeds["direct"], 0.5, unit="MiB/s", at_least=True)
    for route, name in routes.items():
        report(f"event latency, {name} / direct", delays[route], delays["direct"], 3)
    for route, name in routes.items():
        words = command("hold", route, CONNECTIONS)
        with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
            assert run.stdout and int(run.stdout.readline()) == CONNECTIONS
            status = Path(f"/proc/{run.pid}/status").read_text()
        peak = int(status.split("VmHWM:")[1].split()[0]) / 1024
        report(f"{CONNECTIONS} open, {name}: peak memory / budget", peak, 50, 1, unit="MiB")


if __name__ == "__main__":
    if sys.argv[1:2] == ["client"]:
        client(sys.argv[2], sys.argv[3], sys.argv[4], int(sys.argv[5]))
    else:
        main()
