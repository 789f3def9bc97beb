def test_eight_workers_add_up_their_parts(generate):
    assert generate([1] * 16) == {"total": 16, "ranks": 8}
