import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from fedward.protocol.faults import Fault
from fedward.protocol.messages import Update, failure, read_reply
from fedward.storage import packing

ARRAY = arrays.arrays(
    st.sampled_from([np.float32, np.int64, np.uint8]), arrays.array_shapes(min_dims=0, min_side=0)
)


@given(st.dictionaries(st.text("abc.", min_size=1), ARRAY))
def test_arrays_cross_the_wire_unchanged_even_when_transposed(content):
    content = {name: array.T for name, array in content.items()}
    sent = Update(cohort="0" * 64, image_count=3, loss=0.5, arrays=content)
    assert packing.digest(read_reply(packing.pack(sent)).arrays) == packing.digest(content)


@given(st.binary())
def test_any_other_bytes_are_a_garbled_reply(blob):
    assert read_reply(blob) == failure(Fault.GARBLED)


def test_a_stored_record_is_unreadable_if_cut_or_changed_anywhere(tmp_path):
    path = tmp_path / "record"
    packing.save(path, packing.Stored(arrays={"w": np.arange(4.0)}))
    whole = path.read_bytes()
    assert packing.load(path, packing.Stored).arrays["w"].tolist() == [0, 1, 2, 3]
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            assert packing.load(path, packing.Stored) is None


def test_every_fault_has_an_explanation():
    assert all(fault.explanation.endswith(".") for fault in Fault)
