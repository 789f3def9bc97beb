"""One rank of the server. It takes requests from a Unix socket, and rank 0 answers them."""

import sys
from multiprocessing.connection import Client

import paddle.distributed as dist

from paddle_engine import model


def main() -> None:
    dist.init_parallel_env()
    with Client(sys.argv[1]) as server:
        while True:
            total = model.forward(server.recv())
            if dist.get_rank() == 0:
                server.send({"total": total, "ranks": dist.get_world_size()})
            else:
                server.send(None)


if __name__ == "__main__":
    main()
