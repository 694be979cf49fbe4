"""The check that needs no knowledge of the program's files, and so suits any build."""


def test_both_backends_write_the_same_bytes(hw, workload, tmp_path):
    for row in hw.compare_backends(tmp_path / "out", **workload):
        assert row["status"] == "match"
        print(f"count {row['count']}: speed-up {row['speedup']}")
