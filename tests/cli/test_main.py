"""What all commands share: help, the version and the wording of mistakes."""

import re
import unittest

from program import ProgramTest


class Main(ProgramTest):
    def test_version(self) -> None:
        self.assertRegex(self.run_heddle("--version").stdout, r"^heddle \d+\.\d+\.\d+\n$")

    def test_every_command_has_help_with_examples(self) -> None:
        listing = self.run_heddle("--help").stdout.split("Commands:")[1].split("Examples:")[0]
        commands = re.findall(r"^  (\w+) ", listing, re.MULTILINE)
        self.assertLessEqual({"eval", "gemm", "bench"}, set(commands))
        for command in commands:
            self.assertIn(f"heddle {command} ", self.run_heddle(f"{command} --help").stdout.split("Examples:")[1])

    def test_mistakes_get_one_message(self) -> None:
        self.assert_refused("", "a command is needed")
        self.assert_refused("multiply", "no command 'multiply'")
        self.assert_refused("gemm", "INPUT is required")
        self.assert_refused("gemm 8x8x8 --fast", "--fast")
        self.assert_refused("gemm 8x8x8 --alpha much", "--alpha: 'much' is not a number")
        self.assert_refused("gemm 8x8x8 --alpha nan", "not a finite number")
        self.assert_refused("gemm 8x8x8 --device tpu", "'tpu' is not one of auto, gpu, emulator")
        self.assert_refused("bench suite.tsv --candidates 99999999999", "out of range")


if __name__ == "__main__":
    unittest.main()
