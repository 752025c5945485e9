"""Whatever MuJoCo reads for a model is noted, however loosely the model is written."""

import os
import random
from pathlib import Path

import mujoco
import pytest

from sf_brax.envs.model_files import noting_models

NOISE = [
    b"<!-- my robot -- v2 -->",
    b"<!-- caf\xe9 -->",
    b'<!-- file=" -->',
    b"<!-- it's <include file='gone.xml'/> -->",
    b'<custom><text name="%d" data="R&D <3"/></custom>',
    b"",
]
STARTS = [b"", b"\n <?xml version='1.0'?>", b"\xef\xbb\xbf", b"<!-- a -- b -->"]
NAMES = {"a.xml": "a.xml", "b.inc": "b.inc", "c&d": "c&amp;d", "e&copy.xml": "e&copy.xml"}
NAMES |= {"sub/é.xml": "sub/&#233;.xml", "sub/f g.XML": "sub\\f g.XML"}


def noted(load):
    found = set()
    with noting_models(found.update):
        return load(), found


def write_chain(rng):
    """Models that each include the next. The last has the only body."""
    names = ["scene.xml", *rng.sample(sorted(NAMES), 3)]
    Path("sub").mkdir()
    for index, name in enumerate(names):
        inside = '<worldbody><body name="last"/></worldbody>'
        if name != names[-1]:
            quote, equals = rng.choice("'\""), rng.choice(["=", " =\n"])
            inside = f"<include file{equals}{quote}{NAMES[names[index + 1]]}{quote}/>"
        noise = rng.choice(NOISE).replace(b"%d", b"%d" % index)
        text = b"%b<mujoco>%b%b</mujoco>" % (rng.choice(STARTS), noise, inside.encode())
        Path(name).write_bytes(text)
    return names


@pytest.mark.parametrize("seed", range(20))
def test_every_include_of_a_model_that_mujoco_loads_is_noted(seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = write_chain(random.Random(seed))
    model, found = noted(lambda: mujoco.MjModel.from_xml_path("scene.xml"))
    assert model.body("last").id == 1
    assert found == {tmp_path / name for name in names}


def test_a_link_is_noted_by_its_own_name_and_may_form_a_loop(tmp_path):
    (tmp_path / "v1.xml").write_text("<mujoco><option/></mujoco>")
    os.symlink("v1.xml", tmp_path / "current.xml")
    os.symlink(".", tmp_path / "here")
    text = '<mujoco><!-- -- --><include file="here/current.xml"/></mujoco>'
    (tmp_path / "scene.xml").write_text(text)
    _, found = noted(lambda: mujoco.MjModel.from_xml_path(str(tmp_path / "scene.xml")))
    assert tmp_path / "here/current.xml" in found and len(found) <= 3
