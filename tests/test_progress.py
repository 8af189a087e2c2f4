from reinstate import _progress


def test_a_log_gets_plain_lines_from_nested_bars(capsys, monkeypatch):
    tqdm = _progress.tqdm
    monkeypatch.setattr(_progress, "tqdm", lambda **given: tqdm(**given | {"delay": 0, "mininterval": 0}))
    with (
        _progress.progress("Ordering", 4, "trials", lasting=True) as outer,
        _progress.progress("Reading", 10, "tokens", steady=False) as inner,
    ):
        inner(5)
        outer(2)
    lines = capsys.readouterr().err.splitlines()
    assert all(line.startswith(("Ordering: ", "Reading: ")) for line in lines)
    [read], [ordered] = ([line for line in lines if part in line][:1] for part in ("5/10", "2/4"))
    assert read.endswith("spent") and ordered.endswith("left")
