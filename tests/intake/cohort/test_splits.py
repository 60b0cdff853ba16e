from collections import Counter, defaultdict
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from fedward.config.study import SplitConfig
from fedward.intake.cohort.splits import SplitRecord, UsableImage, assign

quick = settings(derandomize=True, database=None, deadline=None, max_examples=100)
splits = st.builds(SplitConfig, seed=st.integers(0, 2**40), fold=st.integers(0, 2))
exports = st.lists(st.tuples(st.integers(0, 25), st.sampled_from("abc")), min_size=1, max_size=60)


def members(images):
    return [
        UsableImage(f"{at}.png", f"{at}", label, who, [f"p{who}"]) for at, (who, label) in enumerate(images)
    ]


def deal(record, cohort, split):
    placements, _ = record.admit(cohort)
    return assign(record.units, placements, split)


def test_single_images_are_split_three_one_two_in_each_class():
    cohort = members((at, "a" if at < 120 else "b") for at in range(150))
    names = deal(SplitRecord(), cohort, SplitConfig())
    assert Counter(zip((it.label for it in cohort), names, strict=True)) == {
        ("a", "train"): 60,
        ("a", "validation"): 20,
        ("a", "test"): 40,
        ("b", "train"): 15,
        ("b", "validation"): 5,
        ("b", "test"): 10,
    }
    assert names != deal(SplitRecord(), cohort, SplitConfig(seed=1))


def test_patients_who_arrive_one_by_one_are_still_stratified():
    cohort, record = members((at, "a") for at in range(12)), SplitRecord()
    for count in range(1, 13):
        names = deal(record, cohort[:count], SplitConfig())
    assert Counter(names) == {"train": 6, "validation": 2, "test": 4}


@quick
@given(exports, st.integers(0, 99))
def test_every_image_is_tested_in_exactly_one_fold(images, seed):
    folds = [deal(SplitRecord(), members(images), SplitConfig(seed=seed, fold=fold)) for fold in range(3)]
    assert all(names.count("test") == 1 for names in zip(*folds, strict=True))


@quick
@given(exports, exports, splits)
def test_adding_or_removing_images_moves_nobody(first, later, split):
    record, everyone = SplitRecord(), members(first + later)
    before = deal(record, everyone[: len(first)], split)
    assert (
        deal(record, everyone[len(first) // 2 :], split)[: len(first) - len(first) // 2]
        == before[len(first) // 2 :]
    )
    after = deal(SplitRecord.model_validate_json(record.model_dump_json()), everyone, split)
    assert after[: len(first)] == before and None not in after
    assert len({(it.group, name) for it, name in zip(everyone, after, strict=True)}) == len(
        {it.group for it in everyone}
    )


@quick
@given(exports, exports, splits, st.integers(1, 10))
def test_joining_groups_later_neither_leaks_nor_moves(first, later, split, group_count):
    record = SplitRecord()
    before = deal(record, members(first), split)
    joined = [replace(it, group=it.group % group_count) for it in members(first + later)]
    after = deal(record, joined, split)
    by_group = defaultdict(set)
    for member, name in zip(joined, after, strict=True):
        by_group[member.group].add(name)
    assert all(len(names - {None}) == 1 for names in by_group.values())
    assert all(new in (old, None) for old, new in zip(before, after, strict=False))
    assert deal(record, joined, split) == after


@quick
@given(exports, splits)
def test_new_pseudonyms_and_file_names_move_nobody(images, split):
    record, cohort = SplitRecord(), members(images)
    before = deal(record, cohort, split)
    renamed = [replace(it, path=f"new/{it.path}", patients=[f"new{it.group}"]) for it in cohort]
    assert deal(record, renamed, split) == before


def test_real_ids_in_place_of_one_shared_id_are_split_anew():
    record = SplitRecord()
    record.admit(members([(99, "a")] * 12))
    placements, moved = record.admit(members((at, "a") for at in range(12)))
    assert moved == 12
    assert Counter(assign(record.units, placements, SplitConfig())) == {
        "train": 6,
        "validation": 2,
        "test": 4,
    }
