import threading

import scaleclust as sc
from scaleclust.core import events
from scaleclust.runtime import Runtime


def test_a_stage_reports_while_it_runs():
    heard = threading.Event()
    with (
        events.listening(lambda event: event.rows and heard.set()),
        Runtime.start("test") as runtime,
        runtime.stage("slow"),
    ):
        events.advance(rows=1)
        assert heard.wait(timeout=60)


def test_a_long_stage_logs_its_share(capsys):
    with sc.show_progress():
        for _ in range(4):
            events.emit(events.Event("test", "search", rows=100, seconds=3, total_rows=1000))
    lines = capsys.readouterr().err.splitlines()
    assert lines == ["test: search 20%: 6.00 s, 200 rows", "test: search 40%: 12.00 s, 400 rows"]


def test_a_terminal_gets_bars(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    with sc.show_progress():
        events.emit(events.Event("test", "search", rows=250, total_rows=1000))
    assert "25%" in capsys.readouterr().err
