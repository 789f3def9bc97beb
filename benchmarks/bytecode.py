"""Time how long a model server's case holds a simulated card when packages lack their bytecode.

Downloads torch and transformers from your package index. Takes about five minutes.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from timing import NOXFILE, PYPROJECT, timed, verdict, write

ROUNDS = 3
SERVER = """\
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
import torch
from transformers import GPT2Config, GPT2LMHeadModel

model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=48, vocab_size=100))

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"%d" % model(torch.tensor([[1, 2]])).logits[0, -1].argmax())

HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""
TEST = """\
import sys, urllib.request

def test_answer(serve):
    server = serve([sys.executable, "-m", "pkg.server", "{port}"])
    assert int(urllib.request.urlopen(server.url).read()) < 100
"""
SETTINGS = 'cases = ["tests"]\n{}\n[backends.cuda]\ncards = [1]\n'
PACKAGES = ["torch", "transformers"]


def make_project(root: Path, setting: str) -> Path:
    files = {
        "noxfile.py": NOXFILE,
        "pyproject.toml": PYPROJECT,
        "cardrun.toml": SETTINGS.format(setting),
        "src/pkg/__init__.py": "",
        "src/pkg/server.py": SERVER,
        "tests/test_server.py": TEST,
    }
    write(root, files)
    return root


def card_seconds(root: Path, before: str = ":") -> float:
    timed(f"{before}; CARDRUN_SIMULATE=1 nox -s cuda_1card", root)
    result = json.loads((root / ".cardrun/jobs/cuda_1card/result.json").read_text())
    return float(result["card_seconds"])


def compare(title: str, pairs: list[tuple[float, float]], target: float) -> bool:
    without, warm = (statistics.median(side) for side in zip(*pairs, strict=True))
    return verdict(f"{title}: {without:.2f} s / {warm:.2f} s", without / warm, most=target)


def new_environment(folder: Path) -> bool:
    root = make_project(folder / "own", f"dependencies = {PACKAGES}")
    pairs = [(card_seconds(root, "rm -rf .cardrun"), card_seconds(root)) for _ in range(ROUNDS)]
    return compare("a new environment, against a warm one", pairs, 1.05)


def inherited_packages(folder: Path) -> bool:
    """A vendor's Python stands in for an image. cardrun writes no bytecode into either."""
    roots = []
    for name, option in (("bare", "--no-compile"), ("compiled", "--compile")):
        python = folder / name / "bin/python"
        install = f"{python} -m pip install -q {option} {' '.join(PACKAGES)}"
        timed(f"python -m venv {name}; {install}", folder)
        setting = f'python = "{python}"\nsystem-site-packages = true'
        roots.append(make_project(folder / f"on-{name}", setting))
        card_seconds(roots[-1])

    assert not list(folder.glob("bare/lib/*/site-packages/torch/__pycache__"))
    pairs = [(card_seconds(roots[0]), card_seconds(roots[1])) for _ in range(ROUNDS)]
    return compare("inherited packages with no .pyc, against those with", pairs, 1.1)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        met = [new_environment(Path(folder)), inherited_packages(Path(folder))]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
