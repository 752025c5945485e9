"""Who copies whom, how settings mutate, and what a learner does with the verdict."""

import dataclasses
import random

import pytest
import torch

from sf_brax.algorithms.descent import Counter
from sf_brax.config.settings import OPTIONS, PopulationSettings
from sf_brax.errors import UsageError
from sf_brax.runs import policy_files
from sf_brax.settings.resolve import resolve
from sf_brax.supervisor.evolution import genes_of, mutated, parent_of
from tests.learning.batches import captured, collect, make_learner


def parents(scores, **settings):
    """Every outcome for each policy."""
    settings, luck = PopulationSettings(**settings), random.Random(0)
    return [{parent_of(k, scores, settings, luck) for _ in range(50)} for k in range(len(scores))]


def test_the_worst_copy_the_best_and_the_middle_go_on_from_themselves():
    assert parents([5, 100, 50, 90, 1]) == [{1, 3}, {None}, {2}, {None}, {1, 3}]
    assert parents([-300, -100]) == [{1}, {None}]


def test_a_copy_needs_both_gaps():
    assert parents([100, 91]) == [{None}, {1}]
    assert parents([100, 89]) == [{None}, {0}]
    assert parents([100, 89], pbt_replace_reward_gap_absolute=20) == [{None}, {1}]


@pytest.mark.parametrize("seed", range(5))
def test_mutations_keep_their_rate_and_their_range(seed):
    config = resolve({"env": "ant", "preset": "reference", "pbt_optimize_gamma": True})
    initial, luck = genes_of(config), random.Random(seed)
    children = [mutated(initial, initial, config.population, luck) for _ in range(2000)]
    factors = [child["learning_rate"] / initial["learning_rate"] for child in children]
    changed = [max(x, 1 / x) for x in factors if x != 1]
    assert len(changed) / len(children) == pytest.approx(0.15, abs=0.03)
    assert 1.1 <= min(changed) < max(changed) <= 1.5
    assert min(factors) < 1 < max(factors)
    assert {child["exploration_loss_coeff"] for child in children} == {0}

    wild = dataclasses.replace(config.population, pbt_mutation_rate=1, pbt_perturb_max=100)
    genes = initial
    for _ in range(500):
        genes = mutated(genes, initial, wild, luck)
        assert {name: OPTIONS[name].parse(value) for name, value in genes.items()} == genes


@pytest.mark.parametrize("engine", ["fused", "autograd"])
def test_a_retuned_learner_equals_one_that_began_that_way(engine):
    common = {"learner_engine": engine, "lr_schedule": "constant"}
    genes = {"learning_rate": 0.01, "gamma": 0.5, "ppo_clip_ratio": 0.01, "ppo_clip_value": 0.01}
    genes |= {"exploration_loss_coeff": 0.3, "value_loss_coeff": 0.1, "max_grad_norm": 0.05}
    born, retuned = make_learner(**common, **genes), make_learner(**common)
    retuned.retune(retuned.config.with_values(genes))
    for learner in (born, retuned):
        collect(learner, 0)
        learner.update()
    assert all(map(torch.equal, born.state_tensors(), retuned.state_tensors()))


def test_a_copy_does_not_learn_from_what_its_old_weights_collected():
    donor, copy = make_learner(), make_learner()
    collect(donor, 0)
    donor.update()
    collect(copy, 1)
    copy.adopt(captured(donor))
    assert torch.equal(copy.optimiser.second_moment, donor.optimiser.second_moment)
    assert copy.optimiser.rate == donor.optimiser.rate
    copy.update()
    assert torch.equal(copy.model.params, donor.model.params)
    assert copy.counters[Counter.BAD_GRADIENT_STREAK] == 0
    collect(copy, 2)
    copy.update()
    assert not torch.equal(copy.model.params, donor.model.params)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"learning_rat": 1}', "Did you mean learning_rate"),
        ('{"gamma": 2}', "--gamma must be at most 1"),
        ('{"gamma": 0.9,}', "not valid JSON"),
        ("[]", "not a JSON object"),
    ],
)
def test_a_bad_policy_file_is_named(tmp_path, text, cause):
    (tmp_path / "policy_01_cfg.json").write_text(text)
    with pytest.raises(UsageError, match=f"policy_01_cfg.json: .*{cause}"):
        policy_files.read(tmp_path, 1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_policy_file_from_a_windows_editor(tmp_path, encoding):
    (tmp_path / "policy_00_cfg.json").write_text('{\r\n"gamma": 0.9\r\n}', encoding=encoding)
    assert policy_files.read(tmp_path, 0) == {"gamma": 0.9}
