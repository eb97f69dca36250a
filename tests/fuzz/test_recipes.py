"""Recipe files."""

from pathlib import Path

import yaml

from monte_core.training.recipes import load_recipe, with_portable_types
from support.fuzzing import as_bytes, edited, fuzz, reshaped, succeeds, text

SETTINGS = {"lr": "1e-4", "batch_size": 8, "seed": 1, "kl": 0.1}
RECIPES = [
    {"algorithm": "sft", "trainer": "mock", "settings": {**SETTINGS, "gain": 0.1}},
    {"algorithm": "grpo", "trainer": "command", "settings": {**SETTINGS, "command": "true {job}", "own": {"a": [1]}}},
]
KEYS = ["algorithm", "trainer", "settings", "teacher", "group_size", "command", "own", *SETTINGS]
SYNTAX = [
    *["&a ", "*a", "<<: ", "? ", "- ", ": ", "\n  ", "\n---\n", "|\n", "%YAML 9.9\n", '"\\U99999999"', '"\\ud83d"'],
    *[".inf", ".nan", "2024-03-01", "2024-13-01", "1:2:3", "0b_", "0o9", "~", "=", "{1: a, b: c}", "{[a]: b}", '"\\0"'],
    *(f"!!{tag} " for tag in ("int", "float", "bool", "timestamp", "binary", "set", "omap", "pairs", "str", "map")),
]


def recipe(chance):
    sample = chance.choice(RECIPES)
    match chance.randrange(3):
        case 0:
            return yaml.safe_dump(reshaped(chance, sample, KEYS), default_flow_style=chance.random() < 0.3)
        case 1:
            return edited(chance, yaml.safe_dump(sample), SYNTAX)
    pieces = [chance.choice([*SYNTAX, text(chance)]) for _ in range(chance.randint(1, 2))]
    key = chance.choice(["extra", "extra", "teacher", "max_length", "1", "null", "2024-03-01"])
    return yaml.safe_dump(sample, sort_keys=False) + f"  {key}: {''.join(pieces)}\n"


def test_a_recipe_is_loaded_or_refused(tmp_path):
    def takes(content):
        (tmp_path / "mine.yaml").write_bytes(as_bytes(content))
        return with_portable_types(load_recipe(str(tmp_path / "mine.yaml")).settings or {})

    fuzz(recipe, takes, inputs=200, share=0.15)


def test_a_recipe_is_shown_and_planned_or_refused(lab, monte):
    def takes(content):
        Path("mine.yaml").write_bytes(as_bytes(content))
        train = ["train", "x", "--recipe", "mine.yaml", "--source", "train", "--steps", 1, "--from-base", "--dry-run"]
        return succeeds(monte, "recipe", "show", "mine.yaml") | succeeds(monte, *train)

    lab.init().eval()
    fuzz(recipe, takes, inputs=20, share=0.05)
