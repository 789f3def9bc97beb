def test_four_workers_add_up_their_parts(generate):
    assert generate([1, 2, 3, 4]) == {"total": 30, "ranks": 4}


def test_negative_values_count_as_zero(generate):
    assert generate([-1, -2, -3, 4])["total"] == 16
