"""The target schedule, the row-wise optimizer state and the step of a many-target run."""

from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch_lightning.callbacks import Timer

from tests.unit.models.test_conditioned_generator import OperatorRecorder, create_perturber
from ttp_lightning.core.budget import Budget
from ttp_lightning.core.classes import get_class_table
from ttp_lightning.core.errors import Unavailable, UserError
from ttp_lightning.data.splits import DataPaths
from ttp_lightning.losses.classification import CrossEntropy
from ttp_lightning.losses.objective import Objective
from ttp_lightning.models.ensemble import Ensemble
from ttp_lightning.models.frozen import FrozenModel
from ttp_lightning.storage.generator_file import TrainedGenerator
from ttp_lightning.training.active_rows import ActiveRows
from ttp_lightning.training.module import Recipe
from ttp_lightning.training.multi_target_module import MultiTargetModule
from ttp_lightning.training.optimizer import AdamRecipe
from ttp_lightning.training.run_targets import RunTargets, resolve_run_targets
from ttp_lightning.training.schedule import Schedule
from ttp_lightning.training.target_groups import TargetGroups
from ttp_lightning.training.target_images import select_images_for_targets, split_by_target

CLASSES = tuple(get_class_table().targets)


@given(target_count=st.integers(1, 200), max_size=st.integers(1, 70), seed=st.integers(0, 9))
def test_each_cycle_trains_every_target_once(target_count, max_size, seed):
    groups = TargetGroups(target_count, max_size, seed)
    for first_step in (0, 3 * len(groups)):
        steps = range(first_step, first_step + len(groups))
        members = [groups.get_members(groups.get_group_index(step)) for step in steps]
        assert sorted(index for group in members for index in group) == list(range(target_count))
        assert max(map(len, members)) == len(groups.get_members(0)) <= max_size
    first_group = groups.get_members(groups.get_group_index(0))
    assert groups.count_untrained_targets(1) == target_count - len(first_group)


def test_each_row_follows_its_own_adam():
    full, groups = create_perturber(5, width=0), TargetGroups(5, 2, seed=0)
    table = full.generator.gate.gains
    references = [row.detach().clone().requires_grad_() for row in table]
    optimizers = [torch.optim.Adam([row], lr=0.1) for row in references]
    active = ActiveRows(full, 2)
    gains = active.perturber.generator.gate.gains
    optimizer = torch.optim.Adam([gains], lr=0.1, fused=True)
    for step in range(11):
        group_index = groups.get_group_index(step)
        rows = torch.tensor(groups.get_members(group_index))
        active.load_rows(rows)
        active.select_optimizer_state(optimizer, group_index)
        gains.grad = torch.randn_like(gains)
        for row, gradient in zip(rows, gains.grad, strict=False):
            references[row].grad = gradient.clone()
            optimizers[row].step()
        optimizer.step()
        active.store_rows(rows)
    torch.testing.assert_close(table.detach(), torch.stack(references).detach())


def create_module(target_count, group_size):
    network = torch.nn.Sequential(
        torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, len(CLASSES))
    )
    targets, counts = CLASSES[::-1][:target_count], [1 + i % 3 for i in range(target_count)]
    # Each output row holds the class of its target.
    outputs = torch.tensor([t.index for t in targets]).repeat_interleave(torch.tensor(counts))
    objective = Objective({"cross_entropy": CrossEntropy("plain")})
    return MultiTargetModule(
        create_perturber(target_count),
        Ensemble([FrozenModel(network, "mean", (0.0,) * 3, (1.0,) * 3)]),
        [outputs[:, None].float()],
        Recipe(objective, AdamRecipe(0.1), Budget(16)),
        Schedule(1, Timer()),
        targets=RunTargets(targets, targets),
        groups=TargetGroups(target_count, group_size, seed=0),
        output_counts=counts,
        has_logits=True,
    )


def create_batch(batch_size):
    pixels = torch.randint(256, (batch_size, 3, 16, 16), dtype=torch.uint8)
    draws = torch.randint(50, (batch_size,))
    return {"index": 0, "views": {"plain": pixels}, "side_length": 16, "target_rows": draws}


def test_each_image_gets_row_class_and_outputs_of_one_target():
    module = create_module(target_count=7, group_size=3)
    module._load_group(1)
    output_rows, classes, active_rows = module._select_targets(create_batch(12))
    assert Counter(classes.tolist()) == {998: 6, 995: 6}
    assert module.target_outputs[0][output_rows, 0].tolist() == classes.tolist()
    active, full = module.trained_perturber.generator, module.perturber.generator
    assert torch.equal(active.conditioning[active_rows], full.conditioning[999 - classes])


def test_step_cost_is_independent_of_target_count():
    def record_step(target_count, batch_size):
        module, batch = create_module(target_count, 2), create_batch(batch_size)
        optimizer = module.configure_optimizers()
        with OperatorRecorder() as recorder:
            module._load_group(0)
            module.compute_metrics(batch)["loss"].backward()
            optimizer.step()
        gradient_size = sum(p.grad.numel() for p in module.parameters() if p.grad is not None)
        return recorder.names, gradient_size

    names, gradient_size = record_step(target_count=4, batch_size=8)
    assert (names, gradient_size) == record_step(target_count=1000, batch_size=32)
    assert "aten._local_scalar_dense.default" not in names


def test_init_keeps_stored_targets_and_trains_added_ones():
    a, b, c = CLASSES[:3]
    init = TrainedGenerator(create_perturber(2), None, Budget(16), "ttp_multi", (), targets=(a, b))
    assert resolve_run_targets([c, a], init, True) == RunTargets((c,), (a, b, c))
    assert resolve_run_targets([b], init, True) == RunTargets((b,), (a, b))
    assert resolve_run_targets([b, a], init, True).frozen_count == 0
    with pytest.raises(UserError, match="method=ttp_multi"):
        resolve_run_targets([a], init, False)
    with pytest.raises(UserError, match="same classes"):
        resolve_run_targets(get_class_table('["cat", "dog"]').targets, init, True)


def test_scored_targets_are_bounded_and_never_an_images_own_class():
    targets = RunTargets(CLASSES, CLASSES)
    assert [target.index for target in targets.scored] == list(range(0, 1000, 100))
    assigned = targets.assign_targets([CLASSES[0].wnid, None, CLASSES[0].wnid])
    assert [target.index for target in assigned] == [100, 100, 200]


def test_all_selects_every_class_unless_one_has_that_name():
    assert get_class_table().resolve_all("all") == list(CLASSES)
    assert len(get_class_table('["cat", "dog"]').resolve_all(["all"])) == 2
    assert [each.wnid for each in get_class_table('["aml", "all"]').resolve_all("all")] == ["all"]


def test_several_targets_get_own_images_and_share_all_sources(imagenet):
    paths, targets = DataPaths(root=str(imagenet)), [CLASSES[555], CLASSES[99]]
    images = select_images_for_targets(paths, targets, None, 1, seed=0)
    assert len(images.sources) == 6
    labels = [[s.wnid for s in each.samples] for each in split_by_target(images.targets, targets)]
    assert labels == [[target.wnid] for target in targets]
    with pytest.raises(Unavailable, match=r"no images of 1 target: 1 \(goldfish\)"):
        select_images_for_targets(paths, [*targets, CLASSES[1]], None, 1, seed=0)
