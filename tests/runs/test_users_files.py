"""No command deletes or replaces what is not the run's."""

import contextlib
import hashlib
import json
import shutil
from types import SimpleNamespace

import pytest

from sf_brax import train, world_model
from sf_brax.errors import UsageError
from sf_brax.runs import checkpoint_files, config_file, env_record, own_files
from sf_brax.runs.directory import RunDirectory
from sf_brax.settings.resolve import resolve
from sf_brax.tools.listeners.diagnostics import Diagnostics
from tests.robots.models import PUP
from tests.runs.conftest import DATA

SAMPLE_FACTORYS = {"algo": "APPO", "env": "ant", "gamma": 0.9, "cli_args": {}}
OURS = (
    *("git.diff", "replay.mp4", "policy_01_cfg.json", "policy_01_reward_shaping.json"),
    "settings_in_force.json",
    ".summary/1/events.out.tfevents.1700000000.host.12",
    "checkpoint_p0/.replay.npz.0123abcd.partial",
    "checkpoint_p0/checkpoint_temp",
    "checkpoint_p0/replay.npz",
    "checkpoint_p0/milestones/checkpoint_000000001_8.pth",
    "checkpoint_p0/set_aside/checkpoint_000000099_999.2.pth",
    "checkpoint_p0/set_aside/replay.npz",
    "checkpoint_p0/set_aside/replay.2.npz",
    "checkpoint_p1/best_000000001_8_reward_-1.500.pth",
    "diagnostics/step_8/returns.png",
    "diagnostics/p1/.step_8.partial/latents.png",
    "robots/0123456789abcdef.npz",
)
USERS = (
    *("pup.urdf", "cfg.json", "policy.onnx", "best_temp", "meshes/leg.stl", "bundle/run.py"),
    ".summary/1/notes.txt",
    "checkpoint_p0/.notes.partial",
    "checkpoint_p0/checkpoint_template.txt",
    "checkpoint_p0/checkpoint_good.pth",
    "checkpoint_p0/favourites/checkpoint_000000001_8.pth",
    "checkpoint_p0/set_aside/why.txt",
    "diagnostics/step_8/annotated.png",
    "env_code/0123456789ab-mine.py",
    "robots/pup.npz",
)


def start(folder, behavior):
    with contextlib.closing(RunDirectory(folder)) as directory:
        directory.inspect(behavior)
        directory.claim(behavior)


def names(folder):
    return {path.name for path in folder.iterdir()} - {".lock", ".bystanders.json"}


def fill(folder, files):
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix() for path in paths} - {".lock", "sf_log.txt"}


def keep_a_copy(run):
    """It records the pup's URDF as a run does, and returns the copy."""
    data = PUP.read_bytes()
    record = env_record.Record(0, str(PUP), {str(PUP): hashlib.sha256(data).hexdigest()})
    (copy := run / "env_code" / record.copy_of(str(PUP))).parent.mkdir(exist_ok=True)
    copy.write_bytes(data)
    env_record.write(run, [record])
    return copy


@pytest.mark.parametrize("behavior", ["resume", "restart", "overwrite"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("config.json", '{"my": "settings"}'),
        ("config.json", '{"env": "production", "algo": "gzip"}'),
        ("config.json", "// not even JSON"),
        ("cfg.json", "{}"),
        (".lock", "pid=1"),
        ("git.diff", "my patch"),
        ("diagnostics/step_1/scan.png", "mine"),
    ],
)
def test_a_folder_is_no_run_for_a_files_name(tmp_path, disk, capfd, behavior, name, text):
    (path := tmp_path / "app" / name).parent.mkdir(parents=True)
    path.write_text(text)
    (tmp_path / "app/thesis.txt").write_text("years")
    before = disk()
    flags = [f"--train_dir={tmp_path}", "--experiment=app", f"--restart_behavior={behavior}"]
    assert train.main([*flags, "--env=walker2d", "--train_for_env_steps=0"]) == 2
    assert world_model.main(["train", *flags, f"--dataset={DATA}/world_model_1/data"]) == 2
    assert capfd.readouterr().err.count("is not an experiment") == 2
    assert disk() == before


