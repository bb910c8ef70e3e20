from dataclasses import dataclass, fields

import pytest

from edgeosr.bundle.keys import CALIBRATION_KEYS, FIT_KEYS, REGION_KEYS
from edgeosr.bundle.manifest import MANIFEST_KEYS, PREPROCESSING_KEYS
from edgeosr.bundle.probes import PROBES_KEYS
from edgeosr.bundle.revision import REMOVED_CLASS_KEYS, REVISION_KEYS
from edgeosr.key_tables import KeyTable
from edgeosr.openset.metrics import METRICS_KEYS
from edgeosr.openset.parity import PARITY_KEYS


@dataclass
class Record:
    bandwidth: float
    image_count: int = 0


def test_keys_are_independent_of_field_names():
    table = KeyTable(Record, bandwidth="reach", image_count="photos")
    assert table.encode(Record(0.5, 3)) == {"reach": 0.5, "photos": 3}
    assert table.encode(Record(0.5), image_count=7) == {"reach": 0.5, "photos": 7}
    assert table.decode({"reach": 0.5}) == Record(0.5)
    assert table.decode({"reach": "1", "photos": 3}, bandwidth=1.0) == Record(1.0, 3)
    with pytest.raises(TypeError, match="no keys"):
        table.decode({"bandwidth": 0.5})


def test_table_with_stale_field_name_or_duplicate_key_is_rejected():
    with pytest.raises(TypeError, match="no fields"):
        KeyTable(Record, reach="reach")
    with pytest.raises(TypeError, match="unique"):
        KeyTable(Record, bandwidth="reach", image_count="reach")


@pytest.mark.parametrize(
    "table",
    [
        *(CALIBRATION_KEYS, REGION_KEYS, MANIFEST_KEYS, PREPROCESSING_KEYS, PROBES_KEYS),
        *(REMOVED_CLASS_KEYS, REVISION_KEYS, METRICS_KEYS, PARITY_KEYS, *FIT_KEYS.values()),
    ],
    ids=lambda table: table.record_type.__name__,
)
def test_every_field_of_a_stored_record_has_a_key(table):
    assert set(table.keys) == {field.name for field in fields(table.record_type)}
