"""Training, resuming, adapting and evaluating, and what each refuses."""

import json
import re
import shutil
import signal
from pathlib import Path

import pytest
import torch

from benchmarks.harness import scalars
from sf_brax import inspect_run, launch, train
from tests.world_model.conftest import RECORDING, TINY

STORED = Path(__file__).parent.parent / "data" / "world_model_1"


def test_it_learns_plots_and_is_read_by_inspect_run(data, call, tmp_path, capfd):
    flags = TINY | {"epochs": 4, "eval_every_steps": 40, "diagnostics": True}
    call("train", dataset=data, experiment="model", **flags)
    folder, tags = tmp_path / "model", scalars(tmp_path / "model")
    for split in ("train", "test"):
        weights = {"latent_dynamics": 4, "reward": 1, "value": 2, "action": 2}
        last = {tag: points[-1][1] for tag, points in tags.items()}
        for name, weight in weights.items():
            assert last[f"{split}/{name}"] == pytest.approx(
                weight * last[f"{split}/{name}_unweighted"]
            )
        assert last[f"{split}/loss"] == pytest.approx(sum(last[f"{split}/{x}"] for x in weights))
        assert last[f"{split}/loss"] < tags[f"{split}/loss"][0][1]
    assert {"train/lr", "train/grad_norm", "perf/dataloader_wait_frac"} <= tags.keys()
    kept = [path.stem.rpartition("_")[2] for path in sorted(folder.glob("checkpoint_p0/*"))]
    assert len(kept) == 5
    assert {path.name for path in folder.glob("diagnostics/*")} <= {f"step_{x}" for x in kept}
    assert (folder / f"diagnostics/step_{kept[-1]}/latents.png").read_bytes().startswith(b"\x89PNG")
    assert "is finished" in call("train", experiment="model")[1]

    scores = json.loads(call("evaluate", experiment="model", json=True, episodes=3)[0])
    assert scores["reward_r2"]["model"] == pytest.approx(last["eval/reward_r2"], abs=1e-4)
    assert scores["reward_r2"]["model"] > 0.5 > 0.01 > scores["reward_r2"]["mean"]
    error = scores["latent_rollout_error/h5"]
    assert error["model"] < error["unmoving"]
    assert scores["value_pearson_r"]["mean"] is None
    assert len(set(scores["return"].values())) == 3
    still, _ = call("evaluate", experiment="model", episodes=3, plan_stddev=0)
    planner, action_head, _ = re.search(r"\| return \| (.*) \|", still)[1].split(" | ")
    assert planner == action_head

    assert inspect_run.main([f"--run={folder}"]) == 0
    report = capfd.readouterr().out
    assert "sf_brax world model" in report.replace("\\", "")
    assert "eval/latent_rollout_error/h5" in report.replace("\\", "")
    assert train.main([f"--train_dir={tmp_path}", "--experiment=model"]) == 2
    assert "holds a world model, not a policy" in capfd.readouterr().err


def test_sigterm_saves_and_the_resume_is_exact(data, command, call, tmp_path, latest, differences):
    flags = TINY | {"dataset": data, "epochs": 8, "eval_every_steps": 30}
    run = command("sf_brax.world_model train", flags | {"train_dir": tmp_path, "experiment": "cut"})
    run.wait_for("Eval at step")
    run.process.terminate()
    assert run.wait() == 128 + signal.SIGTERM
    stopped = latest("cut")["train_step"]
    assert stopped == int(re.findall(r"Step (\d+) of", run.log)[-1])
    call("train", **flags, experiment="whole")
    call("train", experiment="cut", dataset=data.rename(tmp_path / "moved"))
    assert stopped < latest("cut")["train_step"]
    assert differences(latest("cut"), latest("whole")) == []


def test_only_the_dynamics_adapt_to_weaker_motors(data, call, tmp_path, latest):
    call("train", **TINY | {"epochs": 4}, dataset=data, experiment="model")
    call("record", **RECORDING, output=tmp_path / "weak", motor_strength=0.3)
    flags = {name: value for name, value in TINY.items() if not name.endswith("t_size")}
    flags |= {"dataset": tmp_path / "weak", "init_from": "model", "only": "dynamics"}
    _, log = call("train", **flags, experiment="adapted")
    before, after = map(float, re.search(r"was (\S+) before .* now (\S+)", log).groups())
    assert after < 0.9 * before
    old, new = (latest(name)["model"] for name in ("model", "adapted"))
    changed = {name.partition(".")[0] for name in old if not torch.equal(old[name], new[name])}
    assert changed == {"dynamics"}