@pytest.mark.parametrize("name", ["config.json", "cfg.json"])
def test_sample_factorys_folder_is_a_run_before_its_first_checkpoint(tmp_path, name):
    (tmp_path / name).write_text(json.dumps(SAMPLE_FACTORYS))
    assert config_file.read(tmp_path).values["gamma"] == 0.9
    start(tmp_path, "overwrite")
    assert not names(tmp_path)


def test_a_runs_damaged_config_can_be_set_aside_and_a_foreign_one_is_not_replaced(run):
    (run / "config.json").write_text('{"my": "settings"}')
    with pytest.raises(UsageError, match="not a run's"):
        config_file.read(run)
    (run / "config.json").write_text('{"sf_brax_ver')
    start(run, "restart")
    assert names(run.with_name("walker2d_old0001")) == {"config.json", "checkpoint_p0"}


def test_what_was_there_before_the_run_outlives_it(tmp_path):
    (tmp_path / "thesis.txt").write_text("years")
    start(tmp_path, "resume")
    sample = DATA / "bystanders_1/.bystanders.json"
    assert (tmp_path / sample.name).read_bytes() == sample.read_bytes()
    for _ in range(2):
        shutil.copytree(DATA / "format_1", tmp_path, dirs_exist_ok=True)
        start(tmp_path, "resume")
        start(tmp_path, "overwrite")
        assert names(tmp_path) == {"thesis.txt"}


def test_only_our_own_temporaries_are_tidied_away(run):
    for name in (".notes.partial", ".config.json.0123abcd.partial"):
        (run / name).touch()
    start(run, "resume")
    assert names(run) == {"config.json", "checkpoint_p0", ".notes.partial"}


@pytest.mark.parametrize("inner", ["format_1", "world_model_1/data", "manifest_1"])
def test_overwrite_spares_other_work_inside_the_run(run, inner):
    shutil.copytree(DATA / inner, run / "deep/down")
    start(run, "overwrite")
    assert files_in(run) == {f"deep/down/{name}" for name in files_in(DATA / inner)}


def test_overwrite_deletes_all_that_a_run_wrote(run):
    fill(run, [*OURS, "sf_log.txt"])
    keep_a_copy(run)
    start(run, "overwrite")
    assert not names(run)


def test_overwrite_keeps_the_users_files_at_any_depth_and_a_later_job_can_start(run):
    fill(run, [*OURS, *USERS])
    keep_a_copy(run)
    (run / "empty").mkdir()
    start(run, "overwrite")
    assert files_in(run) == set(USERS) and (run / "empty").is_dir()
    shutil.rmtree(run / "checkpoint_p0")
    start(run, "resume")  # as a sweep's job does, which finds `diagnostics` and no config


def test_overwrite_keeps_a_copy_that_was_edited_and_refuses_a_foreign_config(run):
    (copy := keep_a_copy(run)).write_text("edited")
    (run / "config.json").write_text('{"my": "settings"}')
    with pytest.raises(UsageError, match="not a run's"):
        start(run, "overwrite")
    (run / "config.json").write_text('{"sf_brax_ver')
    start(run, "overwrite")
    assert files_in(run) == {f"env_code/{copy.name}"}


def test_overwrite_follows_no_link_and_the_new_run_finds_nothing_old_behind_one(run, tmp_path):
    (disk := tmp_path / "scratch").mkdir()
    fill(disk, ["robots/0123456789abcdef.npz"])
    (run / "checkpoint_p0").rename(disk / "checkpoint_p0")
    for name in ("checkpoint_p0", "robots"):
        (run / name).symlink_to(disk / name)
    before = files_in(disk)
    start(run, "overwrite")
    assert files_in(disk) == before and not checkpoint_files.every(run)
    assert (run / "checkpoint_p0_old0001").is_symlink() and (run / "robots").is_symlink()


