import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from ttp_lightning.cli.arguments import quote_text_option


def parse_override(argument, sweeping):
    return OverridesParser.create().parse_override(quote_text_option(argument, sweeping))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("my images (2024), été", "my images (2024), été"),
        ("007", "007"),
        ("[run (1),modèle.yaml,hf:a/b]", ["run (1)", "modèle.yaml", "hf:a/b"]),
        ('["a, b",c]', ["a, b", "c"]),
        ("[]", []),
    ],
)
def test_quote_text_option_preserves_paths(text, expected):
    assert parse_override(f"generators={text}", sweeping=False).value() == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a,run (1)", ["a", "'run (1)'"]),
        ("a,[b,c]", ["a", "[b,c]"]),
        ("[a,b],c", ["[a,b]", "c"]),
        ("[a,b],[c]", ["[a,b]", "[c]"]),
    ],
)
def test_quote_text_option_allows_names_and_lists_in_one_sweep(text, expected):
    override = parse_override(f"discriminator={text}", sweeping=True)
    assert list(override.sweep_string_iterator()) == expected


def test_quote_text_option_reads_existing_bracketed_directory_as_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "[old]").mkdir()
    assert parse_override("images=[old]", sweeping=False).value() == "[old]"
