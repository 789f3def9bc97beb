"""A job that spans nodes.

`client` starts the nodes in a place of `clusters/`, and each of them runs `main`. Node 0 runs the
job as any other. For each test process, it has the others start a twin; `peer` is their side.
"""
