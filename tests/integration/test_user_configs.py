"""Hydra's features on top of the defaults that the schema registers."""

from pathlib import Path

import yaml


def test_config_dir_provides_method_and_preset(run_command):
    for group in ("method", "preset"):
        Path("configs", group).mkdir(parents=True)
    Path("configs/method/custom.yaml").write_text("defaults: [ttp, _self_]\nname: custom")
    Path("configs/preset/small.yaml").write_text("# @package _global_\ndata: {size: 32}\nseed: 3")
    overrides = ("method=custom", "preset=small", "seed=4", "+method.reuse=2")
    result = run_command("train", *overrides, "--config-dir", "configs", "--cfg", "job")
    config = yaml.safe_load(result.stdout)
    assert [config["method"][key] for key in ("name", "epochs", "reuse")] == ["custom", 20, 2]
    assert (config["data"]["size"], config["data"]["limit"], config["seed"]) == (32, 1000, 4)


def test_reproduce_finds_method_on_users_search_path(run_command):
    Path("configs/method").mkdir(parents=True)
    Path("configs/method/custom.yaml").write_text("defaults: [ttp_fast, _self_]\nname: custom")
    overrides = ("experiment=figure3", "dry_run=true", "method=custom")
    result = run_command("reproduce", *overrides, "hydra.searchpath=[file://configs]")
    assert "Ours (custom)" in result.stdout
