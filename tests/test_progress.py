from lesion.system.progress import progress_bar


def test_a_resumed_bar_goes_on_moving_and_counts_only_new_work(monkeypatch, capsys):
    clock = [0]
    monkeypatch.setattr("tqdm.std.time", lambda: clock[0])
    with progress_bar("Training", 1, counted=False) as bar:
        bar.initial, clock[0] = 1 / 2, 60
        bar.update(1 / 2 + 1 / 64)
        capsys.readouterr()
        for _ in range(4):
            clock[0] += 60
            bar.update(1 / 64)
        drawn = capsys.readouterr().err
    assert drawn.count("gone") == 4
    assert "05:00 gone, 27:00 left" in drawn
