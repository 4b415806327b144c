import pytest

from iidlp.sweep.report import figures


@pytest.fixture
def drawn(monkeypatch):
    """A report's figures by name, in place of their files, which take a second each to render."""
    saved = {}
    monkeypatch.setattr(figures, "save", lambda figure, stem: saved.update({stem.name: figure}))
    return saved
