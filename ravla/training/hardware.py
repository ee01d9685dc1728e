"""Where a run computes, from the user's settings and from what torchrun or SLURM started."""

import os
from dataclasses import dataclass

import torch
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from ravla.config import TrainerConfig
from ravla.core.devices import choose_device, fast_dtype
from ravla.core.errors import ConfigError
from ravla.core.processes import rank_and_count

RENDEZVOUS = ("MASTER_ADDR", "MASTER_PORT", "NODE_RANK")


@dataclass(frozen=True)
class Hardware:
    accelerator: str
    devices: int | list[int]  # on each node
    nodes: int
    processes: int
    environment: ClusterEnvironment

    @classmethod
    def of(cls, settings: TrainerConfig, device_name: str) -> "Hardware":
        """Raises if `settings`, `train.device` and the launcher disagree."""
        accelerator, devices = _accelerator(settings, device_name)
        if devices in ("auto", -1):
            devices = torch.cuda.device_count() if accelerator == "cuda" else None
        each, launched = len(devices) if isinstance(devices, list) else devices, rank_and_count()[1]
        if launched == 1 and "RANK" not in os.environ:
            nodes = settings.num_nodes or 1
            if nodes > 1 and not all(name in os.environ for name in RENDEZVOUS):
                raise ConfigError(
                    f"Got trainer.num_nodes={nodes}, but no other node can be found. "
                    f"Start with torchrun or srun, or set {', '.join(RENDEZVOUS)} on each node."
                )
            return cls(accelerator, devices or 1, nodes, nodes * (each or 1), LightningEnvironment())
        environment: ClusterEnvironment
        if "RANK" in os.environ:
            nodes = launched // int(os.environ.get("LOCAL_WORLD_SIZE", launched))
            environment = TorchElasticEnvironment() if TorchElasticEnvironment.detect() else LightningEnvironment()
        else:  # Lightning's requeueing knows of one stage only
            nodes, environment = int(os.environ.get("SLURM_NNODES", 1)), SLURMEnvironment(auto_requeue=False)
        if each not in (None, launched // nodes) or settings.num_nodes not in (None, nodes):
            raise ConfigError(
                f"The launcher started {launched // nodes} process(es) on each of {nodes} node(s), and the settings "
                "ask for other numbers. Leave out trainer.devices, trainer.num_nodes and any number in --device."
            )
        return cls(accelerator, devices or launched // nodes, nodes, launched, environment)

    @property
    def usual_precision(self) -> str:
        return "bf16-mixed" if fast_dtype(torch.device(self.accelerator)) == torch.bfloat16 else "32-true"

    def precision(self, asked: str) -> str:
        if asked == "16-mixed" and self.accelerator == "cpu":
            raise ConfigError("Got trainer.precision=16-mixed, which needs a GPU. On a CPU use bf16-mixed or 32-true.")
        return {"auto": self.usual_precision, "32": "32-true", "bf16": "bf16-mixed"}.get(asked, asked)


def _accelerator(settings: TrainerConfig, device_name: str) -> tuple[str, int | list[int] | None]:
    """The kind of device, and `trainer.devices` or the number in `train.device`."""
    asked = settings.accelerator
    kind = choose_device(device_name if device_name != "auto" or asked == "gpu" else asked).type
    if asked not in ("auto", kind) and (asked != "gpu" or kind == "cpu"):
        raise ConfigError(f"Got trainer.accelerator={asked}, but the device is {kind}. Leave it or --device out.")
    if kind != "cuda" or ":" not in device_name:
        return kind, settings.devices
    if settings.devices is not None:
        raise ConfigError(f"Got both the device {device_name} and trainer.devices={settings.devices}; give only one.")
    return kind, [torch.device(device_name).index]
