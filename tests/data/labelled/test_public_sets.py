"""The benchmarks' own files, and a real TFDS builder."""

import pytest

from structxl_jax.config.schema import LabelledDataConfig, TaskConfig
from structxl_jax.data.labelled.benchmarks import BENCHMARKS
from structxl_jax.data.labelled.writers import write_predictions
from structxl_jax.tasks.registry import task_for
from structxl_jax.tasks.sets import read_split, read_training_sets
from tests.interop.folders import command
from tests.text.corpus.test_datasets import offline_tfds  # noqa: F401

pytestmark = pytest.mark.full


def read(path, task, split, labelled=True):
    finder = task_for(TaskConfig(task)).column_finder(LabelledDataConfig())
    return read_split(str(path), split, finder, labelled)


@pytest.mark.parametrize(
    ("task", "folder", "counts", "classes"),
    [
        ("glue:cola", "glue", {"train": 8551, "dev": 1043}, 2),
        ("glue:sst2", "glue", {"train": 67349, "dev": 872}, 2),
        ("glue:mrpc", "glue/MRPC", {"train": 3668, "dev": 408}, 2),
        ("glue:stsb", "glue", {"train": 5749, "dev": 1500}, 0),
        ("glue:rte", "glue", {"train": 2490, "dev": 277}, 2),
        ("glue:wnli", "glue", {"train": 635, "dev": 71}, 2),
        ("glue:qnli", "glue", {"train": 1, "dev": 5463}, 2),
        ("glue:qqp", "glue", {"train": 2000, "dev": 9}, 2),
        ("glue:mnli", "glue", {"train": 480, "dev": 1, "dev_mismatched": 1}, 3),
        ("snli", "snli", {"train": 998, "dev": 9842}, 3),
        ("squad:v1.1", "squad", {"train": 3807, "dev": 10570}, 0),
        ("squad:v2.0", "squad", {"dev": 706}, 0),
        ("imdb", "aclImdb", {"train": 500, "test": 200}, 2),
        ("classify", "aclImdb", {"train": 500, "test": 200}, 2),
        ("rank", "wikiqa", {"dev": 2733}, 0),
        ("classify", "clue/afqmc", {"dev": 4316}, 2),
        ("classify", "clue/tnews", {"train": 1185, "test": 2010}, 15),
        ("classify", "glue/MRPC", {"train": 3668, "dev": 408}, 2),
        ("classify", "glue/STS-B", {"train": 5749, "dev": 1500}, 0),
    ],
)
def test_each_set_has_its_published_count(task, folder, counts, classes, public_data):
    for split, count in counts.items():
        examples, *others = read(public_data / folder, task, split).values()
        assert (len(examples.rows), len(others)) == (count, (task, split) == ("glue:mnli", "dev"))
        head = task_for(TaskConfig(task)).head_for(examples)
        assert len(head.labels) == classes
        assert len(task_for(TaskConfig(task), head).targets(examples.rows)) == count


def test_unlabelled_rows_are_all_predicted_and_make_a_glue_submission(public_data, tmp_path):
    assert len(read(public_data / "snli", "snli", "dev", labelled=False)[""].rows) == 10_000
    assert len(read(public_data / "glue", "glue:cola", "test", labelled=False)[""].rows) == 1063
    examples = read(public_data / "glue", "glue:stsb", "test", labelled=False)[""]
    said = [{"id": example.id, "prediction": 5.2 - number} for number, example in enumerate(examples.rows)]
    write_predictions(
        tmp_path / "STS-B.tsv", [(examples, said)], BENCHMARKS["glue:stsb"], task_for(TaskConfig("glue:stsb"))
    )
    lines = (tmp_path / "STS-B.tsv").read_text().splitlines()
    assert (len(lines), lines[:3], lines[-1]) == (
        1380,
        ["index\tprediction", "0\t5.000", "1\t4.200"],
        "1378\t0.000",
    )


@pytest.mark.parametrize(("version", "scores"), [("v1.1", (86.206, 92.196)), ("v2.0", (78.045, 81.216))])
def test_the_leaderboards_squad_scores_are_reproduced(version, scores, public_data, capsys):
    given = public_data / f"squad/predictions/{version}-bert.json"
    words = [
        "evaluate",
        "--config",
        f"squad:{version}",
        "--data",
        public_data / "squad",
        "--predictions",
        given,
    ]
    found = command(capsys, *words)[1]
    assert (round(found["exact_match"], 3), round(found["f1"], 3)) == scores


def test_wikiqa_has_its_published_questions(public_data, tmp_path, capsys):
    (tmp_path / "flat.csv").write_text("prediction\n" + "0.5\n" * 2733)
    words = [
        "evaluate",
        "--config",
        "rank",
        "--data",
        public_data / "wikiqa",
        "--predictions",
        tmp_path / "flat.csv",
    ]
    found = command(capsys, *words)[1]
    assert (found["queries"], found["queries"] + found["queries_without_relevant"]) == (126, 296)


def test_glue_through_tfds_equals_the_official_files(offline_tfds, public_data, tmp_path, monkeypatch):  # noqa: F811
    raw = tmp_path / "raw/RTE"
    raw.mkdir(parents=True)
    for split in ("train", "dev", "test"):
        (raw / f"{split}.tsv").write_bytes((public_data / "glue/RTE/dev.tsv").read_bytes())
    monkeypatch.setattr(offline_tfds.download.DownloadManager, "download_and_extract", lambda *_: raw.parent)
    official = sorted(
        (example.texts, example.label) for example in read(public_data / "glue", "glue:rte", "dev")[""].rows
    )
    for task in ("glue:rte", "classify"):
        sets = read_training_sets("tfds:glue/rte", None, TaskConfig(task), LabelledDataConfig(keep_seen=True))
        assert sets.dev[""].name == "tfds:glue/rte@validation"
        assert sorted((example.texts, example.label) for example in sets.dev[""].rows) == official
