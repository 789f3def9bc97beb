from paddle_engine import model


def test_the_operator_squares_what_is_positive():
    assert model.squared_relu([-2, 3]).tolist() == [0, 9]


def test_one_rank_takes_the_whole_input():
    assert model.forward([1, -1, 2]) == 5
