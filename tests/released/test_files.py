"""Files that 0.1.0 wrote open whole, and today's files of the same kinds still have what their readers look for."""

import csv
import functools
import json
import operator
import re
import shutil
from xml.etree import ElementTree

import pytest
from program import ADDED_FILES, FILES, heddle, heddle_json

TUNED_CALLS = (FILES / "tuned_calls.txt").read_text().splitlines()
TUNED_PLANS = [line.split("\t")[2] for line in (FILES / "tuning.tsv").read_text().splitlines()[1:]]


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FILES, tmp_path / "files")


def assert_takes_tuned_plan(call, plan, tuning):
    tuned = heddle_json(f"gemm {call} --explain", gpu=True, tuning=tuning)
    assert tuned["tuned"] is True
    # An old word may be an alias now, so the plans are compared in today's spelling.
    words = call.split()
    kept = [
        word for before, word in zip(["", *words], words, strict=False) if not {before, word} & {"--reduce", "--kernel"}
    ]
    assert tuned["plan"] == heddle_json(f"gemm {' '.join(kept)} --plan {plan} --explain", gpu=True)["plan"]


@pytest.mark.parametrize(("call", "plan"), list(zip(TUNED_CALLS, TUNED_PLANS, strict=True)))
def test_a_call_takes_its_tuned_plan(call, plan, folder):
    assert_takes_tuned_plan(call, plan, folder / "tuning.tsv")


def test_tuning_another_shape_keeps_every_old_entry(folder):
    tuning = folder / "tuning.tsv"
    assert heddle_json(f"tune {TUNED_CALLS[0]}", gpu=True, tuning=tuning)["already_tuned"] == 1
    assert heddle_json("tune 16x16x64 --kernel ampere --candidates 1", gpu=True, tuning=tuning)["saved"] == 1
    for call, plan in zip(TUNED_CALLS, TUNED_PLANS, strict=True):
        assert_takes_tuned_plan(call, plan, tuning)


def test_the_tuning_file_is_found_in_the_cache_folder(folder, monkeypatch):
    (folder / "tuning.tsv").rename(folder / "tuning-v1.tsv")
    monkeypatch.setenv("HEDDLE_CACHE_DIR", str(folder))
    assert_takes_tuned_plan(TUNED_CALLS[0], TUNED_PLANS[0], tuning="")


@pytest.mark.parametrize("results", ["bench.csv", "bench.json"])
def test_benchmark_results_are_charted_whole(results, folder):
    done = heddle(f"chart {results} -o chart.svg", folder=folder)
    assert done.returncode == 0, done.stderr
    labels = " | ".join(ElementTree.parse(folder / "chart.svg").getroot().itertext())
    for label in "Mock GPU 0", "cuBLASLt 13.1.2", "small", "16x16x64 bf16 row col", "1.20", "65536x65536x64":
        assert label in labels


def test_a_benchmark_times_the_plans_of_its_suite_and_keeps_its_columns(folder):
    heddle_json("bench suite.tsv --kernel ampere --quick --csv new.csv", folder=folder, gpu=True)
    old, new = (list(csv.DictReader((folder / name).read_text().splitlines())) for name in ("bench.csv", "new.csv"))
    assert list(new[0])[: len(old[0])] == list(old[0])
    assert [(row["m"], row["correct"]) for row in new] == [(row["m"], row["correct"]) for row in old]
    assert new[1]["plan"].startswith("16x16,")


def test_the_checker_reports_what_it_reported(folder):
    assert heddle("check faulty.cu --report new.json", folder=folder).returncode == 1
    old, new = (json.loads((folder / name).read_text()) for name in ("report.json", "new.json"))
    assert old.keys() <= new.keys()
    for table in "faults", "shared", "global":
        # Paths differ from one checkout to the next, and messages are for people.
        facts = [{key: entry[key] for key in entry.keys() - {"file", "message", "other"}} for entry in old[table]]
        assert facts
        for fact in facts:
            assert any(fact.items() <= entry.items() for entry in new[table]), fact


def test_suppressions_of_version_1_keep_their_meaning(folder):
    report = heddle_json(f"check faulty.cu --suppressions '{ADDED_FILES}/suppressions.txt'", folder=folder)
    reasons = {(entry["kind"], entry["suppression"]["reason"]) for entry in report["suppressed"]}
    assert reasons == {("race", "Left as it is."), ("out-of-bounds", "")}


def test_a_report_of_the_self_test_has_the_fields_of_version_1(tmp_path):
    old = json.loads((ADDED_FILES / "selftest-report-v1.json").read_text())
    record = shutil.copy(ADDED_FILES / "selftest-v1.tsv", tmp_path)
    line = "selftest --family hopper --case time-decode --size 64"
    new = heddle_json(line, folder=tmp_path, gpu=True, record=record)
    for path in [], ["families", 0], ["families", 0, "cases", 0]:
        before, now = (functools.reduce(operator.getitem, path, report) for report in (old, new))
        assert {key: type(value) for key, value in before.items()}.items() <= {
            key: type(value) for key, value in now.items()
        }.items()
    assert (new["format"], new["version"]) == (old["format"], old["version"])


def test_a_record_of_version_1_holds_for_the_kernels_that_it_names(tmp_path, monkeypatch):
    monkeypatch.setenv("MOCK_ARCH", "100")
    monkeypatch.setenv("HEDDLE_CACHE_DIR", str(tmp_path))
    sample = (ADDED_FILES / "selftest-v1.tsv").read_text()
    todays = re.sub(r"0\.2\.0\+\w+", heddle_json("selftest --list")["heddle"], sample)
    for contents, kernel in (sample, "ampere"), (todays, "blackwell"):
        (tmp_path / "selftest-v1.tsv").write_text(contents)
        done = heddle("gemm 256x256x256 --explain --json", gpu=True, record="")
        assert (json.loads(done.stdout)["kernel"], done.stderr) == (kernel, "")
