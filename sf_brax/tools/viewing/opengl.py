"""MuJoCo's renderer, in a process of its own: a graphics driver may crash, or print."""

import os
import sys
from typing import Any

import numpy as np

from sf_brax.tools.viewing.footage import Picture

_SOFTWARE = ("llvmpipe", "softpipe", "swrast", "software", "swiftshader")


class OpenGl:
    def __init__(self) -> None:
        """MuJoCo reads `MUJOCO_GL` as it is imported. EGL needs no display."""
        os.environ.setdefault("MUJOCO_GL", "cgl" if sys.platform == "darwin" else "egl")
        import mujoco
        from OpenGL import GL

        self._renderer: Any = None
        self.open(mujoco.MjModel.from_xml_string("<mujoco/>"), 16)
        self.draw({}, {})  # so that a driver fails while the tracer can still take over
        self._device = GL.glGetString(GL.GL_RENDERER).decode()

    def is_accelerated(self) -> bool:
        return not any(name in self._device.lower() for name in _SOFTWARE)

    def open(self, model: Any, size: int) -> None:
        import mujoco

        if self._renderer:
            self._renderer.close()
        self._model, self._data = model, mujoco.MjData(model)
        mujoco.mj_forward(model, self._data)
        self._renderer = mujoco.Renderer(model, size, size, max_geom=model.ngeom + 1)

    def draw(self, arrays: dict[str, Any], view: dict[str, Any]) -> Picture:
        """`arrays` replace the first rows of the data's or the model's, and `view` the camera's."""
        import mujoco

        for name, rows in arrays.items():
            owner = self._data if hasattr(self._data, name) else self._model
            getattr(owner, name)[: len(rows)] = rows
        camera = mujoco.MjvCamera()
        for name, value in view.items():
            setattr(camera, name, value)
        self._renderer.update_scene(self._data, camera)
        return np.array(self._renderer.render())
