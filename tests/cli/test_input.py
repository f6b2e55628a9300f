"""Files as other programs save them, and input that is past a limit."""

import gzip
import itertools
import json
import pickle
import unittest
import zipfile

import numpy as np
from program import ProgramTest

SUITE = "type,m,n,k,a,b"
ROW = "\nf16,8,8,8,row,col"


class SavedElsewhere(ProgramTest):
    def test_every_dtype_order_and_version_of_numpy(self) -> None:
        """One product takes in many files at once, as the inputs of its epilogue."""
        codes = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1"]
        forms = itertools.product(codes, "<>", "CF", [(1, 0), (2, 0), (3, 0)])
        random = np.random.default_rng(1)
        np.save(self.folder / "Z.npy", np.zeros((3, 8), "float32"))
        np.save(self.folder / "W.npy", np.zeros((8, 5), "float32"))
        # Eight digits of base 8 fill an f32. Each place keeps its order from run to run, so one kernel serves.
        by_order = sorted(forms, key=lambda form: form[2])
        for run in range(18):
            expected, line = np.zeros((3, 5)), "gemm Z.npy W.npy -o D.npy --device emulator --epilogue acc"
            inputs = ""
            for place, (code, byte_order, order, version) in enumerate(by_order[run::18]):
                low = -3 if code[0] in "fi" else 0
                values = random.integers(low, 4, (3, 5)).astype(byte_order + code, order=order)
                with (self.folder / f"x{place}.npy").open("wb") as file:
                    np.lib.format.write_array(file, values, version)
                expected += values.astype("float64") * 8**place
                line += f"+x{place}*{8**place}"
                inputs += f" --input x{place}=x{place}.npy:f32"
            self.run_heddle(line + inputs)
            np.testing.assert_array_equal(np.load(self.folder / "D.npy"), expected)

    def test_results_saved_again_with_decimal_commas(self) -> None:
        plain = f"{SUITE},us,peer_us,tuned,roofline_us{ROW},12.345,20,true,0.000"
        pictures = []
        for text in (plain, plain.upper().replace(",", ";").replace(".", ",")):
            (self.folder / "run.csv").write_text(text)
            self.run_heddle("chart run.csv -o chart.svg")
            pictures.append((self.folder / "chart.svg").read_text())
        self.assertEqual(*pictures)
        self.assertIn("1.62\N{MULTIPLICATION SIGN}", pictures[0])
        for cells, words in [('"12,345",1,', "us is '12,345'"), ("1e308,1,", "1e308"), ("1,1,wahr", "true or false")]:
            (self.folder / "run.csv").write_text(f"{SUITE},us,peer_us,tuned{ROW},{cells}")
            self.assert_refused("chart run.csv -o chart.svg", words)

    def test_text_in_utf16(self) -> None:
        row = {"group": "\N{GRINNING FACE}é", "type": "f16", "m": 8, "n": 8, "k": 8, "a": "row", "b": "col"}
        row |= {"us": 1, "peer_us": 2}
        table = ",".join(row) + ",note\r\n" + ",".join(map(str, row.values())) + ",half a pair: \ud83d!"
        for text, encoding in itertools.product([table, json.dumps({"rows": [row]})], ["utf-16-le", "utf-16-be"]):
            (self.folder / "run").write_bytes(("\ufeff" + text).encode(encoding, "surrogatepass"))
            self.run_heddle("chart run -o chart.svg")
            self.assertIn(f">{row['group']}<", (self.folder / "chart.svg").read_text("utf-8"))

    def test_a_file_of_another_format_is_called_what_it_is(self) -> None:
        def archive(member: str) -> bytes:
            with zipfile.ZipFile(self.folder / "made", "w") as made:
                made.writestr(member, "x")
            return (self.folder / "made").read_bytes()

        np.savez(self.folder / "made.npz", np.ones(2))
        header = json.dumps({"w": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}}).encode().ljust(0x280)
        for content, words in [
            ((self.folder / "made.npz").read_bytes(), "it is an .npz archive"),
            (archive("weights/data.pkl"), "it is a PyTorch file"),
            (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "it is a PyTorch file"),
            (pickle.dumps([1.0]), "it is a Python pickle"),
            (len(header).to_bytes(8, "little") + header + b"\0", "it is a safetensors file"),
            (archive("[Content_Types].xml"), "it is an Office document"),
            (archive("notes.txt"), "it is a zip archive"),
            (b"PK\3\4", "it is a zip archive"),
            (gzip.compress(b"x"), "it is compressed with gzip"),
        ]:
            (self.folder / "input").write_bytes(content)
            for command in ("gemm input input", "bench input --list", "chart input -o chart.svg"):
                self.assert_refused(command, words)
        for content, words in [(b"PKG 1 2 3", "input: it is not a .npy file"), (b"", "input: it is empty")]:
            (self.folder / "input").write_bytes(content)
            self.assert_refused("gemm input input", words)


