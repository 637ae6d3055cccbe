import io
import sys

from structxl_jax.jobs.progress import training_progress


def report():
    with training_progress() as observer:
        observer.started(0, 100, 50)
        observer.logged(
            {"step": 0, "heldout_targets": 9, "heldout_token_loss": 7.0, "heldout_sentence_accuracy": None}
        )
        observer.logged({"step": 0, "loss": None, "heldout_loss": None})
        observer.stepped(10, {"token_loss": 5.25, "[red]": None}, 1500.0)
        observer.logged({"step": 10, "loss": 5.5})


def test_off_a_terminal_there_are_plain_lines(capsys):
    report()
    assert capsys.readouterr() == (
        "",
        "step 0/100  held-out scores: token_loss 7.000  sentence_accuracy -\n"
        "step 10/100  loss 5.500  token_loss 5.250  [red] -  1,500 tokens/s  0:00:03 left\n",
    )


def test_on_a_terminal_a_bar_shows_losses_speed_and_time_left(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    report()
    for part in ("\x1b[", "10/100", "token_loss 5.250  [red] -", "1,500 tokens/s  0:00:03 left", "held-out"):
        assert part in terminal.getvalue()
