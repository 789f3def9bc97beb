"""The jobs' results go in. A verdict on the run and its pages come out."""
