"""Records for the tests of reports."""

from ttp_lightning.core.digest import compute_digest
from ttp_lightning.storage.records import Record

DEFAULT_FIELDS = {
    **{"attack": "ttp", "target": 555, "target_name": "fire engine", "defense": "none", "eps": 16},
    **{"victim": "densenet121.tv_in1k", "protocol": "all_source", "precision": "fp32"},
    **{"white_box": False, "discriminators": ["resnet50.tv_in1k"], "variant": {}, "sample": "all"},
    **{"generator": "a", "generator_digest": "a", "victim_digest": "v"},
    **{"images": "val", "images_digest": "i", "n": 100, "hits": 10},
    **{"labelled": 100, "clean_correct": 70, "undefended_correct": 70},
}
UNLABELLED = {"labelled": 0, "clean_correct": None, "undefended_correct": None}


def create_record(**fields):
    return Record(**DEFAULT_FIELDS | fields)


def create_run_record(seed=0, options=None, recipe="r", target=555, **fields):
    """Return the record of a generator that only these arguments identify."""
    variant = {"seed": seed, "recipe": recipe} | ({} if options is None else {"options": options})
    name = compute_digest([variant, target])
    defaults = {"generator": name, "generator_digest": name, "variant": variant, "target": target}
    return create_record(**defaults | fields)
