from nucleus_scripts import spoiled_pairs
from tests.support.commands import markdown_table


def test_it_counts_what_filter_drops_of_each_kind(tmp_path, capsys):
    (tmp_path / "en").write_text("The small train leaves from the old station.\n" * 40)
    (tmp_path / "de").write_text("Der kleine Zug fährt vom alten Bahnhof ab.\n" * 40, "utf-8")
    spoiled_pairs.main(str(tmp_path / "en"), str(tmp_path / "de"), "--allow", "loop", "--allow", "short")
    rows = {
        kind: (row["pairs"], row["dropped in all"]) for kind, row in markdown_table(capsys.readouterr().out).items()
    }
    assert rows["empty"] == rows["its source, copied"] == ("1", "1")
    assert rows["its last four words, four times more"] == ("1", "0")
    assert rows["not spoiled"] == ("32", "0")