class PastALimit(ProgramTest):
    """Under a cap, a reader that takes memory first says that there is none, and not what the limit is."""

    def setUp(self) -> None:
        super().setUp()
        self.prefix = ["sh", "-ec", 'ulimit -v 131072; exec "$@"', "sh"]

    def refuse(self, command: str, content: str | bytes, words: str, size: int = 0) -> None:
        """A `size` pads the file with a hole."""
        with (self.folder / "input").open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.truncate(size or None)
        done = self.run_heddle(command, status=2)
        self.assertIn(words, done.stdout + done.stderr)

    def test_layouts(self) -> None:
        for text, words in [
            ("(" * 60000, "nests over 64 deep"),
            ("1 o " * 16000, "nests over 64 deep"),
            ("(1" + ",1" * 30000 + ")", "at most 32 entries"),
            ("1" * 70000, "at most 65536 bytes"),
            (" " * 70000 + "1", "at most 65536 bytes"),
            ("offsets(1099511627776:1)", "at most 65536 offsets"),
        ]:
            self.refuse("eval --file input", text, words)

    def test_epilogues_and_plans(self) -> None:
        for text, words in [
            ("(" * 4000, "deeper than 64"),
            ("acc" + "+1" * 2000, "more than 1024 operations"),
            ("a" * 20000, "at most 16384"),
        ]:
            self.assert_refused(f"gemm 8x8x8 --explain --epilogue {text}", words)
        self.assert_refused("gemm 8x8x8 --explain --plan 64x64,stages=1048577", "cannot read 'stages=1048577'")

    def test_npy(self) -> None:
        def header(shape: str) -> bytes:
            text = f"{{'descr': '<f8', 'fortran_order': False, 'shape': ({shape})}}\n".encode()
            return b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text

        for content, words in [
            (b"\x93NUMPY\2\0\0\0\0\x20", "limit of 65535 bytes"),
            (header("1," * 65), "limit of 64 dimensions"),
            (header("1, 2147483648"), "0 to 2147483647"),
            (header("1000000, 1000000"), "limit of 1 TiB"),
            (header("100000, 100000"), "cut short"),
        ]:
            self.refuse("gemm input input", content, words, size=1 << 30)

    def test_suites(self) -> None:
        self.refuse("bench input --list", SUITE, "limit of 4194304 bytes", size=1 << 30)
        for text, words in [
            (SUITE + ROW * 10001, "more than 10000 rows"),
            (SUITE + ROW + "," * 4000000 + "x", "more than 64 columns"),
            (SUITE + ",x" * 59, "more than 64 columns"),
            (SUITE + "," + "x" * 1000000 + ROW * 1000, "more than 100 bytes in a column's name"),
            (SUITE + ",plans" + ROW + "," + "x " * 2000000, "more than 1000 plans"),
        ]:
            self.refuse("bench input --list", text, words)

    def test_results(self) -> None:
        self.refuse("chart input -o chart.svg", "{", "limit of 16777216 bytes", size=1 << 30)
        for text, words in [
            (SUITE + ",us,peer_us" + "".join(f"\nf16,{m},8,8,row,col,1,1" for m in range(1, 2002)), "2000 rows"),
            ('{"rows":[' + "{}," * 5000000, "more than 2000 entries"),
            (json.dumps({"rows": [[0] * 2000] * 251}), "more than 500000 values"),
            ('{"rows":' + "[" * 1000000, "more than 16 deep"),
        ]:
            self.refuse("chart input -o chart.svg", text, words)


if __name__ == "__main__":
    unittest.main()
