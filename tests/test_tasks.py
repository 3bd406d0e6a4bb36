"""The task table, and the tasks on systems' cards."""

import pytest

import vchub
from vchub.card import Card
from vchub.tasks import Task


@pytest.mark.parametrize("task", Task)
def test_default_system_is_the_first_that_performs_the_task(task):
    assert vchub.systems(task)[0].name == task.spec.default_system


def test_systems_are_listed_by_task_name():
    expected = ["myna", "vec-tok-vc-plus", "knn-vc", "pitch-shift", "source", "make-a-voice"]
    assert [card.name for card in vchub.systems("zero-shot")] == expected


def test_card_accepts_task_names_as_plain_strings():
    card = Card("mine", "A summary.", "module:Converter", tasks=("zero-shot", "emotion"))
    assert [task.spec.default_system for task in card.tasks] == ["myna", "zsdevc"]


def test_card_rejects_an_unknown_task():
    with pytest.raises(vchub.VchubError, match="no task 'zeroshot'; choose from zero-shot"):
        Card("mine", "A summary.", "module:Converter", tasks=("zeroshot",))
