import pytest

from edgeosr import InputError
from edgeosr.demo import scenario
from tests.helpers import read_video


@pytest.mark.slow
def test_new_part_is_unknown_until_registered(tmp_path, monkeypatch):
    monkeypatch.setattr(scenario, "_IMAGES_PER_PART", 6)
    monkeypatch.setattr(scenario, "_PARTS_PER_PASS", 10)
    result = scenario.run_demo(tmp_path / "demo")
    before, after, new_part = result.before, result.after, scenario.NEW_PART
    assert before.totals.total() == after.totals.total() == 10
    assert before.totals[None] >= before.true_counts[new_part] == 2
    assert after.totals[new_part] == after.true_counts[new_part]
    assert len(read_video(result.annotated_video_path)) > len(read_video(result.belt_video_path))


def test_unrelated_output_directory_is_not_modified(tmp_path):
    (tmp_path / "photos").mkdir()
    with pytest.raises(InputError, match="not a demo directory"):
        scenario.run_demo(tmp_path)
    assert (tmp_path / "photos").exists()
