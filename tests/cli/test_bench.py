"""heddle bench, on the mock GPU: our launches take 50 µs there, and the peer's best 60."""

import unittest

from program import CHECKOUT, MOCK_GPU, ProgramTest, needs_mock

SUITE = """Group;Type;M;N;K;A;B;Note\r
small;bf16;64;64;64;row;col;first\r
small;f16;24;40;72;col;row;\r
wide;f64;8;8;8;row;col;\r
"""


class Bench(ProgramTest):
    def setUp(self) -> None:
        super().setUp()
        (self.folder / "suite.csv").write_text(SUITE)

    @needs_mock
    def test_rows_and_means(self) -> None:
        self.environment |= MOCK_GPU
        result = self.run_json("bench suite.csv")
        self.assertEqual(result["device"], "Mock GPU 0")
        first, second, wide = result["rows"]
        self.assertEqual([first[key] for key in ("group", "m", "b", "note")], ["small", 64, "col", "first"])
        for row in (first, second):
            self.assertIs(row["correct"], True)
            self.assertAlmostEqual(row["us"], 50, places=2)
            self.assertAlmostEqual(row["peer_us"], 60, places=2)
            self.assertNotIn("peer_error", row)
        self.assertIsNone(wide["us"])
        self.assertIn("f64", wide["skipped"])
        self.assertAlmostEqual(result["groups"][0]["geomean"], 1.2, places=3)
        self.assertIsNone(result["groups"][1]["geomean"])

    @needs_mock
    def test_candidates_for_people(self) -> None:
        self.environment |= MOCK_GPU
        table = self.run_heddle("bench suite.csv --shape 64x64x64 --candidates 2").stdout
        self.assertEqual(table.count(" 50.0 "), 2)
        self.assertRegex(table, r"small +1\.200 +over 1 of 1 rows")

    def test_the_shipped_suite_is_planned_without_a_gpu(self) -> None:
        (self.folder / "suite.tsv").write_bytes((CHECKOUT / "bench/suite.tsv").read_bytes())
        rows = self.run_json("bench suite.tsv --list --group SQUARE --group prefill")["rows"]
        self.assertEqual({row["group"] for row in rows}, {"square", "prefill"})
        self.assertTrue(all(row["plan"] for row in rows))

    def test_bad_input(self) -> None:
        self.assert_refused("bench suite.csv", "needs a GPU")
        self.assert_refused("bench suite.csv --group large", "group large")
        self.assert_refused("bench suite.csv --shape 1x2x3", "shape 1x2x3")
        self.assert_refused("bench suite.csv --list --plan nonsense", "--plan nonsense")
        self.assert_refused("bench missing.tsv", "cannot read missing.tsv")


if __name__ == "__main__":
    unittest.main()
