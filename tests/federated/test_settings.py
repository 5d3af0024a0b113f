import re

import pytest
import settings_page

from rfwarden.core.errors import InputError
from rfwarden.federated.settings import Settings, recipe_settings
from rfwarden.federated.settings_validation import read_settings


def read(tmp_path, content, defaults=Settings()):  # noqa: B008 (frozen)
    path = tmp_path / "settings.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_settings(path, defaults)


@pytest.mark.parametrize(
    "text", ["[training]\nrounds = 3\n", "\ufeff[training]\r\nrounds = 3\r\n", "training.rounds = 3"]
)
def test_a_file_changes_only_what_it_names(tmp_path, text):
    paper = recipe_settings("paper", federated=True)
    expected = paper.model_dump()
    expected["training"]["rounds"] = 3
    assert read(tmp_path, text, paper).model_dump() == expected


@pytest.mark.parametrize(
    ("recipe", "text", "rate"),
    [
        ("default", 'network.start = "scratch"', 0.002),
        ("default", "network.widths = [32, 32, 64, 128]", 0.002),
        ("default", "network.depths = [3, 4, 6]", 0.005),
        ("default", 'network.start = "modulations"', 0.005),
        ("default", 'network.start = "scratch"\ntraining.learning_rate = 0.005', 0.005),
        ("paper", 'network.start = "scratch"', 0.05),
    ],
)
def test_a_new_network_learns_more_gently_unless_a_rate_is_given(tmp_path, recipe, text, rate):
    assert read(tmp_path, text, recipe_settings(recipe, federated=True)).training.learning_rate == rate


@pytest.mark.parametrize(
    ("text", "optimiser"),
    [
        ("", "adamw"),
        ('network.start = "scratch"', "muon"),
        ('network.start = "scratch"\ntraining.optimiser = "sgd"', "sgd"),
    ],
)
def test_a_new_network_is_trained_by_muon_unless_another_optimiser_is_given(tmp_path, text, optimiser):
    assert read(tmp_path, text, recipe_settings("default", federated=True)).training.optimiser == optimiser


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        (("default", True), "", (0.08, 8)),
        (("default", True), 'aggregation.rule = "median"', (1, 8)),
        (("default", True), 'network.start = "scratch"', (1, 8)),
        (("default", True), 'network.start = "scratch"\ncompression.top_k = 0.5', (0.5, 8)),
        (("default", False), "", (1, 32)),
        (("default", True, True), "", (1, 32)),
        (("paper", True), "", (1, 32)),
    ],
)
def test_a_federation_is_compressed_where_that_is_nearly_free(tmp_path, kind, text, expected):
    compression = read(tmp_path, text, recipe_settings(*kind)).compression
    assert (compression.top_k, compression.bits) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[training]\nround = 3", "training.round is not a setting. Use one of rounds, "),
        ("[trainig]\nrounds = 3", "trainig is not a setting. Use one of network, training, "),
        ("rounds = 3", "rounds is in the wrong place. Put it under [training]"),
        ("[network]\nrounds = 3", "network.rounds is in the wrong place. Put it under [training]"),
        ("training = 3", "training is a section, not a value"),
        (
            "[training]\nrounds = 0",
            "training.rounds cannot be 0. Give a whole number that is at least 1 and at most 100000",
        ),
        ("[training]\nrounds = 2.5", "training.rounds cannot be 2.5"),
        ("[training]\nrounds = true", "training.rounds cannot be True"),
        ("[training]\nlearning_rate = nan", "training.learning_rate cannot be nan"),
        ("[training]\nlearning_rate = 0,01", "is not valid TOML"),
        ("[training]\noptimiser = 'lion'", "'adamw', 'muon', 'adam' or 'sgd'"),
        ("[training]\nbalanced = 3", "training.balanced cannot be 3. Give true or false"),
        ("[training]\npatience = 'off'", "cannot be 'off'. Give a whole number that is at least 1"),
        ("[training]\noptimiser = true", "Give one of 'adamw', 'muon', 'adam', 'sgd'"),
        ("[training]\nmomentum = '0,9'", "Give a number that is at least 0 and below 1"),
        pytest.param("#" * 100_001, "has over 100,000 characters", id="long"),
        pytest.param("a = " + "[" * 5000, "brackets too deep", id="deep"),
        pytest.param("a = " + "1" * 5000, "a number too long", id="digits"),
        ("[compression]\nbits = 4", "compression.bits cannot be 4. Input should be 8 or 32"),
        ("[compression]\ntop_k = 0", "compression.top_k cannot be 0"),
        ("[aggregation]\nfaulty_share = 0.5", "aggregation.faulty_share cannot be 0.5"),
        ("[network]\nwidths = [8, 8]", "network.widths cannot be [8, 8]. Give 4 values"),
        ("[network]\nwidths = [8, 8, 8, 9]", "network.widths cannot be 9. Input should be a multiple of 8"),
        ("[verdict]\nwrong_rejections = 2", "verdict.wrong_rejections cannot be 2"),
        ("[training]".encode("utf-16"), "is not UTF-8 text"),
    ],
)
def test_a_mistake_is_named(tmp_path, content, message):
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        read(tmp_path, content)
    assert caught.value.subject == tmp_path / "settings.toml"


def test_the_manual_is_current():
    assert settings_page.PAGE.read_text("utf-8") == settings_page.page(), "Run python tests/settings_page.py"


def test_the_manual_lists_every_setting():
    manual = settings_page.PAGE.read_text("utf-8")
    keys = {f"{section}.{key}" for section, values in Settings().model_dump().items() for key in values}
    assert set(re.findall(r"^\| `(\w+\.\w+)` \|", manual, re.MULTILINE)) == keys
