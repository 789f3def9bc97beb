import json
from urllib.request import ProxyHandler, build_opener

import pytest


@pytest.fixture(scope="module")
def generate(serve_module):
    server = serve_module("python -m paddle_engine.server {port}", timeout=300)

    def generate(values):
        opener = build_opener(ProxyHandler({}))
        with opener.open(server.url, json.dumps(values).encode()) as answer:
            return json.load(answer)

    return generate
