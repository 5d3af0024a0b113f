import pytest
from pydantic import BaseModel, ValidationError

from rfwarden.core.errors import first_mistake


class Band(BaseModel, extra="forbid"):
    edges: list[int | float]


@pytest.mark.parametrize(
    ("given", "depth", "cause"),
    [
        ({"edges": [1, "x"]}, 2, "edges[1] cannot be 'x'"),
        ({"edges": [1, "x"]}, 1, "edges cannot be 'x'"),
        ({"edges": [], "width": 3}, None, "width is not a setting"),
    ],
)
def test_a_mistake_names_its_key_and_value(given, depth, cause):
    with pytest.raises(ValidationError) as raised:
        Band.model_validate(given)
    assert first_mistake(raised.value, depth).cause == cause