@pytest.mark.slow
def test_a_sweep_of_world_models(data, tmp_path, capfd, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = "\n".join(f"{k} = {json.dumps(v)}" for k, v in TINY.items() if k != "latent_size")
    text = f'module = "sf_brax.world_model"\n[flags]\ndataset = "data"\n{flags}\n'
    Path("models.toml").write_text(f"{text}[grid]\nlatent_size = [4, 8]\n")
    assert launch.main(["--run=models.toml", "--epochs=0"]) == 2
    assert launch.main(["--run=models.toml", "--epochs=1", "--pause_between=0"]) == 0
    assert re.search(r"01_models_l.siz_8 +finished +\d\d ", capfd.readouterr().out)
    assert inspect_run.main(["--run=train_dir/models"]) == 0
    assert "The highest mean value_r2 is that of latent_size=" in capfd.readouterr().out.replace(
        "\\", ""
    )


def test_what_version_1_stored_still_opens(call, tmp_path, latest):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    flags = {"experiment": "model", "dataset": tmp_path / "data"}
    scores = json.loads(call("evaluate", **flags, episodes=0, json=True)[0])
    for name, then in json.loads((STORED / "scores.json").read_text()).items():
        assert scores[name]["model"] == pytest.approx(then, rel=1e-3, abs=1e-5)
    steps = latest("model")["train_step"]
    call("train", **flags, epochs=2)
    assert latest("model")["optimizer"]["state"][0]["step"] == 2 * steps


def flip(path):
    content = bytearray(path.read_bytes())
    content[-100] ^= 1
    path.write_bytes(content)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


SHARD, MANIFEST = "data/000000_train.npy", "data/manifest.json"
NEW = "train --experiment=new --dataset=data"


@pytest.mark.parametrize(
    ("harm", "words", "message"),
    [
        (lambda: flip(Path(SHARD)), NEW, "000000_train.npy is damaged: its checksum"),
        (lambda: Path(SHARD).unlink(), NEW, "000000_train.npy is damaged: no such file"),
        (lambda: Path(SHARD).write_bytes(Path(SHARD).read_bytes()[:900]), NEW, "is cut short"),
        (lambda: edit(Path(MANIFEST), '"version": 1', '"version": 2'), NEW, "needs a newer"),
        (lambda: edit(Path(MANIFEST), "000000_train", "../x"), NEW, "not a plain file name"),
        (lambda: edit(Path(MANIFEST), '"crc32"', '"crc"'), NEW, "unknown key 'crc'"),
        (lambda: edit(Path(MANIFEST), '"motor_strength"', '"m"'), NEW, "'m'"),
        (None, f"{NEW} --horizon=40", "too little data for one window"),
        (None, f"{NEW} --only=dynamics", "needs --init_from"),
        (None, f"{NEW} --init_from=none", "no world model's checkpoint"),
        (None, f"{NEW} --init_from=model --latent_size=5", "has --latent_size=4"),
        (None, "train --experiment=new --dataset=model", "is not a dataset"),
        (None, "train --experiment=new", "--dataset is needed"),
        (
            None,
            "train --experiment=model --dataset=data --batch_size=3",
            "was trained with --batch_size",
        ),
        (
            lambda: edit(Path("model/config.json"), '"dataset_id": "', '"dataset_id": "0'),
            "train --experiment=model --dataset=data",
            "other data",
        ),
        *(
            (
                lambda: edit(Path(MANIFEST), '"env": "walker2d"', '"env": "halfcheetah"'),
                words,
                "a recording of halfcheetah",
            )
            for words in (f"{NEW} --init_from=model", "evaluate --experiment=model --dataset=data")
        ),
        (None, "record --experiment=walker2d --output=data --seed=5", "recorded with --seed=0"),
        (None, "record --experiment=walker2d --output=model", "has files but is not a dataset"),
        (None, "record --experiment=none --output=new", "There is no checkpoint"),
        (None, "record --experiment=model --output=new", "holds a world model"),
        (None, "record --output=new", "--experiment is needed"),
        (None, "trian", "Did you mean train?"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, tmp_path, monkeypatch, harm, words, message):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    if harm:
        harm()

    def disk():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before, (name, *flags) = disk(), words.split()
    _, log = call(name, code=2, **dict(flag[2:].split("=") for flag in flags))
    assert message in log
    assert disk() == before
