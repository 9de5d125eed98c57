"""Web servers on loopback: Debian's nginx, and one that misbehaves on request."""

import http.server
import os
import shutil
import socket
import subprocess
import threading
import time
from pathlib import Path

from support import free_port

CONFIGURATION = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
  log_format sizes "$request_method $uri $status $body_bytes_sent";
  access_log access.log sizes;
  client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
  uwsgi_temp_path temp; scgi_temp_path temp;
  default_type application/octet-stream;
  sendfile on;
  keepalive_requests 1000000;
  gzip on; gzip_types *;
  server {{
    listen 127.0.0.1:{port};
    root "{root}";
    autoindex on;
    if (-f "{home}/unavailable") {{ return 503; }}
    location /unlisted/ {{ alias "{root}/"; autoindex off; }}
    location /private/ {{ alias "{root}/"; auth_basic data; auth_basic_user_file "{home}/users"; }}
    location /signed/ {{ alias "{root}/"; if ($arg_sig != "{password}") {{ return 403; }} }}
    location /whole/ {{ alias "{root}/"; max_ranges 0; }}
  }}
}}
"""
USER, PASSWORD = "reader", "open-sesame"


def wait_until_listening(port, process):
    for _ in range(12000):
        assert process.poll() is None, f"{process.args[0]} has ended"
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.01)
    raise AssertionError(f"{process.args[0]} does not listen")


def without_sanitizer():
    return {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}


class Nginx:
    """Serves `root` at `url`, and below /unlisted, /private, /signed and /whole, which has no ranges."""

    def __init__(self, home):
        self.home, self.root, self.port = Path(home), Path(home) / "root", free_port()
        self.root.mkdir(parents=True)
        self.url = f"http://127.0.0.1:{self.port}"
        (self.home / "users").write_text(f"{USER}:{{PLAIN}}{PASSWORD}\n")
        (self.home / "nginx.conf").write_text(CONFIGURATION.format(**vars(self), password=PASSWORD))

    def start(self):
        program = shutil.which("nginx") or "/usr/sbin/nginx"
        command = [program, "-p", self.home, "-c", "nginx.conf", "-e", "error.log"]
        self._process = subprocess.Popen(command, env=without_sanitizer())
        wait_until_listening(self.port, self._process)
        return self

    def stop(self):
        self._process.kill()
        self._process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def sent(self):
        """The bytes of files that it has sent so far."""
        # It has one thread, so by the time that it answers this it has logged the requests before.
        with socket.create_connection(("127.0.0.1", self.port)) as probe:
            probe.sendall(b"HEAD / HTTP/1.0\r\n\r\n")
            probe.recv(1)
        lines = [line.split() for line in (self.home / "access.log").read_text().split("\n")[:-1]]
        return sum(int(line[-1]) for line in lines if line[-2] in ("200", "206") and line[-3][-1] != "/")


class FaultyServer(http.server.ThreadingHTTPServer):
    """Serves `content` at any path. Each GET takes one of `faults`: "drop", "cut", "short" or a status."""

    def __init__(self, content):
        super().__init__(("127.0.0.1", 0), FaultyHandler)
        self.content, self.faults, self.gets = content, [], 0
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class FaultyHandler(http.server.BaseHTTPRequestHandler):
    def answer(self, status, length):
        self.send_response(status)
        self.send_header("Content-Length", str(length))
        self.send_header("ETag", '"one"')
        self.end_headers()

    def do_HEAD(self):
        self.answer(200, len(self.server.content))

    def do_GET(self):
        self.server.gets += 1
        fault = self.server.faults.pop(0) if self.server.faults else None
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        body = self.server.content[first : last + 1]
        if isinstance(fault, int):
            self.answer(fault, 0)
        elif fault != "drop":
            sent = body[: len(body) // 2] if fault else body
            self.answer(206, len(sent if fault == "short" else body))
            self.wfile.write(sent)

    def log_message(self, *_):
        pass


def bytes_in(folder):
    """What a cache takes, even while entries come and go."""
    total = 0
    for path in Path(folder).rglob("*"):
        try:
            total += path.stat().st_size * path.is_file()
        except FileNotFoundError:
            continue
    return total
