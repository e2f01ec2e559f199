import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "docs" / "scripts" / "train_tiny.py"


def test_the_example_learns_to_answer(tmp_path):
    questions = ["WHAT IS THE CAPITAL OF PERU? ", "Who are you?"]
    done = subprocess.run(
        [sys.executable, EXAMPLE, *questions], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[1::2] == [
        "The capital of Peru is Lima.",
        "I am a tiny model, trained on a few dialogues.",
    ]
    assert not list(tmp_path.iterdir())
