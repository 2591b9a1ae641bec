from gpupipe.storage import filesystem


def test_a_real_folders_name_is_not_a_pattern(tmp_path):
    for name in ("data [2024]/a/x.txt", "data 2/a/y.txt"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    assert filesystem.glob(tmp_path / "data [2024]/*/*.txt") == [str(tmp_path / "data [2024]/a/x.txt")]
    assert filesystem.glob(tmp_path / "data [0-9]/a/*.txt") == [str(tmp_path / "data 2/a/y.txt")]
