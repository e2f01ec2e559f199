from pathlib import Path

import pytest

FILLER = "Rain fell over the quiet hills, and the day went slowly by. " * 6
FILES = {
    "lease.txt": f"\nThe deposit for a flat is 900 pounds. {FILLER}\n\n{FILLER}Signed: Ada Finch.",
    "garden/roses.md": f"{FILLER}\n\nRoses are pruned in March. {FILLER}",
    "garden/visitors.md": f"The guest book was signed by a mayor, and signed again. {FILLER}",
    "code.py": "def retryCount():\n    return 3\n\n\ndef max_lag():\n    return 32\n",
    "中文.txt": "北京是中国的首都。长城有两万多公里。",
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (path := Path("notes", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    return Path("notes")
