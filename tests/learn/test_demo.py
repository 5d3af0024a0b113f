from rfwarden.federated.messages import Reason, Task
from rfwarden.learn.demo import FAULTY_SITE, SITES, demonstrate


def test_the_demo_refuses_the_bad_update_names_the_links_and_rejects_the_stranger(tmp_path):
    result = demonstrate(tmp_path, recordings_each=3, rounds=2)
    assert [refusal for record in result.trained.records for refusal in record.refused] == [
        (FAULTY_SITE, Reason.NOT_FINITE)
    ]
    manifest = result.trained.model.manifest
    assert (manifest.harmless, len(manifest.drones)) == (("zigbee",), 5)
    found = {emitter.label for emitter in result.summary.emitters}
    assert None in found
    assert len(found & {link for links in SITES.values() for link in links}) >= 5
    assert all(each.claimed_accuracy > 0.9 for each in result.trained.records if each.task is Task.TRAIN)
    assert "unknown" in result.report.read_text()
