from pathlib import Path

import pytest

TRAIN_CASES = [
    ("", "Add target=fire_truck"),
    ("target=fire_truk", "target=555"),
    ("target=maillot", "target=639"),
    ("target=1000", "0 to 999"),
    ("target=[]", "names no class"),
    ("target=555 eps=0.06", "Use eps=15"),
    ("target=555 data.root=missing", "does not exist"),
    ("target=555 data.root=empty", "no train/ directory"),
    ("target=555 data.root=", "is empty"),
    ("target=555 data.source=missing", "does not exist"),
    ("target=555 data.source=empty", "holds no images"),
    ("target=555 data.target=empty", "holds no images"),
    ("target=555 data.val=missing", "does not exist"),
    ("target=555 data.batch_size=0", "1 or more"),
    ("target=555 discriminator=resnet5", "Did you mean resnet50"),
    ("target=555 discriminator=vit_small_patch14_dinov2.lvd142m", "data.target=DIR"),
    ("target=555 victims=[vit_base_patch16_224.augreg_in21k]", "same classes"),
    ("target=555 precision=bf16", "auto or fp32"),
    ("target=555 method=ttp_slow", "ttp_released"),
    ("target=555 method.scales=[2,1]", "must be a range"),
    ("target=555 method.generator.network=deep", "shallow or mixing"),
    ("target=555 method=ttp +method.photo_start=1", "needs a pattern generator"),
    ("target=555 method.window=2", "method.window=2 must be 1 or less"),
    ("target=555 method.warp={{zoom:0.5}}", "zoom is at least 1"),
    ("target=555 method.terms.match.view=other", "method.views lacks"),
    ("target=555 epsilon=16", "epsilon"),
    ("target=555 seed=abc", "seed"),
    ("target=555 trainer.max_time=10", "DD:HH:MM:SS"),
    ("target=555 trainer.max_time=10:00", "DD:HH:MM:SS"),
    ("target=555 trainer.max_steps=0", "1 or more"),
    ("target=555 trainer.max_stepz=5", "max_stepz"),
    ("target=555 trainer.precision=bf16-true", "precision=auto"),
    ("target=555 fusion=vote", "outputs, losses or draw"),
    ("target=555 discriminator=[]", "Name a model"),
    ("target=555 discriminator=[resnet18,moco_v2] fusion=outputs", "fusion=losses"),
    ("target=555 discriminator=[resnet18,vit_base_patch16_224.augreg_in21k]", "same classes"),
    ("target=555 discriminator=moco_v2 method=cda", "gives only features"),
    ("target=555 method=[gap,cda]", "-m method=gap,cda"),
    ("target=555 init=missing.pth", "no generator at"),
]
OTHER_CASES = [
    ("evaluate", "", "Add generators="),
    ("evaluate", "generators=empty", "holds no generator"),
    ("evaluate", "generators=truncated.safetensors", "truncated"),
    ("evaluate", "generators=text.pth", "text.pth"),
    ("evaluate", "generators={generator} target=goose", "no generator for target=goose"),
    ("evaluate", "generators={generator} eps=[16,0.06]", "8-bit levels"),
    ("evaluate", "generators={generator} data.root=missing", "does not exist"),
    ("evaluate", "generators={generator} protocol=all", "all_source or subset_source"),
    ("evaluate", "generators={generator} protocol=subset_source", "ten classes"),
    ("evaluate", "generators={generator} device=cuda:99", "no GPU"),
    ("evaluate", "generators={generator} defenses=[blur]", "jpeg_dnn, median"),
    ("evaluate", "generators={generator} defenses=[nrp]", "save it as"),
    ("evaluate", "generators={generator} victims=[vgg16_sin]", "save it as"),
    ("evaluate", "generators={generator} victims=[moco_v2]", "same classes"),
    ("evaluate", "generators={generator} trainer.max_steps=1", "devices or num_nodes"),
    ("evaluate", "attack=mim", "Add target="),
    ("evaluate", "attack=[mim,dim] target=555", "-m attack=mim,dim"),
    ("evaluate", "attack=mim target=555 attack.steps=0", "1 or more"),
    ("evaluate", "attack=aa target=555", "images of the target class"),
    ("evaluate", "attack=mim target=555 discriminator=moco_v2", "only features"),
    ("evaluate", "generators={generator} fail_above=0.5", "50% or fail_above=0.5%"),
    ("evaluate", "generators={generator} fail_above=high", "not a percentage"),
    ("evaluate", "generators={generator} victims=text.pth", "FILE.yaml"),
    ("evaluate", "generators={generator} victims=missing.yaml", "does not exist"),
    ("dashboard", "entity=null", "Add entity="),
    ("export", "", "Add generator="),
    ("report", "", "Add results="),
    ("report", "results=empty", "holds no results"),
    ("report", "results=text.pth", "does not hold results"),
    ("reproduce", "experiment=table9", "table2, table3"),
    ("reproduce", "experiment=text.pth", "not an experiment"),
    ("reproduce", "experiment=table3 rows=[PGD]", "It has GAP, CDA, Ours"),
    ("reproduce", "experiment=table3 target=1 attack.steps=2", "No row of table3"),
    ("reproduce", "experiment=table3 data.root=missing", "does not exist"),
    ("generate", "generator={generator}", "Add images="),
    ("generate", "generator={generator} images=empty", "holds no images"),
    ("generate", "generator={generator} images=empty crop=0", "crop=0"),
]


@pytest.mark.parametrize(
    ("command", "options", "remedy"), [*(("train", *case) for case in TRAIN_CASES), *OTHER_CASES]
)
def test_command_rejects_invalid_input_before_writing(
    run_failing_command, saturated_generator, command, options, remedy
):
    Path("empty").mkdir()
    Path("truncated.safetensors").write_bytes(saturated_generator.read_bytes()[:-10])
    Path("text.pth").write_text("<html>Download failed</html>")
    message = run_failing_command(
        command, *(option.format(generator=saturated_generator) for option in options.split())
    )
    assert remedy in message
    assert len(message.splitlines()) < 20
    assert not Path("outputs").exists()
