"""What a user's env sees of our physics: its budget, its warning, its refusals and the flag."""

import json
import re

import pytest
import torch

import sf_brax
from sf_brax.envs.engines import slowness
from sf_brax.envs.prepare import prepare
from sf_brax.envs.spec import EnvSpec
from sf_brax.kernel import preflight
from sf_brax.kernel.target import host_cpu

SCENE = "tests.physics.model_env:Scene"
SLIDE = '<joint name="{}" type="slide" axis="1 0 0"/>'
# Each of five balls overlaps the next.
ROW = "".join(
    f'<body pos="{0.19 * k} 0 0">{SLIDE.format(k)}<geom size="0.1"/></body>' for k in range(5)
)


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("SF_BRAX_CACHE", str(tmp_path))


def first_step(**arguments):
    env = sf_brax.make_env(SCENE, 3, device="cpu", **arguments)
    env.reset(seed=0)
    obs, *_, info = env.step(torch.ones(3, 1))
    return obs[0], info


@pytest.mark.parametrize(("budget", "dropped"), [(1, 3), (4, 0)])
def test_contacts_past_the_budget_are_counted(budget, dropped):
    moved, info = first_step(
        world=ROW, contact_budget=budget, accept_physics_differences=bool(dropped)
    )
    assert info["final_info"]["dropped_contacts"].tolist() == [dropped] * 3
    assert (moved[0] < 0 < moved[4]) == (not dropped)


def test_a_model_that_is_accepted_though_not_mujocos_costs_one_warning(caplog):
    world = f'<body>{SLIDE.format("rail")}<geom size="0.1"/></body>'
    late = '<actuator><motor name="drive" joint="rail" delay="0.01" nsample="8"/></actuator>'
    first_step(world=world, rest=late, accept_physics_differences=True)
    (warning,) = [x for x in caplog.messages if "C MuJoCo" in x]
    assert "the actuator 'drive' (its delay)" in warning


def test_stock_mjx_is_a_choice():
    world = f'<body>{SLIDE.format("rail")}<geom size="0.1" mass="1"/></body>'
    early = '<actuator><general joint="rail" dyntype="integrator" actearly="true"/></actuator>'
    assert first_step(world=world, rest=early)[0].item() == pytest.approx(0.002**3)
    _, info = first_step(world=ROW, stock_mjx=True, contact_budget=1)
    assert "dropped_contacts" not in info["final_info"]


@pytest.mark.parametrize(
    ("ground", "rest", "wanted"),
    [
        ('type="box" size="1 1 0.1"', '<option solver="CG"/>', r"box 'kerb'\. .* Newton solver"),
        (
            'type="hfield" hfield="land"',
            '<asset><hfield name="land" nrow="2" ncol="2" size="1 1 0.1 0.1"/></asset>',
            r"field 'kerb' with the cylinder \(geom 1 of the body 'cart'\)\. Make the cylinder a",
        ),
    ],
)
def test_a_pair_without_a_collider_is_named_with_a_remedy(ground, rest, wanted):
    world = f'<geom name="kerb" {ground}/>'
    world += '<body name="cart"><freejoint/><geom type="cylinder" size="0.1 0.1"/></body>'
    with pytest.raises(sf_brax.UsageError, match=wanted):
        first_step(world=world, rest=rest)


def test_a_model_that_is_too_large_is_told_what_costs_most_and_how_slow_xla_is(monkeypatch):
    monkeypatch.setattr(preflight, "MAX_ELEMENTS", 1000)
    world = ROW + '<geom name="rock" type="ellipsoid" size="0.1 0.2 0.1" pos="0 0 1"/>'
    with pytest.raises(sf_brax.UsageError) as refusal:
        first_step(world=world, engine="fused")
    for part in ("steps a second", "costliest are the ellipsoid 'rock' in 5", "replace meshes"):
        assert part in str(refusal.value)


def test_a_slow_model_says_so_before_xla_starts(monkeypatch, caplog):
    monkeypatch.setattr(slowness, "_SLOW", 1e9)
    prepare(EnvSpec(SCENE, "own", 1, json.dumps({"world": ROW}), folder="."), "xla", host_cpu())
    assert re.search(r"make some [\d,]+ steps a second", caplog.text)
