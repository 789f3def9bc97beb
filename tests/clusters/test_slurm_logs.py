from cardrun.clusters.slurm_jobs import end_of_log


def test_only_the_end_of_a_huge_log_is_read(tmp_path):
    log = tmp_path / "log"
    with log.open("wb") as file:
        file.seek(1 << 36)
        file.write(b"\nlast line\n")

    lines = end_of_log(log).splitlines()

    assert lines[0] == "[The start of the log is cut.]"
    assert lines[-1] == "last line"


def test_a_short_log_is_shown_whole(tmp_path):
    log = tmp_path / "log"
    log.write_text("one\ntwo\n")

    assert end_of_log(log) == "one\ntwo"