def test_a_users_robots_folder_is_in_no_runs_way(tmp_path):
    fill(tmp_path, ["robots/pup.urdf"])
    start(tmp_path, "resume")
    shutil.copytree(DATA / "format_1", tmp_path, dirs_exist_ok=True)
    start(tmp_path, "overwrite")
    assert files_in(tmp_path) == {"robots/pup.urdf", ".bystanders.json"}


def test_overwrite_is_refused_only_if_it_would_delete_the_env(run):
    def check(robot, behavior):
        typed = {"train_dir": str(run.parent), "experiment": run.name}
        typed |= {"env": f"velocity:{robot}", "restart_behavior": behavior}
        own_files.check_inputs_survive(resolve(typed))

    copy = keep_a_copy(run)
    with pytest.raises(UsageError, match=r"--env names .*env_code.*would delete"):
        check(copy, "overwrite")
    check(copy, "resume")
    check(shutil.copy(PUP, run), "overwrite")


def test_outdated_plots_go_and_the_users_files_among_them_stay(run):
    ours = [f"diagnostics/step_{step}/{name}" for step in (1, 2) for name in own_files.PLOTS]
    fill(run, [*ours, "diagnostics/step_2/annotated.png"])
    listener = Diagnostics(run, lambda policy, step: "")
    listener._prune()
    assert names(run / "diagnostics") == {"step_2"}
    assert files_in(run / "diagnostics") == {"step_2/annotated.png"}

    plotter = SimpleNamespace(call=lambda *args: {"returns.png": b"new"})
    listener._draw(plotter, (0, 2), None)
    assert files_in(run / "diagnostics") == {"step_2/annotated.png", "step_2/returns.png"}
    assert names(run / "diagnostics") == {"step_2"}


def test_every_plot_is_known_as_the_runs(monkeypatch):
    from sf_brax.tools.listeners import diagnostics_plots
    from sf_brax.world_model import plots

    drawn = set()
    for module, plotter in ((diagnostics_plots, "Plotter"), (plots, "WorldModelPlotter")):
        monkeypatch.setattr(module, "as_pngs", lambda figures, *args: figures)
        drawn.update(getattr(module, plotter)().draw(None, ""))
    assert drawn == set(own_files.PLOTS)


def test_after_real_training_overwrite_leaves_only_the_users_file(train_alone, tmp_path):
    train_alone(train_for_env_steps=1000, save_best_after=0, save_milestones_sec=1).succeed()
    fill(run := tmp_path / "walker2d", ["checkpoint_p0/notes.txt"])
    start(run, "overwrite")
    assert files_in(run) == {"checkpoint_p0/notes.txt"}


def test_a_dataset_is_no_run_for_its_lock(tmp_path):
    shutil.copytree(DATA / "world_model_1/data", tmp_path / "data")
    (tmp_path / "data/.lock").write_text("process 1 on host")
    with pytest.raises(UsageError, match="is not an experiment"):
        start(tmp_path / "data", "overwrite")


def test_a_checkpoint_that_was_set_aside_is_never_replaced(run):
    for text in "abc":
        (run / "checkpoint_p0/checkpoint_000000099_999.pth").write_text(text)
        checkpoint_files.newest(run).set_aside_passed_over()
    kept = [path.read_text() for path in (run / "checkpoint_p0/set_aside").iterdir()]
    assert sorted(kept) == ["a", "b", "c"]


def test_checkpoints_without_a_config_are_announced_and_no_world_models_to_replace(run, capfd):
    (run / "config.json").unlink()
    flags = [f"--train_dir={run.parent}", "--experiment=walker2d"]
    assert train.main([*flags, "--env=walker2d", "--train_for_env_steps=1"]) == 0
    assert "has checkpoints but no config.json" in capfd.readouterr().err
    assert world_model.main(["train", *flags, f"--dataset={DATA}/world_model_1/data"]) == 2
    assert "would replace them" in capfd.readouterr().err
