import re
from pathlib import Path


def test_no_test_module_is_imported():
    """What several tests share lies in the modules beside `conftest.py`."""
    pattern = re.compile(r"^\s*(from|import) [\w.]*\btest_\w+", re.MULTILINE)
    paths = Path(__file__).parent.rglob("*.py")
    assert [x.name for x in paths if pattern.search(x.read_text(encoding="utf-8"))] == []
