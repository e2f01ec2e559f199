from beamchat.models.files import replacing


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    path = tmp_path / "answers"
    path.write_text("old")
    path.chmod(0o640)
    with replacing(path) as scratch:
        scratch.write_text("new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o640)
