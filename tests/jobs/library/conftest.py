import pytest


@pytest.fixture
def detected(monkeypatch):
    """The digests that reach the detector."""
    from facereduce.jobs.library.scan import ScanNewFiles

    digests, find_faces = [], ScanNewFiles.find_faces

    def spy(self, batch, search):
        digests.extend(batch["key"].to_pylist())
        return find_faces(self, batch, search)

    monkeypatch.setattr(ScanNewFiles, "find_faces", spy)
    return digests
