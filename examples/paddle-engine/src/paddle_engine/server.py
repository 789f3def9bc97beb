"""An HTTP server. Paddle's launcher starts a worker for each card, with its log in log/."""

import json
import os
import subprocess
import sys
import tempfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from multiprocessing.connection import Connection, Listener
from pathlib import Path

workers: list[Connection] = []


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.answer({"workers": len(workers)})

    def do_POST(self) -> None:
        values = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        for worker in workers:
            worker.send(values)
        answers = [worker.recv() for worker in workers]
        self.answer(next(filter(None, answers)))

    def answer(self, content: object) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())


def main() -> None:
    cards = os.environ["XPU_VISIBLE_DEVICES"]
    address = os.path.join(tempfile.mkdtemp(), "workers")
    launch = [sys.executable, "-m", "paddle.distributed.launch", "--devices", cards]
    worker = Path(__file__).with_name("worker.py")

    with Listener(address, backlog=16) as listener:
        subprocess.Popen([*launch, "--log_dir", "log", worker, address], start_new_session=True)
        workers.extend(listener.accept() for _ in cards.split(","))
    HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()


if __name__ == "__main__":
    main()
