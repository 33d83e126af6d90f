from hydra import compose, initialize_config_dir
from hydra.utils import instantiate

from hydra_plugins.ttp_lightning_launcher import ProcessLauncher
from ttp_lightning.config.loading import get_config_directory


def test_process_launcher_indexes_visible_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6,7")
    environments = ProcessLauncher(jobs=1, gpus=[0, 2]).slot_environments
    assert [environment["CUDA_VISIBLE_DEVICES"] for environment in environments] == ["4", "7"]


def test_slurm_launcher_requests_one_task_per_rank():
    overrides = ["hydra/launcher=slurm", "trainer.devices=4", "+trainer.num_nodes=2"]
    with initialize_config_dir(str(get_config_directory()), version_base="1.3"):
        launcher = compose("train", overrides, return_hydra_config=True).hydra.launcher
    parameters = instantiate(launcher).params
    assert [parameters[name] for name in ("nodes", "tasks_per_node", "gpus_per_node")] == [2, 4, 4]
    assert parameters["max_num_timeout"] > 0
