from tests.compatibility.__main__ import main


def test_it_adds_what_is_missing_and_overwrites_only_when_told(tmp_path, monkeypatch, capsys):
    files = {"rows/old.jsonl": b"recorded anew", "rows/new.jsonl": b"of a new kind"}
    monkeypatch.setattr("tests.compatibility.__main__.play_all", files.items)
    old, new = (tmp_path / name for name in files)
    old.parent.mkdir()
    old.write_bytes(b"released")
    into = ["--into", str(tmp_path)]

    assert main(into) == 0
    assert (old.read_bytes(), new.read_bytes()) == (b"released", b"of a new kind")
    assert main(into) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert old.read_bytes() == b"released"
    assert main([*into, "--overwrite"]) == 0
    assert old.read_bytes() == b"recorded anew"


def test_a_releases_folder_is_never_written_to(tmp_path, monkeypatch):
    monkeypatch.setattr("tests.compatibility.__main__.SETS", [tmp_path])
    assert main(["--into", str(tmp_path), "--overwrite"]) == 1
    assert list(tmp_path.iterdir()) == []


def test_its_scenes_still_play(tmp_path):
    assert main(["--into", str(tmp_path)]) == 0
    assert (tmp_path / "rows/repair.jsonl").read_text().count("\n") == 2
