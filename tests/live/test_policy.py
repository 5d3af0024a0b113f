import time
import tomllib
from dataclasses import replace
from datetime import datetime

import pytest
from detections import bluetooth, in_order, link

from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind
from rfwarden.live.alerts import Alerter
from rfwarden.live.policy import Policy, load_policy

POLICY_LABELS = ("dji-ocusync", "wifi")
ALLOW = '[[allow]]\nlabel = "dji-ocusync"\n'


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
    assert load_policy(path, POLICY_LABELS) == policy


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("alowed = []", "alowed is not a setting.*allowed, allowed_serials, alert_on_unknown"),
        ('allow = ["wifi"]', "allow cannot be 'wifi'.*as `allowed`"),
        ('[allow]\nlabel = "wifi"', r"headed \[\[allow]]"),
        ("[[allow]]\ncount = 1", "label in allow 1 is missing"),
        (ALLOW + ALLOW + "hour = 1", "hour in allow 2 is not a setting. Use one of label, days, hours, from, until"),
        (ALLOW + "leave_after_s = 9", "move leave_after_s above"),
        (ALLOW + 'hours = "9-17"', "24-hour clock"),
        (ALLOW + 'hours = "9:00-5:00"', "24-hour clock"),
        (ALLOW + 'hours = "08:00-08:00"', "two different times"),
        (ALLOW + 'days = "t"', "days in English"),
        (ALLOW + "days = []", "days in English"),
        (ALLOW + 'until = "05/03/2027"', "such as 2027-03-05"),
        (ALLOW + "until = 14:00:00", "until in allow 1 cannot be 14:00:00"),
        (ALLOW + "from = 2027-03-05\nuntil = 2027-03-04", "ends before it starts. Swap"),
        (ALLOW + "count = 0", "1 or more"),
        ('allowed = ["dji-ocusync"]\n' + ALLOW, "at all times. Take it out of one"),
        ('allowed = ["wifi"]\nalert_on = ["wifi"]', "at all times"),
        ('alert_on = ["lora"]', "alert_on has 'lora', which the model does not know"),
        ('[[allow]]\nlabel = "dji"', "'dji', which the model does not know"),
        ('timezone = "CEST"', "Europe/Berlin"),
        ('timezone = "Europe"', "Europe/Berlin"),
        ("[policy]\nallowed = []", "policy is not a setting"),
        ('allowed = "dji-ocusync"', "allowed cannot be.*a list of labels"),
        ('allowed = ["dji"]', "'dji', which the model does not know.*dji-ocusync, wifi"),
        ("allowed = [dji]", "not valid TOML"),
        ('alert_on_unknown = "no"', "true or false"),
        ('leave_after_s = "5s"', "0.5 to 3600 seconds"),
        ("allowed_serials = [1581]", "serial in allowed_serials 1 cannot be 1581.*in quotes"),
        ('allowed_serials = ["A", ""]', "serial in allowed_serials 2 cannot be ''"),
        ('allowed_serials = ["1581\\u0410"]', "Latin letters"),
        (f'allowed_serials = ["{"1" * 21}"]', "up to 20"),
        ('allowed_serials = ["A", ["a", "B"]]', "'A' is in two entries"),
        ('allowed_serials = [{serial = "A", links = "elrs"}]', "'elrs', which the model does not know"),
        ('allowed_serials = [{serial = "A", link = "wifi"}]', "link in allowed_serials 1 is not a setting"),
        ("leave_after_s = nan", "0.5 to 3600 seconds"),
    ],
)
def test_a_mistake_is_named(text, message, tmp_path):
    (path := tmp_path / "policy.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_policy(path, POLICY_LABELS)


@pytest.mark.parametrize(
    ("text", "drones"),
    [
        ('allowed_serials = [" 1wnb h39-002\\u200b", "1WNBH39002"]', [("1WNBH39002",)] * 2),
        ('allowed_serials = "a, b"', [("A",), ("B",)]),
        ('allowed_serials = [["a", "b"], "c"]', [("A", "B"), ("C",)]),
        ('[[allowed_serials]]\nserial = ["a", "b"]\nlinks = []', [("A", "B")]),
    ],
)
def test_serials_are_read_as_people_type_them(text, drones, tmp_path):
    (path := tmp_path / "policy.toml").write_text(text)
    assert [each.serials for each in load_policy(path, POLICY_LABELS).allowed_serials] == drones


def unix(text):
    return datetime.fromisoformat(text).timestamp()


# 5 March 2027 is a Friday. Berlin is at +01:00, and at +02:00 from 28 March to 31 October.
@pytest.mark.parametrize(
    ("conditions", "first", "end"),
    [
        ('hours = "08:00-17:30"', "2027-03-05T07:00Z", "2027-03-05T16:30Z"),
        ('hours = "8:00 \N{EN DASH} 17:30"', "2027-07-05T06:00Z", "2027-07-05T15:30Z"),
        ('hours = "08:00-12:00, 20:00-24:00"', "2027-03-05T19:00Z", "2027-03-05T23:00Z"),
        ('days = "Mon-Friday"', "2027-02-28T23:00Z", "2027-03-05T23:00Z"),
        ('days = ["sat-mon", "tue"]', "2027-03-05T23:00Z", "2027-03-09T23:00Z"),
        ('days = "fri"\nhours = "22:00-6:00"', "2027-03-05T21:00Z", "2027-03-06T05:00Z"),
        ('days = "sat"\nhours = "22:00-06:00"', "2027-03-27T21:00Z", "2027-03-28T04:00Z"),
        ('days = "sat"\nhours = "22:00-06:00"', "2027-10-30T20:00Z", "2027-10-31T05:00Z"),
        ("from = 2027-03-27\nuntil = 2027-03-28", "2027-03-26T23:00Z", "2027-03-28T22:00Z"),
        ('from = "2027-03-05 14:00"\nuntil = 2027-03-05T16:00:00', "2027-03-05T13:00Z", "2027-03-05T15:00Z"),
        ('from = 2027-03-05T14:00:00Z\nuntil = "2027-03-05"', "2027-03-05T14:00Z", "2027-03-05T23:00Z"),
    ],
)
@pytest.mark.parametrize("stated", [True, False])
def test_an_allowance_follows_the_local_clock(conditions, first, end, stated, monkeypatch):
    policy = Policy(**tomllib.loads('timezone = "Europe/Berlin"\n' * stated + ALLOW + "count = 1\n" + conditions))
    moments = (unix(first) - 1, unix(first), unix(end) - 1, unix(end))
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo" if stated else "Europe/Berlin")
        time.tzset()
        counts = [policy.most_allowed("dji-ocusync", each) for each in moments]
    time.tzset()
    assert counts == [0, 1, 1, 0]
    assert policy.most_allowed("wifi", unix(first)) == 0


def test_hours_past_midnight_belong_to_the_day_on_which_they_start():
    policy = Policy(allow=[{"label": "dji", "days": "fri", "hours": "22:00-06:00"}], timezone="UTC")
    assert not any(policy.most_allowed("dji", unix(each)) for each in ("2027-03-05T03:00Z", "2027-03-06T23:00Z"))


def story(detections, **policy):
    """Each change's stream time, event or reason, and allowance. The stream starts at noon."""
    now_s, found = 0.0, []
    alerter = Alerter(Policy(**policy), None, lambda: unix("2027-03-05T12:00Z") + now_s)
    for each in [*detections, None]:
        now_s = each.burst.start_s if each else 60
        changes = [*alerter.advance(now_s), *(alerter.add(each)[1] if each else ())]
        found += [(int(now_s), change.reason or change.event, change.allowed) for change in changes]
    return found


def test_a_drone_that_outstays_its_allowance_alerts_and_one_that_has_just_gone_does_not():
    allow = [{"label": "dji", "until": "2027-03-05T12:00:02Z"}]
    assert story(link("dji", 0.01, 3), allow=allow) == [
        *[(0, "appeared", True), (2, "allowance ended", True)],
        *[(2, "appeared", False), (60, "silent", False)],
    ]
    gone = in_order(link("dji", 0.01, 1.9), link("wifi", 0.1, 3, bandwidth_hz=2e7))
    assert story(gone, allow=allow) == [(0, "appeared", True), (60, "silent", True)]


def test_an_alert_stays_open_when_an_allowance_begins():
    allow = [{"label": "dji", "from": "2027-03-05T12:00:01Z"}]
    assert story(link("dji", 0.01, 2), allow=allow) == [(0, "appeared", False), (60, "silent", False)]


def test_a_drone_that_has_faded_alerts_when_its_allowance_ends():
    faint = [
        replace(each, verdict=replace(each.verdict, nearest="dji", novelty=1.2)) for each in link(None, 0.01, 7, 1)
    ]
    found = story(link("dji", 0.01, 1) + faint, allow=[{"label": "dji", "until": "2027-03-05T12:00:06Z"}])
    assert [each for each in found if not each[2]] == [(6, "appeared", False), (60, "silent", False)]


@pytest.mark.parametrize(("count", "alerts"), [(1, ["appeared", "silent"]), (2, [])])
def test_one_of_a_kind_is_allowed_and_a_second_alerts(count, alerts):
    two = in_order(link("dji", 0.01, 4), link("dji", 0.0137, 4, 1, channels_hz=(5e6,)))
    found = story(two, allow=[{"label": "dji", "count": count}])
    assert found[0] == (0, "appeared", True) and len(found) == 4
    assert [event for _, event, allowed in found if not allowed] == alerts


def test_an_allowance_for_one_serves_the_next_when_the_first_has_left():
    visits = link("dji", 0.01, 1) + link("dji", 0.0137, 11, 10)
    assert [allowed for *_, allowed in story(visits, allow=[{"label": "dji", "count": 1}])] == [True] * 4


def test_a_harmless_label_alerts_only_if_the_policy_names_it():
    sensor = [replace(each, kind=Kind.HARMLESS) for each in link("lora", 0.5, 4, duration_s=0.05)]
    assert story(sensor) == story(sensor[:2], alert_on=["lora"]) == []
    assert story(sensor, alert_on=["lora"]) == [(1, "appeared", False), (60, "silent", False)]
    by_day = story(sensor, alert_on=["lora"], allow=[{"label": "lora", "hours": "08:00-18:00"}], timezone="UTC")
    assert by_day == [(1, "appeared", True), (60, "silent", True)]


def test_stray_mistakes_for_a_wanted_label_raise_nothing():
    assert story(bluetooth(10, "wifi", 0.03), alert_on=["wifi"]) == []
