"""heddle quantized, which holds its result to the product of the dequantised weight."""

import unittest

from program import ProgramTest


class Quantized(ProgramTest):
    def test_a_packed_weight_and_block_scales(self):
        for options, weights in (
            ("--weights int4 --group 64 --zeros", "u4,group:64,bf16,zeros"),
            (
                "--weights fp8-blocks",
                "blocks",
            ),
        ):
            with self.subTest(options):
                report = self.run_json(f"quantized 9x40x300 {options}")
                self.assertEqual((report["correct"], report["faults"], report["weights"]), (True, [], weights))

    def test_the_tiles_of_large_products(self):
        for options in (
            "--weights sparse --plan 256x176",
            "--weights sparse --type s8 --plan 64x16,slices=2",
            "--weights fp8-blocks --plan 128x256",
            "--weights fp8-blocks --plan 64x64,lag=1",
        ):
            with self.subTest(options):
                report = self.run_json(f"quantized 70x272x600 {options}")
                self.assertEqual((report["correct"], report["faults"]), (True, []))

    def test_refusals(self):
        for line, words in [
            ("quantized 8x8", "MxNxK"),
            ("quantized 8x64x64 --weights mxfp4 --group 64", "do not go with --weights mxfp4"),
            ("quantized 8x64x64 --group 24", "groups of 24"),
            ("quantized 8x64x64 --type s8", "narrow weights multiply f16 or bf16"),
            ("quantized 8x64x64 --weights fp8-blocks --type f16", "e4m3 or e5m2"),
        ]:
            with self.subTest(line):
                self.assert_refused(line, words)


if __name__ == "__main__":
    unittest.main()
