import signal
import sys

from benchmarks.gpu_check import run_stage


def test_run_stage_reports_success_failure_and_timeout():
    def ignore_exceptions():
        while True:
            try:
                signal.pause()
            except Exception:
                continue

    assert run_stage(lambda: "result", 60) == (True, "result")
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)
    assert run_stage(lambda: sys.exit("status 1"), 60) == (False, "FAILED: status 1")
    assert run_stage(ignore_exceptions, 0.05) == (False, "TIMED OUT after 0 s")
    assert run_stage(ignore_exceptions, -1) == (False, "NOT RUN: the time limit was reached")
