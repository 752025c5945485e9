"""Playground's envs, and the settings of Brax's PPO that Playground 0.2 publishes for each."""

from dataclasses import dataclass, replace


@dataclass(frozen=True, kw_only=True)
class Published:
    """One env's settings. Defaults are the control suite's, or Brax's where Playground has none."""

    frames: int = 60_000_000
    episode_length: int = 1000
    action_repeat: int = 1
    agents: int = 2048
    rollout: int = 30
    minibatch_rollouts: int = 1024
    minibatches: int = 32
    epochs: int = 16
    gamma: float = 0.995
    reward_scale: float = 10.0
    learning_rate: float = 1e-3
    entropy: float = 1e-2
    clip: float = 0.3
    max_grad_norm: float = 0.0
    actor: tuple[int, ...] = (32,) * 4
    critic: tuple[int, ...] = (256,) * 5
    critic_obs: tuple[str, ...] = ()  # if the env has a privileged group that the critic ignores
    randomised: bool = False  # whether Playground has a randomiser for it
    assets: tuple[str, ...] = ()  # the folders of MuJoCo Menagerie that it reads


_M = 1_000_000
_WIDE = (512, 256, 128)

_CONTROL = Published()
_CONTROL_LONG = replace(_CONTROL, frames=100 * _M)
_CONTROL_NEAR = replace(_CONTROL, gamma=0.95)

_ARM = Published(
    episode_length=150, rollout=10, minibatch_rollouts=512, epochs=8, gamma=0.97,
    reward_scale=1.0, entropy=2e-2, frames=20 * _M, assets=("franka_emika_panda",),
)  # fmt: skip
_ALOHA = replace(_ARM, assets=("aloha",))

_ROBOT = Published(
    frames=100 * _M, agents=8192, rollout=20, minibatch_rollouts=256, epochs=4, gamma=0.97,
    reward_scale=1.0, learning_rate=3e-4, max_grad_norm=1.0, actor=(128,) * 4,
)  # fmt: skip
_WIDE_ROBOT = replace(_ROBOT, actor=_WIDE, critic=_WIDE, randomised=True)
_GO1 = replace(_WIDE_ROBOT, assets=("unitree_go1",))
_H1 = replace(_ROBOT, assets=("unitree_h1",))
_SPOT = replace(_ROBOT, assets=("boston_dynamics_spot",))
_BIPED = replace(_WIDE_ROBOT, frames=200 * _M, clip=0.2, entropy=5e-3)
_BERKELEY = replace(_BIPED, frames=150 * _M, assets=("berkeley_humanoid",))
_HAND = replace(_WIDE_ROBOT, rollout=40, max_grad_norm=0.0, episode_length=500)


def _each(published: Published, *names: str) -> dict[str, Published]:
    return dict.fromkeys(names, published)


def _terrains(robot: str, published: Published) -> dict[str, Published]:
    return _each(published, f"{robot}JoystickFlatTerrain", f"{robot}JoystickRoughTerrain")


PUBLISHED: dict[str, Published] = {
    **_each(_CONTROL, "CartpoleBalance", "CartpoleBalanceSparse", "CartpoleSwingup"),
    **_each(_CONTROL, "CartpoleSwingupSparse", "CheetahRun", "FingerTurnEasy", "FingerTurnHard"),
    **_each(_CONTROL, "FishSwim", "HopperHop", "HopperStand", "HumanoidRun", "HumanoidStand"),
    **_each(_CONTROL, "HumanoidWalk", "PendulumSwingup", "PointMass", "ReacherEasy"),
    **_each(_CONTROL, "ReacherHard", "WalkerStand", "WalkerWalk"),
    **_each(_CONTROL_LONG, "AcrobotSwingup", "AcrobotSwingupSparse", "SwimmerSwimmer6"),
    **_each(_CONTROL_LONG, "WalkerRun"),
    **_each(_CONTROL_NEAR, "BallInCup", "FingerSpin"),
    "ApolloJoystickFlatTerrain": replace(_BIPED, randomised=False, assets=("apptronik_apollo",)),
    "BarkourJoystick": replace(_ROBOT, assets=("google_barkour_vb",)),
    **_terrains("BerkeleyHumanoid", _BERKELEY),
    **_terrains("G1", replace(_BIPED, assets=("unitree_g1",))),
    **_terrains("Go1", replace(_GO1, frames=200 * _M)),
    "Go1Getup": replace(_GO1, frames=50 * _M, episode_length=300),
    **_each(replace(_GO1, episode_length=500), "Go1Handstand", "Go1Footstand"),
    **_each(_H1, "H1InplaceGaitTracking", "H1JoystickGaitTracking"),
    "Op3Joystick": replace(_ROBOT, assets=("robotis_op3",)),
    "SpotFlatTerrainJoystick": replace(_SPOT, critic_obs=("state",)),
    "SpotJoystickGaitTracking": _SPOT,
    "SpotGetup": replace(_SPOT, episode_length=300),
    **_terrains("T1", replace(_BIPED, assets=("booster_t1",))),
    "AlohaHandOver": replace(
        _ALOHA, frames=100 * _M, episode_length=250, rollout=15, max_grad_norm=1.0, actor=(256,) * 3
    ),
    "AlohaSinglePegInsertion": replace(
        _ALOHA, frames=150 * _M, episode_length=1000, action_repeat=2, agents=1024, rollout=40,
        learning_rate=3e-4, entropy=1e-2, actor=(256,) * 4,
    ),
    **_each(_ARM, "PandaPickCube", "PandaPickCubeOrientation"),
    "PandaOpenCabinet": replace(_ARM, frames=40 * _M),
    "PandaPickCubeCartesian": replace(
        _ARM, frames=5 * _M, episode_length=200, agents=1024, minibatch_rollouts=256,
        minibatches=8, reward_scale=0.1, learning_rate=5e-4, entropy=7.5e-3, max_grad_norm=1.0,
        actor=(256, 256),
    ),
    "PandaRobotiqPushCube": replace(
        _ARM, frames=1800 * _M, episode_length=3000, action_repeat=4, agents=8192, rollout=100,
        gamma=0.994, learning_rate=6e-4, entropy=1e-2, actor=(64,) * 4,
        assets=("franka_emika_panda", "robotiq_2f85_v4"),
    ),
    "LeapCubeReorient": replace(
        _HAND, frames=200 * _M, episode_length=1000, gamma=0.99, assets=("leap_hand",)
    ),
    "LeapCubeRotateZAxis": replace(_HAND, assets=("leap_hand",)),
    "AeroCubeRotateZAxis": replace(_HAND, frames=300 * _M, assets=("tetheria_aero_hand_open",)),
}  # fmt: skip
