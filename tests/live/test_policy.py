import pytest

from rfwarden.core.errors import InputError
from rfwarden.live.alerts import Policy, read_policy

LABELS = ("dji-ocusync", "wifi")


@pytest.mark.parametrize(
    ("text", "policy"),
    [
        ("", Policy()),
        ("leave_after_s = 30", Policy(leave_after_s=30.0)),
        ("\ufeff# ours\r\nallowed = [' dji-ocusync ',]\r\n", Policy(allowed=("dji-ocusync",))),
        ("alert_on_unknown = false", Policy(alert_on_unknown=False)),
    ],
)
def test_a_policy_is_read_as_people_type_it(text, policy, tmp_path):
    (path := tmp_path / "policy.toml").write_bytes(text.encode())
    assert read_policy(path, LABELS) == policy


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("allow = []", "allow is not a setting.*allowed, alert_on_unknown"),
        ("[policy]\nallowed = []", "policy is not a setting"),
        ('allowed = "dji-ocusync"', "allowed cannot be.*a list of labels"),
        ('allowed = ["dji"]', "'dji', which the model does not know.*dji-ocusync, wifi"),
        ("allowed = [dji]", "not valid TOML"),
        ('alert_on_unknown = "no"', "true or false"),
        ('leave_after_s = "5s"', "0.5 to 3600 seconds"),
        ("leave_after_s = nan", "0.5 to 3600 seconds"),
    ],
)
def test_a_mistake_is_named(text, message, tmp_path):
    (path := tmp_path / "policy.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_policy(path, LABELS)
