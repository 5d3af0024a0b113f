"""Named blobs as Flower messages. This and its two users rely on the internals of flwr 1.42.0."""

import time
from collections.abc import Mapping

from flwr.app import ConfigRecord, Message, Metadata, RecordDict
from flwr.app.message import make_message
from flwr.proto.message_pb2 import ObjectTree
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, get_object_tree, no_object_id_recompute
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents

from rfwarden.core.messages import Reason, Refusal

MOST_OBJECTS = 4  # a message, its records, and two blobs
_LIFETIME_S = 7 * 86_400  # plans have a deadline of their own


def wrap(
    blobs: Mapping[str, bytes], run_id: int, source: int, target: int, reply_to: str = ""
) -> tuple[Message, ObjectTree, dict[str, bytes]]:
    """The message, the tree of its objects, and their contents. The SuperLink keeps one copy of equal blobs."""
    metadata = Metadata(
        run_id=run_id,
        message_id="",
        src_node_id=source,
        dst_node_id=target,
        reply_to_message_id=reply_to,
        group_id="",
        created_at=time.time(),
        ttl=_LIFETIME_S / (2 if reply_to else 1),  # a reply may not outlive its question
        message_type="train",
    )
    metadata.delivered_at = ""
    message = make_message(metadata, RecordDict({name: ConfigRecord({"blob": blob}) for name, blob in blobs.items()}))
    with no_object_id_recompute():
        metadata.__dict__["_message_id"] = message.object_id
        objects = {name: each.deflate() for name, each in get_all_nested_objects(message).items()}
        return message, get_object_tree(message), objects


def unwrap(message_id: str, objects: dict[str, bytes], names: tuple[str, ...]) -> list[bytes]:
    """Exactly these blobs, or `Refusal`. Whatever else a message holds is never looked at, let alone run."""
    try:
        message = inflate_object_from_contents(message_id, objects)
        assert isinstance(message, Message)
        blobs = [message.content.config_records[name]["blob"] for name in names]
        if len(message.content) == len(names) and all(isinstance(blob, bytes) for blob in blobs):
            return blobs  # type: ignore[return-value]
    except Exception:  # Flower's decoders raise many kinds on bad content
        pass
    raise Refusal(Reason.MALFORMED)
