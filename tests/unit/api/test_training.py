"""The arguments of ttp.train, and its isolation from the caller's process state."""

import importlib
import logging
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hydra import compose, initialize_config_dir, version
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import JobRuntime
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

import ttp_lightning as ttp
from ttp_lightning.api.composition import compose_config, format_overrides
from ttp_lightning.api.process_state import preserve_process_state, require_current_source
from ttp_lightning.api.training import format_arguments
from ttp_lightning.config.schema import TrainSettings, read_settings

# "${" starts an interpolation and "???" marks a missing value, as on the command line.
TEXTS = st.text("ab ,=:'\"\\[]{}()~+é1.", max_size=8)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXTS,
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.sampled_from("ab"), values),
    max_leaves=6,
)


def build_settings(*overrides, **options):
    with compose_config("train", format_arguments(overrides, options)) as config:
        return read_settings(config, TrainSettings)


def test_keyword_arguments_give_the_settings_of_the_command_line():
    expected = build_settings(
        *("target=[goose,555]", "method=ttp", "out=my runs/1e3", "data.size=64", "seed=3"),
        *("trainer.max_steps=5", "trainer.gradient_clip_val=1e-5", "precision=fp32"),
        *("callbacks=[lr_monitor]", "logger=csv", "method.optimizer.lr=0.5"),
        "+method.scheduler={_target_:torch.optim.lr_scheduler.StepLR,step_size:2}",
    )
    actual = build_settings(
        "method=ttp",
        "seed=1",
        target=("goose", 555),
        out=Path("my runs/1e3"),
        data={"size": np.int64(64)},
        seed=3,
        max_steps=5,
        trainer={"gradient_clip_val": 1e-5},
        precision="fp32",
        callbacks=["lr_monitor"],
        logger="csv",
        preset=None,
        method={
            "optimizer.lr": 0.5,
            "scheduler": {"_target_": torch.optim.lr_scheduler.StepLR, "step_size": 2},
        },
    )
    assert actual == expected
    assert (actual.out, actual.trainer["max_steps"], actual.seed) == ("my runs/1e3", 5, 3)


@given(VALUES)
def test_value_survives_hydras_grammar(value):
    (override,) = format_overrides("train", {"method": {"key": value}})
    assert repr(OverridesParser.create().parse_override(override).value()) == repr(value)


@pytest.mark.parametrize(
    ("overrides", "options", "message"),
    [
        (["goose"], {}, "must be an override"),
        (["-m"], {}, "a loop for -m"),
        (["seed=0,1"], {}, "Ambiguous"),
        ([], {"targt": 1}, "targt"),
        ([], {"target": "gose"}, "Did you mean"),
        ([], {"method": "tpp"}, "(?s)method/tpp.*ttp_fast"),
        ([], {"method": ["ttp", "gap"]}, "one name"),
        ([], {"trainer": {"max_stepz": 1}}, "max_steps"),
        ([], {"data": {"a=b": 1}}, "not a valid option name"),
        ([], {"callbacks": [object()]}, "_target_"),
        ([], {"discriminator": torch.nn.Identity()}, "name or card"),
        ([], {"config_dir": "missing"}, "not a directory"),
        ([], {"method": {"generator": {"_target_": "__main__.Net"}}}, "Move it to a module"),
    ],
)
def test_train_rejects_invalid_arguments(overrides, options, message):
    with pytest.raises(ttp.UserError, match=message):
        ttp.train(*overrides, **{"target": "goose", **options})


def test_composition_preserves_the_callers_hydra_state(tmp_path, monkeypatch):
    (tmp_path / "app.yaml").write_text("defaults: [{discriminator: patch}, _self_]\nvalue: 1\n")
    store = ConfigStore.instance()
    monkeypatch.setattr(store, "repo", dict(store.repo))
    monkeypatch.setattr(HydraConfig.instance(), "cfg", None)
    store.store("patch", {"layers": 3}, group="discriminator")
    with initialize_config_dir(str(tmp_path), "app", version_base="1.2"):
        HydraConfig.instance().set_config(compose("app", return_hydra_config=True))
        settings = build_settings(target=99, discriminator="resnet18", out="${hydra:job.name}")
        assert (settings.discriminator, settings.out) == (["resnet18"], "train")
        with pytest.raises(ttp.UserError):
            build_settings(method="missing")
        assert OmegaConf.to_container(compose("app")) == {
            "discriminator": {"layers": 3},
            "value": 1,
        }
        assert HydraConfig.get().job.name == JobRuntime().get("name") == "app"
        assert str(version.getbase()) == "1.2"


def test_process_state_is_restored_and_sigint_becomes_keyboard_interrupt():
    logger = logging.getLogger("pytorch_lightning")

    def get_state():
        flags = torch.backends.cudnn.benchmark, torch.are_deterministic_algorithms_enabled()
        return torch.get_rng_state().tolist(), flags, logger.level

    expected = get_state()
    with pytest.raises(KeyboardInterrupt), torch.inference_mode(), preserve_process_state():
        assert (torch.ones(1, requires_grad=True) * 2).requires_grad
        torch.manual_seed(12345)
        torch.backends.cudnn.benchmark = not torch.backends.cudnn.benchmark
        logger.setLevel(logger.level + 1)
        raise SystemExit(130)
    assert get_state() == expected


def test_edited_module_must_be_reloaded(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    path, config = tmp_path / "edited_term.py", {"_target_": "edited_term.Term"}
    path.write_text("class Term: weight = 1\n")
    require_current_source(config)
    require_current_source(config)
    path.write_text("class Term: weight = 20\n")
    with pytest.raises(ttp.UserError, match=r"reload\(edited_term\)"):
        require_current_source(config)
    assert importlib.reload(sys.modules["edited_term"]).Term.weight == 20
    require_current_source(config)


def test_train_stays_a_function_after_its_entry_point_is_imported(monkeypatch):
    # runpy warns if the entry point is in sys.modules, so it is removed afterwards.
    monkeypatch.setitem(sys.modules, "ttp_lightning.train", None)
    del sys.modules["ttp_lightning.train"]
    importlib.import_module("ttp_lightning.train")
    assert ttp.train.__module__ == "ttp_lightning.api.training"


def test_importing_the_package_imports_no_library():
    script = "import sys, ttp_lightning; print({'torch', 'hydra', 'numpy'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
